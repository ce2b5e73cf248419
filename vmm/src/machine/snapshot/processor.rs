//! The state that KVM holds: each vCPU's, the interrupt controllers' and the clock's.
#![allow(unsafe_code)]

use kvm_bindings::*;
use kvm_ioctls::{VcpuFd, VmFd};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use vm_memory::ByteValued;

use crate::Error;
use crate::error::Context;
use crate::jail::Rule;

const MSR_TSC: u32 = 0x10;
const MSR_TSC_DEADLINE: u32 = 0x6e0;
/// KVM keeps this one without listing it.
const MSR_MTRR_DEFAULT: u32 = 0x2ff;

/// Allows the KVM ioctl of this number, which fills a `T`, and reads it first if `also_reads`.
const fn getter<T>(number: u32, also_reads: bool, reason: &str) -> Rule {
    let direction = if also_reads { 3 } else { 2 };
    Rule::with(libc::SYS_ioctl, 1, direction << 30 | (size_of::<T>() as u32) << 16 | KVMIO << 8 | number, reason)
}

/// What the main thread may also call in a VM that allows snapshots. A restore is over before any filter applies.
pub(in crate::machine) const RULES: &[Rule] = &[
    getter::<kvm_irqchip>(0x62, true, "saving the interrupt controllers"),
    getter::<kvm_clock_data>(0x7c, false, "saving kvmclock"),
    getter::<kvm_regs>(0x81, false, "saving the general registers"),
    getter::<kvm_sregs>(0x83, false, "saving the segment and control registers"),
    getter::<kvm_msrs>(0x88, true, "saving the MSRs"),
    getter::<kvm_lapic_state>(0x8e, false, "saving the local APIC"),
    getter::<kvm_mp_state>(0x98, false, "saving whether a vCPU runs, halts or waits to be started"),
    getter::<kvm_vcpu_events>(0x9f, false, "saving pending exceptions and interrupts"),
    getter::<kvm_debugregs>(0xa1, false, "saving the debug registers"),
    getter::<kvm_xsave>(0xa4, false, "saving the floating-point and vector registers"),
    getter::<kvm_xcrs>(0xa6, false, "saving which of those are enabled"),
    Rule::any(libc::SYS_lseek, "finding the pages that the guest has touched"),
    Rule::any(libc::SYS_pwrite64, "writing the snapshot"),
];

/// One of KVM's structures, stored as the bytes that its stable ABI gives it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Raw<T>(T);

macro_rules! raw {
    ($($type:ty),*) => {$(
        // SAFETY: it is made of integers alone, with its padding spelled out as fields, so any bytes are a value.
        unsafe impl ByteValued for Raw<$type> {}
    )*};
}

raw!(kvm_regs, kvm_sregs, kvm_xcrs, kvm_debugregs, kvm_lapic_state, kvm_vcpu_events, kvm_irqchip, [u32; 1024]);

impl<T> Serialize for Raw<T>
where
    Self: ByteValued,
{
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        // Most of these end in unused room.
        let bytes = self.as_slice();
        bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)].serialize(to)
    }
}

impl<'de, T> Deserialize<'de> for Raw<T>
where
    Self: ByteValued,
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (bytes, mut value) = (Vec::<u8>::deserialize(from)?, Self::zeroed());
        let front = value.as_mut_slice().get_mut(..bytes.len());
        front.ok_or_else(|| D::Error::custom("a structure is too long"))?.copy_from_slice(&bytes);
        Ok(value)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Processor {
    activity: u32,
    general: Raw<kvm_regs>,
    special: Raw<kvm_sregs>,
    extended: Raw<[u32; 1024]>,
    extended_controls: Raw<kvm_xcrs>,
    debug: Raw<kvm_debugregs>,
    apic: Raw<kvm_lapic_state>,
    events: Raw<kvm_vcpu_events>,
    msrs: Vec<(u32, u64)>,
}

impl Processor {
    pub(super) fn save(vcpu: &VcpuFd, listed_msrs: &[u32]) -> Result<Self, Error> {
        let save = || {
            Ok::<_, kvm_ioctls::Error>(Self {
                // First, as asking for it makes KVM act on a pending INIT or start-up signal.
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
        };
        save().cannot("save a vCPU")
    }

    /// The order matters: the special registers enable the APIC, the APIC's timer mode decides whether a deadline is
    /// taken, and the general registers clear a pending exception.
    fn restore(&self, vcpu: &VcpuFd) -> Result<(), String> {
        let registers = || {
            vcpu.set_mp_state(kvm_mp_state { mp_state: self.activity })?;
            vcpu.set_regs(&self.general.0)?;
            vcpu.set_sregs(&self.special.0)?;
            // SAFETY: KVM reads more than this structure only for a process that has asked for AMX, and this has not.
            unsafe { vcpu.set_xsave(&kvm_xsave { region: self.extended.0, ..Default::default() }) }?;
            vcpu.set_xcrs(&self.extended_controls.0)?;
            vcpu.set_debug_regs(&self.debug.0)?;
            vcpu.set_lapic(&self.apic.0)?;
            read_msrs(vcpu, &self.msrs.iter().map(|(index, _)| *index).collect::<Vec<_>>())
        };
        // KVM lists MSRs that this vCPU lacks and cannot be given. Those still have the value that they started with.
        let fresh = registers().map_err(|cause| cause.to_string())?;
        let changed = self.msrs.iter().filter(|msr| msr.0 != MSR_TSC_DEADLINE && !fresh.contains(msr));
        // A deadline reads as zero once it has passed, and its interrupt may not have reached the APIC by then.
        let deadline = self.msr(MSR_TSC_DEADLINE).map(|due| (MSR_TSC_DEADLINE, due.max(1)));
        write_msrs(vcpu, &changed.copied().chain(deadline).collect::<Vec<_>>())?;
        vcpu.set_vcpu_events(&self.events.0).map_err(|cause| cause.to_string())
    }

    fn msr(&self, wanted: u32) -> Option<u64> {
        self.msrs.iter().find(|(index, _)| *index == wanted).map(|(_, value)| *value)
    }
}

pub(super) fn restore_all(processors: &[Processor], vcpus: &[VcpuFd]) -> Result<(), String> {
    // KVM takes a TSC within a second of the last one written as a wish to stay in step with it. That suits the later
    // vCPUs, but before Linux 6.7 it also sets the first back to zero if the guest has run for less than a second.
    let far_off = processors[0].msr(MSR_TSC).map(|count| (MSR_TSC, count.wrapping_add(1 << 40)));
    write_msrs(&vcpus[0], far_off.as_slice())?;
    processors.iter().zip(vcpus).try_for_each(|(processor, vcpu)| processor.restore(vcpu))
}

fn entries(msrs: impl Iterator<Item = (u32, u64)>) -> Result<Msrs, kvm_ioctls::Error> {
    let entries: Vec<_> = msrs.map(|(index, data)| kvm_msr_entry { index, data, ..Default::default() }).collect();
    Msrs::from_entries(&entries).map_err(|_| kvm_ioctls::Error::new(libc::E2BIG))
}

/// Leaves out those that this vCPU does not have.
fn read_msrs(vcpu: &VcpuFd, mut indices: &[u32]) -> Result<Vec<(u32, u64)>, kvm_ioctls::Error> {
    let mut values = Vec::new();
    while !indices.is_empty() {
        let mut batch = entries(indices.iter().take(KVM_MAX_MSR_ENTRIES - 1).map(|index| (*index, 0)))?;
        let count = vcpu.get_msrs(&mut batch)?;
        values.extend(batch.as_slice()[..count].iter().map(|msr| (msr.index, msr.data)));
        indices = &indices[count + usize::from(count < batch.as_slice().len())..];
    }
    Ok(values)
}

fn write_msrs(vcpu: &VcpuFd, msrs: &[(u32, u64)]) -> Result<(), String> {
    let accepted = entries(msrs.iter().copied()).and_then(|batch| vcpu.set_msrs(&batch));
    msrs.get(accepted.map_err(|cause| cause.to_string())?).map_or(Ok(()), |(index, _)| Err(format!("MSR {index:#x}")))
}

#[derive(Serialize, Deserialize)]
pub(super) struct Chipset {
    controllers: Vec<Raw<kvm_irqchip>>,
    clock: u64,
}

impl Chipset {
    pub(super) fn save(vm: &VmFd) -> Result<Self, kvm_ioctls::Error> {
        let controllers = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC].map(|chip_id| {
            let mut chip = kvm_irqchip { chip_id, ..Default::default() };
            vm.get_irqchip(&mut chip).map(|()| Raw(chip))
        });
        Ok(Self { controllers: controllers.into_iter().collect::<Result<_, _>>()?, clock: vm.get_clock()?.clock })
    }

    /// The clock goes on from where it stopped, so to the guest no time has passed.
    pub(super) fn restore(&self, vm: &VmFd) -> Result<(), kvm_ioctls::Error> {
        self.controllers.iter().try_for_each(|chip| vm.set_irqchip(&chip.0))?;
        vm.set_clock(&kvm_clock_data { clock: self.clock, ..Default::default() })
    }
}
