//! A second checkout that holds all that the first does, and has pushed nothing.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::checkout::{Checkout, MANIFEST, STORE};
use crate::copier::copy_untrusted;
use crate::derive::link_missing;
use crate::disk::create_private;
use crate::error::{Context, Result};
use crate::folder::Folder;
use crate::git::Git;
use crate::manifest::{self, Stamp};
use crate::path::split;
use crate::push::{COMMITS, PUSHED};

impl Checkout {
    /// Copies this checkout to the new folder `folder`. The colony must have stopped.
    pub fn fork(&self, git: &Git, folder: &Path) -> Result<Self> {
        let fork = Self {
            folder: folder.to_owned(),
            ..self.clone()
        };
        create_private(folder)?;

        self.share_objects_with(&fork)?;
        for entry in fs::read_dir(&self.folder).cannot("read", &self.folder)? {
            let name = entry.cannot("read", &self.folder)?.file_name();
            copy_untrusted(&self.folder, folder, name.as_bytes())?;
        }

        fork.forget_pushes(git)?;
        self.pass_stamps_to(&fork)?;
        Ok(fork)
    }

    /// Hard-links the objects in the git folders that no guest can write. git never edits an object.
    fn share_objects_with(&self, fork: &Self) -> Result<()> {
        let mut git_dirs = vec![(self.folder.join(STORE), fork.folder.join(STORE))];
        for (from, to) in self.shares().into_iter().zip(fork.shares()) {
            if !from.writable {
                git_dirs.push((from.host, to.host));
            }
        }
        for (from, to) in git_dirs {
            for name in ["objects", "lfs"] {
                link_missing(&from.join(name), &to.join(name))?;
            }
        }
        Ok(())
    }

    /// Drops the refs to what was committed and pushed. The next commit then goes on the base, and
    /// all of the work counts as unpushed.
    pub fn forget_pushes(&self, git: &Git) -> Result<()> {
        let store = self.store(git);
        let deletions = store
            .git("for-each-ref")
            .args(["--format=delete %(refname)", PUSHED, COMMITS])
            .run()?;
        store
            .git("update-ref")
            .arg("--stdin")
            .stdin(deletions.stdout)
            .run()?;
        Ok(())
    }

    /// Gives each file that is unchanged here the stamp of its copy in `fork`. Without that, every
    /// reading of the fork's work would read every file.
    fn pass_stamps_to(&self, fork: &Self) -> Result<()> {
        let (mut manifest, saved_at) = manifest::load(&self.store_file(MANIFEST))?;
        let original = Folder::open(&self.worktree())?;
        let copy = Folder::open(&fork.worktree())?;
        for (path, tracked) in &mut manifest {
            if let Some(now) = stamp_in(&original, path)
                && tracked.is_unchanged(now, saved_at)
                && let Some(copied) = stamp_in(&copy, path)
            {
                tracked.stamp = Some(copied);
            }
        }
        manifest::save(&manifest, &fork.store_file(MANIFEST))
    }
}

fn stamp_in(worktree: &Folder, path: &[u8]) -> Option<Stamp> {
    let (parent, name) = split(path);
    let parent = worktree.folder(parent).ok()??;
    Some(Stamp::of(&parent.stat(name).ok()?))
}
