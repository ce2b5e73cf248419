# The guest's end of the vsock benchmark. Each order names how many bytes to take, and then how many to give.
import _socket
import struct

host = _socket.socket(_socket.AF_VSOCK)
host.connect((_socket.VMADDR_CID_HOST, 1024))
print("connected", flush=True)
block = memoryview(bytearray(64 << 10))
while order := host.recv(16, _socket.MSG_WAITALL):
    take, give = struct.unpack("<QQ", order)
    while take:
        take -= host.recv_into(block[:take])
    while give:
        give -= host.send(block[:give])
