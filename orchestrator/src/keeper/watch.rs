//! The keeper's loop: its inbox's events, a deadline, and the decision of how the colony ended.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGSYS, SIGTERM};
use skep_vmm::{Exit, ExitReason, ShareEvent};

use super::inbox::{Event, Inbox};
use super::launch::Running;
use super::pins::Pins;
use super::{Notice, notify};
use crate::agent;
use crate::colony::{Ending, Entry, Journal, Spec, Status, Store};
use crate::error::{Context, Error, Fault, Result};
use crate::link::{self, Request};
use crate::proxy::Report;

/// A boot takes well under a second on real hardware, and up to a minute in a lab whose host is busy.
pub(super) const BOOT_DEADLINE: Duration = Duration::from_secs(300);
/// How long the guest has to end its processes and write out its dirty pages.
const STOP_DEADLINE: Duration = Duration::from_secs(60);
/// How long a VMM may take to give up a large guest's memory.
const DYING: Duration = Duration::from_secs(10);
/// How many lines of the console go into the message about a guest that died.
const CONSOLE_LINES: usize = 12;

pub(super) struct Outcome {
    pub(super) ending: Ending,
    pub(super) synced: bool,
    pub(super) network: Option<skep_proxy::Summary>,
}

/// Returns once the VM and the proxy process are reaped.
pub(super) fn until_end(
    spec: &Spec,
    store: &Store,
    running: Running,
    inbox: &Inbox,
    cli: &UnixStream,
) -> Result<Outcome> {
    let Running { vm, mut proxy, desk, pins, marks } = running;
    let vm = Arc::new(vm);
    let (running_vm, post) = (vm.clone(), inbox.post());
    let watcher = thread::spawn(move || {
        let _ = running_vm.watch(|event| post(Event::Share(event)));
        post(Event::VmEnded);
    });
    let (reports, post) = (proxy.socket.try_clone().cannot("copy the proxy's socket")?, inbox.post());
    thread::spawn(move || {
        std::iter::from_fn(|| link::receive(&reports).ok()).map(Event::Proxy).chain([Event::ProxyGone]).for_each(post);
    });

    let mut watch = Watch {
        spec,
        store,
        cli,
        proxy: &proxy.socket,
        journal: Journal::create(&spec.colony())?,
        pins,
        marks,
        deadline: Instant::now() + BOOT_DEADLINE,
        running: false,
        ending: None,
        finished: None,
        quota_reached: false,
    };
    let mut watched = watch.until_over(inbox);

    // A VMM that dies drops its sockets before it is gone. Stopping it then would hide why it went.
    let lost_guest = watch.ending.as_ref().is_some_and(|ending| ending.status == Status::Error)
        && watch.finished.as_ref().is_some_and(|(synced, _)| !synced);
    let since = Instant::now();
    while lost_guest && !watcher.is_finished() && since.elapsed() < DYING {
        thread::sleep(DYING / 500);
    }
    // The watcher may be waiting for room in the inbox, with share events that still count.
    let stopper = thread::spawn(move || vm.stop());
    while !watcher.is_finished() {
        match inbox.next_within(STOP_DEADLINE) {
            Some(event @ Event::Share(_)) => watched = watched.and(watch.take(event).map(drop)),
            Some(Event::VmEnded) | None => break,
            Some(_) => {}
        }
    }
    let exit = stopper.join().map_err(|_| "it panicked").cannot("stop the VM")??;
    watched?;
    watch.take(Event::PinTouched)?;
    let _ = proxy.child.kill();
    let proxy_end = proxy.child.wait().cannot("reap the proxy")?;
    if proxy_end.signal() == Some(SIGSYS) {
        watch.defeated("the proxy made a forbidden system call and was killed".to_owned())?;
    }
    watch.conclude(exit, desk.close(), &format!("the proxy ended unexpectedly ({proxy_end})"))
}

struct Watch<'a> {
    spec: &'a Spec,
    store: &'a Store,
    cli: &'a UnixStream,
    proxy: &'a UnixStream,
    journal: Journal,
    pins: Pins,
    marks: [Instant; 2],
    deadline: Instant,
    running: bool,
    /// The first cause stands, but a defeat overrides any other.
    ending: Option<Ending>,
    finished: Option<(bool, skep_proxy::Summary)>,
    quota_reached: bool,
}

impl Watch<'_> {
    /// Takes events until the VM is to be stopped.
    fn until_over(&mut self, inbox: &Inbox) -> Result<()> {
        loop {
            let event = inbox.next_within(self.deadline.saturating_duration_since(Instant::now()));
            let is_over = event.map_or(Ok(false), |event| self.take(event))?;
            // A steady flow of events must not put a deadline off.
            if is_over || Instant::now() >= self.deadline && self.deadline_passed() {
                return Ok(());
            }
        }
    }

    /// Returns whether the VM is to be stopped now.
    fn take(&mut self, event: Event) -> Result<bool> {
        match event {
            Event::Request(Request::Stop(signal)) => return Ok(self.stop(Ending::stopped(signal), signal)),
            Event::Request(request) => self.ask(request),
            Event::Proxy(Report::Running(guest_phases)) if !self.running => {
                (self.running, self.deadline) = (true, Instant::now() + self.spec.settings.timeout.0);
                let phases = timeline(self.marks, guest_phases);
                notify(self.cli, &Notice::Running(phases.clone()));
                crate::colony::Timeline::save(&self.spec.colony(), &phases);
                self.store.set_status(&self.spec.id, Status::Running)?;
            }
            Event::Proxy(Report::Running(_)) | Event::VmEnded => {}
            Event::Proxy(Report::Network(decision)) => self.journal.add(Entry::Network(decision))?,
            Event::Proxy(Report::Agent(event)) => self.hear(event)?,
            Event::Proxy(Report::Ended(Ending { status: Status::Flagged, reason, .. })) => {
                return self.defeated(reason.unwrap_or_default());
            }
            Event::Proxy(Report::Ended(ending)) => self.end(ending),
            Event::Proxy(Report::Finished { synced, network }) => {
                self.finished = Some((synced, network));
                return Ok(true);
            }
            Event::ProxyGone => return Ok(true),
            Event::Share(ShareEvent::Malformed { reason }) => {
                return self.defeated(format!("the guest forged a file-system request: {reason}"));
            }
            Event::Share(event) => {
                self.quota_reached |= matches!(event, ShareEvent::QuotaReached { .. });
                self.journal.add(Entry::Share(event))?;
            }
            Event::PinTouched => {
                if let Some(path) = self.pins.changed() {
                    return self.defeated(format!("the pinned path {} changed on the host", path.display()));
                }
            }
            Event::Warning(text) => notify(self.cli, &Notice::Say(text)),
        }
        Ok(false)
    }

    fn hear(&mut self, event: agent::Event) -> Result<()> {
        let status = match event {
            agent::Event::Question(_) => Some(Status::Waiting),
            agent::Event::Answer { .. } | agent::Event::Prompt { .. } => Some(Status::Running),
            _ => None,
        };
        // Whoever sees a question can answer it.
        if let Some(status) = status {
            self.store.set_status(&self.spec.id, status)?;
        }
        self.journal.add(Entry::Agent(event))?;
        if status == Some(Status::Waiting) {
            let (spec, record) = (self.spec.clone(), self.store.find(&self.spec.id)?);
            thread::spawn(move || crate::webhook::notify(&spec, &record));
        }
        Ok(())
    }

    /// Returns whether the VM is to be stopped now.
    fn deadline_passed(&mut self) -> bool {
        let ending = if self.running {
            let timeout = self.spec.settings.timeout;
            let reason = format_args!("the command was stopped after {timeout}; give it longer with --timeout");
            Ending::new(Status::TimedOut, Error::new(Fault::Timeout, reason))
        } else {
            let log = self.spec.colony().console_log();
            Ending::new(Status::Error, Error::failed(format_args!("the guest did not boot; see {}", log.display())))
        };
        self.stop(ending, SIGTERM)
    }

    /// Stops the colony in good order. Returns true if there is nothing to be orderly about, or this is the second ask.
    fn stop(&mut self, ending: Ending, signal: i32) -> bool {
        let at_once = !self.running || self.ending.is_some();
        self.end(ending);
        self.ask(Request::Stop(signal));
        at_once
    }

    fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            (self.ending, self.deadline) = (Some(ending), Instant::now() + STOP_DEADLINE);
        }
    }

    fn defeated(&mut self, control: String) -> Result<bool> {
        if self.ending.as_ref().is_none_or(|ending| ending.status != Status::Flagged) {
            let reason =
                format_args!("colony {} was stopped and flagged, and will not be published: {control}", self.spec.id);
            self.ending = Some(Ending::defeat(reason));
            self.journal.add(Entry::Defeated(control))?;
        }
        Ok(true)
    }

    fn ask(&self, request: Request) {
        // A proxy that is gone is an event of its own, and one that does not read must not block the keeper.
        let _ =
            self.proxy.set_write_timeout(Some(Duration::from_secs(1))).and_then(|()| link::send(self.proxy, &request));
    }

    fn conclude(
        mut self,
        exit: Exit,
        gateway_failure: Option<(Status, String)>,
        proxy_failure: &str,
    ) -> Result<Outcome> {
        let (synced, network) = self.finished.take().unzip();
        let synced = synced == Some(true);
        if let ExitReason::SeccompKill(_) = exit.reason {
            self.defeated(exit.reason.to_string())?;
        }
        let failure = |cause: String| Ending::new(Status::Error, Error::failed(cause));
        let died = !synced && exit.reason != ExitReason::Stopped;
        let mut ending = match self.ending {
            // The proxy sees only that the guest went silent; the VMM knows why.
            None | Some(Ending { status: Status::Error, .. }) if died => {
                let last_words = crate::text::last_lines(&exit.console, CONSOLE_LINES).map(|line| format!("\n{line}"));
                failure(format!("{}{}", exit.reason, last_words.collect::<String>()))
            }
            Some(ending) => ending,
            None => failure(proxy_failure.to_owned()),
        };
        // ext4 keeps a few hundredths of a disk for itself.
        let scratch = std::fs::metadata(self.spec.colony().scratch_disk());
        let scratch_full = scratch.is_ok_and(|disk| disk.blocks() * 512 >= disk.size() / 100 * 85);
        if ending.status == Status::Failed && (self.quota_reached || scratch_full) {
            let reason = "the colony ran out of disk; raise `limits.disk` or `limits.files`".to_owned();
            (ending.status, ending.reason) = (Status::DiskLimit, Some(reason));
        }
        if let Some((status, reason)) = gateway_failure.filter(|_| ending.status == Status::Failed) {
            (ending.status, ending.reason) = (status, Some(reason));
        }
        Ok(Outcome { ending, synced, network })
    }
}

/// The length of each phase from the keeper's start to the command's. The guest's clock starts when its kernel has set
/// it up, so what is left over goes to the first of its phases.
fn timeline([began, started]: [Instant; 2], guest: Vec<(String, Duration)>) -> Vec<(String, Duration)> {
    let unseen = started.elapsed().saturating_sub(guest.last().map(|(_, end)| *end).unwrap_or_default());
    let mut phases = vec![("keeper: secrets, disk, jail, VM".to_owned(), started - began)];
    let mut previous = Duration::ZERO;
    for (name, end) in guest {
        phases.push((format!("guest: {name}"), (end + unseen).saturating_sub(previous)));
        previous = end + unseen;
    }
    phases
}
