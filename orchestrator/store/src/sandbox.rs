//! The marks that tell of a colony's sandbox. They are files and no columns, so that keepers of an
//! earlier release can go on using the store.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use skep_model::{Context, Error, Fault, Result, Sandbox};

use crate::Colony;

impl Colony {
    /// What contains the colony.
    pub(crate) fn sandbox(&self) -> Sandbox {
        let name = fs::read_to_string(self.sandbox_file()).unwrap_or_default();
        name.parse().unwrap_or_default()
    }

    pub(crate) fn mark_sandbox(&self, sandbox: Sandbox) -> Result<()> {
        let marked = match sandbox {
            Sandbox::Vm => match fs::remove_file(self.sandbox_file()) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed,
            },
            other => fs::write(self.sandbox_file(), other.to_string()),
        };
        marked.cannot("record the colony's sandbox")
    }

    fn sandbox_file(&self) -> PathBuf {
        self.folder.join("sandbox")
    }

    /// Where an external guest writes its shares. It exists until they have been taken back.
    pub fn returned_file(&self) -> PathBuf {
        self.folder.join("returned")
    }

    /// Fails while the host's copy of the colony's files is out of date.
    pub fn check_files_are_here(&self) -> Result<()> {
        if self.returned_file().exists() {
            return Err(Error::OnPlatform(self.id.clone()));
        }
        Ok(())
    }

    /// Exists if the colony has ever run on a platform that did not keep it away from skep. It says
    /// what the command could read.
    pub fn exposure_file(&self) -> PathBuf {
        self.folder.join("exposed")
    }

    /// Fails for a colony that has an [`Self::exposure_file`].
    pub fn check_was_contained(&self) -> Result<()> {
        let file = self.exposure_file();
        if !file.exists() {
            return Ok(());
        }
        let exposed = fs::read_to_string(file).unwrap_or_default();
        let cause = format_args!(
            "colony {} is not published, as its command could read {exposed}; take its work with `skep apply`",
            self.id
        );
        Err(Error::new(Fault::Policy, cause))
    }
}
