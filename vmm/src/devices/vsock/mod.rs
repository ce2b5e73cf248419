//! The vsock device (virtio 1.2, section 5.10). Its host side is unix sockets; see
//! [`crate::Listener`].
//!
//! This file moves packets between the rings and the [`Muxer`], and decides when to interrupt the
//! guest. `muxer` keeps the table of connections, `connection` is the state machine of one, and
//! `packet` is the wire format.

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

use self::muxer::{Delivery, Muxer};
use super::{Device, Lifecycle, Ring, Wires};
use crate::channel::Channel;
use crate::error::Context;
use crate::{Error, lock};

/// When the device has taken a packet, all that is left for the guest to do is to free it. The
/// guest does that at any interrupt, such as the one for the answer. So taken packets get an
/// interrupt of their own only once there are this many, or once the device has been quiet for
/// [`QUIET_MS`].
const MAX_UNNOTIFIED: u16 = Vsock::QUEUE_SIZE / 4;
const QUIET_MS: i32 = 10;
/// The timeout with which epoll waits for ever.
const NO_TIMEOUT: i32 = -1;
/// The most events that one wait returns.
const MAX_EVENTS: usize = 64;
/// The only event that vsock defines. It tells the guest that all its connections are gone.
const TRANSPORT_RESET: u32 = 0;

/// Carries byte streams between the guest's vsock sockets and unix sockets on the host.
pub(crate) struct Vsock {
    /// Watches the kicks, and the sockets that the muxer adds.
    epoll: Arc<Epoll>,
    muxer: Muxer,
    /// The guest's receive, transmit and event queues. Empty until the driver is ready.
    rings: Vec<Ring>,
    /// Set from a restore until the guest has dropped its old connections. No packet moves
    /// meanwhile, since the guest would drop a new connection along with them.
    resetting: bool,
    /// How many packets have been taken from the guest since it was last interrupted for that.
    unnotified: u16,
}

/// What one round of taking the guest's packets came to.
struct Intake {
    packets: u16,
    /// False if the round ended at a limit, so that more packets may be waiting.
    emptied_queue: bool,
}

impl Vsock {
    /// `listeners` has a channel for each port that the guest may connect to. On `connector` come
    /// the connections that the host dials.
    pub(crate) fn new(
        listeners: BTreeMap<u32, Channel>,
        connector: Channel,
        wires: Arc<Wires>,
    ) -> io::Result<Self> {
        let epoll = Arc::new(Epoll::new()?);
        for kick in &wires.kicks {
            let event = EpollEvent::new(Wires::KICK_EVENTS, muxer::KICK_TOKEN);
            epoll.ctl(ControlOperation::Add, kick.as_raw_fd(), event)?;
        }
        Ok(Self {
            muxer: Muxer::new(epoll.clone(), listeners, connector)?,
            epoll,
            rings: Vec::new(),
            resetting: false,
            unnotified: 0,
        })
    }

    /// The device's thread. It has one of its own so that a slow disk does not stall the network.
    pub(crate) fn run(device: &Mutex<Self>) -> Result<Infallible, Error> {
        let epoll = lock(device).epoll.clone();
        let mut events = [EpollEvent::default(); MAX_EVENTS];
        loop {
            let timeout = if lock(device).unnotified > 0 {
                QUIET_MS
            } else {
                NO_TIMEOUT
            };
            let count = match epoll.wait(timeout, &mut events) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome.cannot("wait for vsock events")?,
            };
            lock(device).serve(&events[..count]);
        }
    }

    /// One turn of [`Self::run`] that does not wait.
    #[cfg(any(test, fuzzing))]
    pub(super) fn poll(&mut self) {
        let mut events = [EpollEvent::default(); MAX_EVENTS];
        let count = self.epoll.wait(0, &mut events).unwrap_or(0);
        self.serve(&events[..count]);
    }

    /// Handles `events`, then does at most a queue's worth of work in each direction, so that new
    /// events do not wait long.
    fn serve(&mut self, events: &[EpollEvent]) {
        let muxer = &mut self.muxer;
        for event in events {
            // A kick only wakes the thread. The rings are looked at in any case.
            if event.data() != muxer::KICK_TOKEN {
                muxer.handle_host_event(event.data(), event.event_set());
            }
        }

        let [to_guest, from_guest, event_ring] = &mut self.rings[..] else {
            return;
        };
        if self.resetting {
            // The guest offers the event's buffer again once it has dropped its connections.
            if event_ring.pop().is_none() {
                return;
            }
            self.resetting = false;
        }

        let intake = take_packets(muxer, from_guest);
        self.unnotified += intake.packets;
        let had_output = muxer.has_output();
        let out_of_buffers = deliver_packets(muxer, to_guest) == Delivery::NoBuffer;

        to_guest.notify();
        let is_quiet = intake.packets == 0 && (!had_output || out_of_buffers);
        if is_quiet || self.unnotified >= MAX_UNNOTIFIED {
            from_guest.notify();
            self.unnotified = 0;
        }

        // Come back for what is left. Output that waits for a buffer needs no kick from here,
        // because the guest sends one when it adds a buffer.
        let can_take_more = !intake.emptied_queue && muxer.has_room();
        let can_deliver_more = muxer.has_output() && !out_of_buffers;
        if can_take_more || can_deliver_more {
            from_guest.kick();
        }
    }
}

/// Passes at most a queue's worth of the guest's packets to the muxer, while that has room.
fn take_packets(muxer: &mut Muxer, from_guest: &mut Ring) -> Intake {
    let mut intake = Intake {
        packets: 0,
        emptied_queue: false,
    };
    while intake.packets < Vsock::QUEUE_SIZE && muxer.has_room() {
        let Some(packet) = from_guest.pop() else {
            intake.emptied_queue = true;
            break;
        };
        muxer.handle_guest_packet(packet.readable);
        from_guest.complete(packet.head, 0);
        intake.packets += 1;
    }
    intake
}

/// Gives the muxer at most a queue's worth of turns at the guest's receive buffers.
fn deliver_packets(muxer: &mut Muxer, to_guest: &mut Ring) -> Delivery {
    for _ in 0..Vsock::QUEUE_SIZE {
        if !muxer.has_output() {
            break;
        }
        if muxer.deliver(to_guest) == Delivery::NoBuffer {
            return Delivery::NoBuffer;
        }
    }
    Delivery::Done
}

impl Device for Vsock {
    const ID: u32 = VIRTIO_ID_VSOCK;
    const QUEUES: usize = 3;
    const QUEUE_SIZE: u16 = 128;

    fn config(&self) -> Vec<u8> {
        packet::GUEST_CID.to_le_bytes().to_vec()
    }
}

impl Lifecycle for Vsock {
    fn activate(&mut self, _: u64, rings: Vec<Ring>) -> io::Result<()> {
        self.rings = rings;
        Ok(())
    }

    /// Tells the guest that its connections are gone, since a snapshot does not hold them.
    fn restored(&mut self) {
        self.muxer.skip_ports();
        let [_, _, event_ring] = &mut self.rings[..] else {
            return;
        };
        let Some(mut event) = event_ring.pop() else {
            return;
        };
        let written = event.writable.write(&TRANSPORT_RESET.to_le_bytes());
        event_ring.complete(event.head, written);

        // Take all the other buffers off the ring. The next one to appear is then this event's,
        // which the guest offers again once it has acted on it.
        self.resetting = false;
        for _ in 0..Self::QUEUE_SIZE {
            if event_ring.pop().is_none() {
                self.resetting = true;
                break;
            }
        }
    }

    fn reset(&mut self) {
        let was_active = !self.rings.is_empty();
        self.rings = Vec::new();
        self.resetting = false;
        self.unnotified = 0;

        // A driver also resets the device when it first finds it. The host may have dialled by
        // then, and those connections must stay.
        if was_active {
            self.muxer.clear();
        }
    }
}
