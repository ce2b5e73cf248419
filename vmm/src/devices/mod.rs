//! The devices. All that they read comes from the guest and is hostile: none may panic, hang or allocate without bound.

mod balloon;
mod block;
mod buffers;
mod console;
mod entropy;
mod fs;
#[cfg(any(test, fuzzing))]
pub(crate) mod hostile;
#[cfg(any(test, fuzzing))]
mod mock;
mod ring;
#[cfg(test)]
mod tests;
pub(crate) mod transport;
mod vsock;

use std::io;
use std::sync::Arc;

use event_manager::{EventOps, EventSet, Events};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

pub(crate) use self::balloon::Balloon;
pub(crate) use self::block::Block;
pub(crate) use self::console::Console;
pub(crate) use self::entropy::Entropy;
pub(crate) use self::fs::Fs;
use self::ring::Ring;
pub(crate) use self::transport::Transport;
pub(crate) use self::vsock::Vsock;

/// Guest RAM. It is mapped for as long as the VMM process lives.
pub(crate) type Memory = &'static GuestMemoryMmap;

/// A kind of virtio device, as the transport sees it.
pub(crate) trait Device: Driven {
    /// The virtio device id.
    const ID: u32;
    const QUEUES: usize;
    const QUEUE_SIZE: u16;

    /// The device's own feature bits; the transport adds those of the rings.
    fn features(&self) -> u64 {
        0
    }

    /// The configuration space, which never changes.
    fn config(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// What a driver can do to a device. Its calls come on a vCPU thread.
pub(crate) trait Driven: Send {
    /// Starts work on `rings`, one for each queue, all checked to lie in guest memory.
    fn activate(&mut self, features: u64, rings: Vec<Ring>) -> io::Result<()>;

    /// Stops using the rings.
    fn reset(&mut self);

    /// Says why, if the device has state beyond its registers and its rings, which a snapshot would lose. While a
    /// device is not locked, it must have completed its chains in order, up to the first that it has not finished.
    fn can_be_saved(&self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Follows the activation of a device that comes from a snapshot.
    fn restored(&mut self) {}
}

/// A device's eventfds: KVM signals a kick when the guest notifies that queue, and raises the interrupt when told to.
pub(crate) struct Wires {
    pub(crate) kicks: Vec<EventFd>,
    pub(crate) interrupt: EventFd,
}

impl Wires {
    pub(crate) fn new(queues: usize) -> io::Result<Arc<Self>> {
        let event = || EventFd::new(EFD_NONBLOCK);
        Ok(Arc::new(Self { kicks: (0..queues).map(|_| event()).collect::<Result<_, _>>()?, interrupt: event()? }))
    }

    /// A kick is watched edge-triggered and never read, which spares a system call; its 64-bit count cannot fill.
    const KICK_EVENTS: EventSet = EventSet::IN.union(EventSet::EDGE_TRIGGERED);

    fn subscribe(&self, ops: &mut EventOps) {
        for kick in &self.kicks {
            ops.add(Events::new(kick, Self::KICK_EVENTS)).expect("a new descriptor joins the event loop");
        }
    }
}
