//! The reporter: a process that sends the outbox and the usage batch, and ends when nothing is left.
//! No command waits for it.

use std::fs::File;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use skep_model::{Context, Folders, Result, text};
use skep_node::process::{self, Role};
use skep_store::check_write_switch;
use skep_telemetry::{Failure, Folder, Kind, Outbox, Signal, Switches, Turn};

use super::usage;
use crate::Skep;

/// The pause after the first round that fails. Each is twice the last, up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The longest pause that a collector can ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// After this many failed rounds in a row, about an hour's worth, the reporter ends. The batches
/// stay, and the next run starts another.
const MAX_ROUNDS: u32 = 64;
/// How often a reporter that pauses looks whether the switches have changed.
const TICK: Duration = Duration::from_millis(500);

/// The file whose lock the one reporter holds.
fn lock_file(folder: &Folder) -> Result<File> {
    File::create(folder.path("reporter")).cannot("lock the telemetry's outbox")
}

/// A freeze holds telemetry back like any other external effect.
fn has_work(folders: &Folders, switches: &Switches) -> bool {
    let folder = Folder::of(folders);
    let has_batches = switches.otlp.is_some() && !Outbox::of(&folder).waiting().is_empty();
    (has_batches || usage::is_due(&folder, switches)) && check_write_switch(folders).is_ok()
}

/// Starts a reporter, if there is work and none runs.
pub(super) fn start(folders: &Folders, switches: &Switches) -> Result<()> {
    if !has_work(folders, switches) {
        return Ok(());
    }
    let folder = Folder::of(folders);
    folder.create()?;
    // A reporter takes its lock and gives it up only within a turn, so this look misleads none.
    let turn = folder.take_turn()?;
    if lock_file(&folder)?.try_lock().is_err() {
        return Ok(());
    }
    drop(turn);

    let reporter = process::command(Role::Reporter)
        .arg(text::json(folders))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .cannot("start the telemetry's reporter")?;
    process::reap_later(reporter);
    Ok(())
}

/// The reporter's `main`.
pub(crate) fn run_reporter() -> Result<()> {
    // Leave the terminal's session, so that the reporter outlives it.
    let _ = rustix::process::setsid();
    // It holds the collector's headers, and has the variables of the keeper that started it.
    process::guard_memory()?;
    rustix::thread::set_name(c"skep-reporter").cannot("name the process")?;
    let argument = std::env::args().nth(2).unwrap_or_default();
    let folders: Folders = serde_json::from_str(&argument).cannot("read the reporter's folders")?;
    let folder = Folder::of(&folders);
    let skep = Skep::at(folders);

    let turn = folder.take_turn()?;
    let only_one = lock_file(&folder)?;
    if only_one.try_lock().is_err() {
        return Ok(());
    }
    drop(turn);

    let mut failed_rounds = 0;
    loop {
        let turn = folder.take_turn()?;
        let switches = Switches::read(&skep.folders)?;
        if failed_rounds == MAX_ROUNDS || !has_work(&skep.folders, &switches) {
            // Within the turn, so that whoever adds a batch next finds no reporter and starts one.
            drop(only_one);
            return Ok(());
        }
        drop(turn);

        if let Some(outcome) = usage::send_if_due(&skep)? {
            note(&skep.folders, Kind::Usage, None, &outcome)?;
        }
        let Some(asked_for) = send_outbox(&skep.folders, &switches)? else {
            failed_rounds = 0;
            continue;
        };
        let own = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failed_rounds));
        let pause = own.min(LONGEST_PAUSE);
        let until = Instant::now() + asked_for.clamp(pause, LONGEST_RETRY_AFTER);
        failed_rounds += 1;
        while Instant::now() < until && Switches::read(&skep.folders)? == switches {
            thread::sleep(TICK);
        }
    }
}

/// Sends what waits, in order. If something has to wait on, returns the pause that the collector
/// asked for, which may be zero. Each signal may have a server of its own, and holds up no other.
fn send_outbox(folders: &Folders, switches: &Switches) -> Result<Option<Duration>> {
    let Some(otlp) = &switches.otlp else {
        return Ok(None);
    };
    let mut held_up = Vec::new();
    let mut pause = None;
    for waiting in Outbox::of(&Folder::of(folders)).waiting() {
        if held_up.contains(&waiting.signal) {
            continue;
        }
        if Switches::read(folders)? != *switches || check_write_switch(folders).is_err() {
            break;
        }
        if otlp.collector.url(waiting.signal).is_none() {
            waiting.remove()?;
            continue;
        }
        let Some(batch) = waiting.read() else {
            waiting.remove()?;
            continue;
        };

        let outcome = match otlp.collector.post(&batch, folders) {
            Ok(post) => post.send(),
            Err(error) => Err(Failure::Passing {
                cause: error.cause(),
                retry_after: None,
            }),
        };
        note(folders, Kind::Otlp, Some(waiting.signal), &outcome)?;
        if let Err(Failure::Passing { retry_after, .. }) = outcome {
            held_up.push(waiting.signal);
            pause = pause.max(Some(retry_after.unwrap_or_default()));
        } else {
            waiting.remove()?;
        }
    }
    Ok(pause)
}

/// The file that says why the last try failed, for `skep telemetry show`.
fn failure_file(kind: Kind, signal: Option<Signal>) -> String {
    match signal {
        Some(signal) => format!("failure-{signal}.json"),
        None => format!("failure-{kind}.json"),
    }
}

fn failure_files(kind: Kind) -> Vec<String> {
    match kind {
        Kind::Otlp => Vec::from(Signal::ALL.map(|signal| failure_file(kind, Some(signal)))),
        _ => vec![failure_file(kind, None)],
    }
}

/// Records how a try ended.
pub(super) fn note(
    folders: &Folders,
    kind: Kind,
    signal: Option<Signal>,
    outcome: &Result<(), Failure>,
) -> Result<()> {
    let turn = Folder::of(folders).take_turn()?;
    let file = failure_file(kind, signal);
    match (outcome, signal) {
        (Err(_), _) if !Switches::read(folders)?.is_on(kind) => Ok(()),
        (Err(failure), Some(signal)) => {
            turn.write(&file, &format!("{signal}: {}", failure.cause()))
        }
        (Err(failure), None) => turn.write(&file, &failure.cause()),
        (Ok(()), _) => turn.remove(&file),
    }
}

/// Why the last tries of this kind failed, if they did.
pub(super) fn failures(folder: &Folder, kind: Kind) -> Vec<String> {
    let files = failure_files(kind);
    files.iter().filter_map(|file| folder.read(file)).collect()
}

pub(super) fn forget_failures(kind: Kind, turn: &Turn) -> Result<()> {
    let files = failure_files(kind);
    files.iter().try_for_each(|file| turn.remove(file))
}
