//! Routes the guest's port and memory accesses to devices, and wires those devices to KVM.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use kvm_bindings::KVM_MEM_READONLY;
use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use super::{boot, memory};
use crate::devices::{Console, Device, Memory, Transport, Wires, transport};
use crate::error::Context;
use crate::{Error, ExitReason, lock};

const SERIAL_PORTS: Range<u16> = 0x3f8..0x400;
const SERIAL_LINE: u32 = 4;
const KEYBOARD_PORT: u16 = 0x64;
const KEYBOARD_RESET: u8 = 0xfe;

/// Virtio devices take a page each from here, and an interrupt line each from the one after the serial port's.
const FIRST_WINDOW: u64 = memory::HOLE_START;
const WINDOW: u64 = 4096;
/// More than the most devices that a spec can ask for.
const WINDOWS: u64 = 16;

/// What a read of each device's registers would give, in memory that the guest can only read. So a read is no exit,
/// not even the one that comes with each interrupt, and a write still is.
pub(super) struct Windows(Memory);

impl Windows {
    pub(super) fn attach(vm: &VmFd) -> Result<Self, Error> {
        let pages = GuestMemoryMmap::from_ranges(&[(GuestAddress(FIRST_WINDOW), (WINDOWS * WINDOW) as usize)]);
        let pages: Memory = Box::leak(Box::new(pages.cannot("map the devices' registers")?));
        memory::add_slots(vm, pages, memory::RAM_SLOTS, KVM_MEM_READONLY).cannot("show the devices' registers")?;
        Ok(Self(pages))
    }

    fn show(&self, index: usize, transport: &Transport, registers: impl IntoIterator<Item = u64>) {
        for offset in registers {
            let mut word = [0; 4];
            transport.read(offset, &mut word);
            let place = GuestAddress(place(index).0 + offset);
            self.0.write_obj(u32::from_ne_bytes(word), place).expect("each device has a window");
        }
    }
}

pub(super) struct Bus {
    memory: Memory,
    console: Mutex<Console>,
    transports: Vec<Mutex<Transport>>,
    windows: Windows,
    /// Swallows the guest's interrupt acknowledgements inside KVM. They change nothing, so they need not exit.
    acknowledged: EventFd,
}

/// The devices' part of a snapshot.
#[derive(Serialize, Deserialize)]
pub(super) struct Devices {
    console: Vec<(u8, u8)>,
    transports: Vec<Vec<(u32, u32)>>,
}

impl Bus {
    pub(super) fn new(vm: &VmFd, memory: Memory, windows: Windows, console_sink: Option<File>) -> Result<Self, Error> {
        let event = || EventFd::new(EFD_NONBLOCK).cannot("create an eventfd");
        let interrupt = event()?;
        vm.register_irqfd(&interrupt, SERIAL_LINE).cannot("wire the console's interrupt")?;
        let console = Mutex::new(Console::new(interrupt, console_sink));
        Ok(Self { memory, console, transports: Vec::new(), windows, acknowledged: event()? })
    }

    /// Adds a virtio device, with its kicks and its interrupt wired straight to KVM.
    pub(super) fn plug<D: Device + 'static>(
        &mut self,
        vm: &VmFd,
        create: impl FnOnce(Arc<Wires>) -> io::Result<D>,
    ) -> Result<Arc<Mutex<D>>, Error> {
        let (window, line) = place(self.transports.len());
        let register = |offset| IoEventAddress::Mmio(window + offset);
        let wires = Wires::new(D::QUEUES).cannot("create a device's eventfds")?;
        vm.register_irqfd(&wires.interrupt, line).cannot("wire a device's interrupt")?;
        for (queue, kick) in (0u32..).zip(&wires.kicks) {
            vm.register_ioevent(kick, &register(transport::QUEUE_NOTIFY), queue).cannot("wire a queue's kick")?;
        }
        vm.register_ioevent(&self.acknowledged, &register(transport::INTERRUPT_ACK), NoDatamatch)
            .cannot("wire a device's acknowledgement")?;
        let device = Arc::new(Mutex::new(create(wires.clone()).cannot("create a device")?));
        let transport = Transport::new(device.clone(), self.memory, wires);
        self.windows.show(self.transports.len(), &transport, transport.registers());
        self.transports.push(Mutex::new(transport));
        Ok(device)
    }

    /// Names the devices for the kernel, which has no other way to find them.
    pub(super) fn kernel_args(&self) -> String {
        let places = (0..self.transports.len()).map(place);
        places.map(|(window, line)| format!(" virtio_mmio.device=4K@{window:#x}:{line}")).collect()
    }

    pub(super) fn save(&self) -> Result<Devices, Error> {
        let transports = self.transports.iter().map(|transport| lock(transport).save()).collect::<Result<_, _>>();
        let transports = transports.map_err(|reason| Error::Spec(format!("cannot take a snapshot: {reason}")))?;
        Ok(Devices { console: lock(&self.console).save(), transports })
    }

    pub(super) fn restore(&self, saved: Devices) -> Result<(), Error> {
        if saved.transports.len() != self.transports.len() {
            return Err(Error::Snapshot("it is of a VM with other devices".to_owned()));
        }
        saved.console.into_iter().for_each(|(register, value)| lock(&self.console).write(register, value));
        for (index, writes) in saved.transports.iter().enumerate() {
            self.change(index, |transport| transport.restore(writes));
        }
        Ok(())
    }

    pub(super) fn console_tail(&self) -> String {
        lock(&self.console).tail()
    }

    pub(super) fn write(&self, address: u64, data: &[u8]) {
        if let Some(offset) = address.checked_sub(FIRST_WINDOW) {
            self.change((offset / WINDOW) as usize, |transport| transport.write(offset % WINDOW, data));
        }
    }

    pub(super) fn read_port(&self, port: u16, data: &mut [u8]) {
        match (port, data) {
            (_, [byte]) if SERIAL_PORTS.contains(&port) => {
                *byte = lock(&self.console).read((port - SERIAL_PORTS.start) as u8);
            }
            // The kernel waits for the keyboard controller to be idle before it resets.
            (KEYBOARD_PORT, data) => data.fill(0),
            (_, data) => data.fill(0xff),
        }
    }

    /// Returns a reason if the write ends the VM.
    pub(super) fn write_port(&self, port: u16, data: &[u8]) -> Option<ExitReason> {
        match (port, data) {
            (_, &[byte]) if SERIAL_PORTS.contains(&port) => {
                lock(&self.console).write((port - SERIAL_PORTS.start) as u8, byte);
                None
            }
            (KEYBOARD_PORT, [KEYBOARD_RESET]) if boot::panicked(self.memory) => Some(ExitReason::Panic),
            (KEYBOARD_PORT, [KEYBOARD_RESET]) => Some(ExitReason::Shutdown),
            _ => None,
        }
    }

    fn change(&self, index: usize, change: impl FnOnce(&mut Transport)) {
        if let Some(mut transport) = self.transports.get(index).map(lock) {
            change(&mut transport);
            self.windows.show(index, &transport, transport::CHANGING.map(u64::from));
        }
    }
}

/// The window and the interrupt line of the device with this index.
fn place(index: usize) -> (u64, u32) {
    (FIRST_WINDOW + index as u64 * WINDOW, SERIAL_LINE + 1 + index as u32)
}
