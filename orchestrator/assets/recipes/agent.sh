# shellcheck shell=bash
# Takes an agent's files out of its maker's package. Nothing in the package runs on the host.

read -r _ package version folder sha256 < lock
step "downloading"
curl --fail --silent --show-error --location --retry 3 --output package.tgz \
    "${SKEP_NPM_REGISTRY:-https://registry.npmjs.org}/$package/-/${package#*/}-$version.tgz"

step "checking"
if ! sha256sum --check --status <<< "$sha256 package.tgz"; then
    echo "the package $package $version does not have the SHA-256 that this skep pins" >&2
    exit 1
fi

step "unpacking"
sed "s|^|$folder/|" files > members
tar --extract --no-same-owner --file package.tgz --directory out --transform "s|^$folder/||" --files-from members
echo "$package $version" > out/packages
