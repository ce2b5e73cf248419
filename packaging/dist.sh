#!/bin/bash
# Packs the executable $1, with the skep-vmm beside it, its kernels and image, as a .deb and a tarball in the new or empty folder $2.
# SKEP_DIST_LEVEL is the level of compression, from 1 to 9.
set -euo pipefail
umask 022

if [ $# -ne 2 ] || [ -n "$(ls -A "$2" 2> /dev/null)" ]; then
    echo "usage: $0 EXECUTABLE EMPTY-FOLDER" >&2
    exit 2
fi
mkdir -p "$2"
skep=$(realpath "$1") out=$(realpath "$2") level=${SKEP_DIST_LEVEL:-6}
cd "$(dirname "$0")/.."
version=$("$skep" --version | cut -d ' ' -f 2)
name=skep-$version-linux-x86_64

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
usr=$work/deb/usr
doc=$usr/share/doc/skep

install -D "$skep" "$usr/bin/skep"
install "$(dirname "$skep")/skep-vmm" "$usr/bin/"
install -Dm 644 -t "$usr/lib/systemd/system" packaging/skep{,-restart}@.service
install -Dm 644 -t "$usr/share/skep/apparmor" packaging/apparmor/skep
install -Dm 644 -t "$usr/share/skep/grafana" packaging/grafana/skep.json
"$skep" setup --lab --export "$usr/lib/skep"

"$skep" completions bash | install -Dm 644 /dev/stdin "$usr/share/bash-completion/completions/skep"
"$skep" completions fish | install -Dm 644 /dev/stdin "$usr/share/fish/vendor_completions.d/skep.fish"
"$skep" completions zsh | install -Dm 644 /dev/stdin "$usr/share/zsh/site-functions/_skep"
"$skep" manual "$usr/share/man/man1"
gzip -9n "$usr"/share/man/man1/*

install -Dm 644 -t "$doc" README.md CHANGELOG.md SECURITY.md LICENSE-APACHE LICENSE-MIT
install -Dm 644 -t "$doc/docs" docs/*.*
install -Dm 644 -t "$doc/recipes/kernel-config" kernel-config/{build.sh,edits.sh,guest.config}
install -Dm 644 -t "$doc/recipes/rootfs" rootfs/{build.sh,base.packages}
install -Dm 644 -t "$doc/recipes" orchestrator/assets/recipes/{prelude,lab-kernel}.sh
fsck.erofs --extract="$work/image" --no-preserve "$usr/lib/skep/root.erofs"
python3 packaging/contents.py "$version" "$usr/lib/skep" "$work/image" "$doc"
cp "$doc/sbom.cdx.json" "$out/skep-$version.cdx.json"

# Both archives keep the assets' times: skep hashes a file whose time is not its manifest's.
tar --create --directory "$work/deb" --sort name --owner 0 --group 0 --numeric-owner \
    --transform "flags=rh;s,^usr,$name," usr | gzip -n "-$level" > "$out/$name.tar.gz"

mv "$usr"/share/zsh/{site-functions,vendor-completions}
# An executable from build.sh needs no library. CI packs an ordinary one.
glibc=$(readelf --version-info "$skep" | sed -n 's/.*GLIBC_\([0-9.]\+\).*/\1/p' | sort -V | tail -n 1)
libraries=${glibc:+"libc6 (>= $glibc), libcap-ng0, libgcc-s1, "}
size=$(du -sk --apparent-size "$usr" | cut -f 1)
install -D packaging/deb/postinst.sh "$work/deb/DEBIAN/postinst"
install packaging/deb/prerm.sh "$work/deb/DEBIAN/prerm"
sed "s/@VERSION@/${version/-/\~}/; s/@LIBRARIES@/$libraries/; s/@SIZE@/$size/" packaging/deb/control > "$work/deb/DEBIAN/control"
(cd "$work/deb" && find usr -type f -print0 | sort -z | xargs -0 md5sum > DEBIAN/md5sums)
env -u SOURCE_DATE_EPOCH dpkg-deb --root-owner-group -Zzstd "-z$level" --build "$work/deb" "$out/skep_${version}_amd64.deb" >&2

provenance=check
[ "${SKEP_ATTESTED:-true}" = true ] || provenance=skip
sed "s|^repository=\$|repository=${GITHUB_REPOSITORY:-}|; s|^provenance=check\$|provenance=$provenance|" packaging/install.sh |
    install /dev/stdin "$out/install.sh"
cd "$out"
sha256sum -- * > "$work/SHA256SUMS"
cp "$work/SHA256SUMS" .
cat SHA256SUMS
