//! Ceilings on what a start costs in counts that hold on any host: VM exits, and the helpers' system
//! calls; and on the requests for each file in a share.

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
    let text = format!(
        "#!/bin/sh\nexec strace -D -f -qq -e signal=none -o \"${{0%/*}}/trace.$$\" '{helper}' \"$@\"\n"
    );
    // A file that this process had open for writing could be held open by another test's child, and then not run.
    let mut write = std::process::Command::new("sh");
    assert!(
        write
            .args(["-c", "printf %s \"$0\" >\"$1\"", &text])
            .arg(&script)
            .status()
            .unwrap()
            .success()
    );
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    spec.helper(script)
}

/// Those that run a vCPU are left out, as each is an exit.
fn system_calls(folder: &Path) -> u64 {
    let files = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let traces = files.filter(|path| path.file_stem().unwrap() == "trace");
    let text: String = traces
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    assert!(text.contains("KVM_CREATE_VM"), "{text}");
    text.lines()
        .filter(|line| !line.contains(" resumed>") && !line.contains(", KVM_RUN"))
        .count() as u64
}

/// Before Linux 6.11, KVM cannot map a page until the guest touches it.
fn can_pre_fault() -> bool {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    release
        .split('.')
        .take(2)
        .map(|number| number.parse().unwrap_or(0))
        .ge([6, 11])
}

/// Port I/O, virtio registers, page faults, other exits and system calls.
fn counts(vm: &Vm, folder: &Path) -> [u64; 5] {
    let exits = vm.exit_counts().unwrap();
    let ExitCounts {
        port_io,
        mmio,
        page_faults,
        halts,
        interrupts,
        other,
        ..
    } = exits;
    assert!(page_faults > 0 && other > 0, "{exits:?}");
    // A tick of the guest's timer takes one more exit, to set the next.
    [
        port_io,
        mmio,
        page_faults,
        other.saturating_sub(halts + interrupts),
        system_calls(folder),
    ]
}

/// On a busy host a guest gets to its timed chores before its command has run. That only ever adds to a count, so the
/// least of a few starts is the start's own.
#[track_caller]
fn assert_under(ceilings: [u64; 5], start: impl Fn(&Path) -> Vm) {
    let mut least = [u64::MAX; 5];
    for _ in 0..4 {
        let folder = tempfile::tempdir().unwrap();
        let counts = counts(&start(folder.path()), folder.path());
        println!("{counts:?}");
        least = std::array::from_fn(|at| least[at].min(counts[at]));
        if least
            .iter()
            .zip(ceilings)
            .all(|(count, most)| *count <= most)
        {
            return;
        }
    }
    panic!("{least:?} is over {ceilings:?}");
}

#[test]
fn a_cold_boot_stays_under_its_ceilings_of_exits_and_system_calls() {
    assert_under(
        [
            200,
            150,
            if can_pre_fault() { 3200 } else { 6000 },
            2200,
            650,
        ],
        |folder| {
            let (console, sink) = std::io::pipe().unwrap();
            let spec = bare_spec()
                .kernel_args("init=/bin/cat /etc/hostname -")
                .console(sink);
            let vm = traced(spec, folder).start().unwrap();
            assert!(
                BufReader::new(console)
                    .lines()
                    .any(|line| line.unwrap() == "colony")
            );
            vm
        },
    );
}

#[test]
fn a_start_from_a_template_stays_under_its_ceilings_of_exits_and_system_calls() {
    let home = tempfile::tempdir().unwrap();
    let (scratch, snapshot) = (home.path().join("scratch"), home.path().join("template"));
    assets().create_scratch(&scratch, 64 << 20).unwrap();
    let machine = || {
        spec()
            .disk(&scratch)
            .share(Share::read_only("src", env!("CARGO_MANIFEST_DIR")))
    };
    template(machine(), &snapshot);
    assert_under(
        [0, 0, if can_pre_fault() { 1300 } else { 4500 }, 800, 1000],
        |folder| {
            fs::remove_file(&scratch).unwrap();
            assets().create_scratch(&scratch, 64 << 20).unwrap();
            let vm = traced(machine(), folder).restore(&snapshot).unwrap();
            let clone = Booted::of(vm, Boot::new().mount_read_only("src", "/src"));
            assert!(
                clone
                    .run(&Command::new("cat").arg("/src/Cargo.toml"))
                    .stdout
                    .starts_with(b"[package]")
            );
            clone.vm
        },
    );
}

#[test]
fn a_file_in_a_share_stays_under_its_ceilings_of_requests() {
    const FILES: u64 = 200;
    let folder = tempfile::tempdir().unwrap();
    let share = Share::read_write("work", folder.path()).exclusive();
    let guest = Booted::new(spec().share(share), Boot::new().mount("work", "/work"));

    // Each reply of the share server is an interrupt. The archive is in memory, and has been used
    // once, so that no disk adds any.
    let counts = guest.sh(&format!(
        "replies() {{ awk '/virtio/ {{ sum += $2 }} END {{ print sum }}' /proc/interrupts; }}
         cd /dev/shm; mkdir files; for n in $(seq {FILES}); do echo $n >files/$n; done
         tar -cf files.tar files; rm -r files; tar -xf files.tar; replies >/dev/null; cd /work
         a=$(replies); tar -xf /dev/shm/files.tar; b=$(replies); rm -r files; c=$(replies)
         echo $((b - a)) $((c - b))"
    ));
    let counts = Vec::from_iter(counts.split_whitespace().map(|n| n.parse::<u64>().unwrap()));
    assert!((FILES..FILES * 9 / 2).contains(&counts[0]), "{counts:?}");
    assert!((FILES..FILES * 3 / 2).contains(&counts[1]), "{counts:?}");
}
