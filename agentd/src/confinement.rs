//! The second line of defence: the agent's namespaces, capabilities and filters.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind};
use rustix::thread::{self, CapabilitySet, CapabilitySets, ThreadNameSpaceType, move_into_thread_name_spaces};
use skep_guest::init::{Context, mount, set_read_only};
use skep_guest::protocol::Controls;

use crate::allow_list::AllowList;
use crate::seccomp::Filter;
use crate::spawn::fork;

/// What root keeps: enough for package managers to own files and change user, and for a server to use port 80.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE);

pub struct Confinement {
    /// A pidfd of the agent's PID 1, which holds the namespaces that all commands share.
    namespaces: OwnedFd,
    allow_list: Option<AllowList>,
    filter: Filter,
}

impl Confinement {
    /// Call this before agentd has a second thread.
    pub fn new(controls: &Controls) -> io::Result<Self> {
        let allow_list = controls.programs.as_deref().map(AllowList::new).transpose()?;
        let (mut failure, mut report) = io::pipe()?;
        #[allow(unsafe_code)]
        // SAFETY: there is no other thread, so no lock is held in the child.
        let child = unsafe { fork(libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC, None) };
        let Some((_, namespaces)) = child.context("make the agent's namespaces")? else {
            if let Err(error) = restrict_mounts() {
                let _ = report.write_all(error.to_string().as_bytes());
            }
            reap_orphans()
        };
        drop(report);
        let mut message = String::new();
        match failure.read_to_string(&mut message)? {
            0 => Ok(Self { namespaces, allow_list, filter: Filter::new() }),
            _ => Err(io::Error::other(message)),
        }
    }

    pub fn has_allow_list(&self) -> bool {
        self.allow_list.is_some()
    }

    /// Makes this thread's children start in the agent's PID namespace. The thread can start no thread after it.
    pub fn before_fork(&self) -> Result<(), Errno> {
        move_into_thread_name_spaces(self.namespaces.as_fd(), ThreadNameSpaceType::PROCESS_ID)
    }

    /// Confines this process and all that it starts. It makes system calls only, so it is safe after a fork.
    pub fn enter(&self) -> Result<(), Errno> {
        let shared = ThreadNameSpaceType::MOUNT | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
        move_into_thread_name_spaces(self.namespaces.as_fd(), shared)?;
        for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            if !CAPABILITIES.contains(capability) {
                match thread::remove_capability_from_bounding_set(capability) {
                    // Past the last one that this kernel knows.
                    Err(Errno::INVAL) => break,
                    result => result?,
                }
            }
        }
        let (effective, permitted, inheritable) = (CAPABILITIES, CAPABILITIES, CapabilitySet::empty());
        thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })?;
        thread::set_no_new_privs(true)?;
        self.allow_list.as_ref().map_or(Ok(()), AllowList::enforce)?;
        self.filter.enforce()
    }
}

/// Gives the agent a /proc of its own processes. Root needs no capability to write most of the kernel's settings, so
/// those become read-only.
fn restrict_mounts() -> io::Result<()> {
    mount("proc", "proc", "/proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, c"")?;
    for path in ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/fs"] {
        if Path::new(path).exists() {
            mount_bind(path, path)?;
            set_read_only(path)?;
        }
    }
    set_read_only("/sys")
}

/// The life of the agent's PID 1. The kernel keeps the agent's signals from it, and reaps its adopted children for it.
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
