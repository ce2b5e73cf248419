//! The sandbox `external`: the operator's command starts the guest on a platform where skep can mount
//! nothing. So the guest gets a copy of each share, and the [`collector`] takes the changed ones back.

use std::ffi::OsString;
use std::io::{self, BufWriter, PipeWriter};
use std::path::PathBuf;

use skep_guest::archive;
use skep_model::{Context, Ending, Error, Result, Status};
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

/// Makes `ending` tell that the files have not come back.
pub(super) fn add_failure(ending: &mut Ending, error: Error) {
    match ending.status {
        // These say what came first, and a flag must stay.
        Status::Error | Status::Flagged | Status::Stopped => {
            let reasons = ending.reason.take().into_iter().chain([error.to_string()]);
            ending.reason = Some(Vec::from_iter(reasons).join("; "));
        }
        _ => *ending = Ending::new(Status::Error, error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colony_stays_flagged_though_its_files_do_not_come_back() {
        let mut ending = Ending::defeat("it forged a frame");
        add_failure(&mut ending, Error::failed("no files came back"));
        assert_eq!(ending.status, Status::Flagged);
    }
}
