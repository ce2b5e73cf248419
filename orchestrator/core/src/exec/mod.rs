//! Runs one command in a live colony, for a caller who has no terminal and wants text back. Its
//! time and its output are bounded.

mod output;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use skep_guest::protocol::STDIN_WINDOW;
use skep_model::{Ending, Error, Result, Status, passwords};
use skep_node::call::Call;
use skep_node::link;
use skep_redact::Redactor;

use self::output::BoundedText;
use crate::{IfQueued, Skep};

/// What the guest takes in even if the command reads nothing. With more, the broker would wait to
/// pass it on, and miss the hang-up that kills the command.
const MAX_STDIN: usize = STDIN_WINDOW;
/// How often the caller is asked whether the command is still wanted.
const POLL: Duration = Duration::from_millis(500);

/// A command, with its input and its bounds.
pub struct ExecRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// All of its standard input.
    pub stdin: String,
    /// It is killed after this long.
    pub timeout: Duration,
    /// The most bytes that are passed on of each of its two outputs. The command goes on past that.
    pub max_output: usize,
}

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a command came to its end.
#[derive(Debug)]
pub enum ExecEnd {
    /// It exited, or could not be started.
    Exited(Ending),
    /// It was killed at its timeout.
    TimedOut,
    /// It was killed because it was no longer wanted.
    Abandoned,
    /// The colony ended first.
    ColonyEnded,
}

/// What became of a command.
#[derive(Debug)]
pub struct ExecOutcome {
    /// How it ended.
    pub end: ExecEnd,
    /// Whether it wrote more than was passed on.
    pub is_truncated: bool,
}

/// A command that has been started. Dropping this kills it, with its process group.
pub struct Execution {
    socket: UnixStream,
    request: ExecRequest,
    redactor: Redactor,
}

impl Skep {
    /// Starts a command in a colony that runs.
    pub fn exec(&self, id: &str, request: ExecRequest) -> Result<Execution> {
        if request.stdin.len() > MAX_STDIN {
            return Err(Error::usage(format_args!(
                "the standard input is over {} KiB; put it in a file of the colony's",
                MAX_STDIN >> 10
            )));
        }
        let call = Call::Exec {
            command: request.command.iter().map(OsString::from).collect(),
            terminal: None,
        };
        let Some(socket) = self.call(id, &call, IfQueued::Refuse, &mut drop)? else {
            return Err(Error::HasEnded(id.to_owned()));
        };

        let spec = self.spec_to_read(id)?;
        let known = spec.passwords();
        known.add(passwords::in_words(&request.command.join(" ")));
        Ok(Execution {
            socket,
            request,
            redactor: known.redactor(),
        })
    }
}

impl Execution {
    /// Hands the command's output to `take`, redacted, until it ends. The command is killed at its
    /// timeout or once `is_wanted` says no, even while `take` blocks.
    pub fn follow(
        self,
        is_wanted: impl Fn() -> bool + Send,
        take: impl Fn(OutputStream, &str),
    ) -> ExecOutcome {
        let execution = &self;
        let (still_running, finished) = mpsc::channel();
        thread::scope(|scope| {
            let watcher = scope.spawn(move || execution.watch(is_wanted, &finished));
            execution.send_stdin();

            let room = execution.request.max_output;
            let mut stdout = BoundedText::new(room, |text| take(OutputStream::Stdout, text));
            let mut stderr = BoundedText::new(room, |text| take(OutputStream::Stderr, text));
            let ending = execution.relay(&mut stdout, &mut stderr);
            drop(still_running);

            let cut_short = watcher.join().expect("the watcher does not panic");
            let end = match ending {
                Some(ending) if ending.status != Status::Error => ExecEnd::Exited(ending),
                _ => cut_short.unwrap_or(ExecEnd::ColonyEnded),
            };
            let lost_stdout = stdout.finish();
            let lost_stderr = stderr.finish();
            ExecOutcome {
                end,
                is_truncated: lost_stdout || lost_stderr,
            }
        })
    }

    /// Hangs up, which kills the command, unless `finished` closes first. Returns why it did.
    fn watch(&self, is_wanted: impl Fn() -> bool, finished: &Receiver<()>) -> Option<ExecEnd> {
        let started = Instant::now();
        let why = loop {
            let Some(time_left) = self.request.timeout.checked_sub(started.elapsed()) else {
                break ExecEnd::TimedOut;
            };
            if finished.recv_timeout(time_left.min(POLL)) != Err(RecvTimeoutError::Timeout) {
                return None;
            }
            if !is_wanted() {
                break ExecEnd::Abandoned;
            }
        };
        // It fails only if the colony has hung up already.
        let _ = self.socket.shutdown(Shutdown::Both);
        Some(why)
    }

    /// A failure is ignored: the command may have ended already, and its output then says so.
    fn send_stdin(&self) {
        let stdin = self.request.stdin.as_bytes();
        if !stdin.is_empty() {
            let _ = link::send_frame(&self.socket, link::STDIN, stdin);
        }
        let _ = link::send_frame(&self.socket, link::STDIN, &[]);
    }

    /// Passes output on through the redactor. Returns the command's ending, if one comes.
    ///
    /// The text is cut to its bound only after redaction, as half a secret would not be recognised.
    fn relay(&self, stdout: impl Write, stderr: impl Write) -> Option<Ending> {
        let mut stdout = self.redactor.writer(stdout);
        let mut stderr = self.redactor.writer(stderr);
        let mut frame = Vec::new();
        loop {
            match link::receive_frame(&self.socket, &mut frame).ok()? {
                link::STDOUT => stdout.write_all(&frame).ok()?,
                link::STDERR => stderr.write_all(&frame).ok()?,
                _ => return serde_json::from_slice(&frame).ok(),
            }
        }
    }
}
