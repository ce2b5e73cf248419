//! Plays the VMM and a guest kernel against the real server: vhost-user on a socket, FUSE on a ring.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_queue::desc::split::Descriptor;
use virtiofsd::fuse::{self, EntryOut, InHeader, Opcode, OutHeader};
use vm_memory::{ByteValued, Bytes, FileOffset, GuestAddress, GuestMemory, GuestMemoryMmap};
use vmm_sys_util::eventfd::EventFd;

use crate::share::{Share, ShareEvent, serve};

pub const MEMORY: u64 = 8 << 20;
const RING_SIZE: u16 = 16;
const DESCRIPTORS: u64 = 0x1000;
const AVAILABLE: u64 = 0x2000;
const USED: u64 = 0x3000;
pub const REQUEST: u64 = 1 << 20;
pub const REPLY: u64 = 4 << 20;
pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;

pub struct Driver {
    memory: GuestMemoryMmap,
    front_end: Option<Frontend>,
    kick: EventFd,
    call: EventFd,
    sent: u16,
    pub events: Receiver<ShareEvent>,
    server: Option<JoinHandle<()>>,
}

impl Driver {
    pub fn new(shares: &[Share]) -> Self {
        Self::on_ring(1, shares)
    }

    /// Ring 0 is the high-priority one.
    pub fn on_ring(index: usize, shares: &[Share]) -> Self {
        let open = |share: &Share| rustix::fs::open(share.path(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let shares = shares.iter().map(|share| (share.clone(), open(share).unwrap())).collect();
        let ((ours, theirs), (report, events)) = (UnixStream::pair().unwrap(), mpsc::channel());
        let (kick, call) = (EventFd::new(0).unwrap(), EventFd::new(0).unwrap());
        let wake = WakeOnDrop(call.try_clone().unwrap());
        let server = thread::spawn(move || {
            let _wake = wake;
            // As in the jail, even where the tests run as root.
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            rustix::thread::set_capabilities(None, sets).unwrap();
            serve(theirs, shares, |event| drop(report.send(event))).unwrap();
        });

        let file = File::from(rustix::fs::memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(MEMORY).unwrap();
        let range = (GuestAddress(0), MEMORY as usize, Some(FileOffset::new(file, 0)));
        let memory = GuestMemoryMmap::from_ranges_with_files([range]).unwrap();
        let region = VhostUserMemoryRegionInfo::from_guest_region(memory.iter().next().unwrap()).unwrap();
        let ring = VringConfigData {
            queue_max_size: RING_SIZE,
            queue_size: RING_SIZE,
            desc_table_addr: region.userspace_addr + DESCRIPTORS,
            avail_ring_addr: region.userspace_addr + AVAILABLE,
            used_ring_addr: region.userspace_addr + USED,
            ..Default::default()
        };
        let front_end = Frontend::from_stream(ours, 2);
        front_end.set_mem_table(&[region]).unwrap();
        front_end.set_vring_num(index, RING_SIZE).unwrap();
        front_end.set_vring_addr(index, &ring).unwrap();
        front_end.set_vring_call(index, &call).unwrap();
        front_end.set_vring_kick(index, &kick).unwrap();
        Self { memory, front_end: Some(front_end), kick, call, sent: 0, events, server: Some(server) }
    }

    /// Claims that `count` more chains are available.
    pub fn publish(&mut self, count: u16) {
        self.sent = self.sent.wrapping_add(count);
        self.memory.store(self.sent, GuestAddress(AVAILABLE + 2), SeqCst).unwrap();
        self.kick.write(1).unwrap();
    }

    /// Submits one chain of (address, length, flags, next), and waits until it is used.
    pub fn submit(&mut self, request: &[u8], chain: &[(u64, u32, u16, u16)]) {
        self.memory.write_slice(request, GuestAddress(REQUEST)).unwrap();
        self.memory.write_obj(OutHeader::default(), GuestAddress(REPLY)).unwrap();
        for (index, &(address, len, flags, next)) in (0..).zip(chain) {
            let descriptor = Descriptor::new(address, len, flags, next);
            self.memory.write_obj(descriptor, GuestAddress(DESCRIPTORS + 16 * index)).unwrap();
        }
        self.publish(1);
        self.call.read().unwrap();
        let used: u16 = self.memory.load(GuestAddress(USED + 2), SeqCst).unwrap();
        assert_eq!(used, self.sent, "the server has ended");
    }

    pub fn message(opcode: u32, nodeid: u64, body: &[u8]) -> Vec<u8> {
        let len = (size_of::<InHeader>() + body.len()) as u32;
        [InHeader { len, opcode, nodeid, unique: 1, ..Default::default() }.as_slice(), body].concat()
    }

    pub fn request(&mut self, opcode: Opcode, node: u64, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let request = Self::message(opcode as u32, node, &parts.concat());
        self.submit(&request, &[(REQUEST, request.len() as u32, NEXT, 1), (REPLY, 8192, WRITE, 0)]);
        self.reply()
    }

    pub fn reply(&self) -> Result<Vec<u8>> {
        let header: OutHeader = self.memory.read_obj(GuestAddress(REPLY)).unwrap();
        let mut body = vec![0; (header.len as usize).saturating_sub(size_of_val(&header))];
        self.memory.read_slice(&mut body, GuestAddress(REPLY + size_of_val(&header) as u64)).unwrap();
        if header.error == 0 { Ok(body) } else { Err(Errno::from_raw_os_error(-header.error)) }
    }

    /// A request that ends in a name, and is answered with a node.
    fn entry(&mut self, opcode: Opcode, parent: u64, fixed: &[u8], name: &str) -> Result<u64> {
        let entry: EntryOut = decode(&self.request(opcode, parent, &[fixed, name.as_bytes(), &[0]])?);
        if entry.nodeid == 0 { Err(Errno::NOENT) } else { Ok(entry.nodeid) }
    }

    pub fn lookup(&mut self, parent: u64, name: &str) -> Result<u64> {
        self.entry(Opcode::Lookup, parent, &[], name)
    }

    /// The node at a path from the device's root.
    #[track_caller]
    pub fn node(&mut self, path: &str) -> u64 {
        path.split('/').try_fold(fuse::ROOT_ID, |parent, name| self.lookup(parent, name)).unwrap()
    }

    pub fn mknod(&mut self, parent: u64, name: &str, mode: u32) -> Result<u64> {
        self.entry(Opcode::Mknod, parent, fuse::MknodIn { mode, ..Default::default() }.as_slice(), name)
    }

    pub fn create(&mut self, parent: u64, name: &str) -> Result<u64> {
        self.mknod(parent, name, libc::S_IFREG | 0o644)
    }

    pub fn mkdir(&mut self, parent: u64, name: &str, mode: u32) -> Result<u64> {
        self.entry(Opcode::Mkdir, parent, fuse::MkdirIn { mode, umask: 0 }.as_slice(), name)
    }

    pub fn symlink(&mut self, parent: u64, name: &str, target: &str) -> Result<u64> {
        self.entry(Opcode::Symlink, parent, &[], &format!("{name}\0{target}"))
    }

    pub fn link(&mut self, node: u64, parent: u64, name: &str) -> Result<u64> {
        self.entry(Opcode::Link, parent, node.as_slice(), name)
    }

    pub fn remove(&mut self, opcode: Opcode, parent: u64, name: &str) -> Result<()> {
        self.request(opcode, parent, &[name.as_bytes(), &[0]]).map(drop)
    }

    pub fn rename(&mut self, from: (u64, &str), to: (u64, &str), flags: u32) -> Result<()> {
        let (fixed, names) = (fuse::Rename2In { newdir: to.0, flags, padding: 0 }, format!("{}\0{}\0", from.1, to.1));
        self.request(Opcode::Rename2, from.0, &[fixed.as_slice(), names.as_bytes()]).map(drop)
    }

    pub fn read(&mut self, node: u64) -> Result<String> {
        let read = fuse::ReadIn { size: 4096, ..Default::default() };
        self.request(Opcode::Read, node, &[read.as_slice()]).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    pub fn write(&mut self, node: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        let write = fuse::WriteIn { offset, size: bytes.len() as u32, ..Default::default() };
        self.request(Opcode::Write, node, &[write.as_slice(), bytes]).map(drop)
    }

    /// Sets the mode, the size or the time to `value`.
    pub fn set(&mut self, node: u64, what: fuse::SetattrValid, value: u64) -> Result<()> {
        let new =
            fuse::SetattrIn { valid: what.bits(), mode: value as u32, size: value, mtime: value, ..Default::default() };
        self.request(Opcode::Setattr, node, &[new.as_slice()]).map(drop)
    }

    pub fn allocate(&mut self, node: u64, mode: i32, length: u64) -> Result<()> {
        let allocate = fuse::FallocateIn { mode: mode as u32, length, ..Default::default() };
        self.request(Opcode::Fallocate, node, &[allocate.as_slice()]).map(drop)
    }

    pub fn forget(&mut self, node: u64) {
        self.request(Opcode::Forget, node, &[u64::MAX.as_slice()]).unwrap();
    }

    /// A folder's names and nodes, in order, without `.` and `..`.
    pub fn list(&mut self, folder: u64) -> Result<Vec<(String, u64)>> {
        let (mut read, mut listed) = (fuse::ReadIn { size: 4096, ..Default::default() }, Vec::new());
        loop {
            let reply = self.request(Opcode::Readdirplus, folder, &[read.as_slice()])?;
            if reply.is_empty() {
                listed.retain(|(_, node)| *node != 0);
                listed.sort();
                return Ok(listed);
            }
            let mut rest = &reply[..];
            while let Some(entry) = rest.split_off(..size_of::<EntryOut>()) {
                let dirent: fuse::Dirent = decode(rest.split_off(..size_of::<fuse::Dirent>()).unwrap());
                let name = &rest.split_off(..(dirent.namelen as usize).next_multiple_of(8)).unwrap();
                let name = String::from_utf8_lossy(&name[..dirent.namelen as usize]);
                listed.push((name.into(), decode::<EntryOut>(entry).nodeid));
                read.offset = dirent.off;
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.front_end = None;
        let ended = self.server.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the server failed");
    }
}

/// Turns the server's end into a failed test, and not one that waits for ever.
struct WakeOnDrop(EventFd);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        let _ = self.0.write(1);
    }
}

pub fn decode<T: ByteValued + Default>(bytes: &[u8]) -> T {
    let mut value = T::default();
    value.as_mut_slice().copy_from_slice(&bytes[..size_of::<T>()]);
    value
}
