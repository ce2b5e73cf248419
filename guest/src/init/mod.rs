//! PID 1. It prepares what all guests have in common, parks until the host's boot message arrives, builds the root
//! file system, and forks agentd. From then on it is the network shim.

mod root;
mod settings;
mod shim;
mod template;
pub mod vsock;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{fmt, process, thread};

use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, WaitOptions};
use rustix::system::{RebootCommand, reboot};
use rustix::time::{ClockId, clock_gettime, clock_settime};

pub use self::root::{mount, set_read_only};
#[cfg(any(test, fuzzing))]
pub(crate) use self::shim::resolver::Resolver;
use crate::protocol::{BootReply, Frame, MAX_REQUEST, Settled, Setup};
use crate::{BOOT_PORT, Error, Phase};

/// How often, and how far apart, init dials a host that refuses it: time enough for a restored VM's host side to listen.
const DIALS: u32 = 500;
const DIAL_PAUSE: Duration = Duration::from_millis(10);
/// Open files for each process: the shim needs two a connection, and build tools outgrow the kernel's 1,024.
const OPEN_FILES: Rlimit = Rlimit { current: Some(65_536), maximum: Some(1 << 20) };

/// What agentd starts with.
pub struct Handover {
    pub setup: Setup,
    /// The variables that make programs trust the host's CA.
    pub trust: Vec<(&'static str, &'static str)>,
    pub report: Report,
}

/// The answer that the host is waiting for.
pub struct Report {
    host: File,
    timeline: Timeline,
}

#[derive(Default)]
struct Timeline {
    origin: Duration,
    ends: Vec<(Phase, Duration)>,
}

impl Timeline {
    fn now() -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }

    fn run<T>(&mut self, phase: Phase, step: impl FnOnce() -> io::Result<T>) -> Result<T, (Phase, io::Error)> {
        let value = step().map_err(|error| (phase, error))?;
        self.ends.push((phase, Self::now().saturating_sub(self.origin)));
        Ok(value)
    }
}

impl Report {
    /// Runs one phase of the boot. If it fails, the host is told and the guest powers off.
    pub fn run<T>(&mut self, phase: Phase, step: impl FnOnce() -> io::Result<T>) -> T {
        self.timeline.run(phase, step).unwrap_or_else(|failure| self.fail(failure))
    }

    /// Tells the host that the guest takes commands.
    pub fn ready(mut self) {
        let _ = self.host.write_all(&BootReply::Ready(self.timeline.ends).encode());
    }

    fn fail(&mut self, (phase, error): (Phase, io::Error)) -> ! {
        // Powering off before the host hangs up could lose the message.
        let _ = self.host.write_all(&BootReply::Failed(phase, error.to_string()).encode());
        let _ = io::copy(&mut self.host, &mut io::sink());
        die(format_args!("{phase}: {error}"))
    }
}

/// Adds what was being done to an error.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> io::Result<T> {
        self.map_err(Into::into).map_err(|error| io::Error::new(error.kind(), format!("cannot {doing}: {error}")))
    }
}

/// The result of a C call that reports failure as -1 and `errno`.
pub fn checked<T: From<i8> + PartialEq>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Boots the guest and runs `agentd` in a child process. When that returns, the guest powers off.
pub fn run(agentd: impl FnOnce(Handover)) -> ! {
    // The kernel's own file system is only ever the root in an initramfs. Anywhere else, all below would do harm.
    let in_initramfs = rustix::fs::statfs("/").is_ok_and(|root| root::IN_MEMORY.contains(&root.f_type));
    if !rustix::process::getpid().is_init() || !in_initramfs {
        eprintln!("this program is the init of a skep guest, and runs nowhere else");
        process::exit(2);
    }

    let mut timeline = Timeline::default();
    let prepared = prepare(&mut timeline);
    let (host, setup) =
        park(&mut timeline, prepared.is_ok()).unwrap_or_else(|error| die(format_args!("no boot message: {error}")));
    let mut report = Report { host, timeline };
    let shim = prepared.unwrap_or_else(|failure| report.fail(failure));

    report.run(Phase::Parked, || set_clock_and_seed(&setup));
    let old_root = report.run(Phase::Root, || root::enter(setup.controls.dangerously_disabled));
    report.run(Phase::Shares, || root::mount_shares(old_root, &setup.mounts));
    let trust = report.run(Phase::Settings, || settings::apply(&setup));

    #[allow(unsafe_code)]
    // SAFETY: this process has no other thread yet, so the child may do anything.
    let child = checked(unsafe { libc::fork() }).context("start agentd");
    let Some(child) = Pid::from_raw(child.unwrap_or_else(|error| report.fail((Phase::Controls, error)))) else {
        drop(shim);
        agentd(Handover { setup, trust, report });
        power_off()
    };
    drop(report);
    thread::spawn(move || die(format_args!("the network shim failed: {}", shim.run())));
    loop {
        if let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::empty())
            && pid == child
        {
            die(format_args!("agentd ended with status {:#x}", status.as_raw()));
        }
    }
}

/// All that needs nothing from the host, and so can be part of a template.
fn prepare(timeline: &mut Timeline) -> Result<shim::Shim, (Phase, io::Error)> {
    timeline.run(Phase::Kernel, || {
        // Inherited by every fork: without CAP_SYS_PTRACE, nothing can read a process that may hold the token.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(rustix::process::setrlimit(Resource::Nofile, OPEN_FILES)?)
    })?;
    timeline.run(Phase::Image, root::mount_image)?;
    timeline.run(Phase::Network, shim::Shim::new)
}

/// Waits for the boot message. A snapshot taken here resets the connection, so each clone dials again.
fn park(timeline: &mut Timeline, prepared: bool) -> Result<(File, Setup), Error> {
    let mut refused = 0;
    loop {
        match vsock::dial(BOOT_PORT, false).map(File::from) {
            Ok(host) => match answer(&host, timeline, prepared) {
                Ok(Some(setup)) => return Ok((host, setup)),
                Ok(None) | Err(Error::Lost(_)) => refused = 0,
                Err(error) => return Err(error),
            },
            Err(error) if refused == DIALS => return Err(Error::Lost(error)),
            Err(_) => {
                refused += 1;
                thread::sleep(DIAL_PAUSE);
            }
        }
    }
}

/// Settles whenever the host asks, until the boot message comes. A guest that is not `prepared` makes no template.
fn answer(mut host: &File, timeline: &mut Timeline, prepared: bool) -> Result<Option<Setup>, Error> {
    let mut frame = Frame::default();
    while Settled::is_asked_for(frame.read(host, MAX_REQUEST)?) {
        let Some(Ok(mut settled)) = prepared.then(template::settle) else { return Ok(None) };
        *timeline = Timeline { origin: Timeline::now(), ends: Vec::new() };
        host.write_all(settled.bytes())?;
    }
    Ok(Some(Setup::decode(&frame)?))
}

fn set_clock_and_seed(setup: &Setup) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
    const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
    #[repr(C)]
    struct Entropy {
        bits: i32,
        len: i32,
        bytes: [u8; 32],
    }

    let time = setup.time.try_into().map_err(io::Error::other)?;
    clock_settime(ClockId::Realtime, time).context("set the clock")?;
    let random = File::open("/dev/urandom").context("open /dev/urandom")?;
    let entropy = Entropy { bits: 256, len: 32, bytes: setup.seed };
    #[allow(unsafe_code)]
    // SAFETY: `Entropy` is the kernel's `rand_pool_info` with `len` bytes of buffer; the second call takes no argument.
    unsafe {
        checked(libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &raw const entropy)).context("add the seed")?;
        // Clones of one template would otherwise draw the same numbers until the next timed reseed.
        checked(libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG, 0)).context("reseed")?;
    }
    Ok(())
}

fn die(cause: fmt::Arguments<'_>) -> ! {
    let _ = writeln!(io::stderr(), "skep init: {cause}");
    power_off()
}

/// The machine has no power button: its VMM takes a reboot as the end.
pub fn power_off() -> ! {
    let _ = reboot(RebootCommand::Restart);
    process::exit(1)
}
