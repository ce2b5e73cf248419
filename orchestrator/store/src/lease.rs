//! The lease on a colony or a job: which process is responsible for it.
//!
//! A colony is live only while its lease is held. On one machine a pidfd backs that, and a process
//! is identified in a way that no later one with the same id can match.

use std::fs;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};
use skep_model::{Context, Result};

/// In a lab, this variable holds the lab's own [`Process`] on the host, as JSON.
pub const LAB_VARIABLE: &str = "SKEP_LAB_PROCESS";

/// What kind of process holds a lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holder {
    /// The colony's keeper. It exits when it is done, and stops the colony on SIGTERM.
    #[default]
    Keeper,
    /// A job's worker, such as the one that publishes a colony when it has ended.
    Worker,
    /// The program that is starting or removing the colony. It may be a server or an embedder that
    /// lives on, so nobody may signal it or wait for it to exit.
    Caller,
    /// The hub of a fleet, for a colony on one of its members. The colony outlives that process,
    /// and only the next one can tell what became of it.
    Fleet,
}

/// The process that is responsible for a colony or a job, as the store records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// What kind of process it is. skep 0.1 recorded none.
    #[serde(default)]
    pub holder: Holder,
    /// The process, as it is known on the machine or in the lab where it runs.
    pub process: Process,
    /// The lab that it runs in. The lab's host can see this process, but not the holder.
    lab: Option<Process>,
    /// The name at which a running colony takes calls.
    pub socket: Option<String>,
    /// The member that runs the colony, once a fleet has placed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
}

impl Lease {
    /// A lease of the calling process.
    pub fn of_this_process(holder: Holder) -> Result<Self> {
        Self::of(holder, std::process::id())
    }

    /// A lease of the process `pid`, which runs where this one does.
    pub fn of(holder: Holder, pid: u32) -> Result<Self> {
        let process = Process::of(pid)
            .ok_or("it has ended, or /proc is not mounted")
            .cannot("identify a process")?;
        let lab = std::env::var(LAB_VARIABLE)
            .ok()
            .and_then(|json| serde_json::from_str(&json).ok());
        Ok(Self {
            holder,
            process,
            lab,
            socket: None,
            member: None,
        })
    }

    /// Whether its holder may still be running. The host cannot see a process inside a lab, so that
    /// one counts for as long as its lab runs.
    pub fn may_be_held(&self) -> bool {
        self.holder == Holder::Fleet || self.process.open().is_some() || self.is_in_running_lab()
    }

    /// Whether this is the host of a running lab, and the holder was started in that.
    pub fn is_in_running_lab(&self) -> bool {
        self.lab.as_ref().is_some_and(|lab| lab.open().is_some())
    }
}

/// One particular process. Ids are reused, so the boot and the start time are part of its identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// The process id.
    pub pid: u32,
    /// The kernel's random id of this boot.
    boot: String,
    /// When the process started, in clock ticks since the boot.
    started: u64,
}

impl Process {
    /// The process that has this id now. `None` if there is none, or if it is a zombie.
    pub fn of(pid: u32) -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;

        // The second field is the program's name in parentheses, and may hold any character. The
        // state follows it, and the start time comes 19 fields after the state.
        let (_, after_name) = stat.rsplit_once(')')?;
        let mut fields = after_name.split_whitespace();
        let state = fields.next()?;
        if state == "Z" {
            return None;
        }
        let started = fields.nth(18)?.parse().ok()?;

        Some(Self {
            pid,
            boot: boot.trim().to_owned(),
            started,
        })
    }

    /// A pidfd of the process, if it still runs on this machine.
    pub fn open(&self) -> Option<OwnedFd> {
        let pid = Pid::from_raw(self.pid.try_into().ok()?)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        // Checked after the pidfd is open, so that it cannot refer to a later process with this id.
        if Self::of(self.pid).as_ref() != Some(self) {
            return None;
        }
        Some(pidfd)
    }

    /// Returns once the process has ended.
    pub fn wait(&self) -> Result<()> {
        let Some(pidfd) = self.open() else {
            return Ok(());
        };
        // A pidfd becomes readable when its process ends.
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None))
            .cannot("wait for a process")?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Process;

    #[test]
    fn a_process_with_the_same_id_from_another_boot_or_time_is_not_the_keeper() {
        let process = Process::of(std::process::id()).unwrap();
        assert!(process.open().is_some());

        let from_another_boot = Process {
            boot: "another".to_owned(),
            ..process.clone()
        };
        assert!(from_another_boot.open().is_none());

        let started_later = Process {
            started: process.started + 1,
            ..process
        };
        assert!(started_later.open().is_none());
    }
}
