//! Routes the guest's port and memory accesses to devices, and wires those devices to KVM.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use super::{boot, memory};
use crate::devices::{Console, Device, Memory, Transport, Wires, lock, transport};
use crate::error::Context;
use crate::{Error, ExitReason};

const SERIAL_PORTS: Range<u16> = 0x3f8..0x400;
const SERIAL_LINE: u32 = 4;
const KEYBOARD_PORT: u16 = 0x64;
const KEYBOARD_RESET: u8 = 0xfe;

/// Virtio devices take a page each from here, and an interrupt line each from the one after the serial port's.
const FIRST_WINDOW: u64 = memory::HOLE_START;
const WINDOW: u64 = 4096;

pub(super) struct Bus {
    memory: Memory,
    console: Mutex<Console>,
    transports: Vec<Mutex<Transport>>,
    /// Swallows the guest's interrupt acknowledgements inside KVM. They change nothing, so they need not exit.
    acknowledged: EventFd,
}

impl Bus {
    pub(super) fn new(vm: &VmFd, memory: Memory, console_sink: Option<File>) -> Result<Self, Error> {
        let event = || EventFd::new(EFD_NONBLOCK).cannot("create an eventfd");
        let interrupt = event()?;
        vm.register_irqfd(&interrupt, SERIAL_LINE).cannot("wire the console's interrupt")?;
        let console = Mutex::new(Console::new(interrupt, console_sink));
        Ok(Self { memory, console, transports: Vec::new(), acknowledged: event()? })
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
        self.transports.push(Mutex::new(Transport::new(device.clone(), self.memory, wires)));
        Ok(device)
    }

    /// Names the devices for the kernel, which has no other way to find them.
    pub(super) fn kernel_args(&self) -> String {
        let places = (0..self.transports.len()).map(place);
        places.map(|(window, line)| format!(" virtio_mmio.device=4K@{window:#x}:{line}")).collect()
    }

    pub(super) fn console_tail(&self) -> String {
        lock(&self.console).tail()
    }

    pub(super) fn read(&self, address: u64, data: &mut [u8]) {
        match self.find(address) {
            Some((transport, offset)) => lock(transport).read(offset, data),
            None => data.fill(0xff),
        }
    }

    pub(super) fn write(&self, address: u64, data: &[u8]) {
        if let Some((transport, offset)) = self.find(address) {
            lock(transport).write(offset, data);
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

    fn find(&self, address: u64) -> Option<(&Mutex<Transport>, u64)> {
        let offset = address.checked_sub(FIRST_WINDOW)?;
        Some((self.transports.get((offset / WINDOW) as usize)?, offset % WINDOW))
    }
}

/// The window and the interrupt line of the device with this index.
fn place(index: usize) -> (u64, u32) {
    (FIRST_WINDOW + index as u64 * WINDOW, SERIAL_LINE + 1 + index as u32)
}
