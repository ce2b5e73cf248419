# shellcheck shell=bash disable=SC2154
# Builds a root image that holds Debian's essential packages, apt, and those in the file `packages`.
# `skep setup` runs this after orchestrator/assets/recipes/prelude.sh.

describe_mirror

# In a mount namespace of its own, an interrupted build leaves no mount behind. Without the right
# to make one, mmdebstrap picks a way that works for this user.
mode=auto
if unshare --mount true 2> /dev/null; then
    mode=unshare
fi

# Debian's own Python refuses `pip install`. As a virtual environment, /usr/local has a pip that does not, and a `python`.
# shellcheck disable=SC2016
add_pip='chroot "$1" python3 -m venv --system-site-packages --without-scm-ignore-files /usr/local'

step "installing packages"
mmdebstrap --verbose --mode="$mode" --variant=apt --architectures=amd64 --skip=output/dev \
    --include="$(paste -sd, packages)" \
    --aptopt="$(cat acquire.conf)" --customize-hook="$add_pip" \
    --dpkgopt='force-unsafe-io' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/info/*' --dpkgopt='path-exclude=/usr/share/locale/*/*' \
    --dpkgopt='path-exclude=/usr/share/man/*/*' \
    "$suite" root.tar - < sources.list

# Nothing of the host that built the image stays in it.
sources https://deb.debian.org > guest-sources.list
pack() {
    mkdir root
    tar --extract --file root.tar --directory root --same-owner --same-permissions --numeric-owner --exclude './dev/*'
    rm -f root/etc/apt/apt.conf.d/99mmdebstrap root/etc/apt/sources.list.d/* root/etc/{resolv.conf,hostname}
    mkdir -p root/dev
    cp guest-sources.list root/etc/apt/sources.list
    echo colony > root/etc/hostname
    echo 'nameserver 127.0.0.1' > root/etc/resolv.conf
    printf '127.0.0.1\tlocalhost colony\n::1\tlocalhost\n' > root/etc/hosts
    # Python's compiled files name their source's time, so times are kept.
    mkfs.erofs --quiet --preserve-mtime out/root.erofs root
}

step "packing the image"
# fakeroot keeps owners and setuid bits from the archive to the image.
fakeroot bash -euc "$(declare -f pack); pack"
dpkg-query --admindir=root/var/lib/dpkg --show --showformat '${Package} ${Version}\n' > out/packages
