//! vsock alone, beside Firecracker's: the same kernel, and the same program at each end.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use skep_vmm::VmSpec;

use crate::firecracker::add_vsock_and_program;
use crate::rig::{MEMORY_MIB, PROGRAM_INIT, Rig, Samples, turn};
use crate::running::{PATIENCE, Running};
use crate::{Error, Measure, Options, Report, SKEP};

const TO_GUEST: Measure = Measure::higher("vsock-to-guest", "MiB/s");
const FROM_GUEST: Measure = Measure::higher("vsock-from-guest", "MiB/s");
const ROUND_TRIP: Measure = Measure::lower("vsock-round-trip", "us");

const PORT: u32 = 1024;
const ROUND_TRIPS: u32 = 200;
/// What each end reads or writes at a time.
const BLOCK: usize = 64 << 10;

/// Measures throughput each way, and the time of a small message and its answer.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    let program = rig.write_program("program", include_str!("vsock.py"))?;
    let spec = VmSpec::new(rig.path("kernel"), rig.path("root"))
        .memory_mib(MEMORY_MIB)
        .helper(&options.vmm)
        .disk(program);
    let mut vm = spec.kernel_args(PROGRAM_INIT).listen(PORT).start()?;
    let guest = vm
        .take_listener(PORT)
        .ok_or("the VM has no listener")?
        .accept()?;
    let mut guests = vec![(SKEP, guest)];

    let listener = UnixListener::bind(rig.path(&format!("vsock_{PORT}")))?;
    let command = rig.firecracker("--no-api", PROGRAM_INIT, add_vsock_and_program)?;
    // It must live until the last round has ended.
    let mut firecracker = match command {
        Some(mut command) => Some(Running::start(&mut command)?),
        None => None,
    };
    if let Some(firecracker) = &mut firecracker {
        firecracker.await_line("connected")?;
        let (guest, _) = listener.accept()?;
        guests.push(("firecracker", guest));
    }
    let turns = guests
        .iter()
        .map(|(subject, guest)| turn(subject, || measure(guest, options.transfer_mib)));
    rig.rounds("vsock", report, turns.collect())
}

fn measure(guest: &UnixStream, mib: usize) -> Samples {
    guest.set_read_timeout(Some(PATIENCE))?;
    let mut block = vec![0; BLOCK];
    let upload = Exchange {
        to_guest: mib << 20,
        from_guest: 1,
    };
    let download = Exchange {
        to_guest: 0,
        from_guest: mib << 20,
    };
    let ping = Exchange {
        to_guest: 0,
        from_guest: 1,
    };

    let upload_seconds = upload.mean_seconds(1, guest, &mut block)?;
    let download_seconds = download.mean_seconds(1, guest, &mut block)?;
    let ping_seconds = ping.mean_seconds(ROUND_TRIPS, guest, &mut block)?;
    Ok(vec![
        (TO_GUEST, mib as f64 / upload_seconds),
        (FROM_GUEST, mib as f64 / download_seconds),
        (ROUND_TRIP, ping_seconds * 1e6),
    ])
}

/// One request to `vsock.py`: how many bytes it is to read, and how many it is then to write.
struct Exchange {
    to_guest: usize,
    from_guest: usize,
}

impl Exchange {
    /// Makes the exchange `times` times, with `block` as the buffer.
    fn mean_seconds(
        &self,
        times: u32,
        mut guest: &UnixStream,
        block: &mut [u8],
    ) -> Result<f64, Error> {
        let header = [self.to_guest as u64, self.from_guest as u64].map(u64::to_le_bytes);
        let start = Instant::now();
        for _ in 0..times {
            guest.write_all(header.as_flattened())?;
            for _ in 0..self.to_guest / BLOCK {
                guest.write_all(block)?;
            }
            for done in (0..self.from_guest).step_by(BLOCK) {
                let length = BLOCK.min(self.from_guest - done);
                guest.read_exact(&mut block[..length])?;
            }
        }
        Ok(start.elapsed().as_secs_f64() / f64::from(times))
    }
}
