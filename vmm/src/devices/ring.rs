//! One virtqueue in use. Every descriptor chain is bounded and checked here, before a device sees it.

use std::sync::Arc;

use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueT};
use vm_memory::GuestMemory;

use super::buffers::Buffers;
use super::{Memory, Wires};

/// The most descriptors in one chain. The block device tells its driver so, and the other drivers use far fewer.
pub(super) const MAX_SEGMENTS: usize = 256;

pub(crate) struct Ring {
    queue: Queue,
    index: usize,
    memory: Memory,
    wires: Arc<Wires>,
    /// Whether a chain was completed since the guest was last told.
    untold: bool,
}

/// A chain's buffers. Both sides are empty if the chain is malformed, which no device takes for a valid request.
#[derive(Default)]
pub(super) struct Request {
    pub(super) head: u16,
    pub(super) readable: Buffers,
    pub(super) writable: Buffers,
}

impl Ring {
    pub(super) fn new(queue: Queue, index: usize, memory: Memory, wires: Arc<Wires>) -> Self {
        Self { queue, index, memory, wires, untold: false }
    }

    pub(super) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(super) fn memory(&self) -> Memory {
        self.memory
    }

    /// Takes the next chain. If there is none, the guest is asked to kick when it adds one.
    pub(super) fn pop(&mut self) -> Option<Request> {
        let chain = self.queue.pop_descriptor_chain(self.memory).or_else(|| {
            let raced = self.queue.enable_notification(self.memory).ok()?;
            raced.then(|| self.queue.pop_descriptor_chain(self.memory))?
        })?;
        let head = chain.head_index();
        Some(Request { head, ..self.check(chain).unwrap_or_default() })
    }

    fn check(&self, chain: DescriptorChain<Memory>) -> Option<Request> {
        let mut request = Request::default();
        let mut complete = false;
        for descriptor in chain.take(MAX_SEGMENTS) {
            let slice = self.memory.get_slice(descriptor.addr(), descriptor.len() as usize).ok()?;
            match descriptor.is_write_only() {
                true => request.writable.push(slice),
                false if request.writable.is_empty() => request.readable.push(slice),
                false => return None,
            }
            complete = !descriptor.has_next();
        }
        complete.then_some(request)
    }

    /// Gives back the chain that was taken last, unused.
    pub(super) fn unpop(&mut self) {
        self.queue.go_to_previous_position();
    }

    /// Returns a chain to the guest, with the number of bytes that were written to it.
    pub(super) fn complete(&mut self, head: u16, written: usize) {
        // This fails only for a head outside the table, and then the guest is owed nothing.
        self.untold |= self.queue.add_used(self.memory, head, written as u32).is_ok();
    }

    /// Interrupts the guest, if chains were completed and it wants to know.
    pub(super) fn tell(&mut self) {
        if std::mem::take(&mut self.untold) && self.queue.needs_notification(self.memory).unwrap_or(true) {
            // An eventfd that is full is already signalled.
            let _ = self.wires.interrupt.write(1);
        }
    }

    /// Has the event loop come back to this queue after it has served the others.
    pub(super) fn kick(&self) {
        let _ = self.wires.kicks[self.index].write(1);
    }

    /// Serves at most a queue's worth of requests, so that a guest that keeps one queue full cannot hold the thread.
    /// `serve` returns the number of bytes that it wrote.
    pub(super) fn serve(&mut self, mut serve: impl FnMut(Request) -> usize) {
        for _ in 0..self.queue.max_size() {
            let Some(request) = self.pop() else { return self.tell() };
            let head = request.head;
            let written = serve(request);
            self.complete(head, written);
        }
        self.tell();
        self.kick();
    }
}
