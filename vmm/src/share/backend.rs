//! The vhost-user back end: one thread that takes the rings over from the VMM, and answers what the
//! guest puts on them.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use vhost::vhost_user::message as vu;
use vhost::vhost_user::{
    BackendReqHandler, Error, GpuBackend, Result, VhostUserBackendReqHandlerMut,
};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueT;
use vm_memory::{GuestAddress, GuestRegionMmap};

use super::protocol::Fuse;
use super::ring::{Memory, Ring};
use super::window::Window;
use super::{ShareEvent, Tree};

// The epoll tokens. Both rings have the same, since both are looked at after any event.
const SOCKET_TOKEN: u64 = 0;
const KICK_TOKEN: u64 = 1;
/// The socket and two kicks.
const MAX_EVENTS: usize = 3;

/// Nobody waits for a FORGET, and `rm -r` sends one after each request. So while FORGETs keep
/// coming, they get no kick and no interrupt of their own, and are taken along with the requests.
/// That ends once the guest has been quiet for this long.
const QUIET: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// Serves `tree` until the front end closes `socket`.
pub(super) fn run(
    socket: UnixStream,
    window: Window,
    tree: Tree,
    mut report: impl FnMut(ShareEvent),
) -> io::Result<()> {
    let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
    epoll::add(
        &epoll,
        &socket,
        EventData::new_u64(SOCKET_TOKEN),
        EventFlags::IN,
    )?;
    let device = Arc::new(Mutex::new(Device::new(epoll.clone(), window)?));
    let mut front_end = BackendReqHandler::from_stream(socket, device.clone());
    let tree = Mutex::new(tree);
    let fuse = Fuse(&tree);

    let mut events = Vec::with_capacity(MAX_EVENTS);
    // Whether FORGETs are being taken without a kick or an interrupt; see `QUIET`.
    let mut batching_forgets = false;
    loop {
        let timeout = if batching_forgets { Some(&QUIET) } else { None };
        events.clear();
        rustix::io::retry_on_intr(|| {
            epoll::wait(&epoll, rustix::buffer::spare_capacity(&mut events), timeout)
        })?;

        if events.iter().any(is_for_socket) {
            match front_end.handle_request() {
                Ok(()) => {}
                Err(Error::Disconnected | Error::SocketBroken(_)) => return Ok(()),
                Err(error) => return Err(io::Error::other(error)),
            }
        }

        let mut device = crate::lock(&device);
        let took_forgets = device.serve_rings(fuse, &mut report);
        let timed_out = events.is_empty();
        if timed_out {
            let more_have_come = device.finish_forgets();
            batching_forgets = more_have_come;
        } else if took_forgets {
            batching_forgets = true;
        }
    }
}

fn is_for_socket(event: &epoll::Event) -> bool {
    // The event is a packed structure, so its field is copied out before use.
    let data = event.data;
    data.u64() == SOCKET_TOKEN
}

/// The virtio-fs device, as far as the front end has described it.
struct Device {
    epoll: Arc<OwnedFd>,
    memory: Memory,
    window: Window,
    /// Where the front end has mapped the memory. It gives the rings' addresses in those terms.
    regions: Vec<vu::VhostUserMemoryRegion>,
    /// The high-priority ring, on which the guest sends its FORGETs, and the request ring.
    rings: [Ring; 2],
}

impl Device {
    fn new(epoll: Arc<OwnedFd>, window: Window) -> io::Result<Self> {
        Ok(Self {
            epoll,
            memory: Memory::new(),
            window,
            regions: Vec::new(),
            rings: [Ring::new()?, Ring::new()?],
        })
    }

    /// Answers all that waits on both rings, and returns whether the high-priority one had any.
    fn serve_rings(&mut self, fuse: Fuse<'_>, report: &mut impl FnMut(ShareEvent)) -> bool {
        let memory = &self.memory;
        let window = &mut self.window;
        let [forgets, requests] = &mut self.rings;
        let mut took_forgets = false;
        loop {
            // The high-priority ring goes first: what the guest forgets frees descriptors and
            // quota.
            while forgets.serve_one(memory, window, fuse, report) {
                took_forgets = true;
            }

            if requests.serve_one(memory, window, fuse, report) {
                requests.notify(memory);
                continue;
            }
            let added_meanwhile = requests.ask_for_kick(memory);
            if !added_meanwhile {
                return took_forgets;
            }
        }
    }

    /// Tells the guest of the FORGETs that have been taken, and asks for a kick with the next one.
    /// Returns whether one has come meanwhile.
    fn finish_forgets(&mut self) -> bool {
        let [forgets, _] = &mut self.rings;
        forgets.notify(&self.memory);
        forgets.ask_for_kick(&self.memory)
    }

    fn ring(&mut self, index: u32) -> Result<&mut Ring> {
        self.rings
            .get_mut(index as usize)
            .ok_or(Error::InvalidParam)
    }

    /// Translates an address in the front end's own process.
    fn guest_address(&self, front_end_address: u64) -> Result<GuestAddress> {
        for region in &self.regions {
            if let Some(offset) = front_end_address.checked_sub(region.user_addr)
                && offset < region.memory_size
                && let Some(address) = offset.checked_add(region.guest_phys_addr)
            {
                return Ok(GuestAddress(address));
            }
        }
        Err(Error::InvalidParam)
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
        Ok(1 << VIRTIO_F_VERSION_1
            | 1 << VIRTIO_RING_F_EVENT_IDX
            | 1 << VIRTIO_RING_F_INDIRECT_DESC)
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        let has_event_idx = features & (1 << VIRTIO_RING_F_EVENT_IDX) != 0;
        for ring in &mut self.rings {
            ring.queue.set_event_idx(has_event_idx);
        }
        Ok(())
    }

    fn set_mem_table(
        &mut self,
        regions: &[vu::VhostUserMemoryRegion],
        files: Vec<File>,
    ) -> Result<()> {
        if !self.regions.is_empty() {
            return Err(Error::InvalidOperation("a second memory table"));
        }

        let mut mapped = Vec::new();
        for (region, file) in regions.iter().zip(files) {
            let mapping = region.mmap_region(file)?;
            let start = GuestAddress(region.guest_phys_addr);
            mapped.push(GuestRegionMmap::new(mapping, start).ok_or(Error::InvalidParam)?);
        }
        self.memory = Memory::from_regions(mapped).map_err(|_| Error::InvalidParam)?;
        self.regions = regions.to_vec();
        Ok(())
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        let size = size.try_into().map_err(|_| Error::InvalidParam)?;
        let queue = &mut self.ring(index)?.queue;
        queue.try_set_size(size).map_err(|_| Error::InvalidParam)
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
        let descriptors = self.guest_address(descriptors)?;
        let used = self.guest_address(used)?;
        let available = self.guest_address(available)?;

        let queue = &mut self.ring(index)?.queue;
        queue
            .try_set_desc_table_address(descriptors)
            .map_err(|_| Error::InvalidParam)?;
        queue
            .try_set_used_ring_address(used)
            .map_err(|_| Error::InvalidParam)?;
        queue
            .try_set_avail_ring_address(available)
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
        let ring = self
            .rings
            .get_mut(usize::from(index))
            .ok_or(Error::InvalidParam)?;
        let kick = kick.ok_or(Error::InvalidParam)?;

        // Edge-triggered, so that the eventfd never has to be read.
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&self.epoll, &kick, EventData::new_u64(KICK_TOKEN), flags)
            .map_err(|error| Error::ReqHandlerError(error.into()))?;
        ring.kick = Some(kick);

        ring.queue.set_ready(true);
        if !ring.queue.is_valid(&self.memory) {
            return Err(Error::InvalidParam);
        }
        self.window
            .reveal(ring.parts())
            .map_err(Error::SocketBroken)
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
        set_device_state_fd(vu::VhostTransferStateDirection, vu::VhostTransferStatePhase, File)
            -> Option<File>;
        check_device_state() -> ();
        get_shmem_config() -> vu::VhostUserShMemConfig;
        set_log_base(&vu::VhostUserLog, File) -> ();
    }
}
