//! Inside the lab: runs one command and relays its input, output, signals and exit.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal, kill_process_group};
use rustix::pty::OpenptFlags;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::machine::FILE_VALIDITY;
use crate::wire::{CHUNK, Frame, Kind, Sender, Start};
use crate::{KVM_GROUP, SCRATCH};

/// The most that a pipe holds. Output beyond it, after the command's exit, is from a process that it left behind.
const MAX_BUFFERED: usize = 1 << 20;

/// Variables that name the host's sockets, which the lab cannot reach.
const HOST_ONLY: [&str; 3] = ["DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR"];

/// The agent's ends of a command's streams.
struct Streams {
    stdin: File,
    /// Stdout and stderr. A terminal carries both as the first.
    outputs: [Option<File>; 2],
    terminal: Option<File>,
}

/// What the thread that reads from the caller shares with the one that writes to it.
struct Shared {
    caller: Sender<UnixStream>,
    unread: [AtomicBool; 2],
    exited: AtomicBool,
}

/// Returns the socket on which a new job awaits its caller.
pub(crate) fn start() -> io::Result<OwnedFd> {
    let (near, far) = UnixStream::pair()?;
    thread::spawn(move || serve(far));
    Ok(near.into())
}

fn serve(socket: UnixStream) -> io::Result<()> {
    let start: Start = Frame::read(&socket)?.json()?;
    // Outwait all that the lab knew of host files before this call, so that a rebuilt program is the one that runs.
    thread::sleep(FILE_VALIDITY + Duration::from_millis(10));
    let caller = Sender::new(socket.try_clone()?);
    let (mut child, Streams { stdin, outputs, terminal }) = match spawn(&start) {
        Ok(spawned) => spawned,
        Err(cause) => {
            let (code, line) = explain(&start, &cause);
            caller.send(Kind::Output, 2, line.as_bytes())?;
            return caller.send(Kind::Exit, code, &[]);
        }
    };
    let group = Pid::from_child(&child);
    let shared = Arc::new(Shared { caller, unread: Default::default(), exited: false.into() });
    let listener = Arc::clone(&shared);
    thread::spawn(move || obey(&socket, &listener, group, stdin, terminal));

    let relayed = relay(group, outputs, &shared);
    let status = child.wait()?;
    shared.exited.store(true, Ordering::Relaxed);
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
    relayed.and_then(|()| shared.caller.send(Kind::Exit, code as u32, &[]))
}

/// The shell's exit code for a command that did not start, and the line that says why.
fn explain(start: &Start, cause: &io::Error) -> (u32, String) {
    let (code, why) = match cause.kind() {
        _ if !start.cwd.is_dir() => (125, format!("the lab does not see the folder {:?}", start.cwd)),
        io::ErrorKind::NotFound => (127, "command not found".into()),
        _ => (126, cause.to_string()),
    };
    let newline = if start.terminal.is_some() && start.stderr_is_terminal { "\r\n" } else { "\n" };
    (code, format!("skep: cannot run {:?} in the lab: {why}{newline}", start.program))
}

fn spawn(start: &Start) -> io::Result<(Child, Streams)> {
    let mut command = Command::new(&start.program);
    command.args(&start.args).current_dir(&start.cwd).env_clear();
    command.envs(start.env.iter().filter(|(name, _)| !HOST_ONLY.iter().any(|own| name == own)).cloned());
    command.env("SKEP_LAB", "1").env("TMPDIR", SCRATCH);

    let (uid, gid) = (Uid::from_raw(start.uid), Gid::from_raw(start.gid));
    // Opening /dev/stdout takes the right to open the pipe itself.
    let give = |end: OwnedFd| rustix::fs::fchown(&end, Some(uid), Some(gid)).map(|()| end);
    let output = || io::pipe().and_then(|(ours, theirs)| Ok((Some(OwnedFd::from(ours).into()), give(theirs.into())?)));
    let (stderr, stderr_end) = output()?;
    command.stderr(stderr_end);
    let streams = if let Some(size) = start.terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = File::from(rustix::pty::openpt(flags)?);
        rustix::pty::unlockpt(&terminal)?;
        resize(&terminal, size);
        let end = give(rustix::pty::ioctl_tiocgptpeer(&terminal, flags)?)?;
        command.stdin(end.try_clone()?).stdout(end.try_clone()?);
        if start.stderr_is_terminal {
            command.stderr(end);
        }
        Streams {
            stdin: terminal.try_clone()?,
            outputs: [Some(terminal.try_clone()?), stderr],
            terminal: Some(terminal),
        }
    } else {
        let ((stdin_end, stdin), (stdout, stdout_end)) = (io::pipe()?, output()?);
        command.stdin(give(stdin_end.into())?).stdout(stdout_end);
        Streams { stdin: OwnedFd::from(stdin).into(), outputs: [stdout, stderr], terminal: None }
    };

    #[allow(unsafe_code)]
    // SAFETY: the closure makes plain system calls and allocates nothing.
    unsafe {
        command.pre_exec(become_caller(start))
    };
    Ok((command.spawn()?, streams))
}

/// What the child does before it executes the command: it takes on all that the caller's own child would inherit.
fn become_caller(start: &Start) -> impl FnMut() -> io::Result<()> + use<> {
    let (uid, gid) = (Uid::from_raw(start.uid), Gid::from_raw(start.gid));
    let groups: Vec<_> = start.groups.iter().chain(&[KVM_GROUP]).map(|&group| Gid::from_raw(group)).collect();
    let (umask, (current, maximum), has_terminal) = (start.umask, start.open_files, start.terminal.is_some());
    move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        let oom_score = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(oom_score, b"0")?;
        rustix::process::umask(Mode::from_raw_mode(umask));
        // The host's limit may be above what the lab's kernel allows.
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Does as the caller says until it leaves. A command does not outlive its caller.
fn obey(socket: &UnixStream, shared: &Arc<Shared>, group: Pid, mut stdin: File, terminal: Option<File>) {
    // A command that does not read must still get its signals.
    let (input, chunks) = mpsc::channel::<Vec<u8>>();
    let feeder = Arc::clone(shared);
    thread::spawn(move || {
        for chunk in chunks.iter().take_while(|chunk| !chunk.is_empty()) {
            stdin.write_all(&chunk)?;
            feeder.caller.send(Kind::Ack, 0, &[])?;
        }
        io::Result::Ok(())
    });
    let signal = |signal: Option<Signal>| {
        if let Some(signal) = signal.filter(|_| !shared.exited.load(Ordering::Relaxed)) {
            let _ = kill_process_group(group, signal);
        }
    };
    while let Ok(Frame { kind, number, payload }) = Frame::read(socket) {
        match kind {
            Kind::Stdin => drop(input.send(payload)),
            Kind::Signal => signal(Signal::from_named_raw(number as i32)),
            Kind::Resize => terminal.iter().for_each(|terminal| resize(terminal, number)),
            Kind::Unread => shared.unread[usize::from(number == 2)].store(true, Ordering::Relaxed),
            _ => {}
        }
    }
    signal(Some(Signal::KILL));
}

/// Sends output until the command has exited and what it wrote is drained.
fn relay(command: Pid, mut outputs: [Option<File>; 2], shared: &Shared) -> io::Result<()> {
    let exit = rustix::process::pidfd_open(command, PidfdFlags::empty())?;
    let (mut chunk, mut exited, mut after_exit) = (vec![0; CHUNK], false, [0; 2]);
    loop {
        let open: Vec<_> = (0..2).filter_map(|index| Some((index, outputs[index].as_ref()?))).collect();
        let mut polled: Vec<_> = open.iter().map(|(_, output)| PollFd::new(output, PollFlags::IN)).collect();
        polled.push(PollFd::new(&exit, PollFlags::IN));
        poll(&mut polled, exited.then_some(&Timespec::default()))?;
        let is_ready = |polled: &PollFd| !polled.revents().is_empty();
        let ready: Vec<_> = open.iter().zip(&polled).filter(|pair| is_ready(pair.1)).map(|pair| pair.0.0).collect();
        if exited && ready.is_empty() {
            return Ok(());
        }
        exited = polled.last().is_some_and(is_ready);
        for index in ready {
            let length = outputs[index].as_ref().and_then(|mut output| output.read(&mut chunk).ok()).unwrap_or(0);
            if length == 0 || after_exit[index] >= MAX_BUFFERED || shared.unread[index].load(Ordering::Relaxed) {
                outputs[index] = None;
                continue;
            }
            shared.caller.send(Kind::Output, index as u32 + 1, &chunk[..length])?;
            after_exit[index] += if exited { length } else { 0 };
        }
    }
}

fn resize(terminal: &File, size: u32) {
    let _ = tcsetwinsize(
        terminal,
        Winsize { ws_row: (size >> 16) as u16, ws_col: size as u16, ws_xpixel: 0, ws_ypixel: 0 },
    );
}
