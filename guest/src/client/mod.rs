//! The host's side of the protocol.

mod boot;
mod command;
mod execution;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub use boot::{Boot, settle};
pub use command::Command;
pub use execution::{Event, Execution, Input};

use crate::protocol::{Frame, MAX_CHUNK, MAX_REQUEST, Reply, Request};
use crate::{Error, Outcome, Phase, Token, Violation};

/// The most that [`Guest::output`] holds in memory for a guest: far above any output that is read in one piece.
const MAX_OUTPUT: usize = 64 << 20;

/// A booted guest. Each call takes a new connection to its [`AGENT_PORT`](crate::AGENT_PORT), and any number may run at
/// once.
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
        Self { token, timings: Vec::new() }
    }

    /// The secret that commands this guest.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// When each phase of the boot ended, by the guest's clock, since its kernel started. A clone of a template
    /// has only the phases from [`Phase::Parked`] on, and counts from the snapshot.
    pub fn timings(&self) -> &[(Phase, Duration)] {
        &self.timings
    }

    /// Starts `command`, without waiting for the guest. A read timeout set on `stream` bounds each wait for an event.
    pub fn exec(&self, stream: UnixStream, command: &Command) -> Result<Execution, Error> {
        (&stream).write_all(&self.opening(&command.request()?)?)?;
        Ok(Execution::new(stream))
    }

    /// Runs `command` with an empty stdin, and collects up to 64 MiB of output. It waits for as long as the command
    /// runs, unless `stream` has a read timeout.
    pub fn output(&self, stream: UnixStream, command: &Command) -> Result<Output, Error> {
        let mut execution = self.exec(stream, command)?;
        // A guest that has already answered and hung up has its say below.
        let _ = execution.input().close_stdin();
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        while stdout.len() + stderr.len() <= MAX_OUTPUT {
            match execution.next_event()? {
                Event::Stdout(bytes) => stdout.extend_from_slice(bytes),
                Event::Stderr(bytes) => stderr.extend_from_slice(bytes),
                Event::Exit(outcome) => return Ok(Output { outcome, stdout, stderr }),
            }
        }
        Err(Error::OutputTooLarge)
    }

    /// Joins `stream` to the TCP server at `port` of the guest's 127.0.0.1 or ::1, and returns it. Where nothing listens,
    /// that is an [`Error::Guest`].
    pub fn connect(&self, stream: UnixStream, port: u16, timeout: Duration) -> Result<UnixStream, Error> {
        match Reply::decode(&exchange(&stream, &self.opening(&Request::Connect(port))?, timeout)?)? {
            Reply::Connected => {
                stream.set_read_timeout(None)?;
                stream.set_write_timeout(None)?;
                Ok(stream)
            }
            other => Err(refusal(other)),
        }
    }

    /// Kills every command and all that they started, and syncs the guest's file systems. `Ok` means that the guest
    /// acknowledged both within `timeout`; it then powers off.
    pub fn stop(&self, stream: UnixStream, timeout: Duration) -> Result<(), Error> {
        match Reply::decode(&exchange(&stream, &self.opening(&Request::Stop)?, timeout)?)? {
            Reply::Stopped => Ok(()),
            other => Err(refusal(other)),
        }
    }

    fn opening(&self, request: &Request<'_>) -> Result<Vec<u8>, Error> {
        Ok([Request::Authorize(self.token.clone()).encode(), bounded(request.encode())?].concat())
    }
}

fn bounded(frame: Vec<u8>) -> Result<Vec<u8>, Error> {
    match frame.len() {
        ..=MAX_REQUEST => Ok(frame),
        len => Err(Error::Invalid(format!("{len} bytes are too many for the guest: the limit is {MAX_REQUEST}"))),
    }
}

/// What it means to get `reply` in place of the one expected.
fn refusal(reply: Reply<'_>) -> Error {
    match reply {
        Reply::Failed(message) => Error::Guest(message),
        Reply::Unauthorized => Error::Unauthorized,
        _ => Violation("a reply out of place").into(),
    }
}

/// Sends `request` and reads one frame, all within `timeout`.
fn exchange(stream: &UnixStream, request: &[u8], timeout: Duration) -> Result<Frame, Error> {
    let mut stream = Deadline { stream, start: Instant::now(), timeout };
    stream.write_all(request)?;
    let mut frame = Frame::default();
    frame.read(stream, MAX_CHUNK)?;
    Ok(frame)
}

/// A stream with one time limit for all its calls, which a guest cannot stretch by sending a byte at a time.
struct Deadline<'a> {
    stream: &'a UnixStream,
    start: Instant,
    timeout: Duration,
}

impl Deadline<'_> {
    fn left(&self) -> io::Result<Option<Duration>> {
        match self.timeout.saturating_sub(self.start.elapsed()) {
            Duration::ZERO => Err(io::ErrorKind::TimedOut.into()),
            left => Ok(Some(left)),
        }
    }
}

impl Read for Deadline<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.left()?)?;
        self.stream.read(buffer)
    }
}

impl Write for Deadline<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.left()?)?;
        // The kernel starts the timeout afresh for each socket buffer, so hand it no more than one.
        self.stream.write(&bytes[..bytes.len().min(MAX_CHUNK / 2)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
