//! The agent connection: the host sends its token, then one command, a port to connect to, or a stop.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use super::Token;
use super::frame::{Builder, Fields, Frame};
use crate::Violation;

/// How much stdin the host may send beyond what the command has taken. agentd can always hold this much, so it never
/// stops reading, and a signal is never stuck behind stdin.
pub const STDIN_WINDOW: usize = 256 << 10;

const AUTHORIZE: u8 = 0x10;
const EXEC: u8 = 0x11;
const STDIN: u8 = 0x12;
const CLOSE_STDIN: u8 = 0x13;
const SIGNAL: u8 = 0x14;
const RESIZE: u8 = 0x15;
const STOP: u8 = 0x16;
const CONNECT: u8 = 0x17;

const STDOUT: u8 = 0x90;
const STDERR: u8 = 0x91;
const CREDIT: u8 = 0x92;
const STDIN_CLOSED: u8 = 0x93;
const EXIT: u8 = 0x94;
const STOPPED: u8 = 0x95;
const FAILED: u8 = 0x96;
const UNAUTHORIZED: u8 = 0x97;
const CONNECTED: u8 = 0x98;

/// A program to run in the guest, as root.
///
/// Its environment holds `PATH`, `HOME`, `LANG`, the variables that name the CA bundle, and `TERM` where it has a
/// terminal. Nothing comes from the host's own environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    #[doc(hidden)]
    pub argv: Vec<OsString>,
    #[doc(hidden)]
    pub env: Vec<(OsString, OsString)>,
    #[doc(hidden)]
    pub cwd: OsString,
    #[doc(hidden)]
    pub terminal: Option<(u16, u16)>,
}

impl Command {
    /// Runs `program`, which is sought on the command's `PATH` unless it has a `/`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { argv: vec![program.as_ref().into()], env: Vec::new(), cwd: "/".into(), terminal: None }
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable. The last value given for a name holds.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Starts the command in `folder`, not in `/`.
    #[must_use]
    pub fn cwd(mut self, folder: impl AsRef<OsStr>) -> Self {
        self.cwd = folder.as_ref().into();
        self
    }

    /// Gives the command a terminal of this size in place of pipes. All its output then arrives as stdout.
    #[must_use]
    pub fn terminal(mut self, rows: u16, columns: u16) -> Self {
        self.terminal = Some((rows, columns));
        self
    }
}

/// How a command ended, by the guest's account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It exited with this code.
    Exited(u8),
    /// This signal killed it.
    Signaled(u8),
    /// There is no such program.
    NotFound,
    /// The file is there, but is not a program that can be run.
    NotExecutable,
    /// The program is not on the allow-list.
    Refused,
    /// It failed, and while it ran the kernel killed one of the agent's processes for want of memory.
    OutOfMemory {
        /// What [`Outcome::code`] would have been.
        code: u8,
    },
    /// It failed, and while it ran the agent was refused a new process or thread.
    ProcessLimit {
        /// What [`Outcome::code`] would have been.
        code: u8,
    },
}

impl Outcome {
    /// The exit code that a shell would give: 128 plus a signal's number, 127 for not found, 126 for not run.
    pub fn code(self) -> u8 {
        match self {
            Self::Exited(code) | Self::OutOfMemory { code } | Self::ProcessLimit { code } => code,
            Self::Signaled(signal) => signal.saturating_add(128),
            Self::NotFound => 127,
            Self::NotExecutable | Self::Refused => 126,
        }
    }

    fn to_wire(self) -> [u8; 2] {
        match self {
            Self::Exited(code) => [0, code],
            Self::Signaled(signal) => [1, signal],
            Self::NotFound => [2, 0],
            Self::NotExecutable => [3, 0],
            Self::Refused => [4, 0],
            Self::OutOfMemory { code } => [5, code],
            Self::ProcessLimit { code } => [6, code],
        }
    }

    fn from_wire(bytes: [u8; 2]) -> Result<Self, Violation> {
        Ok(match bytes {
            [0, code] => Self::Exited(code),
            [1, signal @ 1..=64] => Self::Signaled(signal),
            [2, 0] => Self::NotFound,
            [3, 0] => Self::NotExecutable,
            [4, 0] => Self::Refused,
            [5, code @ 1..=255] => Self::OutOfMemory { code },
            [6, code @ 1..=255] => Self::ProcessLimit { code },
            _ => return Err(Violation("an impossible outcome")),
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signaled(signal) => write!(f, "was killed by signal {signal}"),
            Self::NotFound => f.write_str("was not found"),
            Self::NotExecutable => f.write_str("is not executable"),
            Self::Refused => f.write_str("is not on the allow-list of programs"),
            Self::OutOfMemory { .. } => f.write_str("ran out of memory"),
            Self::ProcessLimit { .. } => f.write_str("reached the limit on processes"),
        }
    }
}

/// From the host to agentd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Authorize(Token),
    Exec(Command),
    Stdin(&'a [u8]),
    CloseStdin,
    Signal(u8),
    Resize(u16, u16),
    Stop,
    Connect(u16),
}

impl<'a> Request<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let size = |to: Builder, &(rows, columns): &(u16, u16)| to.number(rows.into()).number(columns.into());
        match self {
            Self::Authorize(token) => Builder::new(AUTHORIZE).raw(token.as_bytes()),
            Self::Exec(command) => Builder::new(EXEC)
                .list(&command.argv, |to, arg| to.bytes(arg.as_bytes()))
                .list(&command.env, |to, (name, value)| to.bytes(name.as_bytes()).bytes(value.as_bytes()))
                .bytes(command.cwd.as_bytes())
                .list(command.terminal.as_slice(), size),
            Self::Stdin(bytes) => Builder::new(STDIN).raw(bytes),
            Self::CloseStdin => Builder::new(CLOSE_STDIN),
            Self::Signal(signal) => Builder::new(SIGNAL).raw(&[*signal]),
            Self::Resize(rows, columns) => size(Builder::new(RESIZE), &(*rows, *columns)),
            Self::Stop => Builder::new(STOP),
            Self::Connect(port) => Builder::new(CONNECT).number((*port).into()),
        }
        .finish()
    }

    pub fn decode(frame: &'a Frame) -> Result<Self, Violation> {
        let string = |from: &mut Fields<'_>| Ok(OsStr::from_bytes(from.bytes()?).to_owned());
        frame.parse(|from| {
            Ok(match frame.kind {
                AUTHORIZE => Self::Authorize(Token::from_bytes(from.array()?)),
                EXEC => Self::Exec(Command {
                    argv: from.list(string)?,
                    env: from.list(|from| Ok((string(from)?, string(from)?)))?,
                    cwd: string(from)?,
                    terminal: from.list(|from| Ok((from.number()?, from.number()?)))?.pop(),
                }),
                STDIN => Self::Stdin(from.rest()),
                CLOSE_STDIN => Self::CloseStdin,
                SIGNAL => Self::Signal(u8::from_le_bytes(from.array()?)),
                RESIZE => Self::Resize(from.number()?, from.number()?),
                STOP => Self::Stop,
                CONNECT => Self::Connect(from.number()?),
                _ => return Err(Violation("an unknown request")),
            })
        })
    }
}

/// From agentd to the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
    /// The command has taken this many more bytes of stdin.
    Credit(usize),
    /// The command will take no more stdin.
    StdinClosed,
    Exit(Outcome),
    /// Every process of the agent is gone, and all that they wrote is synced.
    Stopped,
    Failed(String),
    Unauthorized,
    /// The last frame: from here on, the connection carries the bytes of the server that was asked for.
    Connected,
}

impl<'a> Reply<'a> {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Stdout(bytes) => Builder::new(STDOUT).raw(bytes),
            Self::Stderr(bytes) => Builder::new(STDERR).raw(bytes),
            Self::Credit(bytes) => Builder::new(CREDIT).number(*bytes as u64),
            Self::StdinClosed => Builder::new(STDIN_CLOSED),
            Self::Exit(outcome) => Builder::new(EXIT).raw(&outcome.to_wire()),
            Self::Stopped => Builder::new(STOPPED),
            Self::Failed(message) => Builder::new(FAILED).text(message),
            Self::Unauthorized => Builder::new(UNAUTHORIZED),
            Self::Connected => Builder::new(CONNECTED),
        }
        .finish()
    }

    pub fn decode(frame: &'a Frame) -> Result<Self, Violation> {
        let reply = frame.parse(|from| {
            Ok(match frame.kind {
                STDOUT => Self::Stdout(from.rest()),
                STDERR => Self::Stderr(from.rest()),
                CREDIT => Self::Credit(from.number()?),
                STDIN_CLOSED => Self::StdinClosed,
                EXIT => Self::Exit(Outcome::from_wire(from.array()?)?),
                STOPPED => Self::Stopped,
                FAILED => Self::Failed(from.text()?),
                UNAUTHORIZED => Self::Unauthorized,
                CONNECTED => Self::Connected,
                _ => return Err(Violation("an unknown reply")),
            })
        })?;
        match reply {
            // These would keep the host busy without counting against any limit.
            Self::Stdout([]) | Self::Stderr([]) | Self::Credit(0) => Err(Violation("a frame that says nothing")),
            reply => Ok(reply),
        }
    }
}
