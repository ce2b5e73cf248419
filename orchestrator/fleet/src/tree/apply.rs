//! Carries out a list of steps.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, Timespec, Timestamps};
use rustix::io::Errno;
use skep_node::link;

use super::folder::{Folder, is_gone};
use super::pieces::{self, PIECE};
use super::step::{Attributes, MAX_FILE, decode, invalid, receive_piece};
use super::{Root, Source, Step, TreePath};

/// The name of the entry that is being made, in the folder of [`Drafts`].
const DRAFT: &[u8] = b"draft";

/// A folder on the roots' file system, in which each entry is made before it takes its place. So a
/// file is never seen half written, and one with several names is never changed under the others.
pub struct Drafts {
    path: PathBuf,
    folder: Folder,
}

impl Drafts {
    /// Makes the folder `path`, which is removed again when this is dropped.
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        Ok(Self {
            path: path.to_owned(),
            folder: Folder::open(path)?,
        })
    }
}

impl Drop for Drafts {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Applies one list to `roots`. `cached` gives the piece with a digest. A step that names anything
/// else fails with [`io::ErrorKind::InvalidData`].
pub fn apply(
    mut steps: impl Read,
    roots: &[Root],
    drafts: &Drafts,
    cached: &dyn Fn(&str) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let mut target: Option<Target> = None;
    let mut file: Option<NewFile> = None;
    loop {
        let step = link::receive(&mut steps)?;
        if let Step::Piece(index, source) = step {
            let file = file
                .as_ref()
                .ok_or_else(|| invalid("a piece has no file"))?;
            let bytes = match source {
                Source::Follows => receive_piece(&mut steps)?,
                Source::Unchanged => file.old_piece(index)?,
                Source::Digest(digest) => cached(&digest)?,
            };
            file.write(index, &bytes)?;
            continue;
        }

        if let Some(target) = &target
            && let Some(file) = file.take()
        {
            target.finish(file)?;
        }
        match (step, &target) {
            (Step::End, _) => return Ok(()),
            (Step::Root(name), _) => target = Some(Target::open(&name, roots, drafts)?),
            (Step::File(path, size, attributes), Some(target)) => {
                file = Some(target.begin(path, size, attributes)?);
            }
            (step, Some(target)) => target.change(step)?,
            (_, None) => return Err(invalid("a step has no root")),
        }
    }
}

/// The root that is being written.
struct Target<'a> {
    root: &'a Root,
    folder: Folder,
    drafts: &'a Drafts,
}

/// A file whose pieces are still coming.
struct NewFile {
    path: TreePath,
    size: u64,
    attributes: Attributes,
    draft: File,
    /// The file that it is to replace.
    old: Option<File>,
}

impl NewFile {
    fn old_piece(&self, index: u64) -> io::Result<Vec<u8>> {
        let old = self.old.as_ref();
        pieces::read(
            old.ok_or_else(|| invalid("a new file has an old piece"))?,
            index,
        )
    }

    fn write(&self, index: u64, bytes: &[u8]) -> io::Result<()> {
        if index >= self.size.div_ceil(PIECE) {
            return Err(invalid("a piece lies past the end of its file"));
        }
        pieces::write(&self.draft, index, bytes)
    }
}

impl<'a> Target<'a> {
    fn open(name: &str, roots: &'a [Root], drafts: &'a Drafts) -> io::Result<Self> {
        let Some(root) = roots.iter().find(|root| root.name == name) else {
            return Err(invalid(
                "it names a folder that is not the colony's to write",
            ));
        };
        skep_store::create_private(&root.folder).map_err(io::Error::other)?;
        Ok(Self {
            root,
            folder: Folder::open(&root.folder)?,
            drafts,
        })
    }

    fn begin(&self, path: TreePath, size: u64, attributes: Attributes) -> io::Result<NewFile> {
        if !self.root.may_have(&path) {
            return Err(invalid("it names a file that is not the colony's to write"));
        }
        if size > MAX_FILE {
            return Err(invalid("a file is larger than 1 TiB"));
        }
        self.drafts.folder.remove(DRAFT)?;
        Ok(NewFile {
            draft: File::create_new(self.drafts.path.join("draft"))?,
            old: self.folder.file(path.bytes()).ok(),
            path,
            size,
            attributes,
        })
    }

    fn finish(&self, file: NewFile) -> io::Result<()> {
        file.draft.set_len(file.size)?;
        set(&file.draft, file.attributes, Mode::RUSR)?;
        self.put_draft_at(&file.path)
    }

    /// Carries out a step that is not about a regular file's content.
    fn change(&self, step: Step) -> io::Result<()> {
        if self.root.only.is_some() {
            return Err(invalid("it would replace a file by something else"));
        }
        let drafts = &self.drafts.folder;
        match step {
            Step::Folder(path) => self.make_folder(&path),
            Step::Link(path, target) => {
                drafts.remove(DRAFT)?;
                rustix::fs::symlinkat(decode(&target), drafts, DRAFT)?;
                self.put_draft_at(&path)
            }
            Step::Alias(path, first) => {
                drafts.remove(DRAFT)?;
                let from = self.parent_of(&first)?;
                rustix::fs::linkat(from, first.name(), drafts, DRAFT, AtFlags::empty())?;
                self.put_draft_at(&path)
            }
            Step::Remove(path) => match self.parent_of(&path) {
                Err(error) if is_gone(&error) => Ok(()),
                parent => parent?.remove(path.name()),
            },
            Step::Settle(path, attributes) => {
                set(self.folder.folder(path.bytes())?, attributes, Mode::RWXU)
            }
            _ => Err(invalid("a step is out of place")),
        }
    }

    fn make_folder(&self, path: &TreePath) -> io::Result<()> {
        let parent = self.parent_of(path)?;
        let found = parent.stat(path.name());
        if found.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()) {
            return Ok(());
        }
        parent.remove(path.name())?;
        Ok(rustix::fs::mkdirat(parent, path.name(), Mode::RWXU)?)
    }

    fn put_draft_at(&self, path: &TreePath) -> io::Result<()> {
        let parent = self.parent_of(path)?;
        let rename = || rustix::fs::renameat(&self.drafts.folder, DRAFT, &parent, path.name());
        match rename() {
            Err(Errno::ISDIR | Errno::NOTEMPTY) => parent.remove(path.name())?,
            renamed => return Ok(renamed?),
        }
        Ok(rename()?)
    }

    fn parent_of(&self, path: &TreePath) -> io::Result<Folder> {
        match path.parent() {
            Some(parent) => self.folder.folder(parent.bytes()),
            None => self.folder.folder(b"."),
        }
    }
}

/// Sets the attributes, but never a set-id bit. The owner keeps the rights in `least`.
fn set(file: impl std::os::fd::AsFd, attributes: Attributes, least: Mode) -> io::Result<()> {
    rustix::fs::fchmod(&file, Mode::from(attributes.mode & 0o777) | least)?;
    let (seconds, nanoseconds) = attributes.modified;
    let time = Timespec {
        tv_sec: seconds,
        tv_nsec: nanoseconds.into(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::futimens(file, &times)?)
}
