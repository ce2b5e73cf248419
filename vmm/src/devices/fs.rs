//! The front end of the virtio-fs device (virtio 1.2, section 5.11). It hands its rings to the share server over
//! vhost-user, and from then on the two talk without the VMM.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_bindings::virtio_ids::VIRTIO_ID_FS;
use virtio_queue::QueueT;
use vm_memory::{Bytes, GuestAddress, GuestMemory};

use super::{Device, Driven, Ring, Wires};

const TAG: &[u8] = b"skep";
const TAG_FIELD: usize = 36;

pub(crate) struct Fs {
    server: Frontend,
    wires: Arc<Wires>,
    /// The rings are handed over once. A guest that resets the device afterwards has lost its shares.
    handed_over: Option<Vec<Ring>>,
}

impl Fs {
    pub(crate) fn new(socket: UnixStream, wires: Arc<Wires>) -> Self {
        Self { server: Frontend::from_stream(socket, Self::QUEUES as u64), wires, handed_over: None }
    }

    /// None of these messages has a reply, so the VMM never reads a byte from the share server.
    fn hand_over(&self, features: u64, rings: &[Ring]) -> vhost::Result<()> {
        let memory = rings[0].memory();
        let mapped = |address| {
            let pointer = memory.get_host_address(GuestAddress(address));
            pointer.map(|pointer| pointer as u64).map_err(|_| vhost::Error::InvalidQueue)
        };
        let regions: Vec<_> =
            memory.iter().map(VhostUserMemoryRegionInfo::from_guest_region).collect::<Result<_, _>>()?;
        self.server.set_owner()?;
        self.server.set_features(features)?;
        self.server.set_mem_table(&regions)?;
        for (index, queue) in rings.iter().map(Ring::queue).enumerate() {
            let addresses = VringConfigData {
                queue_max_size: queue.max_size(),
                queue_size: queue.size(),
                flags: 0,
                desc_table_addr: mapped(queue.desc_table())?,
                used_ring_addr: mapped(queue.used_ring())?,
                avail_ring_addr: mapped(queue.avail_ring())?,
                log_addr: None,
            };
            self.server.set_vring_num(index, queue.size())?;
            self.server.set_vring_addr(index, &addresses)?;
            self.server.set_vring_base(index, 0)?;
            self.server.set_vring_call(index, &self.wires.interrupt)?;
            self.server.set_vring_kick(index, &self.wires.kicks[index])?;
        }
        Ok(())
    }
}

impl Device for Fs {
    const ID: u32 = VIRTIO_ID_FS;
    /// The high-priority queue and one request queue.
    const QUEUES: usize = 2;
    const QUEUE_SIZE: u16 = 1024;

    fn config(&self) -> Vec<u8> {
        let request_queues = Self::QUEUES as u32 - 1;
        [TAG, &[0; TAG_FIELD - TAG.len()], &request_queues.to_le_bytes()].concat()
    }
}

impl Driven for Fs {
    fn activate(&mut self, features: u64, rings: Vec<Ring>) -> io::Result<()> {
        if self.handed_over.is_some() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let outcome = self.hand_over(features, &rings);
        self.handed_over = Some(rings);
        outcome.map_err(io::Error::other)
    }

    fn reset(&mut self) {}

    /// The share server's table of files cannot be saved, so the guest must have made no request. The count of requests
    /// wraps, but the first one stays in the table of descriptors.
    fn can_be_saved(&self) -> Result<(), &'static str> {
        let unused = |ring: &Ring| {
            let is_zero = |address| ring.memory().read_obj::<u64>(GuestAddress(address)).is_ok_and(|word| word == 0);
            is_zero(ring.queue().desc_table()) && is_zero(ring.queue().used_ring())
        };
        if self.handed_over.iter().flatten().all(unused) { Ok(()) } else { Err("the guest has mounted a share") }
    }
}
