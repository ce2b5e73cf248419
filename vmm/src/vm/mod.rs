//! The handle to a running VM.

mod start;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use serde::de::DeserializeOwned;

use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Ending, Failure, Process};
use crate::machine::{self, Control};
use crate::{Connector, Error, Exit, ExitCounts, ExitReason, Helper, Listener, ShareEvent, VmSpec, lock};

/// A guest kernel has a few dozen, and this many fit one message.
const MAX_KERNEL_RANGES: usize = 1024;

/// A running VM. Dropping it kills and reaps its processes; they also exit when the embedding process dies.
///
/// It can be shared among threads: while one waits for its end, others may connect to it, pause it or stop it.
#[derive(Debug)]
pub struct Vm {
    vmm: Process,
    share_server: Option<Process>,
    control: Mutex<Channel>,
    connector: Connector,
    listeners: BTreeMap<u32, Listener>,
    stopped: AtomicBool,
    end: Mutex<End>,
}

/// What is left of a VM once it is reaped.
#[derive(Debug, Default)]
struct End {
    exit: Option<Exit>,
    /// The share server's last reports, which wait here for [`Vm::watch`] whichever thread has reaped.
    events: Vec<ShareEvent>,
}

impl Vm {
    /// Takes the listener for a port that [`VmSpec::listen`] opened. There is one for each port.
    pub fn take_listener(&mut self, port: u32) -> Option<Listener> {
        self.listeners.remove(&port)
    }

    /// Connects to a vsock port in the guest; see [`Connector::connect`].
    pub fn connect(&self, port: u32) -> io::Result<UnixStream> {
        self.connector.connect(port)
    }

    /// A way to connect to the guest that gives no other control over the VM.
    pub fn connector(&self) -> io::Result<Connector> {
        Ok(self.connector.as_fd().try_clone_to_owned()?.into())
    }

    /// The process ids of the VMM and, if there are shares, the share server.
    pub fn pids(&self) -> Vec<u32> {
        self.processes().map(Process::id).collect()
    }

    /// Returns once no vCPU runs. Devices still finish the requests that the guest has already made.
    pub fn pause(&self) -> Result<(), Error> {
        self.command("pause the VM", &Control::Pause, &[])
    }

    /// Lets a paused VM run again.
    pub fn resume(&self) -> Result<(), Error> {
        self.command("resume the VM", &Control::Resume, &[])
    }

    /// The guest's exits since this VM started.
    pub fn exit_counts(&self) -> Result<ExitCounts, Error> {
        self.command("count the VM's exits", &Control::CountExits, &[])
    }

    /// Writes the VM's memory and state to a new file, for [`VmSpec::restore`]. The VM is paused meanwhile. It must
    /// [allow snapshots](VmSpec::allow_snapshots) and never have mounted a share. Its disks are not copied.
    ///
    /// `kernel_only` names up to 1,024 ranges of guest addresses that the guest never uses for a request to a share,
    /// such as its kernel's code. Restored VMs share those pages with the file until they write to them, and get a
    /// copy of the others. A wrong range harms only the guest's own reads and writes of its shares.
    pub fn snapshot(&self, path: impl AsRef<Path>, kernel_only: &[Range<u64>]) -> Result<(), Error> {
        let path = path.as_ref();
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = file.map_err(|source| Error::File { role: "snapshot", path: path.to_owned(), source })?;
        self.record(&file, kernel_only).inspect_err(|_| drop(std::fs::remove_file(path)))
    }

    /// Starts a copy of this VM as [`VmSpec::restore`] would, through a snapshot that is held in memory.
    pub fn fork(&self, spec: VmSpec) -> Result<Self, Error> {
        let file = File::from(memfd_create("snapshot", MemfdFlags::CLOEXEC).cannot("hold the snapshot")?);
        self.record(&file, &[])?;
        Self::start(spec, Some(file))
    }

    fn record(&self, file: &File, kernel_only: &[Range<u64>]) -> Result<(), Error> {
        if kernel_only.len() > MAX_KERNEL_RANGES {
            return Err(Error::Spec(format!("a snapshot takes at most {MAX_KERNEL_RANGES} ranges of kernel memory")));
        }
        let command = Control::Snapshot { kernel_only: kernel_only.to_vec() };
        self.command::<()>("take a snapshot", &command, &[file.as_fd()])?;
        machine::seal(file).cannot("write the snapshot")
    }

    /// Ends the VM at once, as a power cut would, and reaps it. If it has ended already, says how.
    pub fn stop(&self) -> Result<Exit, Error> {
        self.stopped.store(true, Ordering::SeqCst);
        self.reap()
    }

    /// Waits for the VM to end, and reaps it. Another thread may call [`Vm::stop`] meanwhile.
    pub fn wait(&self) -> Result<Exit, Error> {
        self.watch(drop)
    }

    /// Like [`Vm::wait`], and meanwhile hands over what the share server reports, up to its last event.
    /// `on_event` may call [`Vm::stop`]. Events are dropped while a few hundred wait unread.
    pub fn watch(&self, mut on_event: impl FnMut(ShareEvent)) -> Result<Exit, Error> {
        loop {
            let mut fds: Vec<_> = self.processes().map(|process| PollFd::new(process, PollFlags::IN)).collect();
            let processes = fds.len();
            fds.extend(self.share_server.iter().map(|server| PollFd::new(server.channel(), PollFlags::IN)));
            retry_on_intr(|| poll(&mut fds, None)).cannot("wait for the VM")?;
            if fds[..processes].iter().any(|fd| !fd.revents().is_empty()) {
                let exit = self.reap();
                let events = std::mem::take(&mut lock(&self.end).events);
                events.into_iter().for_each(on_event);
                return exit;
            }
            self.share_server.iter().for_each(|server| server.read_reports(&mut on_event));
        }
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        [&self.vmm].into_iter().chain(&self.share_server)
    }

    fn command<T: DeserializeOwned>(&self, doing: &str, command: &Control, fds: &[BorrowedFd]) -> Result<T, Error> {
        let control = lock(&self.control);
        let answer = control.send(command, fds).and_then(|()| control.receive::<Result<T, Failure>>());
        Ok(answer.cannot(doing)?.0?)
    }

    fn reap(&self) -> Result<Exit, Error> {
        let End { exit, events } = &mut *lock(&self.end);
        if let Some(exit) = exit {
            return Ok(exit.clone());
        }
        let server_went_first = self.share_server.as_ref().is_some_and(Process::has_ended);
        self.processes().for_each(Process::kill);
        let vmm = self.vmm.reap(&mut drop)?;
        let server =
            self.share_server.as_ref().map(|server| server.reap(&mut |event| events.push(event))).transpose()?;

        let reason = match (vmm, server) {
            (Ending::SeccompKill, _) => ExitReason::SeccompKill(Helper::Vmm),
            (_, Some(Ending::SeccompKill)) => ExitReason::SeccompKill(Helper::ShareServer),
            // The share server ends cleanly when the VMM goes, so anything else is its own failure.
            (_, Some(Ending::Failed(how))) if server_went_first => ExitReason::Failed(Helper::ShareServer, how),
            (Ending::Reported(reported), _) => return Ok(exit.insert(reported).clone()),
            _ if self.stopped.load(Ordering::SeqCst) => ExitReason::Stopped,
            (Ending::Failed(how), _) => ExitReason::Failed(Helper::Vmm, how),
            (Ending::Clean, _) => ExitReason::Failed(Helper::Vmm, "it exited without a report".to_owned()),
        };
        Ok(exit.insert(Exit { reason, console: String::new() }).clone())
    }
}
