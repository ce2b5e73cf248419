//! In a helper that has its namespaces: executes a native guest's init.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::Error;
use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::Jail;

/// Returns only if it fails. `fds` are the channel for the greeting, and the program.
pub(crate) fn become_init(
    arguments: Vec<OsString>,
    fds: Vec<OwnedFd>,
    jail: &Jail,
    reporter: Reporter,
) -> Result<(), Error> {
    let [control, program] = <[OwnedFd; 2]>::try_from(fds)
        .map_err(|_| "the open-file limit is too low")
        .cannot("take the guest's descriptors")?;

    // Without a session of its own, the guest's /dev/tty would be the embedder's terminal.
    rustix::process::setsid().cannot("start a session")?;
    // The guest's memory is the host's, which is to kill one of its processes before all else.
    fs::write("/proc/self/oom_score_adj", "1000").cannot("offer the guest to the OOM killer")?;
    jail.leave_hosts_mounts()?;

    let mut init = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    init.arg0("skep-init").args(arguments).stdin(control);
    reporter.ready();
    Err(init.exec()).cannot("start the guest's init")
}
