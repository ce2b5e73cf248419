//! vsock alone, beside Firecracker's: the same kernel, and the same program at each end.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use serde_json::json;
use skep_vmm::VmSpec;

use crate::rig::{MEMORY_MIB, Rig, Samples, turn};
use crate::running::{PATIENCE, Running};
use crate::{Error, Measure, Options, Report, SKEP};

const TO_GUEST: Measure = Measure::higher("vsock-to-guest", "MiB/s");
const FROM_GUEST: Measure = Measure::higher("vsock-from-guest", "MiB/s");
const ROUND_TRIP: Measure = Measure::lower("vsock-round-trip", "us");

const PORT: u32 = 1024;
const ROUND_TRIPS: u32 = 200;
/// What each end reads or writes at a time.
const BLOCK: usize = 64 << 10;
/// The program is the guest's second disk, which is the one thing that both VMMs can hand over.
const INIT: &str = "init=/usr/bin/python3 -S /dev/vdb";

/// Measures throughput each way, and the time of a small message and its answer.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    fs::write(rig.path("program"), format!("{:\n<4096}", include_str!("vsock.py")))?;
    let spec = VmSpec::new(rig.path("kernel"), rig.path("root")).memory_mib(MEMORY_MIB).disk(rig.path("program"));
    let mut vm = spec.kernel_args(INIT).listen(PORT).start()?;
    let mut guests = vec![(SKEP, vm.take_listener(PORT).ok_or("the VM has no listener")?.accept()?)];

    let listener = UnixListener::bind(rig.path(&format!("vsock_{PORT}")))?;
    let command = rig.firecracker("--no-api", INIT, |config| {
        config["vsock"] = json!({ "guest_cid": 3, "uds_path": "vsock" });
        let program = json!({ "drive_id": "program", "path_on_host": "program", "is_root_device": false });
        config["drives"] = json!([config["drives"][0], program]);
    })?;
    let mut firecracker = command.map(|mut command| Running::start(&mut command)).transpose()?;
    if let Some(firecracker) = &mut firecracker {
        firecracker.await_line("connected")?;
        guests.push(("firecracker", listener.accept()?.0));
    }
    let turns = guests.iter().map(|(subject, guest)| turn(subject, || measure(guest, options.transfer_mib)));
    rig.rounds("vsock", report, turns.collect())
}

fn measure(mut guest: &UnixStream, mib: usize) -> Samples {
    guest.set_read_timeout(Some(PATIENCE))?;
    let mut block = vec![0; BLOCK];
    let mut seconds = |times: u32, take: usize, give: usize| -> Result<f64, Error> {
        let start = Instant::now();
        for _ in 0..times {
            guest.write_all([take as u64, give as u64].map(u64::to_le_bytes).as_flattened())?;
            (0..take / BLOCK).try_for_each(|_| guest.write_all(&block))?;
            (0..give).step_by(BLOCK).try_for_each(|done| guest.read_exact(&mut block[..BLOCK.min(give - done)]))?;
        }
        Ok(start.elapsed().as_secs_f64() / f64::from(times))
    };
    Ok(vec![
        (TO_GUEST, mib as f64 / seconds(1, mib << 20, 1)?),
        (FROM_GUEST, mib as f64 / seconds(1, 0, mib << 20)?),
        (ROUND_TRIP, seconds(ROUND_TRIPS, 0, 1)? * 1e6),
    ])
}
