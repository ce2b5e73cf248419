//! Connects a running command to the host. While the command runs, nothing here waits on one stream: so a signal gets
//! through when the command does not read its input, and when the host does not read its output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::WaitOptions;
use skep_guest::Outcome;
use skep_guest::protocol::{Frame, MAX_CHUNK, Reply, Request, STDIN_WINDOW};

use crate::spawn::{self, Child};

const STDIN: usize = 0;
const STDOUT: usize = 1;
const STDERR: usize = 2;
const CTRL_D: u8 = 4;
/// The most that a pipe can be made to hold. Whatever comes after this much, once the command has exited, was written
/// by a process in the background, which must not keep the exit from being reported.
const MAX_LEFT_IN_STREAM: usize = 1 << 20;

pub struct Session {
    child: Child,
    /// Stdin that the command has not taken yet.
    input: VecDeque<u8>,
    input_ended: bool,
    /// Stdin that the command has taken, and that the host has not been given credit for.
    credit: usize,
    /// Frames that the host has not taken yet. Output is read only while there are none.
    unsent: Vec<u8>,
    buffer: Vec<u8>,
}

impl Session {
    pub fn new(child: Child) -> Self {
        let buffer = Vec::with_capacity(MAX_CHUNK);
        Self { child, input: VecDeque::new(), input_ended: false, credit: 0, unsent: Vec::new(), buffer }
    }

    /// Returns when the command has exited and its output is sent. If the host hangs up first, the command is killed.
    pub fn run(&mut self, mut host: &File) -> io::Result<Outcome> {
        let relayed = self.relay(host);
        if relayed.is_err() {
            self.signal(libc::SIGKILL);
        }
        let status = rustix::process::waitpid(Some(self.child.pid), WaitOptions::empty())?.map(|(_, status)| status);
        self.child.streams[STDIN] = None;
        host.write_all(&std::mem::take(&mut self.unsent))?;
        relayed?;
        for stream in [STDOUT, STDERR] {
            let mut sent = 0;
            while sent < MAX_LEFT_IN_STREAM && self.read_output(stream) {
                sent += self.buffer.len();
                host.write_all(&std::mem::take(&mut self.unsent))?;
            }
        }
        Ok(match status.and_then(|status| status.terminating_signal()) {
            Some(signal) => Outcome::Signaled(signal as u8),
            None => Outcome::Exited(status.and_then(|status| status.exit_status()).unwrap_or(-1) as u8),
        })
    }

    /// Reads the pipes for as long as a background process writes to them, so that it does not die of `SIGPIPE`. A
    /// terminal is hung up.
    pub fn discard_output(mut self) {
        while !self.child.has_terminal && self.child.streams.iter().any(Option::is_some) {
            let outputs = [STDOUT, STDERR].map(|stream| self.watch(stream, PollFlags::IN, true));
            if wait(outputs).is_err() {
                return;
            }
            self.read_output(STDOUT);
            self.read_output(STDERR);
            self.unsent.clear();
        }
    }

    /// Returns once the command has exited.
    fn relay(&mut self, host: &File) -> io::Result<()> {
        let mut frame = Frame::default();
        loop {
            let sending = !self.unsent.is_empty() || self.credit > 0;
            let [exited, requested, _, stdin, stdout, stderr] = wait([
                Some((self.child.pidfd.as_fd(), PollFlags::IN)),
                Some((host.as_fd(), PollFlags::IN)),
                sending.then_some((host.as_fd(), PollFlags::OUT)),
                self.watch(STDIN, PollFlags::OUT, !self.input.is_empty()),
                self.watch(STDOUT, PollFlags::IN, !sending),
                self.watch(STDERR, PollFlags::IN, !sending),
            ])?;
            if exited {
                return Ok(());
            }
            if requested {
                // The host writes whole frames, so this does not wait for long.
                let frame = frame.read(host, MAX_CHUNK).map_err(io::Error::other)?;
                self.obey(Request::decode(frame).map_err(io::Error::other)?)?;
            }
            if stdin || requested {
                self.write_input();
            }
            for (stream, ready) in [(STDOUT, stdout), (STDERR, stderr)] {
                if ready {
                    self.read_output(stream);
                }
            }
            self.send(host)?;
        }
    }

    fn watch(&self, stream: usize, flags: PollFlags, wanted: bool) -> Option<(BorrowedFd<'_>, PollFlags)> {
        self.child.streams[stream].as_ref().filter(|_| wanted).map(|fd| (fd.as_fd(), flags))
    }

    fn obey(&mut self, request: Request<'_>) -> io::Result<()> {
        match request {
            Request::Stdin(_) if self.input_ended || self.child.streams[STDIN].is_none() => {}
            Request::Stdin(bytes) if self.input.len() + bytes.len() <= STDIN_WINDOW => self.input.extend(bytes),
            Request::CloseStdin => {
                if self.child.has_terminal && !self.input_ended {
                    self.input.push_back(CTRL_D);
                }
                self.input_ended = true;
            }
            Request::Signal(signal) => self.signal(signal.into()),
            Request::Resize(rows, columns) => {
                if let Some(terminal) = self.child.streams[STDOUT].as_ref().filter(|_| self.child.has_terminal) {
                    spawn::resize(terminal, rows, columns)?;
                }
            }
            _ => return Err(io::Error::other("a request out of place, or stdin beyond its window")),
        }
        Ok(())
    }

    fn signal(&self, signal: i32) {
        #[allow(unsafe_code)]
        // SAFETY: no memory is involved. The child has not been reaped, so its id is still that of its group.
        unsafe {
            libc::kill(-self.child.pid.as_raw_pid(), signal)
        };
    }

    fn write_input(&mut self) {
        let Some(stdin) = &self.child.streams[STDIN] else { return };
        if !self.input.is_empty() {
            match rustix::io::write(stdin, self.input.as_slices().0) {
                Ok(taken) => {
                    self.input.drain(..taken);
                    // The host has no use for credit after the end, and never sent the Ctrl-D.
                    self.credit += if self.input_ended { 0 } else { taken };
                }
                // A terminal that nothing has open polls as ready, but takes no more.
                Err(Errno::AGAIN) if !self.child.has_terminal || self.child.streams[STDOUT].is_some() => {}
                Err(_) => {
                    self.input.clear();
                    self.input_ended = true;
                    self.unsent.extend(Reply::StdinClosed.encode());
                }
            }
        }
        if self.input_ended && self.input.is_empty() && !self.child.has_terminal {
            self.child.streams[STDIN] = None;
        }
    }

    /// Queues what `stream` has to give, and says whether there was any.
    fn read_output(&mut self, stream: usize) -> bool {
        let Some(fd) = &self.child.streams[stream] else { return false };
        self.buffer.clear();
        match rustix::io::read(fd, rustix::buffer::spare_capacity(&mut self.buffer)) {
            Ok(1..) => {
                let reply = if stream == STDOUT { Reply::Stdout(&self.buffer) } else { Reply::Stderr(&self.buffer) };
                self.unsent.extend(reply.encode());
            }
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => self.child.streams[stream] = None,
        }
        !self.buffer.is_empty()
    }

    fn send(&mut self, host: &File) -> io::Result<()> {
        if self.unsent.is_empty() && self.credit > 0 {
            self.unsent = Reply::Credit(std::mem::take(&mut self.credit)).encode();
        }
        if !self.unsent.is_empty() {
            match rustix::net::send(host, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// Waits until one of the descriptors is ready, and says which are.
fn wait<const N: usize>(watched: [Option<(BorrowedFd<'_>, PollFlags)>; N]) -> io::Result<[bool; N]> {
    let mut fds: Vec<_> = watched.iter().flatten().map(|(fd, flags)| PollFd::from_borrowed_fd(*fd, *flags)).collect();
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
    Ok(watched.map(|entry| entry.is_some() && ready.next() == Some(true)))
}
