//! The VMM as a library: a restore beside Firecracker's, and forks of a running VM.
//!
//! Every guest runs the same program, which answers a vsock connection with a command's output.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Instant;

use skep_vmm::{Vm, VmSpec};

use crate::rig::{MEMORY_MIB, PROGRAM_INIT, Rig, Samples, turn};
use crate::running::{PATIENCE, Running, milliseconds};
use crate::{Error, Measure, Options, Report, SKEP, firecracker, weigh};

const RESTORE: Measure = Measure::lower("restore", "ms");
/// How many children a fork has, with the measures of each child's time and of its own memory.
const FORKS: [(usize, Measure, Measure); 2] = [
    (
        1,
        Measure::lower("fork", "ms"),
        Measure::lower("fork-memory", "MiB"),
    ),
    (
        32,
        Measure::lower("fork-32", "ms"),
        Measure::lower("fork-32-memory", "MiB"),
    ),
];

const PORT: u32 = 1024;
const PROGRAM: &str = include_str!("echo.py");
const LISTENING: &str = "listening";
const OUTPUT: &str = "colony";

/// Times each from its start to the command's output.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let saved = boot(rig, "saved")?;
    saved.snapshot(rig.path("snapshot"), &[])?;
    drop(saved);

    let mut turns = vec![turn(SKEP, || restore(rig))];
    if let Some(mut command) = save_firecracker(rig)? {
        turns.push(turn("firecracker", move || {
            restore_firecracker(rig, &mut command)
        }));
    }
    for (children, time, memory) in FORKS {
        let parent = boot(rig, &format!("parent-of-{children}"))?;
        turns.push(turn(SKEP, move || {
            fork(rig, &parent, children, [time, memory])
        }));
    }
    rig.rounds("restore", report, turns)?;

    for (_, time, _) in FORKS {
        report.repeat((RESTORE, SKEP), (time, "skep-restore"));
    }
    Ok(())
}

/// A machine whose second disk is a new file `name`, with the program.
fn spec(rig: &Rig, name: &str) -> Result<VmSpec, Error> {
    let spec = VmSpec::new(rig.path("kernel"), rig.path("root"))
        .helper(&rig.options.vmm)
        .cpus(1)
        .memory_mib(MEMORY_MIB);
    Ok(spec.disk(rig.write_program(name, PROGRAM)?))
}

/// Returns once the guest has answered for the first time.
fn boot(rig: &Rig, name: &str) -> Result<Vm, Error> {
    let (console, to_console) = io::pipe()?;
    let spec = spec(rig, name)?.kernel_args(PROGRAM_INIT);
    let vm = spec.console(to_console).allow_snapshots().start()?;
    await_line(console, LISTENING)?;
    ask(vm.connect(PORT)?)?;
    Ok(vm)
}

fn restore(rig: &Rig) -> Samples {
    let spec = spec(rig, "restored")?;
    let began = Instant::now();
    let vm = spec.restore(rig.path("snapshot"))?;
    ask(vm.connect(PORT)?)?;
    Ok(vec![(RESTORE, milliseconds(began))])
}

fn fork(rig: &Rig, parent: &Vm, count: usize, [time, memory]: [Measure; 2]) -> Samples {
    let specs = (0..count).map(|number| spec(rig, &format!("child-{number}")));
    let specs = specs.collect::<Result<Vec<_>, _>>()?;
    // The parent has worked since its last fork.
    ask(parent.connect(PORT)?)?;

    let began = Instant::now();
    let children = parent.fork_many(specs)?;
    for child in &children {
        ask(child.connect(PORT)?)?;
    }
    let mut samples = vec![(time, milliseconds(began) / count as f64)];

    if weigh::is_allowed() {
        let mut own = 0.0;
        for pid in children.iter().flat_map(Vm::pids) {
            own += weigh::unshared(pid)?;
        }
        samples.push((memory, own / count as f64));
    }
    Ok(samples)
}

fn save_firecracker(rig: &Rig) -> Result<Option<Command>, Error> {
    rig.write_program("program", PROGRAM)?;
    let edit = firecracker::add_vsock_and_program;
    let Some(mut command) = rig.firecracker(firecracker::WITH_API, PROGRAM_INIT, edit)? else {
        return Ok(None);
    };
    let mut vmm = Running::start(&mut command)?;
    vmm.await_line(LISTENING)?;
    ask(connect_to_firecracker(rig)?)?;
    firecracker::snapshot(rig, &command).map(Some)
}

fn restore_firecracker(rig: &Rig, command: &mut Command) -> Samples {
    fs::remove_file(rig.path("vsock"))?;
    let began = Instant::now();
    let _vmm = firecracker::restore(rig, command)?;
    ask(connect_to_firecracker(rig)?)?;
    Ok(vec![(RESTORE, milliseconds(began))])
}

fn connect_to_firecracker(rig: &Rig) -> io::Result<UnixStream> {
    let mut guest = UnixStream::connect(rig.path("vsock"))?;
    guest.write_all(format!("CONNECT {PORT}\n").as_bytes())?;
    Ok(guest)
}

fn ask(guest: UnixStream) -> Result<(), Error> {
    guest.set_read_timeout(Some(PATIENCE))?;
    await_line(guest, OUTPUT)
}

fn await_line(from: impl io::Read, wanted: &str) -> Result<(), Error> {
    for line in BufReader::new(from).lines() {
        if line? == wanted {
            return Ok(());
        }
    }
    Err(format!("the guest did not print {wanted:?}").into())
}
