//! Starts one command: in the agent's cgroup and confinement, in a session of its own, on pipes or a terminal.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::PoisonError;

use rustix::fs::{Access, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use skep_guest::Outcome;
use skep_guest::init::Context;
use skep_guest::protocol::Exec;

use crate::Agent;
use crate::confinement::Confinement;

pub enum Launch {
    Running(Child),
    NotRun(Outcome),
}

pub struct Child {
    /// Also the id of its process group.
    pub pid: Pid,
    pub pidfd: OwnedFd,
    /// Our ends of its stdin, stdout and stderr, which never block. A terminal is the first two.
    pub streams: [Option<OwnedFd>; 3],
    pub has_terminal: bool,
}

/// The step at which a child gave up, sent to agentd with the error's number.
const CONFINE: u8 = 0;
const ENTER_FOLDER: u8 = 1;
const EXECUTE: u8 = 2;
/// Executing was denied, though the file's mode allows it.
const REFUSED: u8 = 3;

pub fn spawn(agent: &Agent, command: &Exec) -> io::Result<Launch> {
    let plan = Plan::new(agent, command)?;
    let (streams, child_streams) =
        command.terminal.map_or_else(pipes, terminal).context("make the command's streams")?;
    let (mut failure, report) = io::pipe()?;

    let stopped = agent.stopped.read().unwrap_or_else(PoisonError::into_inner);
    if *stopped {
        return Err(io::Error::other("the guest is stopping"));
    }
    let confinement = agent.confinement.as_ref();
    confinement.map_or(Ok(()), Confinement::before_fork).context("enter the agent's PID namespace")?;
    // SAFETY: the child makes system calls only, on data that was prepared above, and ends in `execve` or `_exit`.
    let (pid, pidfd) = match unsafe { fork(0, Some(agent.limits.cgroup())) } {
        Ok(Some(child)) => child,
        Ok(None) => {
            let (step, error) = plan.execute(confinement, &child_streams);
            let _ = rustix::io::write(&report, &[step, error.raw_os_error() as u8]);
            // SAFETY: ends the child without running anything of its parent's.
            unsafe { libc::_exit(126) }
        }
        Err(Errno::AGAIN) => return Ok(Launch::NotRun(Outcome::ProcessLimit { code: 126 })),
        Err(error) => return Err(error).context("start a process"),
    };
    drop((stopped, report, child_streams));

    let mut message = [0; 2];
    if failure.read_exact(&mut message).is_err() {
        return Ok(Launch::Running(Child { pid, pidfd, streams, has_terminal: plan.has_terminal }));
    }
    rustix::process::waitpid(Some(pid), WaitOptions::empty())?;
    match (message[0], Errno::from_raw_os_error(message[1].into())) {
        (REFUSED, _) if confinement.is_some_and(Confinement::has_allow_list) => Ok(Outcome::Refused),
        (EXECUTE, Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP) => Ok(Outcome::NotFound),
        (EXECUTE, error @ (Errno::TOOBIG | Errno::NOMEM | Errno::IO)) => Err(error).context("execute the command"),
        (EXECUTE | REFUSED, _) => Ok(Outcome::NotExecutable),
        (ENTER_FOLDER, error) => Err(error).context(format_args!("enter the folder {}", command.cwd.display())),
        (_, error) => Err(error).context("confine the command"),
    }
    .map(Launch::NotRun)
}

/// All that the child needs, built before the fork because the child may not allocate.
struct Plan {
    /// Where the program may be, in order.
    candidates: Vec<CString>,
    argv: Strings,
    environment: Strings,
    cwd: CString,
    has_terminal: bool,
}

/// A null-terminated array of C strings.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let owned = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(), _owned: owned })
    }
}

impl Plan {
    fn new(agent: &Agent, command: &Exec) -> io::Result<Self> {
        let defaults = agent.environment.iter().copied().chain(command.terminal.map(|_| ("TERM", "xterm-256color")));
        let mut variables: BTreeMap<&[u8], &[u8]> = BTreeMap::new();
        variables.extend(defaults.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        variables.extend(command.env.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));

        let program = command.argv.first().map_or(&b""[..], |program| program.as_bytes());
        let search = if program.is_empty() || program.contains(&b'/') { b"" } else { variables[&b"PATH"[..]] };
        let candidates = search.split(|byte| *byte == b':').map(|folder| {
            CString::new(Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(program)).as_os_str().as_bytes())
        });
        Ok(Self {
            candidates: candidates.collect::<Result<_, _>>()?,
            argv: Strings::new(command.argv.iter().map(|arg| arg.as_bytes().to_vec()))?,
            environment: Strings::new(variables.iter().map(|(name, value)| [name, &b"="[..], value].concat()))?,
            cwd: CString::new(command.cwd.as_bytes())?,
            has_terminal: command.terminal.is_some(),
        })
    }

    /// Runs in the child, and returns only to say why it failed.
    fn execute(&self, confinement: Option<&Confinement>, streams: &[OwnedFd; 3]) -> (u8, Errno) {
        if let Err(error) = self.attach(streams).and_then(|()| confinement.map_or(Ok(()), Confinement::enter)) {
            return (CONFINE, error);
        }
        // Until `execve`, /proc/self/fd leads to agentd's descriptors, and the agent may have left a symlink to there.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let folder = rustix::fs::openat2(CWD, &*self.cwd, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS);
        if let Err(error) = folder.and_then(rustix::process::fchdir) {
            return (ENTER_FOLDER, error);
        }
        let mut failure = (EXECUTE, Errno::NOENT);
        for path in &self.candidates {
            // SAFETY: all three are null-terminated, and live through the call.
            unsafe { libc::execve(path.as_ptr(), self.argv.pointers.as_ptr(), self.environment.pointers.as_ptr()) };
            match last_error() {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => {
                    let is_file = rustix::fs::stat(&**path).is_ok_and(|s| s.st_mode & libc::S_IFMT == libc::S_IFREG);
                    let runnable = is_file && rustix::fs::access(&**path, Access::EXEC_OK).is_ok();
                    failure = (if runnable { REFUSED } else { failure.0 }, Errno::ACCESS);
                }
                error => return (EXECUTE, error),
            }
        }
        failure
    }

    fn attach(&self, [stdin, stdout, stderr]: &[OwnedFd; 3]) -> Result<(), Errno> {
        // SAFETY: no handler is involved. Rust ignores this signal, and a new program would inherit that.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        rustix::process::setsid()?;
        if self.has_terminal {
            rustix::process::ioctl_tiocsctty(stdin)?;
        }
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)
    }
}

/// Our ends and the child's.
type Streams = ([Option<OwnedFd>; 3], [OwnedFd; 3]);

fn pipes() -> io::Result<Streams> {
    let [stdin, stdout, stderr] = [io::pipe()?, io::pipe()?, io::pipe()?];
    let ours: [OwnedFd; 3] = [stdin.1.into(), stdout.0.into(), stderr.0.into()];
    ours.iter().try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
    Ok((ours.map(Some), [stdin.0.into(), stdout.1.into(), stderr.1.into()]))
}

fn terminal((rows, columns): (u16, u16)) -> io::Result<Streams> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let ours = rustix::fs::open("/dev/pts/ptmx", flags, Mode::empty())?;
    pty::unlockpt(&ours)?;
    resize(&ours, rows, columns)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    Ok(([Some(ours.try_clone()?), Some(ours), None], [theirs.try_clone()?, theirs.try_clone()?, theirs]))
}

pub fn resize(terminal: &OwnedFd, rows: u16, columns: u16) -> Result<(), Errno> {
    tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
}

/// Forks into new `namespaces`, and straight into `cgroup`: moving a process there later waits milliseconds for the
/// kernel's other CPUs. Returns the child's id and pidfd in the parent, and `None` in the child.
///
/// # Safety
/// Where there are other threads, the child may make system calls only.
pub unsafe fn fork(namespaces: libc::c_int, cgroup: Option<BorrowedFd<'_>>) -> Result<Option<(Pid, OwnedFd)>, Errno> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let mut pidfd: libc::c_int = -1;
    // SAFETY: zero is a valid value for each field, and `pidfd` outlives the call that fills it with a new descriptor.
    unsafe {
        let arguments = libc::clone_args {
            flags: (namespaces | libc::CLONE_PIDFD) as u64 | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
            pidfd: (&raw mut pidfd) as u64,
            exit_signal: libc::SIGCHLD as u64,
            cgroup: cgroup.map_or(0, |cgroup| cgroup.as_raw_fd() as u64),
            ..std::mem::zeroed()
        };
        let pid = syscall_result(libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments)))?;
        Ok(Pid::from_raw(pid as i32).map(|pid| (pid, OwnedFd::from_raw_fd(pidfd))))
    }
}

/// The result of `libc::syscall`, with an error that needs no allocation.
pub fn syscall_result(result: libc::c_long) -> Result<libc::c_long, Errno> {
    if result == -1 { Err(last_error()) } else { Ok(result) }
}

fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
