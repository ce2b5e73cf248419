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

pub(super) const MAIN: &[Rule] = &[
    Rule::any(libc::SYS_epoll_wait, "the event loop"),
    Rule::any(libc::SYS_write, "raising an interrupt"),
    Rule::any(libc::SYS_recvmsg, "the control channel"),
    Rule::any(libc::SYS_preadv, "disk reads, and KVM's statistics"),
    Rule::any(libc::SYS_pwritev, "disk writes"),
    Rule::any(libc::SYS_fdatasync, "disk flushes"),
    Rule::any(libc::SYS_getrandom, "the entropy device"),
    Rule::any(libc::SYS_tgkill, "interrupting the vCPUs to pause them"),
    Rule::any(libc::SYS_getpid, "pthread_kill names the process"),
    Rule::any(libc::SYS_rt_sigprocmask, "pthread_kill blocks signals while it works"),
];

pub(super) const VCPU: &[Rule] = &[
    Rule::with(libc::SYS_ioctl, 1, KVM_RUN, "running the guest"),
    Rule::with(libc::SYS_ioctl, 1, KVM_KVMCLOCK_CTRL, "telling the guest's watchdog of a pause"),
    Rule::any(libc::SYS_write, "the console's sink, its interrupt, and waking a device"),
];

pub(super) const VSOCK: &[Rule] = &[
    Rule::any(libc::SYS_epoll_wait, "the event loop"),
    Rule::any(libc::SYS_epoll_ctl, "watching a connection"),
    Rule::any(libc::SYS_write, "raising an interrupt"),
    Rule::with(libc::SYS_socketpair, 0, libc::AF_UNIX as u32, "the host's side of a connection from the guest"),
    Rule::any(libc::SYS_recvmsg, "data for the guest, and connections from the host"),
    Rule::any(libc::SYS_sendto, "data from the guest that had to wait"),
    Rule::any(libc::SYS_shutdown, "passing on a half-close"),
];

pub(super) struct Threads<'a> {
    jail: &'a Jail,
    reporter: Reporter,
    gate: Arc<(Mutex<Gate>, Condvar)>,
}

/// Holds every thread back until all are confined, so that the guest never runs beside one that is not.
#[derive(Default)]
struct Gate {
    unconfined: usize,
    open: bool,
}

impl<'a> Threads<'a> {
    pub(super) fn new(jail: &'a Jail, reporter: Reporter) -> Self {
        Self { jail, reporter, gate: Arc::default() }
    }

    pub(super) fn filter(&self, rules: &[Rule]) -> Result<Filter, Error> {
        self.jail.filter(rules)
    }

    /// A thread runs for as long as the process does; an error in one ends them all.
    pub(super) fn spawn(
        &self,
        name: &str,
        filter: &Filter,
        work: impl FnOnce() -> Result<Infallible, Error> + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let (filter, gate, reporter) = (filter.clone(), self.gate.clone(), self.reporter);
        lock(&gate.0).unconfined += 1;
        let confined_work = move || {
            let Err(error) = filter.apply().and_then(|()| {
                let mut state = lock(&gate.0);
                state.unconfined -= 1;
                gate.1.notify_all();
                drop(gate.1.wait_while(state, |state| !state.open));
                work()
            });
            reporter.fail(error)
        };
        Builder::new().name(name.to_owned()).stack_size(STACK_SIZE).spawn(confined_work).cannot("start a thread")
    }

    /// Confines the calling thread, tells the embedder that the VM is ready, and lets the other threads work.
    pub(super) fn release(self, rules: &[Rule]) -> Result<(), Error> {
        self.filter(rules)?.apply()?;
        drop(self.gate.1.wait_while(lock(&self.gate.0), |state| state.unconfined > 0));
        self.reporter.ready();
        lock(&self.gate.0).open = true;
        self.gate.1.notify_all();
        Ok(())
    }
}
