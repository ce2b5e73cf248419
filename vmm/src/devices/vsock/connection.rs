//! One vsock connection: the state machine between the guest's packets and a unix socket on the host.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::net::{SendFlags, send};

use super::packet::{CLOSED, Header, NO_RECEIVE, NO_SEND, Op, Ports};
use crate::devices::buffers::Buffers;

/// How many bytes the guest may send ahead of the host's reader: the size of Linux's own vsock buffer. Memory is used
/// only while that reader is behind.
pub(super) const WINDOW: u32 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The host has dialled, and the guest has not answered.
    Dialling,
    Open,
    /// The guest knows the connection no more. It lives on until the host has read the backlog.
    Forgotten,
}

pub(super) struct Connection {
    pub(super) ports: Ports,
    pub(super) stream: UnixStream,
    state: State,
    /// A control packet that the guest is to get before any data.
    owed: Option<Op>,

    // From the guest to the host.
    backlog: VecDeque<u8>,
    forwarded: u32,
    forwarded_told: u32,
    guest_shut: u32,

    // From the host to the guest.
    sent: u32,
    guest_buffer: u32,
    guest_forwarded: u32,
    host_shut: u32,
    host_shut_told: u32,
    /// The socket is watched edge-triggered, so these hold until a read shows otherwise.
    readable: bool,
    at_end: bool,
    busy: bool,
}

impl Connection {
    /// A connection that the host asks for.
    pub(super) fn dial(ports: Ports, stream: UnixStream) -> Self {
        Self {
            ports,
            stream,
            state: State::Dialling,
            owed: Some(Op::Request),
            backlog: VecDeque::new(),
            forwarded: 0,
            forwarded_told: 0,
            guest_shut: 0,
            sent: 0,
            guest_buffer: 0,
            guest_forwarded: 0,
            host_shut: 0,
            host_shut_told: 0,
            readable: false,
            at_end: false,
            busy: false,
        }
    }

    /// A connection that the guest has asked for.
    pub(super) fn accept(request: &Header, stream: UnixStream) -> Self {
        let owed = Some(Op::Response);
        Self { state: State::Open, owed, guest_buffer: request.buffer, ..Self::dial(request.ports, stream) }
    }

    /// Takes a packet from the guest. Returns whether the guest must be answered with a reset.
    #[must_use]
    pub(super) fn receive(&mut self, header: &Header, mut packet: Buffers) -> bool {
        (self.guest_buffer, self.guest_forwarded) = (header.buffer, header.forwarded);
        let goes_on = match (self.state, header.op) {
            (State::Dialling, Op::Response) if self.owed.is_none() => {
                self.state = State::Open;
                // This is the byte that `Connector::connect` waits for.
                send(&self.stream, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_ok()
            }
            (State::Open, Op::Data) => self.forward(packet.take(header.length as usize)),
            (State::Open, Op::Shutdown) => {
                self.guest_shut |= header.flags & CLOSED;
                if self.guest_shut & NO_RECEIVE != 0 {
                    let _ = self.stream.shutdown(Shutdown::Read);
                }
                self.flush();
                self.guest_shut != CLOSED
            }
            (State::Open, Op::CreditUpdate) => true,
            (State::Open, Op::CreditRequest) => {
                self.owed.get_or_insert(Op::CreditUpdate);
                true
            }
            _ => false,
        };
        if !goes_on {
            self.forget();
        }
        !goes_on && header.op != Op::Reset
    }

    /// Ends the connection towards the guest. What the guest sent before still reaches the host.
    pub(super) fn forget(&mut self) {
        self.state = State::Forgotten;
    }

    /// Returns false if the guest broke its credit or its own half-close.
    fn forward(&mut self, mut data: Buffers) -> bool {
        if self.guest_shut & NO_SEND != 0 || self.backlog.len() + data.len() > WINDOW as usize {
            return false;
        }
        if self.backlog.is_empty() && !data.is_empty() {
            let sent = data.drain_to_socket(&self.stream);
            self.account(sent);
        }
        if self.host_shut & NO_RECEIVE == 0 {
            let waiting = self.backlog.len();
            self.backlog.resize(waiting + data.len(), 0);
            let (front, back) = self.backlog.as_mut_slices();
            let split = waiting.min(front.len());
            data.read(&mut front[split..]);
            data.read(&mut back[waiting - split..]);
        }
        true
    }

    fn flush(&mut self) {
        while !self.backlog.is_empty() {
            let sent = send(&self.stream, self.backlog.as_slices().0, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            match self.account(sent.map_err(Into::into)) {
                0 if !self.backlog.is_empty() => return,
                count => drop(self.backlog.drain(..count)),
            }
        }
        self.backlog = VecDeque::new();
        if self.guest_shut & NO_SEND != 0 {
            let _ = self.stream.shutdown(Shutdown::Write);
        }
    }

    /// Notes the outcome of a write to the host, and returns how many bytes it took.
    fn account(&mut self, sent: io::Result<usize>) -> usize {
        if sent.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
            self.host_shut |= NO_RECEIVE;
            self.backlog.clear();
        }
        let count = sent.unwrap_or(0);
        self.forwarded = self.forwarded.wrapping_add(count as u32);
        // Linux sends no further ahead than its own buffer is long. Half of that is left when it hears of new credit.
        if self.forwarded.wrapping_sub(self.forwarded_told) > WINDOW.min(self.guest_buffer).saturating_sub(1) / 2 {
            self.owed.get_or_insert(Op::CreditUpdate);
        }
        count
    }

    /// Takes what epoll says of the host's socket.
    pub(super) fn host_event(&mut self, readable: bool, at_end: bool, closed: bool) {
        self.readable |= readable || at_end;
        self.at_end |= at_end;
        if !self.backlog.is_empty() {
            self.flush();
        }
        if closed && self.state == State::Dialling {
            self.forget();
        } else if closed {
            self.host_shut |= NO_RECEIVE;
        }
    }

    fn credit(&self) -> usize {
        self.guest_buffer.saturating_sub(self.sent.wrapping_sub(self.guest_forwarded)) as usize
    }

    /// How many bytes may be read for the guest now.
    pub(super) fn may_send(&self) -> usize {
        let flows = self.state == State::Open && self.guest_shut & NO_RECEIVE == 0 && self.host_shut & NO_SEND == 0;
        if flows && self.readable && self.owed.is_none() { self.credit() } else { 0 }
    }

    /// Reads from the host straight into the guest's buffers, and returns how many bytes came.
    pub(super) fn fill(&mut self, mut room: Buffers) -> usize {
        let count = match room.fill_from_socket(&self.stream) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            Ok(0) | Err(_) => {
                self.host_shut |= NO_SEND;
                0
            }
            Ok(count) => count,
        };
        // A short read has emptied the socket, so there is no need to ask again, but for its end.
        self.busy = room.is_empty();
        self.readable = self.busy || count > 0 && self.at_end;
        self.sent = self.sent.wrapping_add(count as u32);
        count
    }

    /// Whether the last read filled all the room that it had, so that the next one is worth more.
    pub(super) fn is_busy(&self) -> bool {
        self.busy
    }

    pub(super) fn owes_control(&self) -> bool {
        self.state != State::Forgotten && (self.owed.is_some() || self.host_shut != self.host_shut_told)
    }

    /// The control packet that [`Self::owes_control`] promised.
    pub(super) fn control(&mut self) -> Header {
        if let Some(op) = self.owed.take() {
            return self.header(op, 0);
        }
        self.host_shut_told = self.host_shut;
        if self.host_shut == CLOSED {
            self.forget();
        }
        Header { flags: self.host_shut, ..self.header(Op::Shutdown, 0) }
    }

    pub(super) fn header(&mut self, op: Op, length: usize) -> Header {
        self.forwarded_told = self.forwarded;
        Header { ports: self.ports, op, length: length as u32, flags: 0, buffer: WINDOW, forwarded: self.forwarded }
    }

    pub(super) fn is_forgotten(&self) -> bool {
        self.state == State::Forgotten
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }
}
