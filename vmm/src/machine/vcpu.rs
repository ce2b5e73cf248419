//! The vCPU threads: set-up, the run loop, and pausing.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use kvm_bindings::{CpuId, KVM_MAX_CPUID_ENTRIES, Msrs};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd, VmFd};
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use super::bus::Bus;
use super::threads::{self, Threads};
use super::{boot, cpuid};
use crate::devices::lock;
use crate::error::Context;
use crate::helper::Reporter;
use crate::{Error, Exit, ExitReason, Helper};

/// A signal that lands just before a vCPU enters the guest is lost, so pausing signals again at this interval.
const SIGNAL_AGAIN: Duration = Duration::from_millis(1);

pub(super) struct Vcpus {
    threads: Vec<JoinHandle<()>>,
    brake: Arc<Brake>,
}

#[derive(Default)]
struct Brake {
    on: AtomicBool,
    parked: Mutex<usize>,
    changed: Condvar,
}

impl Vcpus {
    pub(super) fn start(
        kvm: &Kvm,
        vm: &VmFd,
        count: u8,
        entry: u64,
        bus: Bus,
        threads: &Threads,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        extern "C" fn leave_guest(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
        register_signal_handler(SIGRTMIN(), leave_guest).cannot("install the vCPU signal handler")?;

        let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).cannot("ask KVM for its CPUID")?;
        let (bus, brake, filter) = (Arc::new(bus), Arc::<Brake>::default(), threads.filter(threads::VCPU)?);
        let spawn = |id| {
            let vcpu = create(vm, &supported, id, count)?;
            if id == 0 {
                boot::aim(&vcpu, entry).cannot("set the boot vCPU's registers")?;
            }
            let (bus, brake) = (bus.clone(), brake.clone());
            threads.spawn(&format!("vcpu{id}"), &filter, move || {
                let reason = run(vcpu, &bus, &brake);
                reporter.finish(Exit { reason, console: bus.console_tail() })
            })
        };
        Ok(Self { threads: (0..count).map(spawn).collect::<Result<_, _>>()?, brake })
    }

    pub(super) fn pause(&self) {
        self.brake.on.store(true, Ordering::SeqCst);
        while *lock(&self.brake.parked) < self.threads.len() {
            // A thread never ends before the process does, so this cannot fail.
            self.threads.iter().for_each(|thread| _ = thread.kill(SIGRTMIN()));
            let parked = lock(&self.brake.parked);
            drop(self.brake.changed.wait_timeout_while(parked, SIGNAL_AGAIN, |parked| *parked < self.threads.len()));
        }
    }

    pub(super) fn resume(&self) {
        let _parked = lock(&self.brake.parked);
        self.brake.on.store(false, Ordering::SeqCst);
        self.brake.changed.notify_all();
    }
}

fn create(vm: &VmFd, supported: &CpuId, id: u8, count: u8) -> Result<VcpuFd, Error> {
    let vcpu = vm.create_vcpu(id.into()).cannot("create a vCPU")?;
    let leaves = CpuId::from_entries(&cpuid::leaves(supported.as_slice(), id.into(), count.into()));
    vcpu.set_cpuid2(&leaves.cannot("list the CPUID leaves")?).cannot("set a vCPU's CPUID")?;
    let msrs = cpuid::msrs(supported.as_slice());
    let accepted = vcpu.set_msrs(&Msrs::from_entries(&msrs).cannot("list the MSRs")?).cannot("set a vCPU's MSRs")?;
    match msrs.get(accepted) {
        Some(refused) => Err(Error::Host(format!("this host's KVM refuses MSR {:#x}", refused.index))),
        None => Ok(vcpu),
    }
}

/// Runs the guest until it ends.
fn run(mut vcpu: VcpuFd, bus: &Bus, brake: &Brake) -> ExitReason {
    loop {
        if brake.on.load(Ordering::SeqCst) {
            // This fails only if the guest does not use kvmclock, and then it has no watchdog to warn.
            let _ = vcpu.kvmclock_ctrl();
            brake.park();
        }
        match vcpu.run() {
            Ok(VcpuExit::MmioRead(address, data)) => bus.read(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => bus.write(address, data),
            Ok(VcpuExit::IoIn(port, data)) => bus.read_port(port, data),
            Ok(VcpuExit::IoOut(port, data)) => {
                if let Some(reason) = bus.write_port(port, data) {
                    return reason;
                }
            }
            Ok(VcpuExit::Shutdown) => return ExitReason::TripleFault,
            Ok(other) => return ExitReason::Failed(Helper::Vmm, format!("KVM stopped the guest with {other:x?}")),
            // A signal, or a secondary vCPU that has just been woken.
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => return ExitReason::Failed(Helper::Vmm, format!("KVM cannot run the guest: {error}")),
        }
    }
}

impl Brake {
    fn park(&self) {
        let mut parked = lock(&self.parked);
        *parked += 1;
        self.changed.notify_all();
        let released = self.changed.wait_while(parked, |_| self.on.load(Ordering::SeqCst));
        *released.unwrap_or_else(|poisoned| poisoned.into_inner()) -= 1;
    }
}
