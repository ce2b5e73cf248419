//! Keeps the table of connections, and takes turns among them for the guest's receive buffers.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::RecvFlags;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use super::connection::{Connection, Readiness, Reply};
use super::packet::{HEADER_SIZE, Header, MAX_PAYLOAD, Op, Ports};
use crate::channel::Channel;
use crate::devices::Ring;
use crate::devices::buffers::Buffers;

/// The most connections that the guest can hold open. Each buffers at most one window of data, so
/// this bounds the VMM's buffers to 256 MiB.
pub(super) const MAX_CONNECTIONS: usize = 1024;
/// The host may open this many more, so that a guest cannot lock it out.
const HOST_RESERVE: usize = 64;
/// Once this many resets wait for receive buffers, no more packets are taken from the guest.
pub(super) const MAX_RESETS: usize = 256;
/// The most of the guest's buffers that one read fills. Linux offers 4 KiB each, so one system call
/// can empty a socket.
const MAX_BATCH: usize = 64;
/// The host's ends of the connections that it dials are numbered from here, clear of the ports that
/// it listens on.
const FIRST_HOST_PORT: u32 = 1 << 30;

// The epoll tokens that are not connections. A connection's token is its id, which is higher than
// these and is never used again.
pub(super) const KICK_TOKEN: u64 = 0;
const CONNECTOR_TOKEN: u64 = 1;

/// What every socket is watched for.
const WATCHED: EventSet = EventSet::IN
    .union(EventSet::READ_HANG_UP)
    .union(EventSet::EDGE_TRIGGERED);

/// All the connections of one guest.
pub(super) struct Muxer {
    epoll: Arc<Epoll>,
    /// For each port that the host listens on, the channel that takes the guest's connections.
    listeners: BTreeMap<u32, Channel>,
    /// The channel on which the host asks for connections to the guest.
    connector: Channel,
    /// Every connection, by its id.
    entries: BTreeMap<u64, Entry>,
    /// The ids of the connections that the guest still knows.
    ids: BTreeMap<Ports, u64>,
    last_id: u64,
    skipped_ports: u32,
    /// The ids of the connections with something for the guest, in the order of their turns.
    turns: VecDeque<u64>,
    /// The resets that the guest is owed. They go before any connection's turn.
    resets: VecDeque<Ports>,
}

/// A connection, and what the muxer has arranged for it.
struct Entry {
    connection: Connection,
    /// Whether it is in [`Muxer::turns`].
    has_turn: bool,
    /// Whether epoll also watches its socket for room to write.
    watches_output: bool,
}

/// How an attempt to send to the guest ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    /// The turn is over, whether or not it had anything to send.
    Done,
    /// The guest has offered no receive buffer, so the rest must wait for one.
    NoBuffer,
}

impl Muxer {
    pub(super) fn new(
        epoll: Arc<Epoll>,
        listeners: BTreeMap<u32, Channel>,
        connector: Channel,
    ) -> io::Result<Self> {
        let event = EpollEvent::new(WATCHED, CONNECTOR_TOKEN);
        epoll.ctl(ControlOperation::Add, connector.as_fd().as_raw_fd(), event)?;
        Ok(Self {
            epoll,
            listeners,
            connector,
            entries: BTreeMap::new(),
            ids: BTreeMap::new(),
            last_id: CONNECTOR_TOKEN,
            skipped_ports: 0,
            turns: VecDeque::new(),
            resets: VecDeque::new(),
        })
    }

    /// Drops every connection, as a device reset does. Closing a socket takes it out of epoll.
    pub(super) fn clear(&mut self) {
        self.entries = BTreeMap::new();
        self.ids = BTreeMap::new();
        self.turns = VecDeque::new();
        self.resets = VecDeque::new();
    }

    /// Whether there is room for the reset that any packet from the guest may call for.
    pub(super) fn has_room(&self) -> bool {
        self.resets.len() < MAX_RESETS
    }

    /// Whether anything waits to be sent to the guest.
    pub(super) fn has_output(&self) -> bool {
        !self.resets.is_empty() || !self.turns.is_empty()
    }

    #[cfg(test)]
    pub(super) fn is_idle(&self) -> bool {
        self.entries.is_empty() && self.ids.is_empty() && !self.has_output()
    }

    pub(super) fn handle_guest_packet(&mut self, mut packet: Buffers) {
        let Some(header) = Header::read(&mut packet) else {
            return;
        };

        let needs_reset = if let Some(&id) = self.ids.get(&header.ports) {
            let reply = self.update(id, |connection| connection.receive(&header, packet));
            reply == Some(Reply::Reset)
        } else if header.op == Op::Request {
            self.accept(&header).is_err()
        } else {
            // There is no such connection. But a reset is never answered with another.
            header.op != Op::Reset
        };
        if needs_reset {
            self.resets.push_back(header.ports);
        }
    }

    /// Takes what epoll has reported of the connector or of a connection's socket.
    pub(super) fn handle_host_event(&mut self, token: u64, events: EventSet) {
        if token == CONNECTOR_TOKEN {
            self.take_dialled_sockets();
            return;
        }

        let closed = events.intersects(EventSet::HANG_UP | EventSet::ERROR);
        let readiness = Readiness {
            readable: events.contains(EventSet::IN),
            at_end: closed || events.contains(EventSet::READ_HANG_UP),
            closed,
        };
        self.update(token, |connection| connection.handle_host_event(readiness));
    }

    /// Sends the guest the next reset, or else gives the next connection its turn.
    pub(super) fn deliver(&mut self, ring: &mut Ring) -> Delivery {
        if let Some(&ports) = self.resets.front() {
            let delivery = send_control(ring, || Header::reset(ports));
            if delivery == Delivery::Done {
                self.resets.pop_front();
            }
            return delivery;
        }

        let Some(id) = self.turns.pop_front() else {
            return Delivery::Done;
        };
        let Some(entry) = self.entries.get_mut(&id) else {
            return Delivery::Done;
        };
        entry.has_turn = false;
        self.update(id, |connection| take_turn(ring, connection))
            .unwrap_or(Delivery::Done)
    }

    /// Opens a connection that the guest asks for: one end of a new socket pair goes to the port's
    /// listener, and the other stays here.
    fn accept(&mut self, request: &Header) -> io::Result<()> {
        let Some(listener) = self.listeners.get(&request.ports.host) else {
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        if self.entries.len() >= MAX_CONNECTIONS {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }

        let (ours, theirs) = UnixStream::pair()?;
        listener.try_send(&request.ports.guest, &[theirs.as_fd()])?;
        self.insert(Connection::accept(request, ours))
    }

    /// Starts a connection to the guest for each socket that waits on the connector. A socket that
    /// cannot be served is closed, which is how its dialler finds out.
    fn take_dialled_sockets(&mut self) {
        loop {
            let (guest_port, socket) = match self.connector.receive_socket(RecvFlags::DONTWAIT) {
                Ok(request) => request,
                // This process had no room for that descriptor, but more may be waiting.
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => continue,
                Err(_) => return,
            };
            if self.entries.len() < MAX_CONNECTIONS + HOST_RESERVE {
                let ports = self.unused_ports(guest_port);
                let _ = self.insert(Connection::dial(ports, socket.into()));
            }
        }
    }

    /// Goes on from a random host port. A restored guest may still have sockets for the ports that
    /// the saved VM used, and would refuse a connection from one of those.
    pub(super) fn skip_ports(&mut self) {
        let mut random = [0; 4];
        let _ = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty());
        self.skipped_ports = u32::from_ne_bytes(random);
    }

    /// Picks a host port that has no connection with the port `guest`. The search starts from the
    /// last id, so a port that has just been freed is not used again at once.
    fn unused_ports(&self, guest: u32) -> Ports {
        let count = self.skipped_ports.wrapping_add(self.last_id as u32);
        let host = FIRST_HOST_PORT + count % FIRST_HOST_PORT;
        let mut ports = Ports { host, guest };
        while self.ids.contains_key(&ports) {
            ports.host += 1;
        }
        ports
    }

    fn insert(&mut self, connection: Connection) -> io::Result<()> {
        self.last_id += 1;
        let id = self.last_id;
        let socket = connection.stream.as_raw_fd();
        self.epoll
            .ctl(ControlOperation::Add, socket, EpollEvent::new(WATCHED, id))?;

        self.ids.insert(connection.ports, id);
        let entry = Entry {
            connection,
            has_turn: false,
            watches_output: false,
        };
        self.entries.insert(id, entry);

        // A new connection owes the guest a request or a response, and this gives it a turn.
        self.update(id, |_| ());
        Ok(())
    }

    /// Lets `change` work on a connection, then brings the tables and epoll in line with its new
    /// state. Returns `None` if the connection is gone.
    fn update<T>(&mut self, id: u64, change: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        let entry = self.entries.get_mut(&id)?;
        let outcome = change(&mut entry.connection);
        let connection = &entry.connection;

        if connection.is_forgotten() {
            // The guest may already use the same ports for a newer connection.
            if self.ids.get(&connection.ports) == Some(&id) {
                self.ids.remove(&connection.ports);
            }
            if !connection.has_backlog() {
                self.remove(id);
                return Some(outcome);
            }
        }

        let has_output = connection.owes_control() || connection.sendable_bytes() > 0;
        if has_output && !entry.has_turn {
            entry.has_turn = true;
            self.turns.push_back(id);
        }
        entry.update_watch(&self.epoll, id);
        Some(outcome)
    }

    /// Drops a connection, which closes its socket.
    fn remove(&mut self, id: u64) {
        let Some(entry) = self.entries.remove(&id) else {
            return;
        };
        if entry.has_turn {
            self.turns.retain(|turn| *turn != id);
        }

        // The dialler may still hold a copy of the descriptor, and then closing ours would not end
        // the watch.
        let socket = entry.connection.stream.as_raw_fd();
        let _ = self
            .epoll
            .ctl(ControlOperation::Delete, socket, EpollEvent::default());
    }
}

impl Entry {
    /// Watches for room to write only while there is a backlog. At other times that would wake the
    /// thread for nothing at each of the host's reads.
    fn update_watch(&mut self, epoll: &Epoll, id: u64) {
        let has_backlog = self.connection.has_backlog();
        if self.watches_output == has_backlog {
            return;
        }
        self.watches_output = has_backlog;

        let events = if has_backlog {
            WATCHED | EventSet::OUT
        } else {
            WATCHED
        };
        let socket = self.connection.stream.as_raw_fd();
        // Changing a watch that exists allocates nothing, and cannot fail.
        let _ = epoll.ctl(
            ControlOperation::Modify,
            socket,
            EpollEvent::new(events, id),
        );
    }
}

/// Sends the guest one batch of the connection's data, or one control packet.
fn take_turn(ring: &mut Ring, connection: &mut Connection) -> Delivery {
    let credit = connection.sendable_bytes();
    if credit > 0 {
        send_data(ring, connection, credit)
    } else if connection.owes_control() {
        send_control(ring, || connection.take_control())
    } else {
        Delivery::Done
    }
}

/// Sends a packet with no payload. Making a connection's header marks it as sent, so `make_header`
/// is called only once there is a buffer that can hold it.
fn send_control(ring: &mut Ring, make_header: impl FnOnce() -> Header) -> Delivery {
    let Some(mut buffer) = ring.pop() else {
        return Delivery::NoBuffer;
    };
    let written = if buffer.writable.len() < HEADER_SIZE {
        0
    } else {
        buffer.writable.write(&make_header().to_bytes())
    };
    ring.complete(buffer.head, written);
    Delivery::Done
}

/// A receive buffer that has been taken for a data packet whose length is not known yet.
struct PendingPacket {
    head: u16,
    header_room: Buffers,
    payload_capacity: usize,
}

/// Reads up to `credit` bytes from the host with one system call, straight into as many as
/// [`MAX_BATCH`] of the guest's buffers.
fn send_data(ring: &mut Ring, connection: &mut Connection, credit: usize) -> Delivery {
    let batch_size = if connection.is_busy() { MAX_BATCH } else { 1 };

    // Take buffers, and join the parts that are for payload into one run.
    let mut packets = Vec::new();
    let mut room = Buffers::default();
    while packets.len() < batch_size && room.len() < credit {
        let Some(mut buffer) = ring.pop() else { break };
        let header_room = buffer.writable.take(HEADER_SIZE);
        let payload_room = buffer.writable.take(MAX_PAYLOAD.min(credit - room.len()));

        // A buffer with no room for data goes back empty. Chains are completed in order, so if
        // others come before it, it waits to be the first of a later turn.
        if payload_room.is_empty() {
            if packets.is_empty() {
                ring.complete(buffer.head, 0);
                return Delivery::Done;
            }
            ring.undo_pop();
            break;
        }

        packets.push(PendingPacket {
            head: buffer.head,
            header_room,
            payload_capacity: payload_room.len(),
        });
        room.append(payload_room);
    }
    if packets.is_empty() {
        return Delivery::NoBuffer;
    }

    // Send each buffer that the read has reached, and put the others back.
    let mut bytes_left = connection.read_from_host(room);
    for mut packet in packets {
        let length = bytes_left.min(packet.payload_capacity);
        bytes_left -= length;
        if length == 0 {
            ring.undo_pop();
        } else {
            let header = connection.make_header(Op::Data, length);
            packet.header_room.write(&header.to_bytes());
            ring.complete(packet.head, HEADER_SIZE + length);
        }
    }
    Delivery::Done
}
