//! In a helper that has its namespaces: makes the root that a native guest's init starts in, leaves
//! the host's behind, and executes that init.
//!
//! Init finds `/image`, `/scratch`, `/shares`, `/proc` and `/harmless`, which is its `/dev`. Each
//! descriptor that it inherits is named by a variable.

use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{CWD, Mode};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::{Jail, namespaces};
use crate::{Error, Share};

/// The host's devices that the guest gets.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// A file takes about 1 KiB of the kernel's memory, which a tmpfs does not count in its size.
const BYTES_PER_FILE: u64 = 4096;
/// The folder on which the new root is put together. Any would do, once the image and the devices
/// are open.
const STAGE: &str = "/dev";
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// The order for such a helper. Its descriptors are the control channel, the program, the console,
/// and then one for each of `inherited`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staging {
    pub(crate) image: OsString,
    pub(crate) scratch_bytes: u64,
    /// The variables that tell init the numbers of its descriptors.
    pub(crate) inherited: Vec<String>,
}

/// Returns only if it fails.
pub(crate) fn run(
    staging: Staging,
    mut fds: Vec<OwnedFd>,
    jail: &Jail,
    reporter: Reporter,
) -> Result<(), Error> {
    let inherited = fds.split_off(fds.len().saturating_sub(staging.inherited.len()));
    let [control, program, console] = <[OwnedFd; 3]>::try_from(fds)
        .map_err(|_| "the open-file limit is too low")
        .cannot("take the guest's descriptors")?;

    // Without a session of its own, the guest's /dev/tty would be the embedder's terminal.
    rustix::process::setsid().cannot("start a session")?;
    // The guest's memory is the host's, which is to kill one of its processes before all else.
    fs::write("/proc/self/oom_score_adj", "1000").cannot("offer the guest to the OOM killer")?;
    jail.leave_hosts_mounts()?;
    let fuse = make_root(&staging, program.into())?;
    namespaces::pivot_to_working_folder()?;
    // Only the share server may hold this. If it died, the guest would else wait for it for ever.
    Channel(control)
        .send(&(), &[fuse.as_fd()])
        .cannot("hand over the shares' device")?;
    drop(fuse);

    let mut init = Command::new("/init");
    init.arg0("skep-init").arg("--native");
    for (variable, fd) in staging.inherited.iter().zip(&inherited) {
        fcntl_setfd(fd, FdFlags::empty()).cannot("pass a descriptor on")?;
        init.env(variable, fd.as_raw_fd().to_string());
    }
    init.stdout(console.try_clone().cannot("copy the console")?);
    init.stderr(console);
    reporter.ready();
    Err(init.exec()).cannot("start the guest's init")
}

/// Makes the new root, and leaves this process in it. Returns the device on which the kernel asks
/// for the shares' files.
fn make_root(staging: &Staging, program: File) -> Result<File, Error> {
    // The kernel takes this only from the user namespace that mounts it.
    let fuse = File::options().read(true).write(true).open("/dev/fuse");
    let fuse = fuse.map_err(|cause| {
        Error::Host(format!(
            "cannot open /dev/fuse: {cause}; load the module `fuse`, and give the device mode 666"
        ))
    })?;
    let image = namespaces::detached_mount(&Share::read_only("image", &staging.image))
        .cannot("open the image's folder")?;
    let devices = open_devices().cannot("open the host's harmless devices")?;

    rustix::process::umask(Mode::from_raw_mode(0o022));
    mount("tmpfs", STAGE, INERT, "mode=755")?;
    rustix::process::chdir(STAGE).cannot("enter the guest's root")?;
    install(program).cannot("install the guest's init")?;
    fs::create_dir("image")
        .and_then(|()| attach(image, "image"))
        .cannot("mount the image")?;

    let bytes = staging.scratch_bytes;
    let room = format!("size={bytes},nr_inodes={}", bytes.div_ceil(BYTES_PER_FILE));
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

/// A mount of each of [`DEVICES`]. They are read-only, which leaves a device usable, but keeps a
/// guest that the host's root has started from changing its mode.
fn open_devices() -> io::Result<Vec<OwnedFd>> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let mut devices = Vec::new();
    for name in DEVICES {
        let device = open_tree(CWD, format!("/dev/{name}"), flags)?;
        namespaces::restrict_mount(&device, libc::MOUNT_ATTR_RDONLY)?;
        devices.push(device);
    }
    Ok(devices)
}

/// `room` has the options that bound `/dev/shm`.
fn make_dev(devices: Vec<OwnedFd>, room: &str) -> Result<(), Error> {
    mount("tmpfs", "harmless", INERT, "mode=755,size=64k,nr_inodes=64")?;
    for (name, device) in DEVICES.iter().zip(devices) {
        let path = format!("harmless/{name}");
        File::create(&path)
            .and_then(|_| attach(device, &path))
            .cannot(&format!("mount /dev/{name}"))?;
    }
    // All of the host's users draw on one pool of terminals.
    let terminals = "mode=620,ptmxmode=666,max=256";
    mount("devpts", "harmless/pts", MountFlags::NOSUID, terminals)?;
    symlink("pts/ptmx", "harmless/ptmx").cannot("make /dev/ptmx")?;
    mount("tmpfs", "harmless/shm", INERT, room)
}

fn install(mut program: File) -> io::Result<u64> {
    let mut options = File::options();
    let mut init = options
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open("init")?;
    io::Seek::rewind(&mut program)?;
    io::copy(&mut program, &mut init)
}

fn mount(kind: &str, path: &str, flags: MountFlags, options: &str) -> Result<(), Error> {
    let mount = || -> io::Result<()> {
        fs::create_dir_all(path)?;
        let options = CString::new(options)?;
        Ok(rustix::mount::mount("skep", path, kind, flags, &*options)?)
    };
    mount().cannot(&format!("mount {kind} in a user namespace"))
}

fn attach(mount: OwnedFd, path: &str) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(move_mount(mount, "", CWD, path, flags)?)
}
