# shellcheck shell=sh
# Makes, in the current folder, a repository and one package for each package manager. $1 is the services' URL.
set -eu
put() { mkdir -p "$(dirname "$1")"; file=$1; shift; printf '%s\n' "$@" > "$file"; }
sum() { "$1"sum "$2" | cut -d' ' -f1; }

put git/README hello
git -C git init -q
git -C git add README
git -C git -c user.name=test -c user.email=test@example.invalid commit -qm Start

put wheel/sample.py hello
put wheel/sample-1.0.dist-info/METADATA 'Metadata-Version: 2.1' 'Name: sample' 'Version: 1.0'
put wheel/sample-1.0.dist-info/WHEEL 'Wheel-Version: 1.0' 'Root-Is-Purelib: true' 'Tag: py3-none-any'
put wheel/sample-1.0.dist-info/RECORD 'sample.py,,'
wheel=sample-1.0-py3-none-any.whl
put pypi/sample/index.html "<!DOCTYPE html><a href=\"$wheel\">$wheel</a>"
git -C wheel init -q
git -C wheel add .
git -C wheel archive --format=zip "$(git -C wheel write-tree)" > "pypi/sample/$wheel"

about='"name": "@scope/sample", "version": "1.0.0"'
put package/package.json "{$about}"
put package/index.js hello
mkdir npm
tar czf npm/sample.tgz package
dist="\"dist\": {\"tarball\": \"$1/npm/sample.tgz\", \"shasum\": \"$(sum sha1 npm/sample.tgz)\"}"
# The name is served only as npm spells it.
put 'npm/@scope%2fsample' "{$about, \"dist-tags\": {\"latest\": \"1.0.0\"}, \"versions\": {\"1.0.0\": {$about, $dist}}}"

put sample-1.0.0/Cargo.toml '[package]' 'name = "sample"' 'version = "1.0.0"'
put sample-1.0.0/src/lib.rs hello
put cargo/config.json "{\"dl\": \"$1/cargo/{crate}.crate\", \"auth-required\": true}"
tar czf cargo/sample.crate sample-1.0.0
put cargo/sa/mp/sample \
    "{\"name\": \"sample\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sum sha256 cargo/sample.crate)\"}"

put deb/usr/share/sample/greeting hello
put deb/DEBIAN/control 'Package: sample' 'Version: 1.0' 'Architecture: all' 'Maintainer: none' 'Description: a sample'
chmod -R go=rX deb
mkdir apt
dpkg-deb --root-owner-group -Zgzip --build deb apt/sample.deb > /dev/null
put apt/Packages "$(cat deb/DEBIAN/control)" 'Filename: sample.deb' "Size: $(wc -c < apt/sample.deb)" \
    "SHA256: $(sum sha256 apt/sample.deb)"
