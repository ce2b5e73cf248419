//! One file into a colony's own folders, from a caller who is not on this host.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skep_guest::files::{Existing, Kind};
use skep_model::{Context, Error, Result};
use skep_store::{Colony, Lock};
use tempfile::NamedTempFile;

use super::layout::{self, Layout};
use super::rules::CopyRules;
use super::{Interrupt, Request, ends_like_folder};
use crate::Skep;

const RECEIVING: &str = "keep the upload";

/// A file on its way into a colony. Write its content to [`Self::file`], then [`Self::finish`] it.
pub struct Upload {
    skep: Skep,
    colony: Colony,
    target: PathBuf,
    content: NamedTempFile,
}

impl Skep {
    /// Begins a file at `path`, which must be in `/workspace` or `/harness/out`. The rest of a
    /// colony has the operator's mounts and the agent's login.
    pub fn upload(&self, id: &str, path: &Path) -> Result<Upload> {
        let colony = self.colony(&self.find(id)?.id);
        let target = layout::absolute(path)?;
        if !Layout::of(&self.spec(&colony.id)?).is_work(&target) {
            return Err(Error::usage(
                "a file can be uploaded only to /workspace or /harness/out; `skep cp` on the host reaches the rest",
            ));
        }
        if ends_like_folder(path) {
            return Err(Error::usage(
                "the path is a folder's; end it with the file's name",
            ));
        }
        Ok(Upload {
            skep: self.clone(),
            // In the colony's folder, so that even what a kill leaves goes with the colony.
            content: NamedTempFile::new_in(&colony.folder).cannot(RECEIVING)?,
            colony,
            target,
        })
    }
}

impl Upload {
    /// Takes the content.
    pub fn file(&self) -> &File {
        self.content.as_file()
    }

    /// Puts the file in place with these permission bits, by the rules of [`Request::copy_in`], and
    /// returns its size. It replaces any file that is there.
    pub fn finish(self, mode: u32) -> Result<u64> {
        let permissions = Permissions::from_mode(mode);
        self.file().set_permissions(permissions).cannot(RECEIVING)?;
        let source = self.content.path().canonicalize().cannot(RECEIVING)?;
        let request = Request {
            colony: &self.colony,
            skep: &self.skep,
            // This is only what errors call it.
            source: Path::new("the upload"),
            destination: &self.target,
            users_files: Existing::Keep,
            max_bytes: None,
            interrupt: &Interrupt::default(),
        };

        let locks = [Lock::Publishing, Lock::Copying];
        let copied = request.with_access(&locks, &mut drop, |access, progress| {
            let spec = self.skep.spec(&self.colony.id)?;
            let layout = Layout::of(&spec);
            let rules = CopyRules::new(&spec, &layout);
            let exclude = |path: &Path, kind: Kind| rules.in_guest(&self.target, path, kind);
            request.write_at(&source, &self.target, &exclude, &spec, access, progress)
        })?;
        Ok(copied.bytes)
    }
}
