//! A colony's three processes, started before they know which colony they are for: the broker, the
//! VMM, and a share server with no share.

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;

use skep_assets::Assets;
use skep_guest::{BOOT_PORT, EGRESS_PORT};
use skep_model::{Context, Result};
use skep_store::KeeperPhase;
use skep_vmm::{Vm, VmSpec, Witness};

use super::machine::Machine;
use super::template::{self, Stage, Template};
use crate::broker::{Opening, Purpose};
use crate::process::{self, Role};
use crate::{LocalSpec, Root, link, native};

/// Processes that wait for a colony's shares and its spec.
pub(super) struct Standby {
    /// `None` for a native guest.
    pub(super) machine: Option<Machine>,
    pub(super) vm: Vm,
    /// `None` after a cold boot.
    pub(super) template: Option<Template>,
    /// Why there is no template, if there should have been one.
    pub(super) warning: Option<String>,
    /// What the guest writes to its console.
    pub(super) console: PipeReader,
    pub(super) broker: BrokerProcess,
}

/// How to start a [`Standby`].
pub(super) struct Plan<'a> {
    pub(super) machine: Machine,
    /// The template to start from, if one can be had. With `None`, the guest boots its own kernel.
    pub(super) stage: Option<Stage>,
    /// The scratch disk, which is made if it is missing.
    pub(super) disk: &'a Path,
    pub(super) cache: &'a Path,
    pub(super) purpose: Purpose,
}

impl Standby {
    /// `on_phase` is told when a template has to be made, and when that is over.
    pub(super) fn start(plan: Plan, on_phase: &dyn Fn(KeeperPhase)) -> Result<Self> {
        let broker = BrokerProcess::spawn(&Opening {
            jail_without: plan.machine.jail_without.clone(),
            purpose: plan.purpose,
        })?;

        let (console, to_console) = io::pipe().cannot("create a pipe")?;
        let vm_spec = || {
            let console = to_console.try_clone().cannot("copy a pipe")?;
            let spec = plan.machine.vm_spec().disk(plan.disk).share_later();
            Ok(spec.listen(EGRESS_PORT).console(console))
        };
        let (mut vm, template, warning) = match plan.stage {
            None => (boot_cold(&plan, vm_spec()?)?, None, None),
            Some(stage) => match template::start_clone(&plan, stage, on_phase, vm_spec) {
                Ok((vm, template)) => (vm, Some(template), None),
                // If the template was not at fault, this fails too, and the user sees only that
                // error.
                Err(cause) => {
                    on_phase(KeeperPhase::Boot);
                    let warning =
                        format!("this colony boots without a template, which is slower: {cause}");
                    (boot_cold(&plan, vm_spec()?)?, None, Some(warning))
                }
            },
        };

        broker.introduce(&mut vm);
        Ok(Self {
            machine: Some(plan.machine),
            vm,
            template,
            warning,
            console,
            broker,
        })
    }

    /// The same three processes for a native colony, whose init takes the VMM's place.
    pub(super) fn start_native(spec: &LocalSpec, root: &Root) -> Result<Self> {
        let broker = BrokerProcess::spawn(&Opening {
            jail_without: spec.jail_without.clone(),
            purpose: Purpose::Colony,
        })?;
        let (console, to_console) = io::pipe().cannot("create a pipe")?;
        let mut vm = native::start(spec, root, to_console.into())?;
        broker.introduce(&mut vm);
        Ok(Self {
            machine: None,
            vm,
            template: None,
            // The user of a child colony has been told for its parent.
            warning: (!spec.is_child).then(|| native::caveat(spec.sandbox)),
            console,
            broker,
        })
    }
}

fn boot_cold(plan: &Plan, spec: VmSpec) -> Result<Vm> {
    if !plan.disk.exists() {
        Assets::new(plan.cache).create_scratch(plan.disk, plan.machine.disk)?;
    }
    Ok(spec.start()?)
}

/// The keeper's handle to the broker, which is killed and reaped on drop.
pub(super) struct BrokerProcess {
    pub(super) child: Child,
    /// Carries the spec and requests to it, and its reports back.
    pub(super) socket: UnixStream,
    /// Tells which forbidden system call it made, if it was killed for one.
    pub(super) witness: Witness,
}

impl BrokerProcess {
    /// Gives the broker the listener on which the guest asks for its boot message.
    fn introduce(&self, vm: &mut Vm) {
        let boot = vm.take_listener(BOOT_PORT).expect("the spec listens on it");
        // This fails if the broker could not confine itself, and then its report says so.
        let _ = link::send_descriptors(&self.socket, [boot.into()]);
    }

    fn spawn(opening: &Opening) -> Result<Self> {
        let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
        link::send(&socket, opening).cannot("instruct the broker")?;
        let mut command = process::command(Role::Broker);
        let witness = Witness::of(&mut command).cannot("create a pipe")?;
        let child = command
            .env_clear()
            .stdin(OwnedFd::from(far))
            .spawn()
            .cannot("start the broker")?;
        Ok(Self {
            child,
            socket,
            witness,
        })
    }
}

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        // Both fail only if it has been reaped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
