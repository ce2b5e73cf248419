//! The host's side of the protocol.

mod boot;
mod command;
mod deadline;
mod execution;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

pub use boot::{Boot, prepare, repair, settle, trust_ahead};
pub use command::Command;
pub use execution::{Event, Execution, Input};

use self::deadline::Deadline;
use crate::protocol::{Frame, MAX_CHUNK, MAX_REQUEST, Reply, Request};
use crate::{Error, Outcome, Phase, Token, Violation};

/// The most that [`Guest::output`] holds in memory. It is far above any output that a caller would
/// want in one piece.
const MAX_OUTPUT: usize = 64 << 20;

/// A booted guest. Each call takes a new connection to its [`AGENT_PORT`](crate::AGENT_PORT), and
/// any number may run at once.
#[derive(Clone, Debug)]
pub struct Guest {
    token: Token,
    timings: Vec<(Phase, Duration)>,
}

/// All that a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How the command ended.
    pub outcome: Outcome,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Guest {
    /// The guest that another process booted, by its [`token`](Self::token).
    pub fn with_token(token: Token) -> Self {
        Self {
            token,
            timings: Vec::new(),
        }
    }

    /// The secret that commands this guest.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// When each phase of the boot ended, by the guest's clock, since its kernel started. A clone
    /// of a template has only the phases from [`Phase::Parked`] on, and counts from the snapshot.
    pub fn timings(&self) -> &[(Phase, Duration)] {
        &self.timings
    }

    /// Starts `command`, without waiting for the guest. A read timeout set on `stream` bounds each
    /// wait for an event.
    pub fn exec(&self, stream: UnixStream, command: &Command) -> Result<Execution, Error> {
        let request = command.request()?;
        (&stream).write_all(&self.with_authorization(&request)?)?;
        Ok(Execution::new(stream))
    }

    /// Runs `command` with an empty stdin, and collects up to 64 MiB of output. It waits for as
    /// long as the command runs, unless `stream` has a read timeout.
    pub fn output(&self, stream: UnixStream, command: &Command) -> Result<Output, Error> {
        let mut execution = self.exec(stream, command)?;
        // This fails if the guest has already answered and hung up. Its answer is read below.
        let _ = execution.input().close_stdin();

        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        while stdout.len() + stderr.len() <= MAX_OUTPUT {
            match execution.next_event()? {
                Event::Stdout(bytes) => stdout.extend_from_slice(bytes),
                Event::Stderr(bytes) => stderr.extend_from_slice(bytes),
                Event::Exit(outcome) => {
                    return Ok(Output {
                        outcome,
                        stdout,
                        stderr,
                    });
                }
            }
        }
        Err(Error::OutputTooLarge)
    }

    /// Joins `stream` to the TCP server at `port` of the guest's 127.0.0.1 or ::1, and returns it.
    /// Where nothing listens, that is an [`Error::Guest`].
    pub fn connect(
        &self,
        stream: UnixStream,
        port: u16,
        timeout: Duration,
    ) -> Result<UnixStream, Error> {
        self.upgrade(stream, &Request::Connect(port), timeout)
    }

    /// Readies `stream` for a [`Remote`](crate::files::Remote), and returns it.
    #[doc(hidden)]
    pub fn files(&self, stream: UnixStream, timeout: Duration) -> Result<UnixStream, Error> {
        self.upgrade(stream, &Request::Files, timeout)
    }

    /// Makes a request after which the connection leaves this protocol, and carries another.
    fn upgrade(
        &self,
        stream: UnixStream,
        request: &Request<'_>,
        timeout: Duration,
    ) -> Result<UnixStream, Error> {
        let answer = self.ask(&stream, request, timeout)?;
        match Reply::decode(&answer)? {
            Reply::Connected => {
                stream.set_read_timeout(None)?;
                stream.set_write_timeout(None)?;
                Ok(stream)
            }
            other => Err(unexpected(other)),
        }
    }

    /// Sets the guest's clock to the host's. Call it when the host has slept or its clock was set:
    /// the guest notices neither.
    pub fn set_clock(&self, stream: UnixStream, timeout: Duration) -> Result<(), Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let answer = self.ask(&stream, &Request::SetClock(now), timeout)?;
        match Reply::decode(&answer)? {
            Reply::ClockSet => Ok(()),
            other => Err(unexpected(other)),
        }
    }

    /// Kills every command and all that they started, and syncs the guest's file systems. `Ok`
    /// means that the guest acknowledged both within `timeout`; it then powers off.
    pub fn stop(&self, stream: UnixStream, timeout: Duration) -> Result<(), Error> {
        let answer = self.ask(&stream, &Request::Stop, timeout)?;
        match Reply::decode(&answer)? {
            Reply::Stopped => Ok(()),
            other => Err(unexpected(other)),
        }
    }

    /// Sends `request` on a new connection, and reads the one frame that answers it.
    fn ask(
        &self,
        stream: &UnixStream,
        request: &Request<'_>,
        timeout: Duration,
    ) -> Result<Frame, Error> {
        exchange(stream, &self.with_authorization(request)?, timeout)
    }

    /// The bytes that open a connection: the token, then `request`.
    fn with_authorization(&self, request: &Request<'_>) -> Result<Vec<u8>, Error> {
        let authorization = Request::Authorize(self.token.clone()).encode();
        let request = request.encode();
        check_size(&request)?;
        Ok([authorization, request].concat())
    }
}

/// Refuses a frame that is too large for the guest to read.
fn check_size(frame: &[u8]) -> Result<(), Error> {
    let len = frame.len();
    if len > MAX_REQUEST {
        return Err(Error::Invalid(format!(
            "{len} bytes are too many for the guest: the limit is {MAX_REQUEST}"
        )));
    }
    Ok(())
}

/// The error for getting `reply` in place of the one expected.
fn unexpected(reply: Reply<'_>) -> Error {
    match reply {
        Reply::Failed(message) => Error::Guest(message),
        Reply::Unauthorized => Error::Unauthorized,
        _ => Violation("a reply out of place").into(),
    }
}

/// Sends `request` and reads one frame, all within `timeout`.
fn exchange(stream: &UnixStream, request: &[u8], timeout: Duration) -> Result<Frame, Error> {
    let mut stream = Deadline::new(stream, timeout);
    stream.write_all(request)?;
    let mut frame = Frame::default();
    frame.read(stream, MAX_CHUNK)?;
    Ok(frame)
}
