//! Names the process that answers for a live colony, in a way that no later process can match.

use std::fs;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};

/// In a lab this holds the host's [`Process`] that stands for the lab, as JSON.
pub(crate) const LAB_VARIABLE: &str = "SKEP_LAB_PROCESS";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keeper {
    pub(crate) process: Process,
    /// The lab that it runs in, which is all that the lab's host can see of it.
    lab: Option<Process>,
    /// The name at which the colony takes [calls](crate::call).
    pub(crate) socket: Option<String>,
}

impl Keeper {
    pub(crate) fn this_process(socket: Option<&str>) -> Result<Self> {
        let process = Process::of(std::process::id()).ok_or("/proc is not mounted").cannot("identify this process")?;
        let lab = std::env::var(LAB_VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
        Ok(Self { process, lab, socket: socket.map(str::to_owned) })
    }

    /// Whether this is the host of a running lab, and the keeper was started in that.
    pub(crate) fn is_in_running_lab(&self) -> bool {
        self.lab.as_ref().is_some_and(|lab| lab.open().is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    boot: String,
    started: u64,
}

impl Process {
    pub(crate) fn of(pid: u32) -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The program's name comes second and may hold anything. After it come the state and, 19 later, the start time.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some(Self { pid, boot, started: fields.nth(18)?.parse().ok()? })
    }

    /// A pidfd of the process, if it still runs on this machine.
    pub(crate) fn open(&self) -> Option<OwnedFd> {
        let pidfd = pidfd_open(Pid::from_raw(self.pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        (Self::of(self.pid).as_ref() == Some(self)).then_some(pidfd)
    }

    /// Returns once the process has ended.
    pub(crate) fn wait(&self) -> Result<()> {
        let Some(pidfd) = self.open() else { return Ok(()) };
        let ended = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None));
        ended.map(drop).cannot("wait for the keeper")
    }
}

#[cfg(test)]
mod tests {
    use super::Process;

    #[test]
    fn a_process_with_the_same_id_from_another_boot_or_time_is_not_the_keeper() {
        let process = Process::of(std::process::id()).unwrap();
        assert!(process.open().is_some());
        assert!(Process { boot: "another".to_owned(), ..process.clone() }.open().is_none());
        assert!(Process { started: process.started + 1, ..process }.open().is_none());
    }
}
