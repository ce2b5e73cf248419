//! The worker: the process that runs one job.

use super::outcome::StoredOutcome;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::Stdio;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use skep_model::{Context, Folders, JobId, Message, Result};
use skep_node::process::{self, Role};
use skep_store::activity::Actor;
use skep_store::{Holder, Jobs, Lease};

use super::Task;
use crate::telemetry::JobWatch;
use crate::{JobOutcome, Skep};

/// What a worker reads on its standard input. Other users could see an argument, and a task may
/// hold a password.
#[derive(Serialize, Deserialize)]
struct Assignment {
    folders: Folders,
    actor: Actor,
    job: JobId,
    task: Task,
}

/// Starts the worker for a job that has been recorded, and returns its lease. It inherits this
/// process's environment and working folder.
pub(super) fn spawn(skep: &Skep, job: JobId, task: Task) -> Result<Lease> {
    let log = match task.colony() {
        Some(id) => {
            let log = File::options()
                .append(true)
                .create(true)
                .open(skep.colony(id).keeper_log());
            log.cannot("open the colony's log")?.into()
        }
        None => Stdio::null(),
    };
    let assignment = Assignment {
        folders: skep.folders.clone(),
        actor: skep.actor(),
        job,
        task,
    };
    let worker = process::command(Role::Worker)
        .arg(job.to_string())
        .stdin(in_memory_file(&assignment).cannot("write the job's task")?)
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .cannot("start a worker")?;

    let lease = Lease::of(Holder::Worker, worker.id());
    process::reap_later(worker);
    lease
}

/// A file without a path that holds `assignment`. Unlike a pipe, it needs no writer to stay.
fn in_memory_file(assignment: &Assignment) -> io::Result<File> {
    let mut file = File::from(memfd_create("skep-job", MemfdFlags::CLOEXEC)?);
    file.write_all(&serde_json::to_vec(assignment)?)?;
    file.rewind()?;
    Ok(file)
}

/// The worker's `main`. It does nothing if another worker has claimed the job.
pub(crate) fn run() -> Result<()> {
    // Leave the terminal's session, so that the job outlives it. This fails only for a process that
    // leads a group already.
    let _ = rustix::process::setsid();
    // It holds the forge's token, and the key that signs grants.
    process::guard_memory()?;
    rustix::thread::set_name(c"skep-worker").cannot("name the process")?;

    let Assignment {
        folders,
        actor,
        job,
        task,
    } = serde_json::from_reader(io::stdin().lock()).cannot("read the job's task")?;
    let jobs = Jobs::open(&folders)?;
    if !jobs.claim(job)? {
        return Ok(());
    }
    let _span =
        tracing::info_span!("job", id = job, kind = %task.kind(), colony = task.colony()).entered();

    let skep = Skep::at(folders).acting_as(actor);
    let passwords = task.passwords(&skep);
    process::redact_diagnostics(&passwords);
    let redactor = passwords.redactor();
    let mut record = |mut message: Message| {
        message.text = redactor.redact_str(&message.text);
        // The work matters more than its progress, which a full disk may not take.
        let _ = jobs.add_message(job, &message);
    };
    let mut watch = JobWatch::begin(&task);
    let result = task.run(&skep, &mut record);
    watch.note(&result);

    if let Ok(JobOutcome::Started(colony)) = &result {
        jobs.set_colony(job, colony)?;
    }
    let result = result
        .and_then(|outcome| StoredOutcome::new(outcome, &skep.folders))
        .map_err(|error| error.map_cause(|cause| redactor.redact_str(cause)));
    let finished = jobs.finish(job, &result);
    watch.report(&skep);
    finished
}
