//! The caller's end of a job: ties it to this process's streams, terminal and signals.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Resource, getegid, geteuid, getgroups, getpgrp, getrlimit};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::Job;
use crate::mux::send_windowed;
use crate::wire::{Frame, Kind, Sender, Start};

/// Runs `job` over `socket`. Returns its exit code, or `None` if the lab went away first.
pub(crate) fn run(socket: &UnixStream, job: &Job) -> io::Result<Option<u8>> {
    // Reading its terminal would stop a process in the background.
    let in_background = tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp());
    let on_terminal = isatty(stdin()) && isatty(stdout()) && !in_background;
    let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGWINCH])?;
    let sender = &Sender::new(socket);
    sender.send_json(Kind::Start, 0, &describe(job, on_terminal)?)?;
    let _raw = on_terminal.then(RawMode::enter).transpose()?;

    let (acks, acked) = mpsc::channel();
    let forwarding = signals.handle();
    thread::scope(|scope| {
        scope.spawn(move || {
            signals.forever().try_for_each(|signal| match signal {
                SIGWINCH => sender.send(Kind::Resize, terminal_size(), &[]),
                _ => sender.send(Kind::Signal, signal as u32, &[]),
            })
        });
        scope.spawn(move || {
            let read = |chunk: &mut [u8]| if in_background { 0 } else { read_input(chunk, socket) };
            send_windowed(read, |chunk| sender.send(Kind::Stdin, 0, chunk), &acked);
        });
        let outcome = receive(socket, sender, acks);
        forwarding.close();
        let _ = socket.shutdown(Shutdown::Both);
        outcome
    })
}

fn describe(job: &Job, on_terminal: bool) -> io::Result<Start> {
    // The umask system call cannot read without writing.
    let status = std::fs::read_to_string("/proc/self/status")?;
    let umask = status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
    let open_files = getrlimit(Resource::Nofile);
    Ok(Start {
        program: job.program.clone(),
        args: job.args.clone(),
        env: job.env.clone().into_iter().collect(),
        cwd: std::env::current_dir()?,
        uid: geteuid().as_raw(),
        gid: getegid().as_raw(),
        groups: getgroups()?.into_iter().map(|group| group.as_raw()).collect(),
        umask: umask.unwrap_or(0o022),
        open_files: (open_files.current, open_files.maximum),
        terminal: on_terminal.then(terminal_size),
        stderr_is_terminal: isatty(stderr()),
    })
}

fn receive(socket: &UnixStream, sender: &Sender<&UnixStream>, acks: mpsc::Sender<()>) -> io::Result<Option<u8>> {
    let mut frames = BufReader::with_capacity(1 << 16, socket);
    while let Ok(Frame { kind, number, payload }) = Frame::read(&mut frames) {
        match kind {
            Kind::Output => match write_all(if number == 1 { stdout() } else { stderr() }, &payload) {
                // The job then gets its own SIGPIPE.
                Err(Errno::PIPE) => drop(sender.send(Kind::Unread, number, &[])),
                written => written?,
            },
            Kind::Ack => drop(acks.send(())),
            Kind::Exit => return Ok(Some(number as u8)),
            _ => {}
        }
    }
    Ok(None)
}

/// Reads stdin, or gives nothing once it fails or `socket` is shut down.
fn read_input(chunk: &mut [u8], socket: &UnixStream) -> usize {
    loop {
        let mut polled = [(stdin(), PollFlags::IN), (socket.as_fd(), PollFlags::empty())]
            .map(|(file, events)| PollFd::from_borrowed_fd(file, events));
        let read = poll(&mut polled, None).and_then(|_| match polled[1].revents().is_empty() {
            true => rustix::io::read(stdin(), &mut *chunk),
            false => Ok(0),
        });
        if !matches!(read, Err(Errno::INTR | Errno::AGAIN)) {
            return read.unwrap_or(0);
        }
    }
}

/// Unlike the standard library's, this buffers nothing, and copes with a stream that a parent made non-blocking.
fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&to, PollFlags::OUT)], None)),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

fn terminal_size() -> u32 {
    tcgetwinsize(stdout()).map_or(0, |size| u32::from(size.ws_row) << 16 | u32::from(size.ws_col))
}

/// While this lives, each key goes to the job's terminal as it is typed.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
