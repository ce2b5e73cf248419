//! Landlock's three system calls.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;

use crate::sys::syscall_result;

const RULE_PATH_BENEATH: libc::c_int = 1;

/// Rules about files, which a command enters between its fork and its exec.
pub struct Ruleset(OwnedFd);

impl Ruleset {
    /// Makes a rule set that denies the rights `handled` wherever no rule grants them.
    pub fn new(handled: u64) -> Result<Self, Errno> {
        // SAFETY: the attribute is one live `u64`, and that is the size given.
        let result = unsafe {
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                &raw const handled,
                size_of::<u64>(),
                0,
            )
        };
        let fd = syscall_result(result)? as i32;
        // SAFETY: this is a new descriptor that nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Restricts this thread and its children. It cannot be undone.
    pub fn enforce(&self) -> Result<(), Errno> {
        // SAFETY: no memory is involved.
        let result =
            unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) };
        syscall_result(result)?;
        Ok(())
    }

    /// Adds a rule that gives the rights `access` at and below `path`.
    pub fn grant(&self, path: &Path, access: u64) -> io::Result<()> {
        #[repr(C, packed)]
        struct PathBeneath {
            allowed_access: u64,
            parent_fd: i32,
        }

        let file = rustix::fs::open(path, rustix::fs::OFlags::PATH, rustix::fs::Mode::empty())?;
        let rule = PathBeneath {
            allowed_access: access,
            parent_fd: file.as_raw_fd(),
        };
        // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`, and lives through the
        // call.
        syscall_result(unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                self.0.as_raw_fd(),
                RULE_PATH_BENEATH,
                &raw const rule,
                0,
            )
        })?;
        Ok(())
    }
}
