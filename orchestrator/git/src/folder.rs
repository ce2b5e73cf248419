//! A folder whose content is not trusted, reached by handle: no symlink is followed and only regular files are opened.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::error::{Context, Result};
use crate::path::{as_path, file_name, folders};
use crate::tree::{Blob, EXECUTABLE, FILE, LINK};

pub(crate) struct Folder(pub OwnedFd);

/// What is at a path.
pub(crate) enum Found {
    /// Also where a file or a symlink stands in place of a folder on the way.
    Nothing,
    Folder,
    /// A regular file with its content, or a symlink with its target.
    Blob(Blob),
    TooLarge,
    Special,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty()).map(Self).cannot("open", path)
    }

    fn open_beneath(&self, path: &[u8], flags: OFlags, mode: u32) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.0, path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::from(mode), resolve)
    }

    /// Opens `path`, which may be empty. `None` if it is not a folder, or no longer one.
    pub fn folder(&self, path: &[u8]) -> io::Result<Option<Self>> {
        let path = if path.is_empty() { b"." } else { path };
        Ok(present(self.open_beneath(path, OFlags::RDONLY | OFlags::DIRECTORY, 0))?.map(Self))
    }

    /// At most `limit` of its names, sorted.
    pub fn names(&self, limit: usize) -> io::Result<Vec<Vec<u8>>> {
        let names = rustix::fs::Dir::read_from(&self.0)?.map(|entry| entry.map(|e| e.file_name().to_bytes().to_vec()));
        let names = names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).take(limit);
        let mut names =
            names.collect::<Result<Vec<_>, _>>().or_else(|cause| present(Err(cause)).map(Option::unwrap_or_default))?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Reads `path` if it is a regular file of at most `limit` bytes, or a symlink.
    pub fn read(&self, path: &[u8], limit: u64) -> Result<Found> {
        self.try_read(path, limit).cannot("read", as_path(path))
    }

    fn try_read(&self, path: &[u8], limit: u64) -> io::Result<Found> {
        // An O_PATH handle holds on to the file without opening it, so what is checked is what is then opened.
        let Some(handle) = present(self.open_beneath(path, OFlags::PATH, 0))? else { return Ok(Found::Nothing) };
        let stat = rustix::fs::fstat(&handle)?;
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Found::Folder,
            FileType::Symlink => {
                Found::Blob(Blob { mode: LINK, data: rustix::fs::readlinkat(&handle, "", Vec::new())?.into_bytes() })
            }
            FileType::RegularFile if stat.st_size.unsigned_abs() > limit => Found::TooLarge,
            FileType::RegularFile => {
                let (file, mut data) = (File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?, Vec::new());
                if file.take(limit.saturating_add(1)).read_to_end(&mut data)? as u64 > limit {
                    return Ok(Found::TooLarge);
                }
                Found::Blob(Blob { mode: if stat.st_mode & 0o100 == 0 { FILE } else { EXECUTABLE }, data })
            }
            _ => Found::Special,
        })
    }

    /// Creates a file where there is nothing yet.
    pub fn create(&self, path: &[u8], mode: u32) -> io::Result<File> {
        let permissions = if mode == EXECUTABLE { 0o777 } else { 0o666 };
        Ok(self.open_beneath(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, permissions)?.into())
    }

    /// Opens the folder `path`, creating it and those above it as needed, and tells `created` of each.
    pub fn create_folders(&self, path: &[u8], mut created: impl FnMut(&[u8])) -> io::Result<Self> {
        if let Some(folder) = self.folder(path)? {
            return Ok(folder);
        }
        let mut folder = self.folder(b"")?.ok_or(Errno::NOENT)?;
        for path in folders(path).chain([path]) {
            let name = file_name(path);
            match rustix::fs::mkdirat(&folder.0, name, Mode::from(0o777)) {
                Ok(()) => created(path),
                Err(Errno::EXIST) => {}
                Err(cause) => return Err(cause.into()),
            }
            folder = folder.folder(name)?.ok_or(Errno::NOTDIR)?;
        }
        Ok(folder)
    }
}

pub(crate) fn present<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(cause) => Err(cause.into()),
    }
}
