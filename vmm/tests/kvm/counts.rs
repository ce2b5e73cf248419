//! Ceilings on what a start costs in counts that hold on any host: VM exits, and the helpers' system calls.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use skep_guest::{Boot, Command};
use skep_vmm::{ExitCounts, Share, Vm, VmSpec};

use crate::snapshot::template;
use crate::{Booted, assets, bare_spec, spec};

/// Runs each helper under strace, which writes a file `trace.PID` in `folder`.
fn traced(spec: VmSpec, folder: &Path) -> VmSpec {
    let (script, helper) = (folder.join("helper"), env!("CARGO_BIN_EXE_skep-vmm-helper"));
    let text = format!("#!/bin/sh\nexec strace -D -f -qq -e signal=none -o \"${{0%/*}}/trace.$$\" '{helper}' \"$@\"\n");
    // A file that this process had open for writing could be held open by another test's child, and then not run.
    let mut write = std::process::Command::new("sh");
    assert!(write.args(["-c", "printf %s \"$0\" >\"$1\"", &text]).arg(&script).status().unwrap().success());
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    spec.helper(script)
}

/// Those that run a vCPU are left out, as each is an exit.
fn system_calls(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let traces = files.filter(|path| path.file_stem().unwrap() == "trace");
    let text: String = traces.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert!(text.contains("KVM_CREATE_VM"), "{text}");
    text.lines().filter(|line| !line.contains(" resumed>") && !line.contains(", KVM_RUN")).count() as u64
}

/// Before Linux 6.11, KVM cannot map a page until the guest touches it.
fn can_pre_fault() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    release.split('.').take(2).map(|number| number.parse().unwrap_or(0)).ge([6, 11])
}

/// The ceilings are for port I/O, virtio registers, page faults, other exits and system calls.
#[track_caller]
fn assert_under(vm: &Vm, folder: &Path, ceilings: [u64; 5]) {
    let exits = vm.exit_counts().unwrap();
    let ExitCounts { port_io, mmio, page_faults, halts, interrupts, other, .. } = exits;
    // A tick of the guest's timer takes one more exit, to set the next.
    let counts = [port_io, mmio, page_faults, other.saturating_sub(halts + interrupts), system_calls(folder)];
    println!("{counts:?} {exits:?}");
    assert!(page_faults > 0 && other > 0, "{exits:?}");
    assert!(counts.iter().zip(ceilings).all(|(count, most)| *count <= most), "{counts:?} is over {ceilings:?}");
}

#[test]
fn a_cold_boot_stays_under_its_ceilings_of_exits_and_system_calls() {
    let folder = tempfile::tempdir().unwrap();
    let (console, sink) = std::io::pipe().unwrap();
    let spec = bare_spec().kernel_args("init=/bin/cat /etc/hostname -").console(sink);
    let vm = traced(spec, folder.path()).start().unwrap();
    assert!(BufReader::new(console).lines().any(|line| line.unwrap() == "colony"));
    assert_under(&vm, folder.path(), [200, 150, if can_pre_fault() { 2800 } else { 5500 }, 2000, 650]);
}

#[test]
fn a_start_from_a_template_stays_under_its_ceilings_of_exits_and_system_calls() {
    let folder = tempfile::tempdir().unwrap();
    let (scratch, snapshot) = (folder.path().join("scratch"), folder.path().join("template"));
    assets().create_scratch(&scratch, 64 << 20).unwrap();
    let machine = || spec().disk(&scratch).share(Share::read_only("src", env!("CARGO_MANIFEST_DIR")));
    template(machine(), &snapshot);
    let vm = traced(machine(), folder.path()).restore(&snapshot).unwrap();
    let clone = Booted::of(vm, Boot::new().mount_read_only("src", "/src"));
    assert!(clone.run(&Command::new("cat").arg("/src/Cargo.toml")).stdout.starts_with(b"[package]"));
    assert_under(&clone.vm, folder.path(), [0, 0, if can_pre_fault() { 1600 } else { 3600 }, 800, 1400]);
}
