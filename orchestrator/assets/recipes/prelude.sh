# shellcheck shell=bash disable=SC2016
# The start of every recipe. A recipe runs in an empty folder that holds its input files, and leaves
# its products in out/, with the packages that went into them in out/packages ("name version").

set -euo pipefail
umask 022
mkdir out

readonly suite=trixie
readonly keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Names the work that follows, for the progress bar.
step() {
    echo "== $*"
}

# Prints apt sources for the mirror $1, which serves /debian and /debian-security.
sources() {
    echo "deb [signed-by=$keyring] $1/debian $suite main"
    echo "deb [signed-by=$keyring] $1/debian-security $suite-security main"
}

# Writes sources.list and acquire.conf. Of the host's apt settings, only how to reach a mirror
# counts: its sources, pins, hooks and any leave to skip signatures do not.
describe_mirror() {
    if [ ! -r "$keyring" ]; then
        echo "$keyring is missing; install the package debian-archive-keyring" >&2
        exit 1
    fi
    sources "${SKEP_DEBIAN_MIRROR:-http://deb.debian.org}" > sources.list
    {
        echo 'Acquire::Retries "3";'
        echo 'Acquire::Languages "none";'
        apt-config dump | grep -E '^Acquire::(https?::|Check-Date|Check-Valid-Until|ForceIPv)' || true
    } > acquire.conf
}

# Gives apt a state folder of its own, so that it checks signatures and hashes without root.
start_apt() {
    describe_mirror
    mkdir -p apt/{etc/apt/{apt.conf,preferences}.d,var/cache/apt,var/lib/apt/lists/partial}
    cp sources.list apt/etc/apt/
    touch apt/status
    cat acquire.conf - > apt/config <<END
Dir "$PWD/apt";
Dir::State::status "$PWD/apt/status";
APT::Architecture "amd64";
APT::Architectures "amd64";
APT::Sandbox::User "$(id -un)";
END
    export APT_CONFIG=$PWD/apt/config
    apt-get --error-on=any update
}

# Downloads the package $1 and unpacks it into the folder $2.
unpack() {
    apt-get download "$1"
    dpkg-deb --show --showformat '${Package} ${Version}\n' "$1"_*.deb >> out/packages
    dpkg-deb --extract "$1"_*.deb "$2"
    rm "$1"_*.deb
}
