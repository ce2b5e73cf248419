//! Makes the root that a native guest's init goes on in, and leaves the one that it started in.
//!
//! The new root has `/image`, `/scratch`, `/shares`, `/proc` and `/harmless`, which is its `/dev`.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, Mode, StatVfsMountFlags};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount_change,
    mount_move, move_mount, open_tree,
};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::UnshareFlags;

use crate::init::Context;
use crate::init::root::{INERT, set_read_only_at};

/// The host's devices that the guest gets.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// A file takes about 1 KiB of the kernel's memory, which a tmpfs does not count in its size.
const BYTES_PER_FILE: u64 = 4096;
/// The folder on which the new root is put together. Any would do, once the image and the devices
/// are open.
const STAGE: &str = "/dev";

/// For an init that has a copy of the host's mounts. Returns the device on which the kernel asks for
/// the shares' files.
pub(super) fn leave_host(image: &Path, scratch_bytes: u64) -> io::Result<File> {
    let fuse = make_root(image, scratch_bytes)?;
    // With "." for both, the old root ends up mounted on top of the new one, and is then detached.
    rustix::process::pivot_root(".", ".").context("pivot to the new root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).context("detach the host's root")?;
    Ok(fuse)
}

/// The same for the first process of a container, whose root becomes the image.
pub(super) fn leave_container(scratch_bytes: u64) -> io::Result<File> {
    let root = rustix::fs::statvfs("/")?;
    if !root.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(io::Error::other("the container's root is not read-only"));
    }
    fs::write("/proc/self/oom_score_adj", "1000").context("offer the guest to the OOM killer")?;
    // As for a helper of the VMM: with this limit, the kernel pipes no core to the host either. It
    // fails only if the engine has set 0 for good.
    let one_byte = Rlimit {
        current: Some(1),
        maximum: Some(1),
    };
    let _ = setrlimit(Resource::Core, one_byte);

    // The engine's own settings may have given the container the host's namespaces.
    let own =
        UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    #[allow(unsafe_code)]
    // SAFETY: only unsharing the descriptor table is unsafe, and these flags do not.
    unsafe { rustix::thread::unshare_unsafe(own) }.context("make namespaces in the container")?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;

    let fuse = make_root(Path::new("/"), scratch_bytes)?;
    // Docker's seccomp profile has no `pivot_root`. What stays below is only the container's.
    mount_move(".", "/")
        .and_then(|()| rustix::process::chroot("."))
        .context("move into the new root")?;
    Ok(fuse)
}

/// Makes the new root, and makes it the working folder.
fn make_root(image: &Path, scratch_bytes: u64) -> io::Result<File> {
    // The kernel takes this only from the user namespace that mounts it.
    let fuse = File::options().read(true).write(true).open("/dev/fuse");
    let fuse = fuse.context("open /dev/fuse")?;
    let image = read_only_mount(image).context("open the image's folder")?;
    // Such a mount leaves a device usable, but keeps a guest that the host's root has started from
    // changing its mode.
    let mut devices = Vec::new();
    for name in DEVICES {
        let device = read_only_mount(&Path::new("/dev").join(name));
        devices.push(device.context(format_args!("open /dev/{name}"))?);
    }

    rustix::process::umask(Mode::from_raw_mode(0o022));
    mount("tmpfs", STAGE, INERT, "mode=755")?;
    rustix::process::chdir(STAGE).context("enter the guest's root")?;
    fs::create_dir("image")
        .and_then(|()| attach(image, "image"))
        .context("mount the image")?;

    let files = scratch_bytes.div_ceil(BYTES_PER_FILE);
    let room = format!("size={scratch_bytes},nr_inodes={files}");
    mount("tmpfs", "scratch", INERT, &room)?;
    mount("proc", "proc", INERT | MountFlags::NOEXEC, "")?;
    make_dev(devices, &room)?;

    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,default_permissions",
        fuse.as_raw_fd()
    );
    mount("fuse", "shares", INERT | MountFlags::NOATIME, &options)?;
    Ok(fuse)
}

/// A new mount of `path`, without what is mounted below it.
fn read_only_mount(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let mount = open_tree(CWD, path, flags)?;
    set_read_only_at(mount.as_fd(), c"")?;
    Ok(mount)
}

/// `room` has the options that bound `/dev/shm`.
fn make_dev(devices: Vec<OwnedFd>, room: &str) -> io::Result<()> {
    mount("tmpfs", "harmless", INERT, "mode=755,size=64k,nr_inodes=64")?;
    for (name, device) in DEVICES.iter().zip(devices) {
        let path = format!("harmless/{name}");
        File::create(&path)
            .and_then(|_| attach(device, &path))
            .context(format_args!("mount /dev/{name}"))?;
    }
    // All of the host's users draw on one pool of terminals.
    let terminals = "mode=620,ptmxmode=666,max=256";
    mount("devpts", "harmless/pts", MountFlags::NOSUID, terminals)?;
    symlink("pts/ptmx", "harmless/ptmx").context("make /dev/ptmx")?;
    mount("tmpfs", "harmless/shm", INERT, room)
}

fn mount(kind: &str, path: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    crate::init::mount(kind, "skep", path, flags, &CString::new(options)?)
}

fn attach(mount: OwnedFd, path: &str) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(move_mount(mount, "", CWD, path, flags)?)
}
