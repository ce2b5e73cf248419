//! A native guest's scratch files between two runs, as one stream. The host stores and copies it
//! as it does a scratch disk, and never reads it: only a later guest does, inside its namespaces.
//!
//! After [`MAGIC`] come the entries, each folder before what it holds, and then an empty path. An
//! entry is a path, a mode, a time, and what its kind needs. Holes and further links to a file take
//! no room, so the stream holds no more data than the tmpfs did.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

const MAGIC: &[u8; 16] = b"skep scratch v1\n";
/// The overlay's upper layer, and `/tmp`.
const KEPT: [&str; 2] = ["upper", "tmp"];
/// Marks a folder that hides the image's folder of the same name.
const OPAQUE: &str = "user.overlay.opaque";
/// Stands in place of the mode, for another name of an earlier file.
const HARD_LINK: u64 = 0;
/// Linux takes no longer path, or target of a symlink.
const MAX_PATH: u64 = 4096;

/// Writes the folders [`KEPT`] below `top` to `out`.
pub(super) fn save(top: &Path, mut out: impl Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    let mut first_names: BTreeMap<u64, PathBuf> = BTreeMap::new();
    let mut pending = Vec::from(KEPT.map(PathBuf::from));
    while let Some(name) = pending.pop() {
        let path = top.join(&name);
        let metadata = fs::symlink_metadata(&path)?;
        write_path(&mut out, &name)?;
        if let Some(first) = first_names.get(&metadata.ino()) {
            write_number(&mut out, HARD_LINK)?;
            write_path(&mut out, first)?;
            continue;
        }

        save_entry(&path, &metadata, &mut out)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(name.join(entry?.file_name()));
            }
        } else if metadata.nlink() > 1 {
            first_names.insert(metadata.ino(), name);
        }
    }
    write_path(&mut out, Path::new(""))?;
    out.flush()
}

fn save_entry(path: &Path, metadata: &Metadata, out: &mut impl Write) -> io::Result<()> {
    write_number(out, metadata.mode().into())?;
    write_number(out, metadata.mtime() as u64)?;
    write_number(out, metadata.mtime_nsec() as u64)?;
    match FileType::from_raw_mode(metadata.mode()) {
        FileType::Directory => {
            let mut value = [0];
            let is_opaque =
                rustix::fs::lgetxattr(path, OPAQUE, &mut value).is_ok() && value == *b"y";
            write_number(out, is_opaque.into())
        }
        FileType::Symlink => write_path(out, &fs::read_link(path)?),
        FileType::RegularFile => save_data(File::open(path)?, metadata.len(), out),
        _ => Ok(()),
    }
}

/// Writes the file's size, and each run of data as its length, its offset and its bytes.
fn save_data(mut file: File, size: u64, out: &mut impl Write) -> io::Result<()> {
    write_number(out, size)?;
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(&file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return write_number(out, 0),
            found => found?,
        };
        end = rustix::fs::seek(&file, SeekFrom::Hole(start))?;
        write_number(out, end - start)?;
        write_number(out, start)?;
        file.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut (&file).take(end - start), out)?;
    }
}

/// Makes what [`save`] wrote, below `top`.
pub(super) fn restore(mut from: impl Read, top: &Path) -> io::Result<()> {
    let mut magic = [0; MAGIC.len()];
    from.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(io::Error::other("they are in an unknown format"));
    }

    let mut times = Vec::new();
    loop {
        let name = read_path(&mut from)?;
        if name.as_os_str().is_empty() {
            break;
        }
        let path = top.join(name);
        let mode = read_number(&mut from)?;
        if mode == HARD_LINK {
            fs::hard_link(top.join(read_path(&mut from)?), path)?;
            continue;
        }
        let time = Timespec {
            tv_sec: read_number(&mut from)? as i64,
            tv_nsec: read_number(&mut from)? as i64,
        };
        restore_entry(&mut from, &path, mode as u32)?;
        times.push((path, time));
    }

    // These come last, because each new entry changes its folder's time.
    for (path, time) in times {
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

fn restore_entry(from: &mut impl Read, path: &Path, mode: u32) -> io::Result<()> {
    match FileType::from_raw_mode(mode) {
        FileType::Symlink => return symlink(read_path(from)?, path),
        FileType::Directory => {
            fs::create_dir(path)?;
            if read_number(from)? != 0 {
                rustix::fs::lsetxattr(path, OPAQUE, b"y", XattrFlags::empty())?;
            }
        }
        FileType::RegularFile => restore_data(from, File::create_new(path)?)?,
        // A FIFO, a socket's name, or the device 0 by which the overlay marks a removed file.
        kind => rustix::fs::mknodat(CWD, path, kind, Mode::empty(), 0)?,
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn restore_data(from: &mut impl Read, mut file: File) -> io::Result<()> {
    file.set_len(read_number(from)?)?;
    loop {
        let len = read_number(from)?;
        if len == 0 {
            return Ok(());
        }
        file.seek(io::SeekFrom::Start(read_number(from)?))?;
        // If the stream ends early, reading the next number fails.
        io::copy(&mut from.take(len), &mut file)?;
    }
}

fn write_number(out: &mut impl Write, number: u64) -> io::Result<()> {
    out.write_all(&number.to_le_bytes())
}

fn read_number(from: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

fn write_path(out: &mut impl Write, path: &Path) -> io::Result<()> {
    let bytes = path.as_os_str().as_bytes();
    write_number(out, bytes.len() as u64)?;
    out.write_all(bytes)
}

fn read_path(from: &mut impl Read) -> io::Result<PathBuf> {
    let len = read_number(from)?;
    if len > MAX_PATH {
        return Err(Errno::NAMETOOLONG.into());
    }
    let mut bytes = vec![0; len as usize];
    from.read_exact(&mut bytes)?;
    Ok(OsString::from_vec(bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stream of a tree that has a file with a large hole, under two names.
    fn stream() -> Vec<u8> {
        let top = tempfile::tempdir().unwrap();
        for folder in KEPT {
            fs::create_dir(top.path().join(folder)).unwrap();
        }
        let mut file = File::create(top.path().join("tmp/a")).unwrap();
        file.seek(io::SeekFrom::Start(1 << 30)).unwrap();
        file.write_all(b"end").unwrap();
        fs::hard_link(top.path().join("tmp/a"), top.path().join("upper/b")).unwrap();

        let mut stream = Vec::new();
        save(top.path(), &mut stream).unwrap();
        stream
    }

    #[test]
    fn holes_and_further_links_are_kept_and_take_no_room() {
        let stream = stream();
        assert!(stream.len() < 1 << 20);

        let top = tempfile::tempdir().unwrap();
        restore(&stream[..], top.path()).unwrap();
        let restored = fs::metadata(top.path().join("upper/b")).unwrap();
        assert_eq!(restored.len(), (1 << 30) + 3);
        assert_eq!(restored.nlink(), 2);
    }

    #[test]
    fn a_stream_that_is_cut_short_is_refused() {
        let stream = stream();
        for len in (0..stream.len()).step_by(stream.len() / 50) {
            let top = tempfile::tempdir().unwrap();
            assert!(restore(&stream[..len], top.path()).is_err(), "{len}");
        }
    }

    #[test]
    fn a_path_beyond_the_limit_is_refused_before_it_is_read() {
        let error = read_path(&mut &(MAX_PATH + 1).to_le_bytes()[..]).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ENAMETOOLONG));
    }
}
