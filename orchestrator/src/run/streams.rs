//! Joins the user's stdin, stdout and stderr to a command in a colony.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::termios::{self, OptionalActions, QueueSelector, Termios};
use signal_hook::consts::SIGPIPE;

use super::Screen;
use crate::colony::{Ending, Terminal};
use crate::link::{self, Request};

/// On a terminal Ctrl-C belongs to the command. This many in a row, this fast, are for skep all the same.
const INSIST: (usize, Duration) = (3, Duration::from_secs(2));
const CTRL_C: u8 = 3;
/// Ctrl-P, then Ctrl-Q.
const DETACH: [u8; 2] = [0x10, 0x11];
/// Undoes what a full-screen program may have set: the other screen, a hidden cursor, reports of pastes, the mouse and
/// the focus, other codes for keys, and colours.
const RESET: &[u8] = b"\x1b[?1049l\x1b[?25h\x1b[?2004;1000;1002;1003;1004;1006l\x1b[<u\x1b[0m\r\n";

/// The size of the user's terminal, if all three standard streams are one.
pub(crate) fn terminal() -> Option<Terminal> {
    let size = termios::tcgetwinsize(io::stdout()).ok()?;
    let size = if size.ws_col == 0 { Terminal::USUAL } else { Terminal { rows: size.ws_row, columns: size.ws_col } };
    (termios::isatty(io::stdin()) && termios::isatty(io::stderr())).then_some(size)
}

/// A background job that reads its terminal is stopped, so it takes no input.
pub(super) fn in_background() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// What a command's streams mean to the one who joins them.
pub(crate) struct Manner {
    /// Whether the command has a terminal, to which keys then go untouched.
    pub(crate) raw: bool,
    /// Whether the end of the user's input ends the command's.
    pub(crate) owns_stdin: bool,
    /// What to say on leaving by the detach keys. Without it they are keys like any other.
    pub(crate) farewell: Option<String>,
    pub(crate) on_insist: Box<dyn Fn() + Send>,
}

#[derive(Clone)]
pub(crate) struct Streams(Arc<(UnixStream, Mutex<()>)>);

impl Streams {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self(Arc::new((socket, Mutex::new(()))))
    }

    /// Returns when the command's output ends, with how the command did if the colony says.
    pub(crate) fn join(&self, manner: Manner, on_broken_pipe: impl Fn(Request)) -> Option<Ending> {
        let raw = manner.raw.then(RawMode::enter).flatten();
        let (streams, before) = (self.clone(), raw.as_ref().map(|raw| raw.0.clone()));
        thread::spawn(move || streams.send_input(&manner, before));

        let (mut stdout, mut stderr) = (Screen::new(io::stdout()), Screen::new(io::stderr()));
        let (mut socket, mut bytes) = (io::BufReader::new(&self.0.0), Vec::new());
        loop {
            let shown = match link::receive_frame(&mut socket, &mut bytes).ok()? {
                link::STDOUT => stdout.write_all(&bytes),
                link::STDERR => stderr.write_all(&bytes),
                _ => return serde_json::from_slice(&bytes).ok(),
            };
            // The command learns that its reader has gone as it would without skep.
            if shown.is_err() {
                on_broken_pipe(Request::Signal(SIGPIPE));
            }
        }
    }

    pub(crate) fn ask(&self, request: Request) {
        // If the colony is gone, the output ends.
        let _ = self.send(|socket| link::send(socket, &request));
    }

    fn send(&self, frame: impl FnOnce(&UnixStream) -> io::Result<()>) -> io::Result<()> {
        let _turn = self.0.1.lock();
        frame(&self.0.0)
    }

    fn send_input(&self, manner: &Manner, raw: Option<Termios>) -> io::Result<()> {
        let (mut buffer, mut presses, mut last) = (vec![0; 64 << 10], Vec::<Instant>::new(), 0);
        while !in_background()
            && let Ok(count @ 1..) = io::stdin().read(&mut buffer)
        {
            for &byte in buffer[..count].iter().filter(|_| raw.is_some()) {
                presses.retain(|press| byte == CTRL_C && press.elapsed() < INSIST.1);
                presses.extend((byte == CTRL_C).then(Instant::now));
                if presses.len() == INSIST.0 {
                    (manner.on_insist)();
                }
                if let Some(farewell) = manner.farewell.as_ref().filter(|_| [last, byte] == DETACH) {
                    drop(raw.map(RawMode));
                    let _ = io::stderr().write_all(RESET);
                    crate::text::say(farewell);
                    std::process::exit(0);
                }
                last = byte;
            }
            self.send(|socket| link::send_frame(socket, link::STDIN, &buffer[..count]))?;
        }
        // A terminal that closes leaves the command to go on.
        match manner.owns_stdin && !manner.raw {
            true => self.send(|socket| link::send_frame(socket, link::STDIN, &[])),
            false => Ok(()),
        }
    }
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
