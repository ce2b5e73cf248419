//! Cold boot: from a VMM's process start to a command's first output, with the same kernel and image for all.

use std::fs;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use skep_assets::{Assets, BASE_IMAGE};
use skep_vmm::VmSpec;

use crate::{Better, Error, Measure, Options, Report, SKEP};

const COLD_BOOT: Measure = Measure { name: "cold-boot", unit: "ms", better: Better::Lower };
const RESIDENT: Measure = Measure { name: "vmm-memory", unit: "MiB", better: Better::Lower };
const PRIVATE: Measure = Measure { name: "vmm-private-memory", unit: "MiB", better: Better::Lower };
const WHOLE_RUN: Measure = Measure { name: "whole-run", unit: "ms", better: Better::Lower };

const MEMORY_MIB: u32 = 256;

/// Prints [`OUTPUT`], then waits on the console so that the VMM can be weighed.
const INIT: &str = "init=/bin/cat /etc/hostname -";
const OUTPUT: &str = "colony";

/// What skep's VMM tells its kernel, so that no peer loses by its command line.
const PEER_KERNEL_ARGS: &str = "console=ttyS0 quiet reboot=k panic=-1 swiotlb=noforce";

/// A boot takes seconds in the lab; this only ends one that hangs.
const BOOT_TIME_LIMIT: Duration = Duration::from_secs(180);

/// Measures skep's VMM and each peer that is present. `options.skep` must answer `bench --one-vm` with [`one_vm`].
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    skep_vmm::check_kvm().map_err(|cause| format!("{cause}, or run `skep lab -- skep bench boot`"))?;
    let scratch = tempfile::tempdir()?;
    let mut subjects = subjects(options, scratch.path(), report)?;
    let mut whole_run = Command::new(&options.skep);
    whole_run.args(["run", "--no-repo", "--cpus", "1", "--memory", &format!("{MEMORY_MIB}M"), "--", "true"]);
    whole_run.env("SKEP_HOME", scratch.path().join("home")).stdin(Stdio::null());

    for round in 0..=options.rounds {
        options.progress(&format!("boot: round {} of {}", round + 1, options.rounds + 1));
        let mut samples = Vec::new();
        for (subject, command) in &mut subjects {
            let measured = boot(command).map_err(|cause| format!("{subject} did not boot: {cause}"))?;
            samples.extend(measured.into_iter().map(|(measure, value)| (measure, *subject, value)));
        }
        let start = Instant::now();
        let output = whole_run.output()?;
        if !output.status.success() {
            return Err(format!("`skep run` failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        samples.push((WHOLE_RUN, SKEP, start.elapsed().as_secs_f64() * 1e3));
        if round > 0 {
            samples.into_iter().for_each(|(measure, subject, value)| report.record(measure, subject, value));
            // Nobody always follows the same neighbour's teardown.
            subjects.rotate_left(1);
        }
    }
    Ok(())
}

/// The least that an embedder does: starts a jailed VM with its console on stdout, and waits.
pub fn one_vm(cache: &Path) -> Result<(), Error> {
    let assets = Assets::new(cache);
    let spec = VmSpec::new(assets.kernel()?, assets.image(BASE_IMAGE)?).cpus(1).memory_mib(MEMORY_MIB);
    spec.kernel_args(INIT).console(io::stdout().as_fd().try_clone_to_owned()?).start()?.wait()?;
    Ok(())
}

fn subjects(options: &Options, scratch: &Path, report: &mut Report) -> Result<Vec<(&'static str, Command)>, Error> {
    let assets = Assets::new(&options.cache);
    // Links whose names need no quoting in either peer's syntax.
    std::os::unix::fs::symlink(assets.kernel()?, scratch.join("kernel"))?;
    std::os::unix::fs::symlink(assets.image(BASE_IMAGE)?, scratch.join("root"))?;
    let fill = |template: &str| {
        (template.replace("{kernel}", "kernel").replace("{root}", "root"))
            .replace("{kernel_args}", &format!("{PEER_KERNEL_ARGS} {INIT}"))
            .replace("{memory_mib}", &MEMORY_MIB.to_string())
    };

    let mut skep = Command::new(&options.skep);
    skep.args(["bench", "--one-vm"]);
    let mut subjects = vec![(SKEP, skep)];
    if let Some(program) = skep_runner::find_program("qemu-system-x86_64") {
        let mut qemu = Command::new(program);
        let args = fill(include_str!("../peers/qemu-microvm.args"));
        qemu.args(args.lines().filter(|line| line.starts_with('-')).flat_map(|line| line.splitn(2, ' ')));
        qemu.current_dir(scratch);
        subjects.push(("qemu", qemu));
    } else {
        report.note("QEMU is left out; install the package qemu-system-x86");
    }
    if let Some(program) = &options.firecracker {
        fs::write(scratch.join("firecracker.json"), fill(include_str!("../peers/firecracker.json")))?;
        let mut firecracker = Command::new(std::path::absolute(program)?);
        firecracker.args(["--no-api", "--level", "Error", "--config-file", "firecracker.json"]).current_dir(scratch);
        subjects.push(("firecracker", firecracker));
    } else {
        report.note("Firecracker is left out; name its executable with --firecracker");
    }
    Ok(subjects)
}

fn boot(command: &mut Command) -> Result<Vec<(Measure, f64)>, Error> {
    let (mut console, output) = io::pipe()?;
    command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output);
    let start = Instant::now();
    let spawned = command.spawn();
    // The console ends when the last of the VMM's processes has, if no other copy is open.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut vmm = spawned?;
    let measured = await_output(&mut console, start + BOOT_TIME_LIMIT).map(|()| {
        let boot = (COLD_BOOT, start.elapsed().as_secs_f64() * 1e3);
        [boot].into_iter().chain(vmm_memory(vmm.id()).into_iter().flatten()).collect()
    });
    vmm.kill()?;
    vmm.wait()?;
    io::copy(&mut console, &mut io::sink())?;
    measured
}

fn await_output(console: &mut io::PipeReader, deadline: Instant) -> Result<(), Error> {
    let (mut text, mut chunk) = (String::new(), [0; 4096]);
    while !text.lines().any(|line| line == OUTPUT) {
        let left = deadline.saturating_duration_since(Instant::now()).try_into()?;
        let ready = poll(&mut [PollFd::new(console, PollFlags::IN)], Some(&left))?;
        match if ready > 0 { console.read(&mut chunk)? } else { 0 } {
            0 => return Err(format!("it ended or hung after this output:\n{text}").into()),
            length => text.push_str(&String::from_utf8_lossy(&chunk[..length])),
        }
    }
    Ok(())
}

/// Weighs the process, among `pid` and its descendants, that runs a vCPU.
fn vmm_memory(pid: u32) -> Option<[(Measure, f64); 2]> {
    let mappings = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
    if mappings.contains("kvm-vcpu") {
        return Some([(RESIDENT, beside_guest(&mappings, "Rss:")), (PRIVATE, beside_guest(&mappings, "Anonymous:"))]);
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    children.split_whitespace().find_map(|child| vmm_memory(child.parse().ok()?))
}

/// Sums `field` in MiB over the mappings of an `smaps` file, but for guest RAM, which is known by its size.
fn beside_guest(mappings: &str, field: &str) -> f64 {
    let kib = |line: &str, name: &str| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse::<u32>().ok();
    let (mut is_guest, mut sum) = (false, 0);
    for line in mappings.lines() {
        is_guest = kib(line, "Size:").map_or(is_guest, |size| size > MEMORY_MIB * 1024 * 3 / 4);
        sum += kib(line, field).filter(|_| !is_guest).unwrap_or(0);
    }
    f64::from(sum) / 1024.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_ram_is_not_counted_as_the_vmms() {
        let mappings = "Size: 4096 kB\nRss: 1024 kB\nSize:  262144 kB\nRss: 40000 kB\nSize: 600 kB\nRss:  512 kB\n";
        assert_eq!(beside_guest(mappings, "Rss:"), 1.5);
    }

    #[test]
    fn a_vmm_that_ends_without_the_output_gives_no_figure() {
        let message = boot(Command::new("echo").arg("no colony here")).unwrap_err().to_string();
        assert!(message.contains("no colony here"), "{message}");
    }
}
