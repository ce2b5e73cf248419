//! Ends all that an external guest has started, without a PID namespace and without touching another
//! process of the same user.

use std::{fs, io, thread};

use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, pidfd_open, pidfd_send_signal, wait,
};

use crate::init::Context;
use crate::init::native::greeting;

/// Makes each process below this one its child once it has lost its parent.
pub(super) fn adopt_orphans() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(getpid())).context("become a subreaper")
}

/// Reaps until `agentd` ends, as it does when the host hangs up. Then ends all other processes.
pub(super) fn outlive(agentd: Pid) -> io::Result<()> {
    let handle = pidfd_open(agentd, PidfdFlags::empty())?;
    thread::spawn(move || {
        greeting::await_hang_up();
        let _ = pidfd_send_signal(handle, Signal::KILL);
    });
    loop {
        if let Ok(Some((pid, _))) = wait(WaitOptions::empty())
            && pid == agentd
        {
            return end_descendants();
        }
    }
}

/// Each round's dead leave their own children to this process. A child keeps its id until it is
/// reaped here, so no signal can reach a stranger.
fn end_descendants() -> io::Result<()> {
    loop {
        for child in children()? {
            // This fails for what `sudo` has started, and the wait then lasts until that ends.
            let _ = kill_process(child, Signal::KILL);
        }
        if wait(WaitOptions::empty()).is_err_and(|error| error == Errno::CHILD) {
            return Ok(());
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

fn children() -> io::Result<Vec<Pid>> {
    let own = getpid().as_raw_pid().to_string();
    let mut children = Vec::new();
    for entry in fs::read_dir("/proc").context("list the processes")? {
        let entry = entry?;
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        // The process may have ended meanwhile.
        let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        // After its name, which may hold anything, come its state and its parent.
        let fields = stat.rsplit_once(") ").map_or("", |(_name, rest)| rest);
        if fields.split(' ').nth(1) == Some(&own) {
            children.extend(Pid::from_raw(pid));
        }
    }
    Ok(children)
}
