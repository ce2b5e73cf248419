//! Turns files into the stream.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, SeekFrom};
use rustix::io::Errno;

use super::{HARD_LINK, MAGIC, OPAQUE};
use crate::init::Context;

/// The names in `folder`. They are sorted, so that equal trees give equal streams.
pub fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).context(format_args!("list {}", folder.display()))? {
        names.push(entry?.file_name());
    }
    names.sort();
    Ok(names)
}

/// Writes the entries `names` of the folder `top` to `out`, with all that is below them. Nothing may
/// change there meanwhile.
pub fn write(top: &Path, names: &[impl AsRef<Path>], mut out: impl Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    let mut first_names: BTreeMap<(u64, u64), PathBuf> = BTreeMap::new();
    let mut pending = Vec::from_iter(names.iter().map(|name| name.as_ref().to_owned()));
    while let Some(name) = pending.pop() {
        let path = top.join(&name);
        let metadata = fs::symlink_metadata(&path)?;
        let identity = (metadata.dev(), metadata.ino());
        write_path(&mut out, &name)?;
        if let Some(first) = first_names.get(&identity) {
            write_number(&mut out, HARD_LINK)?;
            write_path(&mut out, first)?;
            continue;
        }

        write_entry(&path, &metadata, &mut out).context(format_args!("copy {}", path.display()))?;
        if metadata.is_dir() {
            pending.extend(names_in(&path)?.iter().map(|inner| name.join(inner)));
        } else if metadata.is_file() && metadata.nlink() > 1 {
            first_names.insert(identity, name);
        }
    }
    write_path(&mut out, Path::new(""))?;
    out.flush()
}

fn write_entry(path: &Path, metadata: &Metadata, out: &mut impl Write) -> io::Result<()> {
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
        FileType::RegularFile => write_data(File::open(path)?, metadata.len(), out),
        _ => Ok(()),
    }
}

/// Writes the file's size, and each run of data as its length, its offset and its bytes.
fn write_data(mut file: File, size: u64, out: &mut impl Write) -> io::Result<()> {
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

pub(super) fn write_number(out: &mut impl Write, number: u64) -> io::Result<()> {
    out.write_all(&number.to_le_bytes())
}

pub(super) fn write_path(out: &mut impl Write, path: &Path) -> io::Result<()> {
    let bytes = path.as_os_str().as_bytes();
    write_number(out, bytes.len() as u64)?;
    out.write_all(bytes)
}
