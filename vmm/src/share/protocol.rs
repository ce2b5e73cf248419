//! FUSE. virtiofsd decodes and encodes; this file checks what it takes on trust, and maps requests onto the tree.
//!
//! What is not implemented here is answered with `ENOSYS`, and the guest never asks again. That is on purpose for OPEN,
//! OPENDIR, CREATE and FLUSH, whose round trips it saves; for locks, which the guest then keeps by itself; and for
//! extended attributes, so that no capability or ACL reaches the host.

use std::ffi::CStr;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::fs::{AtFlags, FallocateFlags, FileType, RenameFlags};
use rustix::io::Errno;
use virtiofsd::descriptor_utils::{Reader, Writer};
use virtiofsd::filesystem::{
    Context, DirEntry, DirectoryIterator, Entry, Extensions, FileSystem, FsOptions, SetattrValid, ZeroCopyReader,
    ZeroCopyWriter,
};
use virtiofsd::fuse::{self, Attr, InHeader, Opcode, OutHeader, SetattrIn};
use virtiofsd::oslib::WritevFlags;
use virtiofsd::server::Server;
use vm_memory::ByteValued;

use super::Tree;
use super::nodes::Access;
use super::reads::Listed;

/// The most data in one read or write, which is also the most that Linux asks for.
const MAX_DATA: u32 = 1 << 20;
const PAGE: u32 = 4096;
/// The most bytes that a request or the room for its reply may have: the data, and a page of headers.
pub(super) const MAX_MESSAGE: usize = (MAX_DATA + PAGE) as usize;

const OPTIONS: FsOptions = FsOptions::ASYNC_READ
    .union(FsOptions::ASYNC_DIO)
    .union(FsOptions::BIG_WRITES)
    .union(FsOptions::MAX_PAGES)
    .union(FsOptions::PARALLEL_DIROPS)
    .union(FsOptions::DO_READDIRPLUS)
    .union(FsOptions::CACHE_SYMLINKS)
    // Spares the guest a look for setuid bits before each `chown`. It is never shown one, and a write clears them.
    .union(FsOptions::HANDLE_KILLPRIV);

#[derive(Clone, Copy)]
pub(super) struct Fuse<'a>(pub &'a Mutex<Tree>);

impl<'a> Fuse<'a> {
    /// The lock is only there because virtiofsd wants a file system that threads could share.
    pub fn tree(self) -> MutexGuard<'a, Tree> {
        crate::lock(self.0)
    }

    /// Answers one request, and returns the length of the reply. `None` means that it was malformed.
    pub fn answer(self, request: Reader<'_>, reply: Writer<'_>) -> Option<usize> {
        if request.available_bytes() > MAX_MESSAGE || reply.available_bytes() > MAX_MESSAGE {
            return None;
        }
        let mut body = request.clone();
        let header: InHeader = body.read_obj().ok()?;
        match Opcode::try_from(header.opcode) {
            Ok(Opcode::Init) => {
                let exclusive = self.tree().folders.iter().all(|folder| folder.share.exclusive);
                negotiate(&header, body, reply, exclusive).ok()
            }
            // These two have no reply. virtiofsd reads the opcode again, by when the guest may have changed it, and it
            // panics on a READ with no room for a header: so it only ever gets requests that have the room.
            Ok(Opcode::Forget) => {
                self.tree().forget(header.nodeid, body.read_obj::<fuse::ForgetIn>().ok()?.nlookup);
                Some(0)
            }
            Ok(Opcode::BatchForget) => {
                for _ in 0..body.read_obj::<fuse::BatchForgetIn>().ok()?.count {
                    let one: fuse::ForgetOne = body.read_obj().ok()?;
                    self.tree().forget(one.nodeid, one.nlookup);
                }
                Some(0)
            }
            _ if reply.available_bytes() < size_of::<OutHeader>() => None,
            _ => Server::new(self).handle_message(request, reply, None::<&mut ()>).ok(),
        }
    }
}

/// virtiofsd's own answer always turns on `ATOMIC_O_TRUNC`, which leaves truncation to an OPEN that we never get.
fn negotiate(request: &InHeader, mut body: Reader<'_>, mut reply: Writer<'_>, exclusive: bool) -> io::Result<usize> {
    // This drops cached content when a file's time changes, which is how the guest sees an edit by the host. But it
    // does so after the guest's own writes too.
    let options = if exclusive { OPTIONS } else { OPTIONS | FsOptions::AUTO_INVAL_DATA };
    let offer: fuse::InitInCompat = body.read_obj()?;
    let answer = fuse::InitOut {
        major: fuse::KERNEL_VERSION,
        minor: fuse::KERNEL_MINOR_VERSION,
        max_readahead: offer.max_readahead,
        flags: offer.flags & options.bits() as u32,
        max_background: 256,
        congestion_threshold: 192,
        max_write: MAX_DATA,
        max_pages: (MAX_DATA / PAGE) as u16,
        time_gran: 1,
        ..Default::default()
    };
    let len = size_of::<OutHeader>() + size_of_val(&answer);
    reply.write_all(OutHeader { len: len as u32, error: 0, unique: request.unique }.as_slice())?;
    reply.write_all(answer.as_slice()).map(|()| len)
}

pub(super) struct Listing {
    entries: Vec<Listed>,
    given: usize,
}

impl DirectoryIterator for Listing {
    fn next(&mut self) -> Option<DirEntry<'_>> {
        let Listed { name, inode, kind, next } = self.entries.get(self.given)?;
        self.given += 1;
        let type_ = if *kind == FileType::Unknown { 0 } else { kind.as_raw_mode() >> 12 };
        Some(DirEntry { ino: *inode, offset: *next, type_, name })
    }
}

/// virtiofsd panics on an offset that does not fit `off_t`, and may move as much as a whole message past `offset`.
fn check_offset(offset: u64) -> Result<(), Errno> {
    if offset <= i64::MAX as u64 - MAX_MESSAGE as u64 { Ok(()) } else { Err(Errno::FBIG) }
}

impl FileSystem for Fuse<'_> {
    type Inode = u64;
    type Handle = u64;
    type DirIter = Listing;

    fn lookup(&self, _: Context, parent: u64, name: &CStr) -> io::Result<Entry> {
        Ok(self.tree().lookup(parent, name.to_bytes())?)
    }

    fn forget(&self, _: Context, id: u64, count: u64) {
        self.tree().forget(id, count);
    }

    fn getattr(&self, _: Context, id: u64, _: Option<u64>) -> io::Result<(Attr, Duration)> {
        Ok(self.tree().attributes(id)?)
    }

    fn setattr(
        &self,
        _: Context,
        id: u64,
        new: SetattrIn,
        _: Option<u64>,
        valid: SetattrValid,
    ) -> io::Result<(Attr, Duration)> {
        let mut tree = self.tree();
        tree.set_attributes(id, &new, valid)?;
        Ok(tree.attributes(id)?)
    }

    fn readlink(&self, _: Context, id: u64) -> io::Result<Vec<u8>> {
        Ok(self.tree().read_link(id)?)
    }

    fn symlink(&self, _: Context, target: &CStr, parent: u64, name: &CStr, _: Extensions) -> io::Result<Entry> {
        Ok(self.tree().make_symlink(parent, name.to_bytes(), target.to_bytes())?)
    }

    fn mknod(&self, _: Context, at: u64, name: &CStr, mode: u32, _: u32, _: u32, _: Extensions) -> io::Result<Entry> {
        Ok(self.tree().make_file(at, name.to_bytes(), mode)?)
    }

    fn mkdir(&self, _: Context, parent: u64, name: &CStr, mode: u32, _: u32, _: Extensions) -> io::Result<Entry> {
        Ok(self.tree().make_folder(parent, name.to_bytes(), mode)?)
    }

    fn unlink(&self, _: Context, parent: u64, name: &CStr) -> io::Result<()> {
        Ok(self.tree().remove(parent, name.to_bytes(), AtFlags::empty())?)
    }

    fn rmdir(&self, _: Context, parent: u64, name: &CStr) -> io::Result<()> {
        Ok(self.tree().remove(parent, name.to_bytes(), AtFlags::REMOVEDIR)?)
    }

    fn rename(&self, _: Context, from: u64, old: &CStr, to: u64, new: &CStr, flags: u32) -> io::Result<()> {
        Ok(self.tree().rename((from, old.to_bytes()), (to, new.to_bytes()), RenameFlags::from_bits_retain(flags))?)
    }

    fn link(&self, _: Context, id: u64, parent: u64, name: &CStr) -> io::Result<Entry> {
        Ok(self.tree().link(id, parent, name.to_bytes())?)
    }

    fn open(&self, _: Context, _: u64, _: bool, _: u32) -> io::Result<(Option<u64>, fuse::OpenOptions)> {
        Err(Errno::NOSYS.into())
    }

    fn opendir(&self, _: Context, _: u64, _: u32) -> io::Result<(Option<u64>, fuse::OpenOptions)> {
        Err(Errno::NOSYS.into())
    }

    fn read<W: ZeroCopyWriter>(
        &self,
        _: Context,
        id: u64,
        _: u64,
        mut reply: W,
        len: u32,
        offset: u64,
        _: Option<u64>,
        _: u32,
    ) -> io::Result<usize> {
        check_offset(offset)?;
        reply.read_from_file_at(&*self.tree().nodes.open(id, Access::Read)?, len as usize, offset, None)
    }

    fn write<R: ZeroCopyReader>(
        &self,
        _: Context,
        id: u64,
        _: u64,
        mut data: R,
        len: u32,
        offset: u64,
        _: Option<u64>,
        from_mapping: bool,
        _: bool,
        flags: u32,
    ) -> io::Result<usize> {
        check_offset(offset)?;
        let appending = !from_mapping && flags & libc::O_APPEND as u32 != 0;
        self.tree().write(id, (offset, len), appending, |file, append| {
            data.write_to_file_at(file, len as usize, offset, append.then_some(WritevFlags::RWF_APPEND))
        })
    }

    fn fsync(&self, _: Context, id: u64, _: bool, _: u64) -> io::Result<()> {
        Ok(rustix::fs::fsync(self.tree().nodes.open(id, Access::Read)?)?)
    }

    fn fallocate(&self, _: Context, id: u64, _: u64, mode: u32, offset: u64, len: u64) -> io::Result<()> {
        self.tree().allocate(id, FallocateFlags::from_bits_retain(mode), offset, len)
    }

    fn readdir(&self, _: Context, id: u64, _: u64, _: u32, offset: u64) -> io::Result<Listing> {
        Ok(Listing { entries: self.tree().list(id, offset)?, given: 0 })
    }

    fn statfs(&self, _: Context, id: u64) -> io::Result<libc::statvfs64> {
        let host = self.tree().space(id)?;
        #[allow(unsafe_code)]
        // SAFETY: the structure holds only integers. Its private padding leaves no other way to make one.
        let mut space: libc::statvfs64 = unsafe { std::mem::zeroed() };
        (space.f_bsize, space.f_frsize) = (host.f_bsize as u64, host.f_frsize as u64);
        (space.f_blocks, space.f_bfree, space.f_bavail) = (host.f_blocks, host.f_bfree, host.f_bavail);
        (space.f_files, space.f_ffree, space.f_namemax) = (host.f_files, host.f_ffree, host.f_namelen as u64);
        Ok(space)
    }

    /// Every write has reached the host's kernel by the time that it is answered. This must succeed all the same, or the
    /// guest's `sync` would stop waiting for its mapped pages to be written.
    fn syncfs(&self, _: Context, _: u64) -> io::Result<()> {
        Ok(())
    }
}
