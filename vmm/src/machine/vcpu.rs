//! The vCPU threads: set-up, the run loop, and pausing.
//!
//! To pause, the main thread sets a flag and signals each vCPU's thread, which makes KVM return
//! from the guest. The thread sees the flag and *parks*: it unlocks its vCPU and waits.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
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

/// A signal that lands just before a vCPU enters the guest is lost, so pausing signals again at
/// this interval.
const SIGNAL_AGAIN: Duration = Duration::from_millis(1);

/// The running vCPUs, each on a thread of its own.
pub(super) struct Vcpus {
    threads: Vec<JoinHandle<()>>,
    /// Each is locked by its thread, unless that is parked.
    vcpus: Vec<Arc<Mutex<VcpuFd>>>,
    pause: Arc<Pause>,
}

/// What the main thread and the vCPUs' threads share in order to pause.
#[derive(Default)]
struct Pause {
    requested: AtomicBool,
    /// How many threads are parked.
    parked: Mutex<usize>,
    /// Notified when a thread parks, and when the pause ends.
    changed: Condvar,
}

impl Vcpus {
    /// Starts a thread for each vCPU. They enter the guest once `threads` is released.
    pub(super) fn start(
        vcpus: Vec<VcpuFd>,
        bus: Arc<Bus>,
        threads: &Threads,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        // The handler has nothing to do: the signal's arrival is what interrupts `KVM_RUN`.
        extern "C" fn leave_guest(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
        register_signal_handler(SIGRTMIN(), leave_guest)
            .cannot("install the vCPU signal handler")?;

        let vcpus: Vec<_> = vcpus
            .into_iter()
            .map(|vcpu| Arc::new(Mutex::new(vcpu)))
            .collect();
        let pause = Arc::<Pause>::default();
        let filter = threads.filter(threads::VCPU)?;

        let mut handles = Vec::new();
        for (id, vcpu) in vcpus.iter().enumerate() {
            let vcpu = vcpu.clone();
            let bus = bus.clone();
            let pause = pause.clone();
            let work = move || run_thread(&vcpu, &bus, &pause, reporter);
            handles.push(threads.spawn(&format!("vcpu{id}"), &filter, work)?);
        }
        Ok(Self {
            threads: handles,
            vcpus,
            pause,
        })
    }

    /// Does `work` while no vCPU runs, and leaves them running or paused as they were.
    pub(super) fn while_paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let was_paused = self.pause.requested.load(Ordering::SeqCst);
        self.pause();
        let outcome = work();
        if !was_paused {
            self.resume();
        }
        outcome
    }

    /// Locks each vCPU in turn. Call it only while the VM is paused, or it waits for ever.
    pub(super) fn paused(&self) -> impl Iterator<Item = MutexGuard<'_, VcpuFd>> {
        self.vcpus.iter().map(|vcpu| lock(vcpu))
    }

    /// Returns once every vCPU is parked.
    pub(super) fn pause(&self) {
        self.pause.requested.store(true, Ordering::SeqCst);
        let count = self.threads.len();
        while *lock(&self.pause.parked) < count {
            for thread in &self.threads {
                // A thread never ends before the process does, so this cannot fail.
                let _ = thread.kill(SIGRTMIN());
            }
            let parked = lock(&self.pause.parked);
            let _waited = self
                .pause
                .changed
                .wait_timeout_while(parked, SIGNAL_AGAIN, |parked| *parked < count);
        }
    }

    pub(super) fn resume(&self) {
        // Without the lock, a thread that is just about to wait could miss the notification.
        let _parked = lock(&self.pause.parked);
        self.pause.requested.store(false, Ordering::SeqCst);
        self.pause.changed.notify_all();
    }
}

/// Creates vCPU `id` of `count`, with its CPUID and the MSRs that firmware would have set.
pub(super) fn create(vm: &VmFd, supported: &CpuId, id: u8, count: u8) -> Result<VcpuFd, Error> {
    let vcpu = vm.create_vcpu(id.into()).cannot("create a vCPU")?;

    let leaves = cpuid::leaves(supported.as_slice(), id.into(), count.into());
    let leaves = CpuId::from_entries(&leaves).cannot("list the CPUID leaves")?;
    vcpu.set_cpuid2(&leaves).cannot("set a vCPU's CPUID")?;

    let msrs = cpuid::msrs(supported.as_slice());
    let batch = Msrs::from_entries(&msrs).cannot("list the MSRs")?;
    // KVM stops at the first MSR that it refuses, and says how many it took.
    let accepted = vcpu.set_msrs(&batch).cannot("set a vCPU's MSRs")?;
    if let Some(refused) = msrs.get(accepted) {
        return Err(Error::Host(format!(
            "this host's KVM refuses MSR {:#x}",
            refused.index
        )));
    }
    Ok(vcpu)
}

/// The whole life of a vCPU's thread. When the guest ends, this reports it and ends the process.
fn run_thread(vcpu: &Mutex<VcpuFd>, bus: &Bus, pause: &Pause, reporter: Reporter) -> ! {
    loop {
        // The lock is released before the thread parks, so that a snapshot can read the vCPU.
        let ended = run(&mut lock(vcpu), bus, pause);
        match ended {
            Some(reason) => reporter.finish(Exit::new(reason, bus.console_tail())),
            None => pause.park(),
        }
    }
}

/// Runs the guest, and handles its exits. Returns why it ended, or `None` for a pause.
fn run(vcpu: &mut VcpuFd, bus: &Bus, pause: &Pause) -> Option<ExitReason> {
    let failed = |how| Some(ExitReason::Failed(Helper::Vmm, how));
    loop {
        // KVM finishes an access to a device only on the next run. So a pause takes one more run,
        // with "immediate exit" set: that finishes the access and enters no guest code.
        let pausing = pause.requested.load(Ordering::SeqCst);
        vcpu.set_kvm_immediate_exit(pausing.into());
        match vcpu.run() {
            // The devices' registers are read without an exit, so nothing is at this address.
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
            Err(error) if pausing && error.errno() == libc::EINTR => {
                // Tell the guest of the pause, so that its watchdog does not take it for a hang.
                // This fails only if the guest does not use kvmclock, and then it has no watchdog
                // to warn.
                let _ = vcpu.kvmclock_ctrl();
                return None;
            }
            // A signal, or a secondary vCPU that has just been woken.
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => return failed(format!("KVM cannot run the guest: {error}")),
        }
    }
}

impl Pause {
    /// Counts the calling thread as parked, and waits until the pause ends.
    fn park(&self) {
        let mut parked = lock(&self.parked);
        *parked += 1;
        self.changed.notify_all();
        let mut parked = self
            .changed
            .wait_while(parked, |_| self.requested.load(Ordering::SeqCst))
            .unwrap_or_else(PoisonError::into_inner);
        *parked -= 1;
    }
}
