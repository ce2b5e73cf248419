//! What must be the same where a snapshot is taken and where it is restored.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use kvm_bindings::kvm_cpuid_entry2 as Leaf;
use serde::{Deserialize, Serialize};

use crate::machine::Blueprint;

/// The CPUID leaves that say what a guest may use, and which of their four registers do. The others describe caches and
/// topology, and can differ among the cores of one host.
const FEATURES: [(u32, [bool; 4]); 9] = [
    (0, [true; 4]),
    (1, [true, false, true, true]),
    (7, [true; 4]),
    (0xd, [true; 4]),
    (0x4000_0001, [true; 4]),
    (0x8000_0001, [true; 4]),
    (POWER, [false, false, false, true]),
    (0x8000_0008, [true, true, false, false]),
    (0x8000_0021, [true, false, true, false]),
];
const POWER: u32 = 0x8000_0007;
const INVARIANT_TSC: u32 = 1 << 8;

/// How far the TSC's rate may be off, in parts per million, as a host measures it anew at each boot. A guest keeps time
/// by an invariant TSC, so that gets KVM's own tolerance. Any other only arms timers, and the time is kvmclock's.
const CLOCK_TOLERANCE: u64 = 250;
const TIMER_TOLERANCE: u64 = 20_000;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Host {
    /// Each leaf's function and index, and its registers.
    features: Vec<(u32, u32, [u32; 4])>,
    tsc_khz: u32,
}

impl Host {
    pub(in crate::machine) fn new(supported: &[Leaf], tsc_khz: u32) -> Self {
        let features = supported.iter().filter_map(|leaf| {
            let (_, counts) = FEATURES.iter().find(|(function, _)| *function == leaf.function)?;
            let registers = [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx];
            Some((leaf.function, leaf.index, std::array::from_fn(|at| if counts[at] { registers[at] } else { 0 })))
        });
        Self { features: features.collect(), tsc_khz }
    }

    pub(super) fn fits(&self, here: &Self) -> Result<(), String> {
        let mut both = self.features.iter().chain(&here.features);
        if let Some((leaf, ..)) = both.find(|leaf| !self.features.contains(leaf) || !here.features.contains(leaf)) {
            return Err(format!("it was taken on another CPU or KVM (CPUID leaf {leaf:#x} differs)"));
        }
        let invariant = self.features.iter().any(|(leaf, _, [.., edx])| *leaf == POWER && edx & INVARIANT_TSC != 0);
        let tolerance = if invariant { CLOCK_TOLERANCE } else { TIMER_TOLERANCE };
        let (then, now) = (u64::from(self.tsc_khz), u64::from(here.tsc_khz));
        if then.abs_diff(now) * 1_000_000 > then * tolerance {
            return Err(format!("it was taken on a CPU whose TSC runs at {then} kHz, not {now}"));
        }
        Ok(())
    }
}

/// What the guest has learned of its machine, and cannot be told again.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Shape {
    pub(super) cpus: u8,
    memory_mib: u32,
    shares: bool,
    /// The root image's comes first.
    disk_sizes: Vec<u64>,
    /// The guest has parts of the root image in its cache.
    root_modified: (i64, i64),
}

impl Shape {
    pub(in crate::machine) fn new(blueprint: &Blueprint, disks: &[File]) -> io::Result<Self> {
        let root = disks[0].metadata()?;
        Ok(Self {
            cpus: blueprint.cpus,
            memory_mib: blueprint.memory_mib,
            shares: blueprint.contents.share_server,
            disk_sizes: disks.iter().map(|mut disk| disk.seek(SeekFrom::End(0))).collect::<Result<_, _>>()?,
            root_modified: (root.mtime(), root.mtime_nsec()),
        })
    }

    pub(super) fn fits(&self, asked: &Self) -> Result<(), String> {
        let Self { cpus, memory_mib, shares, disk_sizes, root_modified } = self;
        Err(if (*cpus, *memory_mib) != (asked.cpus, asked.memory_mib) {
            format!("it is of a VM with {cpus} vCPUs and {memory_mib} MiB")
        } else if *shares != asked.shares {
            format!("it is of a VM {} shares", if *shares { "with" } else { "without" })
        } else if (disk_sizes.first(), *root_modified) != (asked.disk_sizes.first(), asked.root_modified) {
            "it is of a VM with another root image".to_owned()
        } else if *disk_sizes != asked.disk_sizes {
            format!("it is of a VM with disks of {:?} bytes", &disk_sizes[1..])
        } else {
            return Ok(());
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(rows: &[(u32, [u32; 4])], tsc_khz: u32) -> Host {
        let leaf = |&(function, [eax, ebx, ecx, edx]): &(u32, [u32; 4])| Leaf {
            function,
            eax,
            ebx,
            ecx,
            edx,
            ..Default::default()
        };
        Host::new(&rows.iter().map(leaf).collect::<Vec<_>>(), tsc_khz)
    }

    #[test]
    fn another_cpu_does_not_fit_but_another_core_of_the_same_does() {
        let taken = host(&[(1, [0x806f8, 0x0100_0800, 7, 1]), (4, [1; 4])], 3_000_000);
        assert_eq!(taken.fits(&host(&[(1, [0x806f8, 0x2b00_0800, 7, 1]), (4, [2; 4])], 3_000_000)), Ok(()));
        let others: [&[_]; 4] = [
            &[(1, [0x906a3, 0, 7, 1])],
            &[(1, [0x806f8, 0, 3, 1])],
            &[(1, [0x806f8, 0, 7, 1]), (7, [0, 1, 0, 0])],
            &[],
        ];
        for other in others {
            assert!(taken.fits(&host(other, 3_000_000)).unwrap_err().contains("another CPU"), "{other:x?}");
        }
    }

    #[test]
    fn a_tsc_that_keeps_the_guests_time_must_run_at_the_same_rate() {
        let fits = |edx, khz| host(&[(POWER, [0, 0, 0, edx])], 2_000_000).fits(&host(&[(POWER, [0, 0, 0, edx])], khz));
        assert!(fits(INVARIANT_TSC, 2_000_500).is_ok() && fits(INVARIANT_TSC, 1_999_499).is_err());
        assert!(fits(0, 1_960_000).is_ok() && fits(0, 2_040_001).is_err());
    }
}
