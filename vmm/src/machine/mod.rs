//! The VMM process: builds the machine from descriptors, confines each thread, and runs until the guest ends.

mod boot;
mod bus;
mod control;
mod counters;
mod cpuid;
mod memory;
mod mptable;
mod snapshot;
mod threads;
mod vcpu;

use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use event_manager::{EventManager, MutEventSubscriber, SubscriberOps};
use kvm_bindings::KVM_MAX_CPUID_ENTRIES;
use kvm_ioctls::{Cap, Kvm};
use serde::{Deserialize, Serialize};

use self::bus::{Bus, Windows};
pub(crate) use self::control::Control;
use self::control::Controller;
use self::counters::Counters;
pub use self::counters::ExitCounts;
use self::memory::Ram;
pub(crate) use self::snapshot::seal;
use self::snapshot::{Host, Recorder, Shape, Snapshot};
use self::threads::Threads;
use self::vcpu::Vcpus;
use crate::Error;
use crate::channel::Channel;
use crate::devices::{Balloon, Block, Entropy, Fs, Vsock};
use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::Jail;

/// What the VMM needs beside its descriptors. Those come in this order: the kernel or the snapshot, the root image,
/// each disk, `/dev/kvm`, the control channel, the connector, a listener for each port, and then, as far as the flags
/// here say that they exist, the initramfs, the console's sink and the share server's socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub(crate) cpus: u8,
    pub(crate) memory_mib: u32,
    pub(crate) kernel_args: String,
    pub(crate) disks: usize,
    pub(crate) ports: Vec<u32>,
    pub(crate) restore: bool,
    pub(crate) snapshots: bool,
    pub(crate) initramfs: bool,
    pub(crate) console: bool,
    pub(crate) shares: bool,
}

/// The machine leans on these, and so needs no PIT and no TSC calibration. Every KVM since Linux 4.11 has them.
const CAPABILITIES: [Cap; 7] = [
    Cap::UserMemory,
    Cap::ReadonlyMem,
    Cap::ImmediateExit,
    Cap::Irqchip,
    Cap::Irqfd,
    Cap::Ioeventfd,
    Cap::TscDeadlineTimer,
];

type Subscriber = Arc<Mutex<dyn MutEventSubscriber + Send>>;

enum Origin {
    Kernel(File),
    Snapshot(Box<Snapshot>),
}

pub(crate) fn run(blueprint: Blueprint, fds: Vec<OwnedFd>, jail: &Jail, reporter: Reporter) -> Result<(), Error> {
    let mut fds = fds.into_iter();
    let mut next = || fds.next().ok_or("the open-file limit is too low").cannot("receive the VM's descriptors");
    let origin = File::from(next()?);
    let disks = (0..=blueprint.disks).map(|_| next().map(File::from)).collect::<Result<Vec<_>, _>>()?;
    let kvm = adopt_kvm(next()?)?;
    let (control, connector) = (Channel(next()?), Channel(next()?));
    let listeners = blueprint.ports.iter().map(|&port| Ok((port, Channel(next()?)))).collect::<Result<_, Error>>()?;
    let initramfs = blueprint.initramfs.then(&mut next).transpose()?.map(File::from);
    let console = blueprint.console.then(&mut next).transpose()?.map(File::from);
    let share_server = blueprint.shares.then(&mut next).transpose()?;

    let shape = Shape::new(&blueprint, &disks).cannot("measure the disks")?;
    let mut ram = Ram::new(blueprint.memory_mib)?;
    let origin = match blueprint.restore {
        true => Origin::Snapshot(Box::new(Snapshot::open(origin, &shape)?)),
        false => Origin::Kernel(origin),
    };
    if let Origin::Snapshot(snapshot) = &origin {
        snapshot.fill(&mut ram)?;
    }

    let vm = Arc::new(kvm.create_vm().cannot("create the VM")?);
    // Memory goes first: once the irqchip exists, adding a slot waits for a slow SRCU grace period.
    ram.attach(&vm)?;
    let windows = Windows::attach(&vm)?;
    vm.create_irq_chip().cannot("create the interrupt controller")?;

    let mut bus = Bus::new(&vm, ram.memory, windows, console)?;
    let mut main_loop = EventManager::<Subscriber>::new_with_capacity(16).cannot("create the event loop")?;
    for (index, image) in disks.into_iter().enumerate() {
        main_loop.add_subscriber(bus.plug(&vm, |wires| Block::new(image, index > 0, wires))?);
    }
    main_loop.add_subscriber(bus.plug(&vm, |wires| Ok(Entropy::new(wires)))?);
    main_loop.add_subscriber(bus.plug(&vm, |wires| Ok(Balloon::new(wires)))?);
    let vsock = bus.plug(&vm, |wires| Vsock::new(listeners, connector, wires))?;
    if let Some(socket) = share_server {
        bus.plug(&vm, |wires| Ok(Fs::new(socket.into(), wires)))?;
    }

    let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).cannot("ask KVM for its CPUID")?;
    let create = |id| vcpu::create(&vm, &supported, id, blueprint.cpus);
    let vcpus = (0..blueprint.cpus).map(create).collect::<Result<Vec<_>, _>>()?;
    let host = Host::new(supported.as_slice(), vcpus[0].get_tsc_khz().cannot("ask KVM for the TSC's rate")?);
    let soon_touched = match origin {
        Origin::Kernel(kernel) => {
            let arguments = format!("{}{}", bus.kernel_args(), blueprint.kernel_args);
            let loaded = boot::load(&ram, kernel, initramfs, &arguments, blueprint.cpus)?;
            boot::aim(&vcpus[0], loaded.entry).cannot("set the boot vCPU's registers")?;
            loaded.soon_touched
        }
        Origin::Snapshot(snapshot) => snapshot.resume(&host, &vm, &vcpus, &bus)?,
    };
    soon_touched.into_iter().for_each(|range| memory::pre_fault(&vcpus[0], range));

    let bus = Arc::new(bus);
    let msrs = blueprint.snapshots.then(|| kvm.get_msr_index_list()).transpose().cannot("ask KVM for its MSRs")?;
    let recorder = msrs.map(|msrs| {
        let (msrs, vm, bus, vsock) = (msrs.as_slice().to_vec(), vm.clone(), bus.clone(), vsock.clone());
        Recorder { host, shape, msrs, vm, ram, bus, vsock }
    });
    drop(kvm);
    let (threads, counters) = (Threads::new(jail, reporter), Counters::open(&vcpus));
    let vcpus = Vcpus::start(vcpus, bus, &threads, reporter)?;
    threads.spawn("vsock", &threads.filter(threads::VSOCK)?, move || Vsock::run(&vsock))?;
    main_loop.add_subscriber(Arc::new(Mutex::new(Controller { control, vcpus, counters, recorder, reporter })));
    threads.release(&[threads::MAIN, if blueprint.snapshots { snapshot::RULES } else { &[] }].concat())?;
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
