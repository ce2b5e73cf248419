//! A folder whose content is not trusted. Each path is resolved beneath it, through no link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

pub(super) struct Folder(OwnedFd);

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    /// Opens a folder by a path that is itself trusted.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    fn open_beneath(&self, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let flags = flags | OFlags::CLOEXEC;
        Ok(rustix::fs::openat2(
            self,
            path,
            flags,
            Mode::empty(),
            resolve,
        )?)
    }

    pub(super) fn folder(&self, path: &[u8]) -> io::Result<Self> {
        self.open_beneath(path, OFlags::DIRECTORY).map(Self)
    }

    /// Opens a regular file for reading.
    pub(super) fn file(&self, path: &[u8]) -> io::Result<File> {
        // Opening a pipe must not wait for a writer.
        let file = File::from(self.open_beneath(path, OFlags::NONBLOCK)?);
        if !file.metadata()?.is_file() {
            return Err(Errno::NOENT.into());
        }
        Ok(file)
    }

    /// Its names, sorted.
    pub(super) fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(self)? {
            names.push(entry?.file_name().to_bytes().to_vec());
        }
        names.retain(|name| name != b"." && name != b"..");
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub(super) fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        Ok(rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Removes the entry `name` with all below it, if there is one.
    pub(super) fn remove(&self, name: &[u8]) -> io::Result<()> {
        match rustix::fs::unlinkat(self, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::ISDIR) => {
                let own = PathBuf::from(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
                fs::remove_dir_all(own.join(OsStr::from_bytes(name)))
            }
            Err(cause) => Err(cause.into()),
        }
    }
}

/// Whether an error says only that a path is not there, or is no longer of the kind that it was.
pub(super) fn is_gone(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}
