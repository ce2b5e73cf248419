"""Writes an image as `docker save` would. Its one layer is of the kind that the first argument names."""

import hashlib
import io
import json
import shutil
import sys
import tarfile


def add(archive: tarfile.TarFile, name: str, content: bytes = b"", kind: bytes = tarfile.REGTYPE, to: str = "") -> None:
    entry = tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname = kind, len(content), to
    archive.addfile(entry, io.BytesIO(content))


layer = io.BytesIO()
with tarfile.open(fileobj=layer, mode="w") as files:
    if sys.argv[1] == "deep":
        # Each of these paths is short enough. The second lies below the first, by way of a link.
        half = "/".join(["n" * 250] * 9)
        add(files, f"{half}/file")
        add(files, "link", kind=tarfile.SYMTYPE, to=half)
        add(files, f"link/{half}/file")
    elif sys.argv[1] == "busybox":
        files.add(str(shutil.which("busybox")), "busybox")
    else:
        add(files, "file", bytes(1 << 20))
        for number in range(5000):
            add(files, f"name-{number}", kind=tarfile.LNKTYPE, to="file")

digest = "sha256:" + hashlib.sha256(layer.getvalue()).hexdigest()
config = {"architecture": "amd64", "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [digest]}}
with tarfile.open(sys.argv[2], "w") as image:
    add(image, "layer.tar", layer.getvalue())
    add(image, "config.json", json.dumps(config).encode())
    add(image, "manifest.json", json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]).encode())
