//! What differs when the guest runs on the host's kernel: in namespaces that `skep-vmm` has made, or
//! in a container.
//!
//! Init then has descriptors in place of vsock and the scratch disk. It must leave alone all that
//! belongs to the whole kernel: the clock, the random generator, the tunables, and vsock.

pub(super) mod greeting;
pub(super) mod link;
mod stage;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::os::fd::AsFd;
use std::path::Path;
use std::process;

use rustix::fs::XattrFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::greeting::given;
pub use self::greeting::is_native;
use super::{Context, OPEN_FILES};
use crate::archive::{self, Origin};

/// The overlay's upper layer, and `/tmp`.
const SAVED_FOLDERS: [&str; 2] = ["upper", "tmp"];

/// apt would change to a user of its own to download, and stop on finding that it is still root.
const APT_SETTING: &str = "APT::Sandbox::User \"root\";\n";

/// The start of an init that `skep-vmm` has executed, with the host's channel as standard input.
pub(super) fn begin_in_namespaces(image: &OsStr, scratch_bytes: &OsStr) {
    let host = io::stdin().as_fd().try_clone_to_owned();
    greeting::answer(host, || {
        check_is_first_process()?;
        stage::leave_host(Path::new(image), number(scratch_bytes)?).map(Some)
    });
}

/// The start of an init that a container engine has executed.
pub(super) fn begin_in_container(socket: &OsStr, scratch_bytes: &OsStr) {
    greeting::answer(greeting::call(socket), || {
        check_is_first_process()?;
        stage::leave_container(number(scratch_bytes)?).map(Some)
    });
}

fn check_is_first_process() -> io::Result<()> {
    if rustix::process::getpid().is_init() {
        return Ok(());
    }
    Err(io::Error::other(
        "the guest's init is not the first process of a PID namespace",
    ))
}

fn number(argument: &OsStr) -> io::Result<u64> {
    argument.to_string_lossy().parse().map_err(io::Error::other)
}

/// Allows as many open files as a VM would, if the host does.
pub(super) fn limit_open_files() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = OPEN_FILES.current.min(maximum);
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// Puts what the last run saved on the tmpfs at `scratch`.
pub(super) fn restore_scratch(scratch: &str) -> io::Result<()> {
    // Without these the overlay mounts all the same, but cannot replace a folder of the image.
    rustix::fs::setxattr(scratch, "user.skep", b"", XattrFlags::empty())
        .context("set an attribute on a tmpfs, which takes Linux 6.6 or later")?;
    let Ok(file) = given("SAVED") else {
        return Ok(());
    };
    match archive::read(BufReader::new(file), Path::new(scratch), Origin::OwnScratch) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(io::Error::other(
            "the files of the last run do not fit; raise `colony.memory` or `limits.disk`",
        )),
        restored => restored
            .map(drop)
            .context("restore the files of the last run"),
    }
}

/// Saves the tmpfs whose top folder is `scratch`. Call it once nothing writes there.
pub fn save_scratch(scratch: &File) -> io::Result<()> {
    // That folder has no path from the guest's root.
    rustix::process::fchdir(scratch)?;
    let out = BufWriter::new(given("SAVE_TO")?);
    let left_out = archive::write(Path::new("."), &SAVED_FOLDERS, out);
    match left_out
        .context("save the files outside the shares")?
        .first()
    {
        Some(first) => Err(io::Error::other(format!("cannot save {first}"))),
        None => Ok(()),
    }
}

/// Makes the image's programs work with root as the only user.
pub(super) fn adapt_image() -> io::Result<()> {
    if Path::new("/etc/apt/apt.conf.d").is_dir() {
        super::rewrite::replace("/etc/apt/apt.conf.d/00skep", APT_SETTING)?;
    }
    Ok(())
}

/// Ends the guest when the host hangs up.
pub(super) fn exit_with_host() -> ! {
    greeting::await_hang_up();
    process::exit(1)
}
