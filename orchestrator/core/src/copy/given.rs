//! Files that a new colony has from its start.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use skep_guest::files::Kind;
use skep_model::{Context, Error, Fault, Result};
use skep_store::StoredSpec;

use super::layout::Layout;
use super::rules::CopyRules;

/// A file of the host's that a launch copies to the colony's `/harness/out`.
#[derive(Clone, Serialize, Deserialize)]
pub struct GivenFile {
    /// Its path in [`Self::FOLDER`]. Missing folders are made.
    pub path: PathBuf,
    /// Where it is on the host.
    pub source: PathBuf,
}

impl GivenFile {
    /// Where the guest finds such files.
    pub const FOLDER: &str = "/harness/out";

    /// Copies the file, unless its name is masked. No guest may have run in the colony yet, as this
    /// would follow a link that one had left.
    pub(crate) fn place(&self, spec: &StoredSpec) -> Result<()> {
        let target = Path::new(Self::FOLDER).join(&self.path);
        let is_plain = |part| matches!(part, Component::Normal(_));
        if !self.path.components().all(is_plain) {
            return Err(Error::usage(format_args!(
                "{} is outside {}; give a plain relative path",
                self.path.display(),
                Self::FOLDER
            )));
        }
        let layout = Layout::of(spec);
        let rules = CopyRules::new(spec, &layout);
        if let Some(exclusion) = rules.in_guest(&target, Path::new(""), Kind::Folder) {
            let cause = format!("{} is {exclusion}; leave it out", target.display());
            return Err(Error::new(Fault::Policy, cause));
        }
        self.copy_to(&spec.colony().out().join(&self.path))
            .cannot(format_args!("give the colony {}", target.display()))
    }

    fn copy_to(&self, destination: &Path) -> io::Result<()> {
        if let Some(folder) = destination.parent() {
            fs::create_dir_all(folder)?;
        }
        io::copy(
            &mut File::open(&self.source)?,
            &mut File::create_new(destination)?,
        )?;
        Ok(())
    }
}
