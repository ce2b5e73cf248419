//! How often the guest has left its vCPUs, from KVM's binary statistics.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd};

use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};

const KVM_GET_STATS_FD: libc::Ioctl = 0xaece;
/// KVM's header, names and values take about 4 KiB.
const MAX_STATISTICS: usize = 32 << 10;

/// VM exits by reason, summed over the vCPUs. Most are handled inside KVM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExitCounts {
    /// Port I/O: the console and the legacy devices.
    pub port_io: u64,
    /// Writes to virtio registers, but for kicks and acknowledgements, which stay inside KVM. A read is no exit.
    pub mmio: u64,
    /// First touches of a page, and first writes to a page that is shared with a snapshot.
    pub page_faults: u64,
    /// A vCPU went idle.
    pub halts: u64,
    /// Interrupts of the host, and waits for the guest to take one of its own. These grow with time, not with work.
    pub interrupts: u64,
    /// The rest: CPUID, MSRs, the APICs, timers, kicks and hypercalls.
    pub other: u64,
}

pub(super) struct Counters(Vec<io::Result<File>>);

impl Counters {
    /// Call it before the vCPUs run: an ioctl on one waits until it stops.
    #[allow(unsafe_code)]
    pub(super) fn open(vcpus: &[VcpuFd]) -> Self {
        // SAFETY: the ioctl takes no argument, and returns a new descriptor.
        let open = |vcpu: &VcpuFd| match unsafe { libc::ioctl(vcpu.as_raw_fd(), KVM_GET_STATS_FD, 0) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: nothing else owns the descriptor.
            fd => Ok(unsafe { File::from_raw_fd(fd) }),
        };
        Self(vcpus.iter().map(open).collect())
    }

    pub(super) fn read(&self) -> io::Result<ExitCounts> {
        let (mut counts, mut total, mut bytes) = (ExitCounts::default(), 0, vec![0; MAX_STATISTICS]);
        for file in &self.0 {
            let file = file.as_ref().map_err(|cause| io::Error::other(format!("this needs Linux 5.14 ({cause})")))?;
            let length = rustix::io::preadv(file, &mut [IoSliceMut::new(&mut bytes)], 0)?;
            let value = |name| statistic(&bytes[..length], name).unwrap_or(0);
            total += value("exits");
            counts.port_io += value("io_exits");
            counts.mmio += value("mmio_exits");
            counts.page_faults += value("pf_fixed");
            counts.halts += value("halt_exits");
            counts.interrupts += value("irq_exits") + value("irq_window_exits");
        }
        let named = counts.port_io + counts.mmio + counts.page_faults + counts.halts + counts.interrupts;
        counts.other = total.saturating_sub(named);
        Ok(counts)
    }
}

/// The file has a header, a descriptor for each statistic (16 bytes and its name), and the values.
fn statistic(file: &[u8], name: &str) -> Option<u64> {
    let word = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let [name_size, count, descriptors, values] = [4, 8, 16, 20].map(|at| word(file, at));
    let mut descriptors = file.get(descriptors?..)?.chunks_exact(16 + name_size?).take(count?);
    let found = descriptors.find(|entry| entry[16..].split(|byte| *byte == 0).next() == Some(name.as_bytes()))?;
    Some(u64::from_le_bytes(*file.get(values? + word(found, 8)?..)?.first_chunk()?))
}
