//! The handle to a running VM.

mod fork;
mod native;
mod start;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde::de::DeserializeOwned;

pub(crate) use self::start::Origin;
use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Ending, Failure, Process};
use crate::machine::{self, Control, ShareLinks};
use crate::{Connector, Error, Exit, ExitCounts, ExitReason, Helper, Listener, ShareEvent, lock};

/// The most `kernel_only` ranges in a snapshot. A guest kernel has a few dozen, and this many fit
/// one message.
const MAX_KERNEL_RANGES: usize = 1024;

/// A running VM. Dropping it kills and reaps its processes; they also exit when the embedding
/// process dies.
///
/// It can be shared among threads: while one waits for its end, others may connect to it, pause it
/// or stop it.
#[derive(Debug)]
pub struct Vm {
    vmm: Process,
    share_server: Option<Process>,
    /// What the share server is to serve on, while it waits for [`Vm::share`].
    unserved: Option<Unserved>,
    /// Locked from a command until its answer, so that two threads cannot take each other's.
    control: Mutex<Channel>,
    /// A native guest's init ends the guest when this closes.
    lifeline: Option<Channel>,
    connector: Connector,
    /// The listeners that have not been taken yet, by port.
    listeners: BTreeMap<u32, Listener>,
    /// Set by [`Vm::stop`], which tells its kill from one that came from outside.
    stopped: AtomicBool,
    end: Mutex<End>,
}

/// The way by which a guest's requests reach the share server.
#[derive(Debug)]
enum Unserved {
    /// The server's ends of its links to the VMM.
    VhostUser(ShareLinks),
    /// A native guest's FUSE device.
    Fuse(OwnedFd),
}

/// What is left of a VM once it is reaped.
#[derive(Debug, Default)]
struct End {
    /// `None` until the VM is reaped.
    exit: Option<Exit>,
    /// The share server's last events. They wait here for [`Vm::watch`], since another thread may
    /// be the one that reaps.
    events: Vec<ShareEvent>,
}

/// What ended a wait in [`Vm::watch`].
#[derive(PartialEq)]
enum Wakeup {
    HelperEnded,
    ShareReports,
}

impl Vm {
    /// Takes the listener for a port that [`VmSpec::listen`](crate::VmSpec::listen) opened.
    /// There is one for each port.
    pub fn take_listener(&mut self, port: u32) -> Option<Listener> {
        self.listeners.remove(&port)
    }

    /// Connects to a vsock port in the guest; see [`Connector::connect`].
    pub fn connect(&self, port: u32) -> io::Result<UnixStream> {
        self.connector.connect(port)
    }

    /// A way to connect to the guest that gives no other control over the VM.
    pub fn connector(&self) -> io::Result<Connector> {
        let descriptor = self.connector.as_fd().try_clone_to_owned()?;
        Ok(Connector::from(descriptor))
    }

    /// The process ids of the VMM and, if there are shares, the share server.
    pub fn pids(&self) -> Vec<u32> {
        self.processes().map(Process::id).collect()
    }

    /// Whether the VM has ended, so that [`Vm::wait`] would return at once.
    pub fn has_ended(&self) -> bool {
        self.processes().any(Process::has_ended)
    }

    /// Returns once no vCPU runs. Devices still finish the requests that the guest has already
    /// made.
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

    /// Writes the VM's memory and state to a new file, for
    /// [`VmSpec::restore`](crate::VmSpec::restore). The VM is paused meanwhile. It must
    /// [allow snapshots](crate::VmSpec::allow_snapshots) and never have mounted a share. Its disks are not copied.
    ///
    /// `kernel_only` names up to 1,024 ranges of guest addresses that the guest never uses for a
    /// request to a share, such as its kernel's code. The share server of a restored VM is never
    /// shown those. A wrong range harms only the guest's own reads and writes of its shares.
    pub fn snapshot(
        &self,
        path: impl AsRef<Path>,
        kernel_only: &[Range<u64>],
    ) -> Result<(), Error> {
        let path = path.as_ref();
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
            .map_err(|source| Error::File {
                role: "snapshot",
                path: path.to_owned(),
                source,
            })?;

        let written = self.write_snapshot(&file, kernel_only);
        if written.is_err() {
            let _ = std::fs::remove_file(path);
        }
        written
    }

    /// Has the VMM write a snapshot to `file`, and marks that as finished.
    fn write_snapshot(&self, file: &File, kernel_only: &[Range<u64>]) -> Result<(), Error> {
        if kernel_only.len() > MAX_KERNEL_RANGES {
            return Err(Error::Spec(format!(
                "a snapshot takes at most {MAX_KERNEL_RANGES} ranges of kernel memory"
            )));
        }
        let command = Control::Snapshot {
            kernel_only: kernel_only.to_vec(),
        };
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
        self.watch(|_event| {})
    }

    /// Like [`Vm::wait`], and meanwhile hands over what the share server reports, up to its last
    /// event. `on_event` may call [`Vm::stop`]. Events are dropped while a few hundred wait unread.
    pub fn watch(&self, mut on_event: impl FnMut(ShareEvent)) -> Result<Exit, Error> {
        while self.next_wakeup()? == Wakeup::ShareReports {
            if let Some(server) = &self.share_server {
                server.read_reports(&mut on_event);
            }
        }

        let exit = self.reap();
        // The lock is released first, because `on_event` may call `stop`.
        let last_events = std::mem::take(&mut lock(&self.end).events);
        for event in last_events {
            on_event(event);
        }
        exit
    }

    /// Waits until a helper ends or the share server has something to report.
    fn next_wakeup(&self) -> Result<Wakeup, Error> {
        let mut fds: Vec<_> = self
            .processes()
            .map(|process| PollFd::new(process, PollFlags::IN))
            .collect();
        let process_count = fds.len();
        if let Some(server) = &self.share_server {
            fds.push(PollFd::new(server.channel(), PollFlags::IN));
        }
        retry_on_intr(|| poll(&mut fds, None)).cannot("wait for the VM")?;

        let processes = &fds[..process_count];
        if processes.iter().any(|fd| !fd.revents().is_empty()) {
            Ok(Wakeup::HelperEnded)
        } else {
            Ok(Wakeup::ShareReports)
        }
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        [&self.vmm].into_iter().chain(&self.share_server)
    }

    /// Sends a command to the VMM and waits for its answer. `doing` names it in an error.
    fn command<T: DeserializeOwned>(
        &self,
        doing: &str,
        command: &Control,
        fds: &[BorrowedFd],
    ) -> Result<T, Error> {
        let (answer, _fds) = self.exchange(doing, command, fds)?;
        Ok(answer)
    }

    /// Like [`Self::command`], and also returns the descriptors that come with the answer.
    fn exchange<T: DeserializeOwned>(
        &self,
        doing: &str,
        command: &Control,
        fds: &[BorrowedFd],
    ) -> Result<(T, Vec<OwnedFd>), Error> {
        let control = lock(&self.control);
        control.send(command, fds).cannot(doing)?;
        let (answer, fds) = control.receive::<Result<T, Failure>>().cannot(doing)?;
        Ok((answer?, fds))
    }

    /// Kills and reaps both helpers, and says how the VM ended. Later calls give the same answer.
    fn reap(&self) -> Result<Exit, Error> {
        let mut end = lock(&self.end);
        if let Some(exit) = &end.exit {
            return Ok(exit.clone());
        }

        let server_ended_first = self.share_server.as_ref().is_some_and(Process::has_ended);
        for process in self.processes() {
            process.kill();
        }
        if let Some(lifeline) = &self.lifeline {
            // This fails only if init has gone already.
            let _ = rustix::net::shutdown(lifeline, rustix::net::Shutdown::Both);
        }
        let vmm = self.vmm.reap(&mut |_event| {})?;
        let server = match &self.share_server {
            Some(server) => Some(server.reap(&mut |event| end.events.push(event))?),
            None => None,
        };

        let exit = self.explain(vmm, server, server_ended_first);
        end.exit = Some(exit.clone());
        Ok(exit)
    }

    /// Works out why the VM ended from how each helper did. The first arm that matches wins, so
    /// nothing can hide a seccomp kill.
    fn explain(&self, vmm: Ending, server: Option<Ending>, server_ended_first: bool) -> Exit {
        let failed = |helper, how| Exit::new(ExitReason::Failed(helper, how), String::new());
        match (vmm, server) {
            (Ending::SeccompKill(call), _) => Exit::killed(Helper::Vmm, call),
            (_, Some(Ending::SeccompKill(call))) => Exit::killed(Helper::ShareServer, call),
            // The share server ends cleanly when the VMM goes, so anything else is its own failure.
            (_, Some(Ending::Failed(how))) if server_ended_first => {
                failed(Helper::ShareServer, how)
            }
            (Ending::Reported(exit), _) => exit,
            _ if self.stopped.load(Ordering::SeqCst) => {
                Exit::new(ExitReason::Stopped, String::new())
            }
            (Ending::Failed(how), _) => failed(self.vmm.role(), how),
            (Ending::Clean, _) => failed(self.vmm.role(), "it exited without a report".to_owned()),
        }
    }
}
