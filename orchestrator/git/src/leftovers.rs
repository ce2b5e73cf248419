//! What set-up leaves in a worktree beside the tracked files, such as `node_modules`, copied out of one and into others.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::Errno;

use crate::checkout::{Checkout, EXCLUDES, MANIFEST};
use crate::error::{Context, ErrorKind, Result};
use crate::folder::{Folder, Found};
use crate::ignore::{Ignores, MAX_IGNORE_BYTES};
use crate::manifest::{self, Manifest, Stamp};
use crate::path::{as_path, folders, split};
use crate::text::shown;
use crate::tree::{LINK, below};

/// Each level holds two descriptors. `node_modules` of old npm versions reach about 50.
const MAX_DEPTH: usize = 256;

/// What [`Checkout::save_ignored`] did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    /// The size of all that it copied.
    pub bytes: u64,
    /// The paths that are new or changed, and that git does not ignore; escaped to be safe to show. A new folder stands
    /// for all in it.
    pub left_out: Vec<String>,
}

impl Checkout {
    /// The path and the object id of each file of the base that `patterns` match. They are written as in `.gitignore`,
    /// but one that matches a folder does not cover the files in it.
    pub fn base_ids(&self, patterns: &[String]) -> Result<Vec<(Vec<u8>, String)>> {
        let mut matcher = Ignores::default();
        let refusal = |why| ErrorKind::Invalid.because(format!("the list of set-up's inputs {why}"));
        matcher.push(b"", patterns.join("\n").as_bytes()).map_err(refusal)?;
        let matching = self.base_files()?.into_iter().filter(|(path, _)| matcher.ignores(path, false));
        Ok(matching.map(|(path, file)| (path, file.id)).collect())
    }

    /// Copies the worktree's ignored files, up to `max_bytes`, into the new folder `to`. The colony must have stopped.
    pub fn save_ignored(&self, to: &Path, max_bytes: u64) -> Result<Saved> {
        fs::create_dir(to).cannot("create", to)?;
        let (manifest, _) = manifest::load(&self.own_file(MANIFEST))?;
        let mut search = Search {
            copier: Copier { bytes: 0, max_bytes },
            to: Folder::open(to)?,
            manifest,
            ignores: Ignores::default(),
            left_out: Vec::new(),
        };
        let excludes = fs::read(self.own_file(EXCLUDES)).cannot("read", self.own_file(EXCLUDES))?;
        search.push(b"", &excludes)?;
        search.folder(&Folder::open(&self.worktree())?, b"", false)?;
        Ok(Saved { bytes: search.copier.bytes, left_out: search.left_out })
    }

    /// Copies what [`save_ignored`](Self::save_ignored) put in `from` into the worktree. What is there already stays.
    pub fn restore_ignored(&self, from: &Path) -> Result<()> {
        let mut copier = Copier { bytes: 0, max_bytes: u64::MAX };
        copier.folder(&Folder::open(from)?, &Folder::open(&self.worktree())?, 0).cannot("copy", from)
    }
}

struct Search {
    copier: Copier,
    to: Folder,
    manifest: Manifest,
    ignores: Ignores,
    left_out: Vec<String>,
}

impl Search {
    fn push(&mut self, prefix: &[u8], rules: &[u8]) -> Result<()> {
        let refusal = |why| ErrorKind::Unacceptable.because(format!("the ignore file of /{} {why}", shown(prefix)));
        self.ignores.push(prefix, rules).map_err(refusal)
    }

    fn is_known(&self, path: &[u8]) -> bool {
        self.manifest.contains_key(path) || below(&self.manifest, path).next().is_some()
    }

    /// `prefix` is empty or ends in a slash.
    fn folder(&mut self, folder: &Folder, prefix: &[u8], in_ignored: bool) -> Result<()> {
        match folder.read(b".gitignore", MAX_IGNORE_BYTES as u64)? {
            Found::Blob(file) if file.mode != LINK => self.push(prefix, &file.data)?,
            _ => self.push(prefix, b"")?,
        }
        let depth = prefix.iter().filter(|byte| **byte == b'/').count();
        for name in names(folder, depth).cannot("list", as_path(prefix))? {
            let path = [prefix, &name].concat();
            let stat =
                rustix::fs::statat(&folder.0, &name[..], AtFlags::SYMLINK_NOFOLLOW).cannot("read", as_path(&path))?;
            let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
            let ignored = in_ignored || self.ignores.ignores(&path, is_folder);
            if path == b".git" {
                continue;
            } else if ignored && !self.is_known(&path) {
                let to = self.to.create_folders(split(&path).0, |_| ());
                to.and_then(|to| self.copier.entry(folder, &to, &name, depth)).cannot("keep", as_path(&path))?;
            } else if let Some(inner) = folder.folder(&name).cannot("open", as_path(&path))? {
                self.folder(&inner, &[&path[..], b"/"].concat(), ignored)?;
            } else if self.manifest.get(&path).is_none_or(|tracked| tracked.stamp != Some(Stamp::of(&stat))) {
                let top = shown(folders(&path).find(|folder| !self.is_known(folder)).unwrap_or(&path));
                self.left_out.extend((self.left_out.last() != Some(&top)).then_some(top));
            }
        }
        self.ignores.pop();
        Ok(())
    }
}

fn names(folder: &Folder, depth: usize) -> io::Result<Vec<Vec<u8>>> {
    match depth {
        ..MAX_DEPTH => folder.names(usize::MAX),
        _ => Err(io::Error::other(format!("it is more than {MAX_DEPTH} folders deep"))),
    }
}

/// Follows no link on either side, replaces nothing, and leaves out what is neither a file, a folder nor a link.
struct Copier {
    bytes: u64,
    /// Hard links and holes become whole copies, so the worktree's own quota does not bound this.
    max_bytes: u64,
}

impl Copier {
    fn folder(&mut self, from: &Folder, to: &Folder, depth: usize) -> io::Result<()> {
        names(from, depth)?.iter().try_for_each(|name| self.entry(from, to, name, depth))
    }

    fn entry(&mut self, from: &Folder, to: &Folder, name: &[u8], depth: usize) -> io::Result<()> {
        let handle =
            rustix::fs::openat(&from.0, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let stat = rustix::fs::fstat(&handle)?;
        let permissions = Mode::from(stat.st_mode & 0o777);
        self.bytes = self.bytes.saturating_add(stat.st_size.unsigned_abs());
        if self.bytes > self.max_bytes {
            return Err(io::Error::other(format!("the ignored files come to more than {} bytes", self.max_bytes)));
        }
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                unless_there(rustix::fs::mkdirat(&to.0, name, permissions | Mode::RWXU))?;
                let both = from.folder(name)?.zip(to.folder(name)?);
                both.map_or(Ok(()), |(from, to)| self.folder(&from, &to, depth + 1))
            }
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(&handle, "", Vec::new())?;
                unless_there(rustix::fs::symlinkat(target, &to.0, name)).map(drop)
            }
            FileType::RegularFile => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let created = unless_there(rustix::fs::openat(&to.0, name, flags, permissions | Mode::RUSR))?;
                let Some(mut copy) = created.map(File::from) else { return Ok(()) };
                // This shares the blocks where the file system can.
                io::copy(&mut File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?, &mut copy)?;
                Ok(rustix::fs::futimens(&copy, &times(&stat))?)
            }
            _ => Ok(()),
        }
    }
}

fn unless_there<T>(created: rustix::io::Result<T>) -> io::Result<Option<T>> {
    if matches!(created, Err(Errno::EXIST)) { Ok(None) } else { Ok(Some(created?)) }
}

/// Compiled Python files and build tools' records hold the times of their sources.
fn times(stat: &Stat) -> Timestamps {
    let time = Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ };
    Timestamps { last_access: time, last_modification: time }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_copy_follows_no_link_replaces_nothing_and_is_bounded() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().join(name);
        for name in ["from/folder/file", "from/file", "from/kept", "to/kept", "outside/file"] {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), name).unwrap();
        }
        for (target, link) in [("outside", "from/link"), ("outside/file", "to/file"), ("outside", "to/folder")] {
            symlink(path(target), path(link)).unwrap();
        }
        fs::write(path("from/folder/new"), "").unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, path("from/pipe"), Mode::RWXU).unwrap();
        let [from, to] = ["from", "to"].map(|name| Folder::open(&path(name)).unwrap());
        Copier { bytes: 0, max_bytes: u64::MAX }.folder(&from, &to, 0).unwrap();

        assert_eq!(
            ["outside/file", "to/kept"].map(|name| fs::read_to_string(path(name)).unwrap()),
            ["outside/file", "to/kept"]
        );
        assert!(path("to/link").is_symlink() && !path("outside/new").exists() && !path("to/pipe").exists());
        assert!(Copier { bytes: 0, max_bytes: 5 }.folder(&from, &to, 0).is_err());
    }
}
