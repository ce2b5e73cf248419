//! The allow-list of programs: a Landlock rule set that every command inherits, and the ways around one, closed.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind};
use skep_guest::init::{Context, mount, set_read_only};

use crate::PATH;
use crate::spawn::syscall_result;

const EXECUTE: u64 = 1;
/// Any rule set forbids moving files between folders, unless it grants this.
const REFER: u64 = 1 << 13;
const RULE_PATH_BENEATH: libc::c_int = 1;

/// The dynamic loaders of glibc and musl. The kernel executes one for each dynamic program, so they must be allowed.
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"];
/// Enough of a loader to tell it from any other program: its ELF header and first program header.
const LOADER_MAGIC_LEN: usize = 120;
const BINFMT_MISC: &str = "/proc/sys/fs/binfmt_misc";

pub struct AllowList(OwnedFd);

impl AllowList {
    /// Call this before the agent's mount namespace is copied.
    pub fn new(programs: &[String]) -> io::Result<Self> {
        let handled = EXECUTE | REFER;
        // SAFETY: the attribute is one live `u64`, and the result is a new descriptor that nothing else owns.
        let list = unsafe {
            let fd = syscall_result(libc::syscall(libc::SYS_landlock_create_ruleset, &raw const handled, 8usize, 0));
            Self(OwnedFd::from_raw_fd(fd.context("use Landlock for the allow-list")? as i32))
        };
        list.grant(Path::new("/"), REFER)?;
        for program in programs {
            list.allow(&find(program)?).context(format_args!("allow the program {program:?}"))?;
        }
        mount("binfmt_misc", "binfmt_misc", BINFMT_MISC, MountFlags::empty(), c"")?;
        for (index, loader) in LOADERS.iter().map(Path::new).enumerate().filter(|(_, loader)| loader.is_file()) {
            list.allow(loader)?;
            refuse_as_program(index, loader).context(format_args!("restrict {}", loader.display()))?;
        }
        // Landlock does not see a program that exists only in memory.
        fs::write("/proc/sys/vm/memfd_noexec", "2").context("forbid executable memfds")?;
        Ok(list)
    }

    /// Holds this thread and its children to the list, for good.
    pub fn enforce(&self) -> Result<(), Errno> {
        // SAFETY: no memory is involved.
        syscall_result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn allow(&self, path: &Path) -> io::Result<()> {
        // A rule follows the file, so the agent must not be able to put another program into it.
        if path.is_file() {
            mount_bind(path, path)?;
            set_read_only(path)?;
        }
        self.grant(path, EXECUTE)
    }

    fn grant(&self, path: &Path, access: u64) -> io::Result<()> {
        #[repr(C, packed)]
        struct PathBeneath(u64, i32);

        let file = rustix::fs::open(path, rustix::fs::OFlags::PATH, rustix::fs::Mode::empty())?;
        let rule = PathBeneath(access, file.as_raw_fd());
        // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`, and lives through the call.
        syscall_result(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, self.0.as_raw_fd(), RULE_PATH_BENEATH, &raw const rule, 0)
        })?;
        Ok(())
    }
}

/// `program` may be several, with `:` between them: the first that the guest has counts.
fn find(program: &str) -> io::Result<PathBuf> {
    let found = program.split(':').find_map(|program| {
        // Joining an absolute path gives that path.
        let mut places = PATH.split(':').map(|folder| Path::new(folder).join(program));
        places.find(|path| if program.starts_with('/') { path.exists() } else { path.is_file() })
    });
    let program = program.rsplit(':').next().unwrap_or(program);
    found.ok_or_else(|| io::Error::other(format!("the allow-list names {program:?}, which the guest does not have")))
}

/// `ld.so PROGRAM` would run any program. binfmt_misc looks only at the file that is executed, not at its loader, so a
/// rule that hands the loader to something that cannot be executed refuses just that.
fn refuse_as_program(index: usize, loader: &Path) -> io::Result<()> {
    let mut magic = [0; LOADER_MAGIC_LEN];
    File::open(loader)?.read_exact(&mut magic)?;
    let magic: String = magic.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    fs::write(format!("{BINFMT_MISC}/register"), format!(":loader{index}:M::{magic}::/:"))
}
