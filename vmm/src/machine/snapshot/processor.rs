//! The state that KVM holds: each vCPU's, the interrupt controllers' and the clock's.
#![allow(unsafe_code)]

use kvm_bindings::*;
use kvm_ioctls::{VcpuFd, VmFd};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use vm_memory::ByteValued;

use crate::jail::Rule;

const MSR_TSC: u32 = 0x10;
const MSR_TSC_DEADLINE: u32 = 0x6e0;
/// KVM keeps this one without listing it.
const MSR_MTRR_DEFAULT: u32 = 0x2ff;

/// A model-specific register's index and its value.
type Msr = (u32, u64);

// The direction bits of an ioctl's number, as the caller sees them.
const READ: u32 = 2;
const READ_WRITE: u32 = 3;

/// Allows the KVM ioctl of this number whose argument is a `T`.
const fn allow_ioctl<T>(number: u32, direction: u32, reason: &str) -> Rule {
    let request = direction << 30 | (size_of::<T>() as u32) << 16 | KVMIO << 8 | number;
    Rule::with(libc::SYS_ioctl, 1, request, reason)
}

/// What the main thread may also call in a VM that allows snapshots. A restore is over before any
/// filter applies.
pub(in crate::machine) const RULES: &[Rule] = &[
    allow_ioctl::<kvm_irqchip>(0x62, READ_WRITE, "saving the interrupt controllers"),
    allow_ioctl::<kvm_clock_data>(0x7c, READ, "saving kvmclock"),
    allow_ioctl::<kvm_regs>(0x81, READ, "saving the general registers"),
    allow_ioctl::<kvm_sregs>(0x83, READ, "saving the segment and control registers"),
    allow_ioctl::<kvm_msrs>(0x88, READ_WRITE, "saving the MSRs"),
    allow_ioctl::<kvm_lapic_state>(0x8e, READ, "saving the local APIC"),
    allow_ioctl::<kvm_mp_state>(
        0x98,
        READ,
        "saving whether a vCPU runs, halts or waits to be started",
    ),
    allow_ioctl::<kvm_vcpu_events>(0x9f, READ, "saving pending exceptions and interrupts"),
    allow_ioctl::<kvm_debugregs>(0xa1, READ, "saving the debug registers"),
    allow_ioctl::<kvm_xsave>(0xa4, READ, "saving the floating-point and vector registers"),
    allow_ioctl::<kvm_xcrs>(0xa6, READ, "saving which of those are enabled"),
    Rule::any(libc::SYS_pread64, "finding the pages that a fork must copy"),
    Rule::any(libc::SYS_ftruncate, "sizing the memory that follows a fork"),
    Rule::any(libc::SYS_pwrite64, "writing the snapshot"),
];

/// One of KVM's structures, stored as the bytes that its stable ABI gives it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Raw<T>(T);

macro_rules! raw {
    ($($type:ty),*) => {$(
        // SAFETY: it is made of integers alone, with its padding spelled out as fields, so any
        // bytes are a value.
        unsafe impl ByteValued for Raw<$type> {}
    )*};
}

raw!(
    kvm_regs,
    kvm_sregs,
    kvm_xcrs,
    kvm_debugregs,
    kvm_lapic_state,
    kvm_vcpu_events,
    kvm_irqchip,
    [u32; 1024]
);

impl<T> Serialize for Raw<T>
where
    Self: ByteValued,
{
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        // Most of these structures end in unused room, so the trailing zeros are left out.
        let bytes = self.as_slice();
        let length = match bytes.iter().rposition(|byte| *byte != 0) {
            Some(last) => last + 1,
            None => 0,
        };
        bytes[..length].serialize(to)
    }
}

impl<'de, T> Deserialize<'de> for Raw<T>
where
    Self: ByteValued,
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(from)?;
        let mut value = Self::zeroed();
        let Some(front) = value.as_mut_slice().get_mut(..bytes.len()) else {
            return Err(D::Error::custom("a structure is too long"));
        };
        front.copy_from_slice(&bytes);
        Ok(value)
    }
}

/// The state of one vCPU.
#[derive(Serialize, Deserialize)]
pub(super) struct Processor {
    /// KVM's `mp_state`: whether the vCPU runs, halts or waits to be started.
    activity: u32,
    general: Raw<kvm_regs>,
    special: Raw<kvm_sregs>,
    /// The XSAVE area, with the floating-point and vector registers.
    extended: Raw<[u32; 1024]>,
    extended_controls: Raw<kvm_xcrs>,
    debug: Raw<kvm_debugregs>,
    apic: Raw<kvm_lapic_state>,
    events: Raw<kvm_vcpu_events>,
    msrs: Vec<Msr>,
}

impl Processor {
    /// `listed_msrs` are the MSRs that KVM says it can save.
    pub(super) fn save(vcpu: &VcpuFd, listed_msrs: &[u32]) -> Result<Self, kvm_ioctls::Error> {
        Ok(Self {
            // This comes first, because asking for it makes KVM act on a pending INIT or start-up
            // signal.
            activity: vcpu.get_mp_state()?.mp_state,
            general: Raw(vcpu.get_regs()?),
            special: Raw(vcpu.get_sregs()?),
            extended: Raw(vcpu.get_xsave()?.region),
            extended_controls: Raw(vcpu.get_xcrs()?),
            debug: Raw(vcpu.get_debug_regs()?),
            apic: Raw(vcpu.get_lapic()?),
            msrs: read_msrs(vcpu, &[listed_msrs, &[MSR_MTRR_DEFAULT]].concat())?,
            events: Raw(vcpu.get_vcpu_events()?),
        })
    }

    /// The order matters. The MSRs follow the APIC, whose timer mode decides whether a deadline is
    /// taken. The events follow the general registers, since setting those clears a pending
    /// exception.
    fn restore(&self, vcpu: &VcpuFd) -> Result<(), String> {
        self.restore_registers(vcpu)
            .map_err(|cause| cause.to_string())?;
        self.restore_msrs(vcpu)?;
        vcpu.set_vcpu_events(&self.events.0)
            .map_err(|cause| cause.to_string())
    }

    fn restore_registers(&self, vcpu: &VcpuFd) -> Result<(), kvm_ioctls::Error> {
        vcpu.set_mp_state(kvm_mp_state {
            mp_state: self.activity,
        })?;
        vcpu.set_regs(&self.general.0)?;
        vcpu.set_sregs(&self.special.0)?;
        let xsave = kvm_xsave {
            region: self.extended.0,
            ..Default::default()
        };
        // SAFETY: KVM reads more than this structure only for a process that has asked for AMX, and
        // this has not.
        unsafe { vcpu.set_xsave(&xsave) }?;
        vcpu.set_xcrs(&self.extended_controls.0)?;
        vcpu.set_debug_regs(&self.debug.0)?;
        // The APIC follows the special registers, which enable it.
        vcpu.set_lapic(&self.apic.0)
    }

    fn restore_msrs(&self, vcpu: &VcpuFd) -> Result<(), String> {
        // KVM lists MSRs that this vCPU lacks and cannot be given. Those still have the value that
        // they started with, so only the MSRs that differ from a new vCPU's are written.
        let indices: Vec<_> = self.msrs.iter().map(|(index, _)| *index).collect();
        let initial = read_msrs(vcpu, &indices).map_err(|cause| cause.to_string())?;
        let mut to_write = Vec::new();
        for &(index, value) in &self.msrs {
            if index != MSR_TSC_DEADLINE && !initial.contains(&(index, value)) {
                to_write.push((index, value));
            }
        }

        // A deadline reads as zero once it has passed, and its interrupt may not have reached the
        // APIC by then. A deadline of 1 is in the past, so the interrupt comes again.
        if let Some(deadline) = self.msr(MSR_TSC_DEADLINE) {
            to_write.push((MSR_TSC_DEADLINE, deadline.max(1)));
        }
        write_msrs(vcpu, &to_write)
    }

    fn msr(&self, wanted: u32) -> Option<u64> {
        self.msrs
            .iter()
            .find(|(index, _)| *index == wanted)
            .map(|(_, value)| *value)
    }
}

/// Gives each vCPU its saved state. The error is what KVM refused.
pub(super) fn restore_all(processors: &[Processor], vcpus: &[VcpuFd]) -> Result<(), String> {
    // KVM takes a TSC within a second of the last one written as a wish to stay in step with it.
    // That suits the later vCPUs, but before Linux 6.7 it also sets the first back to zero if the
    // guest has run for less than a second. Writing a far-off value first prevents that.
    let far_off = processors[0]
        .msr(MSR_TSC)
        .map(|count| (MSR_TSC, count.wrapping_add(1 << 40)));
    write_msrs(&vcpus[0], far_off.as_slice())?;

    for (processor, vcpu) in processors.iter().zip(vcpus) {
        processor.restore(vcpu)?;
    }
    Ok(())
}

/// Puts MSRs in the form that KVM's ioctls take.
fn msr_batch(msrs: impl Iterator<Item = Msr>) -> Result<Msrs, kvm_ioctls::Error> {
    let entries: Vec<_> = msrs
        .map(|(index, data)| kvm_msr_entry {
            index,
            data,
            ..Default::default()
        })
        .collect();
    Msrs::from_entries(&entries).map_err(|_| kvm_ioctls::Error::new(libc::E2BIG))
}

/// Reads these MSRs, and leaves out those that the vCPU does not have.
fn read_msrs(vcpu: &VcpuFd, mut indices: &[u32]) -> Result<Vec<Msr>, kvm_ioctls::Error> {
    let mut values = Vec::new();
    while !indices.is_empty() {
        let asked = indices.len().min(KVM_MAX_MSR_ENTRIES - 1);
        let mut batch = msr_batch(indices[..asked].iter().map(|index| (*index, 0)))?;
        let read = vcpu.get_msrs(&mut batch)?;
        for msr in &batch.as_slice()[..read] {
            values.push((msr.index, msr.data));
        }

        // KVM stops at the first MSR that it cannot read. The next batch starts after that one.
        let done = if read < asked { read + 1 } else { read };
        indices = &indices[done..];
    }
    Ok(values)
}

/// Fails with the first MSR that KVM refuses.
fn write_msrs(vcpu: &VcpuFd, msrs: &[Msr]) -> Result<(), String> {
    let batch = msr_batch(msrs.iter().copied()).map_err(|cause| cause.to_string())?;
    let accepted = vcpu.set_msrs(&batch).map_err(|cause| cause.to_string())?;
    match msrs.get(accepted) {
        Some((refused, _)) => Err(format!("MSR {refused:#x}")),
        None => Ok(()),
    }
}

/// The state that belongs to no one vCPU: the two PICs, the I/O APIC, and kvmclock.
#[derive(Serialize, Deserialize)]
pub(super) struct Chipset {
    controllers: Vec<Raw<kvm_irqchip>>,
    clock: u64,
}

impl Chipset {
    pub(super) fn save(vm: &VmFd) -> Result<Self, kvm_ioctls::Error> {
        let mut controllers = Vec::new();
        for chip_id in [
            KVM_IRQCHIP_PIC_MASTER,
            KVM_IRQCHIP_PIC_SLAVE,
            KVM_IRQCHIP_IOAPIC,
        ] {
            let mut chip = kvm_irqchip {
                chip_id,
                ..Default::default()
            };
            vm.get_irqchip(&mut chip)?;
            controllers.push(Raw(chip));
        }
        Ok(Self {
            controllers,
            clock: vm.get_clock()?.clock,
        })
    }

    /// The clock goes on from where it stopped, so to the guest no time has passed.
    pub(super) fn restore(&self, vm: &VmFd) -> Result<(), kvm_ioctls::Error> {
        for chip in &self.controllers {
            vm.set_irqchip(&chip.0)?;
        }
        vm.set_clock(&kvm_clock_data {
            clock: self.clock,
            ..Default::default()
        })
    }
}
