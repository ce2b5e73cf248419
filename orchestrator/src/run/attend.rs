//! `skep run` from the user's side: their streams, their signals, and the keeper's notices.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::streams::{self, Manner, Streams};
use super::view::{self, View};
use super::{Order, Started};
use crate::colony::{Colony, Spec, Status, Store};
use crate::config::Config;
use crate::error::{Context, Error, Fault, Result};
use crate::folders::Folders;
use crate::keeper::Notice;
use crate::link::{self, Request};
use crate::text;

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
                    SIGWINCH => {
                        if let Some(size) = streams::terminal() {
                            copy.ask(Request::Resize(size));
                        }
                    }
                    _ => copy.ask(Request::Stop(signal)),
                }
            }
        });
        Ok(attendant)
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
        let started = self.hand_over(&colony).map_err(discard)?;
        let outcome = self.follow(&spec, started, began.elapsed());
        // With no VM there was no work, and a command line that was refused for a secret in it must not stay on disk.
        if !colony.output_log().exists() && !store.find(&colony.id)?.status.is_live() {
            return outcome.map_err(discard);
        }
        self.sign_off(&spec, &store)?;
        outcome
    }

    /// Runs a colony that has ended again, as `spec` now describes it.
    pub(crate) fn resume(&self, mut spec: Spec, follow_up: Option<String>) -> Result<u8> {
        let (store, mut before) = (Store::open(&spec.folders)?, Spec::load(&spec.colony().spec_file())?);
        super::reopen(&mut spec, &store.find(&before.id)?, follow_up, &store, &mut |text| self.say(text))?;
        let outcome = self.run_again(&spec, &store);
        // A follow-up that was refused for a secret in it must not stay on disk, or be sent by the next resume.
        if outcome.as_ref().is_err_and(|error| error.fault == Fault::Usage)
            && store.find(&spec.id)?.status == Status::Error
        {
            before.checkout = spec.checkout;
            before.save()?;
        }
        outcome
    }

    /// Runs a colony that has been [reopened](super::reopen).
    pub(crate) fn run_again(&self, spec: &Spec, store: &Store) -> Result<u8> {
        let outcome = self.follow(spec, self.hand_over(&spec.colony())?, Duration::ZERO);
        self.sign_off(spec, store)?;
        outcome
    }

    fn hand_over(&self, colony: &Colony) -> Result<Started> {
        let mut stage = self.stage();
        let started = super::start_keeper(colony)?;
        *stage = Stage::Kept(started.link.try_clone().cannot("copy the keeper's socket")?);
        Ok(started)
    }

    fn follow(&self, spec: &Spec, started: Started, preparing: Duration) -> Result<u8> {
        let Started { mut keeper, link, attachment } = started;
        let (streams, ended) = (Streams::new(attachment), Arc::new(AtomicBool::new(false)));
        let mut output: Option<JoinHandle<()>> = None;
        let outcome = loop {
            let notice = link::receive(&link);
            if matches!(notice, Ok(Notice::Ended | Notice::Finished(_)) | Err(_)) {
                ended.store(true, Ordering::SeqCst);
                if let Some(showing) = output.take() {
                    showing.thread().unpark();
                    let _ = showing.join();
                }
            }
            match notice {
                Ok(Notice::Queued(ahead)) => {
                    self.say(format!("queued behind {ahead}; `queue.colonies` and `queue.memory` set how many run"));
                    if self.style.detach {
                        return Ok(0);
                    }
                }
                Ok(Notice::Running(phases)) => {
                    if self.style.timings {
                        self.say(timeline(preparing, phases));
                    }
                    if self.style.detach {
                        // The keeper tells before it records, so that no output waits for the store.
                        let store = Store::open(&spec.folders)?;
                        while store.find(&spec.id)?.status == Status::Starting {
                            thread::sleep(Duration::from_millis(2));
                        }
                        return Ok(0);
                    }
                    output = Some(self.show(spec, streams.clone(), ended.clone()));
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

    /// Shows the agent's conversation, or joins the command's streams, until the colony has `ended`.
    fn show(&self, spec: &Spec, streams: Streams, ended: Arc<AtomicBool>) -> JoinHandle<()> {
        if let Some(agent) = spec.headless_agent() {
            let (subject, json, offset) = (view::Subject::Conversation, self.style.json, agent.events_before);
            let view = View { colony: spec.colony(), subject, json, offset };
            view::take_replies(spec.folders.clone(), spec.id.clone());
            return thread::spawn(move || {
                if let Err(error) = view.follow(|| Ok(ended.load(Ordering::SeqCst))) {
                    text::say(error);
                }
            });
        }
        let (attendant, insisted) = (self.clone(), self.clone());
        let manner = Manner {
            raw: spec.terminal.is_some(),
            owns_stdin: true,
            farewell: Some(farewell(&spec.id)),
            on_insist: Box::new(move || insisted.ask(Request::Stop(SIGINT))),
        };
        thread::spawn(move || drop(streams.join(manner, |request| attendant.ask(request))))
    }

    /// Says where the work is.
    fn sign_off(&self, spec: &Spec, store: &Store) -> Result<()> {
        let record = store.find(&spec.id)?;
        let (id, status) = (&record.id, record.status);
        match self.style {
            Style { detach: true, json: true, .. } => println!("{}", text::json(&record)),
            Style { detach: true, .. } => println!("{id}"),
            Style { json: true, .. } => eprintln!("{}", text::json(&record)),
            // Publishing has said what comes next.
            _ if record.stage.is_some() => {}
            _ if spec.agent.is_some() && status != Status::Done && status != Status::Flagged => {
                text::say(format_args!(
                    "colony {id} {status}; its work is kept, and `skep resume {id}` goes on with it"
                ));
            }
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
}

pub(crate) fn farewell(id: &str) -> String {
    format!("colony {id} runs on; `skep attach {id}` joins it again")
}

fn timeline(preparing: Duration, phases: Vec<(String, Duration)>) -> String {
    let phases = [("checks and checkout".to_owned(), preparing)].into_iter().chain(phases);
    let lines = phases.map(|(name, length)| format!("\n{:>9.1} ms  {name}", length.as_secs_f64() * 1e3));
    format!("the start took:{}", lines.collect::<String>())
}
