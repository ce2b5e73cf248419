//! Keeps the table of connections, and takes turns among them for the guest's receive buffers.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::RecvFlags;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use super::connection::Connection;
use super::packet::{HEADER_SIZE, Header, MAX_PAYLOAD, Op, Ports};
use crate::channel::Channel;
use crate::devices::Ring;
use crate::devices::buffers::Buffers;

/// The most connections that the guest can hold open. With the window, it bounds the VMM's buffers to 256 MiB.
pub(super) const MAX_CONNECTIONS: usize = 1024;
/// The host may open this many more, so that a guest cannot lock it out.
const HOST_RESERVE: usize = 64;
/// With this many resets waiting for receive buffers, the guest's packets wait too.
pub(super) const MAX_RESETS: usize = 256;
/// How many of the guest's buffers one read fills. Linux offers 4 KiB each, so one system call can empty a socket.
const BATCH: usize = 64;
/// The host's ends of the connections that it dials are numbered from here, clear of the ports that it listens on.
const FIRST_HOST_PORT: u32 = 1 << 30;

/// The epoll tokens that are not connections. A connection's token is its id, which is never used again.
pub(super) const KICK: u64 = 0;
const CONNECTOR: u64 = 1;

const WATCHED: EventSet = EventSet::IN.union(EventSet::READ_HANG_UP).union(EventSet::EDGE_TRIGGERED);

pub(super) struct Muxer {
    epoll: Arc<Epoll>,
    listeners: BTreeMap<u32, Channel>,
    connector: Channel,
    entries: BTreeMap<u64, Entry>,
    /// The connections that the guest still knows.
    ids: BTreeMap<Ports, u64>,
    last_id: u64,
    /// Connections with something for the guest, in the order of their turns.
    turns: VecDeque<u64>,
    resets: VecDeque<Ports>,
}

struct Entry {
    connection: Connection,
    has_turn: bool,
    watches_output: bool,
}

impl Muxer {
    pub(super) fn new(epoll: Arc<Epoll>, listeners: BTreeMap<u32, Channel>, connector: Channel) -> io::Result<Self> {
        epoll.ctl(ControlOperation::Add, connector.0.as_raw_fd(), EpollEvent::new(WATCHED, CONNECTOR))?;
        let (entries, ids, turns, resets) = Default::default();
        Ok(Self { epoll, listeners, connector, entries, ids, last_id: CONNECTOR, turns, resets })
    }

    /// Drops every connection, as a device reset does. Closing a socket takes it out of epoll.
    pub(super) fn clear(&mut self) {
        (self.entries, self.ids, self.turns, self.resets) = Default::default();
    }

    /// Whether a packet from the guest could be answered.
    pub(super) fn has_room(&self) -> bool {
        self.resets.len() < MAX_RESETS
    }

    pub(super) fn has_output(&self) -> bool {
        !self.resets.is_empty() || !self.turns.is_empty()
    }

    #[cfg(test)]
    pub(super) fn is_idle(&self) -> bool {
        self.entries.is_empty() && self.ids.is_empty() && !self.has_output()
    }

    pub(super) fn guest_packet(&mut self, mut packet: Buffers) {
        let Some(header) = Header::read(&mut packet) else { return };
        let refused = match self.ids.get(&header.ports).copied() {
            Some(id) => self.with(id, |connection| connection.receive(&header, packet)) == Some(true),
            None if header.op == Op::Request => self.accept(&header).is_none(),
            None => header.op != Op::Reset,
        };
        if refused {
            self.resets.push_back(header.ports);
        }
    }

    pub(super) fn host_event(&mut self, token: u64, events: EventSet) {
        if token == CONNECTOR {
            return self.dial();
        }
        let closed = events.intersects(EventSet::HANG_UP | EventSet::ERROR);
        let at_end = closed || events.contains(EventSet::READ_HANG_UP);
        self.with(token, |connection| connection.host_event(events.contains(EventSet::IN), at_end, closed));
    }

    /// Gives the next connection its turn. Returns false if the guest has no buffer for it.
    pub(super) fn deliver(&mut self, ring: &mut Ring) -> bool {
        if let Some(&ports) = self.resets.front() {
            let sent = send_control(ring, || Header::reset(ports));
            self.resets.drain(..usize::from(sent));
            return sent;
        }
        let Some(id) = self.turns.pop_front() else { return true };
        let Some(entry) = self.entries.get_mut(&id) else { return true };
        entry.has_turn = false;
        let had_buffer = self.with(id, |connection| match connection.may_send() {
            0 if connection.owes_control() => send_control(ring, || connection.control()),
            0 => true,
            credit => send_data(ring, connection, credit),
        });
        had_buffer.unwrap_or(true)
    }

    fn accept(&mut self, request: &Header) -> Option<()> {
        let listener = self.listeners.get(&request.ports.host).filter(|_| self.entries.len() < MAX_CONNECTIONS)?;
        let (ours, theirs) = UnixStream::pair().ok()?;
        listener.try_send(&request.ports.guest, &[theirs.as_fd()]).ok()?;
        self.insert(Connection::accept(request, ours))
    }

    fn dial(&mut self) {
        loop {
            let (guest, socket) = match self.connector.receive_socket(RecvFlags::DONTWAIT) {
                Ok(request) => request,
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => continue,
                Err(_) => return,
            };
            let numbers = (self.last_id as u32 % FIRST_HOST_PORT..).map(|number| FIRST_HOST_PORT + number);
            let free = numbers.map(|host| Ports { host, guest }).find(|ports| !self.ids.contains_key(ports));
            if let Some(ports) = free.filter(|_| self.entries.len() < MAX_CONNECTIONS + HOST_RESERVE) {
                self.insert(Connection::dial(ports, socket.into()));
            }
        }
    }

    fn insert(&mut self, connection: Connection) -> Option<()> {
        self.last_id += 1;
        let id = self.last_id;
        self.epoll.ctl(ControlOperation::Add, connection.stream.as_raw_fd(), EpollEvent::new(WATCHED, id)).ok()?;
        self.ids.insert(connection.ports, id);
        self.entries.insert(id, Entry { connection, has_turn: false, watches_output: false });
        self.with(id, |_| ())
    }

    /// Lets `change` work on a connection, then brings the tables and epoll in line with its new state.
    fn with<T>(&mut self, id: u64, change: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        let entry = self.entries.get_mut(&id)?;
        let connection = &mut entry.connection;
        let outcome = change(connection);

        if connection.is_forgotten() && self.ids.get(&connection.ports) == Some(&id) {
            self.ids.remove(&connection.ports);
        }
        if connection.is_forgotten() && !connection.has_backlog() {
            if entry.has_turn {
                self.turns.retain(|turn| *turn != id);
            }
            // The dialler may still hold a copy of the descriptor, and then closing ours would not end the watch.
            let _ = self.epoll.ctl(ControlOperation::Delete, connection.stream.as_raw_fd(), EpollEvent::default());
            self.entries.remove(&id);
            return Some(outcome);
        }
        if !entry.has_turn && (connection.owes_control() || connection.may_send() > 0) {
            entry.has_turn = true;
            self.turns.push_back(id);
        }
        // Room to write is watched only while it is needed: it would wake the thread at each of the host's reads.
        if entry.watches_output != connection.has_backlog() {
            entry.watches_output = connection.has_backlog();
            let events = if entry.watches_output { WATCHED | EventSet::OUT } else { WATCHED };
            // Changing a watch that exists allocates nothing, and cannot fail.
            let _ =
                self.epoll.ctl(ControlOperation::Modify, connection.stream.as_raw_fd(), EpollEvent::new(events, id));
        }
        Some(outcome)
    }
}

/// Returns false if the guest has no buffer.
fn send_control(ring: &mut Ring, header: impl FnOnce() -> Header) -> bool {
    let Some(mut buffer) = ring.pop() else { return false };
    let written = if buffer.writable.len() < HEADER_SIZE { 0 } else { buffer.writable.write(&header().to_bytes()) };
    ring.complete(buffer.head, written);
    true
}

/// Fills up to [`BATCH`] of the guest's buffers with one read. Returns false if the guest has no buffer.
fn send_data(ring: &mut Ring, connection: &mut Connection, credit: usize) -> bool {
    let (mut packets, mut room) = (Vec::new(), Buffers::default());
    let batch = if connection.is_busy() { BATCH } else { 1 };
    while packets.len() < batch && room.len() < credit {
        let Some(mut buffer) = ring.pop() else { break };
        let header = buffer.writable.take(HEADER_SIZE);
        let payload = buffer.writable.take(MAX_PAYLOAD.min(credit - room.len()));
        if payload.is_empty() && packets.is_empty() {
            ring.complete(buffer.head, 0);
            return true;
        } else if payload.is_empty() {
            ring.unpop();
            break;
        }
        packets.push((buffer.head, header, payload.len()));
        room.append(payload);
    }
    if packets.is_empty() {
        return false;
    }
    let mut left = connection.fill(room);
    for (head, mut header, capacity) in packets {
        let length = left.min(capacity);
        left -= length;
        if length == 0 {
            ring.unpop();
        } else {
            header.write(&connection.header(Op::Data, length).to_bytes());
            ring.complete(head, HEADER_SIZE + length);
        }
    }
    true
}
