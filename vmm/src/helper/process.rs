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
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitIdStatus, pidfd_open, pidfd_send_signal,
    waitid,
};

use super::{MARKER, Order, Report};
use crate::channel::{Channel, MAX_MESSAGE};
use crate::error::Context;
use crate::{Error, Exit, Helper, Layer, ShareEvent, SystemCall, Witness, lock};

/// How long to wait for a report. A real helper answers in milliseconds; this ends the wait for a
/// program that is no helper, and leaves room for an emulated CPU.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// How many reports are read in one go, so that a helper that floods its channel cannot hold the
/// reader for ever.
const REPORT_BATCH: usize = 1024;

const NOT_A_HELPER: &str = "the helper program does not answer; \
                            call skep_vmm::run_helper_if_asked first in main, \
                            or name skep-vmm-helper of this version with VmSpec::helper";

/// How a helper ended.
#[derive(Debug)]
pub(crate) enum Ending {
    /// The VMM reported the end of the VM.
    Reported(Exit),
    /// It made no report, and no failure is known.
    Clean,
    /// Its seccomp filter killed it, for this call if that is known.
    SeccompKill(Option<SystemCall>),
    /// It reported an error, was killed by a signal, or exited with a failing status.
    Failed(String),
}

/// A child process that is killed and reaped on drop. As a descriptor, it is readable once it has
/// ended.
#[derive(Debug)]
pub(crate) struct Process {
    role: Helper,
    child: Child,
    /// Whether the helper's first report has been read. Until then, `child` may be a process that
    /// is about to hand over to its successor.
    followed: bool,
    channel: Channel,
    witness: Witness,
    /// The first ending that the helper has reported.
    reported_ending: Mutex<Option<Ending>>,
}

impl Process {
    /// Starts `program`, or else the current executable, as a helper that will apply `layers`.
    pub(crate) fn spawn(
        role: Helper,
        program: Option<&Path>,
        layers: &[Layer],
    ) -> Result<Self, Error> {
        // A program that forgot to call `run_helper_if_asked` would otherwise start itself without
        // end.
        let started_as_helper = env::args_os()
            .nth(1)
            .is_some_and(|argument| argument == MARKER);
        if started_as_helper {
            return Err(Error::Host(NOT_A_HELPER.to_owned()));
        }

        let (channel, helper_channel) = Channel::pair().cannot("create a socket pair")?;
        set_socket_timeout(&channel, Timeout::Recv, Some(ANSWER_TIMEOUT))
            .cannot("set a socket timeout")?;

        let program = program.unwrap_or(Path::new("/proc/self/exe"));
        let name = match role {
            Helper::Vmm => "skep-vmm",
            Helper::ShareServer => "skep-shares",
            Helper::NativeInit => "skep-init",
        };
        let mut command = Command::new(program);
        let witness = Witness::of(&mut command).cannot("create a pipe")?;
        let started = command
            .arg0(name)
            .arg(MARKER)
            .args(layers.iter().map(Layer::to_string))
            .env_clear()
            .stdin(helper_channel.0)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|source| Error::File {
                role: "helper program",
                path: program.to_owned(),
                source,
            })?;

        Ok(Self {
            role,
            child: Child::new(Pid::from_child(&started))?,
            followed: false,
            channel,
            witness,
            reported_ending: Mutex::new(None),
        })
    }

    /// Sends the helper its one order. This process's copies of `fds` are closed.
    pub(crate) fn order(&mut self, order: &Order, fds: Vec<OwnedFd>) -> Result<(), Error> {
        self.follow()?;
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        match self.channel.send(order, &fds) {
            // The shares are the only part of an order that has no limit of its own.
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                Err(Error::Spec(format!(
                    "the shares' paths, pins and masks take more than {} KiB; give fewer",
                    MAX_MESSAGE >> 10
                )))
            }
            sent => sent.cannot(&format!("instruct the {}", self.role)),
        }
    }

    /// Reads the helper's first report, which names the process that carries on, and makes that the
    /// `child`. The process that it replaces is reaped. Later calls do nothing.
    pub(crate) fn follow(&mut self) -> Result<(), Error> {
        if self.followed {
            return Ok(());
        }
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

    /// Waits until the helper is jailed and has taken up its role.
    pub(crate) fn wait_until_ready(&self) -> Result<(), Error> {
        match self.channel.receive() {
            Ok((Report::Ready, _)) => Ok(()),
            Ok((Report::Failed(failure), _)) => Err(failure.into()),
            _ => {
                self.kill();
                let message = match self.reap(&mut |_event| {})? {
                    Ending::SeccompKill(call) => Exit::killed(self.role, call).to_string(),
                    ending => format!("the {} ended before it was ready: {ending:?}", self.role),
                };
                Err(Error::Host(message))
            }
        }
    }

    pub(crate) fn role(&self) -> Helper {
        self.role
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.pid.as_raw_pid().cast_unsigned()
    }

    pub(crate) fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(crate) fn has_ended(&self) -> bool {
        let no_wait = Timespec::default();
        poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&no_wait)) == Ok(1)
    }

    pub(crate) fn kill(&self) {
        self.child.kill();
    }

    /// Reads the reports that are waiting. A helper that has closed its channel is of no more use,
    /// and is killed.
    pub(crate) fn read_reports(&self, on_event: &mut dyn FnMut(ShareEvent)) {
        for _ in 0..REPORT_BATCH {
            // The lock keeps a thread that reaps from reading at the same time as one that watches.
            let reading = lock(&self.reported_ending);
            let received = self.channel.try_receive();
            drop(reading);
            let ending = match received {
                Ok((Report::Share(event), _)) => {
                    on_event(event);
                    continue;
                }
                Ok((Report::Exited(exit), _)) => Ending::Reported(exit),
                Ok((Report::Failed(failure), _)) => {
                    Ending::Failed(Error::from(failure).to_string())
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                _ => return self.kill(),
            };
            lock(&self.reported_ending).get_or_insert(ending);
        }
    }

    /// Waits for the process to end, and hands its last events to `on_event`. Call it once.
    pub(crate) fn reap(&self, on_event: &mut dyn FnMut(ShareEvent)) -> Result<Ending, Error> {
        let status = self
            .child
            .wait()
            .cannot(&format!("reap the {}", self.role))?;
        self.read_reports(on_event);

        // A forbidden call counts, whatever the process then died of.
        if let Some(call) = self.witness.forbidden_call() {
            return Ok(Ending::SeccompKill(Some(call)));
        }
        let reported = lock(&self.reported_ending).take();
        let signal = status.and_then(|status| status.terminating_signal());
        if signal == Some(libc::SIGSYS) {
            return Ok(Ending::SeccompKill(None));
        }
        if let Some(ending) = reported {
            return Ok(ending);
        }
        if let Some(signal) = signal {
            return Ok(Ending::Failed(format!("signal {signal} killed it")));
        }
        match status.and_then(|status| status.exit_status()) {
            Some(code @ 1..) => Ok(Ending::Failed(format!("it exited with status {code}"))),
            _ => Ok(Ending::Clean),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A helper that never got its order may have a successor. That is this process's child too,
        // and would stay a zombie unless `follow` makes it the one to reap.
        let _ = self.follow();
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.child.pidfd.as_fd()
    }
}

/// A child process that is held by a pidfd, so that no signal can reach a later process with the
/// same id. It is killed and reaped on drop.
#[derive(Debug)]
struct Child {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Child {
    fn new(pid: Pid) -> Result<Self, Error> {
        let pidfd =
            pidfd_open(pid, PidfdFlags::empty()).cannot("open a handle to the helper process")?;
        Ok(Self { pid, pidfd })
    }

    fn kill(&self) {
        // This fails only if the process is gone already.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Waits for the process to end. Returns `None` if its status is lost.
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
