//! The keeper: one trusted process for each colony. It starts the VM and the proxy process, watches them, records how
//! the colony ended, and publishes once they are gone. It parses no byte from the guest.

mod launch;
mod pins;
mod queue;
mod reserve;
mod template;
mod watch;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::process::DumpableBehavior;
use serde::{Deserialize, Serialize};

use self::reserve::Reserve;
use crate::colony::{Spec, Status, Store};
use crate::error::{Context, Error, Result};
use crate::proxy::Ending;
use crate::{call, link, memory, publish, retention};

/// What a keeper tells the CLI that started it, for as long as that listens.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The colony waits behind this many others.
    Queued(usize),
    /// The command runs. Each phase of the start comes with its length.
    Running(Vec<(String, Duration)>),
    /// The guest is gone, and its output is complete.
    Ended,
    Say(String),
    /// The last notice: the code for `skep run` to exit with.
    Finished(Result<u8>),
}

/// The process's `main`. Its standard output is a socket for notices and requests, and its standard input a socket for
/// the command's own streams. It needs neither to stay open.
pub(crate) fn run(spec_file: &Path) -> Result<()> {
    let attachment = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin).cannot("take the attachment")?;
    let cli = link::inherited(io::stdout().as_fd(), rustix::stdio::dup2_stdout).cannot("take the CLI's socket")?;
    // Signals from the terminal are for the CLI to interpret. This fails only for a process that leads a group already.
    let _ = rustix::process::setsid();
    let outcome = keep(spec_file, attachment, &cli);
    notify(&cli, &Notice::Finished(outcome.clone()));
    outcome.map(drop).and(crate::webhook::ended(spec_file))
}

fn keep(spec_file: &Path, attachment: UnixStream, cli: &UnixStream) -> Result<u8> {
    guard_memory()?;
    rustix::thread::set_name(c"skep-keeper").cannot("name the process")?;
    let spec = crate::serve::confine(Spec::load(spec_file)?)?;
    let store = Store::open(&spec.folders)?;
    let inbox = watch::Inbox::open(cli, spec.parent.is_some())?;
    let ((calls, socket), was_synced) = (call::listen()?, store.find(&spec.id)?.synced);
    if let Some(signal) = queue::wait(&spec, &store, &socket, &inbox, |notice| notify(cli, notice))? {
        let ending = Ending::stopped(signal);
        return store.set_ended(&spec.id, &ending, was_synced).map(|()| ending.code);
    }
    let reserve = Reserve::make(&spec);
    let running = memory::share(&spec, &store).and_then(|()| launch::start(&spec, attachment, calls, &inbox));
    // A guest that never got its mounts leaves the files as they were.
    let untouched = running.is_err() && was_synced;
    let outcome = running.and_then(|running| watch::until_end(&spec, &store, running, &inbox, cli));
    let (mut ending, synced) = match &outcome {
        Ok(outcome) => (outcome.ending.clone(), outcome.synced),
        Err(error) => (Ending::new(Status::Error, error.clone()), untouched),
    };
    reserve.release(&mut ending);
    // If even this fails, the colony shows as lost, which is true.
    let recorded = store.set_ended(&spec.id, &ending, synced);
    let network = outcome?.network;
    recorded?;
    notify(cli, &Notice::Ended);
    let mut say = |text: String| notify(cli, &Notice::Say(text));
    network.filter(|summary| !summary.is_empty()).map(|summary| summary.to_string()).into_iter().for_each(&mut say);
    let used = crate::gateway::totals(&spec.colony()).ok().filter(|totals| totals.requests > 0);
    used.map(|totals| format!("models: {totals}")).into_iter().for_each(&mut say);
    ending.reason.into_iter().for_each(&mut say);
    if spec.parent.is_some() {
        return Ok(ending.code);
    }
    if ending.status != Status::Flagged {
        memory::collect(&spec, &store, &mut say)?;
    }
    let mut published = Ok(());
    if spec.publish && ending.code == 0 {
        let options = publish::Options { unclean: false, stopped: &|| inbox.stop_within(Duration::ZERO).is_some() };
        published = publish::publish(&spec, &store, options, &mut say);
    } else if spec.publish && store.find(&spec.id).is_ok_and(|record| publish::may(&record, true).is_ok()) {
        say(format!("not published, as the command did not succeed; `skep publish {}` would", spec.id));
    }
    // Each stage has named what to do next.
    let needs_hint = published.is_err() && store.find(&spec.id).is_ok_and(|record| record.stage.is_none());
    // The next keeper tries again.
    let _ = retention::apply(&spec, &store);
    published.map(|()| ending.code).map_err(|error| match needs_hint {
        true => Error::new(error.fault, format_args!("{error}\n{}", publish::retry_hint(&spec.id))),
        false => error,
    })
}

fn notify(cli: &UnixStream, notice: &Notice) {
    // The colony goes on without a CLI.
    let _ = link::send(cli, notice);
}

/// For a process that holds secrets: no core file, and no look at its memory by the user's other processes.
pub(crate) fn guard_memory() -> Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("protect this process's memory")
}
