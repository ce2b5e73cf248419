//! What starts a colony or writes to a remote runs as a process of its own, in its own group: the server's end cuts
//! none short, no keeper is the server's child, and no row in the store names the server as its keeper.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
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

/// The jobs that no command of the CLI can be asked for. Each comes on standard input, out of other users' sight.
#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Launch(Box<Launch>, Option<String>),
    Resume { id: String, follow_up: Option<String>, publish: bool },
    Proceed(String),
}

/// The `main` of the hidden command `skep job`.
pub(crate) fn run() -> Result<u8> {
    let (job, folders) = (serde_json::from_reader(io::stdin().lock()).cannot("read the job")?, Folders::from_env()?);
    let attendant = || Attendant::new(Style { detach: true, json: false, timings: false });
    let load = |id: &str| Spec::load(&Colony::at(&folders, id).spec_file());
    match job {
        Job::Launch(launch, launcher) => {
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
    /// A command that fails says why last, and whose fault that is by its exit code.
    pub(super) fn unless_failed(self) -> Outcome<Self> {
        let Some(code @ 1..) = self.code else { return Ok(self) };
        let faults = [Fault::Usage, Fault::Policy, Fault::Timeout, Fault::Refused, Fault::NotFound];
        let fault = faults.into_iter().find(|fault| i32::from(fault.exit_code()) == code).unwrap_or(Fault::Failed);
        Err(Error::new(fault, self.messages.last().map_or("the job was killed", String::as_str)).into())
    }
}

/// Runs a command of skep's, and waits for it as long as `patience`. It goes on after that.
pub(super) fn attend(call: &Call, mut command: Command, patience: Duration) -> Outcome<Said> {
    let room = call.server.jobs.clone().try_acquire_owned();
    let room =
        room.map_err(|_| Code::TooMany.because("too many launches and publications are under way; try later"))?;
    // Files, unlike pipes, go on taking what is written once the server is gone.
    let (stdout, stderr) = (scratch()?, scratch()?);
    let copy = |file: &File| file.try_clone().cannot("copy a job's output");
    let child = command.stdout(copy(&stdout)?).stderr(copy(&stderr)?).process_group(0).spawn();
    let (mut child, (ended, end)) = (child.cannot("start a job")?, mpsc::channel());
    thread::spawn(move || {
        let _ = ended.send(child.wait().ok().and_then(|status| status.code()).unwrap_or(i32::MAX));
        drop(room);
    });
    let code = end.recv_timeout(patience).ok();
    let said = format!("\n{}", read(&stderr)?).replace("\n      ", "\n\0");
    let messages = said.split("\nskep: ").map(|text| text.trim().replace('\0', "")).filter(|text| !text.is_empty());
    Ok(Said { code, stdout: read(&stdout)?, messages: messages.collect() })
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
