//! A part of a proposal.

use crate::error::{ErrorKind, Result};
use crate::publish::Proposal;
use crate::text::escaped;
use crate::tree::{Change, clashes};

impl Change {
    /// Whether it changes the file `path`, or one below that folder. `path` is from the
    /// repository's top, as it is or as skep shows it.
    pub fn is_within(&self, path: &str) -> bool {
        let path = path.trim_start_matches("./").trim_end_matches('/');
        let is_within = |changed: &[u8]| match changed.strip_prefix(path.as_bytes()) {
            Some(rest) => rest.is_empty() || rest.starts_with(b"/"),
            None => escaped(changed) == path,
        };
        self.paths().iter().any(|changed| is_within(changed))
    }
}

impl Proposal {
    /// The same work with `paths` as they are in the base. A rename goes or stays whole.
    pub fn without(self, paths: &[String]) -> Result<Self> {
        let mut changes = self.changes.clone();
        changes.retain(|change| !paths.iter().any(|path| change.is_within(path)));
        if changes.len() == self.changes.len() {
            return Ok(self);
        }

        let mut files = self.checkout.base_files()?;
        for path in changes.iter().flat_map(Change::paths) {
            files.remove(path);
        }
        for change in &changes {
            if let Some(entry) = &change.new {
                files.insert(change.new_path.clone(), entry.clone());
            }
        }
        if let Some(blocked) = changes
            .iter()
            .find(|change| change.new.is_some() && clashes(&files, &change.new_path))
        {
            return Err(ErrorKind::Invalid.because(format!(
                "{} takes the place of what is left out; leave it out too",
                blocked.path()
            )));
        }
        Ok(Self {
            tree: self.store.write_tree(&files)?,
            changes,
            ..self
        })
    }

    /// Only what the work has beyond `commit`, an earlier version of it. This is for
    /// [`derive`](Self::derive), and not to be committed.
    pub fn beyond(self, commit: &str) -> Result<Self> {
        let changes = self
            .store
            .changes(&format!("{commit}^{{tree}}"), &self.tree)?;
        Ok(Self { changes, ..self })
    }
}
