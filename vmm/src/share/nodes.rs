//! The files that the guest knows by number, and the one way from a number to a descriptor.
//!
//! A node holds no descriptor, only the places (parent and name) where its file was seen. Opening one builds a path from
//! the share's root, lets the kernel refuse any symlink or escape on it, and checks that the file is still the same.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, fchmod, fstat, openat2};
use rustix::io::{Errno, Result};

/// The node of the first share's root. Node 1 is the device's own root, which is not in the table.
pub(super) const FIRST_SHARE: u64 = 2;
/// About 500 MiB of table, and more files than a guest of several GiB can cache.
pub(super) const MAX_NODES: usize = if cfg!(test) { 1 << 19 } else { 1 << 21 };
/// Descriptors held for files that are removed but still in use. With the cache, this fits a limit of 1,024.
pub(super) const MAX_KEPT: usize = 512;
const CACHE_SLOTS: u64 = 256;
/// The names remembered for a file with hard links. If they all go, the guest is told to look it up again.
const MAX_PLACES: usize = 8;
const PATH_MAX: usize = 4096;

/// What a descriptor is good for. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Path,
    Read,
    Write,
}

/// What makes two names the same node. It never changes, so no rename or link can take a pin off a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub share: usize,
    pub pinned: bool,
    format: u32,
    pub device: u64,
    inode: u64,
}

impl Identity {
    pub fn new(share: usize, pinned: bool, stat: &Stat) -> Self {
        Self { share, pinned, format: stat.st_mode & libc::S_IFMT, device: stat.st_dev, inode: stat.st_ino }
    }

    pub fn kind(self) -> FileType {
        FileType::from_raw_mode(self.format)
    }

    pub fn is(self, stat: &Stat) -> bool {
        self == Self::new(self.share, self.pinned, stat)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub parent: u64,
    pub name: Box<[u8]>,
}

struct Node {
    identity: Identity,
    /// How many times the guest was given this node and has not forgotten it.
    lookups: u64,
    /// The latest is last.
    places: Vec<Place>,
    /// Set while the file has no place left. The guest sends no OPEN, so any file that it knows may be open.
    kept: Option<Arc<File>>,
}

struct Root {
    folder: Arc<File>,
    identity: Identity,
    exclusive: bool,
}

struct Cached {
    id: u64,
    access: Access,
    file: Arc<File>,
}

#[derive(Default)]
pub(super) struct Nodes {
    roots: Vec<Root>,
    nodes: HashMap<u64, Node>,
    ids: HashMap<Identity, u64>,
    /// How many nodes have been made. No id is used twice, so a stale one can never mean another file.
    made: u64,
    kept: usize,
    /// Recently used descriptors. Each node has one slot that it can be in.
    cache: HashMap<u64, Cached>,
}

impl Nodes {
    /// Call this for each share before any other method.
    pub fn add_share(&mut self, folder: OwnedFd, exclusive: bool) -> Result<()> {
        let identity = Identity::new(self.roots.len(), false, &fstat(&folder)?);
        self.roots.push(Root { folder: Arc::new(folder.into()), identity, exclusive });
        self.made += 1;
        Ok(())
    }

    pub fn is_share_root(&self, id: u64) -> bool {
        self.root(id).is_some()
    }

    fn root(&self, id: u64) -> Option<&Root> {
        self.roots.get(id.checked_sub(FIRST_SHARE)? as usize)
    }

    pub fn identity(&self, id: u64) -> Result<Identity> {
        let root = self.root(id).map(|root| root.identity);
        root.or_else(|| self.nodes.get(&id).map(|node| node.identity)).ok_or(Errno::STALE)
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MAX_NODES
    }

    /// Counts one lookup of the file that was found at `place`.
    pub fn found(&mut self, identity: Identity, place: Place) -> Result<u64> {
        let id = match self.ids.get(&identity) {
            Some(id) => *id,
            None if self.is_full() => return Err(Errno::NFILE),
            None => {
                let id = FIRST_SHARE + self.made;
                self.made += 1;
                self.ids.insert(identity, id);
                self.nodes.insert(id, Node { identity, lookups: 0, places: Vec::with_capacity(1), kept: None });
                id
            }
        };
        self.nodes.entry(id).and_modify(|node| node.lookups += 1);
        self.moved(identity, None, place);
        Ok(id)
    }

    /// Notes that a file, if the guest knows it, is now at `to` and no longer at `from`.
    pub fn moved(&mut self, identity: Identity, from: Option<&Place>, to: Place) {
        let Some(node) = self.ids.get(&identity).and_then(|id| self.nodes.get_mut(id)) else { return };
        node.places.retain(|place| *place != to && Some(place) != from);
        if node.places.len() == MAX_PLACES {
            node.places.remove(0);
        }
        node.places.push(to);
        self.kept -= usize::from(node.kept.take().is_some());
    }

    /// Opens a file that is about to lose a name, for [`removed`](Self::removed).
    pub fn hold(&mut self, identity: Identity) -> Option<Arc<File>> {
        let id = *self.ids.get(&identity)?;
        [Access::Write, Access::Read, Access::Path].into_iter().find_map(|access| self.open(id, access).ok())
    }

    /// Notes that a file has lost `place`, and says whether its node keeps it open.
    pub fn removed(&mut self, identity: Identity, place: &Place, held: Option<Arc<File>>) -> bool {
        let Some((id, node)) = self.ids.get(&identity).and_then(|id| Some((*id, self.nodes.get_mut(id)?))) else {
            return false;
        };
        node.places.retain(|known| known != place);
        let unlinked = held.as_ref().is_some_and(|file| fstat(file).is_ok_and(|stat| stat.st_nlink == 0));
        if !node.places.is_empty() && !unlinked && held.is_some() {
            return false;
        }
        node.places.clear();
        if node.kept.is_none() && self.kept < MAX_KEPT && held.is_some() {
            node.kept = held;
            self.kept += 1;
        }
        let kept = node.kept.is_some();
        if !kept {
            self.drop_node(id);
        }
        kept
    }

    /// Takes back `count` lookups. If that ends a node that kept its file open, returns the file and its share.
    pub fn forget(&mut self, id: u64, count: u64) -> Option<(usize, Arc<File>)> {
        let node = self.nodes.get_mut(&id)?;
        node.lookups = node.lookups.saturating_sub(count);
        if node.lookups == 0 { self.drop_node(id) } else { None }
    }

    fn drop_node(&mut self, id: u64) -> Option<(usize, Arc<File>)> {
        let node = self.nodes.remove(&id)?;
        self.ids.remove(&node.identity);
        if self.cached(id).is_some() {
            self.cache.remove(&(id % CACHE_SLOTS));
        }
        self.kept -= usize::from(node.kept.is_some());
        node.kept.map(|file| (node.identity.share, file))
    }

    /// The places where a node may be, the latest first.
    pub fn places(&self, id: u64) -> impl Iterator<Item = &Place> {
        self.nodes.get(&id).into_iter().flat_map(|node| node.places.iter().rev())
    }

    /// The path from the share's root. The length limit also ends a cycle, which renames on the host can make.
    pub fn path<'a>(&'a self, mut place: &'a Place) -> Result<Vec<u8>> {
        let (mut names, mut len) = (vec![&*place.name], place.name.len());
        while !self.is_share_root(place.parent) {
            place = self.places(place.parent).next().ok_or(Errno::STALE)?;
            names.push(&place.name);
            len += 1 + place.name.len();
            if len >= PATH_MAX {
                return Err(Errno::NAMETOOLONG);
            }
        }
        names.reverse();
        Ok(names.join(&b'/'))
    }

    /// A descriptor for a node. Only a regular file is ever opened to write, and only that or a folder to read, so no
    /// FIFO or device on the host can hold the server up.
    pub fn open(&mut self, id: u64, access: Access) -> Result<Arc<File>> {
        let identity = self.identity(id)?;
        let flags = match (access, identity.kind()) {
            (Access::Path, _) => OFlags::PATH,
            (Access::Read, FileType::Directory) => OFlags::RDONLY | OFlags::DIRECTORY,
            (Access::Read, FileType::RegularFile) => OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
            (Access::Write, FileType::RegularFile) => OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOCTTY,
            _ => return Err(Errno::INVAL),
        };
        if let Some(file) = self.nodes.get(&id).and_then(|node| node.kept.as_ref()) {
            return Ok(file.clone());
        }
        if let Some(cached) = self.cached(id).filter(|cached| cached.access >= access) {
            return Ok(cached.file.clone());
        }
        let file = match self.root(id) {
            Some(root) if access == Access::Path => return Ok(root.folder.clone()),
            Some(root) => open_beneath(&root.folder, b".", flags, Mode::empty()),
            None => match self.find(id, identity, flags) {
                Err(Errno::ACCESS) if access == Access::Write => self.find_read_only_file(id, identity, flags),
                found => found,
            },
        };
        Ok(self.cache(id, access, file?))
    }

    fn cached(&self, id: u64) -> Option<&Cached> {
        self.cache.get(&(id % CACHE_SLOTS)).filter(|cached| cached.id == id)
    }

    pub fn cache(&mut self, id: u64, access: Access, file: File) -> Arc<File> {
        let file = Arc::new(file);
        // The host may move a folder out of a share that it also uses, and a descriptor would follow it there.
        let stays = |node: Identity| node.kind() != FileType::Directory || self.roots[node.share].exclusive;
        if self.identity(id).is_ok_and(stays) {
            self.cache.insert(id % CACHE_SLOTS, Cached { id, access, file: file.clone() });
        }
        file
    }

    fn find(&self, id: u64, identity: Identity, flags: OFlags) -> Result<File> {
        let root = &self.roots[identity.share].folder;
        for place in self.places(id) {
            match self.path(place).and_then(|path| open_beneath(root, &path, flags, Mode::empty())) {
                Ok(file) if identity.is(&fstat(&file)?) => return Ok(file),
                Ok(_) | Err(Errno::STALE | Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP | Errno::NXIO) => {
                }
                Err(error) => return Err(error),
            }
        }
        // On this, Linux looks the path up again.
        Err(Errno::STALE)
    }

    /// The guest's root may write a file of mode 0444, as git does each object. The server has no such power, but as the
    /// file's owner it can lend itself the permission.
    fn find_read_only_file(&self, id: u64, identity: Identity, flags: OFlags) -> Result<File> {
        let file = self.find(id, identity, flags - OFlags::RDWR)?;
        let mode = Mode::from_raw_mode(fstat(&file)?.st_mode & 0o777);
        fchmod(&file, mode | Mode::WUSR).map_err(|_| Errno::ACCESS)?;
        let writable = self.find(id, identity, flags);
        fchmod(&file, mode)?;
        writable
    }
}

pub(super) fn open_beneath(folder: impl AsFd, path: &[u8], flags: OFlags, mode: Mode) -> Result<File> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(folder, path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode, resolve).map(File::from)
}
