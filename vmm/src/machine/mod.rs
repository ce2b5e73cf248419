//! The VMM process: builds the machine from descriptors, confines each thread, and runs until the guest ends.

mod blueprint;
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

pub(crate) use self::blueprint::{Blueprint, Parts};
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
use crate::devices::{Balloon, Block, Entropy, Fs, Vsock};
use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::Jail;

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
    let Parts { origin, disks, kvm, control, connector, listeners, initramfs, console, share_server } =
        Parts::unpack(&blueprint.contents, fds)
            .ok_or("the open-file limit is too low")
            .cannot("receive the VM's descriptors")?;
    let kvm = adopt_kvm(kvm)?;

    let shape = Shape::new(&blueprint, &disks).cannot("measure the disks")?;
    let mut ram = Ram::new(blueprint.memory_mib)?;
    let origin = if blueprint.restore {
        let snapshot = Snapshot::open(origin, &shape)?;
        snapshot.fill(&mut ram)?;
        Origin::Snapshot(Box::new(snapshot))
    } else {
        Origin::Kernel(origin)
    };

    let vm = Arc::new(kvm.create_vm().cannot("create the VM")?);
    // Memory goes first: once the irqchip exists, adding a slot waits for a slow SRCU grace period.
    ram.attach(&vm)?;
    let windows = Windows::attach(&vm)?;
    vm.create_irq_chip().cannot("create the interrupt controller")?;

    let mut bus = Bus::new(&vm, ram.memory, windows, console)?;
    let mut main_loop = EventManager::<Subscriber>::new_with_capacity(16).cannot("create the event loop")?;
    for (index, image) in disks.into_iter().enumerate() {
        let writable = index > 0;
        main_loop.add_subscriber(bus.plug(&vm, |wires| Block::new(image, writable, wires))?);
    }
    main_loop.add_subscriber(bus.plug(&vm, |wires| Ok(Entropy::new(wires)))?);
    main_loop.add_subscriber(bus.plug(&vm, |wires| Ok(Balloon::new(wires)))?);
    let vsock = bus.plug(&vm, |wires| Vsock::new(listeners, connector, wires))?;
    if let Some(socket) = share_server {
        bus.plug(&vm, |wires| Ok(Fs::new(socket, wires)))?;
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
    let msrs =
        blueprint.allow_snapshots.then(|| kvm.get_msr_index_list()).transpose().cannot("ask KVM for its MSRs")?;
    let recorder = msrs.map(|msrs| {
        let (msrs, vm, bus, vsock) = (msrs.as_slice().to_vec(), vm.clone(), bus.clone(), vsock.clone());
        Recorder { host, shape, msrs, vm, ram, bus, vsock }
    });
    drop(kvm);
    let (threads, counters) = (Threads::new(jail, reporter), Counters::open(&vcpus));
    let vcpus = Vcpus::start(vcpus, bus, &threads, reporter)?;
    threads.spawn("vsock", &threads.filter(threads::VSOCK)?, move || Vsock::run(&vsock))?;
    main_loop.add_subscriber(Arc::new(Mutex::new(Controller { control, vcpus, counters, recorder, reporter })));
    threads.release(&[threads::MAIN, if blueprint.allow_snapshots { snapshot::RULES } else { &[] }].concat())?;
    loop {
        main_loop.run().cannot("wait for events")?;
    }
}

#[allow(unsafe_code)]
fn adopt_kvm(file: File) -> Result<Kvm, Error> {
    // SAFETY: the descriptor is open, and its ownership moves here.
    let kvm = unsafe { Kvm::from_raw_fd(file.into_raw_fd()) };
    match CAPABILITIES.into_iter().find(|capability| !kvm.check_extension(*capability)) {
        Some(missing) => {
            Err(Error::Host(format!("this host's KVM lacks the {missing:?} capability; update its kernel")))
        }
        None => Ok(kvm),
    }
}
