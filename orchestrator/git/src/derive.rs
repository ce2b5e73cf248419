//! A fresh checkout with a colony's changes in it: on the same base for its checks, or on a newer one.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::AtFlags;

use crate::checkout::{Checkout, STORE};
use crate::convert::{Attributes, LineEndings};
use crate::error::{Context, Result};
use crate::folder::{Folder, Found, present};
use crate::git::Git;
use crate::merge::{Merge, merge};
use crate::path::{as_path, folders, split};
use crate::publish::Proposal;
use crate::rules::Rules;
use crate::source::Source;
use crate::store::link;
use crate::text::shown;
use crate::tree::{Blob, Change, LINK};

impl Checkout {
    /// The colony's repository at `base`, a commit in its store. `cache` is the one that it was prepared with.
    pub fn source_at(&self, git: &Git, base: Option<&str>, cache: &Path) -> Result<Source> {
        let store = self.folder.join(STORE);
        let mut source = Source::borrowing(git, self.users_folder().unwrap_or(&store), &store, cache)?;
        (source.name, source.base, source.branch) = (self.source.clone(), base.map(str::to_owned), self.branch.clone());
        Ok(source)
    }
}

impl Proposal {
    /// Prepares `source` in `folder`, and merges the changes into its worktree. Also returns each path that did not
    /// merge, with the reason. Such a file has conflict markers, or else the colony's version if `rules` let it be seen.
    pub fn derive(&self, source: &Source, folder: &Path, rules: &Rules) -> Result<(Checkout, Vec<String>)> {
        let mut checkout = source.prepare(folder, rules, false)?;
        checkout.remote.clone_from(&self.checkout.remote);
        // What was committed and pushed, so that the next commit goes on top.
        link_missing(&self.store.dir, &checkout.folder.join(STORE), &["objects", "refs", "lfs"])?;

        let (store, worktree) = (checkout.store(&self.store.git), Folder::open(&checkout.worktree())?);
        let is_withheld = |path: &[u8]| {
            rules.protects(path).is_some()
                || checkout.aliases.contains(path)
                || checkout.withheld.iter().any(|withheld| withheld.path == shown(path))
        };
        let (hidden, open): (Vec<_>, Vec<_>) =
            self.changes.iter().cloned().partition(|change| change.paths().into_iter().any(is_withheld));
        let paths = open.iter().flat_map(Change::paths);
        let attributes = Attributes::of(&store, &checkout.base_files()?, paths, LineEndings::default())?;
        let mut reader = store.reader();
        let Merge { edits, mut conflicts, unmerged } =
            merge(&store, &open, |path, was| match worktree.read(path, u64::MAX)? {
                Found::Blob(file) => attributes.to_stored(path, file, was, &mut reader, &store).map(Found::Blob),
                other => Ok(other),
            })?;
        conflicts.extend(hidden.iter().map(|change| format!("{}: it is masked here", change.path())));

        for path in edits.keys().chain(unmerged.keys()) {
            remove(&worktree, path).cannot("replace", as_path(path))?;
        }
        let lfs = [store.dir.join("lfs")];
        for (path, file) in edits.iter().chain(&unmerged).filter_map(|(path, file)| Some((path, file.as_ref()?))) {
            let write = |parent: Folder, Blob { mode, data }: &Blob| match *mode {
                LINK => Ok(rustix::fs::symlinkat(&data[..], &parent.0, split(path).1)?),
                _ => attributes
                    .to_checked_out(path, file, &lfs)
                    .write_to(&mut parent.create(split(path).1, *mode)?, data),
            };
            match worktree.create_folders(split(path).0, |_| ()).and_then(|parent| write(parent, file)) {
                Err(cause) if matches!(cause.kind(), io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists) => {
                    conflicts.push(format!("{}: a file or folder of the base is in its way", shown(path)));
                }
                written => written.cannot("write", as_path(path))?,
            }
        }
        Ok((checkout, conflicts))
    }
}

/// Removes a file, and the folders that it leaves empty.
fn remove(worktree: &Folder, path: &[u8]) -> io::Result<()> {
    let unlink = |path: &[u8], flags| match worktree.folder(split(path).0)? {
        Some(parent) => present(rustix::fs::unlinkat(&parent.0, split(path).1, flags)).map(drop),
        None => Ok(()),
    };
    match unlink(path, AtFlags::empty()) {
        Err(cause) if cause.kind() == io::ErrorKind::IsADirectory => return Ok(()),
        unlinked => unlinked?,
    }
    let _ =
        folders(path).collect::<Vec<_>>().into_iter().rev().try_for_each(|folder| unlink(folder, AtFlags::REMOVEDIR));
    Ok(())
}

/// git replaces each of these files whole, so two stores can share them.
fn link_missing(from: &Path, to: &Path, names: &[impl AsRef<Path>]) -> Result<()> {
    for (from, to) in names.iter().map(|name| (from.join(name), to.join(name))) {
        if from.is_dir() {
            fs::create_dir_all(&to).cannot("create", &to)?;
            let names = fs::read_dir(&from).cannot("read", &from)?.flatten().map(|entry| entry.file_name());
            link_missing(&from, &to, &names.collect::<Vec<_>>())?;
        } else if from.exists() {
            link(&from, &to)?;
        }
    }
    Ok(())
}
