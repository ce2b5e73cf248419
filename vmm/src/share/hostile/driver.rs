//! Plays the VMM and a guest kernel against the real server: vhost-user on a socket, and FUSE on a
//! ring. Only one request is under way at a time.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_queue::desc::split::Descriptor;
use virtiofsd::fuse::{self, EntryOut, InHeader, Opcode, OutHeader};
use vm_memory::{ByteValued, Bytes, FileOffset, GuestAddress, GuestMemory, GuestMemoryMmap};
use vmm_sys_util::eventfd::EventFd;

use crate::channel::Channel;
use crate::machine::ShareLinks;
use crate::share::{Share, ShareEvent, serve};

pub const HIGH_PRIORITY_RING: usize = 0;
const REQUEST_RING: usize = 1;
const RING_SIZE: u16 = 16;

// The layout of guest memory: the three parts of the ring, then the buffers.
pub const MEMORY_SIZE: u64 = 8 << 20;
const DESCRIPTORS: u64 = 0x1000;
const AVAILABLE: u64 = 0x2000;
const USED: u64 = 0x3000;
pub const REQUEST: u64 = 1 << 20;
pub const REPLY: u64 = 4 << 20;
/// Where the index is within the available ring and the used ring.
const RING_INDEX: u64 = 2;

// The flags of a descriptor.
pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;

/// A share server on a thread of its own, and the guest's side of one of its rings.
pub struct Driver {
    memory: GuestMemoryMmap,
    front_end: Option<Frontend>,
    kick: EventFd,
    call: EventFd,
    /// How many chains have been made available.
    published: u16,
    pub events: Receiver<ShareEvent>,
    server: Option<JoinHandle<()>>,
}

/// An entry of a folder, as the guest has been given it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ListedNode {
    pub name: String,
    pub node: u64,
}

impl Driver {
    pub fn new(shares: &[Share]) -> Self {
        Self::on_ring(REQUEST_RING, shares)
    }

    pub fn on_ring(index: usize, shares: &[Share]) -> Self {
        let shares = shares
            .iter()
            .map(|share| (share.clone(), open_root(share)))
            .collect();
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (report, events) = mpsc::channel();
        let kick = EventFd::new(0).unwrap();
        let call = EventFd::new(0).unwrap();

        let wake = WakeOnDrop(call.try_clone().unwrap());
        let server = thread::spawn(move || {
            let _wake = wake;
            run_server(theirs, shares, report);
        });

        let memory = shared_memory();
        let region = memory.iter().next().unwrap();
        let region = VhostUserMemoryRegionInfo::from_guest_region(region).unwrap();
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
        Self {
            memory,
            front_end: Some(front_end),
            kick,
            call,
            published: 0,
            events,
            server: Some(server),
        }
    }

    /// Claims that `count` more chains are available. The ring's entries stay zero, so each chain
    /// begins at the first descriptor.
    pub fn publish(&mut self, count: u16) {
        self.published = self.published.wrapping_add(count);
        let index = GuestAddress(AVAILABLE + RING_INDEX);
        self.memory.store(self.published, index, SeqCst).unwrap();
        self.kick.write(1).unwrap();
    }

    /// Puts `message` at [`REQUEST`], submits `chain`, and waits until the server has used it.
    pub fn submit_chain(&mut self, message: &[u8], chain: &[Descriptor]) {
        self.write_memory(REQUEST, message);
        // A request that gets no reply must not seem to have got the last one.
        self.write_memory(REPLY, OutHeader::default().as_slice());
        for (index, descriptor) in chain.iter().enumerate() {
            let offset = index * size_of::<Descriptor>();
            self.write_memory(DESCRIPTORS + offset as u64, descriptor.as_slice());
        }

        self.publish(1);
        self.call.read().unwrap();
        let index = GuestAddress(USED + RING_INDEX);
        let used: u16 = self.memory.load(index, SeqCst).unwrap();
        assert_eq!(used, self.published, "the server has ended");
    }

    /// Submits `message` in a well-formed chain, with room for a reply.
    pub fn submit(&mut self, message: &[u8]) {
        let request = Descriptor::new(REQUEST, message.len() as u32, NEXT, 1);
        let reply = Descriptor::new(REPLY, 8192, WRITE, 0);
        self.submit_chain(message, &[request, reply]);
    }

    fn write_memory(&self, address: u64, bytes: &[u8]) {
        self.memory
            .write_slice(bytes, GuestAddress(address))
            .unwrap();
    }

    /// The body of the last reply, or its error.
    pub fn reply(&self) -> Result<Vec<u8>> {
        let header: OutHeader = self.memory.read_obj(GuestAddress(REPLY)).unwrap();
        if header.error != 0 {
            return Err(Errno::from_raw_os_error(-header.error));
        }

        let header_len = size_of::<OutHeader>();
        let mut body = vec![0; (header.len as usize).saturating_sub(header_len)];
        let address = GuestAddress(REPLY + header_len as u64);
        self.memory.read_slice(&mut body, address).unwrap();
        Ok(body)
    }

    /// Sends a request whose body is `parts`, one after another, and returns the reply.
    pub fn request(&mut self, opcode: Opcode, node: u64, parts: &[&[u8]]) -> Result<Vec<u8>> {
        self.submit(&message(opcode as u32, node, &parts.concat()));
        self.reply()
    }

    /// Sends a request whose body is `fixed` and a name, and which is answered with a node.
    fn request_node(
        &mut self,
        opcode: Opcode,
        parent: u64,
        fixed: &[u8],
        name: &str,
    ) -> Result<u64> {
        let reply = self.request(opcode, parent, &[fixed, name.as_bytes(), &[0]])?;
        let entry: EntryOut = decode(&reply);
        if entry.nodeid == 0 {
            return Err(Errno::NOENT);
        }
        Ok(entry.nodeid)
    }

    pub fn lookup(&mut self, parent: u64, name: &str) -> Result<u64> {
        self.request_node(Opcode::Lookup, parent, &[], name)
    }

    /// The node at a path from the device's root.
    #[track_caller]
    pub fn node(&mut self, path: &str) -> u64 {
        let mut node = fuse::ROOT_ID;
        for name in path.split('/') {
            node = self.lookup(node, name).unwrap();
        }
        node
    }

    pub fn mknod(&mut self, parent: u64, name: &str, mode: u32) -> Result<u64> {
        let mknod = fuse::MknodIn {
            mode,
            ..Default::default()
        };
        self.request_node(Opcode::Mknod, parent, mknod.as_slice(), name)
    }

    /// Makes a regular file.
    pub fn create(&mut self, parent: u64, name: &str) -> Result<u64> {
        self.mknod(parent, name, libc::S_IFREG | 0o644)
    }

    pub fn mkdir(&mut self, parent: u64, name: &str, mode: u32) -> Result<u64> {
        let mkdir = fuse::MkdirIn { mode, umask: 0 };
        self.request_node(Opcode::Mkdir, parent, mkdir.as_slice(), name)
    }

    pub fn symlink(&mut self, parent: u64, name: &str, target: &str) -> Result<u64> {
        self.request_node(Opcode::Symlink, parent, &[], &format!("{name}\0{target}"))
    }

    pub fn link(&mut self, node: u64, parent: u64, name: &str) -> Result<u64> {
        self.request_node(Opcode::Link, parent, node.as_slice(), name)
    }

    pub fn unlink(&mut self, parent: u64, name: &str) -> Result<()> {
        self.request(Opcode::Unlink, parent, &[name.as_bytes(), &[0]])?;
        Ok(())
    }

    pub fn rmdir(&mut self, parent: u64, name: &str) -> Result<()> {
        self.request(Opcode::Rmdir, parent, &[name.as_bytes(), &[0]])?;
        Ok(())
    }

    /// `from` and `to` are each a folder and a name in it.
    pub fn rename(&mut self, from: (u64, &str), to: (u64, &str), flags: u32) -> Result<()> {
        let (old_parent, old_name) = from;
        let (new_parent, new_name) = to;
        let rename = fuse::Rename2In {
            newdir: new_parent,
            flags,
            padding: 0,
        };
        let names = format!("{old_name}\0{new_name}\0");
        self.request(
            Opcode::Rename2,
            old_parent,
            &[rename.as_slice(), names.as_bytes()],
        )?;
        Ok(())
    }

    /// Reads the first page of a file.
    pub fn read(&mut self, node: u64) -> Result<String> {
        let read = fuse::ReadIn {
            size: 4096,
            ..Default::default()
        };
        let bytes = self.request(Opcode::Read, node, &[read.as_slice()])?;
        Ok(String::from_utf8(bytes).unwrap())
    }

    pub fn write(&mut self, node: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        let write = fuse::WriteIn {
            offset,
            size: bytes.len() as u32,
            ..Default::default()
        };
        self.request(Opcode::Write, node, &[write.as_slice(), bytes])?;
        Ok(())
    }

    /// Sets the mode, the size or the modification time to `value`.
    pub fn set(&mut self, node: u64, what: fuse::SetattrValid, value: u64) -> Result<()> {
        let new = fuse::SetattrIn {
            valid: what.bits(),
            mode: value as u32,
            size: value,
            mtime: value,
            ..Default::default()
        };
        self.request(Opcode::Setattr, node, &[new.as_slice()])?;
        Ok(())
    }

    pub fn allocate(&mut self, node: u64, mode: i32, length: u64) -> Result<()> {
        let allocate = fuse::FallocateIn {
            mode: mode as u32,
            length,
            ..Default::default()
        };
        self.request(Opcode::Fallocate, node, &[allocate.as_slice()])?;
        Ok(())
    }

    /// Takes back every lookup of a node.
    pub fn forget(&mut self, node: u64) {
        let lookups = u64::MAX;
        self.request(Opcode::Forget, node, &[lookups.as_slice()])
            .unwrap();
    }

    /// A folder's entries, in the order of their names, without `.` and `..`.
    pub fn list(&mut self, folder: u64) -> Result<Vec<ListedNode>> {
        let mut read = fuse::ReadIn {
            size: 4096,
            ..Default::default()
        };
        let mut listed = Vec::new();
        loop {
            let reply = self.request(Opcode::Readdirplus, folder, &[read.as_slice()])?;
            if reply.is_empty() {
                break;
            }

            // Each record is a node, a directory entry, and a name that is padded to eight bytes.
            let mut rest = &reply[..];
            while let Some(entry) = rest.split_off(..size_of::<EntryOut>()) {
                let entry: EntryOut = decode(entry);
                let dirent: fuse::Dirent =
                    decode(rest.split_off(..size_of::<fuse::Dirent>()).unwrap());
                let name_len = dirent.namelen as usize;
                let padded_name = rest.split_off(..name_len.next_multiple_of(8)).unwrap();
                read.offset = dirent.off;

                // `.` and `..` come with no node.
                if entry.nodeid != 0 {
                    listed.push(ListedNode {
                        name: String::from_utf8_lossy(&padded_name[..name_len]).into(),
                        node: entry.nodeid,
                    });
                }
            }
        }
        listed.sort();
        Ok(listed)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Closing the socket ends the server.
        self.front_end = None;
        let ended = self.server.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the server failed");
    }
}

/// Wakes the driver when the server's thread ends, so that a test fails instead of waiting for
/// ever.
struct WakeOnDrop(EventFd);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        let _ = self.0.write(1);
    }
}

fn open_root(share: &Share) -> OwnedFd {
    rustix::fs::open(share.path(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap()
}

fn run_server(socket: UnixStream, shares: Vec<(Share, OwnedFd)>, report: Sender<ShareEvent>) {
    // The server has no capabilities in its jail, so it gets none here, even if the tests run as
    // root.
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none).unwrap();

    let send_event = |event| {
        let _ = report.send(event);
    };
    // No memory is hidden from it.
    let (vmm, window) = Channel::pair().unwrap();
    vmm.send(&([(); 0], 4096), &[]).unwrap();
    let links = ShareLinks {
        vhost_user: socket,
        window,
    };
    serve(links, shares, send_event).unwrap();
}

/// Guest memory in a file, so that the server can map it too.
fn shared_memory() -> GuestMemoryMmap {
    let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(MEMORY_SIZE).unwrap();
    let range = (
        GuestAddress(0),
        MEMORY_SIZE as usize,
        Some(FileOffset::new(file, 0)),
    );
    GuestMemoryMmap::from_ranges_with_files([range]).unwrap()
}

/// A FUSE request about `node`: a header, and `body`.
pub fn message(opcode: u32, node: u64, body: &[u8]) -> Vec<u8> {
    let header = InHeader {
        len: (size_of::<InHeader>() + body.len()) as u32,
        opcode,
        nodeid: node,
        unique: 1,
        ..Default::default()
    };
    [header.as_slice(), body].concat()
}

/// Copies a structure from the start of `bytes`, which need not be aligned for it.
pub fn decode<T: ByteValued + Default>(bytes: &[u8]) -> T {
    let mut value = T::default();
    value
        .as_mut_slice()
        .copy_from_slice(&bytes[..size_of::<T>()]);
    value
}
