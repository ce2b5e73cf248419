//! The guest's file systems: the image under an overlay, the kernel's own, and the shares.
//!
//! They are first mounted on folders of the initramfs:
//!
//! - `/image` is the read-only image;
//! - `/scratch` is the disk that takes all writes;
//! - `/merged` is the overlay of the two, which becomes the root;
//! - `/harmless` is the `/dev` that commands normally get;
//! - `/shares` is the virtio-fs device, with a folder for each share.

use std::ffi::{CStr, CString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, makedev, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, mount_move,
    move_mount, open_tree,
};

use super::native::{self, is_native};
use super::{Account, Context, checked};
use crate::protocol::Mount;

/// The `statfs` types of an initramfs: tmpfs or ramfs.
pub(super) const IN_MEMORY: [i64; 2] = [libc::TMPFS_MAGIC, 0x8584_58f6];

pub(super) const SCRATCH_DISK: &str = "/dev/vdb";
/// Setuid bits and device nodes have no effect on such a mount.
pub(super) const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// The character devices of the harmless `/dev`, with their major and minor numbers.
const HARMLESS_DEVICES: [(&str, u32, u32); 7] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("ptmx", 5, 2),
];

/// Which `/dev` the new root gets.
#[derive(Clone, Copy)]
pub(super) enum Devices {
    /// One with no disk, console or kernel log.
    Harmless,
    /// The kernel's own, for a guest whose controls are off.
    All,
}

/// Mounts a file system of type `kind`, making its mount point if need be.
pub fn mount(
    kind: &str,
    source: &str,
    path: &str,
    flags: MountFlags,
    options: &CStr,
) -> io::Result<()> {
    make_folder(path)?;
    rustix::mount::mount(source, path, kind, flags, options)
        .context(format_args!("mount {source} ({kind}) at {path}"))
}

/// Makes the mount at `path` read-only, with all mounts below it.
pub fn set_read_only(path: impl AsRef<Path>) -> io::Result<()> {
    let name = CString::new(path.as_ref().as_os_str().as_encoded_bytes())?;
    set_read_only_at(CWD, &name).context(format_args!("make {} read-only", path.as_ref().display()))
}

/// With an empty `name`, `folder` is the mount itself.
pub(super) fn set_read_only_at(folder: BorrowedFd, name: &CStr) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    #[allow(unsafe_code)]
    // SAFETY: both pointers are to live values, and the size is that of `change`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            folder.as_raw_fd(),
            name.as_ptr(),
            libc::AT_RECURSIVE | libc::AT_EMPTY_PATH,
            &raw const change,
            size_of::<libc::mount_attr>(),
        )
    };
    checked(result)?;
    Ok(())
}

/// Makes `path` a folder, in place of any file or dangling link that the image or an earlier run
/// left there.
pub(super) fn make_folder(path: &str) -> io::Result<()> {
    if Path::new(path).is_dir() {
        return Ok(());
    }
    let _ = fs::remove_file(path);
    fs::create_dir_all(path).context(format_args!("make the folder {path}"))
}

/// Mounts the image, and the kernel's file systems that [`enter`] later moves into the new root.
pub(super) fn mount_image() -> io::Result<()> {
    mount("devtmpfs", "dev", "/dev", MountFlags::NOSUID, c"")?;
    mount("erofs", "/dev/vda", "/image", MountFlags::RDONLY, c"")?;

    let flags = INERT | MountFlags::NOEXEC;
    mount("proc", "proc", "/proc", flags, c"")?;
    mount("sysfs", "sys", "/sys", flags, c"")?;
    mount("cgroup2", "cgroup", "/sys/fs/cgroup", flags, c"")?;
    mount_harmless_devices("/harmless")?;

    for folder in ["/scratch", "/shares", "/merged"] {
        make_folder(folder)?;
    }
    Ok(())
}

/// Adds what [`mount_image`] would to the mounts that a native guest starts with.
pub(super) fn complete_native() -> io::Result<()> {
    // This one stays, out of sight, because the kernel allows another only where one is mounted.
    set_read_only("/proc")?;
    link_descriptors("/harmless")?;
    make_folder("/merged")
}

/// Gives a native guest its /proc. Call it once init has written its last file: init follows links
/// that the image or an earlier run has left, and one into /proc would lead to the host's kernel.
pub(super) fn mount_native_proc() -> io::Result<()> {
    mount("proc", "proc", "/proc", INERT | MountFlags::NOEXEC, c"")?;
    set_read_only("/proc")
}

/// Mounts the scratch disk, or a tmpfs if there is none, and returns its top folder. The kernel
/// replays the journal of a disk that was not stopped cleanly.
pub(super) fn mount_scratch() -> io::Result<File> {
    if is_native() {
        native::restore_scratch("/scratch")?;
    } else if Path::new(SCRATCH_DISK).exists() {
        // Zeroing the inode tables would fill a sparse disk, and reading all bitmaps ahead would
        // slow the start.
        let options = c"noinit_itable,no_prefetch_block_bitmaps";
        let flags = INERT | MountFlags::NOATIME;
        mount("ext4", SCRATCH_DISK, "/scratch", flags, options)?;
    } else {
        mount("tmpfs", "scratch", "/scratch", INERT, c"")?;
    }
    File::open("/scratch")
}

/// Makes the overlay the root, so that from here on a symlink in the image leads where it should.
/// Returns a handle to the initramfs. Nothing is unmounted, as each unmount waits for the kernel's
/// other CPUs.
pub(super) fn enter(devices: Devices) -> io::Result<OwnedFd> {
    mount_overlay()?;

    let old_root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    rustix::process::chdir("/merged")?;
    mount_move(".", "/")
        .and_then(|()| rustix::process::chroot("."))
        .context("move into the new root")?;

    make_folder("/tmp")?;
    attach(copy_mount(&old_root, "scratch/tmp")?, "/tmp")?;

    let dev = match devices {
        Devices::Harmless => "harmless",
        Devices::All => {
            rustix::process::fchdir(&old_root)?;
            complete_devices("dev")?;
            rustix::process::chdir("/")?;
            "dev"
        }
    };
    for (source, path) in [("proc", "/proc"), ("sys", "/sys"), (dev, "/dev")] {
        if is_native() && Path::new(path).is_symlink() {
            // Such a link could lead elsewhere once it is mounted on, and what is then restricted
            // would not be that mount.
            fs::remove_file(path)?;
        }
        make_folder(path)?;
        // The host's own /sys would tell too much of it, and /proc comes later.
        if is_native() && source != dev {
            continue;
        }
        let flags = MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        move_mount(&old_root, source, CWD, path, flags).context(format_args!("mount {path}"))?;
    }
    if is_native() {
        native::adapt_image()?;
    }
    Ok(old_root)
}

/// Lays the scratch disk over the image, at `/merged`. The disk also gets the folder that will be
/// `/tmp`.
fn mount_overlay() -> io::Result<()> {
    for folder in ["/scratch/upper", "/scratch/work", "/scratch/tmp"] {
        make_folder(folder)?;
    }
    fs::set_permissions("/scratch/tmp", Permissions::from_mode(0o1777))?;

    let layers = if is_native() {
        // A user namespace has no `trusted` attributes, and without those no redirects.
        c"lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,userxattr"
    } else {
        c"lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on"
    };
    let flags = MountFlags::NODEV | MountFlags::NOATIME;
    mount("overlay", "root", "/merged", flags, layers)
}

/// Makes a `/dev` with no disk, console or kernel log, at `dev`.
fn mount_harmless_devices(dev: &str) -> io::Result<()> {
    mount("tmpfs", "dev", dev, MountFlags::NOSUID, c"mode=755")?;

    // With no umask, the nodes get exactly this mode.
    let umask = rustix::process::umask(Mode::empty());
    let mode = Mode::from_raw_mode(0o666);
    for (name, major, minor) in HARMLESS_DEVICES {
        let path = format!("{dev}/{name}");
        let device = makedev(major, minor);
        mknodat(CWD, path, FileType::CharacterDevice, mode, device)?;
    }
    rustix::process::umask(umask);

    complete_devices(dev)
}

/// Adds what every `/dev` has beside its devices: the links to a process's own descriptors,
/// terminals, and shared memory.
fn complete_devices(dev: &str) -> io::Result<()> {
    link_descriptors(dev)?;

    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    let options = c"gid=5,mode=620,ptmxmode=666";
    mount("devpts", "devpts", &format!("{dev}/pts"), flags, options)?;
    mount("tmpfs", "shm", &format!("{dev}/shm"), INERT, c"")
}

fn link_descriptors(dev: &str) -> io::Result<()> {
    for (name, target) in [
        ("fd", ""),
        ("stdin", "/0"),
        ("stdout", "/1"),
        ("stderr", "/2"),
    ] {
        symlink(format!("/proc/self/fd{target}"), format!("{dev}/{name}"))?;
    }
    Ok(())
}

/// Mounts the virtio-fs device out of sight, in the initramfs, and binds each share to its place.
pub(super) fn mount_shares(old_root: OwnedFd, mounts: &[Mount], owner: &Account) -> io::Result<()> {
    if mounts.is_empty() {
        return Ok(());
    }

    // The initramfs has no absolute path any more, so the mount point is named from inside it.
    rustix::process::fchdir(&old_root)?;
    if !is_native() {
        let flags = INERT | MountFlags::NOATIME;
        mount("virtiofs", "skep", "shares", flags, c"")?;
    }
    // The share server shows each file as belonging to the owner of the device's top folder.
    owner.own("shares")?;
    rustix::process::chdir("/")?;

    for wanted in mounts {
        let share = copy_mount(&old_root, &format!("shares/{}", wanted.share))?;
        // This comes first, because a later change would not reach other namespaces.
        if !wanted.writable {
            set_read_only_at(share.as_fd(), c"")
                .context(format_args!("make {} read-only", wanted.path))?;
        }
        attach(share, &wanted.path)?;
    }
    Ok(())
}

/// Makes later mounts appear in the mount namespaces that are made from this one.
pub(super) fn propagate_mounts() -> io::Result<()> {
    let shared = MountPropagationFlags::SHARED | MountPropagationFlags::REC;
    mount_change("/", shared).context("share the mounts")
}

/// A new mount of `source`, a folder of the initramfs, that is attached nowhere yet.
fn copy_mount(old_root: &OwnedFd, source: &str) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    open_tree(old_root, source, flags).context(format_args!("find {source}"))
}

/// Puts `mount` at `path` of the new root.
fn attach(mount: OwnedFd, path: &str) -> io::Result<()> {
    // A file in the way may be the user's own, inside another share: it is an error, and is not
    // removed.
    fs::create_dir_all(path).context(format_args!("make the mount point {path}"))?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    move_mount(mount, "", CWD, path, flags).context(format_args!("mount at {path}"))
}
