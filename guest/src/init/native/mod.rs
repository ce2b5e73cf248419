//! What differs when the guest runs on the host's kernel, in namespaces that `skep-vmm` has made.
//!
//! Init then starts with its file systems mounted, and with descriptors in place of vsock and the
//! scratch disk. It must leave alone all that belongs to the whole kernel: the clock, the random
//! generator, the tunables, and vsock.

pub(super) mod link;
mod saved;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::os::fd::FromRawFd;
use std::path::Path;
use std::sync::OnceLock;
use std::{env, process};

use rustix::fs::XattrFlags;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Context, OPEN_FILES};

/// The descriptors that init was started with, by the variables that name them.
static INHERITED: OnceLock<BTreeMap<String, File>> = OnceLock::new();

/// apt would change to a user of its own to download, and stop on finding that it is still root.
const APT_SETTING: &str = "APT::Sandbox::User \"root\";\n";

/// Whether this guest runs on the host's kernel.
pub fn is_native() -> bool {
    INHERITED.get().is_some()
}

/// Takes the inherited descriptors, if init was started as a native guest's. Call it first.
pub(super) fn detect() {
    if env::args_os().nth(1).is_none_or(|word| word != "--native") {
        return;
    }
    let mut inherited = BTreeMap::new();
    for (name, number) in env::vars() {
        let Ok(number @ 3..) = number.parse() else {
            continue;
        };
        #[allow(unsafe_code)]
        // SAFETY: each variable names another open descriptor, which nothing here owns yet.
        let file = unsafe { File::from_raw_fd(number) };
        if fcntl_setfd(&file, FdFlags::CLOEXEC).is_err() {
            process::exit(2);
        }
        inherited.insert(name, file);
    }
    let _ = INHERITED.set(inherited);
    let _ = rustix::thread::set_name(c"skep-init");
}

fn inherited(name: &str) -> io::Result<&'static File> {
    let file = INHERITED.get().and_then(|all| all.get(name));
    file.ok_or_else(|| io::Error::other(format!("the host has passed no {name}")))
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
    let Ok(file) = inherited("SAVED") else {
        return Ok(());
    };
    saved::restore(BufReader::new(file), Path::new(scratch))
        .context("restore the files of the last run")
}

/// Saves the tmpfs whose top folder is `scratch`. Call it once nothing writes there.
pub fn save_scratch(scratch: &File) -> io::Result<()> {
    // That folder has no path from the guest's root.
    rustix::process::fchdir(scratch)?;
    saved::save(Path::new("."), BufWriter::new(inherited("SAVE_TO")?))
        .context("save the files outside the shares")
}

/// Makes the image's programs work with root as the only user.
pub(super) fn adapt_image() -> io::Result<()> {
    if Path::new("/etc/apt/apt.conf.d").is_dir() {
        super::rewrite::replace("/etc/apt/apt.conf.d/00skep", APT_SETTING)?;
    }
    Ok(())
}

/// Ends the guest when the host closes init's standard input, as it does by dying.
pub(super) fn exit_with_host() -> ! {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    process::exit(1)
}
