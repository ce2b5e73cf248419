//! The keeper: one trusted process for each colony. It starts the VM and the proxy process, watches them, records how
//! the colony ended, and publishes once they are gone. It parses no byte from the guest.

mod inbox;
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

use self::inbox::Inbox;
use self::reserve::Reserve;
use crate::colony::{Ending, Spec, Status, Store};
use crate::error::{Context, Error, Result};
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
    let opened = open(spec_file);
    let outcome = opened.as_ref().map_err(Error::clone).and_then(|(spec, store)| keep(spec, store, attachment, &cli));
    notify(&cli, &Notice::Finished(outcome.clone()));
    opened.iter().for_each(|(spec, store)| crate::webhook::ended(spec, store));
    outcome.map(drop)
}

fn open(spec_file: &Path) -> Result<(Spec, Store)> {
    guard_memory()?;
    rustix::thread::set_name(c"skep-keeper").cannot("name the process")?;
    let spec = crate::access::confine(Spec::load(spec_file)?)?;
    Store::open(&spec.folders).map(|store| (spec, store))
}

fn keep(spec: &Spec, store: &Store, attachment: UnixStream, cli: &UnixStream) -> Result<u8> {
    let inbox = Inbox::open(cli, spec.parent.is_some())?;
    let ((calls, socket), was_synced) = (call::listen()?, store.find(&spec.id)?.synced);
    if let Some(signal) = queue::wait(spec, store, &socket, &inbox, |notice| notify(cli, notice))? {
        let ending = Ending::stopped(signal);
        return store.set_ended(&spec.id, &ending, was_synced).map(|()| ending.code);
    }
    let reserve = Reserve::make(spec);
    let running = memory::share(spec, store).and_then(|()| launch::start(spec, attachment, calls, &inbox));
    // A guest that never got its mounts leaves the files as they were.
    let untouched = running.is_err() && was_synced;
    let outcome = running.and_then(|running| watch::until_end(spec, store, running, &inbox, cli));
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
    last_words(spec, network, &ending).for_each(&mut say);
    if spec.parent.is_some() {
        return Ok(ending.code);
    }
    if ending.status != Status::Flagged {
        memory::collect(spec, store, &mut say)?;
    }
    let published = if spec.publish { publish_after(&ending, spec, store, &inbox, &mut say) } else { Ok(()) };
    // The next keeper tries again.
    let _ = retention::apply(spec, store);
    published.map(|()| ending.code)
}

/// What the colony reached, what it spent, and why it ended.
fn last_words(spec: &Spec, network: Option<skep_proxy::Summary>, ending: &Ending) -> impl Iterator<Item = String> {
    let network = network.filter(|summary| !summary.is_empty()).map(|summary| summary.to_string());
    let used = crate::gateway::totals(&spec.colony()).ok().filter(|totals| totals.requests > 0);
    [network, used.map(|totals| format!("models: {totals}")), ending.reason.clone()].into_iter().flatten()
}

/// Publishes the work of a command that has succeeded.
fn publish_after(
    ending: &Ending,
    spec: &Spec,
    store: &Store,
    inbox: &Inbox,
    say: &mut dyn FnMut(String),
) -> Result<()> {
    if ending.code != 0 {
        if store.find(&spec.id).is_ok_and(|record| publish::may(&record, true).is_ok()) {
            say(format!("not published, as the command did not succeed; `skep publish {}` would", spec.id));
        }
        return Ok(());
    }
    let options = publish::Options { unclean: false, stopped: &|| inbox.stop_within(Duration::ZERO).is_some() };
    publish::publish(spec, store, options, say).map_err(|error| {
        // Each stage has named what to do next.
        match store.find(&spec.id).is_ok_and(|record| record.stage.is_none()) {
            true => Error::new(error.fault, format_args!("{error}\n{}", publish::retry_hint(&spec.id))),
            false => error,
        }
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
