//! The vsock device (virtio 1.2, section 5.10). Its host side is unix sockets; see [`crate::Listener`].

mod connection;
mod muxer;
mod packet;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent};

use self::muxer::Muxer;
use super::{Device, Driven, Ring, Wires};
use crate::channel::Channel;
use crate::error::Context;
use crate::{Error, lock};

/// The guest only frees a packet that has been taken from it, and does so at any interrupt, such as that of the answer.
/// So it gets one for this alone only after this many packets, or once the device has been quiet for this long.
const MAX_UNTOLD: u16 = Vsock::QUEUE_SIZE / 4;
const QUIET_MS: i32 = 10;

pub(crate) struct Vsock {
    epoll: Arc<Epoll>,
    muxer: Muxer,
    /// Receive, transmit and events, once the driver is ready.
    rings: Vec<Ring>,
    /// After a restore, until the guest has dropped its old connections. It would drop a new one along with them.
    resetting: bool,
    /// Packets taken from the guest since it was last interrupted for that.
    untold: u16,
}

impl Vsock {
    pub(crate) fn new(listeners: BTreeMap<u32, Channel>, connector: Channel, wires: Arc<Wires>) -> io::Result<Self> {
        let epoll = Arc::new(Epoll::new()?);
        for kick in &wires.kicks {
            epoll.ctl(ControlOperation::Add, kick.as_raw_fd(), EpollEvent::new(Wires::KICK_EVENTS, muxer::KICK))?;
        }
        Ok(Self {
            muxer: Muxer::new(epoll.clone(), listeners, connector)?,
            epoll,
            rings: Vec::new(),
            resetting: false,
            untold: 0,
        })
    }

    /// The device's thread. It has one of its own so that a slow disk does not stall the network.
    pub(crate) fn run(device: &Mutex<Self>) -> Result<Infallible, Error> {
        let epoll = lock(device).epoll.clone();
        let mut events = [EpollEvent::default(); 64];
        loop {
            let timeout = if lock(device).untold > 0 { QUIET_MS } else { -1 };
            match epoll.wait(timeout, &mut events) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                count => lock(device).serve(&events[..count.cannot("wait for vsock events")?]),
            }
        }
    }

    /// One turn of [`Self::run`] that does not wait.
    #[cfg(any(test, fuzzing))]
    pub(super) fn poll(&mut self) {
        let mut events = [EpollEvent::default(); 64];
        let count = self.epoll.wait(0, &mut events).unwrap_or(0);
        self.serve(&events[..count]);
    }

    /// Does at most a queue's worth of work in each direction, then lets new events in.
    fn serve(&mut self, events: &[EpollEvent]) {
        for event in events.iter().filter(|event| event.data() != muxer::KICK) {
            self.muxer.host_event(event.data(), event.event_set());
        }
        let [to_guest, from_guest, notices] = &mut self.rings[..] else { return };
        self.resetting = self.resetting && notices.pop().is_none();
        if self.resetting {
            return;
        }
        let muxer = &mut self.muxer;

        let (mut more_input, untold) = (true, self.untold);
        for _ in 0..Self::QUEUE_SIZE {
            if !muxer.has_room() {
                break;
            }
            let Some(packet) = from_guest.pop() else {
                more_input = false;
                break;
            };
            muxer.guest_packet(packet.readable);
            from_guest.complete(packet.head, 0);
            self.untold += 1;
        }
        let answers = muxer.has_output();
        let starved = (0..Self::QUEUE_SIZE).any(|_| muxer.has_output() && !muxer.deliver(to_guest));

        to_guest.tell();
        let quiet = self.untold == untold && (!answers || starved);
        if quiet || self.untold >= MAX_UNTOLD {
            from_guest.tell();
            self.untold = 0;
        }
        // A starved device is kicked by the guest when that adds a buffer.
        if more_input && muxer.has_room() || muxer.has_output() && !starved {
            from_guest.kick();
        }
    }
}

impl Device for Vsock {
    const ID: u32 = VIRTIO_ID_VSOCK;
    const QUEUES: usize = 3;
    const QUEUE_SIZE: u16 = 128;

    fn config(&self) -> Vec<u8> {
        packet::GUEST_CID.to_le_bytes().to_vec()
    }
}

impl Driven for Vsock {
    fn activate(&mut self, _: u64, rings: Vec<Ring>) -> io::Result<()> {
        self.rings = rings;
        Ok(())
    }

    /// The one event that there is, a zero, tells the guest that its connections are gone.
    fn restored(&mut self) {
        if let [_, _, events] = &mut self.rings[..]
            && let Some(mut event) = events.pop()
        {
            events.complete(event.head, event.writable.write(&[0; 4]));
            // With the other buffers set aside, the next one is this, which the guest gives back once it is done.
            self.resetting = (0..Self::QUEUE_SIZE).any(|_| events.pop().is_none());
        }
    }

    fn reset(&mut self) {
        self.resetting = false;
        self.untold = 0;
        // A driver also resets the device when it first finds it, and the host may have dialled by then.
        if !std::mem::take(&mut self.rings).is_empty() {
            self.muxer.clear();
        }
    }
}
