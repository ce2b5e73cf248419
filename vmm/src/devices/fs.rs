//! The front end of the virtio-fs device (virtio 1.2, section 5.11). It hands its rings to the
//! share server over vhost-user, and from then on the guest and the server talk without the VMM.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_bindings::virtio_ids::VIRTIO_ID_FS;
use virtio_queue::QueueT;
use vm_memory::{Bytes, GuestAddress, GuestMemory};

use super::{Device, Lifecycle, Memory, Ring, Wires};

/// The name by which the guest mounts the device.
const TAG: &[u8] = b"skep";
/// The size of the tag's field in the configuration space.
const TAG_FIELD_SIZE: usize = 36;

/// The one device that carries all of a VM's shares.
pub(crate) struct Fs {
    server: Frontend,
    wires: Arc<Wires>,
    /// The rings are handed over only once. A guest that resets the device afterwards has lost its
    /// shares.
    handed_over: Option<Vec<Ring>>,
}

impl Fs {
    pub(crate) fn new(socket: UnixStream, wires: Arc<Wires>) -> Self {
        Self {
            server: Frontend::from_stream(socket, Self::QUEUES as u64),
            wires,
            handed_over: None,
        }
    }

    /// Sends the share server the guest's memory and the rings. None of these messages has a reply,
    /// so the VMM never reads from this socket.
    fn hand_over(&self, features: u64, rings: &[Ring]) -> vhost::Result<()> {
        let regions: Vec<_> = rings[0]
            .memory()
            .iter()
            .map(VhostUserMemoryRegionInfo::from_guest_region)
            .collect::<Result<_, _>>()?;
        self.server.set_owner()?;
        self.server.set_features(features)?;
        self.server.set_mem_table(&regions)?;

        for (index, ring) in rings.iter().enumerate() {
            self.hand_over_ring(index, ring)?;
        }
        Ok(())
    }

    fn hand_over_ring(&self, index: usize, ring: &Ring) -> vhost::Result<()> {
        let memory = ring.memory();
        let queue = ring.queue();
        let addresses = VringConfigData {
            queue_max_size: queue.max_size(),
            queue_size: queue.size(),
            flags: 0,
            desc_table_addr: host_address(memory, queue.desc_table())?,
            used_ring_addr: host_address(memory, queue.used_ring())?,
            avail_ring_addr: host_address(memory, queue.avail_ring())?,
            log_addr: None,
        };

        self.server.set_vring_num(index, queue.size())?;
        self.server.set_vring_addr(index, &addresses)?;
        self.server.set_vring_base(index, 0)?;
        self.server.set_vring_call(index, &self.wires.interrupt)?;
        self.server.set_vring_kick(index, &self.wires.kicks[index])
    }
}

/// Where a guest address is mapped in this process, which is how vhost-user names a ring's parts.
fn host_address(memory: Memory, guest_address: u64) -> vhost::Result<u64> {
    match memory.get_host_address(GuestAddress(guest_address)) {
        Ok(pointer) => Ok(pointer as u64),
        Err(_) => Err(vhost::Error::InvalidQueue),
    }
}

impl Device for Fs {
    const ID: u32 = VIRTIO_ID_FS;
    /// The high-priority queue and one request queue.
    const QUEUES: usize = 2;
    const QUEUE_SIZE: u16 = 1024;

    fn config(&self) -> Vec<u8> {
        let request_queues = Self::QUEUES as u32 - 1;
        let padding = [0; TAG_FIELD_SIZE - TAG.len()];
        [TAG, &padding, &request_queues.to_le_bytes()].concat()
    }
}

impl Lifecycle for Fs {
    fn activate(&mut self, features: u64, rings: Vec<Ring>) -> io::Result<()> {
        if self.handed_over.is_some() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let outcome = self.hand_over(features, &rings);
        self.handed_over = Some(rings);
        outcome.map_err(io::Error::other)
    }

    fn reset(&mut self) {}

    /// The share server's table of files cannot be saved, so the guest must have made no request.
    fn can_be_saved(&self) -> Result<(), &'static str> {
        if self.handed_over.iter().flatten().all(was_never_used) {
            Ok(())
        } else {
            Err("the guest has mounted a share")
        }
    }
}

/// The used ring alone does not show this, because its count of requests wraps around to zero. But
/// the first request also leaves an address in the table of descriptors, and that stays.
fn was_never_used(ring: &Ring) -> bool {
    let queue = ring.queue();
    is_zero_at(ring.memory(), queue.desc_table()) && is_zero_at(ring.memory(), queue.used_ring())
}

fn is_zero_at(memory: Memory, address: u64) -> bool {
    matches!(memory.read_obj::<u64>(GuestAddress(address)), Ok(0))
}
