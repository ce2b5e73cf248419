//! The allow-list of programs: a Landlock rule set that every command inherits. This also closes
//! three ways around it: overwriting a listed file, running a program through the dynamic loader,
//! and running one from a memfd.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind};
use skep_guest::init::{Context, mount, set_read_only};

use crate::PATH;
use crate::landlock::Ruleset;

/// The Landlock right to execute a file.
const EXECUTE: u64 = 1;
/// The Landlock right to move a file between folders. Any rule set forbids that, unless it grants
/// this.
const REFER: u64 = 1 << 13;

/// The dynamic loaders of glibc and musl. The kernel executes one for each dynamic program, so they
/// must be allowed.
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"];
/// Enough of a loader to tell it from any other program: its ELF header and first program header.
const LOADER_MAGIC_LEN: usize = 120;
const BINFMT_MISC: &str = "/proc/sys/fs/binfmt_misc";

/// A Landlock rule set that lets only the listed programs be executed.
pub struct AllowList(Ruleset);

impl AllowList {
    /// Call this before the agent's mount namespace is made, so that it gets the read-only mounts
    /// of the listed files.
    pub fn new(programs: &[String]) -> io::Result<Self> {
        let ruleset = Ruleset::new(EXECUTE | REFER).context("use Landlock for the allow-list")?;
        let list = Self(ruleset);
        list.0.grant(Path::new("/"), REFER)?;
        for program in programs {
            list.allow(&find(program)?)
                .context(format_args!("allow the program {program:?}"))?;
        }

        mount(
            "binfmt_misc",
            "binfmt_misc",
            BINFMT_MISC,
            MountFlags::empty(),
            c"",
        )?;
        for (index, loader) in LOADERS.iter().map(Path::new).enumerate() {
            if loader.is_file() {
                list.allow(loader)?;
                refuse_as_program(index, loader)
                    .context(format_args!("restrict {}", loader.display()))?;
            }
        }

        // Landlock does not see a program that exists only in memory.
        fs::write("/proc/sys/vm/memfd_noexec", "2").context("forbid executable memfds")?;
        Ok(list)
    }

    /// Restricts this thread and its children to the list. It cannot be undone.
    pub fn enforce(&self) -> Result<(), Errno> {
        self.0.enforce()
    }

    /// Lets the file at `path`, or everything in the folder there, be executed.
    fn allow(&self, path: &Path) -> io::Result<()> {
        // A rule follows the file, so the agent must not be able to put another program into it.
        if path.is_file() {
            mount_bind(path, path)?;
            set_read_only(path)?;
        }
        self.0.grant(path, EXECUTE)
    }
}

/// The path that an entry of the list stands for. An entry may name several programs with `:`
/// between them, and the first that the guest has counts.
fn find(entry: &str) -> io::Result<PathBuf> {
    if let Some(path) = entry.split(':').find_map(locate) {
        return Ok(path);
    }
    let last = entry.rsplit(':').next().unwrap_or(entry);
    Err(io::Error::other(format!(
        "the allow-list names {last:?}, which the guest does not have"
    )))
}

/// An absolute path may be a file or a folder. Anything else must be a file on the default `PATH`.
fn locate(program: &str) -> Option<PathBuf> {
    // Joining an absolute path gives that path.
    let mut places = PATH
        .split(':')
        .map(|folder| Path::new(folder).join(program));
    if program.starts_with('/') {
        places.find(|path| path.exists())
    } else {
        places.find(|path| path.is_file())
    }
}

/// Stops `ld.so PROGRAM`, which would run any program.
///
/// This registers a binfmt_misc rule that matches the loader's first bytes and names `/` as its
/// interpreter, which cannot be executed. binfmt_misc looks only at the file that is executed, so
/// programs that merely use the loader still run.
fn refuse_as_program(index: usize, loader: &Path) -> io::Result<()> {
    let mut magic = [0; LOADER_MAGIC_LEN];
    File::open(loader)?.read_exact(&mut magic)?;
    let magic: String = magic.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    fs::write(
        format!("{BINFMT_MISC}/register"),
        format!(":loader{index}:M::{magic}::/:"),
    )
}
