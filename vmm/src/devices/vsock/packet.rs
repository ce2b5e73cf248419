//! The header of a vsock packet.

use crate::devices::buffers::Buffers;

pub(super) const HEADER_SIZE: usize = 44;
/// The most that Linux puts in one packet.
pub(super) const MAX_PAYLOAD: usize = 64 << 10;

/// The host's end is unix sockets of this VM alone, so every guest can have the same address.
pub(super) const GUEST_CID: u64 = 3;
const HOST_CID: u64 = 2;
const STREAM: u16 = 1;

/// Flags of [`Op::Shutdown`]: what the sender will do no more.
pub(super) const NO_RECEIVE: u32 = 1;
pub(super) const NO_SEND: u32 = 2;
pub(super) const CLOSED: u32 = NO_RECEIVE | NO_SEND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    /// Also stands for any packet that is not a stream between this guest and the host.
    Invalid,
    Request,
    Response,
    Reset,
    Shutdown,
    Data,
    CreditUpdate,
    CreditRequest,
}

/// What names a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ports {
    pub(super) host: u32,
    pub(super) guest: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) ports: Ports,
    pub(super) op: Op,
    pub(super) length: u32,
    pub(super) flags: u32,
    /// How many bytes the sender can hold.
    pub(super) buffer: u32,
    /// How many bytes the sender has passed on so far, modulo 2^32.
    pub(super) forwarded: u32,
}

impl Header {
    pub(super) fn reset(ports: Ports) -> Self {
        Self { ports, op: Op::Reset, length: 0, flags: 0, buffer: 0, forwarded: 0 }
    }

    /// Takes a header from the front of a packet that the guest sent.
    pub(super) fn read(packet: &mut Buffers) -> Option<Self> {
        let mut bytes = [0; HEADER_SIZE];
        if !packet.read(&mut bytes) {
            return None;
        }
        let field =
            |at: usize, size: usize| bytes[at..at + size].iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let word = |at| field(at, 4) as u32;
        let length = word(24);
        let sound = (field(0, 8), field(8, 8), field(28, 2)) == (GUEST_CID, HOST_CID, STREAM.into())
            && length as usize <= packet.len().min(MAX_PAYLOAD);
        let op = match field(30, 2) {
            _ if !sound => Op::Invalid,
            1 => Op::Request,
            2 => Op::Response,
            3 => Op::Reset,
            4 => Op::Shutdown,
            5 => Op::Data,
            6 => Op::CreditUpdate,
            7 => Op::CreditRequest,
            _ => Op::Invalid,
        };
        let ports = Ports { guest: word(16), host: word(20) };
        Some(Self { ports, op, length, flags: word(32), buffer: word(36), forwarded: word(40) })
    }

    /// The header as the guest is to receive it.
    pub(super) fn to_bytes(self) -> [u8; HEADER_SIZE] {
        let type_and_op = u32::from(STREAM) | (self.op as u32) << 16;
        let Self { ports, length, flags, buffer, forwarded, .. } = self;
        let (from, to) = (HOST_CID as u32, GUEST_CID as u32);
        let words = [from, 0, to, 0, ports.host, ports.guest, length, type_and_op, flags, buffer, forwarded];
        std::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4])
    }
}
