//! Turns arbitrary bytes into a hostile driver. Property tests and the fuzzer both call these, and look for a panic,
//! a hang or runaway memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::RecvFlags;
use vm_memory::{Bytes, GuestAddress};

use super::mock::{Driver, MEMORY_SIZE, Part, QUEUE_SPACE};
use super::{Balloon, Block, Device, Entropy, Vsock};
use crate::channel::Channel;

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn bytes(&mut self, count: usize) -> &[u8] {
        let (front, rest) = self.0.split_at(count.min(self.0.len()));
        self.0 = rest;
        front
    }

    fn number(&mut self, bytes: usize) -> u64 {
        self.bytes(bytes).iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    }

    /// Mostly small, sometimes near the end of memory or of the type.
    fn edgy(&mut self) -> u64 {
        match self.number(1) % 8 {
            0 => u64::MAX - self.number(1),
            1 => MEMORY_SIZE - self.number(2),
            2 => self.number(8),
            3 | 4 => self.number(2),
            _ => self.number(1),
        }
    }

    /// One move that any driver could make.
    fn meddle<D: Device + 'static>(&mut self, driver: &mut Driver<D>) {
        let queue = self.number(1) as usize % D::QUEUES;
        let index = self.number(1) as u16 % D::QUEUE_SIZE;
        match self.number(1) % 8 {
            0 => driver.transport.write(self.number(1) & !3, &(self.edgy() as u32).to_le_bytes()),
            1 => driver.transport.read(self.number(2) % 4096, &mut vec![0; self.number(1) as usize % 9]),
            2 => {
                let address = GuestAddress(self.number(3) % (3 * QUEUE_SPACE));
                let _ = driver.memory.write(self.bytes(4), address);
            }
            3 | 4 => {
                let descriptor = (self.edgy(), self.edgy() as u32, self.number(1) as u16 % 8, self.edgy() as u16);
                driver.describe(queue, index, descriptor);
            }
            5 => driver.publish(queue, self.edgy() as u16),
            _ => {
                let header = [self.number(1) % 8, self.edgy()].map(u64::to_le_bytes).concat();
                let data = vec![1; self.number(1) as usize * 8];
                driver.offer(
                    queue,
                    &[Part::Readable(&header), Part::Readable(&data), Part::Writable(self.edgy() as u32)],
                );
            }
        }
    }
}

/// Drives the transport, and the block, entropy and balloon devices.
pub fn queues(script: &[u8]) {
    const DISK_SIZE: u64 = 1 << 16;
    let image = File::from(memfd_create("disk", MemfdFlags::CLOEXEC).unwrap());
    image.set_len(DISK_SIZE).unwrap();
    let mut block = Driver::started(|wires| Block::new(image.try_clone()?, true, wires));
    let mut moves = Script(script);
    while !moves.0.is_empty() {
        moves.meddle(&mut block);
        block.device().serve();
    }
    assert_eq!(image.metadata().unwrap().len(), DISK_SIZE);

    let mut entropy = Driver::started(|wires| Ok(Entropy::new(wires)));
    let mut moves = Script(script);
    while !moves.0.is_empty() {
        moves.meddle(&mut entropy);
        entropy.device().serve();
    }

    let mut balloon = Driver::started(|wires| Ok(Balloon::new(wires)));
    let mut moves = Script(script);
    while !moves.0.is_empty() {
        moves.meddle(&mut balloon);
        balloon.device().serve();
    }
}

/// Drives the vsock device from both sides.
pub fn vsock(script: &[u8]) {
    let ((listener, far_listener), (connector, far_connector)) = (Channel::pair().unwrap(), Channel::pair().unwrap());
    let mut driver = Driver::started(|wires| Vsock::new(BTreeMap::from([(0, far_listener)]), far_connector, wires));
    let (mut moves, mut streams) = (Script(script), Vec::<UnixStream>::new());
    while !moves.0.is_empty() {
        let chosen = moves.number(1) as usize % streams.len().max(1);
        match (moves.number(1) % 16, streams.get_mut(chosen)) {
            (0, _) => moves.meddle(&mut driver),
            (1..=3, _) => driver.offer(0, &[Part::Writable(moves.edgy() as u32 % 8192)]),
            (4, _) => {
                let (ours, theirs) = UnixStream::pair().unwrap();
                let _ = connector.try_send(&(moves.number(1) % 4), &[theirs.as_fd()]);
                streams.push(nonblocking(ours));
            }
            (5, Some(stream)) => drop(stream.write(&vec![7; moves.number(2) as usize])),
            (6, Some(stream)) => drop(stream.read(&mut vec![0; moves.number(2) as usize])),
            (7, Some(stream)) => drop(stream.shutdown(std::net::Shutdown::Write)),
            (8, Some(_)) => drop(streams.swap_remove(chosen)),
            _ => {
                let host = [0, 0, 1, (1 << 30) + moves.number(1) % 8][moves.number(1) as usize % 4];
                let (guest, op, length) = (moves.number(1) % 4, moves.number(1) % 9, moves.edgy() % (66 << 10));
                let words = [3, 0, 2, 0, guest, host, length, 1 | op << 16, moves.edgy(), moves.edgy(), moves.edgy()];
                let header = words.map(|word| (word as u32).to_le_bytes()).concat();
                driver.offer(1, &[Part::Readable(&header), Part::Readable(&vec![9; length as usize])]);
            }
        }
        driver.device().poll();
        streams.extend(listener.receive_socket(RecvFlags::DONTWAIT).map(|(_, socket)| nonblocking(socket.into())));
        streams.truncate(64);
    }
}

/// One thread plays both sides, so neither may wait for the other.
fn nonblocking(stream: UnixStream) -> UnixStream {
    stream.set_nonblocking(true).unwrap();
    stream
}
