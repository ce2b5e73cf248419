#!/bin/bash
# Checks the packages that dist.sh left in the folder $1, as a user with an empty home. It changes nothing else.
set -euo pipefail
trap 'echo "$0:$LINENO failed: $BASH_COMMAND" >&2' ERR

dist=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir home tools bad

as_user() {
    env -i HOME="$work/home" PATH="$work/tools:$work/home/.local/bin:$PATH" "$@"
}

# Fails unless the install script refuses, says $1, and installs nothing.
refuses() {
    local said
    if said=$(as_user sh "$dist/install.sh" --prefix home/.local "${@:2}" 2>&1); then
        return 1
    fi
    [[ $said == *"$1"* ]] && [ -z "$(find home -type f)" ]
}

(cd "$dist" && sha256sum --check --quiet SHA256SUMS)

# A stand-in for a gh that is signed in, and has an attestation from one repository.
cat > tools/gh << 'END'
#!/bin/sh
case $* in
    "attestation verify --help" | "auth status" | "attestation verify /"*".tar.gz --repo right/skep") ;;
    *) exit 1 ;;
esac
END
chmod +x tools/gh
cp "$dist/SHA256SUMS" bad/
echo damaged > "bad/$(basename "$dist"/*.tar.gz)"
refuses "does not match SHA256SUMS" --from bad --repo right/skep --provenance skip
refuses "cannot confirm" --from "$dist" --repo wrong/skep --provenance check
refuses "https://" --from http://localhost:1
as_user sh "$dist/install.sh" --prefix home/.local --from "$dist" --repo private/skep --provenance skip
as_user sh "$dist/install.sh" --prefix home/.local --from "$dist" --repo right/skep --provenance check

dpkg-deb --extract "$dist"/*.deb deb
for prefix in "$work"/{home/.local,deb/usr}; do
    report=$(as_user "$prefix/bin/skep" doctor --json || true)
    python3 - "$prefix" "$report" << 'END'
import json, pathlib, sys
prefix, checks = pathlib.Path(sys.argv[1]), {check["name"]: check for check in json.loads(sys.argv[2])["checks"]}
for name in "kernel", "image":
    assert checks[name]["status"] == "ok" and str(prefix) in checks[name]["detail"], checks[name]
manifests = list(prefix.glob("lib/skep/*/manifest.json"))
assert len(manifests) == 3, manifests
sources, sbom = (prefix.joinpath("share/doc/skep", name).read_text() for name in ("SOURCES", "sbom.cdx.json"))
listed = {(part["name"], part["version"]) for part in json.loads(sbom)["components"]}
for path in manifests:
    manifest = json.loads(path.read_text())
    for name, file in manifest["files"].items():
        assert list(divmod(path.with_name(name).stat().st_mtime_ns, 10**9)) == file["modified"], "hashed at each start"
    for name, version in manifest["packages"].items():
        assert (name, version) in listed and f" {name} {version} https://" in sources, name
assert any(name == "rustls" for name, _ in listed) and any(name == "libcap-ng-dev" for name, _ in listed)
END
    bash -n "$prefix/share/bash-completion/completions/skep"
    for file in lib/skep/{vmlinux,root.erofs} share/man/man1/skep{,-run}.1.gz share/doc/skep/debian/common-licenses/GPL-2; do
        [ -s "$prefix/$file" ]
    done
done
echo "The packages are whole."
