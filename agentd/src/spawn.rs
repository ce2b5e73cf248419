//! Starts one command: in the agent's cgroup and confinement, in a session of its own, on pipes or
//! a terminal.
//!
//! agentd has many threads, so the child may not allocate between the fork and `execve`. All that
//! it needs is prepared first, as a [`Plan`].
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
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
use skep_guest::init::external::is_external;
use skep_guest::init::native::is_native;
use skep_guest::init::trust::JAVA_OPTIONS;
use skep_guest::init::{Account, Context};
use skep_guest::protocol::Exec;

use crate::agent::Agent;
use crate::confinement::Confinement;
use crate::limits::Limits;
use crate::sys::{Forked, fork, last_error};
use crate::user;

/// What came of trying to start a command.
pub enum Launch {
    Running(Child),
    /// The program never ran, for a reason that the host is told as an outcome.
    NotRun(Outcome),
}

/// A command that has started.
pub struct Child {
    /// Also the id of its process group.
    pub pid: Pid,
    /// Becomes readable when it exits.
    pub pidfd: OwnedFd,
    /// Our ends of its stdin, stdout and stderr, which never block. A terminal takes the first two
    /// places, and leaves the third empty.
    pub streams: [Option<OwnedFd>; 3],
    pub has_terminal: bool,
}

/// Starts `command`, and waits until its program runs or has failed to.
pub fn spawn(agent: &Agent, command: &Exec) -> io::Result<Launch> {
    let plan = Plan::new(agent, command)?;
    let streams = match command.terminal {
        Some((rows, columns)) => Streams::terminal(rows, columns),
        None => Streams::pipes(),
    };
    let Streams { ours, theirs } = streams.context("make the command's streams")?;
    user::own_streams(&agent.account, &theirs).context("hand over the command's streams")?;
    // A child that fails says why on this pipe. A successful `execve` closes it unwritten.
    let (mut failure_reader, failure_writer) = io::pipe()?;

    let stopped = agent.stopped.read().unwrap_or_else(PoisonError::into_inner);
    if *stopped {
        return Err(io::Error::other("the guest is stopping"));
    }
    let confinement = agent.confinement.as_ref();
    if let Some(confinement) = confinement {
        confinement
            .before_fork()
            .context("enter the agent's PID namespace")?;
    }
    let cgroup = agent.limits.as_ref().map(Limits::cgroup);
    // SAFETY: the child only makes system calls, on data that was prepared above, and ends in
    // `execve` or `_exit`.
    let (pid, pidfd) = match unsafe { fork(0, cgroup) } {
        Ok(Forked::Parent { pid, pidfd }) => (pid, pidfd),
        Ok(Forked::Child) => {
            let failure = plan.execute(confinement, &agent.account, &theirs);
            let _ = rustix::io::write(&failure_writer, &failure.to_bytes());
            // SAFETY: ends the child without running anything of its parent's.
            unsafe { libc::_exit(126) }
        }
        Err(Errno::AGAIN) => return Ok(Launch::NotRun(Outcome::ProcessLimit { code: 126 })),
        Err(error) => return Err(error).context("start a process"),
    };
    drop(stopped);
    drop(failure_writer);
    drop(theirs);

    let mut message = [0; 2];
    if failure_reader.read_exact(&mut message).is_err() {
        return Ok(Launch::Running(Child {
            pid,
            pidfd,
            streams: ours,
            has_terminal: plan.has_terminal,
        }));
    }
    rustix::process::waitpid(Some(pid), WaitOptions::empty())?;
    let outcome = Failure::from_bytes(message).outcome(command, confinement)?;
    Ok(Launch::NotRun(outcome))
}

/// Why a child gave up before its program ran.
struct Failure {
    step: Step,
    error: Errno,
}

/// The step at which a child gave up.
#[derive(Clone, Copy)]
enum Step {
    Confine = 0,
    EnterFolder = 1,
    Execute = 2,
    /// Executing was denied, though the file's mode allows it.
    Refused = 3,
}

impl Failure {
    fn at(step: Step, error: Errno) -> Self {
        Self { step, error }
    }

    fn to_bytes(&self) -> [u8; 2] {
        [self.step as u8, self.error.raw_os_error() as u8]
    }

    fn from_bytes([step, error]: [u8; 2]) -> Self {
        let step = match step {
            1 => Step::EnterFolder,
            2 => Step::Execute,
            3 => Step::Refused,
            _ => Step::Confine,
        };
        Self::at(step, Errno::from_raw_os_error(error.into()))
    }

    /// A fault of the program is an outcome, as in a shell. Anything else is an error.
    fn outcome(self, command: &Exec, confinement: Option<&Confinement>) -> io::Result<Outcome> {
        let has_allow_list = confinement.is_some_and(Confinement::has_allow_list);
        match self.step {
            Step::Refused if has_allow_list => Ok(Outcome::Refused),
            Step::Refused => Ok(Outcome::NotExecutable),
            Step::Execute => match self.error {
                Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP => {
                    Ok(Outcome::NotFound)
                }
                Errno::TOOBIG | Errno::NOMEM | Errno::IO => {
                    Err(self.error).context("execute the command")
                }
                _ => Ok(Outcome::NotExecutable),
            },
            Step::EnterFolder => {
                Err(self.error).context(format_args!("enter the folder {}", command.cwd.display()))
            }
            Step::Confine => Err(self.error).context("confine the command"),
        }
    }
}

/// All that the child needs, built before the fork because the child may not allocate.
struct Plan {
    /// The paths where the program may be, in the order to try them.
    candidates: Vec<CString>,
    argv: CStringArray,
    environment: CStringArray,
    cwd: CString,
    has_terminal: bool,
}

/// A null-terminated array of C strings, as `execve` takes them.
struct CStringArray {
    pointers: Vec<*const c_char>,
    /// Keeps alive what `pointers` point to.
    _owned: Vec<CString>,
}

impl CStringArray {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let owned = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned
            .iter()
            .map(|string| string.as_ptr())
            .chain([ptr::null()])
            .collect();
        Ok(Self {
            pointers,
            _owned: owned,
        })
    }
}

impl Plan {
    fn new(agent: &Agent, command: &Exec) -> io::Result<Self> {
        // A later value replaces an earlier one, so the host's variables win.
        let mut variables: BTreeMap<&[u8], &[u8]> = BTreeMap::new();
        for (name, value) in &agent.environment {
            variables.insert(name.as_bytes(), value.as_bytes());
        }
        if command.terminal.is_some() {
            variables.insert(b"TERM", b"xterm-256color");
        }
        let java_trust = variables.get(JAVA_OPTIONS.as_bytes()).copied();
        for (name, value) in &command.env {
            variables.insert(name.as_bytes(), value.as_bytes());
        }
        // The host's options for Java, such as a heap's size, add to the guest's.
        let java_options;
        if let Some(trust) = java_trust
            && let Some(options) = variables.get_mut(JAVA_OPTIONS.as_bytes())
            && *options != trust
        {
            java_options = [trust, b" ", options].concat();
            *options = &java_options;
        }

        let program: &[u8] = match command.argv.first() {
            Some(program) => program.as_bytes(),
            None => b"",
        };
        // An empty search path gives one candidate: the program's own name.
        let search_path = if program.is_empty() || program.contains(&b'/') {
            b""
        } else {
            variables[&b"PATH"[..]]
        };
        let mut candidates = Vec::new();
        for folder in search_path.split(|byte| *byte == b':') {
            let path = Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(program));
            candidates.push(CString::new(path.as_os_str().as_bytes())?);
        }

        let arguments = command.argv.iter().map(|arg| arg.as_bytes().to_vec());
        let assignments = variables
            .iter()
            .map(|(name, value)| [name, &b"="[..], value].concat());
        Ok(Self {
            candidates,
            argv: CStringArray::new(arguments)?,
            environment: CStringArray::new(assignments)?,
            cwd: CString::new(command.cwd.as_bytes())?,
            has_terminal: command.terminal.is_some(),
        })
    }

    /// Runs in the child, and returns only to say why it failed.
    fn execute(
        &self,
        confinement: Option<&Confinement>,
        account: &Account,
        streams: &[OwnedFd; 3],
    ) -> Failure {
        if let Err(error) = self.start_session(streams) {
            return Failure::at(Step::Confine, error);
        }
        if let Some(confinement) = confinement
            && let Err(error) = confinement.enter()
        {
            return Failure::at(Step::Confine, error);
        }
        if let Err(error) = account.assume() {
            return Failure::at(Step::Confine, error);
        }
        if let Err(error) = self.enter_folder() {
            return Failure::at(Step::EnterFolder, error);
        }
        self.execute_first_candidate()
    }

    /// Sheds what the child inherited from agentd, and gives it its own session and streams.
    fn start_session(&self, [stdin, stdout, stderr]: &[OwnedFd; 3]) -> Result<(), Errno> {
        // Rust ignores `SIGPIPE`, and a new program would inherit that.
        // SAFETY: no handler is involved.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };

        // agentd is spared when memory runs out, and a command must not inherit that. The file is
        // missing only if a command with the controls off has taken /proc away. In a native guest
        // nothing is spared.
        if !is_native()
            && let Ok(adjustment) =
                rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())
        {
            rustix::io::write(adjustment, b"0")?;
        }

        rustix::process::setsid()?;
        if self.has_terminal {
            rustix::process::ioctl_tiocsctty(stdin)?;
        }
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)
    }

    fn enter_folder(&self) -> Result<(), Errno> {
        // Until `execve`, /proc/self/fd leads to agentd's descriptors, and the agent may have left
        // a symlink that points there.
        let resolve = ResolveFlags::NO_MAGICLINKS;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let folder = rustix::fs::openat2(CWD, &*self.cwd, flags, Mode::empty(), resolve)?;
        rustix::process::fchdir(folder)
    }

    /// Tries each candidate in turn. One that is missing or denied does not end the search.
    fn execute_first_candidate(&self) -> Failure {
        let argv = self.argv.pointers.as_ptr();
        let environment = self.environment.pointers.as_ptr();
        let mut failure = Failure::at(Step::Execute, Errno::NOENT);
        for path in &self.candidates {
            // SAFETY: all three are null-terminated, and live through the call.
            unsafe { libc::execve(path.as_ptr(), argv, environment) };
            match last_error() {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => {
                    failure.error = Errno::ACCESS;
                    if is_executable_file(path) {
                        failure.step = Step::Refused;
                    }
                }
                error => return Failure::at(Step::Execute, error),
            }
        }
        failure
    }
}

fn is_executable_file(path: &CStr) -> bool {
    let is_file =
        rustix::fs::stat(path).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFREG);
    is_file && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// Both ends of a command's stdin, stdout and stderr.
struct Streams {
    ours: [Option<OwnedFd>; 3],
    theirs: [OwnedFd; 3],
}

impl Streams {
    fn pipes() -> io::Result<Self> {
        let (their_stdin, our_stdin) = io::pipe()?;
        let (our_stdout, their_stdout) = io::pipe()?;
        let (our_stderr, their_stderr) = io::pipe()?;

        let ours: [OwnedFd; 3] = [our_stdin.into(), our_stdout.into(), our_stderr.into()];
        for end in &ours {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        Ok(Self {
            ours: ours.map(Some),
            theirs: [their_stdin.into(), their_stdout.into(), their_stderr.into()],
        })
    }

    fn terminal(rows: u16, columns: u16) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        // Most hosts give the one in `pts` mode 0. In a guest's own /dev, a command can replace the other.
        let multiplexer = if is_external() {
            "/dev/ptmx"
        } else {
            "/dev/pts/ptmx"
        };
        let ours = rustix::fs::open(multiplexer, flags, Mode::empty())?;
        pty::unlockpt(&ours)?;
        resize(&ours, rows, columns)?;

        let peer_flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let theirs = pty::ioctl_tiocgptpeer(&ours, peer_flags)?;
        Ok(Self {
            ours: [Some(ours.try_clone()?), Some(ours), None],
            theirs: [theirs.try_clone()?, theirs.try_clone()?, theirs],
        })
    }
}

pub fn resize(terminal: &OwnedFd, rows: u16, columns: u16) -> Result<(), Errno> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(terminal, size)
}
