//! The vCPU threads: set-up, the run loop, and pausing.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use kvm_bindings::{CpuId, Msrs};
use kvm_ioctls::{VcpuExit, VcpuFd, VmFd};
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use super::bus::Bus;
use super::cpuid;
use super::threads::{self, Threads};
use crate::error::Context;
use crate::helper::Reporter;
use crate::{Error, Exit, ExitReason, Helper, lock};

/// A signal that lands just before a vCPU enters the guest is lost, so pausing signals again at this interval.
const SIGNAL_AGAIN: Duration = Duration::from_millis(1);

pub(super) struct Vcpus {
    threads: Vec<JoinHandle<()>>,
    /// Each is locked by its thread, unless that is parked.
    vcpus: Vec<Arc<Mutex<VcpuFd>>>,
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
        vcpus: Vec<VcpuFd>,
        bus: Arc<Bus>,
        threads: &Threads,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        extern "C" fn leave_guest(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
        register_signal_handler(SIGRTMIN(), leave_guest).cannot("install the vCPU signal handler")?;

        let vcpus: Vec<_> = vcpus.into_iter().map(|vcpu| Arc::new(Mutex::new(vcpu))).collect();
        let (brake, filter) = (Arc::<Brake>::default(), threads.filter(threads::VCPU)?);
        let spawn = |(id, vcpu): (usize, &Arc<Mutex<VcpuFd>>)| {
            let (vcpu, bus, brake) = (vcpu.clone(), bus.clone(), brake.clone());
            threads.spawn(&format!("vcpu{id}"), &filter, move || {
                loop {
                    let ended = run(&mut lock(&vcpu), &bus, &brake);
                    match ended {
                        Some(reason) => reporter.finish(Exit { reason, console: bus.console_tail() }),
                        None => brake.park(),
                    }
                }
            })
        };
        Ok(Self { threads: vcpus.iter().enumerate().map(spawn).collect::<Result<_, _>>()?, vcpus, brake })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.brake.on.load(Ordering::SeqCst)
    }

    /// The vCPUs of a VM that is paused.
    pub(super) fn paused(&self) -> impl Iterator<Item = MutexGuard<'_, VcpuFd>> {
        self.vcpus.iter().map(|vcpu| lock(vcpu))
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

pub(super) fn create(vm: &VmFd, supported: &CpuId, id: u8, count: u8) -> Result<VcpuFd, Error> {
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

/// Runs the guest until it ends, and says why, or until the brake is on.
fn run(vcpu: &mut VcpuFd, bus: &Bus, brake: &Brake) -> Option<ExitReason> {
    let failed = |how| Some(ExitReason::Failed(Helper::Vmm, how));
    loop {
        // KVM finishes an access to a device only on the next run. This one does that, and enters no guest code.
        let braking = brake.on.load(Ordering::SeqCst);
        vcpu.set_kvm_immediate_exit(braking.into());
        match vcpu.run() {
            // Nothing is there: the devices' registers are read without an exit.
            Ok(VcpuExit::MmioRead(_, data)) => data.fill(0xff),
            Ok(VcpuExit::MmioWrite(address, data)) => bus.write(address, data),
            Ok(VcpuExit::IoIn(port, data)) => bus.read_port(port, data),
            Ok(VcpuExit::IoOut(port, data)) => {
                if let Some(reason) = bus.write_port(port, data) {
                    return Some(reason);
                }
            }
            Ok(VcpuExit::Shutdown) => return Some(ExitReason::TripleFault),
            Ok(other) => return failed(format!("KVM stopped the guest with {other:x?}")),
            Err(error) if braking && error.errno() == libc::EINTR => {
                // This fails only if the guest does not use kvmclock, and then it has no watchdog to warn.
                let _ = vcpu.kvmclock_ctrl();
                return None;
            }
            // A signal, or a secondary vCPU that has just been woken.
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => return failed(format!("KVM cannot run the guest: {error}")),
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
