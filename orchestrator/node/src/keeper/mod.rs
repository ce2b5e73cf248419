//! The keeper: one trusted process for each colony. It starts the VM and the broker, watches them,
//! and tells the [`Hub`] how the colony ended.
//!
//! The broker parses a running guest's protocol, traffic and agent stream. The keeper is not
//! confined, yet it does still handle some data from guests:
//!
//! - While the colony runs, it redacts the guest's console, and records the broker's reports, which
//!   carry the guest's text. The hub's code in it searches for the words that the guest recalls.
//! - It reads 1,024 bytes from a template's guest, and one byte from the guest that repairs a
//!   scratch disk.
//! - Once the VM is reaped, the hub's code in it reads the notes that the guest proposed, and the
//!   files of old colonies that are due for removal.

pub mod cgroup;
mod console;
mod deadline;
mod inbox;
mod launch;
mod machine;
mod offers;
mod pauser;
mod phases;
mod pins;
pub mod ports;
mod queue;
mod repair;
mod reserve;
pub mod searches;
pub(crate) mod shares;
mod side_work;
mod spare;
mod standby;
mod template;
mod watch;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};
use skep_model::{Context, Ending, Message, Progress, Result, Sandbox, Status};
use skep_store::{KeeperPhase, gateway_log};

use self::inbox::{Inbox, WithoutStarter};
use self::launch::StartFrom;
use self::machine::Machine;
use self::phases::Phases;
use self::reserve::Reserve;
use self::spare::{Claimed, Spare};
pub(crate) use self::spare::{Fit, claim as claim_spare};
use crate::{Hub, LocalSpec, Notice, Root, call, link, process};

/// The first message on a keeper's link.
#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) spec: LocalSpec,
    /// That of the spare which the keeper is to leave, if any.
    pub(crate) fit: Option<Fit>,
}

/// The keeper process's `main`. `open_hub` connects it to whoever keeps the colony's record.
///
/// Its standard output and input are the far ends of [`Started`](crate::Started)'s link and
/// attachment.
pub fn run<H: Hub>(open_hub: impl FnOnce(&LocalSpec) -> Result<H>) -> Result<()> {
    let attachment = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin)
        .cannot("take the attachment")?;
    let starter = link::inherited(io::stdout().as_fd(), rustix::stdio::dup2_stdout)
        .cannot("take the link")?;
    process::begin_as_keeper(c"skep-keeper")?;
    serve(starter, attachment, None, open_hub)
}

/// A spare's `main`. Once it is claimed, it goes on as [`run`] does.
pub fn run_as_spare<H: Hub>(open_hub: impl FnOnce(&LocalSpec) -> Result<H>) -> Result<()> {
    let Some(claimed) = spare::await_claim()? else {
        return Ok(());
    };
    let Claimed {
        spare,
        starter,
        attachment,
    } = claimed;
    serve(starter, attachment, Some(spare), |spec| {
        process::retitle_as_keeper(&spec.colony().folder);
        open_hub(spec)
    })
}

/// The first steps of a process that is to call [`run_for`]. Call it while there is one thread.
pub fn begin() -> Result<()> {
    process::begin_as_keeper(c"skep-keeper")
}

/// Keeps a colony whose starter is another thread of this process, which holds the far ends of
/// `starter` and `attachment`. It leaves no spare.
pub fn run_for(spec: &LocalSpec, hub: &dyn Hub, starter: &UnixStream, attachment: UnixStream) {
    process::redact_diagnostics(&spec.passwords);
    // The starter has been told the outcome.
    let _ = keep_and_report(spec, hub, None, attachment, starter);
}

/// Makes the template from which a colony with this spec and a new disk starts, unless it exists.
pub fn make_template(spec: &LocalSpec) -> Result<()> {
    let Some(stage) = template::stage_for(spec) else {
        return Ok(());
    };
    let root = Root::of(&spec.image, &spec.folders)?;
    let machine = launch::machine(spec, &root)?;
    template::ensure(&machine, stage, &spec.folders.cache)
}

fn serve<H: Hub>(
    starter: UnixStream,
    attachment: UnixStream,
    spare: Option<Spare>,
    open_hub: impl FnOnce(&LocalSpec) -> Result<H>,
) -> Result<()> {
    let (Assignment { spec, fit }, hub) = match open(&starter, open_hub) {
        Ok(opened) => opened,
        Err(error) => {
            notify(&starter, &Notice::Finished(Err(error.clone())));
            return Err(error);
        }
    };
    let kept = keep_and_report(&spec, &hub, spare, attachment, &starter);

    if let (Some(machine), Some(fit)) = (kept?.cloned_machine, fit)
        && hub.has_room_for_spare().unwrap_or(false)
    {
        let folders = spec.folders.clone();
        let order = spare::Order {
            machine,
            fit,
            folders,
        };
        if let Err(cause) = spare::leave(&order, spec.colony().folder) {
            tracing::warn!("no spare is left: {cause}");
        }
    }
    Ok(())
}

/// Keeps the colony, and then gives the starter its last notice.
fn keep_and_report(
    spec: &LocalSpec,
    hub: &dyn Hub,
    spare: Option<Spare>,
    attachment: UnixStream,
    starter: &UnixStream,
) -> Result<Kept> {
    let span = tracing::info_span!("keeper", colony = spec.id).entered();
    let kept = keep(spec, hub, spare, attachment, starter)
        .map_err(|error| spec.passwords.hide_in_error(error));
    drop(span);
    let outcome = kept.clone().map(|kept| kept.code);
    notify(starter, &Notice::Finished(outcome));
    hub.close();
    kept
}

/// Takes the assignment, and opens the hub.
fn open<H: Hub>(
    starter: &UnixStream,
    open_hub: impl FnOnce(&LocalSpec) -> Result<H>,
) -> Result<(Assignment, H)> {
    let mut assignment: Assignment = link::receive(starter).cannot("read the colony's spec")?;
    let spec = &mut assignment.spec;
    process::redact_diagnostics(&spec.passwords);

    let hub = open_hub(spec)?;
    hub.confine(&mut spec.spec)?;
    Ok((assignment, hub))
}

/// What came of keeping a colony.
#[derive(Clone)]
struct Kept {
    /// The run's exit code.
    code: u8,
    /// The colony's machine, if its guest ran as a clone of a template.
    cloned_machine: Option<Machine>,
}

impl Kept {
    fn without_guest(ending: &Ending) -> Self {
        Self {
            code: ending.code,
            cloned_machine: None,
        }
    }
}

/// Takes the colony from the queue to its end.
fn keep(
    spec: &LocalSpec,
    hub: &dyn Hub,
    mut spare: Option<Spare>,
    attachment: UnixStream,
    starter: &UnixStream,
) -> Result<Kept> {
    let without_starter = if spec.is_child {
        WithoutStarter::Stop
    } else {
        WithoutStarter::GoOn
    };
    let inbox = Inbox::open(starter, without_starter)?;
    let (calls, socket) = call::listen()?;
    let was_synced = hub.was_synced()?;

    let phases = Phases::new(&spec.colony());
    let stopped_by = queue::wait(hub, &socket, &inbox, &phases, |ahead| {
        // A spare is not counted in the queue, so none may hold memory while a colony waits.
        spare = None;
        spare::dismiss(&spec.folders);
        notify(starter, &Notice::Queued(ahead));
    })?;
    if let Some(signal) = stopped_by {
        let ending = Ending::stopped(signal);
        hub.set_ended(&ending, was_synced)?;
        return Ok(Kept::without_guest(&ending));
    }

    let reserve = Reserve::make(spec);
    let progress: &mut dyn Progress = &mut |message| tell(starter, spec, message);
    if !was_synced && spec.colony().scratch_disk().exists() {
        phases.enter(KeeperPhase::DiskCheck);
    }
    if !was_synced && let Some(mut ending) = repair::scratch_disk(spec, &inbox, progress) {
        reserve.release(&mut ending);
        hub.set_ended(&ending, false)?;
        if let Some(reason) = ending.message() {
            progress(reason);
        }
        return Ok(Kept::without_guest(&ending));
    }

    // A guest that never got its mounts leaves the files as they were, so a failed launch keeps the
    // earlier value.
    let mut synced_on_error = was_synced;
    let mut cloned_machine = None;
    let mut run_guest = |start_from| -> Result<watch::Outcome> {
        let _stand_in = crate::native::collector::StandIn::start(spec)?;
        let running = launch::start(spec, hub, start_from, &attachment, &calls, &inbox, &phases)?;
        synced_on_error = false;
        cloned_machine = running.template.as_ref().and(running.machine.clone());
        let mut outcome = watch::until_end(spec, hub, running, &inbox, starter, &phases)?;
        if spec.sandbox != Sandbox::Vm {
            let progress = &mut |message| tell(starter, spec, message);
            crate::native::finish(spec, &mut outcome.ending, &mut outcome.synced, progress)?;
        }
        Ok(outcome)
    };
    let mut outcome = hub
        .share_notes()
        .and_then(|()| run_guest(StartFrom::Quickest(spare.map(Box::new))));
    if outcome
        .as_ref()
        .is_ok_and(|outcome| outcome.template_failed)
    {
        progress.say("the guest did not start from its template, which is dropped; this colony boots without one");
        outcome = run_guest(StartFrom::Cold);
    }
    // Closing these tells those who wait on the colony's streams, or to call it, that it has ended.
    drop(attachment);
    drop(calls);
    drop(phases);

    let (mut ending, synced) = match &outcome {
        Ok(outcome) => (outcome.ending.clone(), outcome.synced),
        Err(error) => (Ending::new(Status::Error, error.clone()), synced_on_error),
    };
    reserve.release(&mut ending);
    ending.reason = ending
        .reason
        .map(|reason| spec.passwords.redactor().redact_str(&reason));
    // If even this fails, the colony shows as lost, which is true. An error of the run itself is
    // reported first.
    let recorded = hub.set_ended(&ending, synced);
    let network = outcome?.network;
    recorded?;
    tracing::info!(status = %ending.status, code = ending.code, synced, "ended");

    let _span = tracing::info_span!("wrap_up").entered();
    console::wait_for_end(spec);
    if spec.is_child
        && let Some(network) = &network
    {
        crate::reached::write(&spec.colony(), network, &spec.passwords);
    }
    notify(starter, &Notice::Ended);
    for line in summary(spec, network.as_ref()) {
        progress.say(line);
    }
    if let Some(network) = &network {
        match offers::after(network, spec, hub) {
            Ok(offers) => offers.into_iter().for_each(&mut *progress),
            Err(error) => progress(error.into()),
        }
    }
    if let Some(reason) = ending.message() {
        progress(reason);
    }
    if let Some(job) = hub.wrap_up(&ending, progress)? {
        notify(starter, &Notice::HandedTo(job));
    }
    Ok(Kept {
        code: ending.code,
        cloned_machine,
    })
}

/// The lines that tell the user what the colony reached, and what it spent.
fn summary(spec: &LocalSpec, network: Option<&skep_proxy::Summary>) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(network) = network
        && !network.is_empty()
    {
        lines.push(network.to_string());
    }
    lines.extend(gateway_log::summary(&spec.colony()));
    lines
}

fn notify(starter: &UnixStream, notice: &Notice) {
    // The colony goes on when nobody listens.
    let _ = link::send(starter, notice);
}

/// Passes a message on to the user, without the colony's passwords.
fn tell(starter: &UnixStream, spec: &LocalSpec, message: Message) {
    notify(
        starter,
        &Notice::Say(spec.passwords.hide_in_message(message)),
    );
}
