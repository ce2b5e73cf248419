//! A virtio driver for tests and fuzzing: it programs the real transport and fills the rings by hand, with no VM.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::fs::{MemfdFlags, memfd_create};
use virtio_bindings::virtio_mmio::*;
use vm_memory::{ByteValued, Bytes, FileOffset, GuestAddress, GuestMemoryMmap};

use super::{Device, Memory, Transport, Wires};
use crate::lock;

pub(super) const NEXT: u16 = 1;
pub(super) const WRITE: u16 = 2;
pub(super) const MEMORY_SIZE: u64 = 64 << 20;

/// Each queue has this much for its descriptor table and its two rings, from address zero.
pub(super) const QUEUE_SPACE: u64 = 0x8000;
const AVAILABLE: u64 = 0x4000;
const USED: u64 = 0x5000;
/// Each descriptor has a buffer of its own, of this size.
const SLOT: u64 = 68 << 10;

thread_local! {
    static MEMORY: Memory = {
        let file = File::from(memfd_create("mock-ram", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(MEMORY_SIZE).unwrap();
        let region = (GuestAddress(0), MEMORY_SIZE as usize, Some(FileOffset::new(file, 0)));
        Box::leak(Box::new(GuestMemoryMmap::from_ranges_with_files([region]).unwrap()))
    };
}

pub(super) enum Part<'a> {
    Readable(&'a [u8]),
    Writable(u32),
}

pub(super) struct Driver<D> {
    device: Arc<Mutex<D>>,
    pub(super) transport: Transport,
    pub(super) memory: Memory,
    /// For each queue: the chains offered, the chains taken back, and the descriptors used.
    counts: [[u16; 3]; 3],
}

impl<D: Device + 'static> Driver<D> {
    /// A device that has been taken as far as FEATURES_OK, with its queues set up. One driver to a thread at a time.
    pub(super) fn prepared(create: impl FnOnce(Arc<Wires>) -> io::Result<D>) -> Self {
        let (memory, wires) = (MEMORY.with(|memory| *memory), Wires::new(D::QUEUES).unwrap());
        memory.write_slice(&vec![0; 3 * QUEUE_SPACE as usize], GuestAddress(0)).unwrap();
        let device = Arc::new(Mutex::new(create(wires.clone()).unwrap()));
        let transport = Transport::new(device.clone(), memory, wires);
        let mut driver = Self { device, transport, memory, counts: Default::default() };
        driver.set(&[(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1), (VIRTIO_MMIO_DRIVER_FEATURES, 1), (VIRTIO_MMIO_STATUS, 11)]);
        for queue in 0..D::QUEUES as u32 {
            let base = queue * QUEUE_SPACE as u32;
            driver.set(&[
                (VIRTIO_MMIO_QUEUE_SEL, queue),
                (VIRTIO_MMIO_QUEUE_DESC_LOW, base),
                (VIRTIO_MMIO_QUEUE_AVAIL_LOW, base + AVAILABLE as u32),
                (VIRTIO_MMIO_QUEUE_USED_LOW, base + USED as u32),
                (VIRTIO_MMIO_QUEUE_READY, 1),
            ]);
        }
        driver
    }

    pub(super) fn started(create: impl FnOnce(Arc<Wires>) -> io::Result<D>) -> Self {
        let mut driver = Self::prepared(create);
        driver.set(&[(VIRTIO_MMIO_STATUS, 15)]);
        driver
    }

    pub(super) fn device(&self) -> MutexGuard<'_, D> {
        lock(&self.device)
    }

    pub(super) fn set(&mut self, registers: &[(u32, u32)]) {
        for &(register, value) in registers {
            self.transport.write(register.into(), &value.to_le_bytes());
        }
    }

    pub(super) fn offer(&mut self, queue: usize, parts: &[Part]) {
        let head = self.counts[queue][2] % D::QUEUE_SIZE;
        for (position, part) in parts.iter().enumerate() {
            let index = self.counts[queue][2] % D::QUEUE_SIZE;
            self.counts[queue][2] = index + 1;
            let address = Self::slot(queue, index);
            let (length, direction) = match *part {
                Part::Readable(bytes) => (self.memory.write(bytes, GuestAddress(address)).unwrap() as u32, 0),
                Part::Writable(length) => (length, WRITE),
            };
            let flags = if position + 1 < parts.len() { direction | NEXT } else { direction };
            self.describe(queue, index, (address, length, flags, (index + 1) % D::QUEUE_SIZE));
        }
        self.publish(queue, head);
    }

    /// Writes a descriptor: its address, length, flags and successor.
    pub(super) fn describe(&self, queue: usize, index: u16, (address, length, flags, next): (u64, u32, u16, u16)) {
        let fields = u64::from(length) | u64::from(flags) << 32 | u64::from(next) << 48;
        self.put(queue, 16 * u64::from(index), [address, fields]);
    }

    pub(super) fn publish(&mut self, queue: usize, head: u16) {
        let offered = self.counts[queue][0];
        self.counts[queue][0] = offered.wrapping_add(1);
        self.put(queue, AVAILABLE + 4 + 2 * u64::from(offered % D::QUEUE_SIZE), head);
        self.put(queue, AVAILABLE + 2, self.counts[queue][0]);
    }

    fn put(&self, queue: usize, offset: u64, value: impl ByteValued) {
        self.memory.write_obj(value, GuestAddress(queue as u64 * QUEUE_SPACE + offset)).unwrap();
    }

    fn slot(queue: usize, index: u16) -> u64 {
        (1 << 20) + (queue as u64 * 256 + u64::from(index)) * SLOT
    }
}

#[cfg(test)]
impl<D: Device + 'static> Driver<D> {
    pub(super) fn get(&self, register: u32) -> u32 {
        let mut word = [0; 4];
        self.transport.read(register.into(), &mut word);
        u32::from_le_bytes(word)
    }

    /// Puts a new device in this one's place, as a snapshot and a restore do.
    pub(super) fn restore(&mut self, create: impl FnOnce(Arc<Wires>) -> io::Result<D>) {
        let (saved, wires) = (self.transport.save().unwrap(), Wires::new(D::QUEUES).unwrap());
        self.device = Arc::new(Mutex::new(create(wires.clone()).unwrap()));
        self.transport = Transport::new(self.device.clone(), self.memory, wires);
        self.transport.restore(&saved);
        assert_eq!(self.transport.save(), Ok(saved));
    }

    /// The next chain that the device has completed: the length that it reported, and each writable buffer.
    pub(super) fn completed(&mut self, queue: usize) -> Option<(usize, Vec<u8>)> {
        let at = |offset| GuestAddress(queue as u64 * QUEUE_SPACE + offset);
        let taken = self.counts[queue][1];
        if self.memory.read_obj::<u16>(at(USED + 2)).unwrap() == taken {
            return None;
        }
        self.counts[queue][1] = taken.wrapping_add(1);
        let [head, length] =
            self.memory.read_obj::<[u32; 2]>(at(USED + 4 + 8 * u64::from(taken % D::QUEUE_SIZE))).unwrap();
        let (mut bytes, mut index) = (Vec::new(), u64::from(head));
        for _ in 0..D::QUEUE_SIZE {
            let [address, fields] = self.memory.read_obj::<[u64; 2]>(at(16 * index)).unwrap();
            let (mut buffer, flags) = (vec![0; (fields as u32).min(SLOT as u32) as usize], (fields >> 32) as u16);
            if flags & WRITE != 0 && self.memory.read_slice(&mut buffer, GuestAddress(address)).is_ok() {
                bytes.extend(buffer);
            }
            if flags & NEXT == 0 {
                break;
            }
            index = fields >> 48;
        }
        Some((length as usize, bytes))
    }
}
