//! The vhost-user back end: one thread that takes the rings over from the VMM and answers what the guest puts on them.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use vhost::vhost_user::message as vu;
use vhost::vhost_user::{BackendReqHandler, Error, GpuBackend, Result, VhostUserBackendReqHandlerMut};
use vhost_user_backend::bitmap::BitmapMmapRegion;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use virtiofsd::descriptor_utils::{Reader, Writer};
use vm_memory::{GuestAddress, GuestMemoryMmap, GuestRegionMmap};

use super::protocol::Fuse;
use super::{ShareEvent, Tree};

const QUEUE_SIZE: u16 = 1024;
const SOCKET: u64 = 0;
const KICK: u64 = 1;
/// Nobody waits for a FORGET, and `rm -r` sends one after each request. So they get no kick and no interrupt of their
/// own, and are taken along with the requests, until the guest has been quiet for this long.
const QUIET: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

type Memory = GuestMemoryMmap<BitmapMmapRegion>;

pub(super) fn run(socket: UnixStream, tree: Tree, mut report: impl FnMut(ShareEvent)) -> io::Result<()> {
    let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
    epoll::add(&epoll, &socket, EventData::new_u64(SOCKET), EventFlags::IN)?;
    let (memory, regions, rings) = (Memory::new(), Vec::new(), [Ring::new()?, Ring::new()?]);
    let device = Arc::new(Mutex::new(Device { epoll: epoll.clone(), memory, regions, rings }));
    let mut front_end = BackendReqHandler::from_stream(socket, device.clone());
    let tree = Mutex::new(tree);
    let fuse = Fuse(&tree);

    let (mut ready, mut forgetting) = (Vec::with_capacity(3), false);
    loop {
        let timeout = forgetting.then_some(&QUIET);
        rustix::io::retry_on_intr(|| epoll::wait(&epoll, rustix::buffer::spare_capacity(&mut ready), timeout))?;
        let quiet = ready.is_empty();
        if ready.drain(..).any(|event| { event.data }.u64() == SOCKET) {
            match front_end.handle_request() {
                Ok(()) => {}
                Err(Error::Disconnected | Error::SocketBroken(_)) => return Ok(()),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        let Device { memory, rings: [forgets, requests], .. } = &mut *crate::lock(&device);
        loop {
            // The high-priority ring goes first: what the guest forgets frees descriptors and quota.
            while forgets.step(memory, fuse, &mut report) {
                forgetting = true;
            }
            if requests.step(memory, fuse, &mut report) {
                requests.tell(memory);
            } else if !requests.ask_for_kick(memory) {
                break;
            }
        }
        if quiet {
            forgets.tell(memory);
            forgetting = forgets.ask_for_kick(memory);
        }
    }
}

struct Device {
    epoll: Arc<OwnedFd>,
    memory: Memory,
    /// Where the front end has the memory, since it gives the rings' addresses in its own terms.
    regions: Vec<vu::VhostUserMemoryRegion>,
    rings: [Ring; 2],
}

struct Ring {
    queue: Queue,
    kick: Option<File>,
    call: Option<File>,
}

impl Ring {
    fn new() -> io::Result<Self> {
        Ok(Self { queue: Queue::new(QUEUE_SIZE).map_err(io::Error::other)?, kick: None, call: None })
    }

    /// Answers one request, and says whether there was one. A ring that the guest has corrupted is served no more.
    fn step(&mut self, memory: &Memory, fuse: Fuse<'_>, report: &mut impl FnMut(ShareEvent)) -> bool {
        if !self.queue.ready() {
            return false;
        }
        let more = self.answer(memory, fuse, report).unwrap_or_else(|_| {
            self.queue.set_ready(false);
            fuse.tree().events.malformed("a corrupt ring");
            false
        });
        fuse.tree().events.take().into_iter().for_each(report);
        more
    }

    fn answer(
        &mut self,
        memory: &Memory,
        fuse: Fuse<'_>,
        report: &mut impl FnMut(ShareEvent),
    ) -> std::result::Result<bool, virtio_queue::Error> {
        let Some(chain) = self.queue.iter(memory)?.next() else { return Ok(false) };
        let head = chain.head_index();
        let buffers = Reader::new(memory, chain.clone()).ok().zip(Writer::new(memory, chain).ok());
        let len = buffers.and_then(|(request, reply)| fuse.answer(request, reply)).unwrap_or_else(|| {
            fuse.tree().events.malformed("a request that cannot be decoded or answered");
            0
        });
        // The host hears of a refusal before the guest does, so a command's events are all there once it has ended.
        fuse.tree().events.take().into_iter().for_each(report);
        self.queue.add_used(memory, head, len as u32).map(|()| true)
    }

    /// Asks the guest to kick when it adds a request, and says whether one has come meanwhile.
    fn ask_for_kick(&mut self, memory: &Memory) -> bool {
        self.queue.ready() && self.queue.enable_notification(memory).unwrap_or(false)
    }

    /// Interrupts the guest, if it wants to know of what has been answered.
    fn tell(&mut self, memory: &Memory) {
        if self.queue.needs_notification(memory).unwrap_or(true)
            && let Some(call) = &self.call
        {
            // This fails only if the counter is full, and then an interrupt is due anyway.
            let _ = rustix::io::write(call, &1u64.to_ne_bytes());
        }
    }
}

impl Device {
    fn ring(&mut self, index: u32) -> Result<&mut Ring> {
        self.rings.get_mut(index as usize).ok_or(Error::InvalidParam)
    }

    fn guest_address(&self, mapped: u64) -> Result<GuestAddress> {
        let address = self.regions.iter().find_map(|region| {
            let offset = mapped.checked_sub(region.user_addr).filter(|offset| *offset < region.memory_size)?;
            offset.checked_add(region.guest_phys_addr)
        });
        address.map(GuestAddress).ok_or(Error::InvalidParam)
    }
}

/// Refuses the messages that skep's front end never sends.
macro_rules! unsupported {
    ($($name:ident($($argument:ty),*) -> $value:ty;)*) => {$(
        fn $name(&mut self $(, _: $argument)*) -> Result<$value> {
            Err(Error::InvalidOperation(stringify!($name)))
        }
    )*};
}

impl VhostUserBackendReqHandlerMut for Device {
    fn set_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn get_features(&mut self) -> Result<u64> {
        Ok(1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC)
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        self.rings.iter_mut().for_each(|ring| ring.queue.set_event_idx(features & 1 << VIRTIO_RING_F_EVENT_IDX != 0));
        Ok(())
    }

    fn set_mem_table(&mut self, regions: &[vu::VhostUserMemoryRegion], files: Vec<File>) -> Result<()> {
        if !self.regions.is_empty() {
            return Err(Error::InvalidOperation("a second memory table"));
        }
        let mapped = regions.iter().zip(files).map(|(region, file)| {
            GuestRegionMmap::new(region.mmap_region(file)?, GuestAddress(region.guest_phys_addr))
                .ok_or(Error::InvalidParam)
        });
        self.memory = Memory::from_regions(mapped.collect::<Result<_>>()?).map_err(|_| Error::InvalidParam)?;
        self.regions = regions.to_vec();
        Ok(())
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        let size = size.try_into().map_err(|_| Error::InvalidParam)?;
        self.ring(index)?.queue.try_set_size(size).map_err(|_| Error::InvalidParam)
    }

    fn set_vring_addr(
        &mut self,
        index: u32,
        _: vu::VhostUserVringAddrFlags,
        descriptors: u64,
        used: u64,
        available: u64,
        _: u64,
    ) -> Result<()> {
        let [descriptors, used, available] = [descriptors, used, available].map(|mapped| self.guest_address(mapped));
        let queue = &mut self.ring(index)?.queue;
        (queue.try_set_desc_table_address(descriptors?))
            .and(queue.try_set_used_ring_address(used?))
            .and(queue.try_set_avail_ring_address(available?))
            .map_err(|_| Error::InvalidParam)
    }

    fn set_vring_base(&mut self, index: u32, base: u32) -> Result<()> {
        let queue = &mut self.ring(index)?.queue;
        queue.set_next_avail(base as u16);
        queue.set_next_used(base as u16);
        Ok(())
    }

    fn set_vring_call(&mut self, index: u8, call: Option<File>) -> Result<()> {
        self.ring(index.into())?.call = call;
        Ok(())
    }

    /// Starts the ring.
    fn set_vring_kick(&mut self, index: u8, kick: Option<File>) -> Result<()> {
        let (ring, kick) = self.rings.get_mut(usize::from(index)).zip(kick).ok_or(Error::InvalidParam)?;
        // Edge-triggered, so that the eventfd never has to be read.
        epoll::add(&self.epoll, &kick, EventData::new_u64(KICK), EventFlags::IN | EventFlags::ET)
            .map_err(|error| Error::ReqHandlerError(error.into()))?;
        ring.kick = Some(kick);
        ring.queue.set_ready(true);
        if ring.queue.is_valid(&self.memory) { Ok(()) } else { Err(Error::InvalidParam) }
    }

    unsupported! {
        reset_owner() -> ();
        reset_device() -> ();
        get_vring_base(u32) -> vu::VhostUserVringState;
        set_vring_err(u8, Option<File>) -> ();
        get_protocol_features() -> vu::VhostUserProtocolFeatures;
        set_protocol_features(u64) -> ();
        get_queue_num() -> u64;
        set_vring_enable(u32, bool) -> ();
        get_config(u32, u32, vu::VhostUserConfigFlags) -> Vec<u8>;
        set_config(u32, &[u8], vu::VhostUserConfigFlags) -> ();
        set_gpu_socket(GpuBackend) -> ();
        get_shared_object(vu::VhostUserSharedMsg) -> File;
        get_inflight_fd(&vu::VhostUserInflight) -> (vu::VhostUserInflight, File);
        set_inflight_fd(&vu::VhostUserInflight, File) -> ();
        get_max_mem_slots() -> u64;
        add_mem_region(&vu::VhostUserSingleMemoryRegion, File) -> ();
        remove_mem_region(&vu::VhostUserSingleMemoryRegion) -> ();
        set_device_state_fd(vu::VhostTransferStateDirection, vu::VhostTransferStatePhase, File) -> Option<File>;
        check_device_state() -> ();
        get_shmem_config() -> vu::VhostUserShMemConfig;
        set_log_base(&vu::VhostUserLog, File) -> ();
    }
}
