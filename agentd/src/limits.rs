//! The cgroup that holds every process of the agent, and limits their number and memory.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use skep_guest::Outcome;
use skep_guest::init::Context;
use skep_guest::protocol::Controls;

pub const CGROUP: &str = "/sys/fs/cgroup/agent";
/// This much, plus a 64th of all memory, is kept from the agent. Init, agentd and the kernel's
/// socket buffers need it to go on working when the agent has run out.
const RESERVED_MEMORY: u64 = 16 << 20;
/// The kernel allows a task for each 128 KiB. By default the agent gets half of those, so agentd
/// never runs short.
const MEMORY_PER_TASK: u64 = 256 << 10;
/// Half of the kernel's process ids, for the same reason.
const MAX_DEFAULT_TASKS: u64 = 16_384;
/// Linux never has more, and refuses a higher limit.
const MAX_TASKS: u64 = 4 << 20;

/// The agent's cgroup, with the counters that tell when it has hit a limit.
pub struct Limits {
    /// The cgroup in which commands start.
    cgroup: File,
    /// The most bytes that the agent can have.
    memory: u64,
    memory_events: File,
    process_events: File,
    /// How many processes agentd itself has killed for thrashing. The kernel does not count these.
    memory_kills: AtomicU64,
}

/// How often each limit has been hit so far.
#[derive(Clone, Copy)]
pub struct Hits {
    memory: u64,
    processes: u64,
}

impl Limits {
    /// Makes the cgroup. It has no limits yet, and only keeps track of the processes.
    pub fn new() -> io::Result<Self> {
        fs::create_dir(CGROUP).context("make the agent's cgroup")?;
        set("../cgroup.subtree_control", "+memory +pids")?;
        Ok(Self {
            cgroup: open(".")?,
            memory: rustix::system::sysinfo().totalram,
            memory_events: open("memory.events")?,
            process_events: open("pids.events")?,
            memory_kills: AtomicU64::new(0),
        })
    }

    /// Sets the limits that `controls` asks for, or else the defaults.
    pub fn enforce(&mut self, controls: &Controls) -> io::Result<()> {
        let total = rustix::system::sysinfo().totalram;
        self.memory = memory_limit(controls, total);
        set("memory.max", &self.memory.to_string())?;
        set("pids.max", &task_limit(controls, total).to_string())
    }

    /// Starts later commands one level down. A cgroup with processes of its own cannot give
    /// controllers to those below it, and containers need them.
    pub fn make_room_for_containers(&mut self) -> io::Result<()> {
        fs::create_dir(format!("{CGROUP}/commands")).context("make the commands' cgroup")?;
        self.cgroup = open("commands")?;
        Ok(())
    }

    pub fn cgroup(&self) -> BorrowedFd<'_> {
        self.cgroup.as_fd()
    }

    pub fn memory(&self) -> u64 {
        self.memory
    }

    pub fn count_memory_kill(&self) {
        self.memory_kills.fetch_add(1, Ordering::SeqCst);
    }

    pub fn hits(&self) -> Hits {
        let by_kernel = read_counter(&self.memory_events, "oom_kill ").unwrap_or(0);
        Hits {
            memory: by_kernel + self.memory_kills.load(Ordering::SeqCst),
            processes: read_counter(&self.process_events, "max ").unwrap_or(0),
        }
    }

    /// Blames a command's failure on a limit, if one was hit since `before`.
    pub fn explain(&self, outcome: Outcome, before: Hits) -> Outcome {
        let code = outcome.code();
        let now = self.hits();
        if code == 0 {
            outcome
        } else if now.memory > before.memory {
            Outcome::OutOfMemory { code }
        } else if now.processes > before.processes {
            Outcome::ProcessLimit { code }
        } else {
            outcome
        }
    }

    /// Waits until the cgroup holds no process.
    pub fn wait_until_empty(&self) -> io::Result<()> {
        let events = open("cgroup.events")?;
        while read_counter(&events, "populated ")? != 0 {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&events, PollFlags::PRI)], None))?;
        }
        Ok(())
    }
}

/// The bytes that the agent may use, in a guest with `total` bytes. The reserve never takes more
/// than half.
fn memory_limit(controls: &Controls, total: u64) -> u64 {
    let reserve = RESERVED_MEMORY + total / 64;
    let most = total.saturating_sub(reserve).max(total / 2);
    match controls.memory {
        Some(limit) => limit.min(most),
        None => most,
    }
}

/// The processes and threads that the agent may have, in a guest with `total` bytes.
fn task_limit(controls: &Controls, total: u64) -> u64 {
    let default = (total / MEMORY_PER_TASK).min(MAX_DEFAULT_TASKS);
    controls.processes.unwrap_or(default).min(MAX_TASKS)
}

/// Writes one of the cgroup's files.
fn set(file: &str, value: &str) -> io::Result<()> {
    fs::write(format!("{CGROUP}/{file}"), value).context(format!("set {file}"))
}

fn open(file: &str) -> io::Result<File> {
    File::open(format!("{CGROUP}/{file}")).context(format_args!("open the cgroup's {file}"))
}

fn read_counter(file: &File, key: &str) -> io::Result<u64> {
    let mut text = [0; 512];
    let len = file.read_at(&mut text, 0)?;
    counter(&String::from_utf8_lossy(&text[..len]), key)
}

/// The number that follows `key` at the start of a line.
pub fn counter(text: &str, key: &str) -> io::Result<u64> {
    let value = text.lines().find_map(|line| {
        let number = line.strip_prefix(key)?.split_whitespace().next()?;
        number.parse().ok()
    });
    value.ok_or_else(|| io::Error::other(format!("the kernel has no counter {key:?}")))
}
