//! The sandbox `external`: the operator's command starts the guest on a platform where skep can mount
//! nothing. So the guest gets a copy of each share, and the [`collector`] takes the changed ones back.

use std::ffi::OsString;
use std::io::{self, BufWriter, PipeWriter};
use std::path::PathBuf;

use skep_guest::archive;
use skep_model::{Context, Ending, Error, Progress, Result, Status, text};
use skep_vmm::Launcher;

use super::meeting::{Meeting, launcher_variables};
use super::{Descriptors, collector};
use crate::LocalSpec;
use crate::keeper::shares;

pub(super) fn launcher(spec: &LocalSpec, meeting: &Meeting) -> Launcher {
    let mut command = Vec::from_iter(spec.sandbox_options.command.iter().map(OsString::from));
    command.extend([
        meeting.program().into(),
        "--external".into(),
        meeting.socket().into(),
    ]);
    Launcher {
        command,
        environment: launcher_variables(),
        socket: meeting.socket(),
        same_user: false,
    }
}

/// The pipe from which the guest reads its shares, and the file to which it returns them.
pub(super) fn share_descriptors(spec: &LocalSpec) -> Result<Descriptors> {
    let folders = shares::own_folders(spec)?;
    let folders = Vec::from_iter(folders.into_iter().map(|folder| folder.host));
    let (from_keeper, to_guest) = io::pipe().cannot("create a pipe")?;
    std::thread::spawn(move || {
        // The guest finds its stream cut short, and fails the boot.
        if let Err(error) = send(&folders, to_guest) {
            tracing::warn!("cannot copy the shares to the platform: {error}");
        }
    });
    Ok(vec![
        ("SHARES".to_owned(), from_keeper.into()),
        (
            "RETURN_TO".to_owned(),
            collector::expect_return(spec)?.into(),
        ),
    ])
}

fn send(folders: &[PathBuf], to_guest: PipeWriter) -> io::Result<()> {
    let mut out = BufWriter::new(to_guest);
    for folder in folders {
        archive::write(folder, &archive::names_in(folder)?, &mut out)?;
    }
    Ok(())
}

/// Takes the shares back from a guest that has been told to end.
pub(super) fn finish(spec: &LocalSpec, ending: &Ending, progress: &mut dyn Progress) -> Result<()> {
    match collector::collect(spec) {
        Ok(pins) if pins.is_empty() => {}
        Ok(pins) => progress.say(text::listed("changes to pinned paths are dropped", &pins)),
        // The ending says what went wrong first.
        Err(error) if matches!(ending.status, Status::Error | Status::Stopped) => {
            progress.say(error)
        }
        Err(error) => return Err(Error::failed(error)),
    }
    Ok(())
}
