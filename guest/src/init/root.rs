//! The guest's file systems: the image under an overlay, the kernel's own, and the shares.

use std::ffi::{CStr, CString};
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, makedev, mknodat};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount_move, move_mount, open_tree};

use super::{Context, checked};
use crate::protocol::Mount;

/// The `statfs` types of an initramfs: tmpfs or ramfs.
pub(super) const IN_MEMORY: [i64; 2] = [libc::TMPFS_MAGIC, 0x8584_58f6];

const SCRATCH_DISK: &str = "/dev/vdb";
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Mounts a file system of type `kind`, making its mount point if need be.
pub fn mount(kind: &str, source: &str, path: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    make_folder(path)?;
    rustix::mount::mount(source, path, kind, flags, options).context(format_args!("mount {source} ({kind}) at {path}"))
}

/// Makes the mount at `path` read-only, with all mounts below it.
pub fn set_read_only(path: impl AsRef<Path>) -> io::Result<()> {
    let name = CString::new(path.as_ref().as_os_str().as_encoded_bytes())?;
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    #[allow(unsafe_code)]
    // SAFETY: both pointers are to live values, and the size is that of `change`.
    let result = unsafe {
        let (change, size) = (&raw const change, size_of::<libc::mount_attr>());
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, name.as_ptr(), libc::AT_RECURSIVE, change, size)
    };
    checked(result).map(drop).context(format_args!("make {} read-only", path.as_ref().display()))
}

/// Makes `path` a folder, in place of any file or dangling link that the image or an earlier run left there.
pub(super) fn make_folder(path: &str) -> io::Result<()> {
    if Path::new(path).is_dir() {
        return Ok(());
    }
    let _ = fs::remove_file(path);
    fs::create_dir_all(path).context(format_args!("make the folder {path}"))
}

/// Also mounts the kernel's file systems, for [`enter`] to move into the new root.
pub(super) fn mount_image() -> io::Result<()> {
    mount("devtmpfs", "dev", "/dev", MountFlags::NOSUID, c"")?;
    mount("erofs", "/dev/vda", "/image", MountFlags::RDONLY, c"")?;
    mount("proc", "proc", "/proc", INERT | MountFlags::NOEXEC, c"")?;
    mount("sysfs", "sys", "/sys", INERT | MountFlags::NOEXEC, c"")?;
    mount("cgroup2", "cgroup", "/sys/fs/cgroup", INERT | MountFlags::NOEXEC, c"")?;
    mount_harmless_devices("/harmless")?;
    ["/scratch", "/shares", "/merged"].into_iter().try_for_each(make_folder)
}

/// Makes the overlay the root, so that from here on a symlink in the image leads where it should. Returns a handle to
/// the initramfs. Nothing is unmounted, as each unmount waits for the kernel's other CPUs.
pub(super) fn enter(all_devices: bool) -> io::Result<OwnedFd> {
    if Path::new(SCRATCH_DISK).exists() {
        // Zeroing the inode tables would fill a sparse disk, and reading all bitmaps ahead would slow the start.
        mount(
            "ext4",
            SCRATCH_DISK,
            "/scratch",
            INERT | MountFlags::NOATIME,
            c"noinit_itable,no_prefetch_block_bitmaps",
        )?;
    } else {
        mount("tmpfs", "scratch", "/scratch", INERT, c"")?;
    }
    ["/scratch/upper", "/scratch/work", "/scratch/tmp"].into_iter().try_for_each(make_folder)?;
    fs::set_permissions("/scratch/tmp", Permissions::from_mode(0o1777))?;
    let layers = c"lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on";
    mount("overlay", "root", "/merged", MountFlags::NODEV | MountFlags::NOATIME, layers)?;

    let old_root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    rustix::process::chdir("/merged")?;
    mount_move(".", "/").and_then(|()| rustix::process::chroot(".")).context("move into the new root")?;

    make_folder("/tmp")?;
    bind(&old_root, "scratch/tmp", "/tmp")?;
    if all_devices {
        rustix::process::fchdir(&old_root)?;
        complete_devices("dev")?;
        rustix::process::chdir("/")?;
    }
    for (source, path) in [("proc", "/proc"), ("sys", "/sys"), (if all_devices { "dev" } else { "harmless" }, "/dev")] {
        make_folder(path)?;
        move_mount(&old_root, source, CWD, path, MoveMountFlags::MOVE_MOUNT_T_SYMLINKS)
            .context(format_args!("mount {path}"))?;
    }
    Ok(old_root)
}

/// A /dev with no disk, console or kernel log.
fn mount_harmless_devices(dev: &str) -> io::Result<()> {
    mount("tmpfs", "dev", dev, MountFlags::NOSUID, c"mode=755")?;
    let umask = rustix::process::umask(Mode::empty());
    let harmless = [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9)];
    for (name, major, minor) in harmless.into_iter().chain([("tty", 5, 0), ("ptmx", 5, 2)]) {
        let (kind, mode) = (FileType::CharacterDevice, Mode::from_raw_mode(0o666));
        mknodat(CWD, format!("{dev}/{name}"), kind, mode, makedev(major, minor))?;
    }
    rustix::process::umask(umask);
    complete_devices(dev)
}

/// Adds what every /dev has beside its devices.
fn complete_devices(dev: &str) -> io::Result<()> {
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("{dev}/{name}"))?;
    }
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount("devpts", "devpts", &format!("{dev}/pts"), flags, c"gid=5,mode=620,ptmxmode=666")?;
    mount("tmpfs", "shm", &format!("{dev}/shm"), INERT, c"")
}

/// Mounts the virtio-fs device out of sight, in the initramfs, and binds each share to its place.
pub(super) fn mount_shares(old_root: OwnedFd, mounts: &[Mount]) -> io::Result<()> {
    if mounts.is_empty() {
        return Ok(());
    }
    rustix::process::fchdir(&old_root)?;
    mount("virtiofs", "skep", "shares", INERT | MountFlags::NOATIME, c"")?;
    rustix::process::chdir("/")?;
    for Mount { share, path, writable } in mounts {
        bind(&old_root, &format!("shares/{share}"), path)?;
        if !writable {
            set_read_only(path)?;
        }
    }
    Ok(())
}

fn bind(old_root: &OwnedFd, source: &str, path: &str) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(old_root, source, flags).context(format_args!("find {source}"))?;
    // A file in the way may be the user's own, inside another share: it is an error, and is not removed.
    fs::create_dir_all(path).context(format_args!("make the mount point {path}"))?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    move_mount(tree, "", CWD, path, flags).context(format_args!("mount {source} at {path}"))
}
