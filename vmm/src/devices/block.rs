//! The block device (virtio 1.2, section 5.2), on a raw image.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::sync::Arc;

use event_manager::{EventOps, Events, MutEventSubscriber};
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_RO, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_S_IOERR, VIRTIO_BLK_S_OK,
    VIRTIO_BLK_S_UNSUPP, VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::buffers::Buffers;
use super::ring::{MAX_SEGMENTS, Request};
use super::{Device, Driven, Ring, Wires};

const SECTOR: u64 = 512;

pub(crate) struct Block {
    disk: Disk,
    wires: Arc<Wires>,
    ring: Option<Ring>,
}

struct Disk {
    image: File,
    size: u64,
    writable: bool,
}

impl Block {
    pub(crate) fn new(mut image: File, writable: bool, wires: Arc<Wires>) -> io::Result<Self> {
        let size = image.seek(SeekFrom::End(0))? / SECTOR * SECTOR;
        Ok(Self { disk: Disk { image, size, writable }, wires, ring: None })
    }

    pub(super) fn serve(&mut self) {
        if let Some(ring) = &mut self.ring {
            ring.serve(|request| self.disk.answer(request));
        }
    }
}

impl Disk {
    fn answer(&self, Request { mut readable, mut writable, .. }: Request) -> usize {
        let (mut kind, mut sector) = ([0; 4], [0; 8]);
        let whole = readable.read(&mut kind) && readable.read(&mut [0; 4]) && readable.read(&mut sector);
        // The last writable byte is for the status.
        let Some(room) = writable.len().checked_sub(1).filter(|_| whole) else { return 0 };
        let data = writable.take(room);
        let sector = u64::from_le_bytes(sector);
        let outcome = match u32::from_le_bytes(kind) {
            VIRTIO_BLK_T_IN => self.transfer(sector, data, |data, at| data.fill_from_file(&self.image, at)),
            VIRTIO_BLK_T_OUT if self.writable => {
                self.transfer(sector, readable, |data, at| data.drain_to_file(&self.image, at)).map(|_| 0)
            }
            VIRTIO_BLK_T_OUT => None,
            VIRTIO_BLK_T_FLUSH => self.image.sync_data().ok().map(|()| 0),
            _ => return writable.write(&[VIRTIO_BLK_S_UNSUPP as u8]),
        };
        let status = if outcome.is_some() { VIRTIO_BLK_S_OK } else { VIRTIO_BLK_S_IOERR };
        outcome.unwrap_or(0) + writable.write(&[status as u8])
    }

    /// Moves all of `data`, if it lies within the disk: a guest cannot make the image grow.
    fn transfer(
        &self,
        sector: u64,
        mut data: Buffers,
        step: impl Fn(&mut Buffers, i64) -> io::Result<usize>,
    ) -> Option<usize> {
        let length = data.len();
        let end = sector.checked_mul(SECTOR)?.checked_add(length as u64).filter(|end| *end <= self.size)?;
        while !data.is_empty() {
            let at = end - data.len() as u64;
            step(&mut data, at as i64).ok().filter(|moved| *moved > 0)?;
        }
        Some(length)
    }
}

impl Device for Block {
    const ID: u32 = VIRTIO_ID_BLOCK;
    const QUEUES: usize = 1;
    const QUEUE_SIZE: u16 = 256;

    fn features(&self) -> u64 {
        1 << VIRTIO_BLK_F_SEG_MAX | 1 << if self.disk.writable { VIRTIO_BLK_F_FLUSH } else { VIRTIO_BLK_F_RO }
    }

    fn config(&self) -> Vec<u8> {
        // A request's header and its status take a segment each.
        let data_segments = MAX_SEGMENTS as u32 - 2;
        [&(self.disk.size / SECTOR).to_le_bytes()[..], &[0; 4], &data_segments.to_le_bytes()].concat()
    }
}

impl Driven for Block {
    fn activate(&mut self, _: u64, mut rings: Vec<Ring>) -> io::Result<()> {
        self.ring = rings.pop();
        Ok(())
    }

    fn reset(&mut self) {
        self.ring = None;
    }
}

impl MutEventSubscriber for Block {
    fn init(&mut self, ops: &mut EventOps) {
        self.wires.subscribe(ops);
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        self.serve();
    }
}
