//! What each vCPU is told about itself: pure functions from what KVM supports to CPUID leaves and MSRs.
//!
//! The guest sees one socket with one single-threaded core for each vCPU, whose APIC id is its index. Each core has
//! its own L1 and L2 cache, and all share L3. `KVM_GET_SUPPORTED_CPUID` leaves the host's topology, or none, in these
//! fields, and KVM's API documentation makes filling them in the VMM's job.

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2 as Leaf, kvm_msr_entry};

const FEATURES: u32 = 1;
const INTEL_CACHES: u32 = 4;
const INTEL_COUNTERS: u32 = 0xa;
const TOPOLOGY: u32 = 0xb;
const TOPOLOGY_V2: u32 = 0x1f;
const AMD_FEATURES: u32 = 0x8000_0001;
const AMD_SIZES: u32 = 0x8000_0008;
const AMD_NESTED: u32 = 0x8000_000a;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_TOPOLOGY: u32 = 0x8000_001e;
const AMD_COUNTERS: u32 = 0x8000_0022;

// Leaf 1, ECX.
const VMX: u32 = 1 << 5;
const COUNTER_CAPABILITIES: u32 = 1 << 15;
const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
// Leaf 1, EDX.
const MANY_PER_SOCKET: u32 = 28;
// Leaf 0x8000_0001, ECX.
const CORES_NOT_THREADS: u32 = 1;
const SVM: u32 = 1 << 2;
const TOPOLOGY_EXTENSIONS: u32 = 22;
const CORE_COUNTERS: u32 = 1 << 23;

const MSR_MISC_ENABLE: u32 = 0x1a0;
const MSR_MTRR_DEFAULT: u32 = 0x2ff;

/// The leaves for vCPU `id` of `count`. Nested virtualisation and performance counters are left out: a coding agent
/// needs neither, and both are large parts of KVM for a hostile guest to reach.
pub(super) fn leaves(supported: &[Leaf], id: u32, count: u32) -> Vec<Leaf> {
    let has = |function| supported.iter().any(|leaf| leaf.function == function);
    let amd = is_amd(supported);
    let ids = count.next_power_of_two();
    let cache_sharers = |eax: u32, all: u32| if eax >> 5 & 0b111 >= 3 { all - 1 } else { 0 };

    let mut leaves: Vec<_> =
        supported.iter().filter(|leaf| !matches!(leaf.function, TOPOLOGY | TOPOLOGY_V2)).copied().collect();
    for leaf in &mut leaves {
        let describes_a_cache = leaf.eax & 0x1f != 0;
        match leaf.function {
            FEATURES => {
                set(&mut leaf.ebx, 24, 8, id);
                set(&mut leaf.ebx, 16, 8, if amd { count } else { ids });
                leaf.ecx = leaf.ecx & !(VMX | COUNTER_CAPABILITIES) | TSC_DEADLINE | HYPERVISOR;
                set(&mut leaf.edx, MANY_PER_SOCKET, 1, (count > 1).into());
            }
            INTEL_CACHES if describes_a_cache => {
                let sharers = cache_sharers(leaf.eax, ids);
                set(&mut leaf.eax, 14, 12, sharers);
                set(&mut leaf.eax, 26, 6, ids - 1);
            }
            AMD_CACHES if describes_a_cache => {
                let sharers = cache_sharers(leaf.eax, count);
                set(&mut leaf.eax, 14, 12, sharers);
            }
            AMD_FEATURES if amd => {
                leaf.ecx &= !(SVM | CORE_COUNTERS);
                set(&mut leaf.ecx, CORES_NOT_THREADS, 1, (count > 1).into());
                set(&mut leaf.ecx, TOPOLOGY_EXTENSIONS, 1, (has(AMD_CACHES) && has(AMD_TOPOLOGY)).into());
            }
            AMD_SIZES if amd => leaf.ecx = ids.ilog2() << 12 | (count - 1),
            AMD_TOPOLOGY => [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx] = [id, id, 0, 0],
            INTEL_COUNTERS | AMD_COUNTERS | AMD_NESTED => [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx] = [0; 4],
            _ => {}
        }
    }
    for function in [TOPOLOGY, TOPOLOGY_V2].into_iter().filter(|function| has(*function)) {
        // Each level: the bits of the id below the next level, how many vCPUs it holds, and its type.
        let levels = [(0, 1, 1), (ids.ilog2(), count, 2), (0, 0, 0)];
        leaves.extend((0..).zip(levels).map(|(index, (eax, ebx, kind))| Leaf {
            function,
            index,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax,
            ebx,
            ecx: kind << 8 | index,
            edx: id,
            ..Default::default()
        }));
    }
    leaves
}

/// The MSRs that firmware would have set. KVM's reset values are right for the rest.
pub(super) fn msrs(supported: &[Leaf]) -> Vec<kvm_msr_entry> {
    let msr = |index, data| kvm_msr_entry { index, data, ..Default::default() };
    // MTRRs on, and all memory write-back; with them off, it is uncached.
    let mut msrs = vec![msr(MSR_MTRR_DEFAULT, 1 << 11 | 6)];
    if !is_amd(supported) {
        // Fast strings on, or Linux shuns `rep movsb`; branch tracing and event sampling unavailable.
        msrs.push(msr(MSR_MISC_ENABLE, 1 | 1 << 11 | 1 << 12));
    }
    msrs
}

fn is_amd(supported: &[Leaf]) -> bool {
    supported.iter().any(|leaf| leaf.function == 0 && matches!(&leaf.ebx.to_le_bytes(), b"Auth" | b"Hygo"))
}

fn set(register: &mut u32, shift: u32, width: u32, value: u32) {
    let mask = ((1 << width) - 1) << shift;
    *register = *register & !mask | value << shift & mask;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(rows: &[(u32, u32, [u32; 4])]) -> Vec<Leaf> {
        let leaf = |&(function, index, [eax, ebx, ecx, edx]): &(u32, u32, [u32; 4])| Leaf {
            function,
            index,
            eax,
            ebx,
            ecx,
            edx,
            ..Default::default()
        };
        rows.iter().map(leaf).collect()
    }

    /// Shaped like a Xeon with 32 cores of two threads, asked on its thread 0x2b.
    fn intel() -> Vec<Leaf> {
        host(&[
            (0, 0, [0x1f, u32::from_le_bytes(*b"Genu"), 0, 0]),
            (FEATURES, 0, [0x806f8, 0x2b40_0800, 1 << 21 | VMX | COUNTER_CAPABILITIES, 1]),
            (INTEL_CACHES, 0, [0x7c00_4121, 1, 2, 3]),
            (INTEL_CACHES, 1, [0x7c00_4143, 1, 2, 3]),
            (INTEL_CACHES, 2, [0x7c0f_c163, 1, 2, 3]),
            (INTEL_CACHES, 3, [0; 4]),
            (INTEL_COUNTERS, 0, [0x0830_0802, 0, 0, 0x8603]),
            (TOPOLOGY, 0, [0, 0, 0, 0x2b]),
            (TOPOLOGY_V2, 0, [0, 0, 0, 0x2b]),
            (AMD_FEATURES, 0, [0, 0, 0x121, 0]),
            (AMD_SIZES, 0, [0x3934, 0, 0, 0]),
        ])
    }

    fn amd() -> Vec<Leaf> {
        host(&[
            (0, 0, [0x10, u32::from_le_bytes(*b"Auth"), 0, 0]),
            (FEATURES, 0, [0xa00f11, 0x2b40_0800, 0, 1]),
            (TOPOLOGY, 0, [0, 0, 0, 0x2b]),
            (AMD_FEATURES, 0, [0, 0, 1 | SVM | CORE_COUNTERS, 0]),
            (AMD_SIZES, 0, [0x3030, 0, 0x707f, 0]),
            (AMD_NESTED, 0, [1, 8, 0, 0xff]),
            (AMD_CACHES, 0, [0x4121, 1, 2, 3]),
            (AMD_CACHES, 1, [0x3_c163, 1, 2, 3]),
            (AMD_TOPOLOGY, 0, [0; 4]),
        ])
    }

    fn read(leaves: &[Leaf], function: u32, index: u32) -> [u32; 4] {
        let found: Vec<_> = leaves.iter().filter(|leaf| (leaf.function, leaf.index) == (function, index)).collect();
        assert_eq!(found.len(), 1, "leaf {function:#x}.{index}");
        [found[0].eax, found[0].ebx, found[0].ecx, found[0].edx]
    }

    #[test]
    fn an_intel_guest_sees_one_socket_of_single_threaded_cores() {
        let leaves = leaves(&intel(), 5, 6);
        let features = [0x806f8, 0x0508_0800, 1 << 21 | TSC_DEADLINE | HYPERVISOR, 1 | 1 << 28];
        assert_eq!(read(&leaves, FEATURES, 0), features);
        let caches = [0, 1, 2, 3].map(|index| read(&leaves, INTEL_CACHES, index)[0]);
        assert_eq!(caches, [0x1c00_0121, 0x1c00_0143, 0x1c01_c163, 0]);
        for function in [TOPOLOGY, TOPOLOGY_V2] {
            let levels = [0, 1, 2].map(|index| read(&leaves, function, index));
            assert_eq!(levels, [[0, 1, 0x100, 5], [3, 6, 0x201, 5], [0, 0, 2, 5]]);
        }
        assert_eq!(read(&leaves, INTEL_COUNTERS, 0), [0; 4]);
        // These fields are reserved on Intel.
        assert_eq!((read(&leaves, AMD_FEATURES, 0)[2], read(&leaves, AMD_SIZES, 0)[2]), (0x121, 0));
    }

    #[test]
    fn an_amd_guest_sees_one_socket_of_single_threaded_cores() {
        let leaves = leaves(&amd(), 5, 6);
        assert_eq!(read(&leaves, FEATURES, 0)[1], 0x0506_0800);
        assert_eq!(read(&leaves, AMD_FEATURES, 0)[2], 1 | 1 << 1 | 1 << 22);
        assert_eq!(read(&leaves, AMD_SIZES, 0), [0x3030, 0, 0x3005, 0]);
        assert_eq!([0, 1].map(|index| read(&leaves, AMD_CACHES, index)[0]), [0x121, 0x1_4163]);
        assert_eq!(read(&leaves, AMD_TOPOLOGY, 0), [5, 5, 0, 0]);
        assert_eq!(read(&leaves, AMD_NESTED, 0), [0; 4]);
        assert!(leaves.iter().all(|leaf| leaf.function != TOPOLOGY_V2));
    }

    #[test]
    fn a_lone_vcpu_claims_no_siblings() {
        for supported in [intel(), amd()] {
            let leaves = leaves(&supported, 0, 1);
            let [_, ebx, _, edx] = read(&leaves, FEATURES, 0);
            assert_eq!((ebx, edx), (0x0001_0800, 1));
            assert_eq!(read(&leaves, TOPOLOGY, 1), [0, 1, 0x201, 0]);
        }
    }

    #[test]
    fn only_intel_gets_the_fast_string_msr() {
        let listed = |supported: &[Leaf]| msrs(supported).iter().map(|msr| (msr.index, msr.data)).collect::<Vec<_>>();
        assert_eq!(listed(&intel()), [(0x2ff, 0x806), (0x1a0, 0x1801)]);
        assert_eq!(listed(&amd()), [(0x2ff, 0x806)]);
    }
}
