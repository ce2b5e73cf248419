//! Starts a colony's three processes from its spec: the broker, the VMM and the share server.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use skep_assets::{Assets, Recipe};
use skep_guest::EGRESS_PORT;
use skep_model::agent::Agent;
use skep_model::{Context, Ending, Result, Sandbox, Spec};
use skep_store::KeeperPhase;
use skep_vmm::Vm;

use super::cgroup::Cgroup;
use super::inbox::{Event, Inbox};
use super::machine::Machine;
use super::phases::Phases;
use super::pins::Pins;
use super::spare::Spare;
use super::standby::{BrokerProcess, Plan, Standby};
use super::template::{self, Template};
use super::{console, ports, shares};
use crate::broker::{BrokerSpec, Descriptors, Purpose, Report, resolver};
use crate::gateway::Accounting;
use crate::{Booted, Hub, LocalSpec, Models, Provisions, Root, native};

/// What a colony's VM is to start from.
pub(super) enum StartFrom {
    /// This spare if it fits, or else a template if one can be had.
    Quickest(Option<Box<Spare>>),
    /// A boot of its own kernel.
    Cold,
}

/// A colony whose processes have been started.
pub(super) struct Running {
    /// `None` for a native guest.
    pub(super) machine: Option<Machine>,
    pub(super) vm: Vm,
    /// `None` after a cold boot.
    pub(super) template: Option<Template>,
    pub(super) cgroup: Cgroup,
    pub(super) broker: BrokerProcess,
    /// `None` if another machine answers the model calls.
    pub(super) accounting: Option<Accounting>,
    pub(super) pins: Pins,
    pub(super) times: LaunchTimes,
}

/// Two moments of a launch, from which the timeline of the start is worked out.
#[derive(Clone, Copy)]
pub(super) struct LaunchTimes {
    /// When the keeper began to launch.
    pub(super) began: Instant,
    /// When the VM ran, and had its shares.
    pub(super) vm_started: Instant,
    pub(super) from_spare: bool,
}

/// Fetches the secrets, starts the processes, and hands the broker all that it needs to boot the
/// guest.
pub(super) fn start(
    spec: &LocalSpec,
    hub: &dyn Hub,
    start_from: StartFrom,
    attachment: &UnixStream,
    calls: &UnixListener,
    inbox: &Inbox,
    phases: &Phases,
) -> Result<Running> {
    let began = Instant::now();
    phases.enter(KeeperPhase::Secrets);
    let root = Root::of(&spec.image, &spec.folders)?;
    if spec.sandbox == Sandbox::External {
        native::probe::admit(spec)?;
    }
    let Provisions {
        values,
        renewal,
        environment,
        models,
    } = hub.provide(spec, &root)?;

    phases.enter(KeeperPhase::Boot);
    let ports = spec
        .ports
        .iter()
        .map(|port| ports::listen(*port, &spec.egress.reserved_ports))
        .collect::<Result<Vec<_>>>()?;
    if let Some(warning) = hub.set_booted(booted(spec, &root)?)? {
        let post = inbox.post();
        post(Event::Warning(warning));
    }
    let (accounting, gateway) = open_gateway(spec, models)?;
    let (shares, mounts): (Vec<_>, Vec<_>) = shares::all(spec)?.into_iter().unzip();
    let pins = Pins::record(spec, inbox)?;
    skep_store::side_work::forget(&spec.colony())?;

    let (standby, from_spare) = match spec.sandbox {
        Sandbox::Vm => stand_by(spec, machine(spec, &root)?, start_from, phases)?,
        _ => (Standby::start_native(spec, &root)?, false),
    };
    let Standby {
        machine,
        mut vm,
        template,
        warning,
        console,
        broker,
    } = standby;
    let new_disk = NewDisk(template.as_ref());
    if let Some(warning) = warning {
        let post = inbox.post();
        post(Event::Warning(warning));
    }
    console::keep(spec, console, &spec.colony().console_log())?;
    // An external guest gets copies.
    if spec.sandbox != Sandbox::External {
        vm.share(shares)?;
    }
    let times = LaunchTimes {
        began,
        vm_started: Instant::now(),
        from_spare,
    };

    let broker_spec = BrokerSpec {
        colony: with_programs_on_path(spec, &root),
        amendments: hub.amendments()?,
        environment,
        relays_models: accounting.is_none(),
        mounts,
        user: rustix::process::geteuid().as_raw(),
    };
    let connector = vm.connector().cannot("hand the VM to the broker")?;
    let egress = vm
        .take_listener(EGRESS_PORT)
        .expect("the spec listens on it");
    let keeper_log = io::stderr().as_fd().try_clone_to_owned();
    let log = File::options()
        .append(true)
        .create(true)
        .open(spec.colony().output_log())
        .cannot("create the colony's output log")?;
    let (mut secrets, far_secrets) = UnixStream::pair().cannot("create a socket pair")?;
    let descriptors = Descriptors {
        keeper_log: keeper_log.cannot("copy the keeper's log")?,
        egress: egress.into(),
        connector: connector.into(),
        output_log: log.into(),
        attachment: attachment.try_clone().cannot("copy the attachment")?.into(),
        calls: calls.try_clone().cannot("copy the colony's socket")?.into(),
        supply: far_secrets.into(),
        gateway,
        lookups: serve_lookups(spec, inbox)?,
        ports,
    };
    // These fail if the broker could not confine itself, and then its report says so.
    let _ = broker_spec.send(&broker.socket, descriptors);
    new_disk.keep();
    let _ = values.send(&mut secrets);
    inbox.keep_fresh(renewal, secrets);

    let mut pids = vm.pids();
    if spec.sandbox != Sandbox::Vm {
        // Its init has children by the time that it is moved, so the limits would hold by chance.
        pids.remove(0);
    }
    pids.push(broker.child.id());
    tracing::debug!(
        ?pids,
        from_template = template.is_some(),
        from_spare,
        "the VM runs"
    );
    let post = inbox.post();
    let cgroup = Cgroup::place(spec, pids, move |warning| post(Event::Warning(warning)));
    Ok(Running {
        machine,
        vm,
        template,
        cgroup,
        broker,
        accounting,
        pins,
        times,
    })
}

/// Starts the accounting if the gateway is to run here. Also returns the broker's socket for model
/// calls.
fn open_gateway(spec: &LocalSpec, models: Models) -> Result<(Option<Accounting>, OwnedFd)> {
    match models {
        Models::Here(passes) => {
            let (accounting, socket) = Accounting::open(spec, passes)?;
            Ok((Some(accounting), socket))
        }
        Models::Elsewhere(socket) => Ok((None, socket)),
    }
}

/// Checks the kernel and the agent, and returns their digests. The colony may have waited in the
/// queue since they were last checked.
fn booted(spec: &LocalSpec, root: &Root) -> Result<Booted> {
    let assets = spec.assets();
    let kernel = if spec.docker {
        Recipe::docker_kernel()
    } else {
        Recipe::kernel()
    };
    Ok(Booted {
        kernel: match spec.sandbox {
            Sandbox::Vm => digest(&assets, &kernel)?,
            _ => native::kernel(),
        },
        image: root.digest.clone(),
        agent: agent_digest(&assets, spec.agent.as_ref())?,
    })
}

/// `None` unless the agent is one that skep installs.
fn agent_digest(assets: &Assets, agent: Option<&Agent>) -> Result<Option<String>> {
    match agent {
        Some(agent) if agent.fetched => Ok(Some(digest(assets, &Recipe::agent(&agent.name)?)?)),
        _ => Ok(None),
    }
}

/// Fails if the asset is gone, or any of its files is not what was built.
fn digest(assets: &Assets, recipe: &Recipe) -> Result<String> {
    Ok(format!("sha256:{}", assets.digest(recipe)?))
}

/// The spec, with each allowed program in the form that the guest takes.
fn with_programs_on_path(spec: &Spec, root: &Root) -> Spec {
    let mut spec = spec.clone();
    for program in spec.programs.iter_mut().flatten() {
        *program = root.on_path(program);
    }
    spec
}

/// The colony's machine, on this node's kernel.
pub(super) fn machine(spec: &LocalSpec, root: &Root) -> Result<Machine> {
    let assets = spec.assets();
    let kernel = if spec.docker {
        assets.docker_kernel()?
    } else {
        assets.kernel()?
    };
    Ok(Machine::new(kernel, root.file()?.to_owned(), spec))
}

/// Takes over the spare's processes and disk, or starts new ones. Also returns which it did.
fn stand_by(
    spec: &LocalSpec,
    machine: Machine,
    start_from: StartFrom,
    phases: &Phases,
) -> Result<(Standby, bool)> {
    let disk = spec.colony().scratch_disk();
    let stage = match start_from {
        StartFrom::Cold => None,
        StartFrom::Quickest(spare) => {
            if let Some(spare) = spare
                && let Some(standby) = spare.take_over(&machine, &disk)
            {
                return Ok((standby, true));
            }
            template::stage_for(spec)
        }
    };
    let plan = Plan {
        machine,
        stage,
        disk: &disk,
        cache: &spec.folders.cache,
        purpose: Purpose::Colony,
    };
    Ok((Standby::start(plan, &|phase| phases.enter(phase))?, false))
}

/// Removes the disk that came with a template if the launch fails. That disk is still mounted, and
/// the colony's record would call it clean.
struct NewDisk<'a>(Option<&'a Template>);

impl NewDisk<'_> {
    fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for NewDisk<'_> {
    fn drop(&mut self) {
        if let Some(template) = self.0 {
            template.remove_new_disk();
        }
    }
}

/// Starts the thread that runs resolvers, and returns the socket on which the broker asks for them.
/// A resolver that makes a forbidden system call flags the colony.
fn serve_lookups(spec: &LocalSpec, inbox: &Inbox) -> Result<OwnedFd> {
    let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
    let without = spec.jail_without.clone();
    let post = inbox.post();
    let flag = move |kill| post(Event::Broker(Report::Ended(Ending::defeat(kill))));
    std::thread::spawn(move || resolver::serve(&socket, &without, flag));
    Ok(far.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_colony_starts_with_an_agent_of_skeps_that_cannot_be_checked() {
        let cache = tempfile::tempdir().unwrap();
        let digest = |fetched: bool| {
            let agent = serde_json::json!({
                "name": "claude", "stream": "claude", "fetched": fetched,
                "scripts": ["claude", null], "variables": [], "prompt": "", "begun": false, "events_before": 0,
            });
            agent_digest(
                &Assets::new(&cache),
                Some(&serde_json::from_value(agent).unwrap()),
            )
        };
        assert!(
            digest(true)
                .unwrap_err()
                .to_string()
                .contains("skep setup --agent claude")
        );
        assert_eq!(digest(false).unwrap(), None);
    }
}
