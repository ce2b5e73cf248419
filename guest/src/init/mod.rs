//! PID 1. It prepares what all guests have in common, parks until the host tells it to go on,
//! builds the root file system, and forks agentd. From then on it is the network shim.

mod account;
pub mod external;
mod handover;
mod home;
pub mod native;
mod park;
mod repair;
mod report;
mod rewrite;
mod root;
mod settings;
mod shim;
mod template;
pub mod trust;
mod tunables;
pub mod vsock;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{env, fmt, process, thread};

use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, WaitOptions};
use rustix::system::{RebootCommand, reboot};
use rustix::time::{ClockId, clock_settime};

pub use self::account::Account;
pub use self::handover::{Furnished, Handover};
use self::native::is_native;
use self::park::{Order, Stage};
pub use self::report::Report;
use self::report::{Failure, Timeline};
use self::root::Devices;
pub use self::root::{mount, set_read_only};
use self::settings::Settings;
use self::shim::Shim;
#[cfg(any(test, fuzzing))]
pub(crate) use self::shim::resolver::Resolver;
use crate::Phase;
use crate::protocol::{Controls, Setup};

/// Open files for each process: the shim needs two for each connection, and build tools outgrow the
/// kernel's default of 1,024.
const OPEN_FILES: Rlimit = Rlimit {
    current: Some(65_536),
    maximum: Some(1 << 20),
};

/// Adds what was being done to an error.
pub trait Context<T> {
    /// Words the error as "cannot `doing`: cause", and keeps its kind.
    fn context(self, doing: impl fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> io::Result<T> {
        self.map_err(Into::into)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot {doing}: {error}")))
    }
}

/// The result of a C call that reports failure as -1 and `errno`.
pub fn checked<T: From<i8> + PartialEq>(result: T) -> io::Result<T> {
    if result == T::from(-1) {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// What agentd starts from.
pub enum Start {
    /// A guest that is in its root.
    Booting(Box<Handover>),
    /// An [`external`] one, which has no boot to finish.
    Furnished(Box<Furnished>),
}

/// Boots the guest and runs `agentd` in a child process. When that returns, the guest powers off.
pub fn run(agentd: impl FnOnce(Start)) -> ! {
    let arguments = Vec::from_iter(env::args_os().skip(1));
    match &arguments[..] {
        [mode, image, bytes] if mode == "--native" => native::begin_in_namespaces(image, bytes),
        [mode, socket, bytes] if mode == "--container" => native::begin_in_container(socket, bytes),
        [mode, socket] if mode == "--external" => external::run(socket, agentd),
        [mode, files @ ..] if mode == "--probe" => external::probe(files),
        _ => {}
    }
    exit_unless_guest_init();

    let mut timeline = if is_native() {
        Timeline::starting_now()
    } else {
        Timeline::default()
    };
    // A failure here can only be reported once the host has sent its boot message.
    let prepared = prepare(&mut timeline);
    let mut report = Report {
        host: park::connect(),
        timeline,
    };
    let (mut shim, setup) = park_in_initramfs(&mut report, prepared);
    if let Some(setup) = &setup {
        report.run(Phase::Parked, || apply_time_and_seed(setup));
    }

    let controls = setup.as_ref().map(|setup| &setup.controls);
    let entered = enter_root(&mut shim, controls).and_then(|entered| {
        #[allow(unsafe_code)]
        // SAFETY: this process has no other thread yet, so the child may do anything.
        let pid = checked(unsafe { libc::fork() }).context("start agentd")?;
        Ok((entered, pid))
    });
    let ((scratch, old_root, settings), pid) = match entered {
        Ok(entered) => entered,
        Err(error) if setup.is_some() => report.fail(Failure {
            phase: Phase::Root,
            error,
        }),
        Err(error) => die(format_args!("{error}")),
    };
    let Some(agentd_pid) = Pid::from_raw(pid) else {
        // This is the child.
        drop(shim);
        agentd(Start::Booting(Box::new(Handover {
            report,
            setup,
            settings,
            scratch,
            old_root,
        })));
        power_off()
    };

    drop(report);
    drop(scratch);
    drop(old_root);
    if is_native() {
        thread::spawn(|| native::exit_with_host());
    }
    thread::spawn(move || {
        let error = shim.run();
        die(format_args!("the network shim failed: {error}"))
    });
    reap_children(agentd_pid)
}

/// Exits unless this is PID 1 in an initramfs. Anywhere else, booting would do harm.
fn exit_unless_guest_init() {
    let in_initramfs =
        rustix::fs::statfs("/").is_ok_and(|root| root::IN_MEMORY.contains(&root.f_type));
    if !rustix::process::getpid().is_init() || !in_initramfs {
        eprintln!("this program is the init of a skep guest, and runs nowhere else");
        process::exit(2);
    }
}

/// Runs the phases that need nothing from the host, and so can be part of a template.
fn prepare(timeline: &mut Timeline) -> Result<Shim, Failure> {
    timeline.run(Phase::Kernel, || {
        // Every fork inherits this. Without CAP_SYS_PTRACE, nothing can then read the memory of a
        // process that may hold the token.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if is_native() {
            return native::limit_open_files();
        }
        rustix::process::setrlimit(Resource::Nofile, OPEN_FILES)?;
        Ok(())
    })?;
    timeline.run(Phase::Image, || {
        if is_native() {
            return root::complete_native();
        }
        root::mount_image()?;
        tunables::apply()
    })?;
    timeline.run(Phase::Network, Shim::new)
}

/// Waits for the boot message, or for the order to go on without it, which gives `None`.
fn park_in_initramfs(
    report: &mut Report,
    prepared: Result<Shim, Failure>,
) -> (Shim, Option<Setup>) {
    let stage = match prepared {
        Ok(_) => Stage::InInitramfs,
        Err(_) => Stage::Failed,
    };
    let setup = loop {
        match park::next_order(report, stage) {
            Order::Boot(setup) => break Some(*setup),
            Order::Prepare if stage != Stage::Failed => break None,
            // There is no root to put a CA in yet, and the boot message has it too.
            Order::Prepare | Order::Trust(_) => {}
        }
    };
    match prepared {
        Ok(shim) => (shim, setup),
        Err(failure) => report.fail(failure),
    }
}

/// Mounts the scratch disk and moves into the overlay. Without `controls`, it does as for the
/// default ones. Returns the disk's top folder, the initramfs, and the settings, none written yet.
fn enter_root(
    shim: &mut Shim,
    controls: Option<&Controls>,
) -> io::Result<(File, OwnedFd, Settings)> {
    let devices = if controls.is_some_and(|controls| controls.dangerously_disabled) {
        Devices::All
    } else {
        Devices::Harmless
    };
    let scratch = root::mount_scratch()?;
    let old_root = root::enter(devices)?;
    if controls.is_some_and(|controls| controls.docker) {
        shim.serve_containers()?;
    }
    Ok((scratch, old_root, Settings::new(shim.resolver_address()?)))
}

fn apply_time_and_seed(setup: &Setup) -> io::Result<()> {
    if is_native() {
        return Ok(());
    }
    set_clock(setup.time)?;
    reseed(&setup.seed)
}

/// Reaps whatever ends, as PID 1 must, and ends the guest if that is `agentd`.
fn reap_children(agentd: Pid) -> ! {
    loop {
        if let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::empty())
            && pid == agentd
        {
            die(format_args!(
                "agentd ended with status {:#x}",
                status.as_raw()
            ));
        }
    }
}

/// Sets the time of day, which is `time` past the Unix epoch. A native guest has the host's.
pub fn set_clock(time: Duration) -> io::Result<()> {
    if is_native() {
        return Ok(());
    }
    let time = time.try_into().map_err(io::Error::other)?;
    clock_settime(ClockId::Realtime, time).context("set the clock")
}

/// Mixes `seed` into the kernel's random generator, with effect at once.
fn reseed(seed: &[u8; 32]) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
    const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
    #[repr(C)]
    struct Entropy {
        bits: i32,
        len: i32,
        bytes: [u8; 32],
    }

    let random = File::open("/dev/urandom").context("open /dev/urandom")?;
    let fd = random.as_raw_fd();
    let entropy = Entropy {
        bits: 256,
        len: 32,
        bytes: *seed,
    };
    #[allow(unsafe_code)]
    // SAFETY: `Entropy` is the kernel's `rand_pool_info` with `len` bytes of buffer; the second
    // call takes no argument.
    unsafe {
        checked(libc::ioctl(fd, RNDADDENTROPY, &raw const entropy)).context("add the seed")?;
        // Clones of one template would otherwise draw the same numbers until the next timed reseed.
        checked(libc::ioctl(fd, RNDRESEEDCRNG, 0)).context("reseed")?;
    }
    Ok(())
}

/// Prints `cause` on the console, and powers off.
fn die(cause: fmt::Arguments<'_>) -> ! {
    let _ = writeln!(io::stderr(), "skep init: {cause}");
    power_off()
}

/// Ends the guest. The VM has no device to cut its power, so this reboots, which the VMM takes as
/// the end. A native guest ends with its init, and that with agentd.
pub fn power_off() -> ! {
    if !is_native() {
        let _ = reboot(RebootCommand::Restart);
    }
    process::exit(1)
}
