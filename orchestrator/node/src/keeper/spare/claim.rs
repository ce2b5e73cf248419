//! The caller's side of a claim.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use skep_model::Folders;
use zeroize::Zeroizing;

use super::{Fit, address, is_this_user};
use crate::{link, process};

/// A spare that is still starting answers once it is parked, which is sooner than a new keeper
/// would be. One that takes longer than this has been stopped, or hangs.
const ANSWER_TIME: Duration = Duration::from_secs(2);
const ANSWER_TIME_IN_LAB: Duration = Duration::from_secs(20);

/// Makes the spare a keeper, if there is one and it fits. Returns the keeper's link, on which it
/// waits for its spec. `attachment` and `log` become its standard input and error.
pub(crate) fn claim(
    folders: &Folders,
    fit: Fit,
    attachment: &UnixStream,
    log: &File,
) -> io::Result<UnixStream> {
    let spare = connect(folders)?;
    let answer_time = if skep_lab::inside() {
        ANSWER_TIME_IN_LAB
    } else {
        ANSWER_TIME
    };
    spare.set_read_timeout(Some(answer_time))?;
    link::send(&spare, &Some(fit))?;
    link::receive::<bool>(&spare)?;
    spare.set_read_timeout(None)?;

    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let working_folder = rustix::fs::open(".", flags, Mode::empty())?;
    let inherited: [OwnedFd; 3] = [
        attachment.try_clone()?.into(),
        log.try_clone()?.into(),
        working_folder,
    ];
    link::send_descriptors(&spare, inherited)?;
    link::send_frame(&spare, link::ENVIRONMENT, &environment())?;
    Ok(spare)
}

/// Ends the spare, if there is one.
pub(in crate::keeper) fn dismiss(folders: &Folders) {
    if let Ok(spare) = connect(folders) {
        let _ = link::send(&spare, &None::<Fit>);
    }
}

fn connect(folders: &Folders) -> io::Result<UnixStream> {
    let spare = UnixStream::connect_addr(&address(folders)?)?;
    if !is_this_user(&spare) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(spare)
}

/// The variables that a keeper gets: each name and each value, with a NUL after it.
fn environment() -> Zeroizing<Vec<u8>> {
    let passed_on = process::passed_on().map(|(name, value)| (name.into(), value.into()));
    let mut bytes = Zeroizing::new(Vec::new());
    for variable in std::env::vars_os().chain(passed_on) {
        for text in <[OsString; 2]>::from(variable) {
            bytes.extend(text.as_bytes());
            bytes.push(0);
        }
    }
    bytes
}
