//! `skep run` from the user's side: their streams, their signals, and the keeper's notices.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::termios::{self, OptionalActions, QueueSelector, Termios};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGPIPE, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::{Order, Screen, Started};
use crate::colony::{Colony, Spec, Status, Store, Terminal};
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::keeper::Notice;
use crate::link::{self, Request};
use crate::text;

/// On a terminal Ctrl-C belongs to the command. This many in a row, this fast, stop the colony all the same.
const INSIST: (usize, Duration) = (3, Duration::from_secs(2));
const CTRL_C: u8 = 3;

#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) detach: bool,
    pub(crate) json: bool,
    pub(crate) timings: bool,
}

/// How far the start has come, for the thread that takes signals.
enum Stage {
    Checking,
    Preparing(Colony),
    Kept(UnixStream),
}

#[derive(Clone)]
pub(crate) struct Attendant {
    style: Style,
    stage: Arc<Mutex<Stage>>,
}

impl Attendant {
    pub(crate) fn new(style: Style) -> Result<Self> {
        let attendant = Self { style, stage: Arc::new(Mutex::new(Stage::Checking)) };
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGWINCH]).cannot("handle signals")?;
        let copy = attendant.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                match signal {
                    SIGWINCH => Self::terminal().into_iter().for_each(|size| copy.ask(Request::Resize(size))),
                    _ => copy.ask(Request::Stop(signal)),
                }
            }
        });
        Ok(attendant)
    }

    /// The size of the user's terminal, if all three standard streams are one.
    pub(crate) fn terminal() -> Option<Terminal> {
        let size = termios::tcgetwinsize(io::stdout()).ok()?;
        let (rows, columns) = if size.ws_col == 0 { (24, 80) } else { (size.ws_row, size.ws_col) };
        (termios::isatty(io::stdin()) && termios::isatty(io::stderr())).then_some(Terminal { rows, columns })
    }

    pub(crate) fn say(&self, message: String) {
        if self.style.json { eprintln!("{}", text::json(&json!({ "message": message }))) } else { text::say(message) }
    }

    /// Returns the code to exit with.
    pub(crate) fn run(&self, order: Order, folders: Folders, config: &Config) -> Result<u8> {
        let began = Instant::now();
        let plan = order.check(folders, config, &mut |text| self.say(text))?;
        let (store, colony) = (Store::open(plan.folders())?, Colony::create(plan.folders())?);
        *self.stage() = Stage::Preparing(colony.clone());
        let discard = |error: Error| store.remove(&colony.id).and_then(|()| colony.remove()).err().unwrap_or(error);

        let spec = plan.prepare(&colony, &store, &mut |text| self.say(text)).map_err(discard)?;
        let mut stage = self.stage();
        let started = super::start_keeper(&colony).map_err(discard)?;
        *stage = Stage::Kept(started.link.try_clone().cannot("copy the keeper's socket")?);
        drop(stage);

        let outcome = self.follow(&spec, started, began.elapsed());
        // With no VM there was no work, and a command line that was refused for a secret in it must not stay on disk.
        if !colony.output_log().exists() && store.find(&colony.id)?.status != Status::Starting {
            return outcome.map_err(discard);
        }
        self.sign_off(&spec, &store)?;
        outcome
    }

    fn follow(
        &self,
        spec: &Spec,
        Started { mut keeper, link, attachment }: Started,
        preparing: Duration,
    ) -> Result<u8> {
        let (attachment, mut output, mut raw) = (Arc::new(attachment), None::<thread::JoinHandle<()>>, None);
        let outcome = loop {
            let notice = link::receive(&link);
            if matches!(notice, Ok(Notice::Ended | Notice::Finished(_)) | Err(_)) {
                output.take().map(thread::JoinHandle::join);
                raw.take();
            }
            match notice {
                Ok(Notice::Running(phases)) => {
                    if self.style.timings {
                        self.say(timeline(preparing, phases));
                    }
                    if self.style.detach {
                        return Ok(0);
                    }
                    raw = spec.terminal.and_then(|_| RawMode::enter());
                    let (input, to_keeper, is_raw) = (self.clone(), attachment.clone(), raw.is_some());
                    thread::spawn(move || input.send_input(&to_keeper, is_raw));
                    let (screen, from_keeper) = (self.clone(), attachment.clone());
                    output = Some(thread::spawn(move || screen.show_output(&from_keeper)));
                }
                Ok(Notice::Ended) => {}
                Ok(Notice::Say(text)) => self.say(text),
                Ok(Notice::Finished(outcome)) => break outcome,
                Err(_) => {
                    let log = spec.colony().keeper_log();
                    break Err(Error::failed(format_args!("the colony's keeper died; see {}", log.display())));
                }
            }
        };
        keeper.wait().cannot("wait for the keeper")?;
        outcome
    }

    /// Says where the work is.
    fn sign_off(&self, spec: &Spec, store: &Store) -> Result<()> {
        let record = store.find(&spec.id)?;
        let (id, status) = (&record.id, record.status);
        match self.style {
            Style { detach: true, json: true, .. } => println!("{}", text::json(&record)),
            Style { detach: true, .. } => println!("{id}"),
            Style { json: true, .. } => eprintln!("{}", text::json(&record)),
            _ if spec.checkout.is_some() && !spec.publish => {
                text::say(format_args!(
                    "colony {id} {status}; `skep diff {id}` shows its work, `skep apply {id}` takes it"
                ));
            }
            _ if status != Status::Done && status != Status::Failed => {
                text::say(format_args!("colony {id} {status}; its work is kept, see `skep status {id}`"));
            }
            _ => {}
        }
        Ok(())
    }

    fn stage(&self) -> std::sync::MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn ask(&self, request: Request) {
        match (&*self.stage(), request) {
            // If the keeper is gone, the notices end and say so.
            (Stage::Kept(keeper), _) => drop(link::send(keeper, &request)),
            (stage, Request::Stop(signal)) => {
                if let Stage::Preparing(colony) = stage {
                    let _ = colony.remove();
                }
                self.say("interrupted before the colony started".to_owned());
                std::process::exit(128 + signal)
            }
            _ => {}
        }
    }

    fn send_input(&self, mut attachment: &UnixStream, raw: bool) {
        // A background job that reads its terminal is stopped, so it gets no input.
        let in_background = termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        let (mut buffer, mut presses) = (vec![0; 64 << 10], Vec::<Instant>::new());
        while !in_background && let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            for &byte in buffer[..count].iter().filter(|_| raw) {
                presses.retain(|press| byte == CTRL_C && press.elapsed() < INSIST.1);
                presses.extend((byte == CTRL_C).then(Instant::now));
                if presses.len() == INSIST.0 {
                    self.ask(Request::Stop(SIGINT));
                }
            }
            if attachment.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = attachment.shutdown(Shutdown::Write);
    }

    fn show_output(&self, attachment: &UnixStream) {
        let (mut stdout, mut stderr) = (Screen::new(io::stdout()), Screen::new(io::stderr()));
        let (mut attachment, mut bytes) = (io::BufReader::new(attachment), Vec::new());
        while let Ok(tag) = link::receive_frame(&mut attachment, &mut bytes) {
            let shown = if tag == link::STDERR { stderr.write_all(&bytes) } else { stdout.write_all(&bytes) };
            // The command learns that its reader has gone as it would without skep.
            if shown.is_err() {
                self.ask(Request::Signal(SIGPIPE));
            }
        }
    }
}

fn timeline(preparing: Duration, phases: Vec<(String, Duration)>) -> String {
    let phases = [("checks and checkout".to_owned(), preparing)].into_iter().chain(phases);
    let lines = phases.map(|(name, length)| format!("\n{:>9.1} ms  {name}", length.as_secs_f64() * 1e3));
    format!("the start took:{}", lines.collect::<String>())
}

/// Keys go to the colony's terminal untouched, until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        termios::tcgetpgrp(io::stdin()).ok().filter(|group| *group == rustix::process::getpgrp())?;
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // What the terminal has typed in answer to the colony's queries must not reach the user's shell.
        let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
