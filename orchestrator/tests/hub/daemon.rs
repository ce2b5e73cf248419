//! The processes that run beside a test, and waiting on them.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// Only a hang takes this long, in however slow a lab.
const PATIENCE: Duration = Duration::from_secs(300);

/// A process group that is killed when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        let log = File::options().append(true).create(true).open(log).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let started = command.process_group(0).spawn();
        Self(started.expect("run scripts/install-test-tools"))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        // A probe is often a process, which must leave the labs their CPUs.
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_secs(1)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
