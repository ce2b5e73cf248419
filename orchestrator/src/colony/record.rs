//! What the store knows of a colony.

use std::{fmt, fs};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};

/// A colony goes from `Starting` to `Running` to one of the others, and stays there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Starting,
    Running,
    /// The command exited with 0.
    Done,
    /// The command exited with another code, or a signal killed it.
    Failed,
    NotFound,
    /// The command is not executable, or not on the list of programs.
    Refused,
    /// A person stopped it.
    Stopped,
    TimedOut,
    OutOfMemory,
    ProcessLimit,
    OutputLimit,
    DiskLimit,
    /// The guest defeated a control. Its work is never published.
    Flagged,
    /// skep, the host or the guest's kernel failed.
    Error,
    /// The keeper is gone without a last word: it was killed, or the host went down.
    Lost,
}

impl Status {
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().ok_or(fmt::Error)?)
    }
}

/// One row of the store, and what `--json` prints for a colony.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) id: String,
    /// Seconds since the Unix epoch.
    pub(crate) created: i64,
    pub(crate) task: String,
    pub(crate) repository: Option<String>,
    pub(crate) status: Status,
    /// What `skep run` exited with, publishing aside.
    pub(crate) exit_code: Option<u8>,
    /// Why it ended, if that was not the command's own doing.
    pub(crate) reason: Option<String>,
    /// Whether the guest acknowledged that it had written everything out before it was stopped.
    pub(crate) synced: bool,
    pub(crate) publication: Option<Publication>,
    #[serde(skip)]
    pub(crate) keeper: Option<Keeper>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Publication {
    pub(crate) remote: String,
    pub(crate) branch: String,
    pub(crate) commit: String,
}

/// Names the process that answers for a live colony, in a way that no later process can match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keeper {
    pub(crate) pid: u32,
    boot: String,
    started: u64,
}

impl Keeper {
    pub(crate) fn this_process() -> Result<Self> {
        Self::of(std::process::id()).ok_or("/proc is not mounted").cannot("identify this process")
    }

    fn of(pid: u32) -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The program's name comes second and may hold anything. After it come the state and, 19 later, the start time.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some(Self { pid, boot, started: fields.nth(18)?.parse().ok()? })
    }

    /// A pidfd of the process, if it still runs on this machine.
    pub(crate) fn open(&self) -> Option<std::os::fd::OwnedFd> {
        let pidfd = pidfd_open(Pid::from_raw(self.pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        (Self::of(self.pid).as_ref() == Some(self)).then_some(pidfd)
    }
}

#[cfg(test)]
mod tests {
    use super::Keeper;

    #[test]
    fn a_process_with_the_same_id_from_another_boot_or_time_is_not_the_keeper() {
        let keeper = Keeper::this_process().unwrap();
        assert!(keeper.open().is_some());
        assert!(Keeper { boot: "another".to_owned(), ..keeper.clone() }.open().is_none());
        assert!(Keeper { started: keeper.started + 1, ..keeper }.open().is_none());
    }
}
