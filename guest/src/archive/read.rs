//! Turns the stream into files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::{HARD_LINK, LEFT_OUT, MAGIC, MAX_PATH, OPAQUE};

/// The bytes of all paths, which are held in memory. A million files have about a fifth of this.
const MAX_TEXT: usize = 512 << 20;
/// The sizes of all files, with their holes, and once for each name.
const MAX_BYTES: u64 = 1 << 40;

/// Where a stream comes from, which decides how much of it is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The upper layer of this guest's overlay. All is made as it was.
    OwnScratch,
    /// The other side of the boundary. Only files, folders and symlinks are made. They get no setuid,
    /// setgid or sticky bit, and their owner can use them.
    Other,
}

/// Makes what [`write`](super::write) wrote, in the folder `top`. Nothing else may write there
/// meanwhile. It reads no byte beyond the stream's end, so another may follow. Returns the
/// writer's own words for what it has left out.
pub fn read(mut from: impl Read, top: &Path, origin: Origin) -> io::Result<Vec<String>> {
    let mut magic = [0; MAGIC.len()];
    from.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(invalid("they are in an unknown format"));
    }

    let mut reader = Reader {
        from,
        top: File::open(top)?,
        origin,
        folders: BTreeSet::from([PathBuf::new()]),
        times: Vec::new(),
        text: 0,
        bytes: 0,
    };
    let mut left_out = Vec::new();
    loop {
        let name = reader.path()?;
        if name.as_os_str().is_empty() {
            reader.set_times()?;
            return Ok(left_out);
        } else if name.as_os_str() == LEFT_OUT {
            left_out.push(reader.path()?.to_string_lossy().into_owned());
        } else {
            reader.entry(name)?;
        }
    }
}

struct Reader<R> {
    from: R,
    top: File,
    origin: Origin,
    /// The folders that have been made. The empty path is `top`.
    folders: BTreeSet<PathBuf>,
    times: Vec<(PathBuf, Timespec)>,
    /// How much of [`MAX_TEXT`] is used.
    text: usize,
    /// How much of [`MAX_BYTES`] is used.
    bytes: u64,
}

impl<R: Read> Reader<R> {
    fn entry(&mut self, name: PathBuf) -> io::Result<()> {
        self.check_place(&name)?;
        let mode = self.number()?;
        if mode == HARD_LINK {
            return self.hard_link(&name);
        }
        let mode = mode as u32;
        let time = Timespec {
            tv_sec: self.number()? as i64,
            tv_nsec: self.number()? as i64,
        };
        let kind = FileType::from_raw_mode(mode);
        match kind {
            FileType::Symlink => rustix::fs::symlinkat(self.path()?, &self.top, &name)?,
            FileType::Directory => self.folder(&name)?,
            FileType::RegularFile => self.file(&name)?,
            _ if self.origin == Origin::Other => return Ok(()),
            // A FIFO, a socket's name, or the device 0 by which the overlay marks a removed file.
            _ => rustix::fs::mknodat(&self.top, &name, kind, Mode::empty(), 0)?,
        }

        if kind != FileType::Symlink {
            let mode = match self.origin {
                Origin::OwnScratch => mode,
                Origin::Other if kind == FileType::Directory => mode & 0o777 | 0o700,
                Origin::Other => mode & 0o777 | 0o400,
            };
            let mode = Mode::from_raw_mode(mode);
            rustix::fs::chmodat(&self.top, &name, mode, AtFlags::empty())?;
        }
        self.times.push((name, time));
        Ok(())
    }

    /// Fails unless `name` is a plain name in a folder that has been made.
    fn check_place(&self, name: &Path) -> io::Result<()> {
        let mut parts = name.as_os_str().as_bytes().split(|byte| *byte == b'/');
        let is_plain = parts.all(|part| !matches!(part, b"" | b"." | b".."));
        let folder = name.parent();
        if is_plain && folder.is_some_and(|folder| self.folders.contains(folder)) {
            Ok(())
        } else {
            Err(invalid("a path is not in one of their folders"))
        }
    }

    fn hard_link(&mut self, name: &Path) -> io::Result<()> {
        let first = self.path()?;
        self.check_place(&first)?;
        let stat = rustix::fs::statat(&self.top, &first, AtFlags::SYMLINK_NOFOLLOW)?;
        self.count(stat.st_size.unsigned_abs())?;
        let flags = AtFlags::empty();
        Ok(rustix::fs::linkat(
            &self.top, first, &self.top, name, flags,
        )?)
    }

    fn folder(&mut self, name: &Path) -> io::Result<()> {
        rustix::fs::mkdirat(&self.top, name, Mode::RWXU)?;
        self.folders.insert(name.to_owned());
        let is_opaque = self.number()? != 0;
        if is_opaque && self.origin == Origin::OwnScratch {
            let folder = rustix::fs::openat(&self.top, name, OFlags::CLOEXEC, Mode::empty())?;
            rustix::fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())?;
        }
        Ok(())
    }

    fn file(&mut self, name: &Path) -> io::Result<()> {
        let size = self.number()?;
        self.count(size)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&self.top, name, flags, Mode::RUSR)?);
        file.set_len(size)?;
        loop {
            let len = self.number()?;
            if len == 0 {
                return Ok(());
            }
            let start = self.number()?;
            if start.saturating_add(len) > size {
                return Err(invalid("a file has data beyond its end"));
            }
            file.seek(SeekFrom::Start(start))?;
            // If the stream ends early, reading the next number fails.
            io::copy(&mut (&mut self.from).take(len), &mut file)?;
        }
    }

    fn count(&mut self, size: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        // A guest's own tmpfs has limits of its own, and must take back whatever it held.
        if self.bytes > MAX_BYTES && self.origin == Origin::Other {
            return Err(invalid("they have more than 1 TiB"));
        }
        Ok(())
    }

    /// This comes last, because each new entry changes its folder's time.
    fn set_times(self) -> io::Result<()> {
        for (name, time) in self.times {
            let times = Timestamps {
                last_access: time,
                last_modification: time,
            };
            rustix::fs::utimensat(&self.top, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn number(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.from.read_exact(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn path(&mut self) -> io::Result<PathBuf> {
        let len = self.number()?;
        if len > MAX_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        self.text += len as usize + size_of::<(PathBuf, Timespec)>();
        if self.text > MAX_TEXT {
            return Err(invalid("there are too many files"));
        }
        let mut bytes = vec![0; len as usize];
        self.from.read_exact(&mut bytes)?;
        Ok(OsString::from_vec(bytes).into())
    }
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
