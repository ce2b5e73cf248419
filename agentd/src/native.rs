//! The controls that the agent gets beside the usual ones when the kernel is the host's. There they
//! are no second line: they and the namespaces are the boundary.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skep_guest::init::{Context, mount, set_read_only, trust};
use skep_guest::protocol::Controls;

use crate::landlock::Ruleset;
use crate::seccomp::Filter;

/// Every right that Landlock has had for files since Linux 6.2.
const FILE_RIGHTS: u64 = (1 << 15) - 1;
/// The rights to make a character device and a block device.
const MAKE_DEVICES: u64 = 1 << 6 | 1 << 11;

/// Entries of /proc that anybody may read, but that tell of the host's keys, devices or secrets.
const TELLING: [&str; 9] = [
    "keys",
    "key-users",
    "cmdline",
    "kallsyms",
    "acpi",
    "bus",
    "driver",
    "scsi",
    "tty",
];

/// What each command of a native guest enters.
pub struct NativeControls {
    /// Lets no file be opened that is not below the guest's root, however it was reached.
    files: Ruleset,
    filter: Filter,
    processes: Option<u64>,
}

impl NativeControls {
    /// Fails for `controls` that cannot hold on the host's kernel.
    pub fn new(controls: &Controls) -> io::Result<Self> {
        if controls.dangerously_disabled || controls.docker || controls.programs.is_some() {
            return Err(io::Error::other(
                "a native guest cannot run Docker, keep to a list of programs, or go without its controls",
            ));
        }
        let files = Ruleset::new(FILE_RIGHTS).context("use Landlock")?;
        files.grant(Path::new("/"), FILE_RIGHTS & !MAKE_DEVICES)?;

        // The host's own limit cannot be raised.
        let hosts_limit = getrlimit(Resource::Nproc).maximum;
        Ok(Self {
            files,
            filter: Filter::native(),
            processes: controls.processes.into_iter().chain(hosts_limit).min(),
        })
    }

    /// It makes system calls only, so it is safe after a fork.
    pub fn enforce(&self) -> Result<(), Errno> {
        // The kernel counts these for each user namespace, but never refuses the host's root.
        let processes = Rlimit {
            current: self.processes,
            maximum: self.processes,
        };
        setrlimit(Resource::Nproc, processes)?;
        self.files.enforce()?;
        self.filter.enforce()
    }
}

/// Restricts the agent's own mounts.
pub fn restrict_mounts() -> io::Result<()> {
    // This tmpfs has no size of its own.
    if Path::new(trust::STORES).is_dir() {
        set_read_only(trust::STORES)?;
    }
    restrict_proc()
}

/// Restricts the agent's /proc. If the host's root has started the guest, the agent owns each file
/// there, so all of it becomes read-only, and what only root may read at its top is covered.
fn restrict_proc() -> io::Result<()> {
    // A link in the place of a share's mount point can put that share on /dev.
    if !fs::symlink_metadata("/dev/null")?
        .file_type()
        .is_char_device()
    {
        return Err(io::Error::other("/dev/null is not a device"));
    }
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let is_private = metadata.permissions().mode() & libc::S_IROTH == 0;
        if !is_private && !TELLING.iter().any(|name| entry.file_name() == *name) {
            continue;
        }
        let path = entry.path();
        if metadata.is_dir() {
            let path = path.to_string_lossy();
            mount("tmpfs", "empty", &path, MountFlags::RDONLY, c"")?;
        } else {
            mount_bind("/dev/null", &path).context(format_args!("cover {}", path.display()))?;
        }
    }
    set_read_only("/proc")
}
