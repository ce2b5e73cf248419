//! Makes a colony's folder: its worktree, the git directory that the guest reads, and skep's store.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Timespec, Timestamps};

use crate::checkout::{
    Checkout, EXCLUDES, GUEST_GIT, GUEST_GIT_MOUNT, GUEST_INDEX, LISTING, MANIFEST, STORE, Version, WORKTREE,
};
use crate::convert::{Attributes, Content, LineEndings};
use crate::dropped::{Dropped, Reason};
use crate::error::{Context, ErrorKind, Result};
use crate::folder::Folder;
use crate::history::Hidden;
use crate::index::{self, State};
use crate::manifest::{self, Manifest, Stamp, Tracked};
use crate::path::{as_path, git_refuses, split};
use crate::rules::{Mask, Rules};
use crate::source::Source;
use crate::store::{Store, create_git_dir, create_private, link};
use crate::text::{listed, shown};
use crate::tree::{Blob, Files, Id, LINK, SUBMODULE, parse_listing};
use crate::view::View;

/// Files are dated this far back. git reads every file that is not older than its index, in whole seconds, and would
/// miss an edit of the same size within the second of the checkout.
const BACKDATE_SECONDS: i64 = 2;

/// The share reports other inode numbers, owners and change times than the host does.
const GUEST_CONFIG: &str = "[core]\nbare = false\ncheckStat = minimal\ntrustCtime = false\n";

impl Source {
    /// Makes a colony's checkout in `folder`, which must be empty or not exist, and is removed again on failure. With
    /// `dirty`, the colony also gets the [uncommitted](Self::uncommitted) changes.
    pub fn prepare(&self, folder: &Path, rules: &Rules, dirty: bool) -> Result<Checkout> {
        rules.validate()?;
        let folder = std::path::absolute(folder).cannot("find", folder)?;
        create_private(&folder)?;
        if fs::read_dir(&folder).cannot("read", &folder)?.next().is_some() {
            return Err("it is not empty").cannot("make a checkout in", &folder);
        }
        self.fill(&folder, rules, dirty).inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    fn fill(&self, folder: &Path, rules: &Rules, dirty: bool) -> Result<Checkout> {
        let users_checkout = dirty.then(|| self.dirty_checkout()).transpose()?;
        let store = Store::create(&self.operator.git, folder.join(STORE), self.format)?;
        let view = View::import(self, rules, &store)?;
        let base = parse_listing(&view.listing)?;
        let (start, withheld) = match users_checkout {
            Some(top) => crate::dirty::overlay(self, top, &base, &view.hidden, rules, &store)?,
            None => (base.clone(), Vec::new()),
        };

        fs::create_dir(folder.join(WORKTREE)).cannot("write in", folder)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let date = Timespec { tv_sec: now.cast_signed() - BACKDATE_SECONDS, tv_nsec: 0 };
        let dates = Timestamps { last_access: date, last_modification: date };
        let worktree = Folder::open(&folder.join(WORKTREE))?;
        let mut layout = Layout { store: &store, rules, worktree, dates, manifest: Manifest::new(), withheld };
        layout.write(self, &view.hidden, &base, &start, b"")?;
        let Layout { manifest, mut withheld, .. } = layout;
        withheld.sort();
        withheld.dedup();
        refuse_missing(&withheld, rules, &self.name)?;

        let states = base.iter().map(|(path, entry)| {
            let state = match manifest.get(path).filter(|tracked| tracked.entry == *entry).map(|tracked| tracked.stamp)
            {
                _ if view.hidden.stand_ins.contains_key(&entry.id) && start.get(path) == Some(entry) => State::Skipped,
                Some(Some(stamp)) => State::Clean(stamp),
                Some(None) if entry.mode != SUBMODULE => State::Skipped,
                _ => State::Unknown,
            };
            (path, entry, state)
        });
        self.write_guest_git(folder, &view, &index::encode(self.format, states))?;
        for (name, content) in [(LISTING, &view.listing), (EXCLUDES, &self.excludes()), ("shallow", &view.shallow)] {
            if name != "shallow" || !content.is_empty() {
                fs::write(store.dir.join(name), content).cannot("write in", folder)?;
            }
        }
        manifest::save(&manifest, &store.dir.join(MANIFEST))?;
        Ok(Checkout {
            version: Version,
            folder: folder.to_owned(),
            source: self.name.clone(),
            top: self.top.clone(),
            git_dir: self.git_dir.clone(),
            remote: self.destination(),
            format: self.format,
            base: self.base.clone(),
            branch: self.branch.clone(),
            dirty_tree: (start != base).then(|| store.write_tree(&start)).transpose()?,
            rules: rules.clone(),
            withheld,
            aliases: view.hidden.aliases,
        })
    }

    fn write_guest_git(&self, folder: &Path, view: &View, index: &[u8]) -> Result<()> {
        let git_dir = folder.join(GUEST_GIT);
        let branch = format!("refs/heads/{}", self.branch.as_deref().unwrap_or("main"));
        let detached = self.base.clone().filter(|_| self.branch.is_none());
        let mut refs: String =
            self.base.iter().filter(|_| detached.is_none()).map(|base| format!("{base} {branch}\n")).collect();
        // The tag's own object, with its author and message, stays behind.
        refs.extend(self.version_tag().map(|(tag, commit)| format!("{commit} {tag}\n")));
        // Commit ids stay as they are, and git shows the stand-in wherever it would have shown the hidden blob.
        refs.extend(
            view.hidden.stand_ins.iter().map(|(hidden, stand_in)| format!("{stand_in} refs/replace/{hidden}\n")),
        );
        create_git_dir(&git_dir, self.format, &detached.unwrap_or(format!("ref: {branch}")), GUEST_CONFIG)?;
        for file in &view.open_files {
            link(&folder.join(STORE).join("objects/pack").join(file), &git_dir.join("objects/pack").join(file))?;
        }
        let write = || -> io::Result<()> {
            fs::write(git_dir.join("packed-refs"), refs)?;
            fs::write(git_dir.join("info/attributes"), "* !ident !working-tree-encoding\n")?;
            if !view.shallow.is_empty() {
                fs::write(git_dir.join("shallow"), &view.shallow)?;
            }
            // git follows this link before it takes its lock, so the index can change while the objects cannot.
            std::os::unix::fs::symlink(format!("../{GUEST_INDEX}/index"), git_dir.join("index"))?;
            fs::create_dir(folder.join(GUEST_INDEX))?;
            fs::write(folder.join(GUEST_INDEX).join("index"), index)?;
            fs::write(folder.join(WORKTREE).join(".git"), format!("gitdir: {GUEST_GIT_MOUNT}\n"))
        };
        write().cannot("write in", folder)
    }
}

/// Writes files into a new worktree, and records them.
struct Layout<'a> {
    store: &'a Store,
    rules: &'a Rules,
    worktree: Folder,
    dates: Timestamps,
    manifest: Manifest,
    withheld: Vec<Dropped>,
}

impl Layout<'_> {
    /// Writes `files` of `source`, which is a submodule at `prefix` unless that is empty.
    fn write(&mut self, source: &Source, hidden: &Hidden, base: &Files, files: &Files, prefix: &[u8]) -> Result<()> {
        let mut wanted: Vec<(&[u8], u32, &Id)> = Vec::new();
        for (path, entry) in files {
            let full = [prefix, path].concat();
            if git_refuses(path, entry.mode == LINK) {
                let message =
                    format!("the base has the path {}, which git does not check out; remove it", shown(&full));
                return Err(ErrorKind::Invalid.because(message));
            }
            self.manifest.insert(full.clone(), Tracked { entry: entry.clone(), stamp: None });
            let stand_in = hidden.stand_ins.get(&entry.id);
            match (self.rules.mask(&full).or(self.rules.mask(path)), stand_in) {
                (Some(Mask::Whole), _) => self.withheld.push(Reason::Masked.of(&full)),
                (None, Some(_)) => self.withheld.push(Reason::MaskedCopy.of(&full)),
                _ if entry.mode == SUBMODULE => self.write_submodule(source.submodule(path, &entry.id), &full)?,
                _ => wanted.push((path, entry.mode, stand_in.unwrap_or(&entry.id))),
            }
        }
        let attributes = Attributes::of(self.store, base, wanted.iter().map(|file| file.0), LineEndings::default())?;
        let lfs_dirs = [self.store.dir.join("lfs"), source.lfs_dir()];
        let mut reader = self.store.reader_of(wanted.iter().map(|file| file.2))?;
        let mut open: Option<(Vec<u8>, Folder)> = None;
        for (path, mode, _) in wanted {
            let (full, stored) = ([prefix, path].concat(), Blob { mode, data: reader.take()? });
            let (parent, name) = split(&full);
            let folder = match open.take().filter(|(path, _)| path == parent) {
                Some((_, folder)) => folder,
                None => self.worktree.create_folders(parent, |_| ()).cannot("create", as_path(parent))?,
            };
            let content = attributes.to_checked_out(path, &stored, &lfs_dirs);
            if let Content::Missing = content {
                self.withheld.push(Reason::MissingLfs.of(&full));
            }
            let stamp = self.write_file(&folder, name, &stored, content).cannot("check out", as_path(&full))?;
            open = Some((parent.to_vec(), folder));
            self.manifest.entry(full).and_modify(|tracked| tracked.stamp = Some(stamp));
        }
        Ok(())
    }

    fn write_file(&self, folder: &Folder, name: &[u8], stored: &Blob, content: Content) -> io::Result<Stamp> {
        if stored.mode == LINK {
            rustix::fs::symlinkat(&stored.data[..], &folder.0, name)?;
            rustix::fs::utimensat(&folder.0, name, &self.dates, AtFlags::SYMLINK_NOFOLLOW)?;
            return Ok(Stamp::of(&rustix::fs::statat(&folder.0, name, AtFlags::SYMLINK_NOFOLLOW)?));
        }
        let mut file = folder.create(name, stored.mode)?;
        content.write_to(&mut file, &stored.data)?;
        rustix::fs::futimens(&file, &self.dates)?;
        Ok(Stamp::of(&rustix::fs::fstat(&file)?))
    }

    /// A submodule is never fetched: its URL is the repository's word, and the credentials would be the operator's.
    fn write_submodule(&mut self, submodule: Option<Source>, path: &[u8]) -> Result<()> {
        self.worktree.create_folders(path, |_| ()).cannot("create", as_path(path))?;
        let Some(submodule) = submodule.filter(|submodule| submodule.format == self.store.format) else {
            self.withheld.push(Reason::MissingSubmodule.of(path));
            return Ok(());
        };
        let view = View::import(&submodule, self.rules, self.store)?;
        let files = parse_listing(&view.listing)?;
        self.write(&submodule, &view.hidden, &files, &files, &[path, b"/"].concat())
    }
}

fn refuse_missing(withheld: &[Dropped], rules: &Rules, name: &str) -> Result<()> {
    let fixes =
        [(Reason::MissingSubmodule, "git submodule update --init --recursive"), (Reason::MissingLfs, "git lfs pull")];
    for (reason, fix) in fixes {
        let missing: Vec<_> = withheld.iter().filter(|dropped| dropped.reason == reason).collect();
        if !missing.is_empty() && !rules.allow_missing {
            return Err(ErrorKind::Invalid.because(format!(
                "{name} does not hold all of the base:{}\nRun `{fix}` in a clone and use that, or set `files.allow-missing` to go \
                 on without.",
                listed(&missing)
            )));
        }
    }
    Ok(())
}
