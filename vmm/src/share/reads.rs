//! Requests that change nothing on the host.

use std::ffi::CString;
use std::fs::File;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, FileType, RawDir, SeekFrom, Stat, StatFs, fstat, statat};
use rustix::io::{Errno, Result};
use virtiofsd::filesystem::{Entry, ROOT_ID};
use virtiofsd::fuse::Attr;

use super::nodes::{Access, FIRST_SHARE, Identity, Place};
use super::quota::Space;
use super::spec::{NAME_MAX, is_file_name};
use super::{ShareEvent, Tree};

/// How long the guest may believe what it was told of a share that only it changes, and of one that the host may change.
const FOR_GOOD: Duration = Duration::from_secs(365 * 24 * 3600);
const BRIEFLY: Duration = Duration::from_secs(1);
/// Bytes of directory entries read at a time: about as many entries as fit, with attributes, in the guest's one page.
const LISTING_LEN: usize = 1024;

/// A checked name in a folder that the guest knows.
pub(super) struct Slot {
    pub place: Place,
    pub folder: Arc<File>,
    pub share: usize,
    pub pinned: bool,
    pub masked: bool,
}

impl Slot {
    pub fn name(&self) -> &[u8] {
        &self.place.name
    }

    pub fn stat(&self) -> Result<Stat> {
        statat(&self.folder, self.name(), AtFlags::SYMLINK_NOFOLLOW)
    }

    pub fn identity(&self, stat: &Stat) -> Identity {
        Identity::new(self.share, self.pinned, stat)
    }
}

pub(super) struct Listed {
    pub name: CString,
    pub inode: u64,
    pub kind: FileType,
    /// Where the listing goes on after this entry.
    pub next: u64,
}

impl Tree {
    /// Every name from the guest comes through here.
    pub fn slot(&mut self, parent: u64, name: &[u8]) -> Result<Slot> {
        if name.len() > NAME_MAX {
            return Err(Errno::NAMETOOLONG);
        }
        if !is_file_name(name) {
            self.events.malformed("a name that is empty, `.` or `..`, or has a `/`");
            return Err(Errno::INVAL);
        }
        let above = self.nodes.identity(parent)?;
        if above.kind() != FileType::Directory {
            return Err(Errno::NOTDIR);
        }
        let rules = &self.folders[above.share].rules;
        Ok(Slot {
            place: Place { parent, name: name.into() },
            share: above.share,
            pinned: above.pinned || (self.nodes.is_share_root(parent) && rules.pins(name)),
            masked: rules.masks(name),
            folder: self.nodes.open(parent, Access::Path)?,
        })
    }

    /// The share's name and the path within it, for an event.
    pub fn describe(&self, share: usize, place: Option<&Place>) -> (String, String) {
        let path = place.map(|place| self.nodes.path(place).unwrap_or_else(|_| place.name.to_vec()));
        (self.folders[share].share.name().into(), String::from_utf8_lossy(&path.unwrap_or_default()).into())
    }

    pub fn lookup(&mut self, parent: u64, name: &[u8]) -> Result<Entry> {
        if parent == ROOT_ID {
            let share = self.folders.iter().position(|folder| folder.share.name().as_bytes() == name);
            let id = FIRST_SHARE + share.ok_or(Errno::NOENT)? as u64;
            return self.attributes(id).map(|(attr, lifetime)| entry(id, attr, lifetime));
        }
        let slot = self.slot(parent, name)?;
        match slot.stat() {
            Ok(stat) if !slot.masked => return self.found(slot, &stat),
            Ok(_) => {
                let (share, path) = self.describe(slot.share, Some(&slot.place));
                self.events.report(ShareEvent::Masked { share, path });
            }
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error),
        }
        // Node 0 says "no such name", and unlike an error it can be cached.
        Ok(entry(0, Attr::default(), self.lifetime(slot.share)))
    }

    /// Gives the guest the file that is in `slot`.
    pub fn found(&mut self, slot: Slot, stat: &Stat) -> Result<Entry> {
        let identity = slot.identity(stat);
        let mut entry = entry(self.nodes.found(identity, slot.place)?, attributes(stat), self.lifetime(slot.share));
        // The guest caches a symlink's target by node, and one that the host makes anew often gets the old inode number.
        if identity.kind() == FileType::Symlink && !self.folders[slot.share].share.exclusive {
            entry.generation = u64::from(stat.st_mtime as u32 ^ stat.st_mtime_nsec as u32);
        }
        Ok(entry)
    }

    pub fn attributes(&mut self, id: u64) -> Result<(Attr, Duration)> {
        if id == ROOT_ID {
            return Ok((Attr { ino: ROOT_ID, mode: libc::S_IFDIR | 0o555, nlink: 2, ..Attr::default() }, FOR_GOOD));
        }
        let stat = fstat(self.nodes.open(id, Access::Path)?)?;
        Ok((attributes(&stat), self.lifetime(self.nodes.identity(id)?.share)))
    }

    pub fn read_link(&mut self, id: u64) -> Result<Vec<u8>> {
        rustix::fs::readlinkat(self.nodes.open(id, Access::Path)?, c"", Vec::new()).map(CString::into_bytes)
    }

    /// Some of the entries from `offset` on. None means the end.
    pub fn list(&mut self, id: u64, offset: u64) -> Result<Vec<Listed>> {
        if id == ROOT_ID {
            let shares = (1..).zip(&self.folders).skip(offset as usize).map(|(next, folder)| {
                let name = CString::new(folder.share.name()).unwrap_or_default();
                Listed { name, inode: ROOT_ID + next, kind: FileType::Directory, next }
            });
            return Ok(shares.collect());
        }
        let folder = self.nodes.open(id, Access::Read)?;
        let identity = self.nodes.identity(id)?;
        rustix::fs::seek(&folder, SeekFrom::Start(offset))?;
        let mut buffer = [MaybeUninit::uninit(); LISTING_LEN];
        let (mut entries, mut listed) = (RawDir::new(&folder, &mut buffer), Vec::new());
        while (listed.is_empty() || !entries.is_buffer_empty())
            && let Some(entry) = entries.next().transpose()?
        {
            let (name, kind, next) = (entry.file_name(), entry.file_type(), entry.next_entry_cookie());
            if !is_file_name(name.to_bytes()) || !self.folders[identity.share].rules.masks(name.to_bytes()) {
                listed.push(Listed {
                    name: name.into(),
                    inode: inode_number(identity.device, entry.ino()),
                    kind,
                    next,
                });
            }
        }
        Ok(listed)
    }

    /// The host file system's figures, with no more free than the quota leaves.
    pub fn space(&mut self, id: u64) -> Result<StatFs> {
        let share = if id == ROOT_ID { 0 } else { self.nodes.identity(id)?.share };
        let mut space = rustix::fs::fstatfs(self.nodes.open(FIRST_SHARE + share as u64, Access::Path)?)?;
        if let Some(Space { bytes, files }) = self.folders[share].quota.left() {
            space.f_bavail = space.f_bavail.min(bytes / space.f_frsize.max(1) as u64);
            space.f_bfree = space.f_bavail;
            space.f_ffree = space.f_ffree.min(files);
        }
        Ok(space)
    }

    fn lifetime(&self, share: usize) -> Duration {
        if self.folders[share].share.exclusive { FOR_GOOD } else { BRIEFLY }
    }
}

fn entry(inode: u64, attr: Attr, lifetime: Duration) -> Entry {
    Entry { inode, generation: 0, attr, attr_timeout: lifetime, entry_timeout: lifetime }
}

/// Everything belongs to the guest's root, whoever owns it on the host.
fn attributes(stat: &Stat) -> Attr {
    Attr {
        ino: inode_number(stat.st_dev, stat.st_ino),
        size: stat.st_size as u64,
        blocks: stat.st_blocks as u64,
        atime: stat.st_atime as u64,
        mtime: stat.st_mtime as u64,
        ctime: stat.st_ctime as u64,
        atimensec: stat.st_atime_nsec as u32,
        mtimensec: stat.st_mtime_nsec as u32,
        ctimensec: stat.st_ctime_nsec as u32,
        mode: stat.st_mode & !(libc::S_ISUID | libc::S_ISGID),
        nlink: stat.st_nlink as u32,
        blksize: stat.st_blksize as u32,
        ..Attr::default()
    }
}

/// The guest sees all shares as one device, so the host's device goes into the high bits: else `cp` and `find` could
/// take two files for one.
fn inode_number(device: u64, inode: u64) -> u64 {
    inode ^ (device.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41 << 40)
}
