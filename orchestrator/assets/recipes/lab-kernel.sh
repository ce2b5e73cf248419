# shellcheck shell=bash
# Makes the lab's kernel and the fixed part of its initramfs from Debian's cloud kernel, which is
# unpacked and never installed.

step "downloading the kernel"
start_apt
unpack "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')" kernel
unpack busybox-static busybox

# An emulated CPU takes seconds to decompress a kernel, so the lab boots the ELF file within, by PVH.
step "unpacking the kernel"
image=$(echo kernel/boot/vmlinuz-*)
field() {
    od -An -j "$(($1))" -N "$2" -t "u$2" "$image"
}
setup_sectors=$(field 0x1f1 1) payload_offset=$(field 0x248 4) payload_length=$(field 0x24c 4)
# The payload's last four bytes give its decompressed size.
dd if="$image" iflag=skip_bytes,count_bytes bs=1M status=none \
    skip=$(((setup_sectors + 1) * 512 + payload_offset)) count=$((payload_length - 4)) | zstd -dc > out/vmlinux

mkdir -p initrd/{bin,modules}
cp busybox/usr/bin/busybox initrd/bin/

# Adds the module $1, after those that it needs, unless it is built in or already added.
add_module() {
    local name=${1//-/_} packed needed
    packed=$(find kernel -name "${name//_/[-_]}.ko.xz")
    if [ -z "$packed" ] || [ -e "initrd/modules/$name.ko" ]; then
        return
    fi
    xz -dc "$packed" > "$name.ko"
    # Given type information, the kernel would spend a second on parsing its own.
    objcopy --remove-section .BTF "$name.ko" "initrd/modules/$name.ko"
    for needed in $(tr '\0' '\n' < "$name.ko" | sed -n 's/^depends=//p' | tr , ' '); do
        add_module "$needed"
    done
    echo "$name" >> initrd/modules/order
}
for module in kvm_amd virtiofs virtio_console virtio_blk virtio_rng virtio_net crc32c_generic unix_diag; do
    add_module "$module"
done
(cd initrd && find . | bin/busybox cpio -o -H newc -R 0:0) > out/initrd
