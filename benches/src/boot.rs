//! Starting a guest: the time to a command's first output, the VMM's memory, and counts that hold on any machine.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skep_assets::{Assets, BASE_IMAGE};
use skep_vmm::VmSpec;

use crate::rig::{MEMORY_MIB, Rig, Samples, turn};
use crate::running::Running;
use crate::{Error, Measure, Options, Report, SKEP, weigh};

const COLD_BOOT: Measure = Measure::lower("cold-boot", "ms");
const TEMPLATE_START: Measure = Measure::lower("template-start", "ms");
const WHOLE_RUN: Measure = Measure::lower("whole-run", "ms");
const MEMORY: [Measure; 2] = [Measure::lower("vmm-memory", "MiB"), Measure::lower("vmm-private-memory", "MiB")];
const SYSTEM_CALLS: Measure = Measure::lower("system-calls", "calls");
const KVM_RUNS: Measure = Measure::lower("exits-to-vmm", "exits");
/// Each with the name of KVM's own counter.
const EXITS: [(Measure, &str); 7] = [
    (Measure::lower("exits", "exits"), "exits"),
    (Measure::lower("exits-page-fault", "exits"), "pf_fixed"),
    (Measure::lower("exits-port", "exits"), "io_exits"),
    (Measure::lower("exits-mmio", "exits"), "mmio_exits"),
    (Measure::lower("exits-halt", "exits"), "halt_exits"),
    (Measure::lower("exits-host-interrupt", "exits"), "irq_exits"),
    (Measure::lower("exits-interrupt-window", "exits"), "irq_window_exits"),
];
/// It has a folder for each VM.
const KVM_COUNTERS: &str = "/sys/kernel/debug/kvm";

/// Prints [`OUTPUT`], then waits on the console so that the VMM can be weighed.
const INIT: &str = "init=/bin/cat /etc/hostname -";
const OUTPUT: &str = "colony";
/// The same for a guest that has booted already.
const COMMAND: &str = "/bin/echo colony";
/// Firecracker makes its socket first of all.
const API_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Times each kind of start. `options.skep` must answer `bench --one-vm` with [`one_vm`].
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let whole_run = |mut command| move || Ok(vec![(WHOLE_RUN, Running::start(&mut command)?.finish()?)]);
    let mut turns = vec![turn(SKEP, || {
        let mut colony = Running::start(&mut rig.skep_run(&format!("--no-repo -- {COMMAND}")))?;
        let start = colony.await_line(OUTPUT)?;
        colony.finish().map(|_| vec![(TEMPLATE_START, start)])
    })];
    if let Some(mut command) = snapshot(rig)? {
        turns.push(turn("firecracker-restore", move || restore(rig, &mut command)));
    }
    for (subject, mut command) in cold_subjects(rig, report)? {
        turns.push(turn(subject, move || {
            let mut vmm = Running::start(&mut command)?;
            let boot = vmm.await_line(OUTPUT)?;
            let times =
                [(COLD_BOOT, boot)].into_iter().chain((subject == "firecracker").then_some((TEMPLATE_START, boot)));
            Ok(times.chain(MEMORY.into_iter().zip(weigh::vmm(vmm.id()).into_iter().flatten())).collect())
        }));
    }
    turns.push(turn(SKEP, whole_run(rig.skep_run("--no-repo -- true"))));
    turns.extend(rig.microsandbox("-- true")?.map(|command| turn("microsandbox", whole_run(command))));
    report.note("template-start is `skep run` to first output; its `firecracker` is that VMM's cold boot");
    rig.rounds("boot", report, turns)
}

/// Counts VM exits and system calls up to the first output. Tracing slows a boot, and so adds timer interrupts.
pub fn count(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let strace = &skep_runner::find_program("strace").ok_or("counting system calls needs the package strace")?;
    if fs::read_dir(KVM_COUNTERS).is_err() {
        report.note(format!("exits by reason are left out; they need root, and debugfs for {KVM_COUNTERS}"));
    }
    let mut subjects = cold_subjects(rig, report)?;
    subjects.push(("skep-run", rig.skep_run("--no-repo -- cat")));
    let turns = subjects.into_iter().map(|(subject, command)| {
        // With -D the subject stays this process's child.
        let mut traced = rig.command(strace, "-D -f -qq -e signal=none -o trace");
        traced.arg(command.get_program()).args(command.get_args());
        turn(subject, move || {
            let others: BTreeSet<_> = weigh::entries(KVM_COUNTERS).collect();
            let mut vmm = Running::start(&mut traced)?;
            if subject == "skep-run" {
                vmm.type_line(OUTPUT)?;
            }
            vmm.await_line(OUTPUT)?;
            let vm = weigh::entries(KVM_COUNTERS).find(|folder| !others.contains(folder));
            let counter = |name| fs::read_to_string(vm.as_ref()?.join(name)).ok()?.trim().parse().ok();
            let mut counts: Vec<_> = EXITS.iter().filter_map(|(exits, name)| Some((*exits, counter(name)?))).collect();
            counts.extend([KVM_RUNS, SYSTEM_CALLS].into_iter().zip(calls(&fs::read_to_string(rig.path("trace"))?)));
            Ok(counts)
        })
    });
    rig.rounds("counts", report, turns.collect())
}

/// How many of the calls in strace's output run a vCPU, and how many do anything else.
fn calls(trace: &str) -> [f64; 2] {
    let calls = trace.lines().filter(|line| !line.contains(" resumed>"));
    let runs = calls.clone().filter(|line| line.contains(", KVM_RUN")).count();
    [runs as f64, (calls.count() - runs) as f64]
}

/// The least that an embedder does: starts a jailed VM with its console on stdout, and waits.
pub fn one_vm(cache: &Path) -> Result<(), Error> {
    let assets = Assets::new(cache);
    let spec = VmSpec::new(assets.kernel()?, assets.image(BASE_IMAGE)?).cpus(1).memory_mib(MEMORY_MIB);
    spec.kernel_args(INIT).console(io::stdout().as_fd().try_clone_to_owned()?).start()?.wait()?;
    Ok(())
}

fn cold_subjects(rig: &Rig, report: &mut Report) -> Result<Vec<(&'static str, Command)>, Error> {
    let mut subjects = vec![(SKEP, rig.command(&rig.options.skep, "bench --one-vm"))];
    subjects.extend(rig.firecracker("--no-api", INIT, |_| ())?.map(|command| ("firecracker", command)));
    match rig.qemu(INIT) {
        Some(command) => subjects.push(("qemu", command)),
        None => report.note("QEMU is left out; install the package qemu-system-x86"),
    }
    Ok(subjects)
}

/// Saves a Firecracker guest at a shell's prompt, and returns the command for [`restore`].
fn snapshot(rig: &Rig) -> Result<Option<Command>, Error> {
    let Some(mut command) = rig.firecracker("--api-sock api", "init=/bin/sh", |_| ())? else { return Ok(None) };
    let mut vmm = Running::start(&mut command)?;
    vmm.await_line("# ")?;
    ask_firecracker(rig, "PATCH /vm", json!({ "state": "Paused" }))?;
    ask_firecracker(rig, "PUT /snapshot/create", json!({ "snapshot_path": "state", "mem_file_path": "memory" }))?;
    Ok(Some(rig.command(command.get_program(), "--level Error --api-sock api")))
}

fn restore(rig: &Rig, command: &mut Command) -> Samples {
    fs::remove_file(rig.path("api"))?;
    let mut vmm = Running::start(command)?;
    let memory = json!({ "backend_type": "File", "backend_path": "memory" });
    let load = json!({ "snapshot_path": "state", "mem_backend": memory, "resume_vm": true });
    ask_firecracker(rig, "PUT /snapshot/load", load)?;
    vmm.type_line(COMMAND)?;
    Ok(vec![(TEMPLATE_START, vmm.await_line(OUTPUT)?)])
}

fn ask_firecracker(rig: &Rig, request: &str, body: Value) -> Result<(), Error> {
    let (start, body) = (Instant::now(), body.to_string());
    let mut api = loop {
        match UnixStream::connect(rig.path("api")) {
            Err(_) if start.elapsed() < API_TIME_LIMIT => std::thread::sleep(Duration::from_micros(200)),
            connected => break connected?,
        }
    };
    api.write_all(format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let mut answer = BufReader::new(api);
    let answer = String::from_utf8_lossy(answer.fill_buf()?);
    if answer.starts_with("HTTP/1.1 204") { Ok(()) } else { Err(format!("{request}: {answer}").into()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_call_that_strace_shows_in_two_parts_counts_once() {
        let trace =
            "7 ioctl(9, KVM_RUN <unfinished ...>\n8 close(3) = 0\n8 getpid() = 7\n7 <... ioctl resumed>, 0) = 0\n";
        assert_eq!(super::calls(trace), [1.0, 2.0]);
    }
}
