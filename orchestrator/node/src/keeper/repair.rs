//! Checks a scratch disk after an unclean stop. The guest wrote it, so the host must not read it:
//! e2fsck runs in a VM of its own, which has skep's base image, that disk, and no share or network.
//! The keeper takes one byte from that guest.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use skep_assets::BASE_IMAGE;
use skep_guest::{BOOT_PORT, Repair};
use skep_model::{Context, Ending, Error, Fix, LogEvent, Progress, Result, Sandbox, Status};
use skep_store::EventLog;
use skep_vmm::ExitReason;

use super::inbox::Inbox;
use super::machine::Machine;
use super::watch::BOOT_DEADLINE;
use crate::LocalSpec;

/// e2fsck takes seconds for the usual disk, and minutes for one with millions of files on a slow
/// host.
const REPAIR_DEADLINE: Duration = Duration::from_secs(30 * 60);
/// How long the keeper waits for a request to stop before it checks whether the repair is done.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Checks and repairs the colony's scratch disk, if it has one. Returns `None` if the colony can go
/// on to start, and otherwise how it ends.
pub(super) fn scratch_disk(
    spec: &LocalSpec,
    inbox: &Inbox,
    progress: &mut dyn Progress,
) -> Option<Ending> {
    if spec.sandbox != Sandbox::Vm {
        crate::native::tell_of_unclean_stop(spec.sandbox, progress);
        return None;
    }
    if !spec.colony().scratch_disk().exists() {
        return None;
    }
    progress.say("the last stop was not clean, so the scratch disk is checked first".to_owned());
    match check(spec, inbox, progress) {
        Ok(ending) => ending,
        Err(error) => Some(Ending::new(Status::Error, error)),
    }
}

/// Runs the repair VM until it is done or the colony is stopped, and acts on the result.
fn check(spec: &LocalSpec, inbox: &Inbox, progress: &mut dyn Progress) -> Result<Option<Ending>> {
    let colony = spec.colony();
    let assets = spec.assets();
    let machine = Machine::new(assets.kernel()?, assets.image(BASE_IMAGE)?, spec);
    let log = colony.folder.join("repair.log");
    let (from_vm, console) = std::io::pipe().cannot("create a pipe")?;
    super::console::keep(spec, from_vm, &log)?;
    let mut vm = machine
        .vm_spec()
        .disk(colony.scratch_disk())
        .console(console)
        .start()?;

    // A thread waits for the guest, so that this one can take a request to stop.
    let listener = vm.take_listener(BOOT_PORT).expect("the spec listens on it");
    let repairing = thread::spawn(move || {
        let parked = listener.accept_timeout(BOOT_DEADLINE).ok()?;
        skep_guest::repair(&parked, REPAIR_DEADLINE).ok()
    });
    let mut stopped_by = None;
    while stopped_by.is_none() && !repairing.is_finished() {
        stopped_by = inbox.stop_within(POLL_INTERVAL);
    }
    let exit = vm.stop()?;

    if let ExitReason::SeccompKill(_) = exit.reason {
        EventLog::create(&colony)?.add(LogEvent::Defeated(exit.to_string()))?;
        let reason = format_args!(
            "colony {} was flagged while its scratch disk was checked: {exit}",
            spec.id
        );
        return Ok(Some(Ending::defeat(reason)));
    }
    if let Some(signal) = stopped_by {
        return Ok(Some(Ending::stopped(signal)));
    }
    match repairing.join().ok().flatten() {
        Some(Repair::Sound) => Ok(None),
        Some(Repair::Beyond) => {
            set_aside(&colony.scratch_disk(), progress)?;
            Ok(None)
        }
        _ => Err(Error::failed(format_args!(
            "the check of the scratch disk did not finish; see {}",
            log.display()
        ))
        .with_fix(Fix::ResumeWithMemory)),
    }
}

/// Renames a disk that is beyond repair. The colony goes on with an empty one, and the user can
/// still try to recover files from the old one.
fn set_aside(disk: &Path, progress: &mut dyn Progress) -> Result<()> {
    let aside = disk.with_file_name(format!("scratch-damaged-{}.ext4", skep_store::now()));
    fs::rename(disk, &aside).cannot("set the damaged scratch disk aside")?;
    progress.say(format_args!(
        "the scratch disk is beyond repair, so what was installed outside /workspace is gone; it is kept as {}",
        aside.display()
    ));
    Ok(())
}
