//! The VMM process: builds the machine from descriptors, confines each thread, and runs until the guest ends.

mod boot;
mod bus;
mod cpuid;
mod memory;
mod mptable;
mod threads;
mod vcpu;

use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};
use kvm_ioctls::{Cap, Kvm};
use serde::{Deserialize, Serialize};

use self::bus::Bus;
use self::threads::Threads;
use self::vcpu::Vcpus;
use crate::channel::Channel;
use crate::devices::{Block, Entropy, Fs, Vsock};
use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::Jail;
use crate::{Error, Exit, ExitReason};

/// What the VMM needs beside its descriptors. Those come in this order: the kernel, the root image, each disk,
/// `/dev/kvm`, the control channel, the connector, a listener for each port, and then, as far as the flags here say
/// that they exist, the initramfs, the console's sink and the share server's socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub(crate) cpus: u8,
    pub(crate) memory_mib: u32,
    pub(crate) kernel_args: String,
    pub(crate) disks: usize,
    pub(crate) ports: Vec<u32>,
    pub(crate) initramfs: bool,
    pub(crate) console: bool,
    pub(crate) shares: bool,
}

/// A command on the control channel. Each is answered with `()` once it is done.
#[derive(Serialize, Deserialize)]
pub(crate) enum Control {
    Pause,
    Resume,
}

/// The machine leans on these, and so needs no PIT and no TSC calibration. Every KVM since Linux 3.2 has them.
const CAPABILITIES: [Cap; 5] = [Cap::UserMemory, Cap::Irqchip, Cap::Irqfd, Cap::Ioeventfd, Cap::TscDeadlineTimer];

type Subscriber = Arc<Mutex<dyn MutEventSubscriber + Send>>;

pub(crate) fn run(blueprint: Blueprint, fds: Vec<OwnedFd>, jail: &Jail, reporter: Reporter) -> Result<(), Error> {
    let mut fds = fds.into_iter();
    let mut next = || fds.next().ok_or("the open-file limit is too low").cannot("receive the VM's descriptors");
    let kernel = File::from(next()?);
    let disks = (0..=blueprint.disks).map(|_| next().map(File::from)).collect::<Result<Vec<_>, _>>()?;
    let kvm = adopt_kvm(next()?)?;
    let (control, connector) = (Channel(next()?), Channel(next()?));
    let listeners = blueprint.ports.iter().map(|&port| Ok((port, Channel(next()?)))).collect::<Result<_, Error>>()?;
    let initramfs = blueprint.initramfs.then(&mut next).transpose()?.map(File::from);
    let console = blueprint.console.then(&mut next).transpose()?.map(File::from);
    let share_server = blueprint.shares.then(&mut next).transpose()?;

    let vm = kvm.create_vm().cannot("create the VM")?;
    // Memory goes first: once the irqchip exists, adding a slot waits for a slow SRCU grace period.
    let memory = memory::attach(&vm, blueprint.memory_mib)?;
    vm.create_irq_chip().cannot("create the interrupt controller")?;

    let mut bus = Bus::new(&vm, memory, console)?;
    let mut main_loop = EventManager::<Subscriber>::new_with_capacity(16).cannot("create the event loop")?;
    for (index, image) in disks.into_iter().enumerate() {
        main_loop.add_subscriber(bus.plug(&vm, |wires| Block::new(image, index > 0, wires))?);
    }
    main_loop.add_subscriber(bus.plug(&vm, |wires| Ok(Entropy::new(wires)))?);
    let vsock = bus.plug(&vm, |wires| Vsock::new(listeners, connector, wires))?;
    if let Some(socket) = share_server {
        bus.plug(&vm, |wires| Ok(Fs::new(socket.into(), wires)))?;
    }

    let arguments = format!("{}{}", bus.kernel_args(), blueprint.kernel_args);
    let entry = boot::load(memory, kernel, initramfs, &arguments, blueprint.cpus)?;

    let threads = Threads::new(jail, reporter);
    let vcpus = Vcpus::start(&kvm, &vm, blueprint.cpus, entry, bus, &threads, reporter)?;
    threads.spawn("vsock", &threads.filter(threads::VSOCK)?, move || Vsock::run(&vsock))?;
    drop(kvm);
    main_loop.add_subscriber(Arc::new(Mutex::new(Controller { control, vcpus, reporter })));
    threads.release(threads::MAIN)?;
    loop {
        main_loop.run().cannot("wait for events")?;
    }
}

#[allow(unsafe_code)]
fn adopt_kvm(fd: OwnedFd) -> Result<Kvm, Error> {
    // SAFETY: the descriptor is open, and its ownership moves here.
    let kvm = unsafe { Kvm::from_raw_fd(fd.into_raw_fd()) };
    match CAPABILITIES.into_iter().find(|capability| !kvm.check_extension(*capability)) {
        Some(missing) => {
            Err(Error::Host(format!("this host's KVM lacks the {missing:?} capability; update its kernel")))
        }
        None => Ok(kvm),
    }
}

/// Serves the control channel.
struct Controller {
    control: Channel,
    vcpus: Vcpus,
    reporter: Reporter,
}

impl MutEventSubscriber for Controller {
    fn init(&mut self, ops: &mut EventOps) {
        ops.add(Events::new(&self.control.0, EventSet::IN)).expect("a new descriptor joins the event loop");
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        match self.control.receive() {
            Ok((Control::Pause, _)) => self.vcpus.pause(),
            Ok((Control::Resume, _)) => self.vcpus.resume(),
            // The embedder is gone, and the VM must not outlive it.
            Err(_) => self.reporter.finish(Exit { reason: ExitReason::Stopped, console: String::new() }),
        }
        // If the embedder went away meanwhile, the next event says so.
        let _ = self.control.send(&(), &[]);
    }
}
