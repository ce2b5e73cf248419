# shellcheck shell=bash
# Builds the guest kernel from Debian's source package. `skep setup` runs this after
# orchestrator/assets/recipes/prelude.sh.

step "downloading the source"
start_apt
unpack linux-source-6.12 package

step "unpacking the source"
mkdir linux
# Most of the tree's files are for hardware that no colony has, and on some disks writing and deleting
# them takes minutes. Their Kconfig files and Makefiles stay, since the build reads those.
unused=(
    arch/{alpha,arc,arm,arm64,csky,loongarch,m68k,mips,parisc,powerpc,riscv,s390,sh,sparc,um,xtensa}
    drivers/{accel,acpi,clk,crypto,gpu,hwmon,iio,infiniband,input,media,mfd,mtd,'net/*',phy,pinctrl,scsi,staging,usb}
    Documentation sound
)
{
    printf '*/%s\n' 'arch/*/boot/dts' Documentation/{ABI,devicetree} tools/{perf,testing}
    printf 'linux-source-6.12/%s/*.[chS]\n' "${unused[@]}"
    echo '*.rst'
} > unused
tar --extract --file package/usr/src/linux-source-6.12.tar.xz --directory linux --strip-components 1 --exclude-from unused
(cd linux && edit_kernel)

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
