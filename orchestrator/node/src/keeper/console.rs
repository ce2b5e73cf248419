//! `console.log`: the guest's serial console, redacted on its way to the disk.

use std::fs::File;
use std::io::{self, PipeReader};
use std::path::Path;
use std::thread;

use skep_model::passwords::RedactedLog;
use skep_model::{Context, Result};

use crate::LocalSpec;

/// Starts a new log at `path`, and a thread that copies to it what comes `from_vm`.
pub(super) fn keep(spec: &LocalSpec, from_vm: PipeReader, path: &Path) -> Result<()> {
    start_logging(spec, from_vm, path).cannot("create the colony's console log")
}

fn start_logging(spec: &LocalSpec, mut from_vm: PipeReader, path: &Path) -> io::Result<()> {
    let file = File::create(path)?;
    // The lock is held until the last byte is written, which `wait_for_end` relies on.
    file.lock_shared()?;
    let mut log = RedactedLog::new(file, spec.passwords.clone());
    // If the disk is full the thread ends, and the VM goes on without a log.
    thread::spawn(move || io::copy(&mut from_vm, &mut log));
    Ok(())
}

/// Waits until all the console output of a VM that has been reaped is in the log.
pub(super) fn wait_for_end(spec: &LocalSpec) {
    // Without a log there is nothing to wait for.
    if let Ok(log) = File::open(spec.colony().console_log()) {
        let _ = log.lock();
    }
}
