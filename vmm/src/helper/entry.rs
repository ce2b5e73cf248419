//! What runs inside a helper process before it takes up its role.

use std::os::fd::{AsFd, OwnedFd};
use std::{env, panic};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::set_name;

use super::{MARKER, Order, Report};
use crate::channel::Channel;
use crate::error::Context;
use crate::jail::Jail;
use crate::{Error, Exit, Layer, Share, machine, share};

/// Becomes a helper, never to return, if this process was started as one. Otherwise it does nothing.
///
/// Call it first in `main`, before any thread starts: [`crate::VmSpec::start`] runs the current executable again for
/// each helper, and a process with threads cannot enter a user namespace.
pub fn run_helper_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|argument| argument != MARKER) {
        return;
    }
    let names: Vec<_> = arguments.collect();
    let layers = Layer::ALL.iter().copied().filter(|layer| names.contains(&layer.to_string().into())).collect();
    tidy_process();
    let Ok(channel) = std::io::stdin().as_fd().try_clone_to_owned() else { exit(1) };
    let reporter = Reporter(Box::leak(Box::new(Channel(channel))));
    panic::set_hook(Box::new(move |panic| reporter.fail(Error::Host(format!("it {panic}")))));
    match obey(Jail::new(layers), reporter) {
        Ok(()) => exit(0),
        Err(error) => reporter.fail(error),
    }
}

fn obey(jail: Jail, reporter: Reporter) -> Result<(), Error> {
    let successor = jail.unshare()?;
    if successor.is_some() || !jail.has(Layer::Namespaces) {
        reporter.send(&Report::Became(successor.unwrap_or_else(rustix::process::getpid).as_raw_pid()));
    }
    if successor.is_some() {
        return Ok(());
    }
    let (order, mut fds) = reporter.0.receive().cannot("receive the helper's order")?;
    match order {
        Order::Run(blueprint) => {
            set_name(c"skep-vmm").cannot("name the process")?;
            jail.seal(&[])?;
            machine::run(blueprint, fds, &jail, reporter)
        }
        Order::Serve(shares) => serve(shares, fds.pop(), &jail, reporter),
        Order::Probe => {
            jail.seal(&[])?;
            jail.filter(&[])?.apply()?;
            reporter.ready();
            Ok(())
        }
    }
}

fn serve(shares: Vec<Share>, socket: Option<OwnedFd>, jail: &Jail, reporter: Reporter) -> Result<(), Error> {
    let socket = socket.ok_or("it is missing").cannot("take the vhost-user socket")?;
    set_name(c"skep-shares").cannot("name the process")?;
    let folders = jail.seal(&shares)?;
    // The share server picks the mode of each file that it makes.
    rustix::process::umask(rustix::fs::Mode::empty());
    jail.filter(share::SYSCALLS)?.apply()?;
    reporter.ready();
    // An event is dropped if nobody reads them.
    let on_event = |event| drop(reporter.0.try_send(&Report::Share(event), &[]));
    share::serve(socket.into(), shares.into_iter().zip(folders).collect(), on_event).cannot("serve the shares")
}

/// Sheds what the process inherited, and settles what glibc would otherwise do lazily, under the seccomp filter.
#[allow(unsafe_code)]
fn tidy_process() {
    // SAFETY: `main` has only just begun, so nothing in this process owns a descriptor above 2. The only
    // pointers are to `none`, for which zeros are a valid value.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        // The embedder's thread may have blocked the signal that pauses a vCPU, and a mask outlives `exec`.
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        // A second arena makes malloc read files in /proc and /sys.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // A core file would be the guest's memory on the host's disk. Lowering a limit, and raising a soft limit to the
    // hard one, cannot fail.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A helper's way to speak to the program that started it, from any thread.
#[derive(Clone, Copy)]
pub(crate) struct Reporter(&'static Channel);

impl Reporter {
    pub(crate) fn ready(self) {
        self.send(&Report::Ready);
    }

    pub(crate) fn finish(self, ending: Exit) -> ! {
        self.send(&Report::Exited(ending));
        exit(0)
    }

    pub(crate) fn fail(self, error: Error) -> ! {
        self.send(&Report::Failed(error.into()));
        exit(1)
    }

    fn send(self, report: &Report) {
        if self.0.send(report, &[]).is_err() {
            exit(1);
        }
    }
}

/// Ends every thread now. The embedder's exit handlers are not for a helper to run.
#[allow(unsafe_code)]
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointers and does not return.
    unsafe { libc::_exit(status) }
}
