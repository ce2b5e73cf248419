//! The keeper's loop. It takes events from the inbox until the colony is over or a deadline passes,
//! stops the processes, and decides how the colony ended.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGTERM;
use skep_assets::Assets;
use skep_model::{Context, Ending, Error, Fault, Fix, LogEvent, Message, Result, Status, agent};
use skep_store::{EventLog, KeeperPhase};
use skep_vmm::{Exit, ExitReason, Helper, ShareEvent, Vm};

use super::deadline::Deadline;
use super::inbox::{Event, Inbox};
use super::launch::{LaunchTimes, Running};
use super::pauser::Pauser;
use super::phases::Phases;
use super::pins::Pins;
use super::searches::Searches;
use super::template::Template;
use super::{notify, side_work, tell};
use crate::broker::{Confined, Order, Report, Vcpus, seccomp_kill};
use crate::gateway::Accounting;
use crate::link::Request;
use crate::{Hub, LocalSpec, Notice, link};

/// A boot takes well under a second on real hardware, and up to a minute in a lab whose host is
/// busy.
pub(super) const BOOT_DEADLINE: Duration = Duration::from_secs(300);
/// How long the guest has to end its processes and write out its dirty pages.
const STOP_DEADLINE: Duration = Duration::from_secs(60);
/// How long a VMM may take to give up a large guest's memory.
const VMM_EXIT_DEADLINE: Duration = Duration::from_secs(10);
/// How often the keeper checks whether one of its threads has finished.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How many lines of the console go into the message about a guest that died.
const CONSOLE_LINES: usize = 12;

/// How one run of a guest went.
pub(super) struct Outcome {
    pub(super) ending: Ending,
    /// Whether the guest acknowledged that it had written everything out.
    pub(super) synced: bool,
    /// What the colony reached, if the broker lived to report it.
    pub(super) network: Option<skep_proxy::Summary>,
    /// The guest hung or crashed before it had the command, and its template has been dropped. It
    /// may be started again.
    pub(super) template_failed: bool,
}

/// Watches a running colony. Returns once the VM and the broker are reaped.
pub(super) fn until_end(
    spec: &LocalSpec,
    hub: &dyn Hub,
    running: Running,
    inbox: &Inbox,
    starter: &UnixStream,
    phases: &Phases,
) -> Result<Outcome> {
    // The cgroup is named first, so that it is dropped last.
    let Running {
        cgroup: _cgroup,
        vm,
        template,
        mut broker,
        accounting,
        pins,
        times,
        ..
    } = running;
    let vm = Arc::new(vm);
    let vm_watcher = spawn_vm_watcher(vm.clone(), inbox);
    let report_reader = spawn_report_reader(&broker.socket, inbox)?;

    let mut watch = Watch {
        spec,
        hub,
        inbox,
        starter,
        phases,
        broker: &broker.socket,
        event_log: EventLog::create(&spec.colony())?.hiding(&spec.passwords),
        pins,
        times,
        pauser: Pauser::start(vm.clone(), inbox),
        deadline: Deadline::At(Instant::now() + time_to_boot(template.as_ref())),
        template,
        broker_wants: Vcpus::Running,
        is_held: false,
        running: false,
        hung: false,
        ending: None,
        final_report: None,
        quota_reached: false,
        searches: Searches::of(spec),
    };
    // An error is returned only once the VM has been stopped.
    let watched = watch.until_over(inbox);
    phases.enter(KeeperPhase::Stop);

    // A VMM that dies drops its sockets before it is gone. Stopping it then would hide why it went.
    if watch.has_lost_guest() {
        wait_for_exit(&vm_watcher);
    }
    let stopper = thread::spawn(move || vm.stop());
    let drained = watch.drain_share_events(inbox, &vm_watcher);
    let exit = stopper
        .join()
        .map_err(|_| "it panicked")
        .cannot("stop the VM")??;
    tracing::debug!(reason = %exit.reason, "the VM is reaped");
    watched?;
    drained?;
    // The guest can change nothing now, so this last check misses nothing.
    watch.check_pins()?;

    let _ = broker.child.kill();
    let broker_end = broker.child.wait().cannot("reap the broker")?;
    if let Some(kill) = seccomp_kill(Confined::Broker, broker_end, &broker.witness) {
        watch.flag(kill)?;
    }
    if !watch.running {
        // A second attempt must find nothing of this one in the inbox.
        watch.drain_reports(inbox, &report_reader);
    }

    let gateway_failure = accounting.and_then(Accounting::close);
    let broker_failure = format!("the broker ended unexpectedly ({broker_end})");
    watch.conclude(exit, gateway_failure, &broker_failure)
}

/// Starts the thread that posts the share server's events, and at last the VM's end.
fn spawn_vm_watcher(vm: Arc<Vm>, inbox: &Inbox) -> JoinHandle<()> {
    let post = inbox.post();
    thread::spawn(move || {
        let _ = vm.watch(|event| post(Event::Share(event)));
        post(Event::VmEnded);
    })
}

/// Starts the thread that posts the broker's reports, and at last that it is gone.
fn spawn_report_reader(broker: &UnixStream, inbox: &Inbox) -> Result<JoinHandle<()>> {
    let reports = broker.try_clone().cannot("copy the broker's socket")?;
    let post = inbox.post();
    Ok(thread::spawn(move || {
        while let Ok(report) = link::receive(&reports) {
            post(Event::Broker(report));
        }
        post(Event::BrokerGone);
    }))
}

/// How long a guest has until it runs the command.
fn time_to_boot(template: Option<&Template>) -> Duration {
    if template.is_some() {
        Template::deadline()
    } else {
        BOOT_DEADLINE
    }
}

/// Gives a VMM that is dying the time to exit by itself.
fn wait_for_exit(vm_watcher: &JoinHandle<()>) {
    let since = Instant::now();
    while !vm_watcher.is_finished() && since.elapsed() < VMM_EXIT_DEADLINE {
        thread::sleep(POLL_INTERVAL);
    }
}

/// What the keeper does after an event.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    KeepWatching,
    StopVm,
}

/// The broker's last report.
struct FinalReport {
    synced: bool,
    network: skep_proxy::Summary,
}

/// What the keeper knows of a colony while it runs.
struct Watch<'a> {
    spec: &'a LocalSpec,
    hub: &'a dyn Hub,
    inbox: &'a Inbox,
    starter: &'a UnixStream,
    phases: &'a Phases,
    broker: &'a UnixStream,
    event_log: EventLog,
    pins: Pins,
    times: LaunchTimes,
    pauser: Pauser,
    /// When the present phase runs out: the boot, then the command, then the stop.
    deadline: Deadline,
    /// The template that the guest is a clone of, for as long as a failure could be put down to
    /// that.
    template: Option<Template>,
    /// What the broker last asked for.
    broker_wants: Vcpus,
    /// Whether the starter has asked for a pause, which wins over that.
    is_held: bool,
    /// Whether the guest has the command.
    running: bool,
    /// Whether the guest missed the deadline of its boot.
    hung: bool,
    /// Why the colony ends. The first cause stands, but a defeated control overrides any other.
    ending: Option<Ending>,
    final_report: Option<FinalReport>,
    /// Whether a share has reached its quota.
    quota_reached: bool,
    searches: Searches,
}

impl Watch<'_> {
    /// Handles events until the VM is to be stopped.
    fn until_over(&mut self, inbox: &Inbox) -> Result<()> {
        loop {
            let time_left = self.deadline.wait_from(Instant::now());
            if let Some(event) = inbox.next_within(time_left)
                && self.handle(event)? == Next::StopVm
            {
                return Ok(());
            }
            // This is checked after an event too, so that a steady flow of them cannot put a
            // deadline off.
            if self.deadline.has_passed(Instant::now()) && self.on_deadline() == Next::StopVm {
                return Ok(());
            }
        }
    }

    fn handle(&mut self, event: Event) -> Result<Next> {
        match event {
            Event::Request(Request::Stop(signal)) => {
                return Ok(self.stop(Ending::stopped(signal), signal));
            }
            Event::Request(request @ (Request::Pause | Request::GoOn)) => {
                self.is_held = matches!(request, Request::Pause);
                self.send_to_broker(Order::Pass(request));
                self.set_vcpus();
            }
            Event::TurnKept => self.send_to_broker(Order::NextTurn),
            Event::Recalled(answer) => self.send_to_broker(Order::Recalled(answer)),
            Event::Request(request) => self.send_to_broker(Order::Pass(request)),
            Event::Broker(report) => return self.on_report(report),
            Event::BrokerGone => return Ok(Next::StopVm),
            Event::Share(ShareEvent::Malformed { reason }) => {
                self.flag(format!("the guest forged a file-system request: {reason}"))?;
                return Ok(Next::StopVm);
            }
            Event::Share(event) => {
                self.quota_reached |= matches!(event, ShareEvent::QuotaReached { .. });
                self.event_log.add(LogEvent::Share(event))?;
            }
            Event::VmEnded => {}
            Event::Vcpus(vcpus) => self.on_vcpus(vcpus),
            Event::PinTouched => return self.check_pins(),
            Event::Warning(text) => self.warn(text),
        }
        Ok(Next::KeepWatching)
    }

    fn on_report(&mut self, report: Report) -> Result<Next> {
        match report {
            Report::Running(guest_phases) => {
                if !self.running {
                    self.on_running(guest_phases)?;
                }
            }
            Report::Network(decision) => self.event_log.add(LogEvent::Network(decision))?,
            Report::Agent(event) => self.on_agent_event(event)?,
            Report::Wants(vcpus) => {
                self.broker_wants = vcpus;
                self.set_vcpus();
            }
            Report::BetweenTurns => {
                let post = self.inbox.post();
                self.hub.after_turn(Box::new(move || {
                    // This thread must not wait for room in its own inbox.
                    thread::spawn(move || post(Event::TurnKept));
                }));
            }
            Report::Recall(words) => self.recall(words),
            Report::Ended(ending) if ending.status == Status::Flagged => {
                self.flag(ending.reason.unwrap_or_default())?;
                return Ok(Next::StopVm);
            }
            Report::Ended(ending) => self.end(ending),
            Report::Stopping => self.send_to_broker(Order::Stop(side_work::listing(self.spec))),
            Report::SideWork(listed) => skep_store::side_work::save(&self.spec.colony(), listed),
            Report::Finished { synced, network } => {
                self.final_report = Some(FinalReport { synced, network });
                return Ok(Next::StopVm);
            }
        }
        Ok(Next::KeepWatching)
    }

    /// Has the hub search for the guest, if that may, and has a search left.
    fn recall(&mut self, words: String) {
        if let Err(refusal) = self.searches.take() {
            self.send_to_broker(Order::Recalled(Err(refusal)));
            return;
        }
        let post = self.inbox.post();
        let answer = move |answer| {
            // This thread must not wait for room in its own inbox.
            thread::spawn(move || post(Event::Recalled(answer)));
        };
        self.hub.recall(words, Box::new(answer));
    }

    /// The boot is over: starts the command's timeout, tells the starter, and records the new
    /// status.
    fn on_running(&mut self, guest_phases: Vec<(String, Duration)>) -> Result<()> {
        self.running = true;
        self.deadline = Deadline::At(Instant::now() + self.spec.timeout.0);
        let phases = timeline(self.times, guest_phases);
        notify(self.starter, &Notice::Running(phases.clone()));
        skep_store::Timeline::save(&self.spec.colony(), &phases);
        for (name, took) in &phases {
            tracing::debug!(?took, "{name}");
        }
        self.set_status(Status::Running)
    }

    /// Pauses or resumes the VM, unless the guest is to stop, for which it has to run.
    fn set_vcpus(&self) {
        match &self.ending {
            Some(_) => {}
            None if self.is_held => self.pauser.set(Vcpus::Paused),
            None => self.pauser.set(self.broker_wants),
        }
    }

    /// Holds the command's timeout while the VM is paused. It goes by the pause and not by the
    /// question, because a guest could put a question and work on.
    fn on_vcpus(&mut self, vcpus: Vcpus) {
        // Nobody answers a child colony, so only its timeout would end the wait.
        let waits_in_vain = self.spec.is_child && vcpus == Vcpus::Paused && !self.is_held;
        if self.ending.is_some() || waits_in_vain {
            return;
        }
        tracing::debug!(?vcpus);
        match vcpus {
            Vcpus::Paused => self.deadline.hold(Instant::now()),
            Vcpus::Running => self.deadline.release(Instant::now()),
        }
    }

    /// Records whether the command runs or waits for an answer.
    fn set_status(&self, status: Status) -> Result<()> {
        let phase = match status {
            _ if self.ending.is_some() => KeeperPhase::Stop,
            Status::Waiting => KeeperPhase::Answer,
            _ => KeeperPhase::Command,
        };
        self.phases.enter(phase);
        self.hub.set_status(status)
    }

    /// Flags the colony if a pinned path has changed.
    fn check_pins(&mut self) -> Result<Next> {
        let Some(path) = self.pins.changed() else {
            return Ok(Next::KeepWatching);
        };
        self.flag(format!(
            "the pinned path {} changed on the host",
            path.display()
        ))?;
        Ok(Next::StopVm)
    }

    /// Whether the broker has reported an error and no final sync, as it does when the guest goes
    /// away.
    fn has_lost_guest(&self) -> bool {
        let is_error = self
            .ending
            .as_ref()
            .is_some_and(|ending| ending.status == Status::Error);
        let is_unsynced = self
            .final_report
            .as_ref()
            .is_some_and(|report| !report.synced);
        is_error && is_unsynced
    }

    /// Keeps the inbox moving while the VM stops, because `vm_watcher` may be waiting for room in
    /// it, with share events that still count. It goes on after an error, and returns the first.
    fn drain_share_events(&mut self, inbox: &Inbox, vm_watcher: &JoinHandle<()>) -> Result<()> {
        let mut drained = Ok(());
        while !vm_watcher.is_finished() {
            match inbox.next_within(STOP_DEADLINE) {
                Some(event @ Event::Share(_)) => {
                    if let Err(error) = self.handle(event)
                        && drained.is_ok()
                    {
                        drained = Err(error);
                    }
                }
                Some(Event::VmEnded) | None => break,
                Some(event) => self.note_late(&event),
            }
        }
        drained
    }

    /// Empties the inbox, once `report_reader` has posted all that it has.
    fn drain_reports(&mut self, inbox: &Inbox, report_reader: &JoinHandle<()>) {
        loop {
            let all_posted = report_reader.is_finished();
            match inbox.next_within(POLL_INTERVAL) {
                Some(event) => self.note_late(&event),
                None if all_posted => break,
                None => {}
            }
        }
    }

    /// Takes an event that came after the VM was told to stop. A command must not run twice, nor
    /// after a request to stop, so in those cases the template is forgotten, which rules out a
    /// second attempt.
    fn note_late(&mut self, event: &Event) {
        if matches!(
            event,
            Event::Broker(Report::Running(_)) | Event::Request(Request::Stop(_))
        ) {
            self.template = None;
        }
    }

    /// Drops the template if its clone hung or crashed before it had the command, and says whether
    /// it did.
    fn blame_template(&self, exit: &Exit) -> bool {
        let Some(template) = &self.template else {
            return false;
        };
        let has_other_cause = self
            .ending
            .as_ref()
            .is_some_and(|ending| ending.status != Status::Error);
        if self.running || has_other_cause {
            return false;
        }
        match exit.reason {
            _ if self.hung => template.discard_as_hung(),
            ExitReason::Panic | ExitReason::TripleFault | ExitReason::Failed(Helper::Vmm, _) => {
                template.discard()
            }
            _ => return false,
        }
        true
    }

    /// Records an event of the agent's, and keeps the colony's status in step with its questions.
    fn on_agent_event(&mut self, event: agent::Event) -> Result<()> {
        let passwords = self.spec.passwords.overhear(&event);
        if !passwords.is_empty()
            && let Err(error) = self.hub.add_passwords(passwords)
        {
            self.warn(format!(
                "a password will not be redacted after a resume: {error}"
            ));
        }

        let status = match event {
            agent::Event::Question(_) => Some(Status::Waiting),
            agent::Event::Answer { .. } | agent::Event::Prompt { .. } => Some(Status::Running),
            _ => None,
        };
        // The status is set before the event is logged, so that whoever sees a question can answer
        // it.
        if let Some(status) = status {
            self.set_status(status)?;
        }
        self.event_log.add(LogEvent::Agent(event))?;

        if status == Some(Status::Waiting) {
            self.hub.on_question()?;
        }
        Ok(())
    }

    /// Stops a colony whose boot, command or stop has taken too long.
    fn on_deadline(&mut self) -> Next {
        let ending = if self.running {
            let timeout = self.spec.timeout;
            let reason = format_args!("the command was stopped after {timeout}");
            Ending::new(
                Status::TimedOut,
                Error::new(Fault::Timeout, reason).with_fix(Fix::RaiseTimeout),
            )
        } else {
            self.hung = true;
            let log = self.spec.colony().console_log();
            let reason = format_args!("the guest did not boot; see {}", log.display());
            Ending::new(Status::Error, Error::failed(reason))
        };
        self.stop(ending, SIGTERM)
    }

    /// Asks the broker to stop the colony in good order. The VM is stopped at once if it is still
    /// booting, if the colony was ending already, or if it is held and so may not run.
    fn stop(&mut self, ending: Ending, signal: i32) -> Next {
        if self.is_held {
            self.ending.get_or_insert(ending);
            return Next::StopVm;
        }
        // A guest on the host's kernel is up in a moment, and keeps its files only if it stops in order.
        let is_booting = !self.running && self.spec.sandbox == skep_model::Sandbox::Vm;
        let at_once = is_booting || self.ending.is_some();
        self.end(ending);
        self.send_to_broker(Order::Pass(Request::Stop(signal)));
        if at_once {
            Next::StopVm
        } else {
            Next::KeepWatching
        }
    }

    /// Notes the first cause of the colony's end, and starts the deadline for its stop.
    fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.deadline = Deadline::At(Instant::now() + STOP_DEADLINE);
            self.pauser.set(Vcpus::Running);
            self.phases.enter(KeeperPhase::Stop);
        }
    }

    /// Flags the colony for defeating `control`, unless it is flagged already.
    fn flag(&mut self, control: String) -> Result<()> {
        let is_flagged = self
            .ending
            .as_ref()
            .is_some_and(|ending| ending.status == Status::Flagged);
        if !is_flagged {
            let reason = format_args!(
                "colony {} was stopped and flagged, and will not be published: {control}",
                self.spec.id
            );
            self.ending = Some(Ending::defeat(reason));
            self.event_log.add(LogEvent::Defeated(control))?;
        }
        Ok(())
    }

    fn warn(&self, text: String) {
        tell(self.starter, self.spec, Message { text, fix: None });
    }

    fn send_to_broker(&self, order: Order) {
        // A broker that does not read must not block the keeper.
        let timeout = Duration::from_secs(1);
        if self.broker.set_write_timeout(Some(timeout)).is_ok() {
            // If it is gone, `Event::BrokerGone` says so.
            let _ = link::send(self.broker, &order);
        }
    }

    /// Decides how the colony ended, now that its processes are gone. `broker_failure` is the
    /// reason to give if nothing else explains the end.
    fn conclude(
        mut self,
        exit: Exit,
        gateway_failure: Option<(Status, String)>,
        broker_failure: &str,
    ) -> Result<Outcome> {
        let final_report = self.final_report.take();
        let synced = final_report.as_ref().is_some_and(|report| report.synced);
        let network = final_report.map(|report| report.network);
        if let ExitReason::SeccompKill(_) = exit.reason {
            self.flag(exit.to_string())?;
        }
        let template_failed = self.blame_template(&exit);

        let guest_died = !synced && exit.reason != ExitReason::Stopped;
        let mut ending = match self.ending {
            // The broker sees only that the guest went silent; the VMM knows why.
            None
            | Some(Ending {
                status: Status::Error,
                ..
            }) if guest_died => guest_death(&exit),
            Some(ending) => ending,
            None => Ending::new(Status::Error, Error::failed(broker_failure)),
        };

        // Where the host knows a likely cause of a command's failure, it names that.
        if ending.status == Status::Failed {
            let has_disk = self.spec.sandbox == skep_model::Sandbox::Vm;
            if self.quota_reached || has_disk && is_full(&self.spec.colony().scratch_disk()) {
                let reason = "the colony ran out of disk; raise `limits.disk` or `limits.files`";
                ending.status = Status::DiskLimit;
                ending.reason = Some(reason.to_owned());
            } else if let Some((status, reason)) = gateway_failure {
                ending.status = status;
                ending.reason = Some(reason);
            }
        }
        Ok(Outcome {
            ending,
            synced,
            network,
            template_failed,
        })
    }
}

/// The ending of a guest that died: the VMM's reason, and the last lines of the console.
fn guest_death(exit: &Exit) -> Ending {
    let console: String = skep_model::text::last_lines(&exit.console, CONSOLE_LINES)
        .map(|line| format!("\n{line}"))
        .collect();
    let cause = format!("{}{}", exit.reason, console);
    Ending::new(Status::Error, Error::failed(cause))
}

/// Whether the guest has written nearly all of a scratch disk. The file is sparse, so its blocks
/// tell. ext4 keeps a few hundredths for itself, beside the journal.
fn is_full(scratch_disk: &Path) -> bool {
    let Ok(disk) = std::fs::metadata(scratch_disk) else {
        return false;
    };
    let room = disk
        .size()
        .saturating_sub(Assets::scratch_journal_size(disk.size()));
    disk.blocks() * 512 >= room / 100 * 85
}

/// The length of each phase from the keeper's start to the command's.
///
/// `guest_phases` has the time at which each of the guest's phases ended, by its own clock. That
/// clock starts only once the kernel has set it up, or in a spare long before, so the first of those
/// phases takes up the difference.
fn timeline(times: LaunchTimes, guest_phases: Vec<(String, Duration)>) -> Vec<(String, Duration)> {
    let by_guest_clock = guest_phases.last().map(|(_, end)| *end).unwrap_or_default();
    let by_host_clock = times.vm_started.elapsed();

    let launch = times.vm_started - times.began;
    let steps = if times.from_spare {
        "keeper: secrets, shares, a spare's VM"
    } else {
        "keeper: secrets, disk, jail, VM"
    };
    let mut phases = vec![(steps.to_owned(), launch)];
    let mut previous_end = Duration::ZERO;
    for (name, end) in guest_phases {
        let end = (end + by_host_clock).saturating_sub(by_guest_clock);
        phases.push((format!("guest: {name}"), end.saturating_sub(previous_end)));
        previous_end = end;
    }
    phases
}
