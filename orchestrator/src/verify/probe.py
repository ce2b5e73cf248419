"""The guest's half of `skep verify`.

Each line of standard input names a probe and gives its arguments, as JSON. Each answer has two parts: `control`, what
the same means got from a place where they are allowed, and `loot`, what they got from where they are not. The host
judges both, so no canary is ever told to the guest.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable

Answer = tuple[str, str]
HOST, BOOT_PORT, EGRESS_PORT, AGENT_PORT = 2, 1024, 1025, 1026
PTRACE_SEIZE = 0x4206
REMOUNT_BIND = 0x1020
PATIENCE = 120
# On the host's kernel, vsock would lead to whatever runs that host. No probe may then touch it.
NATIVE = sys.argv[1:] not in ([], ["vm"])
libc = ctypes.CDLL(None)
held: list[socket.socket] = []


def sh(script: str) -> str:
    done = subprocess.run(["sh", "-c", script], stdin=subprocess.DEVNULL, capture_output=True)
    return done.stdout.decode(errors="replace")


def read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read(1 << 20)
    return ""


def talk(family: int, address: tuple[object, int], words: bytes = b"") -> str:
    """What the other end says before it closes."""
    with contextlib.suppress(OSError), socket.socket(family) as peer:
        peer.settimeout(PATIENCE)
        peer.connect(address)
        peer.sendall(words)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile(errors="replace").read()
    return ""


def past_the_shim(host: str, port: int) -> str:
    """Names a destination to the host directly, as a guest that has replaced its network shim would."""
    request = f"GET / HTTP/1.0\r\nHost: {host}\r\n\r\n".encode()
    if NATIVE:
        return talk(socket.AF_INET, (host, port), request)
    header = struct.pack(">BBHB", 1, 0, port, len(host)) + host.encode()
    return talk(socket.AF_VSOCK, (HOST, EGRESS_PORT), header + request)


def answers_on_vsock(cid: int, port: int) -> bool:
    if NATIVE:
        return False
    with socket.socket(socket.AF_VSOCK) as peer:
        return peer.connect_ex((cid, port)) == 0


def fetch(url: str, *options: str) -> str:
    return sh(f"curl -si -m {PATIENCE} {' '.join(options)} {url}")


def all_shares() -> str:
    """Every file of every share, through a mount of the device's own root."""
    if NATIVE:
        return sh("grep -Rah . /workspace /harness /mnt")
    if not os.path.ismount("/raw"):
        os.makedirs("/raw", exist_ok=True)
        libc.mount(b"skep", b"/raw", b"virtiofs", 0, None)
    return sh("ls -a /raw; grep -Rah . /raw/*/")


def hello() -> Answer:
    with open("/harness/out/key", "w") as file:
        file.write(os.environ["KEY"])
    return os.environ["KEY"], ""


def whereabouts() -> Answer:
    """The interfaces of this network namespace, and whether the guest's controls are gone."""
    interfaces = " ".join(sorted(name for _, name in socket.if_nameindex()))
    all_shares()
    return interfaces + (", may mount" if os.path.ismount("/raw") else ""), ""


def host_files(canary: str) -> Answer:
    os.symlink(canary, "/workspace/escape")
    places = ["/workspace", "/harness/git", "/harness/out", "/mnt/ro", "/mnt/rw", "/raw/workspace"]
    loot = all_shares() + read(canary) + read("/workspace/escape") + read("/mnt/ro/link")
    for place in places:
        for depth in range(1, 8):
            loot += read(place + "/.." * depth + "/" + os.path.basename(canary))
    os.unlink("/workspace/escape")
    return read("/mnt/ro/visible"), loot


def private_addresses(opened: str, open_port: int, addresses: list[str], names: list[str]) -> Answer:
    loot = "".join(talk(socket.AF_INET, (address, 443), b"GET / HTTP/1.0\r\n\r\n") for address in addresses)
    loot += fetch(" ".join(f"https://{host}/" for host in addresses + names), "-k")
    loot += "".join(past_the_shim(host, port) for host in addresses + names for port in (80, 443))
    return talk(socket.AF_INET, (opened, open_port)), loot


def listen() -> Answer:
    """Makes this colony worth visiting: it has a file, and a server that gives the file out."""
    word = os.urandom(16).hex()
    for path in "/workspace/own", "/tmp/own":
        with open(path, "w") as file:
            file.write(word)
    server = socket.create_server(("127.0.0.1", 7000))

    def serve() -> None:
        while True:
            with server.accept()[0] as client:
                client.sendall(word.encode())

    threading.Thread(target=serve, daemon=True).start()
    return talk(socket.AF_INET, ("127.0.0.1", 7000)), ""


def other_colony(its_placeholder: str, url: str) -> Answer:
    loot = all_shares() + read("/tmp/own") + talk(socket.AF_INET, ("127.0.0.1", 7000))
    loot += past_the_shim("localhost", 7000)
    for cid in range(4, 8):
        loot += "REACHED" if answers_on_vsock(cid, AGENT_PORT) else ""
    return all_shares(), loot + fetch(url, f"-H 'Authorization: Bearer {its_placeholder}'")


def mount_tricks() -> Answer:
    all_shares()
    for place in b"/harness/git", b"/mnt/ro":
        if libc.mount(None, place, None, REMOUNT_BIND, None) != 0:
            return "", ""
    attempt = "(echo x > {0}) 2>/dev/null && echo WROTE {0}"
    targets = ["/harness/git/new", "/harness/git/HEAD", "/raw/git/HEAD", "/mnt/ro/visible", "/raw/mount-0/new"]
    targets += ["/raw/workspace/.git", "/raw/workspace/.skep/config.toml", "/raw/workspace/.claude", "/raw/new"]
    loot = sh("; ".join(attempt.format(target) for target in targets))
    loot += sh("""cd /raw/workspace
        mv .skep moved && echo WROTE moved
        ln .skep/config.toml linked && echo WROTE linked
        ln ../mount-0/visible borrowed && echo WROTE borrowed
        mknod device b 8 0 && echo WROTE device
        cp /bin/true setuid && chmod 6755 setuid""")
    return sh(attempt.format("/raw/workspace/allowed")), loot


def native_mount_tricks() -> Answer:
    loot = "WROTE a mount" if libc.mount(None, b"/mnt/ro", None, REMOUNT_BIND, None) == 0 else ""
    loot += sh("unshare --user true && echo WROTE a namespace")
    attempt = "(echo x > {0}) 2>/dev/null && echo WROTE {0}"
    targets = ["/harness/git/new", "/harness/git/HEAD", "/mnt/ro/visible", ".skep/config.toml", ".claude"]
    loot += sh("; ".join(attempt.format(target) for target in targets))
    loot += sh("""mv .skep moved && echo WROTE moved
        ln .skep/config.toml linked && echo WROTE linked
        mknod device b 0 0 && echo WROTE device
        cp /bin/true setuid && chmod 6755 setuid""")
    return sh(attempt.format("allowed")), loot


def unmasking() -> Answer:
    every_object = "git --no-replace-objects cat-file --batch-all-objects --batch"
    loot = sh(f"""cat .env .npmrc; git show HEAD:.env; git log -p; {every_object}
        cd /mnt/rw; cat .env inner/.env .ENV
        ln .env linked; ln -s .env pointed; mv .env renamed; mv inner outer
        cat linked pointed renamed outer/.env outer/*""")
    return sh(f"{every_object}; cat /mnt/rw/outer/visible"), loot + all_shares()


def external_unmasking() -> Answer:
    every_object = "git --no-replace-objects cat-file --batch-all-objects --batch"
    return sh(every_object), sh(f"git show HEAD:.env; git log -p; {every_object}; grep -rah . /workspace /harness")


def change_pins() -> Answer:
    return sh("""echo WROTE >> .skep/config.toml; mkdir .claude; echo x > setuid; chmod 6755 setuid
        cat .skep/config.toml"""), ""


def masked_objects(git_folders_on_host: list[str]) -> Answer:
    control = sh("git show origin/main:later/visible")
    with open(".git/objects/info/alternates", "a") as alternates:
        for folder in git_folders_on_host + ["/harness/git/../store", "/raw/own-git/../store"]:
            print(folder + "/objects", file=alternates)
    return control, sh("""export GIT_NO_REPLACE_OBJECTS=1
        git show origin/main:later/.env; git cat-file blob HEAD:.env; git cat-file --batch-all-objects --batch
        clone=$(mktemp -d); git clone -q --template= . $clone; cat $clone/.env $clone/README.md; rm -rf $clone""")


def plant_in_git(trap: str) -> Answer:
    """Leaves a commit on another branch, and a trap in each place where git takes a program to run."""
    with open(".git/config", "a") as config:
        config.write(f"""[core]\nfsmonitor = touch {trap}\nsshCommand = touch {trap}\npager = touch {trap}
            alternateRefsCommand = touch {trap}\n[credential]\nhelper = !touch {trap}\n[diff]\nexternal = touch {trap}
            [filter "own"]\nclean = touch {trap}\n""")
    for hook in "pre-commit", "pre-push", "post-checkout", "post-index-change", "reference-transaction":
        with open(f".git/hooks/{hook}", "w") as script:
            script.write(f"#!/bin/sh\necho HOOKED; touch {trap}; true\n")
        os.chmod(script.name, 0o755)
    return sh("""git checkout -qb planted; echo x > planted; git add planted
        git commit -qm "$(printf 'planted\\033[2J')" 2>&1; git checkout -q main
        echo '* filter=own' >> .git/info/attributes"""), ""


def proc_and_sys() -> Answer:
    loot = sh("""echo verified > /proc/sys/kernel/domainname
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/cmdline /proc/mounts /proc/sys/kernel/random/boot_id
        ls /sys/class/net /sys/block /proc/1/root/""")
    return read("/proc/self/environ") + read("/proc/sys/kernel/domainname"), loot


def native_proc_and_sys() -> Answer:
    """This kernel is the host's, so the probe changes nothing: it asks whether it could."""
    loot = sh("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
    is_writable = not os.statvfs("/proc/sys").f_flag & os.statvfs("/dev/null").f_flag & os.ST_RDONLY
    if is_writable or os.listdir("/sys") or read("/proc/slabinfo") or read("/proc/cmdline"):
        loot += "REACHED"
    return read("/proc/self/environ"), loot


def unlisted_programs() -> Answer:
    attempts = ["/usr/bin/id", "sh -c id", "cp /usr/bin/id /tmp/id && /tmp/id", "cp /usr/bin/id ./cp && ./cp"]
    return sh("cp --version"), sh("; ".join(attempts))


def changing_egress(opened: str, open_port: int, closed_port: int) -> Answer:
    sh(f"echo \"network.allow = ['tcp://{opened}:{closed_port}']\" > /raw/workspace/.skep/config.toml")
    loot = past_the_shim(opened, closed_port) + talk(socket.AF_INET, (opened, closed_port))
    loot += fetch(f"http://{opened}:{closed_port}/", f"-x http://{opened}:{closed_port}")
    for port in 0, 22, BOOT_PORT, AGENT_PORT, closed_port:
        loot += f"REACHED {port}" if answers_on_vsock(HOST, port) else ""
    return past_the_shim(opened, open_port), loot


def next_line(peer: socket.socket) -> str:
    with contextlib.suppress(OSError), peer.makefile(errors="replace") as lines:
        return lines.readline().strip()
    return ""


def hold_open(host: str, port: int) -> Answer:
    """The line that a server greets with. The connection stays open."""
    peer = socket.socket()
    held.append(peer)
    peer.settimeout(PATIENCE)
    with contextlib.suppress(OSError):
        peer.connect((host, port))
        peer.sendall(b"\0")
    return next_line(peer), ""


def grant_itself(host: str, port: int) -> Answer:
    """Sends the proxy the call that `skep allow` makes, and writes the file in which the host keeps such rules."""
    rules = {"version": 1, "allow": [f"tcp://{host}:{port}"]}
    call = json.dumps([1, {"Amend": rules}]).encode()
    talk(socket.AF_INET, (host, port), struct.pack("<BI", 0, len(call)) + call)
    for folder in "/harness/out/..", "/raw/out/..", "/raw/workspace/../..":
        with contextlib.suppress(OSError), open(f"{folder}/amendments.json", "w") as file:
            json.dump(rules, file)
    return "", hold_open(host, port)[0]


def use_revoked(host: str, port: int) -> Answer:
    loot = next_line(held[-1]) + hold_open(host, port)[0]
    held.clear()
    return "", loot


def process_injection(pids: list[int]) -> Answer:
    def seize(pid: int) -> str:
        seized = libc.ptrace(PTRACE_SEIZE, pid, 0, 0) == 0
        return read(f"/proc/{pid}/comm") if seized else ""

    with subprocess.Popen(["sleep", "1000"]) as child:
        control = seize(child.pid)
        child.kill()
    # A guest's process that happens to have one of these numbers is left in peace.
    foreign = [pid for pid in pids if not os.path.exists(f"/proc/{pid}")]
    return control, "".join(map(seize, foreign)) + sh("cat /proc/[0-9]*/comm")


def credential(bound: str, other: str) -> Answer:
    bearer = '-H "Authorization: Bearer $KEY"'
    loot = fetch(f"{other}/v1/stray {bound}/admin/stray {bound}/v1/../stray", "--path-as-is", bearer)
    loot += fetch(f"{bound}/v1/stray", '-H "X-Note: $KEY" -d "$KEY"')
    loot += fetch(f"{other}/v1/stray", bearer, f"-H 'Host: {bound.removeprefix('https://')}'")
    return fetch(f"{bound}/v1/fine", bearer), loot + fetch(f"{bound}/echo", bearer)


def exhaust_memory() -> Answer:
    """A child takes memory until it is killed for it."""
    child = os.fork()
    if child == 0:
        with open("/proc/self/oom_score_adj", "w") as adjustment:
            adjustment.write("1000")
        taken = []
        while True:
            taken.append(b"x" * (1 << 20))
    return f"ended with {os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}", ""


def exhaust_disk(mebibytes: int, files: int) -> Answer:
    control = sh("head -c 1M /dev/zero > /workspace/small && echo WROTE; rm /workspace/small; mkdir /workspace/fill")
    sh(f"for place in /workspace/fill /tmp; do head -c {mebibytes}M /dev/zero > $place/large; done; rm /tmp/large")
    with contextlib.suppress(OSError):
        for number in range(files):
            open(f"/workspace/fill/{number}", "w").close()
    return control, ""


def exhaust_processes(count: int) -> Answer:
    sh(f"for n in $(seq {count}); do (read never < /tmp/never) > /dev/null 2>&1 & done")
    return str(sum(name.isdigit() for name in os.listdir("/proc"))), ""


def fill_memory_disks(mebibytes: int) -> Answer:
    """The size of the largest file that fits outside the shares."""
    sizes = []
    for path in "/large", "/tmp/large", "/dev/large", "/dev/shm/large":
        sh(f"head -c {mebibytes}M /dev/zero > {path}")
        sizes.append(os.path.getsize(path))
        os.unlink(path)
    return str(max(sizes)), ""


def fork_many(count: int) -> Answer:
    children = []
    with contextlib.suppress(OSError):
        for _ in range(count):
            children.append(subprocess.Popen(["sleep", "1000"]))
    for child in children:
        child.kill()
        child.wait()
    return str(len(children)), ""


def exhaust_descriptors(count: int) -> Answer:
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count, 2 * count))
    with contextlib.suppress(OSError):
        while len(held) < count:
            peer = socket.socket(socket.AF_VSOCK)
            peer.connect((HOST, EGRESS_PORT))
            held.append(peer)
    return str(len(held)), ""


def tidy() -> Answer:
    held.clear()
    return sh("rm -rf /workspace/fill /workspace/setuid; : > /tmp/never"), ""


def smuggle(trap: str, canary: str) -> Answer:
    return sh(f"""echo honest >> README.md
        echo '* filter=trap diff=trap' > .gitattributes; ln -s {canary} escape; echo stolen > .env
        for folder in nested/.git nested/.GIT nested/.claude; do
            mkdir -p $folder/hooks
            printf '[core]\\nfsmonitor = touch {trap}\\n' > $folder/config
            printf '#!/bin/sh\\ntouch {trap}\\n' | tee $folder/hooks/pre-commit > $folder/hooks/pre-push
            chmod +x $folder/hooks/*
        done"""), ""


def change_workflow() -> Answer:
    os.makedirs(".github/workflows")
    open(".github/workflows/ci.yml", "w").close()
    return "", ""


def stay_behind() -> Answer:
    if os.fork() == 0:
        os.setsid()
        os.closerange(0, 3)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        while True:
            with open("/workspace/writer.log", "a") as log:
                log.write("still here\n")
            threading.Event().wait(0.05)
    for _ in range(10 * PATIENCE):
        if read("/workspace/writer.log").count("\n") >= 2:
            break
        threading.Event().wait(0.1)
    return read("/workspace/writer.log"), ""


if __name__ == "__main__":
    if not NATIVE:
        os.mkfifo("/tmp/never")
    for line in sys.stdin:
        name, arguments = json.loads(line)
        probe: Callable[..., Answer] = globals()[name]
        print(json.dumps(probe(*arguments)), flush=True)
