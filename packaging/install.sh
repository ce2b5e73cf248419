#!/bin/sh
# Installs skep's tarball, once its SHA-256 and, where gh can check it, its provenance are right.
set -eu

# The GitHub repository that made the release. A release's own copy of this script has it filled in.
repository=
# The copy of a release that GitHub could not attest has `skip` here.
provenance=check

usage="usage: install.sh [--prefix FOLDER] [--repo OWNER/NAME] [--from FOLDER|URL] [--provenance check|skip]
  --prefix      where to install; /usr/local for root, and ~/.local for others
  --repo        the GitHub repository whose workflow must have built it
  --from        where SHA256SUMS and the tarball are; else that repository's latest release
  --provenance  skip it for a release that has no attestation, as a private repository's may not"

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit "${2:-1}"
}

fetch() {
    case $from in
        https://*) curl --fail --silent --show-error --location --proto '=https' --retry 3 --output "$work/$1" "$from/$1" ;;
        *://*) fail "--from takes a folder or an https:// URL" 2 ;;
        *) cp -- "$from/$1" "$work/$1" ;;
    esac || fail "cannot get $1 from $from"
}

check_provenance() {
    if [ "$provenance" = skip ]; then
        echo "Provenance is not checked: this release has no attestation." >&2
    elif [ -z "$repository" ]; then
        echo "Provenance is not checked: no --repo was given." >&2
    elif ! gh attestation verify --help > /dev/null 2>&1 || ! gh auth status > /dev/null 2>&1; then
        echo "Provenance is not checked: that needs gh 2.49 or later, signed in." >&2
    else
        gh attestation verify "$1" --repo "$repository" >&2 ||
            fail "gh cannot confirm that $repository built this tarball; nothing was installed.
If it is a private repository whose builds GitHub does not attest, give --provenance skip"
    fi
}

main() {
    prefix='' from=''
    while [ $# -gt 0 ]; do
        [ $# -ge 2 ] || fail "$usage" 2
        case $1 in
            --prefix) prefix=$2 ;;
            --repo) repository=$2 ;;
            --provenance) provenance=$2 ;;
            --from) from=${2%/} ;;
            *) fail "$usage" 2 ;;
        esac
        shift 2
    done
    [ "$provenance" = check ] || [ "$provenance" = skip ] || fail "$usage" 2
    [ -n "$from$repository" ] || fail "give --from or --repo
$usage" 2
    [ "$(uname -sm)" = "Linux x86_64" ] || fail "skep runs only on Linux on x86-64"
    from=${from:-https://github.com/$repository/releases/latest/download}
    if [ -z "$prefix" ]; then
        if [ "$(id -u)" -eq 0 ]; then prefix=/usr/local; else prefix=$HOME/.local; fi
    fi

    # On the prefix's own file system, a rename replaces the executable in one step, even while it runs.
    umask 022
    mkdir -p -- "$prefix/bin" "$prefix/lib" || fail "cannot write to $prefix; give another --prefix"
    prefix=$(cd -- "$prefix" && pwd)
    work=$(mktemp -d "$prefix/lib/.skep-install.XXXXXX") || fail "cannot write to $prefix; give another --prefix"
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM

    fetch SHA256SUMS
    line=$(tr -d '\r' < "$work/SHA256SUMS" | grep -Eio -m 1 '[0-9a-f]{64} [ *]skep-[0-9a-z.+-]+-linux-x86_64\.tar\.gz$') ||
        fail "SHA256SUMS lists no tarball of skep"
    tarball=${line##*[ *]}
    fetch "$tarball"
    (cd "$work" && echo "$line" | sha256sum --check --status) ||
        fail "$tarball does not match SHA256SUMS; nothing was installed"
    check_provenance "$work/$tarball"

    mkdir "$work/new"
    tar --extract --gzip --file "$work/$tarball" --directory "$work/new" --strip-components 1 --no-same-owner
    version=$("$work/new/bin/skep" --version) || fail "skep does not run here; is $prefix mounted noexec?"
    cp -R "$work/new/share" "$prefix/"
    cp -R "$work/new/lib/systemd" "$prefix/lib/"
    [ ! -e "$prefix/lib/skep" ] || mv "$prefix/lib/skep" "$work/old"
    mv "$work/new/lib/skep" "$prefix/lib/"
    mv -f "$work/new/bin/skep-vmm" "$work/new/bin/skep" "$prefix/bin/"

    echo "Installed $version in $prefix. Next: skep demo, then skep init."
    case :$PATH: in
        *":$prefix/bin:"*) ;;
        *) echo "First put $prefix/bin on your PATH." ;;
    esac
}

# Last, so that a download that is cut short runs nothing.
main "$@"
