//! Times the phases of the boot, and tells the host how the boot went.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::die;
use crate::Phase;
use crate::protocol::BootReply;

/// A phase that failed, and why.
pub(super) struct Failure {
    pub phase: Phase,
    pub error: io::Error,
}

/// When each phase ended. By default it counts from the kernel's start.
#[derive(Default)]
pub(super) struct Timeline {
    origin: Duration,
    ends: Vec<(Phase, Duration)>,
}

impl Timeline {
    pub fn starting_now() -> Self {
        Self {
            origin: uptime(),
            ends: Vec::new(),
        }
    }

    /// Runs `step` as `phase`, and notes when it ended.
    pub fn run<T>(
        &mut self,
        phase: Phase,
        step: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, Failure> {
        let value = step().map_err(|error| Failure { phase, error })?;
        let end = uptime().saturating_sub(self.origin);
        self.ends.push((phase, end));
        Ok(value)
    }
}

fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

/// The answer to the boot message, which the host is waiting for.
pub struct Report {
    pub(super) host: File,
    pub(super) timeline: Timeline,
}

impl Report {
    /// Runs one phase of the boot. If it fails, the host is told and the guest powers off.
    pub fn run<T>(&mut self, phase: Phase, step: impl FnOnce() -> io::Result<T>) -> T {
        match self.timeline.run(phase, step) {
            Ok(value) => value,
            Err(failure) => self.fail(failure),
        }
    }

    /// Tells the host that the guest takes commands.
    pub fn ready(mut self) {
        let reply = BootReply::Ready(self.timeline.ends);
        let _ = self.host.write_all(&reply.encode());
    }

    /// Tells the host of `failure`, and powers off.
    pub(super) fn fail(&mut self, failure: Failure) -> ! {
        let Failure { phase, error } = failure;
        let reply = BootReply::Failed(phase, error.to_string());
        let _ = self.host.write_all(&reply.encode());
        // Powering off before the host hangs up could lose the message.
        let _ = io::copy(&mut self.host, &mut io::sink());
        die(format_args!("{phase}: {error}"))
    }
}
