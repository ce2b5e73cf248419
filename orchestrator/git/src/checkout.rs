//! The record of a colony's checkout, and the layout of its folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::dropped::Dropped;
use crate::error::{Context, Result};
use crate::git::Git;
use crate::operator::Operator;
use crate::rules::Rules;
use crate::store::Store;
use crate::tree::{Files, Format, Id, parse_listing};

/// The folders that are shared with the guest.
pub(crate) const WORKTREE: &str = "worktree";
pub(crate) const GUEST_GIT: &str = "git";
pub(crate) const GUEST_INDEX: &str = "index";
pub(crate) const GUEST_GIT_MOUNT: &str = "/harness/git";
/// What the guest never sees: skep's bare repository, and skep's files in it.
pub(crate) const STORE: &str = "store";
pub(crate) const LISTING: &str = "skep-base";
pub(crate) const MANIFEST: &str = "skep-manifest";
pub(crate) const EXCLUDES: &str = "info/exclude";

/// Covers this record and the folder that it describes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let known = version == u32::from(Self);
        known
            .then_some(Self)
            .ok_or_else(|| format!("this checkout has format {version}; use the newer skep that made it"))
    }
}

/// A colony's worktree and git objects. It is a record to store and to pass between processes, and holds no secret.
///
/// Reading it needs only its own folder: not the user's repository, and not the cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkout {
    pub(crate) version: Version,
    pub(crate) folder: PathBuf,
    pub(crate) source: String,
    pub(crate) top: Option<PathBuf>,
    pub(crate) git_dir: PathBuf,
    /// Where a push would have gone at the start; used if the user's repository is no longer there to ask.
    pub(crate) remote: String,
    pub(crate) format: Format,
    pub(crate) base: Option<Id>,
    pub(crate) branch: Option<String>,
    /// The base with the user's uncommitted changes, if there were any and the colony got them.
    pub(crate) dirty_tree: Option<Id>,
    pub(crate) rules: Rules,
    pub(crate) withheld: Vec<Dropped>,
    /// The other names of masked files.
    pub(crate) aliases: BTreeSet<Vec<u8>>,
}

/// A folder to share with the guest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// A name for the share.
    pub name: &'static str,
    /// The folder on the host.
    pub host: PathBuf,
    /// Where the guest must mount it.
    pub guest: &'static str,
    /// Whether the guest may change it.
    pub writable: bool,
    /// The names at its top that the guest may not change.
    pub pins: Vec<String>,
}

impl Checkout {
    /// The worktree, the git objects, and the folder of the guest's own index, which the host never reads. With all
    /// three mounted, git works in the guest with no variable set.
    pub fn shares(&self) -> Vec<Share> {
        let pins: BTreeSet<_> = self.rules.pins.iter().map(|pin| pin.trim_end_matches('/')).chain([".git"]).collect();
        let share =
            |name, folder, guest, writable, pins| Share { name, host: self.folder.join(folder), guest, writable, pins };
        vec![
            share("workspace", WORKTREE, "/workspace", true, pins.into_iter().map(str::to_owned).collect()),
            share("git", GUEST_GIT, GUEST_GIT_MOUNT, false, Vec::new()),
            share("index", GUEST_INDEX, "/harness/index", true, Vec::new()),
        ]
    }

    /// The colony's worktree on the host. Its content is the guest's: run nothing in it.
    pub fn worktree(&self) -> PathBuf {
        self.folder.join(WORKTREE)
    }

    /// The [name](crate::Source::name) of the repository that it came from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The base commit, unless the repository had none.
    pub fn base(&self) -> Option<&str> {
        self.base.as_deref()
    }

    /// The branch that the base was taken from, if it was a branch.
    pub fn base_branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// Whether the colony started with uncommitted changes of the user's.
    pub fn is_dirty(&self) -> bool {
        self.dirty_tree.is_some()
    }

    /// What the colony was not given.
    pub fn withheld(&self) -> &[Dropped] {
        &self.withheld
    }

    pub(crate) fn store(&self, git: &Git) -> Store {
        Store { git: git.clone(), dir: self.folder.join(STORE), format: self.format }
    }

    pub(crate) fn own_file(&self, name: &str) -> PathBuf {
        self.folder.join(STORE).join(name)
    }

    pub(crate) fn base_files(&self) -> Result<Files> {
        parse_listing(&fs::read(self.own_file(LISTING)).cannot("read", self.own_file(LISTING))?)
    }

    /// The base, as something that git can compare with a tree.
    pub(crate) fn base_tree(&self) -> Id {
        self.base.as_ref().map_or_else(|| self.format.empty_tree(), |base| format!("{base}^{{tree}}"))
    }

    /// What the colony started with, likewise.
    pub(crate) fn start_tree(&self) -> Id {
        self.dirty_tree.clone().unwrap_or_else(|| self.base_tree())
    }

    /// The folder in which git would run in the user's repository, if that is still there.
    pub(crate) fn users_folder(&self) -> Option<&Path> {
        let folder = self.top.as_deref().filter(|top| top.is_dir()).unwrap_or(&self.git_dir);
        self.git_dir.join("HEAD").exists().then_some(folder)
    }

    /// The operator's settings as they are now.
    pub(crate) fn operator(&self, git: &Git) -> Result<Operator> {
        match self.users_folder() {
            Some(folder) => Operator::read(git, folder, &self.git_dir),
            None => Operator::read(git, &self.folder.join(STORE), &self.folder.join(STORE)),
        }
    }
}
