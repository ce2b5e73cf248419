"""Lists what a package holds: writes its licence notices, its source references and its CycloneDX SBOM.

usage: contents.py VERSION ASSETS UNPACKED-IMAGE DOC-FOLDER, in the checkout
"""

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from email.parser import HeaderParser
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

TARGET = "x86_64-unknown-linux-gnu"
NOTICE_NAMES = ("licen", "copying", "copyright", "notice", "unlicense")

COPYRIGHT = """\
skep is under the Apache License 2.0 or the MIT licence, as you choose: see LICENSE-APACHE and LICENSE-MIT.
This package also holds the work of others, each part under its own licence.

bin/skep and bin/skep-vmm
    Rust's standard library (MIT or Apache-2.0), and the crates in CRATES, which has their notices.
    It is linked statically with the GNU C Library and libcap-ng (both LGPL-2.1 or later) and with GCC's runtime library
    (GPL-3.0 with the GCC Runtime Library Exception); the guest's program within it, with the first and the last. Their
    notices are in debian/. To link skep with other versions, build it from its source.
lib/skep/kernel-*
    Linux (GPL-2.0 with the Linux system call note), built from Debian's source package by
    recipes/kernel-config/build.sh, with the changes in edits.sh beside that. Its whole configuration is the file
    `config` beside the kernel.
lib/skep/lab-kernel-*
    Debian's build of Linux and some of its modules (GPL-2.0), and of BusyBox (GPL-2.0, linked statically with the GNU C
    Library), repacked by recipes/lab-kernel.sh.
lib/skep/image-base-*
    Debian packages, put together by recipes/rootfs/build.sh. Their notices are in debian/, and in the image itself.

The texts of the GPL, the LGPL and other common licences are in debian/common-licenses/.
SOURCES names the exact source of every Debian part.
"""


class Deb(NamedTuple):
    """A Debian package that went into `part`."""

    part: str
    name: str
    version: str
    source: str


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def crates() -> list[dict[str, Any]]:
    """The crates of others that are linked into skep or the guest's program."""
    tree = output("cargo", "tree", "--locked", "--package=skep", "--package=skep-agentd",
                  "--edges=normal,no-proc-macro", f"--target={TARGET}", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    known = json.loads(output("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={TARGET}"))
    others = (crate for crate in known["packages"] if crate["source"])
    return [crate for crate in others if (crate["name"], f"v{crate['version']}") in linked]


def crate_notices(linked: list[dict[str, Any]]) -> str:
    """Each distinct notice once, under the crates that carry it."""
    users = defaultdict(list)
    for crate in linked:
        folder = Path(crate["manifest_path"]).parent
        files = sorted(file for file in folder.rglob("*") if file.name.lower().startswith(NOTICE_NAMES))
        texts = {file.read_text("utf-8", "replace").strip(): None for file in files if file.is_file()}
        authors = ", ".join(crate["authors"]) or "its authors"
        for text in texts or [f"By {authors}. The crate carries no notice beyond the name of its licence."]:
            users[text].append(f"{crate['name']} {crate['version']} ({crate['license']})")
    rule = "=" * 78
    return "".join("\n".join([rule, *names, rule, "", text, "\n"]) for text, names in users.items())


def snapshot(source: str, version: str) -> str:
    return f"https://snapshot.debian.org/package/{source}/{quote(version)}/"


def static_libraries() -> list[str]:
    """The Debian packages of this host whose archives are linked into skep."""
    return ["libc6-dev", "libcap-ng-dev", f"libgcc-{output('gcc', '-dumpversion').strip()}-dev"]


def debs(assets: Path, image: Path) -> list[Deb]:
    found = []
    for manifest in sorted(assets.glob("*kernel-*/manifest.json")):
        part = manifest.parent.name.rpartition("-")[0]
        for name, version in json.loads(manifest.read_text())["packages"].items():
            source = "linux" if name.startswith("linux-") else name.removesuffix("-static")
            # A rebuild of the same source has `+bN` after its version.
            found.append(Deb(part, name, version, snapshot(source, version.split("+b")[0])))
    for stanza in (image / "var/lib/dpkg/status").read_text("utf-8").strip().split("\n\n"):
        fields = HeaderParser().parsestr(stanza)
        source, _, version = fields.get("Source", fields["Package"]).partition(" ")
        link = snapshot(source, version.strip("()") or fields["Version"])
        found.append(Deb("image-base", fields["Package"], fields["Version"], link))
    for name in static_libraries():
        query = output("dpkg-query", "-Wf", "${Version} ${source:Package} ${source:Version}", f"{name}:amd64")
        version, source, source_version = query.split()
        found.append(Deb("executable", name, version, snapshot(source, source_version)))
    return found


def copy_debian_notices(image: Path, folder: Path) -> None:
    shutil.copytree(image / "usr/share/common-licenses", folder / "common-licenses")
    for notice in image.glob("usr/share/doc/*/copyright"):
        shutil.copyfile(notice, folder / f"{notice.parent.name}.copyright")
    for name in static_libraries():
        shutil.copyfile(f"/usr/share/doc/{name}/copyright", folder / f"{name}.copyright")


def sbom(version: str, linked: list[dict[str, Any]], packages: list[Deb]) -> dict[str, Any]:
    components = [{
        "type": "library", "name": crate["name"], "version": crate["version"],
        "purl": f"pkg:cargo/{crate['name']}@{quote(crate['version'])}",
        # Old crates write `/` for OR.
        "licenses": [{"expression": " OR ".join(part.strip() for part in crate["license"].split("/"))}],
    } for crate in linked] + [{
        "type": "application", "name": deb.name, "version": deb.version,
        "purl": f"pkg:deb/debian/{quote(deb.name)}@{quote(deb.version)}",
        "externalReferences": [{"type": "source-distribution", "url": deb.source}],
        "properties": [{"name": "skep:part", "value": deb.part}],
    } for deb in packages]
    skep = {"type": "application", "name": "skep", "version": version,
            "licenses": [{"expression": "Apache-2.0 OR MIT"}]}
    return {"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1, "metadata": {"component": skep},
            "components": components}


def main(version: str, assets: Path, image: Path, doc: Path) -> None:
    linked, packages = crates(), debs(assets, image)
    (doc / "copyright").write_text(COPYRIGHT)
    (doc / "CRATES").write_text(crate_notices(linked), "utf-8")
    (doc / "SOURCES").write_text("".join(" ".join(deb) + "\n" for deb in packages))
    copy_debian_notices(image, doc / "debian")
    (doc / "sbom.cdx.json").write_text(json.dumps(sbom(version, linked, packages), indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:5]))
