# shellcheck shell=bash
# Unpacks Headroom's wheels into one folder. Nothing in them runs on the host.

while read -r sha256 path; do
    wheel=${path##*/}
    IFS=- read -r package version _ <<< "$wheel"
    step "downloading"
    curl --fail --silent --show-error --location --retry 3 --output "$wheel" \
        "${SKEP_PYPI_FILES:-https://files.pythonhosted.org}/packages/$path"
    if ! sha256sum --check --status <<< "$sha256 $wheel"; then
        echo "the package $package $version does not have the SHA-256 that this skep pins" >&2
        exit 1
    fi
    unzip -q "$wheel" -d out/site < /dev/null
    echo "$package $version" >> out/packages
done < lock

chmod -R u=rwX,go=rX out/site
cp serve.py lock out/
