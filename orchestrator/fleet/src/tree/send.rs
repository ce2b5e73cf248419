//! Describes a tree as steps, and remembers what the receiver has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{FileType, Stat};
use skep_node::link;

use super::folder::{Folder, is_gone};
use super::pieces::{self, PIECE};
use super::step::{Attributes, encode};
use super::{Root, Source, Step, TreePath};
use crate::sha256;

/// Longer than a step of any file system's clock that Linux writes natively.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// How a file's content is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// With the list, but for the pieces that the receiver has at the same place.
    Inline,
    /// As digests, for a receiver with a cache.
    ByDigest,
}

/// The digest of each piece of a file, by its index.
type Digests = BTreeMap<u64, String>;
/// What the receiver has beneath one root.
type Known = BTreeMap<TreePath, Entry>;

/// What the receiver has at one path. The default says that it may be anything.
#[derive(Clone, Default)]
struct Entry {
    /// While the entry has this stamp here, the receiver's copy is current.
    stamp: Option<Stamp>,
    digests: Digests,
}

/// A guest cannot hide a change, since the kernel sets the time of the last one.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: i64,
    changed: (i64, u64),
}

/// Sends the same roots again and again.
pub struct Sender {
    roots: Vec<Root>,
    known: Vec<Known>,
    /// For each root, what the last list has changed, until the receiver confirms that.
    unconfirmed: Vec<Known>,
    /// A file beside the roots, which is written to read their file system's clock.
    clock: Option<PathBuf>,
}

impl Sender {
    /// For a receiver that has nothing, and gets one list.
    pub fn whole(roots: Vec<Root>) -> Self {
        Self {
            known: vec![Known::new(); roots.len()],
            unconfirmed: vec![Known::new(); roots.len()],
            roots,
            clock: None,
        }
    }

    /// For a receiver that has all that is in `roots` now. It may write the file `clock`. `digests`
    /// returns those of a file that are known already, by its root's name and its path.
    pub fn from_present(
        roots: Vec<Root>,
        clock: PathBuf,
        mut digests: impl FnMut(&str, &TreePath) -> BTreeMap<u64, String>,
    ) -> io::Result<Self> {
        let mut sender = Self::whole(roots);
        sender.clock = Some(clock);
        std::thread::sleep(CLOCK_STEP);
        let began = sender.now()?;
        for (root, known) in sender.roots.iter().zip(&mut sender.known) {
            visit_root(root, &mut |_, path, stat| {
                let entry = Entry {
                    stamp: stamp(stat, began),
                    digests: digests(&root.name, path),
                };
                known.insert(path.clone(), entry);
                Ok(())
            })?;
        }
        Ok(sender)
    }

    /// Sends what has changed in the roots that are `wanted`. Returns how many entries are left out
    /// because their paths are too long.
    ///
    /// Until [`Self::confirm`] is called, the receiver may or may not have any of that.
    pub fn send(&mut self, mut to: impl Write, wanted: impl Fn(&Root) -> bool) -> io::Result<u64> {
        let began = self.now()?;
        let mut left_out = 0;
        for (index, root) in self.roots.iter().enumerate() {
            self.unconfirmed[index].clear();
            if !wanted(root) || !root.exists() {
                continue;
            }
            link::send(&mut to, &Step::Root(root.name.clone()))?;
            let mut pass = Pass {
                to: &mut to,
                content: root.content,
                began,
                known: &mut self.known[index],
                sent: &mut self.unconfirmed[index],
                seen: BTreeSet::new(),
                folders: BTreeMap::new(),
                first_names: HashMap::new(),
            };
            left_out += visit_root(root, &mut |folder, path, stat| {
                pass.visit(folder, path, stat)
            })?;
            pass.finish()?;
        }
        link::send(&mut to, &Step::End)?;
        to.flush()?;
        Ok(left_out)
    }

    /// The receiver has applied the last list.
    pub fn confirm(&mut self) {
        for (known, sent) in self.known.iter_mut().zip(&mut self.unconfirmed) {
            for (path, entry) in std::mem::take(sent) {
                if entry.stamp == Some(REMOVED) {
                    known.remove(&path);
                } else {
                    known.insert(path, entry);
                }
            }
        }
    }

    fn now(&self) -> io::Result<(i64, u64)> {
        let Some(clock) = &self.clock else {
            return Ok((0, 0));
        };
        std::fs::write(clock, "\n")?;
        let metadata = clock.metadata()?;
        Ok((metadata.ctime(), metadata.ctime_nsec().unsigned_abs()))
    }
}

/// Marks a path that a list has removed. No entry has a negative size.
const REMOVED: Stamp = Stamp {
    inode: 0,
    size: -1,
    changed: (0, 0),
};

/// `None` if the entry has changed since the time `began`. The clock moves in steps, so it might
/// then change again and keep its stamp.
fn stamp(stat: &Stat, began: (i64, u64)) -> Option<Stamp> {
    let changed = (stat.st_ctime, stat.st_ctime_nsec);
    if changed >= began {
        return None;
    }
    Some(Stamp {
        inode: stat.st_ino,
        size: stat.st_size,
        changed,
    })
}

fn attributes(stat: &Stat) -> Attributes {
    Attributes {
        mode: stat.st_mode & 0o777,
        modified: (stat.st_mtime, stat.st_mtime_nsec as u32),
    }
}

/// Is given each entry, with the folder that holds it.
type Visitor<'a> = &'a mut dyn FnMut(&Folder, &TreePath, &Stat) -> io::Result<()>;

/// Visits all beneath a root, a folder before its content. Returns how many entries have no
/// [`TreePath`].
fn visit_root(root: &Root, visitor: Visitor) -> io::Result<u64> {
    if !root.exists() {
        return Ok(0);
    }
    let folder = Folder::open(&root.folder)?;
    visit_names(&folder, b"", root.names_in(&folder)?, visitor)
}

fn visit_names(
    folder: &Folder,
    prefix: &[u8],
    names: Vec<Vec<u8>>,
    visitor: Visitor,
) -> io::Result<u64> {
    let mut left_out = 0;
    for name in names {
        let Some(path) = TreePath::new([prefix, &name].concat()) else {
            left_out += 1;
            continue;
        };
        match visit_entry(folder, &path, visitor) {
            Ok(below) => left_out += below,
            // A guest that runs may remove or replace it meanwhile.
            Err(error) if is_gone(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(left_out)
}

fn visit_entry(folder: &Folder, path: &TreePath, visitor: Visitor) -> io::Result<u64> {
    let stat = folder.stat(path.name())?;
    visitor(folder, path, &stat)?;
    if !FileType::from_raw_mode(stat.st_mode).is_dir() {
        return Ok(0);
    }
    let inner = folder.folder(path.name())?;
    let prefix = [path.bytes(), b"/"].concat();
    visit_names(&inner, &prefix, inner.names()?, visitor)
}

/// The making of one root's part of a list.
struct Pass<'a, W> {
    to: W,
    content: Content,
    began: (i64, u64),
    known: &'a mut Known,
    sent: &'a mut Known,
    seen: BTreeSet<TreePath>,
    folders: BTreeMap<TreePath, Attributes>,
    /// The first path of each file that has several, by its inode.
    first_names: HashMap<u64, TreePath>,
}

impl<W: Write> Pass<'_, W> {
    fn visit(&mut self, folder: &Folder, path: &TreePath, stat: &Stat) -> io::Result<()> {
        let stamp = stamp(stat, self.began);
        let known_stamp = self.known.get(path).and_then(|entry| entry.stamp);
        let is_current = stamp.is_some() && stamp == known_stamp;
        let first_name = self.first_names.get(&stat.st_ino).cloned();

        match (FileType::from_raw_mode(stat.st_mode), first_name) {
            (FileType::Directory, _) => {
                self.folders.insert(path.clone(), attributes(stat));
                if !is_current {
                    self.change(path, stamp, &Step::Folder(path.clone()))?;
                }
            }
            (FileType::Symlink, _) if is_current => {}
            (FileType::Symlink, _) => {
                // A running guest may have put something else in its place.
                let Ok(target) = rustix::fs::readlinkat(folder, path.name(), Vec::new()) else {
                    return Ok(());
                };
                let step = Step::Link(path.clone(), encode(target.as_bytes()));
                self.change(path, stamp, &step)?;
            }
            (FileType::RegularFile, Some(first)) => {
                if !is_current || self.sent.contains_key(&first) {
                    self.change(path, stamp, &Step::Alias(path.clone(), first))?;
                }
            }
            (FileType::RegularFile, None) => {
                if !is_current {
                    self.send_file(&folder.file(path.name())?, path)?;
                }
                if stat.st_nlink > 1 {
                    self.first_names.insert(stat.st_ino, path.clone());
                }
            }
            // A pipe or a socket does not outlive its guest.
            _ => return Ok(()),
        }
        self.seen.insert(path.clone());
        Ok(())
    }

    /// Sends a step that changes `path`. Returns the digests that the receiver had there.
    fn change(
        &mut self,
        path: &TreePath,
        stamp: Option<Stamp>,
        step: &Step,
    ) -> io::Result<Digests> {
        let before = self.known.insert(path.clone(), Entry::default());
        let entry = Entry {
            stamp,
            digests: Digests::new(),
        };
        self.sent.insert(path.clone(), entry);
        link::send(&mut self.to, step)?;
        Ok(before.unwrap_or_default().digests)
    }

    fn send_file(&mut self, file: &File, path: &TreePath) -> io::Result<()> {
        let stat = rustix::fs::fstat(file)?;
        let size = stat.st_size.unsigned_abs();
        let stamp = stamp(&stat, self.began);
        let before = self.change(
            path,
            stamp,
            &Step::File(path.clone(), size, attributes(&stat)),
        )?;

        let mut digests = Digests::new();
        let mut next = 0;
        while let Some(index) = pieces::next_with_data(file, next)?
            && index * PIECE < size
        {
            next = index + 1;
            let mut bytes = pieces::read(file, index)?;
            // The file may have grown since its size was sent.
            bytes.truncate((size - index * PIECE) as usize);
            if bytes.is_empty() {
                continue;
            }
            let digest = sha256(&bytes);
            if self.content == Content::ByDigest {
                link::send(
                    &mut self.to,
                    &Step::Piece(index, Source::Digest(digest.clone())),
                )?;
            } else if before.get(&index) == Some(&digest) {
                link::send(&mut self.to, &Step::Piece(index, Source::Unchanged))?;
            } else {
                link::send(&mut self.to, &Step::Piece(index, Source::Follows))?;
                link::send_frame(&mut self.to, link::BYTES, &bytes)?;
            }
            digests.insert(index, digest);
        }
        self.sent.insert(path.clone(), Entry { stamp, digests });
        Ok(())
    }

    /// Removes what is gone, and dates each folder in which the receiver has written.
    fn finish(mut self) -> io::Result<()> {
        let mut gone: Vec<_> = self.known.keys().cloned().collect();
        gone.retain(|path| !self.seen.contains(path));
        for path in gone {
            self.change(&path, Some(REMOVED), &Step::Remove(path.clone()))?;
        }

        let mut written = BTreeSet::new();
        for path in self.sent.keys() {
            written.insert(path.clone());
            written.extend(path.parent());
        }
        for (path, attributes) in self.folders {
            if written.contains(&path) {
                link::send(&mut self.to, &Step::Settle(path, attributes))?;
            }
        }
        Ok(())
    }
}
