//! Finds the spare that a colony has left.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::install::Install;
use crate::rig::output;
use crate::running::Running;
use crate::{Error, weigh};

/// A spare has parked once it has not run for this long.
const QUIET: Duration = Duration::from_millis(300);
const START_TIME: Duration = Duration::from_secs(120);

/// Runs colonies until there is a spare, and checks that a colony does start from one.
pub(crate) fn prove(skep: &Install) -> Result<(), Error> {
    output(&mut skep.run("--no-repo -- true"))?;
    let spare = await_parked(skep)?;
    let mut colony = Running::start(&mut skep.run("--no-repo -- sh -e"))?;
    colony.time(":")?;
    if name_of(spare) != "skep-keeper\n" {
        return Err("the colony did not start from the spare".into());
    }
    colony.finish()?;
    await_parked(skep)?;
    Ok(())
}

/// Waits until `skep` has a spare that has finished its start, and returns its process id.
pub(crate) fn await_parked(skep: &Install) -> Result<u32, Error> {
    let began = Instant::now();
    let mut before = None;
    while began.elapsed() < START_TIME {
        let now = find(skep).map(|pid| (pid, weigh::cpu_ticks(pid)));
        if let Some((pid, _)) = now
            && now == before
            && weigh::has_vcpu(pid)
        {
            return Ok(pid);
        }
        before = now;
        thread::sleep(QUIET);
    }
    Err("no spare has started".into())
}

/// A spare's arguments name the folder of its colonies.
fn find(skep: &Install) -> Option<u32> {
    let home = skep.home.as_os_str().as_bytes();
    weigh::entries("/proc").find_map(|folder| {
        let pid = folder.file_name()?.to_str()?.parse().ok()?;
        if name_of(pid) != "skep-spare\n" {
            return None;
        }
        let arguments = fs::read(folder.join("cmdline")).ok()?;
        let mut words = arguments.split(|&byte| byte == 0);
        words.find(|word| word.starts_with(home)).map(|_| pid)
    })
}

fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default()
}
