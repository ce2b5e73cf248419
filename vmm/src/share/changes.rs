//! Requests that change the host's files. Each begins with `slot_to_change` or `node_to_change`.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FallocateFlags, FileType, Mode, OFlags, RenameFlags, Stat, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use virtiofsd::filesystem::{Entry, ROOT_ID, SetattrValid};
use virtiofsd::fuse::SetattrIn;

use super::nodes::{Access, Identity, Place, open_beneath};
use super::reads::Slot;
use super::{ShareEvent, Tree};

impl Tree {
    fn slot_to_change(&mut self, parent: u64, name: &[u8]) -> Result<Slot> {
        if parent == ROOT_ID {
            return Err(Errno::ROFS);
        }
        let slot = self.slot(parent, name)?;
        self.permit(slot.share, slot.pinned, slot.masked, Some(&slot.place))?;
        Ok(slot)
    }

    fn node_to_change(&mut self, id: u64) -> Result<Identity> {
        if id == ROOT_ID {
            return Err(Errno::ROFS);
        }
        let identity = self.nodes.identity(id)?;
        let place = self.nodes.places(id).next().cloned();
        self.permit(identity.share, identity.pinned, false, place.as_ref())?;
        Ok(identity)
    }

    /// Fails, and reports it, if the share is read-only or the entry at `place` is pinned or masked.
    fn permit(&mut self, share: usize, pinned: bool, masked: bool, place: Option<&Place>) -> Result<()> {
        let writable = self.folders[share].share.is_writable();
        if writable && !pinned && !masked {
            return Ok(());
        }
        let (share, path) = self.describe(share, place);
        let (event, error) = match (writable, pinned) {
            (false, _) => (ShareEvent::ReadOnly { share, path }, Errno::ROFS),
            (true, true) => (ShareEvent::Pinned { share, path }, Errno::PERM),
            (true, false) => (ShareEvent::Masked { share, path }, Errno::PERM),
        };
        self.events.report(event);
        Err(error)
    }

    /// Fails, and reports it, unless the share may grow by this much.
    fn need_room(&mut self, share: usize, bytes: u64, files: u64) -> Result<()> {
        let folder = &self.folders[share];
        if folder.quota.is_overdrawn()
            || folder.quota.left().is_some_and(|left| bytes > left.bytes || files > left.files)
        {
            self.events.report(ShareEvent::QuotaReached { share: folder.share.name().into() });
            return Err(Errno::DQUOT);
        }
        Ok(())
    }

    /// Adds one entry to a folder, by `make`.
    fn add(&mut self, slot: Slot, make: impl FnOnce(&Slot) -> Result<()>) -> Result<Entry> {
        self.need_room(slot.share, 0, 1)?;
        if self.nodes.is_full() {
            return Err(Errno::NFILE);
        }
        make(&slot)?;
        self.folders[slot.share].quota.charge(0, 1);
        let stat = slot.stat()?;
        self.found(slot, &stat)
    }

    pub fn make_folder(&mut self, parent: u64, name: &[u8], mode: u32) -> Result<Entry> {
        let slot = self.slot_to_change(parent, name)?;
        self.add(slot, |slot| fs::mkdirat(&slot.folder, name, host_mode(FileType::Directory, mode)))
    }

    pub fn make_symlink(&mut self, parent: u64, name: &[u8], target: &[u8]) -> Result<Entry> {
        let slot = self.slot_to_change(parent, name)?;
        self.add(slot, |slot| fs::symlinkat(target, &slot.folder, name))
    }

    /// Makes a regular file, a FIFO or a socket's name; never a device.
    pub fn make_file(&mut self, parent: u64, name: &[u8], mode: u32) -> Result<Entry> {
        let (slot, kind) = (self.slot_to_change(parent, name)?, FileType::from_raw_mode(mode));
        let (mode, mut file) = (host_mode(kind, mode), None);
        let entry = self.add(slot, |slot| match kind {
            FileType::RegularFile => {
                open_beneath(&slot.folder, name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, mode)
                    .map(|created| file = Some(created))
            }
            FileType::Fifo | FileType::Socket => fs::mknodat(&slot.folder, name, kind, mode, 0),
            _ => Err(Errno::PERM),
        })?;
        if let Some(file) = file {
            self.nodes.cache(entry.inode, Access::Write, file);
        }
        Ok(entry)
    }

    pub fn link(&mut self, id: u64, parent: u64, name: &[u8]) -> Result<Entry> {
        let slot = self.slot_to_change(parent, name)?;
        if self.nodes.identity(id)?.share != slot.share {
            return Err(Errno::XDEV);
        }
        // A second name for a pinned file would be a way to write to it.
        let identity = self.node_to_change(id)?;
        let places: Vec<_> = self.nodes.places(id).cloned().collect();
        let source = places.iter().find_map(|place| {
            let source = self.slot(place.parent, &place.name).ok()?;
            source.stat().ok().filter(|stat| identity.is(stat)).map(|stat| (source, stat))
        });
        let (source, stat) = source.ok_or(Errno::STALE)?;
        let is_device = matches!(identity.kind(), FileType::BlockDevice | FileType::CharacterDevice);
        if is_device || stat.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0 {
            return Err(Errno::PERM);
        }
        self.add(slot, |slot| fs::linkat(&source.folder, source.name(), &slot.folder, name, AtFlags::empty()))
    }

    pub fn remove(&mut self, parent: u64, name: &[u8], flags: AtFlags) -> Result<()> {
        let slot = self.slot_to_change(parent, name)?;
        self.vacate(&slot, &slot.stat()?, || fs::unlinkat(&slot.folder, name, flags))
    }

    pub fn rename(&mut self, from: (u64, &[u8]), to: (u64, &[u8]), flags: RenameFlags) -> Result<()> {
        let (from, to) = (self.slot_to_change(from.0, from.1)?, self.slot_to_change(to.0, to.1)?);
        if from.share != to.share {
            return Err(Errno::XDEV);
        }
        // The remaining flag leaves a device node behind.
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let moving = from.identity(&from.stat()?);
        let rename = || fs::renameat_with(&from.folder, from.name(), &to.folder, to.name(), flags);
        match to.stat() {
            // Between two names of one file, a rename does nothing.
            Ok(target) if moving.is(&target) => return rename(),
            Ok(target) if flags.contains(RenameFlags::EXCHANGE) => {
                rename()?;
                self.nodes.moved(to.identity(&target), Some(&to.place), from.place.clone());
            }
            Ok(target) => self.vacate(&to, &target, rename)?,
            Err(_) => rename()?,
        }
        self.nodes.moved(moving, Some(&from.place), to.place);
        Ok(())
    }

    /// Takes the file with `stat` out of `slot`, by `remove`.
    fn vacate(&mut self, slot: &Slot, stat: &Stat, remove: impl FnOnce() -> Result<()>) -> Result<()> {
        let identity = slot.identity(stat);
        let held = self.nodes.hold(identity);
        remove()?;
        // A file that is kept open still takes up its space, until the guest forgets it.
        let kept = self.nodes.removed(identity, &slot.place, held);
        let freed = if !kept && stat.st_nlink == 1 { content_len(stat) } else { 0 };
        self.folders[slot.share].quota.charge(-freed, -1);
        Ok(())
    }

    pub fn forget(&mut self, id: u64, count: u64) {
        if let Some((share, file)) = self.nodes.forget(id, count)
            && let Ok(stat @ Stat { st_nlink: 0, .. }) = fs::fstat(file)
        {
            self.folders[share].quota.charge(-content_len(&stat), 0);
        }
    }

    /// Runs `change` on a regular file, if the quota has room for the size that `end` gives from the present one. What
    /// is charged is what really happened, since the guest can send more bytes than it declares.
    fn resize<T>(
        &mut self,
        id: u64,
        end: impl FnOnce(u64) -> Option<u64>,
        change: impl FnOnce(&Arc<File>) -> io::Result<T>,
    ) -> io::Result<T> {
        let share = self.node_to_change(id)?.share;
        let file = self.nodes.open(id, Access::Write)?;
        let before = fs::fstat(&file)?;
        let end = end(before.st_size as u64).filter(|end| i64::try_from(*end).is_ok()).ok_or(Errno::FBIG)?;
        if let Some(growth @ 1..) = end.checked_sub(before.st_size as u64) {
            self.need_room(share, growth, 0)?;
        }
        // The kernel does this too, but only to a writer without privileges.
        if before.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0 {
            fs::fchmod(&file, host_mode(FileType::RegularFile, before.st_mode))?;
        }
        let result = change(&file);
        if self.folders[share].quota.left().is_some() {
            self.folders[share].quota.charge(fs::fstat(&file)?.st_size - before.st_size, 0);
        }
        result
    }

    /// Writes `len` bytes by `write`, which is told whether to append in place of using `offset`.
    pub fn write(
        &mut self,
        id: u64,
        (offset, len): (u64, u32),
        appending: bool,
        write: impl FnOnce(&File, bool) -> io::Result<usize>,
    ) -> io::Result<usize> {
        // Where the host may have added to the file, the guest's idea of its end is not to be relied on.
        let share = self.nodes.identity(id)?.share;
        let append = appending && !self.folders[share].share.exclusive;
        // Once overdrawn, even a write that claims to stay inside the file is refused.
        self.need_room(share, 0, 0)?;
        let end = |size: u64| offset.max(if append { size } else { 0 }).checked_add(len.into());
        self.resize(id, end, |file| write(file, append))
    }

    pub fn allocate(&mut self, id: u64, flags: FallocateFlags, offset: u64, len: u64) -> io::Result<()> {
        // The other modes can take space without changing the size, which is all that the quota sees.
        let punch = flags == FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if !punch && !flags.is_empty() {
            return Err(Errno::OPNOTSUPP.into());
        }
        let end = |_| if punch { Some(0) } else { offset.checked_add(len) };
        self.resize(id, end, |file| Ok(fs::fallocate(file, flags, offset, len)?))
    }

    /// A change of owner succeeds and does nothing, as does a change of mode to anything but a file or folder.
    pub fn set_attributes(&mut self, id: u64, new: &SetattrIn, valid: SetattrValid) -> io::Result<()> {
        let kind = self.node_to_change(id)?.kind();
        if valid.contains(SetattrValid::SIZE) {
            self.resize(id, |_| Some(new.size), |file| file.set_len(new.size))?;
        }
        if valid.contains(SetattrValid::MODE) && matches!(kind, FileType::RegularFile | FileType::Directory) {
            fs::fchmod(self.nodes.open(id, Access::Read)?, host_mode(kind, new.mode))?;
        }
        if valid.intersects(SetattrValid::ATIME | SetattrValid::MTIME) {
            let time = |given, now, seconds: u64, nanos: u32| match (valid.contains(given), valid.contains(now)) {
                (false, _) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
                (true, true) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
                (true, false) => Timespec { tv_sec: seconds as i64, tv_nsec: nanos.into() },
            };
            let times = Timestamps {
                last_access: time(SetattrValid::ATIME, SetattrValid::ATIME_NOW, new.atime, new.atimensec),
                last_modification: time(SetattrValid::MTIME, SetattrValid::MTIME_NOW, new.mtime, new.mtimensec),
            };
            fs::utimensat(self.nodes.open(id, Access::Path)?, c"", &times, AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }
}

/// No setuid or setgid bit, and nothing that keeps the host's user from reading a file or emptying a folder.
fn host_mode(kind: FileType, mode: u32) -> Mode {
    Mode::from_raw_mode(if kind == FileType::Directory { mode & 0o1777 | 0o700 } else { mode & 0o777 | 0o400 })
}

fn content_len(stat: &Stat) -> i64 {
    if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile { stat.st_size } else { 0 }
}
