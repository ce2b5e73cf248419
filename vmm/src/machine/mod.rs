//! The VMM process: builds the machine from descriptors, confines each thread, and runs until the
//! guest ends.
//!
//! It has three kinds of thread. Each vCPU has one, and the vsock device has one. The main thread
//! runs an event loop for the other devices and for the embedder's commands.

mod blueprint;
mod boot;
mod bus;
mod control;
mod counters;
mod cpuid;
mod emulator;
mod memory;
mod mptable;
mod snapshot;
mod threads;
mod vcpu;
mod window;

use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use event_manager::{EventManager, MutEventSubscriber, SubscriberOps};
use kvm_bindings::KVM_MAX_CPUID_ENTRIES;
use kvm_ioctls::{Cap, Kvm, VcpuFd, VmFd};

pub(crate) use self::blueprint::{Blueprint, Parts, ShareLinks};
use self::bus::{Bus, RegisterMirror};
pub(crate) use self::control::Control;
use self::control::Controller;
use self::counters::Counters;
pub use self::counters::ExitCounts;
pub(crate) use self::memory::new_file;
use self::memory::{HugePages, Ram};
pub(crate) use self::snapshot::seal;
use self::snapshot::{Host, Recorder, Shape, Snapshot};
use self::threads::Threads;
use self::vcpu::Vcpus;
use self::window::{Hidden, Window};
use crate::Error;
use crate::devices::{Balloon, Block, Entropy, Fs, Vsock};
use crate::error::Context;
use crate::helper::Reporter;
use crate::jail::{Huge, Jail};

/// This much of a snapshot is mapped before its guest runs, which is cheaper than an exit for every
/// third page. It covers the kernel, and all of a template.
const MAPPED_AHEAD: u64 = 32 << 20;

/// What the machine needs of KVM. With these it can do without a PIT and without TSC calibration.
/// Every KVM since Linux 4.11 has them.
const CAPABILITIES: [Cap; 7] = [
    Cap::UserMemory,
    Cap::ReadonlyMem,
    Cap::ImmediateExit,
    Cap::Irqchip,
    Cap::Irqfd,
    Cap::Ioeventfd,
    Cap::TscDeadlineTimer,
];

/// The main thread's event loop.
type EventLoop = EventManager<Arc<Mutex<dyn MutEventSubscriber + Send>>>;

/// What the guest starts from.
enum Origin {
    Kernel(File),
    Snapshot(Box<Snapshot>),
}

/// Builds the machine and runs it. This returns only with an error: when the guest ends, the thread
/// that notices reports it and ends the process.
pub(crate) fn run(
    blueprint: Blueprint,
    fds: Vec<OwnedFd>,
    jail: &Jail,
    reporter: Reporter,
) -> Result<(), Error> {
    let parts = Parts::unpack(&blueprint.contents, fds)
        .ok_or("the open-file limit is too low")
        .cannot("receive the VM's descriptors")?;
    let kvm = adopt_kvm(parts.kvm)?;

    let (ram_file, pagemap) = enter_jail(&blueprint, jail)?;

    // Memory, with the snapshot's pages if there is one.
    let shape = Shape::new(&blueprint, &parts.disks).cannot("measure the disks")?;
    let mut ram = Ram::new(ram_file, blueprint.memory_mib)?;
    let mut hidden = Vec::new();
    let origin = if blueprint.restore {
        let snapshot = Snapshot::open(parts.origin, &shape)?;
        hidden = snapshot.load_memory(&mut ram, parts.layers)?;
        Origin::Snapshot(Box::new(snapshot))
    } else {
        Origin::Kernel(parts.origin)
    };

    // The VM gets its memory slots first: once the interrupt controller exists, adding one waits
    // for a slow SRCU grace period.
    let vm = Arc::new(kvm.create_vm().cannot("create the VM")?);
    ram.attach(&vm)?;
    let mirror = RegisterMirror::attach(&vm)?;
    vm.create_irq_chip()
        .cannot("create the interrupt controller")?;

    // The devices. Their order gives each its address, so a snapshot depends on it.
    let mut bus = Bus::new(&vm, ram.memory, mirror, parts.console)?;
    let mut main_loop = EventLoop::new_with_capacity(16).cannot("create the event loop")?;
    plug_main_thread_devices(&vm, &mut bus, &mut main_loop, parts.disks)?;
    let vsock = bus.plug(&vm, |wires| {
        Vsock::new(parts.listeners, parts.connector, wires)
    })?;
    let hidden = Hidden::new(hidden);
    let mut share_server = None;
    if let Some(ShareLinks { vhost_user, window }) = parts.share_server {
        hidden.announce(&window)?;
        bus.plug(&vm, |wires| Ok(Fs::new(vhost_user, wires)))?;
        share_server = Some(window);
    }

    // The vCPUs, set either to enter the kernel or to go on from the snapshot.
    let (vcpus, host) = create_vcpus(&kvm, &vm, blueprint.cpus)?;
    let soon_touched = match origin {
        Origin::Kernel(kernel) => {
            let arguments = kernel_args(&bus, &blueprint);
            let loaded = boot::load(&ram, kernel, parts.initramfs, &arguments, blueprint.cpus)?;
            boot::set_entry_state(&vcpus[0], loaded.entry)
                .cannot("set the boot vCPU's registers")?;
            loaded.soon_touched
        }
        Origin::Snapshot(snapshot) => {
            snapshot.resume(&host, &vm, &vcpus, &bus)?;
            ram.start_of_layers(MAPPED_AHEAD)
        }
    };
    for range in soon_touched {
        memory::pre_fault(&vcpus[0], range);
    }

    let mut huge_pages = HugePages::after_growth_of(&ram);
    let ram = Arc::new(Mutex::new(ram));
    let bus = Arc::new(bus);
    let recorder = if blueprint.allow_snapshots {
        let msrs = kvm.get_msr_index_list().cannot("ask KVM for its MSRs")?;
        Some(Recorder {
            host,
            shape,
            msrs: msrs.as_slice().to_vec(),
            vm: vm.clone(),
            ram: ram.clone(),
            pagemap,
            bus: bus.clone(),
            vsock: vsock.clone(),
        })
    } else {
        None
    };
    // Nothing needs /dev/kvm from here on, so it is closed before the guest runs.
    drop(kvm);

    // The threads. None of them does any work until `release`.
    let threads = Threads::new(jail, reporter);
    let counters = Counters::open(&vcpus);
    let vcpus = Arc::new(Vcpus::start(vcpus, bus, &threads, reporter)?);
    if let Some(server) = share_server {
        main_loop.add_subscriber(Arc::new(Mutex::new(Window {
            server,
            hidden,
            ram,
            vcpus: vcpus.clone(),
            vsock: vsock.clone(),
            reporter,
        })));
    }
    let vsock_filter = threads.filter(threads::VSOCK)?;
    threads.spawn("vsock", &vsock_filter, move || Vsock::run(&vsock))?;

    let controller = Controller {
        control: parts.control,
        vcpus,
        counters,
        recorder,
        reporter,
    };
    main_loop.add_subscriber(Arc::new(Mutex::new(controller)));

    let mut main_rules = threads::MAIN.to_vec();
    if blueprint.allow_snapshots {
        main_rules.extend(snapshot::RULES);
    }
    threads.release(&main_rules)?;
    loop {
        main_loop.run().cannot("wait for events")?;
        huge_pages.check();
    }
}

/// Seals the jail, after opening what cannot be opened inside it: the file for the guest's RAM and,
/// for a VM whose memory can be frozen, this process's `pagemap`.
fn enter_jail(blueprint: &Blueprint, jail: &Jail) -> Result<(File, Option<File>), Error> {
    // The share server would go on using the memory from before a freeze.
    let can_freeze = blueprint.allow_snapshots && !blueprint.contents.share_server;
    let mut pagemap = None;
    let mut huge_file = None;
    jail.leave_hosts_mounts()?;
    if can_freeze {
        // On a kernel that lacks this, a fork copies.
        pagemap = File::open("/proc/self/pagemap").ok();
    } else {
        // A frozen file must be sealed, and this kind cannot be.
        let when = if blueprint.restore {
            Huge::WhenAdvised
        } else {
            Huge::UnlessAdvisedAgainst
        };
        huge_file = jail.file_for_huge_pages(u64::from(blueprint.memory_mib) << 20, when);
    }
    let ram_file = match huge_file {
        Some(file) => file,
        None => new_file().cannot("create the guest's memory")?,
    };
    jail.seal(&[])?;
    Ok((ram_file, pagemap))
}

/// Adds the devices that the main thread serves: the disks, the entropy source and the balloon.
fn plug_main_thread_devices(
    vm: &VmFd,
    bus: &mut Bus,
    main_loop: &mut EventLoop,
    disks: Vec<File>,
) -> Result<(), Error> {
    for (index, image) in disks.into_iter().enumerate() {
        // The first disk is the root image.
        let writable = index > 0;
        main_loop.add_subscriber(bus.plug(vm, |wires| Block::new(image, writable, wires))?);
    }
    main_loop.add_subscriber(bus.plug(vm, |wires| Ok(Entropy::new(wires)))?);
    main_loop.add_subscriber(bus.plug(vm, |wires| Ok(Balloon::new(wires)))?);
    Ok(())
}

/// Creates the vCPUs, and notes what a snapshot must know of the host that they run on.
fn create_vcpus(kvm: &Kvm, vm: &VmFd, count: u8) -> Result<(Vec<VcpuFd>, Host), Error> {
    let supported = kvm
        .get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)
        .cannot("ask KVM for its CPUID")?;
    let vcpus = (0..count)
        .map(|id| vcpu::create(vm, &supported, id, count))
        .collect::<Result<Vec<_>, _>>()?;
    let tsc_khz = vcpus[0]
        .get_tsc_khz()
        .cannot("ask KVM for the TSC's rate")?;
    Ok((vcpus, Host::new(supported.as_slice(), tsc_khz)))
}

/// The kernel's arguments that depend on the machine, and then the spec's. Each starts with a
/// space.
fn kernel_args(bus: &Bus, blueprint: &Blueprint) -> String {
    format!(
        "{}{}{}",
        bus.kernel_args(),
        emulator::kernel_args(),
        blueprint.kernel_args
    )
}

/// Takes over the `/dev/kvm` that the embedder opened, and checks its [`CAPABILITIES`].
#[allow(unsafe_code)]
fn adopt_kvm(file: File) -> Result<Kvm, Error> {
    // SAFETY: the descriptor is open, and its ownership moves here.
    let kvm = unsafe { Kvm::from_raw_fd(file.into_raw_fd()) };
    for capability in CAPABILITIES {
        if !kvm.check_extension(capability) {
            return Err(Error::Host(format!(
                "this host's KVM lacks the {capability:?} capability; update its kernel"
            )));
        }
    }
    Ok(kvm)
}
