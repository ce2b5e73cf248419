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

use super::{HARD_LINK, LEFT_OUT, MAGIC, OPAQUE};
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
/// change there meanwhile. What cannot be read is left out, and named in the stream and in the result.
pub fn write(
    top: &Path,
    names: &[impl AsRef<Path>],
    mut out: impl Write,
) -> io::Result<Vec<String>> {
    out.write_all(MAGIC)?;
    let mut left_out = Vec::new();
    let mut first_names: BTreeMap<(u64, u64), PathBuf> = BTreeMap::new();
    let mut pending = Vec::from_iter(names.iter().map(|name| name.as_ref().to_owned()));
    while let Some(name) = pending.pop() {
        let path = top.join(&name);
        let entry = match Entry::open(&path) {
            Ok(entry) => entry,
            Err(error) => {
                let note = format!("{:.1000} ({})", path.display().to_string(), error.kind());
                write_path(&mut out, Path::new(LEFT_OUT))?;
                write_path(&mut out, Path::new(&note))?;
                left_out.push(note);
                continue;
            }
        };

        write_path(&mut out, &name)?;
        let identity = (entry.metadata.dev(), entry.metadata.ino());
        if let Some(first) = first_names.get(&identity) {
            write_number(&mut out, HARD_LINK)?;
            write_path(&mut out, first)?;
            continue;
        }
        match &entry.content {
            Content::Folder { names, .. } => {
                pending.extend(names.iter().map(|inner| name.join(inner)))
            }
            Content::File(_) if entry.metadata.nlink() > 1 => {
                drop(first_names.insert(identity, name))
            }
            _ => {}
        }
        entry
            .write(&mut out)
            .context(format_args!("copy {}", path.display()))?;
    }
    write_path(&mut out, Path::new(""))?;
    out.flush()?;
    Ok(left_out)
}

/// An entry that is known to be readable, before any of it is written.
struct Entry {
    metadata: Metadata,
    content: Content,
}

enum Content {
    Folder {
        names: Vec<OsString>,
        is_opaque: bool,
    },
    File(File),
    Symlink(PathBuf),
    None,
}

impl Entry {
    fn open(path: &Path) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(path)?;
        let content = match FileType::from_raw_mode(metadata.mode()) {
            FileType::Directory => {
                let mut value = [0];
                let has_mark = rustix::fs::lgetxattr(path, OPAQUE, &mut value).is_ok();
                Content::Folder {
                    names: names_in(path)?,
                    is_opaque: has_mark && value == *b"y",
                }
            }
            FileType::RegularFile => Content::File(File::open(path)?),
            FileType::Symlink => Content::Symlink(fs::read_link(path)?),
            _ => Content::None,
        };
        Ok(Self { metadata, content })
    }

    fn write(self, out: &mut impl Write) -> io::Result<()> {
        write_number(out, self.metadata.mode().into())?;
        write_number(out, self.metadata.mtime() as u64)?;
        write_number(out, self.metadata.mtime_nsec() as u64)?;
        match self.content {
            Content::Folder { is_opaque, .. } => write_number(out, is_opaque.into()),
            Content::File(file) => write_data(file, self.metadata.len(), out),
            Content::Symlink(target) => write_path(out, &target),
            Content::None => Ok(()),
        }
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
