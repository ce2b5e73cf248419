//! A started command: one loop moves its three streams, so that none can block another.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::group::Group;
use crate::{Command, Error, Output};

/// How much of the end of stderr is kept: some screens of a compiler's errors.
pub const TAIL_LIMIT: usize = 16 << 10;

/// The longest line that [`Command::run_lines`] hands over whole: more than any linker's command line.
pub const LINE_LIMIT: usize = 64 << 10;

/// What a pipe holds by default.
const CHUNK: usize = 64 << 10;

/// A started command. Writes go to its stdin and reads come from its stdout; dropping it kills its process group.
///
/// After a read or write has failed, [`finish`](Self::finish) gives the cause.
pub struct Running {
    program: String,
    command: Command,
    group: Group,
    started: Instant,
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    unsent: VecDeque<u8>,
    close_when_sent: bool,
    unread: VecDeque<u8>,
    tail: Vec<u8>,
    end: Option<Result<ExitStatus, Error>>,
}

impl Running {
    pub(crate) fn new(program: String, mut command: Command, group: Group, pipes: [Option<File>; 3]) -> Self {
        let [stdin, stdout, stderr] = pipes;
        let input = command.stdin.take();
        Self {
            program,
            command,
            group,
            started: Instant::now(),
            stdin,
            stdout,
            stderr,
            close_when_sent: input.is_some(),
            unsent: input.unwrap_or_default().into(),
            unread: VecDeque::new(),
            tail: Vec::new(),
            end: None,
        }
    }

    /// Ends its input, after what has been written so far.
    pub fn close_stdin(&mut self) {
        self.close_when_sent = true;
    }

    /// Ends its input and waits for it to exit, whatever the status.
    pub fn finish(mut self) -> Result<Output, Error> {
        self.close_stdin();
        loop {
            if let Some(end) = self.end.take() {
                return Ok(Output {
                    status: end?,
                    stderr: self.tail(),
                    stdout: self.unread.into(),
                    program: self.program,
                });
            }
            self.step();
        }
    }

    /// `bytes` as text that is safe to log and to show on a terminal.
    pub(crate) fn printable(&self, bytes: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        for secret in &self.command.secrets {
            text = text.replace(secret, "[secret]");
        }
        let lines = text.trim_end().replace("\r\n", "\n").replace('\r', "\n");
        lines.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "?")
    }

    /// Secrets are blanked before the cut, which could otherwise leave the end of one.
    fn tail(&self) -> String {
        let text = self.printable(&self.tail);
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_LIMIT))..].to_owned()
    }

    /// Waits for the next thing to happen, and records the command's end if that was it.
    fn step(&mut self) {
        self.end = self.advance().transpose();
        if let Some(Err(_)) = self.end {
            self.group.terminate();
            let _ = self.group.reap();
        }
    }

    fn advance(&mut self) -> Result<Option<ExitStatus>, Error> {
        let (after, limit) = (self.command.timeout, self.command.stdout_limit);
        let left = after.saturating_sub(self.started.elapsed());
        let status = self.pump(left).map_err(|cause| Error::Io { program: self.program.clone(), cause })?;
        if self.unread.len() > limit {
            return Err(Error::TooMuchOutput { program: self.program.clone(), limit });
        }
        if status.is_none() && left.is_zero() {
            return Err(Error::TimedOut { program: self.program.clone(), after, tail: self.tail() });
        }
        Ok(status)
    }

    fn pump(&mut self, patience: Duration) -> io::Result<Option<ExitStatus>> {
        if self.close_when_sent && self.unsent.is_empty() {
            self.stdin = None;
        }
        let mut watched = vec![PollFd::new(&self.group.exited, PollFlags::IN)];
        watched.extend(self.stdout.iter().chain(&self.stderr).map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        watched.extend(self.stdin.iter().filter(|_| !self.unsent.is_empty()).map(|p| PollFd::new(p, PollFlags::OUT)));
        match poll(&mut watched, Timespec::try_from(patience).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let exited = !watched[0].revents().is_empty();
        self.send();
        // The leader's exit ends the command once the pipes are empty. Their end of file may never come, since a
        // daemon that it started can hold them open.
        let status = if exited { Some(self.group.reap()?) } else { None };
        let received = self.receive()?;
        Ok(status.filter(|_| !received))
    }

    fn send(&mut self) {
        let Some(pipe) = self.stdin.as_mut().filter(|_| !self.unsent.is_empty()) else { return };
        match pipe.write(self.unsent.as_slices().0) {
            Ok(length) => drop(self.unsent.drain(..length)),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            // The command wants no more input; its exit status says whether that is a failure.
            Err(_) => (self.stdin, self.unsent) = (None, VecDeque::new()),
        }
    }

    /// Returns whether anything came.
    fn receive(&mut self) -> io::Result<bool> {
        let mut buffer = [0; CHUNK];
        let out = read_ready(&mut self.stdout, &mut buffer)?;
        self.unread.extend(&buffer[..out]);
        if self.command.merge_stderr {
            self.tail.extend(&buffer[..out]);
        }
        let err = read_ready(&mut self.stderr, &mut buffer)?;
        self.tail.extend(&buffer[..err]);
        self.tail.drain(..self.tail.len().saturating_sub(2 * TAIL_LIMIT));
        Ok(out + err > 0)
    }
}

/// Reads what is there now, and closes the pipe at its end.
fn read_ready(pipe: &mut Option<File>, buffer: &mut [u8]) -> io::Result<usize> {
    match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(buffer)) {
        Ok(0) => *pipe = None,
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
        other => return other,
    }
    Ok(0)
}

impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.end.is_none() {
            self.step();
        }
        match &self.end {
            Some(Err(cause)) => Err(io::Error::other(cause.to_string())),
            _ => self.unread.read(buffer),
        }
    }
}

impl Write for Running {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() >= CHUNK {
            self.flush()?;
        }
        if self.close_when_sent || self.stdin.is_none() || self.end.is_some() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.unsent.write(&bytes[..bytes.len().min(CHUNK)])
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() && self.end.is_none() {
            self.step();
        }
        if self.unsent.is_empty() { Ok(()) } else { Err(ErrorKind::BrokenPipe.into()) }
    }
}
