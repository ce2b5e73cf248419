//! The spare's own process, from its start until it is claimed or ends. It has one thread for all
//! that time, so that it can still change its environment.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skep_model::{Context, Result, text};
use skep_redact::Redactor;
use skep_store::create_private;

use super::{Fit, Order, disks, is_this_user, remove_abandoned_disks};
use crate::broker::Purpose;
use crate::keeper::machine::Machine;
use crate::keeper::standby::{Plan, Standby};
use crate::keeper::template::{self, Identity, Stage, Template};
use crate::{link, process};

/// How long a spare waits for a claim.
pub(super) const MAX_IDLE: Duration = Duration::from_secs(5 * 60);
/// How often it looks whether it is outdated.
const LOOK_INTERVAL: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
/// How long a caller has for each of its messages.
const CALLER_TIME: Duration = Duration::from_secs(60);

/// A spare's processes, with its scratch disk.
pub(in crate::keeper) struct Spare {
    standby: Standby,
    disk: Disk,
}

/// A scratch disk that no colony has yet. It is removed on drop, unless it has moved.
struct Disk(PathBuf);

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// What a process has that has become a keeper.
pub(in crate::keeper) struct Claimed {
    pub(in crate::keeper) spare: Spare,
    pub(in crate::keeper) starter: UnixStream,
    pub(in crate::keeper) attachment: UnixStream,
}

/// Starts the spare's processes, and waits. Returns `None` if it is to end unclaimed.
pub(in crate::keeper) fn await_claim() -> Result<Option<Claimed>> {
    process::close_inherited();
    process::begin_as_keeper(c"skep-spare")?;
    let told_to_end = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, told_to_end.clone()).cannot("handle signals")?;
    }
    let (order, listener) = receive_order().cannot("read the spare's order")?;
    if told_to_end.load(Ordering::SeqCst) {
        return Ok(None);
    }

    let sources = Sources::of(&order)?;
    let mut spare = start(&order)?;
    let since = Instant::now();
    loop {
        let mut watched = [PollFd::new(&listener, PollFlags::IN)];
        // An error is a signal.
        let is_called = poll(&mut watched, Some(&LOOK_INTERVAL)) == Ok(1);
        let is_over = told_to_end.load(Ordering::SeqCst) || since.elapsed() > MAX_IDLE;
        if is_over || sources.have_changed() || !spare.is_whole() {
            return Ok(None);
        }
        if !is_called {
            continue;
        }

        let (caller, _) = listener.accept().cannot("take a claim")?;
        if is_this_user(&caller) {
            // Whoever else has called finds the socket closed, and starts a keeper.
            drop(listener);
            return serve(caller, order.fit, spare).cannot("take a claim");
        }
    }
}

/// Reads what the last keeper has sent, and waits until that has exited.
fn receive_order() -> io::Result<(Order, UnixListener)> {
    let keeper = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin)?;
    let order = link::receive(&keeper)?;
    let [listener] = link::receive_descriptors(&keeper)?;
    io::copy(&mut &keeper, &mut io::sink())?;
    Ok((order, listener.into()))
}

/// Returns once the guest is parked, and trusts the broker's CA.
fn start(order: &Order) -> Result<Spare> {
    let folder = disks(&order.folders);
    // The state folder must not come back if it has been removed meanwhile.
    fs::metadata(&order.folders.state).cannot("find the state folder")?;
    create_private(&folder)?;
    remove_abandoned_disks(&order.folders);
    let disk = Disk(folder.join(format!("{}.ext4", text::random_word()?)));

    let plan = Plan {
        machine: order.machine.clone(),
        stage: Some(Stage::Prepared),
        disk: &disk.0,
        cache: &order.folders.cache,
        purpose: Purpose::Spare,
    };
    let standby = Standby::start(plan, &|_phase| ())?;
    // This builds the redactor's tables, which each keeper needs at once.
    Redactor::new().redact_str("a first use");

    let broker = &standby.broker.socket;
    broker
        .set_read_timeout(Some(Template::deadline()))
        .and_then(|()| link::receive::<()>(broker))
        .and_then(|()| broker.set_read_timeout(None))
        .cannot("park the spare's guest")?;
    Ok(Spare { standby, disk })
}

impl Spare {
    /// Moves the spare's disk to `disk`, and returns its processes. `None` if it is of another
    /// machine, as after a new asset has come, or the disk cannot be moved.
    pub(in crate::keeper) fn take_over(self, machine: &Machine, disk: &Path) -> Option<Standby> {
        let mut standby = self.standby;
        if standby.machine.as_ref() != Some(machine) || disk.exists() {
            return None;
        }
        fs::rename(&self.disk.0, disk).ok()?;
        if let Some(template) = &mut standby.template {
            template.new_disk = Some(disk.to_owned());
        }
        Some(standby)
    }

    fn is_whole(&mut self) -> bool {
        let broker_runs = matches!(self.standby.broker.child.try_wait(), Ok(None));
        broker_runs && !self.standby.vm.has_ended() && self.disk.0.exists()
    }
}

/// The files that a spare was made from, each as it was then, or `None` if it was missing.
struct Sources(Vec<(PathBuf, Option<Identity>)>);

impl Sources {
    fn of(order: &Order) -> Result<Self> {
        let program = env::current_exe().cannot("find skep's own executable")?;
        let running = template::identity("/proc/self/exe".as_ref()).ok();
        let mut sources = vec![(program, running)];
        for path in [
            order.folders.config.join("config.toml"),
            order.machine.kernel.clone(),
            order.machine.image.clone(),
        ] {
            let identity = template::identity(&path).ok();
            sources.push((path, identity));
        }
        Ok(Self(sources))
    }

    fn have_changed(&self) -> bool {
        let mut sources = self.0.iter();
        sources.any(|(path, then)| template::identity(path).ok() != *then)
    }
}

/// Answers a caller, and takes on its environment, working folder and log if it fits.
fn serve(caller: UnixStream, fit: Fit, spare: Spare) -> io::Result<Option<Claimed>> {
    caller.set_read_timeout(Some(CALLER_TIME))?;
    if link::receive::<Option<Fit>>(&caller)? != Some(fit) {
        return Ok(None);
    }
    link::send(&caller, &true)?;

    let [attachment, log, working_folder]: [OwnedFd; 3] = link::receive_descriptors(&caller)?;
    rustix::stdio::dup2_stderr(log)?;
    rustix::process::fchdir(working_folder)?;
    let mut environment = Vec::new();
    link::receive_frame(&caller, &mut environment)?;
    set_environment(&environment);
    caller.set_read_timeout(None)?;

    Ok(Some(Claimed {
        spare,
        starter: caller,
        attachment: attachment.into(),
    }))
}

/// Sets the variables in `bytes`: each name and each value, with a NUL after it.
#[allow(unsafe_code)]
fn set_environment(bytes: &[u8]) {
    let mut texts = bytes.split(|byte| *byte == 0);
    while let (Some(name), Some(value)) = (texts.next(), texts.next()) {
        // No program can look up a variable with such a name, and `set_var` would panic.
        if !name.is_empty() && !name.contains(&b'=') {
            // SAFETY: this process has no other thread.
            unsafe { env::set_var(OsStr::from_bytes(name), OsStr::from_bytes(value)) };
        }
    }
}
