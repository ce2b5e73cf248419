//! One of the device's virtqueues, as the share server works on it.

use std::fs::File;
use std::io;
use std::ops::Range;

use vhost_user_backend::bitmap::BitmapMmapRegion;
use virtio_queue::desc::split::Descriptor;
use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueT};
use virtiofsd::descriptor_utils::{Reader, Writer};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::ShareEvent;
use super::protocol::Fuse;
use super::window::Window;

const QUEUE_SIZE: u16 = 1024;
const DESCRIPTOR_SIZE: u64 = size_of::<Descriptor>() as u64;

/// Guest memory, in the type that virtiofsd's readers and writers take.
pub(super) type Memory = GuestMemoryMmap<BitmapMmapRegion>;

/// A queue and its two eventfds, which the front end fills in one message at a time.
pub(super) struct Ring {
    pub queue: Queue,
    /// Signalled when the guest adds a request. It is held only to keep it in the epoll set.
    pub kick: Option<File>,
    /// Interrupts the guest.
    pub call: Option<File>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            queue: Queue::new(QUEUE_SIZE).map_err(io::Error::other)?,
            kick: None,
            call: None,
        })
    }

    /// Answers one request, and returns whether there was one. A ring that the guest has corrupted
    /// is served no more.
    pub fn serve_one(
        &mut self,
        memory: &Memory,
        window: &mut Window,
        fuse: Fuse<'_>,
        report: &mut impl FnMut(ShareEvent),
    ) -> bool {
        if !self.queue.ready() {
            return false;
        }
        match self.try_serve_one(memory, window, fuse, report) {
            Ok(had_request) => had_request,
            Err(_) => {
                self.queue.set_ready(false);
                fuse.tree().events.malformed("a corrupt ring");
                report_pending_events(fuse, report);
                false
            }
        }
    }

    fn try_serve_one(
        &mut self,
        memory: &Memory,
        window: &mut Window,
        fuse: Fuse<'_>,
        report: &mut impl FnMut(ShareEvent),
    ) -> Result<bool, virtio_queue::Error> {
        let Some(chain) = self.queue.iter(memory)?.next() else {
            return Ok(false);
        };
        let head = chain.head_index();
        if self.reveal(&chain, window).is_err() {
            // The VMM has gone, and the guest with it.
            return Ok(false);
        }
        let reply_len = answer_chain(memory, chain, fuse);
        if reply_len.is_none() {
            fuse.tree()
                .events
                .malformed("a request that cannot be decoded or answered");
        }

        // The host hears of a refusal before the guest does, so a command's events have all been
        // reported by the time that it ends.
        report_pending_events(fuse, report);
        self.queue
            .add_used(memory, head, reply_len.unwrap_or(0) as u32)?;
        Ok(true)
    }

    /// The addresses of the descriptors, the available ring and the used ring.
    pub fn parts(&self) -> [Range<u64>; 3] {
        let entries = u64::from(self.queue.size());
        [
            span(self.queue.desc_table(), DESCRIPTOR_SIZE * entries),
            span(self.queue.avail_ring(), 6 + 2 * entries),
            span(self.queue.used_ring(), 6 + 8 * entries),
        ]
    }

    /// Makes sure that this process sees all of a chain. A guest that changes the chain meanwhile
    /// only spoils its own request.
    fn reveal(&self, chain: &DescriptorChain<&Memory>, window: &mut Window) -> io::Result<()> {
        if window.is_whole() {
            return Ok(());
        }
        let buffer = |descriptor: Descriptor| span(descriptor.addr().0, descriptor.len().into());

        // The chain cannot be followed until its table is seen. Linux names that in the head.
        let head = self.queue.desc_table() + DESCRIPTOR_SIZE * u64::from(chain.head_index());
        if let Ok(head) = chain.memory().read_obj::<Descriptor>(GuestAddress(head))
            && head.refers_to_indirect_table()
        {
            window.reveal([buffer(head)])?;
        }
        window.reveal(chain.clone().take(QUEUE_SIZE.into()).map(buffer))
    }

    /// Asks the guest to kick when it adds a request, and returns whether one has come meanwhile.
    pub fn ask_for_kick(&mut self, memory: &Memory) -> bool {
        self.queue.ready() && self.queue.enable_notification(memory).unwrap_or(false)
    }

    /// Interrupts the guest, if it wants to know of what has been answered.
    pub fn notify(&mut self, memory: &Memory) {
        if self.queue.needs_notification(memory).unwrap_or(true)
            && let Some(call) = &self.call
        {
            // This fails only if the counter is full, and then an interrupt is due anyway.
            let _ = rustix::io::write(call, &1u64.to_ne_bytes());
        }
    }
}

fn span(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length)
}

/// Returns the length of the reply, or `None` if the chain or the request in it is malformed.
pub(super) fn answer_chain(
    memory: &Memory,
    chain: DescriptorChain<&Memory>,
    fuse: Fuse<'_>,
) -> Option<usize> {
    let request = Reader::new(memory, chain.clone()).ok()?;
    let reply = Writer::new(memory, chain).ok()?;
    fuse.answer(request, reply)
}

pub(super) fn report_pending_events(fuse: Fuse<'_>, report: &mut impl FnMut(ShareEvent)) {
    let events = fuse.tree().events.take();
    for event in events {
        report(event);
    }
}
