//! Makes a share's folder like the copy that has come back from a platform. A file that is the same
//! stays, since its time of change tells others that it is untouched.
//!
//! A guest has chosen what is in both trees, so no link is followed and no long path is built.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// Each level holds two descriptors. A folder that is deeper is replaced as a whole.
const MAX_DEPTH: usize = 128;

/// Moves what differs from `draft` to `folder`, and what that replaces to `trash`. Names at the top
/// that `is_kept` stay as they are. After a crash, it can be repeated with a new draft.
pub(super) fn mirror(
    draft: &Path,
    folder: &Path,
    trash: &Path,
    is_kept: impl Fn(&OsStr) -> bool,
) -> io::Result<()> {
    let draft = File::open(draft)?;
    let folder = File::open(folder)?;
    let mut mirror = Mirror {
        trash: File::open(trash)?,
        discarded: 0,
    };
    for name in names_in_either(&draft, &folder)? {
        if !is_kept(OsStr::from_bytes(name.to_bytes())) {
            mirror.entry(&draft, &folder, &name, 0)?;
        }
    }
    Ok(())
}

struct Mirror {
    trash: File,
    /// How many entries it has, each of which is named by its number.
    discarded: u64,
}

impl Mirror {
    fn entry(&mut self, draft: &File, folder: &File, name: &CStr, depth: usize) -> io::Result<()> {
        let new = stat(draft, name)?;
        let old = stat(folder, name)?;
        if let Some(new) = new
            && let Some(old) = old
            && new.st_mode == old.st_mode
        {
            match FileType::from_raw_mode(new.st_mode) {
                FileType::Directory if depth < MAX_DEPTH => {
                    return self.folder(&open(draft, name)?, &open(folder, name)?, depth + 1);
                }
                FileType::RegularFile
                    if stamp(&new) == stamp(&old)
                        && is_same(open(draft, name)?, open(folder, name)?)? =>
                {
                    return Ok(());
                }
                FileType::Symlink if target(draft, name)? == target(folder, name)? => return Ok(()),
                _ => {}
            }
        }

        if old.is_some() {
            self.discarded += 1;
            rustix::fs::renameat(folder, name, &self.trash, self.discarded.to_string())?;
        }
        if new.is_some() {
            rustix::fs::renameat(draft, name, folder, name)?;
        }
        Ok(())
    }

    fn folder(&mut self, draft: &File, folder: &File, depth: usize) -> io::Result<()> {
        for name in names_in_either(draft, folder)? {
            self.entry(draft, folder, &name, depth)?;
        }
        Ok(())
    }
}

fn names_in_either(draft: &File, folder: &File) -> io::Result<BTreeSet<CString>> {
    let mut names = BTreeSet::new();
    for entry in Dir::read_from(draft)?.chain(Dir::read_from(folder)?) {
        names.insert(entry?.file_name().to_owned());
    }
    names.remove(c".");
    names.remove(c"..");
    Ok(names)
}

fn stat(folder: &File, name: &CStr) -> io::Result<Option<Stat>> {
    match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        found => Ok(Some(found?)),
    }
}

fn stamp(file: &Stat) -> [i64; 3] {
    [file.st_size, file.st_mtime, file.st_mtime_nsec as i64]
}

fn open(folder: &File, name: &CStr) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?.into())
}

fn target(folder: &File, link: &CStr) -> io::Result<CString> {
    Ok(rustix::fs::readlinkat(folder, link, Vec::new())?)
}

/// A program can change a file and keep its size and its time.
fn is_same(one: File, other: File) -> io::Result<bool> {
    let mut one = BufReader::new(one);
    let mut other = BufReader::new(other);
    loop {
        let len = one.fill_buf()?.len().min(other.fill_buf()?.len());
        if len == 0 {
            return Ok(one.buffer() == other.buffer());
        }
        if one.buffer()[..len] != other.buffer()[..len] {
            return Ok(false);
        }
        one.consume(len);
        other.consume(len);
    }
}
