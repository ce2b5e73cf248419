//! What runs inside a helper process before it takes up its role.

use std::os::fd::{AsFd, OwnedFd};
use std::{env, panic};

use rustix::process::{Resource, Rlimit, getpid, getrlimit, setrlimit};
use rustix::thread::set_name;

use super::{MARKER, Order, Report};
use crate::channel::Channel;
use crate::error::Context;
use crate::jail::{Fork, Jail, Rule};
use crate::machine::ShareLinks;
use crate::{Error, Exit, Layer, Share, ShareEvent, Witness, machine, native, share};

/// Enough for a VM's devices and a package manager's connections.
const USUAL_DESCRIPTORS: i32 = 256;

/// Becomes a helper, never to return, if this process was started as one. Otherwise it does
/// nothing.
///
/// Call it first in `main`, before any thread starts: [`crate::VmSpec::start`] runs the current
/// executable again for each helper, and a process with threads cannot enter a user namespace.
pub fn run_helper_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|argument| argument != MARKER) {
        return;
    }
    // The other arguments name the jail's layers.
    let names: Vec<_> = arguments.collect();
    let layers = Layer::ALL
        .iter()
        .copied()
        .filter(|layer| names.contains(&layer.to_string().into()))
        .collect();

    reset_process();
    set_limits();

    let Ok(channel) = std::io::stdin().as_fd().try_clone_to_owned() else {
        exit(1)
    };
    // Once a process has threads, each growth of its table of descriptors waits for the other CPUs.
    let _ = rustix::io::fcntl_dupfd_cloexec(&channel, USUAL_DESCRIPTORS - 1);
    let reporter = Reporter(Box::leak(Box::new(Channel(channel))));
    panic::set_hook(Box::new(move |panic| {
        reporter.fail(Error::Host(format!("it {panic}")))
    }));

    match run(Jail::new(layers), reporter) {
        Ok(()) => exit(0),
        Err(error) => reporter.fail(error),
    }
}

/// Enters the namespaces, receives the embedder's order, and carries it out.
fn run(jail: Jail, reporter: Reporter) -> Result<(), Error> {
    if !jail.has(Layer::Namespaces) {
        reporter.send(&Report::Became(getpid().as_raw_pid()));
    } else if let Fork::Parent { successor } = jail.unshare()? {
        // The successor cannot report its own id: inside its PID namespace it is process 1.
        reporter.send(&Report::Became(successor.as_raw_pid()));
        return Ok(());
    }

    Witness::prepare().cannot("handle forbidden system calls")?;
    let (order, fds) = reporter.0.receive().cannot("receive the helper's order")?;
    match order {
        Order::Run(blueprint) => {
            set_name(c"skep-vmm").cannot("name the process")?;
            machine::run(blueprint, fds, &jail, reporter)
        }
        Order::Serve(shares) => serve(shares, fds, &jail, reporter),
        Order::ServeDevice(shares) => serve_device(shares, fds, &jail, reporter),
        Order::BecomeInit(arguments) => {
            native::namespaces::become_init(arguments, fds, &jail, reporter)
        }
        Order::Launch(launcher) => launcher.run(fds, reporter),
        Order::Probe => {
            jail.leave_hosts_mounts()?;
            jail.seal(&[])?;
            jail.filter(&[])?.apply()?;
            reporter.ready();
            Ok(())
        }
    }
}

/// Runs the share server until the VMM closes its socket.
fn serve(
    shares: Vec<Share>,
    fds: Vec<OwnedFd>,
    jail: &Jail,
    reporter: Reporter,
) -> Result<(), Error> {
    let vmm = ShareLinks::from_descriptors(&mut fds.into_iter())
        .ok_or("the open-file limit is too low")
        .cannot("take the sockets to the VMM")?;
    let shares = jail_share_server(shares, share::SYSCALLS, jail)?;
    reporter.ready();
    share::serve(vmm, shares, |event| reporter.share_event(event)).cannot("serve the shares")
}

/// Runs the share server until a native guest's mounts are gone.
fn serve_device(
    shares: Vec<Share>,
    mut fds: Vec<OwnedFd>,
    jail: &Jail,
    reporter: Reporter,
) -> Result<(), Error> {
    let device = fds
        .pop()
        .ok_or("the open-file limit is too low")
        .cannot("take the shares' device")?;
    let calls = [share::SYSCALLS, share::DEVICE_SYSCALLS].concat();
    let shares = jail_share_server(shares, &calls, jail)?;
    reporter.ready();
    share::serve_device(device, shares, |event| reporter.share_event(event))
        .cannot("serve the shares")
}

/// Leaves this process only `calls`, and the folder that it returns with each share.
fn jail_share_server(
    shares: Vec<Share>,
    calls: &[Rule],
    jail: &Jail,
) -> Result<Vec<(Share, OwnedFd)>, Error> {
    set_name(c"skep-shares").cannot("name the process")?;
    jail.leave_hosts_mounts()?;
    let folders = jail.seal(&shares)?;
    // The share server picks the mode of each file that it makes.
    rustix::process::umask(rustix::fs::Mode::empty());
    jail.filter(calls)?.apply()?;
    Ok(shares.into_iter().zip(folders).collect())
}

/// Sheds the descriptors and the signal mask that the process inherited, and keeps glibc from work
/// that the seccomp filter would not allow later.
#[allow(unsafe_code)]
fn reset_process() {
    // SAFETY: `main` has only just begun, so nothing in this process owns a descriptor above 2. The
    // only pointers are to `none`, for which zeros are a valid value.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        // The embedder's thread may have blocked the signal that pauses a vCPU, and a mask outlives
        // `exec`.
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        // A second arena makes malloc read files in /proc and /sys.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Forbids core files, and allows as many open files as the host does. The first fails only on a
/// host that has forbidden them already, and the second just raises a soft limit to the hard one.
fn set_limits() {
    // A core file would put the guest's memory on the host's disk. With a limit of 0 the kernel
    // would still pipe one to a handler such as systemd-coredump; with 1 it makes none at all.
    let no_core = Rlimit {
        current: Some(1),
        maximum: Some(1),
    };
    let _ = setrlimit(Resource::Core, no_core);

    let maximum = getrlimit(Resource::Nofile).maximum;
    let open_files = Rlimit {
        current: maximum,
        maximum,
    };
    let _ = setrlimit(Resource::Nofile, open_files);
}

/// Sends [`Report`]s to the embedder, from any thread of a helper.
#[derive(Clone, Copy)]
pub(crate) struct Reporter(&'static Channel);

impl Reporter {
    pub(crate) fn ready(self) {
        self.send(&Report::Ready);
    }

    /// The server must not wait for an embedder that reads no events, so the event is dropped if
    /// the channel is full.
    fn share_event(self, event: ShareEvent) {
        let _ = self.0.try_send(&Report::Share(event), &[]);
    }

    /// Reports how the VM ended, and ends the process.
    pub(crate) fn finish(self, ending: Exit) -> ! {
        self.send(&Report::Exited(ending));
        exit(0)
    }

    /// Reports an error, and ends the process.
    pub(crate) fn fail(self, error: Error) -> ! {
        self.send(&Report::Failed(error.into()));
        exit(1)
    }

    /// Ends the process if the embedder cannot be reached.
    fn send(self, report: &Report) {
        if self.0.send(report, &[]).is_err() {
            exit(1);
        }
    }
}

/// Ends every thread now. It skips the exit handlers, which belong to the embedder's program.
#[allow(unsafe_code)]
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointers and does not return.
    unsafe { libc::_exit(status) }
}
