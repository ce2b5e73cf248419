//! One file or folder of a colony's own, for a caller who is not on this host.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use skep_guest::files::Existing;
use skep_model::{Context, Error, Result};

use super::layout::{self, Layout};
use super::{Interrupt, Request};
use crate::Skep;

/// Each download is first written to the host's disk, and a browser keeps it in memory.
const MAX_BYTES: u64 = 1 << 30;

/// A copy that has no path, and is gone once it is dropped.
pub struct Download {
    /// The file itself, or a folder as a tar archive.
    pub content: File,
    /// Whether it is a folder.
    pub is_archive: bool,
}

impl Skep {
    /// Copies `path` out of `/workspace` or `/harness/out`, by the rules of [`Request::copy_out`].
    /// The rest of a colony has the operator's mounts and the agent's login.
    pub fn download(&self, id: &str, path: &Path) -> Result<Download> {
        const PACKING: &str = "pack the download";
        let colony = self.colony(&self.find(id)?.id);
        let source = layout::absolute(path)?;
        let layout = Layout::of(&self.spec_to_read(&colony.id)?);
        let name = match source.file_name() {
            Some(name) if layout.is_work(&source) => name,
            _ => {
                return Err(Error::usage(
                    "only what is in /workspace or /harness/out can be downloaded; `skep cp` on the host takes the rest",
                ));
            }
        };

        // In the colony's folder, so that even what a kill leaves goes with the colony.
        let folder = tempfile::tempdir_in(&colony.folder).cannot(PACKING)?;
        let copy = folder.path().join("copy");
        let request = Request {
            colony: &colony,
            skep: self,
            source: &source,
            destination: &copy,
            users_files: Existing::Replace,
            max_bytes: Some(MAX_BYTES),
            interrupt: &Interrupt::default(),
        };
        let named = format!(" to {}", copy.display());
        let copied = request.copy_out(&mut drop);
        let copied = copied.map_err(|error| error.map_cause(|cause| cause.replace(&named, "")))?;
        if copy.is_file() {
            return Ok(Download {
                content: File::open(&copy).cannot(PACKING)?,
                is_archive: false,
            });
        }

        let mut archive = tar::Builder::new(tempfile::tempfile_in(folder.path()).cannot(PACKING)?);
        archive.append_dir_all(name, &copy).cannot(PACKING)?;
        if !copied.left_out.is_empty() {
            let list = folder.path().join("left-out");
            std::fs::write(&list, copied.left_out.join("\n") + "\n").cannot(PACKING)?;
            let list_name = format!("{}.left-out.txt", name.display());
            archive
                .append_path_with_name(&list, list_name)
                .cannot(PACKING)?;
        }
        let mut content = archive.into_inner().cannot(PACKING)?;
        content.rewind().cannot(PACKING)?;
        Ok(Download {
            content,
            is_archive: true,
        })
    }
}
