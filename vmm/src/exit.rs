//! How a VM ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SystemCall;

/// How a VM ended. Both helper processes are gone by the time that a caller sees one. It prints as
/// its reason, with the forbidden call if there was one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// Why it ended.
    pub reason: ExitReason,
    /// The last 8 KiB of the serial console, if the guest ended the VM; empty if the host did. The
    /// guest wrote this, so escape it before it reaches a terminal.
    pub console: String,
    /// After [`ExitReason::SeccompKill`], the call. It is unknown if the helper had blocked
    /// signals.
    #[serde(default)]
    pub forbidden_call: Option<SystemCall>,
}

impl Exit {
    pub(crate) fn new(reason: ExitReason, console: String) -> Self {
        Self {
            reason,
            console,
            forbidden_call: None,
        }
    }

    /// The end of a VM whose `helper` was killed by its seccomp filter.
    pub(crate) fn killed(helper: Helper, forbidden_call: Option<SystemCall>) -> Self {
        Self {
            reason: ExitReason::SeccompKill(helper),
            console: String::new(),
            forbidden_call,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.forbidden_call {
            Some(call) => write!(f, "{}: {call}", self.reason),
            None => self.reason.fmt(f),
        }
    }
}

/// Why a VM ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ExitReason {
    /// The guest asked for a reboot, which is how a machine without firmware powers off.
    Shutdown,
    /// [`crate::Vm::stop`] ended it.
    Stopped,
    /// The guest kernel panicked.
    Panic,
    /// A vCPU faulted while it handled a double fault.
    TripleFault,
    /// A helper made a system call outside its allow-list, and the host kernel killed it. Treat it
    /// as a break-out attempt.
    SeccompKill(Helper),
    /// A helper failed or was killed from outside; the text says how.
    Failed(Helper, String),
}

/// One of a VM's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Helper {
    /// Runs the vCPUs and the devices.
    Vmm,
    /// Serves the shares over vhost-user.
    ShareServer,
    /// The init of a guest that runs on the host's kernel, in the VMM's place.
    NativeInit,
}

impl fmt::Display for ExitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shutdown => f.write_str("the guest shut down"),
            Self::Stopped => f.write_str("the VM was stopped"),
            Self::Panic => f.write_str("the guest kernel panicked"),
            Self::TripleFault => f.write_str("the guest triple-faulted"),
            Self::SeccompKill(helper) => write!(
                f,
                "the {helper} made a forbidden system call and was killed"
            ),
            Self::Failed(helper, how) => write!(f, "the {helper} failed: {how}"),
        }
    }
}

impl fmt::Display for Helper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vmm => "VMM",
            Self::ShareServer => "share server",
            Self::NativeInit => "sandbox's init",
        })
    }
}
