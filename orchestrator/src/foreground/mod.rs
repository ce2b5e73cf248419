//! A run or a job as the user at this terminal sees it: their streams, their signals, and what the
//! keeper or the worker reports.

pub(crate) mod chat;
pub(crate) mod replies;
pub(crate) mod screen;
pub(crate) mod streams;
pub(crate) mod view;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use skep_core::{
    Controller, ForkRequest, Forked, Job, JobOutcome, LaunchRequest, Notice, Prepared,
    ResumeRequest, Run, Skep,
};
use skep_model::reading::Reading;
use skep_model::{Context, Message, Result, Status, text};
use skep_node::link::Request;
use skep_store::{Colony, Record, StoredSpec};

use self::replies::Replies;
use self::screen::Screen;
use self::streams::{Manner, Streams};
use self::view::View;
use crate::{output, wording};

/// How a run is shown to the user.
#[derive(Clone, Copy, Default)]
pub(crate) struct Style {
    /// Return as soon as the colony runs or is queued.
    pub(crate) detach: bool,
    /// Print messages, events and the colony's record as JSON.
    pub(crate) json: bool,
    /// Print how long each phase of the start took.
    pub(crate) timings: bool,
}

/// What Ctrl-C is to stop.
enum Stage {
    /// Nothing that would outlast this process has begun.
    Checking,
    /// A new colony has a folder, which must be removed.
    Preparing(Colony),
    /// A keeper runs.
    Running(Controller),
    /// The same, and it has been asked to stop by this signal.
    Stopping(Controller, i32),
    /// A worker runs.
    Working(Job),
    /// The chat with this id waits for the user's next message.
    BetweenTurns(String),
}

/// Runs colonies and follows jobs on behalf of the user at this terminal.
#[derive(Clone)]
pub(crate) struct Foreground {
    skep: Skep,
    style: Style,
    stage: Arc<Mutex<Stage>>,
    /// Whether what the user types goes to the agent. A chat reads those lines itself.
    takes_replies: bool,
}

impl Foreground {
    /// Takes over SIGINT, SIGTERM and SIGWINCH for the rest of this process's life.
    pub(crate) fn new(skep: &Skep, style: Style) -> Result<Self> {
        let foreground = Self {
            skep: skep.clone(),
            style,
            stage: Arc::new(Mutex::new(Stage::Checking)),
            takes_replies: true,
        };
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGWINCH]).cannot("handle signals")?;
        let handler = foreground.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                if signal != SIGWINCH {
                    handler.stop(signal);
                } else if let Some(size) = streams::terminal() {
                    handler.ask(Request::Resize(size));
                }
            }
        });
        Ok(foreground)
    }

    /// Starts a new colony and follows it. Returns the code to exit with.
    pub(crate) fn launch(&self, request: LaunchRequest) -> Result<u8> {
        self.launch_and_name(request).map(|(_, code)| code)
    }

    /// Like [`Self::launch`], and returns the colony's id too.
    pub(crate) fn launch_and_name(&self, request: LaunchRequest) -> Result<(String, u8)> {
        let began = Instant::now();
        let plan = self.skep.plan(request, &mut |message| self.tell(message))?;
        let colony = plan.colony().clone();
        *self.stage() = Stage::Preparing(colony.clone());
        let prepared = plan.prepare(&mut |message| self.tell(message))?;
        let mut run = self.start(prepared)?;
        let outcome = self.follow(&mut run, began.elapsed());

        // If no VM has started and none will, there is no work to speak of.
        let is_live = || {
            self.skep
                .find(&colony.id)
                .is_ok_and(|record| record.status.is_live())
        };
        if colony.output_log().exists() || is_live() {
            self.sign_off(run.spec())?;
        }
        Ok((colony.id, outcome?))
    }

    /// Runs a colony that has ended again, and follows it. Returns the code to exit with.
    pub(crate) fn resume(&self, id: &str, request: ResumeRequest) -> Result<u8> {
        let prepared = self
            .skep
            .reopen(id, request, &mut |message| self.tell(message))?;
        let mut run = self.start(prepared)?;
        let outcome = self.follow(&mut run, Duration::ZERO);
        self.sign_off(run.spec())?;
        outcome
    }

    /// Copies a colony, and follows the copy if it has a follow-up. Returns the code to exit with.
    pub(crate) fn fork(&self, id: &str, request: ForkRequest) -> Result<u8> {
        let plan = self
            .skep
            .plan_fork(id, request, &mut |message| self.tell(message))?;
        *self.stage() = Stage::Preparing(plan.colony().clone());
        let forked = plan.copy(&mut |message| self.tell(message));

        // An interrupt makes the copy fail, and holds the stage until it has ended this process.
        let mut stage = self.stage();
        let prepared = match forked? {
            Forked::Queued(prepared) => prepared,
            Forked::Stopped(id) => {
                *stage = Stage::Checking;
                self.sign_off(&self.skep.spec(&id)?)?;
                return Ok(0);
            }
        };
        drop(stage);

        let mut run = self.start(*prepared)?;
        let outcome = self.follow(&mut run, Duration::ZERO);
        // A copy whose guest could not start has been removed.
        if run.spec().colony().folder.exists() {
            self.sign_off(run.spec())?;
        }
        outcome
    }

    /// Starts a job with `submit`, and shows its messages until it has ended. An interrupt cancels
    /// it.
    pub(crate) fn wait_for_job(&self, submit: impl FnOnce() -> Result<Job>) -> Result<JobOutcome> {
        // The stage stays locked meanwhile, so that an interrupt cannot miss the job.
        let mut stage = self.stage();
        let job = submit()?;
        if let Stage::Stopping(_, signal) = *stage {
            self.cancel_and_exit(&job, signal);
        }
        *stage = Stage::Working(job.clone());
        drop(stage);

        let outcome = job.wait(&mut |message| self.tell(message));
        *self.stage() = Stage::Checking;
        outcome
    }

    /// Has an interrupt cancel `job`, which the caller follows by itself.
    pub(crate) fn cancel_on_interrupt(&self, job: &Job) {
        *self.stage() = Stage::Working(job.clone());
    }

    /// Prints a message on stderr.
    fn tell(&self, message: Message) {
        self.say(wording::of(message));
    }

    fn say(&self, line: String) {
        if self.style.json {
            eprintln!("{}", text::json(&json!({ "message": line })))
        } else {
            output::say(line)
        }
    }

    /// Starts the keeper. The stage stays locked meanwhile, so that an interrupt cannot remove the
    /// folder of a colony that has one.
    fn start(&self, prepared: Prepared) -> Result<Run> {
        let mut stage = self.stage();
        let run = prepared.start()?;
        *stage = Stage::Running(run.controller()?);
        Ok(run)
    }

    /// Acts on the keeper's notices until the last one, or until it is time to detach, and then
    /// follows the publishing. `preparing` is how long it took to get this far.
    fn follow(&self, run: &mut Run, preparing: Duration) -> Result<u8> {
        let ended = Arc::new(AtomicBool::new(false));
        let mut showing: Option<JoinHandle<()>> = None;
        let mut publishing = None;
        let code = loop {
            let notice = run.next_notice();

            // All of the colony's output is shown before anything that is said about its end.
            if matches!(notice, Notice::Ended | Notice::Finished(_)) {
                ended.store(true, Ordering::SeqCst);
                if let Some(showing) = showing.take() {
                    showing.thread().unpark();
                    let _ = showing.join();
                }
            }

            match notice {
                Notice::Queued(ahead) => {
                    self.say(run.describe_queue(ahead));
                    if self.style.detach {
                        return Ok(0);
                    }
                }
                Notice::Running(phases) => {
                    if self.style.timings {
                        self.say(timeline(preparing, phases));
                    }
                    if self.style.detach {
                        run.await_running_status()?;
                        return Ok(0);
                    }
                    if let Some(socket) = run.take_streams() {
                        showing = Some(self.show(run.spec(), Streams::new(socket), ended.clone()));
                    }
                }
                Notice::Ended => {}
                Notice::Say(message) => self.tell(message),
                Notice::HandedTo(job) => publishing = Some(job),
                Notice::Finished(outcome) => break outcome?,
            }
        };

        if let Some(job) = publishing {
            self.wait_for_job(|| Ok(self.skep.job(job)))?;
        }
        Ok(code)
    }

    /// Shows the agent's conversation, or joins the command's streams, until the colony has
    /// `ended`.
    fn show(&self, spec: &StoredSpec, streams: Streams, ended: Arc<AtomicBool>) -> JoinHandle<()> {
        if let Some(agent) = spec.headless_agent() {
            let view = View {
                colony: spec.colony(),
                subject: view::Subject::Conversation,
                json: self.style.json,
                offset: agent.events_before,
                replies: self.takes_replies.then(|| Replies::take(spec)).flatten(),
            };
            return thread::spawn(move || {
                if let Err(error) = view.follow(|| Ok(ended.load(Ordering::SeqCst))) {
                    output::tell(error);
                }
            });
        }

        let for_ctrl_c = self.clone();
        let manner = Manner {
            raw: spec.terminal.is_some(),
            owns_stdin: true,
            farewell: Some(farewell(&spec.id)),
            on_insist: Box::new(move || for_ctrl_c.stop(SIGINT)),
        };
        let foreground = self.clone();
        thread::spawn(move || {
            // How the command ended comes with the keeper's last notice.
            streams.join(manner, |request| foreground.ask(request));
        })
    }

    /// Prints the last line of a run: the colony's id or record, or else where its work is.
    fn sign_off(&self, spec: &StoredSpec) -> Result<()> {
        let record = self.skep.find(&spec.id)?;
        let Style { detach, json, .. } = self.style;
        if detach && json {
            println!("{}", text::json(&record));
        } else if detach {
            println!("{}", record.id);
        } else if json {
            eprintln!("{}", text::json(&record));
        } else {
            say_next_step(spec, &record);
        }
        Ok(())
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes a request to the keeper, if there is one.
    fn ask(&self, request: Request) {
        if let Stage::Running(keeper) | Stage::Stopping(keeper, _) = &*self.stage() {
            keeper.send(request);
        }
    }

    /// Stops whatever is under way. Unless that is a colony, whose end is still to be shown, it
    /// also ends this process.
    fn stop(&self, signal: i32) {
        let mut stage = self.stage();
        match std::mem::replace(&mut *stage, Stage::Checking) {
            Stage::Running(keeper) | Stage::Stopping(keeper, _) => {
                keeper.send(Request::Stop(signal));
                *stage = Stage::Stopping(keeper, signal);
                return;
            }
            Stage::Working(job) => self.cancel_and_exit(&job, signal),
            Stage::Preparing(colony) => {
                let _ = self.skep.abandon(&colony);
            }
            Stage::BetweenTurns(id) => {
                self.say(chat::farewell(&id));
                std::process::exit(128 + signal);
            }
            Stage::Checking => {}
        }
        self.say("interrupted before the colony started".to_owned());
        std::process::exit(128 + signal);
    }

    fn cancel_and_exit(&self, job: &Job, signal: i32) -> ! {
        match job.cancel() {
            Ok(()) => {
                self.say("interrupted; the work is kept, and it is safe to try again".to_owned())
            }
            Err(error) => self.tell(error.into()),
        }
        std::process::exit(128 + signal)
    }
}

/// Tells the user what they can do with the colony's work, if there is anything to tell.
fn say_next_step(spec: &StoredSpec, record: &Record) {
    // Publishing has said what comes next.
    if record.stage.is_some() && !record.has_newer_work {
        return;
    }
    let id = &record.id;
    let status = record.status;
    if spec.reading == Some(Reading::Chat) && status != Status::Flagged {
        output::say(chat::farewell(id));
    } else if spec.agent.is_some() && !matches!(status, Status::Done | Status::Flagged) {
        output::say(format_args!(
            "colony {id} {status}; its work is kept, and `skep resume {id}` goes on with it"
        ));
    } else if spec.checkout.is_some() && !spec.publish && spec.reading.is_none() {
        output::say(format_args!(
            "colony {id} {status}; `skep diff {id}` shows its work, `skep apply {id}` takes it"
        ));
    } else if !matches!(status, Status::Done | Status::Failed) {
        output::say(format_args!(
            "colony {id} {status}; its work is kept, see `skep status {id}`"
        ));
    }
}

/// What to say to a user who detaches from a colony.
pub(crate) fn farewell(id: &str) -> String {
    format!("colony {id} runs on; `skep attach {id}` joins it again")
}

/// The table that `--timings` prints.
fn timeline(preparing: Duration, phases: Vec<(String, Duration)>) -> String {
    let phases = [("checks and checkout".to_owned(), preparing)]
        .into_iter()
        .chain(phases);
    let lines =
        phases.map(|(name, length)| format!("\n{:>9.1} ms  {name}", length.as_secs_f64() * 1e3));
    format!("the start took:{}", lines.collect::<String>())
}
