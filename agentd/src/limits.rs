//! The cgroup that holds every process of the agent, and limits their number and memory.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, poll};
use skep_guest::Outcome;
use skep_guest::init::Context;
use skep_guest::protocol::Controls;

const CGROUP: &str = "/sys/fs/cgroup/agent";
/// Kept from the agent, with a 64th of all memory: init, agentd and the kernel's socket buffers need it, to go on
/// working when the agent has run out.
const RESERVED_MEMORY: u64 = 16 << 20;
/// The kernel allows a task for each 128 KiB. By default the agent gets half of those, so agentd never runs short.
const MEMORY_PER_TASK: u64 = 256 << 10;
/// Half of the kernel's process ids, for the same reason.
const MAX_DEFAULT_TASKS: u64 = 16_384;
/// Linux never has more, and refuses a higher limit.
const MAX_TASKS: u64 = 4 << 20;

pub struct Limits {
    cgroup: File,
    /// `memory.events` and `pids.events`, where there are limits.
    events: Option<[File; 2]>,
}

/// How often each limit has been hit so far.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    memory: u64,
    processes: u64,
}

impl Limits {
    /// Without `controls`, the cgroup only keeps track of the processes.
    pub fn new(controls: Option<&Controls>) -> io::Result<Self> {
        let set = |file: &str, value: &str| fs::write(format!("{CGROUP}/{file}"), value).context(format!("set {file}"));
        fs::create_dir(CGROUP).context("make the agent's cgroup")?;
        let mut events = None;
        if let Some(controls) = controls {
            let total = rustix::system::sysinfo().totalram;
            let most = total.saturating_sub(RESERVED_MEMORY + total / 64).max(total / 2);
            let tasks = controls.processes.unwrap_or((total / MEMORY_PER_TASK).min(MAX_DEFAULT_TASKS));
            set("../cgroup.subtree_control", "+memory +pids")?;
            set("memory.max", &controls.memory.map_or(most, |limit| limit.min(most)).to_string())?;
            set("pids.max", &tasks.min(MAX_TASKS).to_string())?;
            events = Some([open("memory.events")?, open("pids.events")?]);
        }
        Ok(Self { cgroup: open(".")?, events })
    }

    pub fn cgroup(&self) -> BorrowedFd<'_> {
        self.cgroup.as_fd()
    }

    pub fn hits(&self) -> Hits {
        self.events.as_ref().map_or_else(Hits::default, |[memory, pids]| Hits {
            memory: counter(memory, "oom_kill ").unwrap_or(0),
            processes: counter(pids, "max ").unwrap_or(0),
        })
    }

    /// Puts a command's failure down to a limit, if one was hit since `before`.
    pub fn explain(&self, outcome: Outcome, before: Hits) -> Outcome {
        match (outcome.code(), self.hits()) {
            (0, _) => outcome,
            (code, now) if now.memory > before.memory => Outcome::OutOfMemory { code },
            (code, now) if now.processes > before.processes => Outcome::ProcessLimit { code },
            _ => outcome,
        }
    }

    pub fn wait_until_empty(&self) -> io::Result<()> {
        let events = open("cgroup.events")?;
        while counter(&events, "populated ")? != 0 {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&events, PollFlags::PRI)], None))?;
        }
        Ok(())
    }
}

fn open(file: &str) -> io::Result<File> {
    File::open(format!("{CGROUP}/{file}")).context(format_args!("open the cgroup's {file}"))
}

fn counter(file: &File, key: &str) -> io::Result<u64> {
    let mut text = [0; 512];
    let len = file.read_at(&mut text, 0)?;
    let value = String::from_utf8_lossy(&text[..len]).lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
    value.ok_or_else(|| io::Error::other(format!("the cgroup has no counter {key:?}")))
}
