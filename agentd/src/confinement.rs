//! The agent's namespaces, capabilities and filters. They are a second line of defence: the
//! boundaries that matter are enforced on the host.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change, mount_remount};
use rustix::process::{Signal, WaitId, WaitIdOptions, WaitOptions, pidfd_send_signal, waitid};
use rustix::thread::{
    self, CapabilitySet, CapabilitySets, ThreadNameSpaceType, move_into_thread_name_spaces,
};
use skep_guest::init::native::is_native;
use skep_guest::init::{Account, Context, mount, set_read_only};
use skep_guest::protocol::Controls;

use crate::allow_list::AllowList;
use crate::native::{self, NativeControls};
use crate::seccomp::Filter;
use crate::sys::{Forked, fork};

/// What root keeps: enough for package managers to own files and change user, and for a server to
/// use port 80.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// How long the threads that serve commands have to reap them at a stop.
const TIME_TO_REAP: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Whether setuid bits and file capabilities have their effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Setuid {
    Ignored,
    /// `sudo` then leads to a root with no more than [`CAPABILITIES`], under the same filter and
    /// allow-list.
    Honoured,
}

impl Setuid {
    /// Root has no use for them, and with them Linux refuses to start a program that has a file
    /// capability which the agent lacks.
    pub fn for_user(account: &Account) -> Self {
        if account.uid.is_root() {
            Self::Ignored
        } else {
            Self::Honoured
        }
    }
}

/// The namespaces that all commands share.
pub struct Namespaces {
    /// A pidfd of the agent's PID 1, which holds them.
    init: OwnedFd,
    setuid: Setuid,
}

impl Namespaces {
    /// Forks the agent's PID 1 into new namespaces, and waits until it has set up their mounts.
    /// Call this before agentd has a second thread.
    pub fn new(setuid: Setuid) -> io::Result<Self> {
        // The child writes the text of its error, if any, to this pipe and then closes it.
        let (mut failure_reader, mut failure_writer) = io::pipe()?;
        let flags = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC;
        #[allow(unsafe_code)]
        // SAFETY: there is no other thread, so no lock is held in the child.
        let forked = unsafe { fork(flags, None) };
        let init = match forked.context("make the agent's namespaces")? {
            Forked::Parent { pidfd, .. } => pidfd,
            Forked::Child => {
                if let Err(error) = restrict_mounts(setuid) {
                    let _ = failure_writer.write_all(error.to_string().as_bytes());
                }
                reap_orphans()
            }
        };
        drop(failure_writer);

        let mut message = String::new();
        if failure_reader.read_to_string(&mut message)? > 0 {
            return Err(io::Error::other(message));
        }
        Ok(Self { init, setuid })
    }

    /// Ends namespaces that no command has entered.
    fn discard(self) -> io::Result<()> {
        pidfd_send_signal(&self.init, Signal::KILL)?;
        waitid(WaitId::PidFd(self.init.as_fd()), WaitIdOptions::EXITED)?;
        Ok(())
    }
}

/// The controls that each command enters between its fork and its exec.
pub struct Confinement {
    namespaces: Namespaces,
    allow_list: Option<AllowList>,
    filter: Filter,
    /// `None` in a VM.
    native: Option<NativeControls>,
}

impl Confinement {
    /// Takes the namespaces that were made `ahead`, if they suit `setuid`, and else makes others.
    pub fn new(controls: &Controls, setuid: Setuid, ahead: Option<Namespaces>) -> io::Result<Self> {
        let mut native = None;
        if is_native() {
            native = Some(NativeControls::new(controls)?);
        }
        let allow_list = match &controls.programs {
            Some(programs) => Some(AllowList::new(programs)?),
            None => None,
        };
        let namespaces = match ahead {
            // An allow-list makes mounts read-only, which would not reach earlier namespaces.
            Some(ahead) if ahead.setuid == setuid && allow_list.is_none() => ahead,
            Some(unfit) => {
                unfit.discard().context("end the unused namespaces")?;
                Namespaces::new(setuid)?
            }
            None => Namespaces::new(setuid)?,
        };
        Ok(Self {
            namespaces,
            allow_list,
            filter: Filter::new(),
            native,
        })
    }

    /// Waits for the end of the agent's PID 1, which has been killed. The kernel ends it last, once
    /// every other process in its namespace is reaped.
    pub fn wait_until_empty(&self) -> io::Result<()> {
        let mut init = [PollFd::new(&self.namespaces.init, PollFlags::IN)];
        while rustix::io::retry_on_intr(|| poll(&mut init, Some(&TIME_TO_REAP)))? == 0 {
            // A thread that waits for the host to read has not reaped its command.
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        }
        Ok(())
    }

    pub fn has_allow_list(&self) -> bool {
        self.allow_list.is_some()
    }

    /// Makes this thread's children start in the agent's PID namespace. After this call, the thread
    /// can no longer start threads.
    pub fn before_fork(&self) -> Result<(), Errno> {
        move_into_thread_name_spaces(
            self.namespaces.init.as_fd(),
            ThreadNameSpaceType::PROCESS_ID,
        )
    }

    /// Confines this process and all that it starts. It makes system calls only, so it is safe
    /// after a fork.
    pub fn enter(&self) -> Result<(), Errno> {
        let shared = ThreadNameSpaceType::MOUNT | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
        move_into_thread_name_spaces(self.namespaces.init.as_fd(), shared)?;
        if self.namespaces.setuid == Setuid::Ignored {
            thread::set_no_new_privs(true)?;
        }
        // Without `no_new_privs`, these two need a capability that is about to go.
        if let Some(allow_list) = &self.allow_list {
            allow_list.enforce()?;
        }
        if let Some(native) = &self.native {
            native.enforce()?;
        }
        self.filter.enforce()?;
        drop_capabilities()
    }
}

/// Gives up all but [`CAPABILITIES`], also in the bounding set, so that no exec brings one back.
fn drop_capabilities() -> Result<(), Errno> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        if CAPABILITIES.contains(capability) {
            continue;
        }
        match thread::remove_capability_from_bounding_set(capability) {
            Ok(()) => {}
            // This is past the last capability that the kernel knows.
            Err(Errno::INVAL) => break,
            Err(error) => return Err(error),
        }
    }

    let sets = CapabilitySets {
        effective: CAPABILITIES,
        permitted: CAPABILITIES,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets)
}

/// Gives the agent a /proc of its own processes. Root needs no capability to write most of the
/// kernel's settings, so those become read-only.
fn restrict_mounts(setuid: Setuid) -> io::Result<()> {
    // The shares may still be to come from agentd's namespace, and nothing may go the other way.
    mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;

    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    if setuid == Setuid::Ignored {
        mount_remount("/", MountFlags::BIND | inert, "")?;
    }

    mount("proc", "proc", "/proc", inert | MountFlags::NOEXEC, c"")?;
    if is_native() {
        // `skep-init` is the name of the one that the agent cannot see.
        thread::set_name(c"init")?;
        return native::restrict_mounts();
    }
    for path in ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/fs"] {
        if Path::new(path).exists() {
            mount_bind(path, path)?;
            set_read_only(path)?;
        }
    }
    set_read_only("/sys")
}

/// All that the agent's PID 1 does: it closes its descriptors and sleeps. The kernel keeps the
/// agent's signals from it and, since it ignores `SIGCHLD`, reaps the orphans that it adopts.
fn reap_orphans() -> ! {
    #[allow(unsafe_code)]
    // SAFETY: this never returns, so nothing uses the closed descriptors again.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
        loop {
            libc::pause();
        }
    }
}
