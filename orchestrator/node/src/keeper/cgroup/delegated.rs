//! A cgroup that was handed to skep, as to a service with `Delegate=yes`.
//!
//! ```text
//! your.service/
//!   skep-keepers/    the server and the keepers, with no limit
//!   colony-ID/       one colony's three processes
//! ```
//!
//! The kernel limits a cgroup's children only while it holds no process itself, which is why skep's
//! own processes move to `skep-keepers`. The last colony to end puts all back as it was. A keeper
//! locks the top folder while it changes anything.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::fs::Access;
use skep_model::{Context, Result};

use super::limits::Limits;
use super::{MOUNT_POINT, Placement, members};

pub(in crate::keeper) const KEEPERS: &str = "skep-keepers";
const COLONY_PREFIX: &str = "colony-";
const CONTROLLERS: [&str; 4] = ["cpu", "io", "memory", "pids"];
/// The kernel's default period for `cpu.max`, in microseconds.
const CPU_PERIOD: u64 = 100_000;
/// How often a keeper checks that its colony's limits are still on. The kernel lets a service start
/// again only once they are off, so `skep-restart@.service` turns them off, without telling the
/// keepers.
const RECHECK: Duration = Duration::from_secs(5);
/// How many times a cgroup is emptied. A process that forks meanwhile leaves a child behind, which
/// the next round takes.
const ROUNDS: usize = 8;
/// The process id of the parent of all kernel threads.
const KTHREADD: u32 = 2;

/// The top folder of a delegated cgroup.
pub(super) struct Delegated(PathBuf);

impl Delegated {
    /// The delegated cgroup that this process is in, if any. `own` is this process's cgroup, below
    /// the root. One that skep shares with another program is not skep's to divide.
    pub(super) fn around(own: &Path) -> Option<Self> {
        let top = if own.ends_with(KEEPERS) {
            own.parent()?
        } else {
            own
        };
        let folder = Path::new(MOUNT_POINT).join(top);
        let writable =
            rustix::fs::access(folder.join("cgroup.subtree_control"), Access::WRITE_OK).is_ok();
        if writable
            && is_delegated(&folder)
            && members(&folder).ok()?.into_iter().all(belongs_to_skep)
        {
            return Some(Self(folder));
        }
        None
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    /// Keeps the colony in a cgroup of its own until it has ended.
    pub(super) fn hold(&self, placement: &Placement, colony_end: &Receiver<()>) -> Result<()> {
        let colony = self.0.join(format!("{COLONY_PREFIX}{}", placement.id));
        let moved_in = self.while_locked(|| {
            self.remove_empty_colonies()?;
            fs::create_dir_all(&colony)?;
            move_to(&colony, &placement.pids)?;
            self.limit(&colony, &placement.limits)
        });

        if moved_in.is_ok() {
            self.keep_limited(&colony, &placement.limits, colony_end);
        } else {
            // Move the processes back to where the keeper is, so that their cgroup can be removed.
            let keepers = self.0.join(KEEPERS);
            let back = if keepers.exists() { &keepers } else { &self.0 };
            let _ = move_to(back, &placement.pids);
        }

        let tidied = self.while_locked(|| self.tidy());
        moved_in
            .and(tidied)
            .cannot(format_args!("divide {}", self.0.display()))
    }

    /// Sets the limits again whenever they have been turned off, until `colony_end` is closed.
    fn keep_limited(&self, colony: &Path, limits: &Limits, colony_end: &Receiver<()>) {
        while colony_end.recv_timeout(RECHECK) == Err(RecvTimeoutError::Timeout) {
            if !has_limits(colony) {
                // If this fails, the next check tries again.
                let _ = self.while_locked(|| self.limit(colony, limits));
            }
        }
    }

    fn while_locked(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let lock = File::open(&self.0)?;
        lock.lock()?;
        work()
    }

    /// Empties the top cgroup, turns its controllers on, and sets the limits of the cgroup
    /// `colony`.
    fn limit(&self, colony: &Path, limits: &Limits) -> io::Result<()> {
        let keepers = self.0.join(KEEPERS);
        fs::create_dir_all(&keepers)?;
        empty_into(&self.0, &keepers, belongs_to_skep)?;
        self.switch_controllers('+')?;

        let settings = [
            ("memory.max", limits.memory.to_string()),
            (
                "cpu.max",
                format!("{} {CPU_PERIOD}", limits.cpus * CPU_PERIOD),
            ),
            ("pids.max", limits.tasks.to_string()),
            ("io.weight", limits.io_weight.to_string()),
            ("io.bfq.weight", limits.io_weight.to_string()),
        ];
        for (name, value) in settings {
            // A file is missing where the host has withheld its controller, or the kernel lacks it.
            if colony.join(name).exists() {
                fs::write(colony.join(name), value)?;
            }
        }
        Ok(())
    }

    /// Turns the controllers on (`sign` is `+`) or off (`-`) for the top cgroup's children.
    fn switch_controllers(&self, sign: char) -> io::Result<()> {
        let offered = fs::read_to_string(self.0.join("cgroup.controllers"))?;
        let wanted = offered
            .split_whitespace()
            .filter(|name| CONTROLLERS.contains(name));
        let change: String = wanted.map(|name| format!("{sign}{name} ")).collect();
        fs::write(self.0.join("cgroup.subtree_control"), change)
    }

    /// Removes the colonies' cgroups that hold no process, including those that a killed keeper
    /// left. Returns how many are still in use, which the kernel refuses to remove.
    fn remove_empty_colonies(&self) -> io::Result<usize> {
        let mut in_use = 0;
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let is_colony = entry
                .file_name()
                .to_string_lossy()
                .starts_with(COLONY_PREFIX);
            if is_colony && fs::remove_dir(entry.path()).is_err() {
                in_use += 1;
            }
        }
        Ok(in_use)
    }

    /// Puts the top cgroup back as it was, if no colony is left in it.
    fn tidy(&self) -> io::Result<()> {
        let keepers = self.0.join(KEEPERS);
        if self.remove_empty_colonies()? > 0 || !keepers.exists() {
            return Ok(());
        }
        self.switch_controllers('-')?;
        // All that is there was started by skep.
        empty_into(&keepers, &self.0, |_| true)?;
        fs::remove_dir(keepers)
    }
}

/// Whether a cgroup's limits are on. A controller that is turned off takes its files away, and
/// brings them back with no limit.
fn has_limits(colony: &Path) -> bool {
    let is_set =
        |name| fs::read_to_string(colony.join(name)).is_ok_and(|limit| limit.trim() != "max");
    is_set("memory.max") || is_set("pids.max")
}

/// Whether a cgroup is delegated. systemd marks such a one since version 251. Before that, it is
/// the topmost one that a user owns.
fn is_delegated(folder: &Path) -> bool {
    let is_marked = |name: &str| {
        let mut value = [0];
        rustix::fs::getxattr(folder, name, &mut value) == Ok(1) && value == *b"1"
    };
    let user = rustix::process::geteuid().as_raw();
    let is_ours = |folder: &Path| fs::metadata(folder).is_ok_and(|folder| folder.uid() == user);
    is_marked("user.delegate")
        || is_marked("trusted.delegate")
        || (is_ours(folder) && !is_ours(&folder.join("..")))
}

/// Whether the process is skep, or was started by a skep in the same cgroup, as git is. One that
/// has ended counts too, as it is in nobody's way.
fn belongs_to_skep(pid: u32) -> bool {
    // This stands for a process that this PID namespace cannot see, or for no parent.
    if pid == 0 {
        return false;
    }
    let Ok(status) = fs::read_to_string(format!("/proc/{pid}/status")) else {
        return true;
    };
    if has_skep_name(pid) {
        return true;
    }
    let parent = status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
        .unwrap_or(0);
    // An older KVM, such as Linux 6.1's, puts a kernel thread of its own into each VMM's cgroup.
    if parent == KTHREADD && status.starts_with("Name:\tkvm-") {
        return true;
    }
    cgroup_of(parent) == cgroup_of(pid) && belongs_to_skep(parent)
}

/// Whether the process was started by one of skep's names. Its executable would not tell: a keeper
/// hides that, and an older one runs from another file.
fn has_skep_name(pid: u32) -> bool {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let program = command_line
        .split(|byte| *byte == 0)
        .next()
        .unwrap_or_default();
    let name = program
        .rsplit(|byte| *byte == b'/')
        .next()
        .unwrap_or_default();
    matches!(name, b"skep" | b"skep-vmm" | b"skep-shares")
}

fn cgroup_of(pid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/cgroup")).ok()
}

/// Moves all processes from one cgroup to another. A round moves nothing unless `may_move` holds
/// for every process in `from`.
fn empty_into(from: &Path, to: &Path, may_move: impl Fn(u32) -> bool) -> io::Result<()> {
    for _ in 0..ROUNDS {
        let pids = members(from)?;
        if pids.is_empty() {
            break;
        }
        if !pids.iter().copied().all(&may_move) {
            return Err(io::Error::other("another program runs in it"));
        }
        move_to(to, &pids)?;
    }
    Ok(())
}

/// Moves `pids` into `cgroup`, but for those that have ended.
fn move_to(cgroup: &Path, pids: &[u32]) -> io::Result<()> {
    for pid in pids {
        match fs::write(cgroup.join("cgroup.procs"), pid.to_string()) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            moved => moved?,
        }
    }
    Ok(())
}
