//! The mark by which a colony's record names its sandbox. It is a file and no column, so that
//! keepers of an earlier release can go on using the store.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use skep_model::{Context, Result, Sandbox};

use crate::Colony;

impl Colony {
    /// What contains the colony.
    pub(crate) fn sandbox(&self) -> Sandbox {
        if self.native_marker().exists() {
            Sandbox::Native
        } else {
            Sandbox::Vm
        }
    }

    pub(crate) fn mark_sandbox(&self, sandbox: Sandbox) -> Result<()> {
        let marked = match sandbox {
            Sandbox::Native => fs::write(self.native_marker(), ""),
            Sandbox::Vm => match fs::remove_file(self.native_marker()) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed,
            },
        };
        marked.cannot("record the colony's sandbox")
    }

    fn native_marker(&self) -> PathBuf {
        self.folder.join("native")
    }
}
