//! The folder in which a member keeps one attempt's files, for as long as its keeper lives.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use skep_model::{Context, Error, Folders, Result};
use skep_store::{Colony, create_private};

use crate::Membership;

pub(super) struct Workspace {
    /// It is this attempt's state folder.
    folder: PathBuf,
    cache: PathBuf,
    colony: String,
    /// The kernel releases it however the keeper ends.
    _lock: File,
}

impl Workspace {
    /// Also removes the folders of keepers that were killed.
    pub(super) fn create(member: &Membership, colony: &str, attempt: &str) -> Result<Self> {
        if !(colony.bytes().chain(attempt.bytes())).all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::usage("the job names no colony"));
        }
        let attempts = member.folder().join("attempts");
        create_private(&attempts)?;
        // No other keeper may take the new folder for a dead one's before it is locked.
        let turn = locked(&attempts)?;
        let dead = find_dead(&attempts);
        let folder = attempts.join(format!("{colony}-{attempt}-{}", std::process::id()));
        create_private(&folder)?;
        let workspace = Self {
            _lock: locked(&folder)?,
            folder,
            cache: member.folders.cache.clone(),
            colony: colony.to_owned(),
        };
        drop(turn);

        create_private(&workspace.colony().out())?;
        std::thread::spawn(move || {
            for (folder, _lock) in dead {
                let _ = fs::remove_dir_all(folder);
            }
        });
        Ok(workspace)
    }

    pub(super) fn folders(&self) -> Folders {
        Folders {
            config: self.folder.clone(),
            state: self.folder.clone(),
            cache: self.cache.clone(),
        }
    }

    pub(super) fn colony(&self) -> Colony {
        Colony::at(&self.folders(), &self.colony)
    }

    /// A path beside the colony's folder.
    pub(super) fn own(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn remove(&self) {
        // What stays goes with the next keeper's start.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

pub(super) fn locked(folder: &Path) -> Result<File> {
    let file = File::open(folder).and_then(|file| file.lock().map(|()| file));
    file.cannot(format_args!("lock {}", folder.display()))
}

/// The folders that no keeper holds, each with its lock.
fn find_dead(attempts: &Path) -> Vec<(PathBuf, File)> {
    let mut dead = Vec::new();
    for entry in fs::read_dir(attempts).into_iter().flatten().flatten() {
        if let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            dead.push((entry.path(), file));
        }
    }
    dead
}
