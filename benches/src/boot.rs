//! Starting a guest: the time to a command's first output, the VMM's memory, and counts that hold
//! on any machine.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use skep_assets::{Assets, BASE_IMAGE};
use skep_vmm::VmSpec;

use crate::install::{Install, Spares};
use crate::rig::{MEMORY_MIB, Rig, Samples, turn};
use crate::running::Running;
use crate::{Error, Measure, Options, Report, SKEP, firecracker, spare, weigh};

const COLD_BOOT: Measure = Measure::lower("cold-boot", "ms");
const WARM_START: Measure = Measure::lower("warm-start", "ms");
const TEMPLATE_START: Measure = Measure::lower("template-start", "ms");
const WHOLE_RUN: Measure = Measure::lower("whole-run", "ms");
const VMM_MEMORY: Measure = Measure::lower("vmm-memory", "MiB");
const VMM_PRIVATE_MEMORY: Measure = Measure::lower("vmm-private-memory", "MiB");
const SYSTEM_CALLS: Measure = Measure::lower("system-calls", "calls");
const KVM_RUNS: Measure = Measure::lower("exits-to-vmm", "exits");
/// The kinds of VM exit, each with the name of KVM's own counter.
const EXITS: [(Measure, &str); 7] = [
    (Measure::lower("exits", "exits"), "exits"),
    (Measure::lower("exits-page-fault", "exits"), "pf_fixed"),
    (Measure::lower("exits-port", "exits"), "io_exits"),
    (Measure::lower("exits-mmio", "exits"), "mmio_exits"),
    (Measure::lower("exits-halt", "exits"), "halt_exits"),
    (Measure::lower("exits-host-interrupt", "exits"), "irq_exits"),
    (
        Measure::lower("exits-interrupt-window", "exits"),
        "irq_window_exits",
    ),
];
/// Where debugfs has a folder of counters for each VM.
const KVM_COUNTERS: &str = "/sys/kernel/debug/kvm";

/// Prints [`OUTPUT`], then waits on the console so that the VMM can be weighed.
const INIT: &str = "init=/bin/cat /etc/hostname -";
const OUTPUT: &str = "colony";
/// The same for a guest that has booted already.
const COMMAND: &str = "/bin/echo colony";

const FIRECRACKER: &str = "firecracker";
/// The subjects of the counts that are a whole `skep run`, and not the VMM alone.
const RUNS: [&str; 2] = ["skep-run", "skep-other-run"];

/// Times each kind of start. `options.skep` must answer `bench --one-vm` with [`one_vm`].
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let installs = Install::all(rig)?;
    let with_spares = Install::this(rig, Spares::On)?;
    spare::prove(&with_spares)?;

    let mut turns = vec![turn(SKEP, || {
        let samples = first_output(&with_spares, WARM_START)?;
        spare::await_parked(&with_spares)?;
        Ok(samples)
    })];
    for skep in &installs {
        turns.push(turn(skep.subject, || first_output(skep, TEMPLATE_START)));
    }
    if let Some(mut command) = save_firecracker(rig)? {
        turns.push(turn("firecracker-restore", move || {
            restore_firecracker(rig, &mut command)
        }));
    }
    for (subject, mut command) in cold_subjects(rig, &installs, report)? {
        turns.push(turn(subject, move || cold_boot(subject, &mut command)));
    }

    for skep in &installs {
        let mut command = skep.run("--no-repo -- true");
        turns.push(turn(skep.subject, move || whole_run(&mut command)));
    }
    if let Some(mut command) = rig.microsandbox("--no-net -- true")? {
        turns.push(turn("microsandbox", move || whole_run(&mut command)));
    }

    report.note(
        "warm-start is `skep run` to first output from a spare, and template-start with none; the \
         latter's `firecracker` is that VMM's cold boot",
    );
    rig.rounds("boot", report, turns)
}

fn first_output(skep: &Install, measure: Measure) -> Samples {
    let mut colony = Running::start(&mut skep.run(&format!("--no-repo -- {COMMAND}")))?;
    let start = colony.await_line(OUTPUT)?;
    colony.finish()?;
    Ok(vec![(measure, start)])
}

fn cold_boot(subject: &str, command: &mut Command) -> Samples {
    let mut vmm = Running::start(command)?;
    let boot = vmm.await_line(OUTPUT)?;

    let mut samples = vec![(COLD_BOOT, boot)];
    if subject == FIRECRACKER {
        // A start from a template is also compared with Firecracker's cold boot.
        samples.push((TEMPLATE_START, boot));
    }
    if let Some(memory) = weigh::vmm(vmm.id()) {
        samples.push((VMM_MEMORY, memory.resident));
        samples.push((VMM_PRIVATE_MEMORY, memory.private));
    }
    Ok(samples)
}

fn whole_run(command: &mut Command) -> Samples {
    let time = Running::start(command)?.finish()?;
    Ok(vec![(WHOLE_RUN, time)])
}

/// Counts VM exits and system calls up to the first output. Tracing slows a boot, and so adds timer
/// interrupts.
pub fn count(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let strace = &skep_runner::find_program("strace")
        .ok_or("counting system calls needs the package strace")?;
    if fs::read_dir(KVM_COUNTERS).is_err() {
        report.note(format!(
            "exits by reason are left out; they need root, and debugfs for {KVM_COUNTERS}"
        ));
    }
    let installs = Install::all(rig)?;
    let mut subjects = cold_subjects(rig, &installs, report)?;
    for (subject, skep) in RUNS.into_iter().zip(&installs) {
        subjects.push((subject, skep.run("--no-repo -- cat")));
    }
    let turns = subjects.into_iter().map(|(subject, command)| {
        // With -D the subject stays this process's child.
        let mut traced = rig.command(strace, "-D -f -qq -e signal=none -o trace");
        traced.arg(command.get_program()).args(command.get_args());
        traced.envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        turn(subject, move || count_once(rig, subject, &mut traced))
    });
    rig.rounds("counts", report, turns.collect())
}

fn count_once(rig: &Rig, subject: &str, traced: &mut Command) -> Samples {
    let other_vms: BTreeSet<_> = weigh::entries(KVM_COUNTERS).collect();
    let mut vmm = Running::start(traced)?;
    if RUNS.contains(&subject) {
        // Its command is `cat`, which prints this back and then keeps the VM alive.
        vmm.type_line(OUTPUT)?;
    }
    vmm.await_line(OUTPUT)?;

    let mut samples = Vec::new();
    if let Some(vm) = weigh::entries(KVM_COUNTERS).find(|folder| !other_vms.contains(folder)) {
        for (measure, counter) in EXITS {
            if let Some(count) = read_counter(&vm.join(counter)) {
                samples.push((measure, count));
            }
        }
    }
    let calls = count_calls(&fs::read_to_string(rig.path("trace"))?);
    samples.push((KVM_RUNS, calls.kvm_runs as f64));
    samples.push((SYSTEM_CALLS, calls.others as f64));
    Ok(samples)
}

fn read_counter(file: &Path) -> Option<f64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// How many system calls ran a vCPU, and how many did anything else.
#[derive(Default)]
struct Calls {
    kvm_runs: usize,
    others: usize,
}

/// Counts the calls in strace's output, which shows a call in two lines if another came between.
fn count_calls(trace: &str) -> Calls {
    let mut calls = Calls::default();
    for line in trace.lines().filter(|line| !line.contains(" resumed>")) {
        if line.contains(", KVM_RUN") {
            calls.kvm_runs += 1;
        } else {
            calls.others += 1;
        }
    }
    calls
}

/// The least that an embedder does: starts a jailed VM with its console on stdout, and waits.
pub fn one_vm(cache: &Path, vmm: &Path) -> Result<(), Error> {
    let assets = Assets::new(cache);
    let spec = VmSpec::new(assets.kernel()?, assets.image(BASE_IMAGE)?)
        .helper(vmm)
        .cpus(1)
        .memory_mib(MEMORY_MIB);
    spec.kernel_args(INIT)
        .console(io::stdout().as_fd().try_clone_to_owned()?)
        .start()?
        .wait()?;
    Ok(())
}

/// The command with which each installed VMM boots a guest into [`INIT`].
fn cold_subjects(
    rig: &Rig,
    installs: &[Install],
    report: &mut Report,
) -> Result<Vec<(&'static str, Command)>, Error> {
    let mut subjects = Vec::new();
    for skep in installs {
        subjects.push((skep.subject, skep.command("bench --one-vm")));
    }
    if let Some(command) = rig.firecracker("--no-api", INIT, |_| ())? {
        subjects.push((FIRECRACKER, command));
    }
    match rig.qemu(INIT) {
        Some(command) => subjects.push(("qemu", command)),
        None => report.note("QEMU is left out; install the package qemu-system-x86"),
    }
    Ok(subjects)
}

/// Saves a Firecracker guest at a shell's prompt, and returns the command that restores it.
fn save_firecracker(rig: &Rig) -> Result<Option<Command>, Error> {
    let Some(mut command) = rig.firecracker(firecracker::WITH_API, "init=/bin/sh", |_| ())? else {
        return Ok(None);
    };
    let mut vmm = Running::start(&mut command)?;
    vmm.await_line("# ")?;
    firecracker::snapshot(rig, &command).map(Some)
}

/// Times Firecracker from its start, through loading the snapshot, to a command's output.
fn restore_firecracker(rig: &Rig, command: &mut Command) -> Samples {
    let mut vmm = firecracker::restore(rig, command)?;
    vmm.type_line(COMMAND)?;
    let time = vmm.await_line(OUTPUT)?;
    Ok(vec![(WARM_START, time), (TEMPLATE_START, time)])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_call_that_strace_shows_in_two_parts_counts_once() {
        let trace = "7 ioctl(9, KVM_RUN <unfinished ...>\n8 close(3) = 0\n8 getpid() = 7\n7 <... ioctl resumed>, 0) = 0\n";
        let calls = super::count_calls(trace);
        assert_eq!(calls.kvm_runs, 1);
        assert_eq!(calls.others, 2);
    }
}
