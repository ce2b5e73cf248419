//! Serves the shares on `/dev/fuse`, for a guest that runs on the host's kernel.
//!
//! virtiofsd reads and writes only through a virtqueue. So this keeps a private one, whose single
//! chain is a buffer for the request and one for the reply.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::desc::split::Descriptor;
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use virtiofsd::fuse::{InHeader, Opcode, OutHeader, ReadIn};
use vm_memory::{Bytes, GuestAddress};

use super::protocol::{Fuse, MAX_MESSAGE};
use super::ring::{Memory, answer_chain, report_pending_events};
use super::{ShareEvent, Tree};

// Where each part is in the queue's memory.
const DESCRIPTORS: GuestAddress = GuestAddress(0);
const AVAILABLE: GuestAddress = GuestAddress(64);
const REQUEST: GuestAddress = GuestAddress(4096);
const REPLY: GuestAddress = GuestAddress(REQUEST.0 + MAX_MESSAGE as u64);
const MEMORY_LEN: usize = REPLY.0 as usize + MAX_MESSAGE;

/// Serves `tree` until the last of its mounts is gone.
pub(super) fn run(device: File, tree: Tree, mut report: impl FnMut(ShareEvent)) -> io::Result<()> {
    let tree = Mutex::new(tree);
    let fuse = Fuse(&tree);
    let mut queue = PrivateQueue::new().map_err(io::Error::other)?;
    let mut buffer = vec![0; MAX_MESSAGE];
    loop {
        let request_len = match rustix::io::read(&device, &mut buffer[..]) {
            Ok(len) => len,
            Err(rustix::io::Errno::NODEV | rustix::io::Errno::CONNABORTED) => return Ok(()),
            Err(rustix::io::Errno::INTR | rustix::io::Errno::NOENT) => continue,
            Err(error) => return Err(error.into()),
        };
        let reply = queue
            .answer(fuse, &mut buffer, request_len)
            .map_err(io::Error::other)?;
        report_pending_events(fuse, &mut report);
        if !reply.is_empty() {
            // This fails if the caller has been killed meanwhile, and then nobody waits for it.
            let _ = rustix::io::write(&device, reply);
        }
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

struct PrivateQueue {
    memory: Memory,
    queue: Queue,
}

impl PrivateQueue {
    fn new() -> Result<Self, Failure> {
        let memory = Memory::from_ranges(&[(GuestAddress(0), MEMORY_LEN)])?;
        // The ring's flags, its count of chains, and the head of the one chain.
        memory.write_obj([0u16, 1, 0], AVAILABLE)?;

        let mut queue = Queue::new(2)?;
        queue.try_set_desc_table_address(DESCRIPTORS)?;
        queue.try_set_avail_ring_address(AVAILABLE)?;
        queue.set_ready(true);
        Ok(Self { memory, queue })
    }

    /// virtiofsd fills all the room that a READ has, so that must be just what was asked for.
    fn room_for_reply(&self) -> Result<u32, Failure> {
        let header: InHeader = self.memory.read_obj(REQUEST)?;
        if header.opcode != Opcode::Read as u32 {
            return Ok(MAX_MESSAGE as u32);
        }
        let body = GuestAddress(REQUEST.0 + size_of::<InHeader>() as u64);
        let read: ReadIn = self.memory.read_obj(body)?;
        Ok(read.size.saturating_add(size_of::<OutHeader>() as u32))
    }

    /// Answers the request at the start of `buffer`, and returns the reply, which takes its place.
    fn answer<'a>(
        &mut self,
        fuse: Fuse<'_>,
        buffer: &'a mut [u8],
        request_len: usize,
    ) -> Result<&'a [u8], Failure> {
        let memory = &self.memory;
        memory.write_slice(&buffer[..request_len], REQUEST)?;
        let request = Descriptor::new(REQUEST.0, request_len as u32, VRING_DESC_F_NEXT as u16, 1);
        let reply = Descriptor::new(
            REPLY.0,
            self.room_for_reply()?,
            VRING_DESC_F_WRITE as u16,
            0,
        );
        let second = GuestAddress(DESCRIPTORS.0 + size_of::<Descriptor>() as u64);
        memory.write_obj(request, DESCRIPTORS)?;
        memory.write_obj(reply, second)?;

        self.queue.set_next_avail(0);
        let chain = self.queue.iter(memory)?.next().ok_or("no chain")?;
        // The host's own kernel wrote the request, so one that has no answer is a fault here.
        let reply_len = answer_chain(memory, chain, fuse).ok_or("a request has no answer")?;
        memory.read_slice(&mut buffer[..reply_len], REPLY)?;
        Ok(&buffer[..reply_len])
    }
}
