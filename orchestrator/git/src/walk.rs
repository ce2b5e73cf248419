//! Reads a colony's worktree. Every name, type and byte in it is the guest's choice, and may change while it is read.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType};

use crate::checkout::{Checkout, EXCLUDES, MANIFEST};
use crate::convert::{Attributes, LineEndings};
use crate::dropped::{Dropped, Reason};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::folder::{Folder, Found, present};
use crate::ignore::{Ignores, MAX_IGNORE_BYTES};
use crate::manifest::{self, Manifest, Stamp};
use crate::path::{as_path, folders, git_refuses};
use crate::store::Store;
use crate::text::shown;
use crate::tree::{Entry, Files, SUBMODULE, below};

/// Each level holds a descriptor. Deep Java and JavaScript trees reach about 30.
const MAX_DEPTH: usize = 128;
/// Leaves room within `PATH_MAX` for the folder that someone checks the path out in.
const MAX_PATH_BYTES: usize = 3072;
/// Bounds the cost of many ignore rules against many names, which their own limits leave large.
const MAX_WALK_TIME: Duration = Duration::from_secs(15 * 60);

/// Returns the worktree's files, whose blobs are then in `store`, and what was left out.
pub(crate) fn read(checkout: &Checkout, store: &Store) -> Result<(Files, Vec<Dropped>)> {
    let (manifest, saved) = manifest::load(&checkout.own_file(MANIFEST))?;
    let worktree = Folder::open(&checkout.worktree())?;
    let mut walk = Walk {
        checkout,
        manifest: &manifest,
        saved,
        started: Instant::now(),
        ignores: Ignores::default(),
        new_names: 0,
        present: HashSet::new(),
        suspects: Vec::new(),
        dropped: BTreeSet::new(),
    };
    let excludes = fs::read(checkout.own_file(EXCLUDES)).cannot("read", checkout.own_file(EXCLUDES))?;
    walk.ignores
        .push(b"", &excludes)
        .map_err(|why| ErrorKind::Invalid.because(format!("your own ignore file {why}")))?;
    walk.folder(&worktree, b"", false)?;
    let mut files = walk.store_suspects(&worktree, store)?;

    for (path, tracked) in &manifest {
        let (is_present, protected) = (walk.present.contains(&path[..]), walk.protection(path));
        if let Some(reason) = protected.filter(|_| !is_present && tracked.stamp.is_some()) {
            walk.dropped.insert(reason.of(path));
        }
        if (is_present || protected.is_some()) && !walk.is_in_submodule(path) {
            walk.dropped
                .extend(folders(path).filter(|folder| files.remove(*folder).is_some()).map(|f| Reason::InTheWay.of(f)));
            files.insert(path.clone(), tracked.entry.clone());
        }
    }
    Ok((files, walk.dropped.into_iter().collect()))
}

struct Walk<'a> {
    checkout: &'a Checkout,
    manifest: &'a Manifest,
    /// When the manifest was saved.
    saved: i128,
    started: Instant,
    ignores: Ignores,
    new_names: u64,
    /// The tracked paths that keep their entry.
    present: HashSet<&'a [u8]>,
    /// The files that have to be read.
    suspects: Vec<Vec<u8>>,
    dropped: BTreeSet<Dropped>,
}

impl Walk<'_> {
    /// `prefix` is empty or ends in a slash. In an `ignored` folder only tracked files count.
    fn folder(&mut self, folder: &Folder, prefix: &[u8], ignored: bool) -> Result<()> {
        let most = usize::try_from(self.checkout.rules.max_new_files).unwrap_or(usize::MAX);
        let names = folder.names(most.saturating_add(self.manifest.len() + 2)).cannot("list", as_path(prefix))?;
        let has_rules = !ignored && names.iter().any(|name| name == b".gitignore");
        let rules = match if has_rules { folder.read(b".gitignore", MAX_IGNORE_BYTES as u64)? } else { Found::Nothing }
        {
            Found::Blob(file) if file.mode != crate::tree::LINK => self.ignores.push(prefix, &file.data),
            Found::TooLarge => Err(format!("is larger than {MAX_IGNORE_BYTES} bytes")),
            _ => self.ignores.push(prefix, b""),
        };
        rules.map_err(|why| over_limit(&[prefix, b".gitignore"].concat(), &why))?;
        for name in names.iter().filter(|name| !prefix.is_empty() || *name != b".git") {
            self.entry(folder, name, [prefix, name].concat(), ignored)?;
        }
        self.ignores.pop();
        Ok(())
    }

    fn entry(&mut self, parent: &Folder, name: &[u8], path: Vec<u8>, in_ignored: bool) -> Result<()> {
        let stat = present(rustix::fs::statat(&parent.0, name, AtFlags::SYMLINK_NOFOLLOW));
        let Some(stat) = stat.cannot("read", as_path(&path))? else { return Ok(()) };
        let (kind, stamp) = (FileType::from_raw_mode(stat.st_mode), Stamp::of(&stat));
        let tracked =
            self.manifest.get_key_value(&path).filter(|(_, was)| (was.entry.mode == SUBMODULE) == kind.is_dir());
        let is_known = tracked.is_some() || kind.is_dir() && below(self.manifest, &path).next().is_some();
        let ignored = in_ignored || (kind.is_dir() || !is_known) && self.ignores.ignores(&path, kind.is_dir());
        if !is_known {
            self.count(&path, ignored)?;
        }
        let refused = || git_refuses(name, kind.is_symlink()).then_some(Reason::GitName);
        match (refused().or_else(|| self.protection(&path)), tracked) {
            _ if ignored && !is_known => {}
            (Some(reason), _) if !is_known => {
                self.dropped.insert(reason.of(&path));
            }
            _ if kind.is_dir() => {
                if let Some(folder) = parent.folder(name).cannot("open", as_path(&path))? {
                    self.folder(&folder, &[&path[..], b"/"].concat(), ignored)?;
                }
            }
            (Some(reason), Some((path, was))) => {
                // This decides only whether the path is named, so the guest's times are good enough.
                if was.stamp.is_none_or(|was| (was.size, was.modified) != (stamp.size, stamp.modified)) {
                    self.dropped.insert(reason.of(path));
                }
                self.present.insert(path);
            }
            (_, Some((path, was))) if was.stamp == Some(stamp) && stamp.changed < self.saved => {
                self.present.insert(path);
            }
            _ => self.suspects.push(path),
        }
        Ok(())
    }

    /// Holds an untracked name to the limits.
    fn count(&mut self, path: &[u8], ignored: bool) -> Result<()> {
        self.new_names += 1;
        let most = self.checkout.rules.max_new_files;
        let why = if self.new_names > most {
            format!("is one of more than {most} new files")
        } else if !ignored && (folders(path).count() >= MAX_DEPTH || path.len() > MAX_PATH_BYTES) {
            format!("is more than {MAX_DEPTH} folders deep or {MAX_PATH_BYTES} bytes long")
        } else if self.started.elapsed() > MAX_WALK_TIME {
            format!("was reached only after {MAX_WALK_TIME:?}")
        } else {
            return Ok(());
        };
        Err(over_limit(path, &why))
    }

    /// Why `path` stays as it was at the start, if it does.
    fn protection(&self, path: &[u8]) -> Option<Reason> {
        let tracked = self.manifest.get(path);
        let is_submodule = tracked.is_some_and(|tracked| tracked.entry.mode == SUBMODULE) || self.is_in_submodule(path);
        let was_withheld =
            tracked.is_some_and(|tracked| tracked.stamp.is_none()) || self.checkout.aliases.contains(path);
        (self.checkout.rules.protects(path))
            .or(is_submodule.then_some(Reason::Submodule))
            .or(was_withheld.then_some(Reason::MaskedCopy))
    }

    fn is_in_submodule(&self, path: &[u8]) -> bool {
        folders(path).any(|folder| self.manifest.get(folder).is_some_and(|tracked| tracked.entry.mode == SUBMODULE))
    }

    fn store_suspects(&mut self, worktree: &Folder, store: &Store) -> Result<Files> {
        let (rules, suspects) = (&self.checkout.rules, std::mem::take(&mut self.suspects));
        let paths = suspects.iter().map(|path| &path[..]);
        let attributes = Attributes::of(store, &self.checkout.base_files()?, paths, LineEndings::default())?;
        let (mut reader, mut writer) = (store.reader(), store.writer());
        let (mut files, mut total) = (Files::new(), 0);
        for path in suspects {
            let tracked = self.manifest.get(&path);
            let (was, old_size) =
                (tracked.map(|t| &t.entry), tracked.and_then(|t| t.stamp).map_or(0, |stamp| stamp.size));
            let file = match worktree.read(&path, rules.max_file_bytes.max(old_size))? {
                Found::Blob(file) if !git_refuses(&path, file.mode == crate::tree::LINK) => file,
                Found::Nothing | Found::Folder | Found::Blob(_) => continue,
                Found::Special => {
                    self.dropped.insert(Reason::Special.of(&path));
                    continue;
                }
                Found::TooLarge => {
                    return Err(over_limit(&path, &format!("is larger than {} bytes", rules.max_file_bytes)));
                }
            };
            let size = file.data.len() as u64;
            let stored = attributes.to_stored(&path, file, was, &mut reader, store)?;
            let id = writer.put(&stored.data, was)?;
            total += if was.is_some_and(|was| was.id == id) { 0 } else { size };
            if total > rules.max_changed_bytes {
                let why = format!("brings the changed files over {} bytes", rules.max_changed_bytes);
                return Err(over_limit(&path, &why));
            }
            files.insert(path, Entry { mode: stored.mode, id });
        }
        writer.finish()?;
        Ok(files)
    }
}

fn over_limit(path: &[u8], why: &str) -> Error {
    let path = shown(&path[..path.len().min(200)]);
    ErrorKind::Unacceptable.because(format!(
        "the colony's work cannot be read: {path} {why}. The work is kept; remove or ignore that in its worktree"
    ))
}
