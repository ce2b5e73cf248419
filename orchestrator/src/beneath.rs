//! Reads a folder in which a guest writes. No link is followed, and no name leads out of it.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, openat2};

pub(crate) struct Beneath(File);

impl Beneath {
    pub(crate) fn open(top: &Path) -> io::Result<Self> {
        File::open(top).map(Self)
    }

    /// `None` unless `path` is a regular file.
    pub(crate) fn file(&self, path: &str) -> Option<File> {
        // Opening a pipe must not wait for a writer.
        self.inside(path, OFlags::NONBLOCK).filter(|file| file.metadata().as_ref().is_ok_and(Metadata::is_file))
    }

    /// The names in it, sorted. `None` unless `path` is a folder.
    pub(crate) fn names(&self, path: &str) -> Option<Vec<String>> {
        let entries = Dir::new(self.inside(path, OFlags::DIRECTORY)?).ok()?.flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Some(names)
    }

    fn inside(&self, path: &str, flags: OFlags) -> Option<File> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve).ok().map(File::from)
    }
}
