//! A chat at this terminal: each line that the user types is a turn, or the answer to a question.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use skep_core::question::{self, Target};
use skep_core::{Asked, IfQueued, LaunchRequest, Prepared, Skep};
use skep_model::agent::prompt::{self, MAX_PROMPT};
use skep_model::{Context, Error, Result, Status};

use super::{Foreground, Stage, Style};
use crate::output;

/// How often a turn is looked at for a question.
const POLL_INTERVAL: Duration = Duration::from_millis(150);

/// One sitting of a chat, which lasts until the input ends or a signal comes.
pub(crate) struct Sitting {
    foreground: Foreground,
    lines: Receiver<Result<String>>,
    /// Lines that were typed during a turn, and are the next messages.
    typed_ahead: VecDeque<Result<String>>,
    /// A person can try again after a failure. A script's later lines would make no sense.
    is_person: bool,
}

impl Sitting {
    pub(crate) fn new(skep: &Skep) -> Result<Self> {
        let foreground = Foreground {
            takes_replies: false,
            ..Foreground::new(skep, Style::default())?
        };
        let (sender, lines) = mpsc::sync_channel(0);
        thread::spawn(move || {
            while let Some(line) = read_line().transpose() {
                let is_last = line.is_err();
                if sender.send(line).is_err() || is_last {
                    return;
                }
            }
        });
        Ok(Self {
            foreground,
            lines,
            typed_ahead: VecDeque::new(),
            is_person: io::stdin().is_terminal(),
        })
    }

    /// Waits for the user's next message. `None` at the end of the input.
    pub(crate) fn next_message(&mut self) -> Result<Option<String>> {
        if let Some(line) = self.typed_ahead.pop_front() {
            return line.map(Some);
        }
        if self.is_person {
            eprint!("you: ");
        }
        let line = self.lines.recv().ok();
        if line.is_none() && self.is_person {
            eprintln!();
        }
        line.transpose()
    }

    /// Starts a chat whose first message is the task of `request`. Returns the code to exit with.
    pub(crate) fn begin(mut self, request: LaunchRequest) -> Result<u8> {
        let foreground = &self.foreground;
        let plan = foreground.skep.plan(request, &mut output::tell)?;
        let id = plan.colony().id.clone();
        *foreground.stage() = Stage::Preparing(plan.colony().clone());
        let prepared = plan.prepare(&mut output::tell)?;
        let code = self.take_turn(prepared)?;
        self.converse(&id, code)
    }

    /// Goes on with the chat `id`. Returns the code to exit with.
    pub(crate) fn go_on(self, id: &str) -> Result<u8> {
        self.converse(id, 0)
    }

    /// Takes a turn for each further message. `code` is that of the last turn.
    fn converse(mut self, id: &str, mut code: u8) -> Result<u8> {
        loop {
            let stage = Stage::BetweenTurns(id.to_owned());
            let last_stage = std::mem::replace(&mut *self.foreground.stage(), stage);
            if self.foreground.skep.find(id)?.status == Status::Flagged {
                return Ok(code);
            }
            if matches!(last_stage, Stage::Stopping(..)) || (code != 0 && !self.is_person) {
                break;
            }
            let Some(message) = self.next_message()? else {
                break;
            };
            code = match self.send(id, &message) {
                Ok(code) => code,
                Err(error) => {
                    let code = error.fault().exit_code();
                    output::tell(error);
                    code
                }
            };
        }
        output::say(farewell(id));
        Ok(code)
    }

    fn send(&mut self, id: &str, message: &str) -> Result<u8> {
        let skep = &self.foreground.skep;
        let message = prompt::compose(message)?;
        match skep.ask(id, message, IfQueued::Wait, &mut output::tell)? {
            Asked::NeedsResume(request) => {
                let prepared = skep.reopen(id, request, &mut output::tell)?;
                self.take_turn(prepared)
            }
            Asked::Delivered => {
                output::say(format_args!(
                    "a turn was begun elsewhere, and the agent gets that next; `skep attach {id}` shows it"
                ));
                Ok(0)
            }
        }
    }

    /// Shows one run of the colony, and meanwhile passes on the answers to its questions.
    fn take_turn(&mut self, prepared: Prepared) -> Result<u8> {
        let foreground = self.foreground.clone();
        let mut run = foreground.start(prepared)?;
        let id = run.id().to_owned();
        let turn = thread::spawn(move || foreground.follow(&mut run, Duration::ZERO));
        while !turn.is_finished() {
            thread::sleep(POLL_INTERVAL);
            if let Err(error) = self.attend(&id) {
                output::tell(error);
            }
        }
        let outcome = turn.join();
        let code = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        // An agent that crashes may have said nothing.
        if self.foreground.skep.find(&id)?.status == Status::Failed {
            output::say(format_args!("the turn failed, with exit code {code}"));
        }
        Ok(code)
    }

    /// Gives an open question the next line, if there is one.
    fn attend(&mut self, id: &str) -> Result<()> {
        let skep = &self.foreground.skep;
        let record = skep.find(id)?;
        let open = question::open(&skep.colony(id), &record)?;
        let Some(number) = open.and_then(|question| question.id) else {
            // What a person types before a question comes is no answer to it.
            if self.is_person {
                self.typed_ahead.extend(self.lines.try_iter());
            }
            return Ok(());
        };
        match self.lines.recv_timeout(POLL_INTERVAL) {
            Ok(line) => drop(skep.answer(id, &Target::Named(number), line?)?),
            Err(RecvTimeoutError::Timeout) => {}
            // Nobody is left to answer, and a colony that waits has no time limit.
            Err(RecvTimeoutError::Disconnected) => drop(skep.stop(id)?),
        }
        Ok(())
    }
}

/// The next line of stdin that is not blank.
fn read_line() -> Result<Option<String>> {
    loop {
        let mut bytes = Vec::new();
        let mut input = io::stdin().lock().take(MAX_PROMPT as u64 + 1);
        if input.read_until(b'\n', &mut bytes).cannot("read stdin")? == 0 {
            return Ok(None);
        }
        if bytes.len() > MAX_PROMPT || bytes.contains(&0) {
            return Err(Error::usage(format_args!(
                "a message is a line of text of up to {} KiB; share a file with --mount instead",
                MAX_PROMPT >> 10
            )));
        }
        let line = String::from_utf8_lossy(&bytes).trim().to_owned();
        if !line.is_empty() {
            return Ok(Some(line));
        }
    }
}

/// What to say to a user who leaves a chat.
pub(super) fn farewell(id: &str) -> String {
    format!(
        "chat {id} is kept; `skep chat --resume {id}` goes on with it, and `skep run --from-chat {id} \"TASK\"` turns it into a task"
    )
}
