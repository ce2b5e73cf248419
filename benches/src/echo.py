"""The guest of the restore and fork benchmarks: it runs a command for each connection."""

import os
import socket

NO_VARIABLES: dict[str, str] = {}

listener = socket.socket(socket.AF_VSOCK)
listener.bind((socket.VMADDR_CID_ANY, 1024))
listener.listen()
print("listening", flush=True)

while True:
    host, _ = listener.accept()
    output = (os.POSIX_SPAWN_DUP2, host.fileno(), 1)
    pid = os.posix_spawn("/bin/echo", ["echo", "colony"], NO_VARIABLES, file_actions=[output])
    os.waitpid(pid, 0)
    host.close()
