//! Gives a colony's VMM, share server and broker a cgroup on the host, where the host has one to
//! give.
//!
//! The keeper stays outside, so that it lives to record the end of a colony that a limit has
//! killed. A thread does all of this while the guest starts, and so no start waits for it.

mod delegated;
mod limits;
mod scope;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::{fs, io, thread};

use skep_model::Result;

use self::delegated::Delegated;
pub(super) use self::delegated::KEEPERS;
use self::limits::Limits;
use self::scope::UserManager;
use crate::LocalSpec;

const MOUNT_POINT: &str = "/sys/fs/cgroup";

/// Where a colony's cgroup comes from.
enum Source {
    Delegated(Delegated),
    UserManager(UserManager),
}

impl Source {
    /// Prefers a cgroup that was delegated to skep, and falls back on the user's systemd.
    fn find() -> Option<Self> {
        let listed = fs::read_to_string("/proc/self/cgroup").ok()?;
        // This is the line for cgroup v2.
        let own = PathBuf::from(listed.lines().find_map(|line| line.strip_prefix("0::/"))?);
        match Delegated::around(&own) {
            Some(delegated) => Some(Self::Delegated(delegated)),
            None => UserManager::of_session(&own).map(Self::UserManager),
        }
    }
}

/// What a colony that this process started would get, for `skep doctor`.
pub fn describe() -> String {
    match Source::find() {
        Some(Source::Delegated(delegated)) => {
            format!("one for each colony, in {}", delegated.folder().display())
        }
        Some(Source::UserManager(_)) => {
            "one for each colony, as a scope of your systemd user manager".to_owned()
        }
        None => "none is delegated to skep here, so colonies run without".to_owned(),
    }
}

/// What goes into one cgroup: a colony's processes, and their limits.
struct Placement {
    id: String,
    pids: Vec<u32>,
    limits: Limits,
}

/// A handle to the thread that looks after a colony's cgroup. Drop it once the processes are
/// reaped; that waits until the thread has tidied up.
///
/// Nothing is sent on either channel. Closing one is the signal.
pub(super) struct Cgroup {
    /// Closed on drop, to tell the thread that the colony has ended.
    colony_runs: Option<Sender<()>>,
    /// Closed by the thread when it is done.
    thread_works: Receiver<()>,
}

impl Cgroup {
    /// Starts to move `pids` into a cgroup of their own. `warn` is told if the host has a cgroup to
    /// give, but that fails while the colony runs.
    pub(super) fn place(
        spec: &LocalSpec,
        pids: Vec<u32>,
        warn: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        let (colony_runs, colony_end) = channel();
        let (working, thread_works) = channel();
        let spec = spec.clone();
        thread::spawn(move || {
            let placed = place_colony(&spec, pids, &colony_end);
            drop(working);
            if let Err(cause) = placed
                && colony_end.try_recv() == Err(TryRecvError::Empty)
            {
                warn(format!("this colony runs without a cgroup: {cause}"));
            }
        });
        Self {
            colony_runs: Some(colony_runs),
            thread_works,
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.colony_runs = None;
        let _ = self.thread_works.recv();
    }
}

/// Does the work of the thread. With a delegated cgroup, that lasts until the colony has ended.
fn place_colony(spec: &LocalSpec, pids: Vec<u32>, colony_end: &Receiver<()>) -> Result<()> {
    let Some(source) = Source::find() else {
        return Ok(());
    };
    let placement = Placement {
        id: spec.id.clone(),
        pids,
        limits: Limits::of(spec),
    };
    match source {
        Source::Delegated(delegated) => delegated.hold(&placement, colony_end),
        Source::UserManager(manager) => manager.start_scope(&placement),
    }
}

/// The processes in a cgroup. The kernel lists one that this PID namespace cannot see as 0.
fn members(cgroup: &Path) -> io::Result<Vec<u32>> {
    Ok(fs::read_to_string(cgroup.join("cgroup.procs"))?
        .lines()
        .filter_map(|pid| pid.parse().ok())
        .collect())
}
