//! Brings a colony's changes into the user's checkout: all of them or none, and with no git running there.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};

use crate::candidate::Candidate;
use crate::convert::{Attributes, LineEndings};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::folder::{Folder, Found, present};
use crate::merge::merge;
use crate::path::{as_path, folders, split};
use crate::source::Source;
use crate::text::{listed, shown};
use crate::tree::{Blob, Change, EXECUTABLE, LINK};

/// The result of [`Candidate::apply`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Applied {
    /// The top of the checkout.
    pub folder: PathBuf,
    /// How many paths were written or removed; 0 if the checkout had the changes already.
    pub files: usize,
}

impl Candidate {
    /// Merges the changes into the checkout that holds the folder `into`, by default the one that the colony came from.
    /// They arrive uncommitted and unstaged. On a conflict nothing is changed.
    pub fn apply(&self, into: Option<&Path>) -> Result<Applied> {
        let no_checkout = |name: &str| {
            ErrorKind::Invalid
                .because(format!("there is no checkout at {name} to apply the change to; name a clone of it"))
        };
        let folder = into.or(self.checkout.top.as_deref().filter(|top| top.join(".git").exists()));
        let folder = folder.ok_or_else(|| no_checkout(&self.checkout.source))?;
        let folder = folder.canonicalize().map_err(|_| no_checkout(&folder.to_string_lossy()))?;
        let target = Source::resolve(&self.store.git, folder, None, &self.store.dir)?;
        let top = target.top.as_ref().ok_or_else(|| no_checkout(&target.name))?;
        let checkout = Folder::open(top)?;

        let paths = || self.changes.iter().flat_map(Change::paths);
        let attributes =
            Attributes::of(&self.store, &self.checkout.base_files()?, paths(), LineEndings::of(&target.operator))?;
        if let Some((path, attribute)) =
            paths().find_map(|path| Some((path, attributes.foreign(path, &target.operator)?)))
        {
            return Err(ErrorKind::Conflict.because(format!(
                "nothing was applied: {} has the attribute `{attribute}`, and skep runs no conversion on a colony's files. \
                 Read `skep diff`, then pipe it to `git apply`",
                shown(path)
            )));
        }
        let mut reader = self.store.reader();
        let merged = merge(&self.store, &self.changes, |path, was| {
            match checkout.read(path, self.checkout.rules.max_file_bytes)? {
                Found::Blob(mut file) => {
                    file.mode = target.operator.mode_of(&file, was);
                    attributes.to_stored(path, file, was, &mut reader, &self.store).map(Found::Blob)
                }
                other => Ok(other),
            }
        })?;
        if !merged.conflicts.is_empty() {
            return Err(conflict(top, &merged.conflicts));
        }
        if !merged.edits.is_empty() {
            let staging = tempfile::Builder::new().prefix(".skep-apply-").tempdir_in(top).cannot("write in", top)?;
            let mut swap = Swap { checkout, staging: Folder::open(staging.path())?, done: Vec::new() };
            for (number, (path, file)) in merged.edits.iter().enumerate() {
                let Some(file) = file else { continue };
                swap.stage(number, path, file, &attributes, &[self.store.dir.join("lfs")])
                    .cannot("write", as_path(path))?;
            }
            if let Err(error) = swap.run(&merged.edits, top) {
                // The staging folder holds the user's own files until they are all back.
                return Err(match swap.undo() {
                    Ok(()) => error,
                    Err(cause) => ErrorKind::Failed.because(format!(
                        "cannot undo a failed apply ({cause}); the files that it replaced are in {}",
                        staging.keep().display()
                    )),
                });
            }
        }
        Ok(Applied { folder: top.clone(), files: merged.edits.len() })
    }
}

fn conflict(top: &Path, conflicts: &[String]) -> Error {
    ErrorKind::Conflict.because(format!(
        "nothing was applied, because the change conflicts with {}:{}\nSet your own edits aside and apply again, or commit \
         them and pipe this colony's `skep diff` to `git apply --3way`",
        top.display(),
        listed(conflicts)
    ))
}

/// Puts staged files in place by renaming, and can take every step back.
struct Swap {
    checkout: Folder,
    staging: Folder,
    done: Vec<Step>,
}

enum Step {
    /// The user's file at this path now has this name in the staging folder.
    SetAside(Vec<u8>, String),
    RemovedFolder(Vec<u8>),
    Created(Vec<u8>, AtFlags),
}

impl Swap {
    fn stage(
        &self,
        number: usize,
        path: &[u8],
        stored: &Blob,
        attributes: &Attributes,
        lfs: &[PathBuf],
    ) -> io::Result<()> {
        let name = format!("new-{number}");
        if stored.mode == LINK {
            return Ok(rustix::fs::symlinkat(&stored.data[..], &self.staging.0, name)?);
        }
        let mut file = self.staging.create(name.as_bytes(), stored.mode)?;
        attributes.to_checked_out(path, stored, lfs).write_to(&mut file, &stored.data)?;
        // A file that only its owner could read stays so.
        if let Some((_, mode)) = self.find(path)?.filter(|&(_, mode)| FileType::from_raw_mode(mode).is_file()) {
            let execute = if stored.mode == EXECUTABLE { (mode & 0o444) >> 2 } else { 0 };
            file.set_permissions(std::fs::Permissions::from_mode(mode & 0o666 | execute))?;
        }
        Ok(())
    }

    /// The folder that holds `path` and the mode of what is there, if anything is.
    fn find(&self, path: &[u8]) -> io::Result<Option<(Folder, u32)>> {
        let Some(parent) = self.checkout.folder(split(path).0)? else { return Ok(None) };
        let stat = present(rustix::fs::statat(&parent.0, split(path).1, AtFlags::SYMLINK_NOFOLLOW))?;
        Ok(stat.map(|stat| (parent, stat.st_mode)))
    }

    fn run(&mut self, edits: &BTreeMap<Vec<u8>, Option<Blob>>, top: &Path) -> Result<()> {
        for (number, path) in edits.keys().enumerate() {
            self.set_aside(path, format!("old-{number}")).cannot("replace", as_path(path))?;
        }
        for (path, _) in edits.iter().filter(|(_, file)| file.is_none()) {
            // As git does, remove the folders that are left empty.
            for folder in folders(path).collect::<Vec<_>>().into_iter().rev() {
                if self.remove(folder, AtFlags::REMOVEDIR).is_err() {
                    break;
                }
                self.done.push(Step::RemovedFolder(folder.to_vec()));
            }
        }
        for (number, (path, _)) in edits.iter().enumerate().filter(|(_, (_, file))| file.is_some()) {
            match self.place(path, &format!("new-{number}")) {
                Err(cause) if matches!(cause.kind(), io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists) => {
                    return Err(conflict(
                        top,
                        &[format!("{}: a file, symlink or folder of yours is in its way", shown(path))],
                    ));
                }
                other => other.cannot("write", as_path(path))?,
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, path: &[u8], name: String) -> io::Result<()> {
        if let Some((parent, _)) = self.find(path)?.filter(|&(_, mode)| !FileType::from_raw_mode(mode).is_dir()) {
            rustix::fs::renameat(&parent.0, split(path).1, &self.staging.0, &name)?;
            self.done.push(Step::SetAside(path.to_vec(), name));
        }
        Ok(())
    }

    fn place(&mut self, path: &[u8], name: &str) -> io::Result<()> {
        let created = |folder: &[u8]| self.done.push(Step::Created(folder.to_vec(), AtFlags::REMOVEDIR));
        let parent = self.checkout.create_folders(split(path).0, created)?;
        if self.find(path)?.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        rustix::fs::renameat(&self.staging.0, name, &parent.0, split(path).1)?;
        self.done.push(Step::Created(path.to_vec(), AtFlags::empty()));
        Ok(())
    }

    fn remove(&self, path: &[u8], flags: AtFlags) -> io::Result<()> {
        let parent = self.checkout.folder(split(path).0)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(rustix::fs::unlinkat(&parent.0, split(path).1, flags)?)
    }

    fn undo(&self) -> io::Result<()> {
        self.done.iter().rev().try_for_each(|step| match step {
            Step::Created(path, flags) => self.remove(path, *flags),
            Step::RemovedFolder(path) => self.checkout.create_folders(path, |_| ()).map(drop),
            Step::SetAside(path, name) => {
                let parent = self.checkout.create_folders(split(path).0, |_| ())?;
                Ok(rustix::fs::renameat(&self.staging.0, name, &parent.0, split(path).1)?)
            }
        })
    }
}
