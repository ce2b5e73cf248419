//! One run of a colony on the fleet, as its hub holds it in memory.

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use skep_model::passwords::Passwords;
use skep_model::{Context, Error, LogEvent, Message, Result, Spec, Status};
use skep_node::gateway::HubGateway;
use skep_node::keeper::searches::Searches;
use skep_node::{Hub, LocalSpec, Notice, Root, link};
use skep_store::{Colony, EventLog, Holder, PhaseFile, StoredSpec};
use tokio::task::AbortHandle;

use super::Shared;
use super::placement::{Attempt, Placement};
use crate::nomad::job;
use crate::protocol::{Log, Order, Received};
use crate::tree::Usage;
use crate::{lock, roots};

/// A starter or a keeper that takes nothing for this long must not hold the hub up.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Tenant {
    pub(super) hub: Arc<Shared>,
    pub(super) colony: Colony,
    pub(super) is_child: bool,
    /// How many bytes of its command's output are logged.
    pub(super) max_output: u64,
    pub(super) passwords: Passwords,
    /// Held while the colony's files are read or written. Take it before `state`.
    pub(super) files: Mutex<()>,
    /// Held from noting a follow-up until the colony has taken it, so that both have one order.
    pub(super) asking: Mutex<()>,
    pub(super) state: Mutex<State>,
    /// Told when the hub is done with the colony.
    pub(super) released: Condvar,
}

pub(super) struct State {
    pub(super) placement: Placement,
    pub(super) starter: Starter,
    pub(super) line: Line,
    /// When a stop was first asked of this hub.
    pub(super) stopping_since: Option<Instant>,
    /// The tasks that listen on its forwarded ports.
    pub(super) ports: Vec<AbortHandle>,
    pub(super) is_released: bool,
}

/// Whoever started the colony.
pub(super) struct Starter {
    pub(super) link: Option<UnixStream>,
    /// Whether it takes the command's output, or may come back for that.
    pub(super) is_attached: bool,
    /// After a restart of the hub, the time by which it must be back.
    pub(super) due: Option<Instant>,
}

/// The hub's side of the present attempt.
pub(super) struct Line {
    /// Whether the attempt is being ended, so that its keeper is no longer heard.
    pub(super) is_fenced: bool,
    /// When its job was last submitted.
    pub(super) submitted: Option<Instant>,
    /// Whether the starter has been told that it waits.
    pub(super) is_queued: bool,
    /// When the keeper last reported, or else the last time that it could not be expected to.
    pub(super) heard: Instant,
    pub(super) control: Option<Arc<UnixStream>>,
    pub(super) connections: Vec<AbortHandle>,
    /// Those who wait for a connection that the keeper was told to open, by its number.
    pub(super) awaited: HashMap<u64, SyncSender<UnixStream>>,
    pub(super) last_awaited: u64,
    pub(super) last_upload: u64,
    pub(super) received: Received,
    /// The control that the guest has defeated.
    pub(super) defeat: Option<String>,
    pub(super) event_log: Option<EventLog>,
    pub(super) phases: Option<PhaseFile>,
    pub(super) gateway: Option<HubGateway>,
    pub(super) searches: Option<Searches>,
}

impl Line {
    pub(super) fn new() -> Self {
        Self {
            is_fenced: false,
            submitted: None,
            is_queued: false,
            heard: Instant::now(),
            control: None,
            connections: Vec::new(),
            awaited: HashMap::new(),
            last_awaited: 0,
            last_upload: 0,
            received: Received::default(),
            defeat: None,
            event_log: None,
            phases: None,
            gateway: None,
            searches: None,
        }
    }

    /// Ends each of the keeper's connections.
    pub(super) fn cut(&mut self) {
        self.control = None;
        self.awaited.clear();
        for connection in self.connections.drain(..) {
            connection.abort();
        }
    }

    /// Sends an order, if the keeper is connected. Returns whether it was.
    pub(super) fn order(&mut self, order: &Order) -> bool {
        let Some(control) = &self.control else {
            return false;
        };
        let is_sent = send_patiently(control, order);
        if !is_sent {
            self.cut();
        }
        is_sent
    }
}

impl Starter {
    pub(super) fn notify(&mut self, notice: &Notice) {
        if let Some(link) = &self.link
            && !send_patiently(link, notice)
        {
            // Half of a frame may have gone. A starter that lives asks again.
            let _ = link.shutdown(Shutdown::Both);
        }
    }
}

fn send_patiently(socket: &UnixStream, message: &impl serde::Serialize) -> bool {
    let _ = socket.set_write_timeout(Some(WRITE_PATIENCE));
    link::send(socket, message).is_ok()
}

impl Tenant {
    /// Takes a colony that is in the queue from its starter, and asks Nomad for a place.
    pub(super) fn start(hub: &Arc<Shared>, id: &str) -> Result<Arc<Self>> {
        let stored = hub.host.spec(id)?;
        let records = hub.host.records(id)?;
        let spec = local_spec(&stored, &*records)?;
        let place = stored.settings.on.clone();
        hub.fleet
            .check_could_run(&hub.nomad.nodes()?, &place, &[], spec.memory.0)?;
        // A keeper asks for these again. This reports a missing one before the colony has waited.
        provide(&spec, &*records)?;
        records.share_notes()?;

        let colony = stored.colony();
        let placement = Placement {
            place,
            memory: spec.memory.0,
            room: room_for(&spec, &colony)?,
            was_synced: records.was_synced()?,
            losses: 0,
            avoid: Vec::new(),
            stop: None,
            attempt: Attempt::new(&colony)?,
            outcome: None,
        };
        let tenant = Self::new(hub, &stored, placement);
        let ports = super::calls::listen(&spec)?;
        let mut state = lock(&tenant.state);
        tenant.save(&state)?;
        tenant.take_lease(&state, None)?;
        state.ports = tenant.forward(ports);
        drop(state);

        lock(&hub.tenants).insert(id.to_owned(), tenant.clone());
        if let Err(error) = tenant.submit() {
            tenant.fail_to_start(error.clone());
            return Err(error);
        }
        Ok(tenant)
    }

    /// Goes on with a colony that an earlier hub has left.
    pub(super) fn take_up(hub: &Arc<Shared>, id: &str) -> Result<()> {
        let placement = Placement::load(&hub.fleet, id)?;
        let record = lock(&hub.store).find(id)?;
        let is_due = record.status.is_live() || placement.outcome.is_some();
        if !is_due || !record.is_held_by(Holder::Fleet) {
            Placement::remove(&hub.fleet, id);
            return Ok(());
        }

        let stored = hub.host.spec(id)?;
        let tenant = Self::new(hub, &stored, placement);
        tenant.finish_upload();
        let mut state = lock(&tenant.state);
        state.starter.due = Some(Instant::now() + hub.host.grace());
        state.stopping_since = state.placement.stop.map(|_| Instant::now());
        tenant.recall_history(&mut state);
        tenant.take_lease(&state, None)?;
        match super::calls::listen(&stored.for_node()?) {
            Ok(ports) => state.ports = tenant.forward(ports),
            Err(error) => hub.log(id, &error),
        }
        drop(state);
        lock(&hub.tenants).insert(id.to_owned(), tenant);
        Ok(())
    }

    fn new(hub: &Arc<Shared>, stored: &StoredSpec, placement: Placement) -> Arc<Self> {
        let state = State {
            placement,
            starter: Starter {
                link: None,
                is_attached: stored.headless_agent().is_none(),
                due: None,
            },
            line: Line::new(),
            stopping_since: None,
            ports: Vec::new(),
            is_released: false,
        };
        Arc::new(Self {
            hub: hub.clone(),
            colony: stored.colony(),
            is_child: stored.parent.is_some(),
            max_output: stored.settings.output.0,
            passwords: stored.passwords().clone(),
            files: Mutex::default(),
            asking: Mutex::default(),
            state: Mutex::new(state),
            released: Condvar::new(),
        })
    }

    /// Works out from the colony's logs how much of the attempt's history they have.
    fn recall_history(&self, state: &mut State) {
        let attempt = &state.placement.attempt;
        for log in Log::ALL {
            let length = log
                .path(&self.colony)
                .metadata()
                .map_or(0, |file| file.len());
            let index = log as usize;
            state.line.received.logs[index] = length.saturating_sub(attempt.logs_from[index]);
        }
        for line in EventLog::read(&self.colony, attempt.events_from) {
            state.line.received.events = line.sequence.unwrap_or(state.line.received.events);
            match line.event {
                LogEvent::Defeated(control) => state.line.defeat = Some(control),
                LogEvent::Agent(event) => drop(self.passwords.overhear(&event)),
                _ => {}
            }
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.colony.id
    }

    pub(super) fn records(&self) -> Result<Box<dyn Hub>> {
        self.hub.host.records(self.id())
    }

    /// The colony's spec, with the limits that hold now.
    pub(super) fn spec(&self) -> Result<LocalSpec> {
        local_spec(&self.hub.host.spec(self.id())?, &*self.records()?)
    }

    pub(super) fn save(&self, state: &State) -> Result<()> {
        state.placement.save(&self.hub.fleet, self.id())
    }

    /// Records that this hub holds the colony, and on which member.
    pub(super) fn take_lease(&self, state: &State, status: Option<Status>) -> Result<()> {
        let mut lease = self.hub.lease.clone();
        lease.member = state.placement.attempt.member().map(str::to_owned);
        lock(&self.hub.store).hand_to_fleet(self.id(), &lease, status)
    }

    /// Gives Nomad the present attempt's job.
    pub(super) fn submit(&self) -> Result<()> {
        let Placement {
            place,
            memory,
            avoid,
            attempt,
            ..
        } = lock(&self.state).placement.clone();
        let job = job::describe(self.id(), &attempt.id, memory, &place, &avoid);
        self.hub.nomad.submit(job)?;
        if let Ok(mut state) = self.state_of(&attempt.id) {
            state.line.submitted = Some(Instant::now());
        }
        Ok(())
    }

    /// The same for a colony that nobody is waiting to start. If it fails, the watch tries again.
    pub(super) fn submit_or_log(&self) {
        if let Err(error) = self.submit() {
            self.hub.log(self.id(), &error);
        }
    }

    /// The state, unless `attempt` is over. Whatever is done for a keeper is done under this.
    pub(super) fn state_of(&self, attempt: &str) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        if state.placement.attempt.id != attempt || state.line.is_fenced {
            return Err(Error::failed("this attempt is over"));
        }
        Ok(state)
    }

    /// Tells the starter something, without the colony's passwords.
    pub(super) fn tell(&self, state: &mut State, message: Message) {
        let message = self.passwords.hide_in_message(message);
        state.starter.notify(&Notice::Say(message));
    }

    pub(super) fn event_log<'a>(&self, line: &'a mut Line) -> Result<&'a mut EventLog> {
        let log = match line.event_log.take() {
            Some(log) => log,
            None => EventLog::create(&self.colony)?.hiding(&self.passwords),
        };
        Ok(line.event_log.insert(log))
    }
}

fn local_spec(stored: &StoredSpec, records: &dyn Hub) -> Result<LocalSpec> {
    let mut spec = stored.for_node()?;
    records.confine(&mut spec)?;
    Ok(LocalSpec {
        spec,
        folders: stored.folders.clone(),
    })
}

pub(super) fn provide(spec: &LocalSpec, records: &dyn Hub) -> Result<skep_node::Provisions> {
    let provided = records.provide(spec, &Root::of(&spec.image, &spec.folders)?);
    // The user's own shell may well have the variable that this process lacks.
    provided
        .map_err(|error| error.map_cause(|cause| format!("on the hub, in `skep serve`: {cause}")))
}

/// What the colony has now, and all that its guest's quotas let it add.
fn room_for(spec: &Spec, colony: &Colony) -> Result<Usage> {
    /// The quota of the shares below `/harness`, which `limits.disk` does not lower.
    const LEAST: Usage = Usage {
        bytes: 512 << 20,
        files: 10_000,
    };
    let roots = roots::returned(spec, colony);
    let used = Usage::of(&roots).cannot("read the colony's files")?;
    let count = roots.len() as u64;
    Ok(Usage {
        bytes: used.bytes + count * spec.disk.0.max(LEAST.bytes),
        files: used.files + count * spec.files.max(LEAST.files),
    })
}
