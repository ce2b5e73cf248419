//! Starts every thread of the VMM under its own seccomp filter, and lists what each may call.

use std::convert::Infallible;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{Builder, JoinHandle};

use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::{Filter, Jail, Rule};
use crate::{Error, lock};

const KVM_RUN: u32 = 0xae80;
const KVM_KVMCLOCK_CTRL: u32 = 0xaead;

/// No thread recurses, and the largest thing on a stack is a batch of epoll events.
const STACK_SIZE: usize = 256 << 10;

/// What the main thread may call, beside what every thread may.
pub(super) const MAIN: &[Rule] = &[
    Rule::any(libc::SYS_epoll_wait, "the event loop"),
    Rule::any(libc::SYS_write, "raising an interrupt"),
    Rule::any(libc::SYS_recvmsg, "the control channel"),
    Rule::any(libc::SYS_preadv, "disk reads, and KVM's statistics"),
    Rule::any(libc::SYS_pwritev, "disk writes"),
    Rule::any(libc::SYS_fdatasync, "disk flushes"),
    Rule::any(libc::SYS_getrandom, "the entropy device"),
    Rule::any(libc::SYS_fstat, "how much memory the guest has touched"),
    Rule::any(
        libc::SYS_lseek,
        "finding pages in the guest's memory, and moving one there",
    ),
    Rule::any(libc::SYS_tgkill, "interrupting the vCPUs to pause them"),
];

/// What a vCPU's thread may call.
pub(super) const VCPU: &[Rule] = &[
    Rule::with(libc::SYS_ioctl, 1, KVM_RUN, "running the guest"),
    Rule::with(
        libc::SYS_ioctl,
        1,
        KVM_KVMCLOCK_CTRL,
        "telling the guest's watchdog of a pause",
    ),
    Rule::any(
        libc::SYS_write,
        "the console's sink, its interrupt, and waking a device",
    ),
];

/// What the vsock device's thread may call.
pub(super) const VSOCK: &[Rule] = &[
    Rule::any(libc::SYS_epoll_wait, "the event loop"),
    Rule::any(libc::SYS_epoll_ctl, "watching a connection"),
    Rule::any(libc::SYS_write, "raising an interrupt"),
    Rule::with(
        libc::SYS_socketpair,
        0,
        libc::AF_UNIX as u32,
        "the host's side of a connection from the guest",
    ),
    Rule::any(
        libc::SYS_recvmsg,
        "data for the guest, and connections from the host",
    ),
    Rule::any(libc::SYS_sendto, "data from the guest that had to wait"),
    Rule::any(libc::SYS_shutdown, "passing on a half-close"),
];

/// Starts the VMM's threads, and holds them back until [`Threads::release`].
pub(super) struct Threads<'a> {
    jail: &'a Jail,
    reporter: Reporter,
    gate: Arc<Gate>,
}

impl<'a> Threads<'a> {
    pub(super) fn new(jail: &'a Jail, reporter: Reporter) -> Self {
        Self {
            jail,
            reporter,
            gate: Arc::default(),
        }
    }

    pub(super) fn filter(&self, rules: &[Rule]) -> Result<Filter, Error> {
        self.jail.filter(rules)
    }

    /// Starts a thread that applies `filter`, waits for the release, and then does `work`. It runs
    /// for as long as the process does, and an error in it ends the process.
    pub(super) fn spawn(
        &self,
        name: &str,
        filter: &Filter,
        work: impl FnOnce() -> Result<Infallible, Error> + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let filter = filter.clone();
        let gate = self.gate.clone();
        let reporter = self.reporter;

        gate.expect_thread();
        let confined_work = move || {
            if let Err(error) = filter.apply() {
                reporter.fail(error);
            }
            gate.arrive_and_wait();
            let Err(error) = work();
            reporter.fail(error)
        };
        Builder::new()
            .name(name.to_owned())
            .stack_size(STACK_SIZE)
            .spawn(confined_work)
            .cannot("start a thread")
    }

    /// Confines the calling thread, tells the embedder that the VM is ready, and lets the other
    /// threads work.
    pub(super) fn release(self, rules: &[Rule]) -> Result<(), Error> {
        self.filter(rules)?.apply()?;
        self.gate.wait_for_all();
        self.reporter.ready();
        self.gate.open();
        Ok(())
    }
}

/// Holds every thread back until all are confined, so that the guest never runs beside one that is
/// not.
#[derive(Default)]
struct Gate {
    state: Mutex<GateState>,
    changed: Condvar,
}

#[derive(Default)]
struct GateState {
    /// How many threads have been started and have not yet applied their filters.
    unconfined: usize,
    open: bool,
}

impl Gate {
    /// Counts a thread that is about to start.
    fn expect_thread(&self) {
        lock(&self.state).unconfined += 1;
    }

    /// Counts the calling thread as confined, and waits until the gate opens.
    fn arrive_and_wait(&self) {
        let mut state = lock(&self.state);
        state.unconfined -= 1;
        self.changed.notify_all();
        let _state = self.changed.wait_while(state, |state| !state.open);
    }

    /// Waits until every expected thread has arrived.
    fn wait_for_all(&self) {
        let state = lock(&self.state);
        let _state = self.changed.wait_while(state, |state| state.unconfined > 0);
    }

    fn open(&self) {
        lock(&self.state).open = true;
        self.changed.notify_all();
    }
}
