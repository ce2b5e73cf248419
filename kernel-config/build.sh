# shellcheck shell=bash
# Builds the guest kernel from Debian's source package. `skep setup` runs this after
# orchestrator/assets/recipes/prelude.sh.

step "downloading the source"
start_apt
unpack linux-source-6.12 package

step "unpacking the source"
mkdir linux
# The two folders left out are a third of the tree's bytes, and hold nothing that is configured.
tar --extract --file package/usr/src/linux-source-6.12.tar.xz --directory linux --strip-components 1 \
    --exclude '*/drivers/gpu/drm/amd/include' --exclude '*/arch/*/boot/dts'

# The same source and compiler give the same bytes, whoever builds them and when.
export KBUILD_BUILD_USER=skep KBUILD_BUILD_HOST=skep KBUILD_BUILD_VERSION=1 KBUILD_BUILD_TIMESTAMP=1970-01-01

step "configuring"
make -C linux KCONFIG_ALLCONFIG="$PWD/guest.config" allnoconfig
lost=$(
    grep '^CONFIG_' guest.config | grep -vxFf linux/.config || true
    sed -n 's/^# \(CONFIG_.*\) is not set$/^\1=/p' guest.config | grep -f - linux/.config || true
)
if [ -n "$lost" ]; then
    printf 'these options did not come out as guest.config asks; check what they depend on:\n%s\n' "$lost" >&2
    exit 1
fi

step "compiling"
make -C linux -j "$(nproc)" vmlinux
cp linux/vmlinux out/vmlinux
cp linux/.config out/config
