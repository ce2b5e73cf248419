//! A helper process, seen from the program that started it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitIdStatus, pidfd_open, pidfd_send_signal, waitid,
};

use super::{MARKER, Order, Report};
use crate::channel::{Channel, MAX_MESSAGE};
use crate::error::Context;
use crate::{Error, Exit, Helper, Layer, ShareEvent, lock};

/// A helper answers in milliseconds. This is for one that is some other program, and is sized for an emulated CPU.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// How many reports are read in one go, so that a helper that floods its channel cannot hold the reader for ever.
const REPORT_BATCH: usize = 1024;

const NOT_A_HELPER: &str = "the helper program does not answer; call skep_vmm::run_helper_if_asked first in main, \
                            or name skep-vmm-helper of this version with VmSpec::helper";

/// How a helper ended.
#[derive(Debug)]
pub(crate) enum Ending {
    Reported(Exit),
    Clean,
    SeccompKill,
    Failed(String),
}

/// A child process that is killed and reaped on drop. As a descriptor, it is readable once it has ended.
#[derive(Debug)]
pub(crate) struct Process {
    role: Helper,
    child: Child,
    /// Until then, `child` may be a process that is about to hand over to another.
    followed: bool,
    channel: Channel,
    last_words: Mutex<Option<Ending>>,
}

impl Process {
    pub(crate) fn spawn(role: Helper, program: Option<&Path>, layers: &[Layer]) -> Result<Self, Error> {
        // Without this check, a program that forgot to call the entry point would start itself without end.
        if env::args_os().nth(1).is_some_and(|argument| argument == MARKER) {
            return Err(Error::Host(NOT_A_HELPER.to_owned()));
        }
        let (channel, far) = Channel::pair().cannot("create a socket pair")?;
        set_socket_timeout(&channel, Timeout::Recv, Some(ANSWER_TIMEOUT)).cannot("set a socket timeout")?;
        let program = program.unwrap_or(Path::new("/proc/self/exe"));
        let started = Command::new(program)
            .arg0(if role == Helper::Vmm { "skep-vmm" } else { "skep-shares" })
            .arg(MARKER)
            .args(layers.iter().map(Layer::to_string))
            .env_clear()
            .stdin(far.0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|source| Error::File { role: "helper program", path: program.to_owned(), source })?;
        Ok(Self {
            role,
            child: Child::new(Pid::from_child(&started))?,
            followed: false,
            channel,
            last_words: Mutex::new(None),
        })
    }

    pub(crate) fn order(&mut self, order: &Order, fds: Vec<OwnedFd>) -> Result<(), Error> {
        self.follow()?;
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        match self.channel.send(order, &fds) {
            // Nothing else in an order is without a limit of its own.
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => Err(Error::Spec(format!(
                "the shares' paths, pins and masks take more than {} KiB; give fewer",
                MAX_MESSAGE >> 10
            ))),
            sent => sent.cannot(&format!("instruct the {}", self.role)),
        }
    }

    /// Takes the helper's first report, and from then on stands for the process that this names.
    fn follow(&mut self) -> Result<(), Error> {
        self.followed = true;
        let pid = match self.channel.receive() {
            Ok((Report::Became(pid), _)) => Pid::from_raw(pid),
            Ok((Report::Failed(failure), _)) => return Err(failure.into()),
            _ => None,
        };
        let pid = pid.ok_or_else(|| Error::Host(NOT_A_HELPER.to_owned()))?;
        if pid != self.child.pid {
            self.child = Child::new(pid)?;
        }
        Ok(())
    }

    pub(crate) fn wait_until_ready(&self) -> Result<(), Error> {
        match self.channel.receive() {
            Ok((Report::Ready, _)) => Ok(()),
            Ok((Report::Failed(failure), _)) => Err(failure.into()),
            _ => {
                self.kill();
                Err(Error::Host(format!("the {} ended before it was ready: {:?}", self.role, self.reap(&mut drop)?)))
            }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.pid.as_raw_pid().cast_unsigned()
    }

    pub(crate) fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(crate) fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub(crate) fn kill(&self) {
        self.child.kill();
    }

    /// Reads the reports that are waiting. A helper that has closed its channel is of no more use, and is killed.
    pub(crate) fn read_reports(&self, on_event: &mut dyn FnMut(ShareEvent)) {
        for _ in 0..REPORT_BATCH {
            let ending = match self.channel.try_receive() {
                Ok((Report::Share(event), _)) => {
                    on_event(event);
                    continue;
                }
                Ok((Report::Exited(exit), _)) => Ending::Reported(exit),
                Ok((Report::Failed(failure), _)) => Ending::Failed(Error::from(failure).to_string()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                _ => return self.kill(),
            };
            lock(&self.last_words).get_or_insert(ending);
        }
    }

    /// Waits for the process to end. Call it once.
    pub(crate) fn reap(&self, on_event: &mut dyn FnMut(ShareEvent)) -> Result<Ending, Error> {
        let status = self.child.wait().cannot(&format!("reap the {}", self.role))?;
        self.read_reports(on_event);
        let last_words = lock(&self.last_words).take();
        let (signal, code) = status.map_or((None, None), |status| (status.terminating_signal(), status.exit_status()));
        Ok(match (last_words, signal, code) {
            (_, Some(libc::SIGSYS), _) => Ending::SeccompKill,
            (Some(ending), ..) => ending,
            (None, Some(signal), _) => Ending::Failed(format!("signal {signal} killed it")),
            (None, None, Some(code @ 1..)) => Ending::Failed(format!("it exited with status {code}")),
            (None, None, _) => Ending::Clean,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The successor of a helper that never got its order is this process's child too, and would stay a zombie.
        if !self.followed {
            let _ = self.follow();
        }
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.child.pidfd.as_fd()
    }
}

/// A child by pidfd, so that no signal can reach a later process with the same id.
#[derive(Debug)]
struct Child {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Child {
    fn new(pid: Pid) -> Result<Self, Error> {
        Ok(Self { pid, pidfd: pidfd_open(pid, PidfdFlags::empty()).cannot("open a handle to the helper process")? })
    }

    fn kill(&self) {
        // This fails only if the process is gone already.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    fn wait(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        match retry_on_intr(|| waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED)) {
            // It was reaped before, or the embedder ignores SIGCHLD.
            Err(rustix::io::Errno::CHILD) => Ok(None),
            other => other,
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = self.wait();
    }
}
