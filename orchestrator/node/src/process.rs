//! skep's own processes. Each is the running executable, started again in a role.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;

use rustix::process::DumpableBehavior;
use skep_model::passwords::Passwords;
use skep_model::{Context, Result, text};
use skep_redact::Redactor;
use skep_vmm::Layer;

use crate::confine::{self, Confined};

/// The name by which each of them is started, whatever the executable is called.
const PROGRAM_NAME: &str = "skep";

/// The variables that [`command`] adds. Setting them in this process's own environment would be
/// unsound once it has threads.
static PASSED_ON: OnceLock<Vec<(&str, String)>> = OnceLock::new();
/// The passwords of the colony that this process works for.
static PASSWORDS: OnceLock<Passwords> = OnceLock::new();

/// What a process is started for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Starts and watches one colony.
    Keeper,
    /// Waits with a started VM, to become the keeper of the next colony.
    Spare,
    /// A keeper that Nomad has started on a member of a fleet.
    MemberKeeper,
    /// Speaks to that colony's guest.
    Broker,
    /// Looks up one name for a broker.
    Resolver,
    /// Runs one job.
    Worker,
    /// Holds one of the ledger's keys.
    Signer,
    /// Tries the webhook again.
    Courier,
    /// Sends telemetry.
    Reporter,
    /// Takes the files of an external colony back if its keeper dies.
    Collector,
}

impl Role {
    /// The role that this process was started in, if any.
    pub fn of_this_process() -> Option<Self> {
        let mut arguments = std::env::args_os();
        if Path::new(&arguments.next()?).file_name()? != PROGRAM_NAME {
            return None;
        }
        let word = arguments.next()?;
        [
            Self::Keeper,
            Self::Spare,
            Self::MemberKeeper,
            Self::Broker,
            Self::Resolver,
            Self::Worker,
            Self::Signer,
            Self::Courier,
            Self::Reporter,
            Self::Collector,
        ]
        .into_iter()
        .find(|role| word == role.word())
    }

    /// The first argument of a process in this role.
    pub fn word(self) -> &'static OsStr {
        OsStr::new(match self {
            Self::Keeper => "keeper",
            Self::Spare => "spare",
            Self::MemberKeeper => "member-keeper",
            Self::Broker => "broker",
            Self::Resolver => "resolver",
            Self::Worker => "worker",
            Self::Signer => "signer",
            Self::Courier => "courier",
            Self::Reporter => "reporter",
            Self::Collector => "collector",
        })
    }
}

/// Prepares to start a process in `role`. Going through `/proc` works even if the executable has
/// been replaced meanwhile.
pub fn command(role: Role) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROGRAM_NAME).arg(role.word());
    command.envs(passed_on());
    command
}

/// The variables that were given to [`pass_on`].
pub(crate) fn passed_on() -> impl Iterator<Item = (&'static str, String)> {
    PASSED_ON.get().into_iter().flatten().cloned()
}

/// The program that is to be the VMM and the share server: `skep-vmm` if it lies beside `skep`, and
/// else this executable. It is held open from the first call on, so that an upgrade does not change
/// it.
pub fn vmm_program() -> PathBuf {
    static BESIDE: OnceLock<Option<File>> = OnceLock::new();
    let beside = BESIDE.get_or_init(|| {
        let own = std::env::current_exe().ok()?;
        if own.file_name()? != PROGRAM_NAME {
            return None;
        }
        File::open(own.with_file_name("skep-vmm")).ok()
    });
    match beside {
        Some(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        None => "/proc/self/exe".into(),
    }
}

/// Closes the descriptors above standard error. Call it before the process opens any.
#[allow(unsafe_code)]
pub(crate) fn close_inherited() {
    // SAFETY: the call takes no pointers, and nothing in this process owns such a descriptor yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The first steps of a keeper or a spare, while it has one thread. `name` is what `ps` shows.
pub(crate) fn begin_as_keeper(name: &CStr) -> Result<()> {
    guard_memory()?;
    rustix::thread::set_name(name).cannot("name the process")?;
    // Leave the terminal's session, because its signals are for the CLI to interpret. This fails
    // only for a process that leads a group already.
    let _ = rustix::process::setsid();
    prepare_for_threads();
    vmm_program();
    Ok(())
}

/// Makes the many short threads of a keeper or a broker cheap. Call it while there is only one.
#[allow(unsafe_code)]
pub(crate) fn prepare_for_threads() {
    // SAFETY: the call takes no pointers. Without it, each thread would map a heap of its own.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };

    // Once a process has threads, each growth of its table of descriptors waits for the other CPUs.
    const USUAL_DESCRIPTORS: i32 = 256;
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), USUAL_DESCRIPTORS - 1);
}

/// Makes a spare that has been claimed show as any keeper does, with its colony's `folder`.
#[allow(unsafe_code)]
pub(crate) fn retitle_as_keeper(folder: &Path) {
    unsafe extern "C" {
        /// The first argument. The others follow it in memory, each after a NUL.
        static program_invocation_name: *mut u8;
    }
    let _ = rustix::thread::set_name(c"skep-keeper");

    let room: usize = std::env::args_os().map(|word| word.len() + 1).sum();
    let words = [
        OsStr::new(PROGRAM_NAME),
        Role::Keeper.word(),
        folder.as_os_str(),
    ];
    let mut title = words.map(OsStr::as_encoded_bytes).join(&0);
    title.resize(room - 1, 0);
    // SAFETY: the arguments take `room` bytes, of which the last stays a NUL, and no other thread
    // reads them.
    unsafe { program_invocation_name.copy_from_nonoverlapping(title.as_ptr(), title.len()) };
}

/// Gives `variables` to each keeper and worker that this process starts. Only the first call
/// counts.
pub fn pass_on(variables: Vec<(&'static str, String)>) {
    let _ = PASSED_ON.set(variables);
}

/// Lets `child` run on, without leaving a zombie if this process outlives it.
pub fn reap_later(mut child: Child) {
    std::thread::spawn(move || child.wait());
}

/// Protects a process that holds secrets: it leaves no core file, and the user's other processes
/// cannot read its memory.
pub fn guard_memory() -> Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .cannot("protect this process's memory")
}

/// Takes every file and program from this process, for good. Call it while there is one thread.
pub fn confine_signer(without: &[Layer]) -> Result<()> {
    confine::apply(Confined::Signer, without)
}

/// Redacts this process's panic messages, with the passwords known so far. A panic may quote the
/// text that caused it, and the stderr of a colony's processes is its `keeper.log`.
///
/// [`redactor`] learns them too, and any that are added to them later.
pub fn redact_diagnostics(passwords: &Passwords) {
    // A process works for one colony, so a second call has nothing to add.
    let _ = PASSWORDS.set(passwords.clone());
    let redactor = passwords.redactor();
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!(
            "skep: {}",
            text::escape_controls(&redactor.redact_str(&panic.to_string()))
        );
    }));
}

/// The redactor for this process's log.
pub fn redactor() -> Redactor {
    match PASSWORDS.get() {
        Some(passwords) => passwords.redactor(),
        None => Redactor::new(),
    }
}
