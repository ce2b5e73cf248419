# shellcheck shell=sh disable=SC2154
# The lab's first process, run by busybox. machine.rs puts these before it: $agent and its flag $role,
# $host_name, $root_mode, $network, $scratch, $kvm_group, and the writable folders as arguments.

set -e
mkdir -p /proc /host
/bin/busybox mount -t proc proc /proc
while read -r module; do
    insmod "/modules/$module.ko"
done < /modules/order

mount -t virtiofs -o "$root_mode" share0 /host
cd /host
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t debugfs debugfs sys/kernel/debug
mount -t devtmpfs devtmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir -p dev/pts dev/shm ".$scratch"
mount -t devpts -o ptmxmode=666 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
mount -t ext4 -o discard dev/vda ".$scratch"
chmod 1777 ".$scratch"
chown "0:$kvm_group" dev/kvm
chmod 660 dev/kvm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

share=0
for folder; do
    share=$((share + 1))
    [ -d ".$folder" ] || mkdir -p ".$folder"
    mount -t virtiofs "share$share" ".$folder"
done

echo "$host_name" > proc/sys/kernel/hostname
ip link set lo up
if [ "$network" = true ]; then
    # The fixed addresses of QEMU's user-mode network.
    ip address add 10.0.2.15/24 dev eth0
    ip link set eth0 up
    ip route add default via 10.0.2.2
    echo 'nameserver 10.0.2.3' > run/resolv.conf
    # The host's file is often a link to one under /run, which the lab does not see.
    resolver=$(chroot . /usr/bin/readlink -m /etc/resolv.conf)
    if [ ! -e ".$resolver" ]; then
        mkdir -p ".${resolver%/*}"
        touch ".$resolver"
    fi
    mount -o bind run/resolv.conf ".$resolver"
fi

# Unlike chroot, this leaves a root under which user namespaces can be made.
exec switch_root /host "$agent" "$role"
