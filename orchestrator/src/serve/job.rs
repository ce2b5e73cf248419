//! What starts a colony or writes to a remote runs as a process of its own, in its own group: the server's end cuts
//! none short, no keeper is the server's child, and no row in the store names the server as its keeper.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::launch::Launch;
use super::problem::{Code, Outcome};
use super::route::Call;
use crate::colony::{Colony, Spec, Store};
use crate::error::{Context, Error, Fault, Result};
use crate::folders::Folders;
use crate::run::{Attendant, Style};
use crate::{link, publish, text};

/// For what publishes. Checks may take hours, and proxies give up on a request after a minute.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
/// For what has no answer to give before it ends, such as a launch.
pub(super) const TO_THE_END: Duration = Duration::MAX;
/// Stands for the exit code of a job that a signal ended.
const KILLED: i32 = i32::MAX;

/// A token's right to start a colony.
pub(super) type Turn = tokio::sync::OwnedMutexGuard<()>;

/// The jobs that no command of the CLI can be asked for. Each comes on standard input, out of other users' sight.
#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Launch {
        launch: Box<Launch>,
        launcher: Option<String>,
    },
    Resume {
        id: String,
        follow_up: Option<String>,
        publish: bool,
    },
    /// Publishes this colony, as far as an approval now allows.
    Proceed(String),
}

/// The `main` of the hidden command `skep job`.
pub(crate) fn run() -> Result<u8> {
    let (job, folders) = (serde_json::from_reader(io::stdin().lock()).cannot("read the job")?, Folders::from_env()?);
    let attendant = || Attendant::new(Style { detach: true, json: false, timings: false });
    let load = |id: &str| Spec::load(&Colony::at(&folders, id).spec_file());
    match job {
        Job::Launch { launch, launcher } => {
            let config = launch.config(&folders)?;
            attendant()?.run(launch.order(launcher)?, folders, &config)
        }
        Job::Resume { id, follow_up, publish } => {
            let mut spec = load(&id)?;
            spec.publish |= publish;
            attendant()?.resume(spec, follow_up)
        }
        Job::Proceed(id) => {
            publish::approval::proceed(&load(&id)?, &Store::open(&folders)?, &mut text::say).map(|()| 0)
        }
    }
}

impl Job {
    pub(super) fn command(&self) -> Result<Command> {
        let (mut command, mut input) = (link::this_program("job"), scratch()?);
        serde_json::to_writer(&input, self).cannot("write the job")?;
        input.rewind().cannot("write the job")?;
        command.stdin(input);
        Ok(command)
    }
}

/// What a job has said so far.
pub(super) struct Said {
    /// Its exit code, if it has ended.
    pub(super) code: Option<i32>,
    pub(super) stdout: String,
    pub(super) messages: Vec<String>,
}

impl Said {
    fn read(code: Option<i32>, [stdout, stderr]: &[File; 2]) -> Result<Self> {
        let mut messages = messages(&read(stderr)?);
        messages.extend((code == Some(KILLED)).then(|| "the job was killed".to_owned()));
        Ok(Self { code, stdout: read(stdout)?, messages })
    }

    /// A command that fails says why last, and whose fault that is by its exit code.
    pub(super) fn unless_failed(self) -> Result<Self> {
        let Some(code @ 1..) = self.code else { return Ok(self) };
        let faults = [Fault::Usage, Fault::Policy, Fault::Timeout, Fault::Refused, Fault::NotFound];
        let fault = faults.into_iter().find(|fault| i32::from(fault.exit_code()) == code).unwrap_or(Fault::Failed);
        Err(Error::new(fault, self.messages.last().map_or("the job failed, and did not say why", String::as_str)))
    }
}

/// Undoes what [`text::say`] does to each message: its prefix, and the indent of its further lines.
fn messages(stderr: &str) -> Vec<String> {
    let lines = format!("\n{stderr}");
    let messages = lines.split("\nskep: ").map(|message| message.replace("\n      ", "\n").trim().to_owned());
    messages.filter(|message| !message.is_empty()).collect()
}

/// `skep NAME ID FLAGS`, for the colony in the path.
pub(super) fn command(call: &Call, name: &str, flags: impl IntoIterator<Item = &'static str>) -> Command {
    let mut command = link::this_program(name);
    command.arg(&call.parameter).args(flags).stdin(Stdio::null());
    command
}

/// Runs a command of skep's, and waits for it as long as `patience`. It goes on after that, and keeps `turn` to its end.
pub(super) fn attend(call: &Call, mut command: Command, patience: Duration, turn: Option<Turn>) -> Outcome<Said> {
    let room = call.server.jobs.clone().try_acquire_owned();
    let room =
        room.map_err(|_| Code::TooMany.because("too many launches and publications are under way; try later"))?;
    // Files, unlike pipes, go on taking what is written once the server is gone.
    let outputs = Arc::new([scratch()?, scratch()?]);
    let [stdout, stderr] = outputs.each_ref().map(|file| file.try_clone().cannot("copy a job's output"));
    let mut child = command.stdout(stdout?).stderr(stderr?).process_group(0).spawn().cannot("start a job")?;
    // With no buffer, a code counts as sent only if the request has taken it.
    let (ended, end) = mpsc::sync_channel(0);
    let (late, colony) = (outputs.clone(), call.parameter.clone());
    thread::spawn(move || {
        let code = child.wait().ok().and_then(|status| status.code()).unwrap_or(KILLED);
        drop((room, turn));
        if ended.send(code).is_err()
            && let Err(error) = Said::read(Some(code), &late).and_then(Said::unless_failed)
        {
            text::say(format_args!("colony {colony}: {error}"));
        }
    });
    Ok(Said::read(end.recv_timeout(patience).ok(), &outputs)?)
}

fn scratch() -> Result<File> {
    rustix::fs::memfd_create("skep-job", rustix::fs::MemfdFlags::CLOEXEC).map(File::from).cannot("make a job's file")
}

/// It leaves the file's offset alone, which the job may still be writing at.
fn read(file: &File) -> Result<String> {
    let mut bytes = vec![0; file.metadata().cannot("read a job's output")?.len() as usize];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, 0).cannot("read a job's output")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_job_fails_with_its_last_message_unless_it_was_killed() {
        let mut outputs = [scratch().unwrap(), scratch().unwrap()];
        outputs[1].write_all(b"skep: pushing\nskep: held:\n        a\n      skep: b\n").unwrap();
        let failure = |code| Said::read(Some(code), &outputs).and_then(Said::unless_failed).err().unwrap();
        assert_eq!((failure(3).fault, &*failure(3).message), (Fault::Policy, "held:\n  a\nskep: b"));
        assert_eq!((failure(KILLED).fault, &*failure(KILLED).message), (Fault::Failed, "the job was killed"));
    }
}
