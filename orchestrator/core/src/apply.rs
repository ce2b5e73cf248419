//! Reads a colony's work, and brings it into a checkout.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_git::{Candidate, Git, Journals};
use skep_model::{Progress, Result, Status, text};
use skep_publish::shown;
use skep_store::activity::Action;

use crate::Skep;

/// Where a colony's work is to go, and on what terms.
#[derive(Default, Serialize, Deserialize)]
pub struct ApplyRequest {
    /// The checkout to change, in place of the one that the colony came from.
    pub to: Option<PathBuf>,
    /// The tree of the diff that a person read. If the work is no longer that, nothing is applied.
    pub tree: Option<String>,
    /// Takes the work even though the colony did not stop cleanly.
    pub unclean: bool,
}

/// What an apply did.
pub struct Applied {
    /// The checkout.
    pub folder: PathBuf,
    /// How many of its files were changed.
    pub files: usize,
    /// Each of the colony's changes, as a line.
    pub changes: Vec<String>,
}

impl fmt::Display for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = self.folder.display();
        if self.changes.is_empty() {
            f.write_str("the colony changed no file")
        } else if self.files == 0 {
            write!(f, "{folder} has these changes already")
        } else {
            f.write_str(&text::listed(
                &format!("applied to {folder}"),
                &self.changes,
            ))
        }
    }
}

impl Skep {
    /// Reads the colony's work: its changed files, and their patch against the base.
    pub fn diff(&self, id: &str, progress: &mut dyn Progress) -> Result<Candidate> {
        let record = self.find(id)?;
        if record.status == Status::Flagged {
            progress.say("this colony defeated a control; treat its work as hostile");
        }
        if record.status.is_live()
            && let Some(lease) = &record.lease
            && let Err(error) = self.node_of(lease).fetch_work(&record.id, lease)
        {
            let cause = error.cause();
            progress.say(format_args!(
                "this is the work as the hub last had it: {cause}"
            ));
        }
        skep_publish::candidate(&self.spec_to_read(&record.id)?, progress)
    }

    /// Brings the colony's work into a checkout, all of it or none. If this process dies half-way,
    /// [`Self::tidy`] takes the rest back.
    pub fn apply(
        &self,
        id: &str,
        request: &ApplyRequest,
        progress: &mut dyn Progress,
    ) -> Result<Applied> {
        self.apply_with(id, request, progress, || Ok(()))
    }

    /// Like [`Self::apply`], and calls `before_writing` at the last moment at which the checkout is
    /// untouched. A program can hold signals back from then on.
    #[tracing::instrument(name = "apply", skip_all, fields(colony = id))]
    pub fn apply_with(
        &self,
        id: &str,
        request: &ApplyRequest,
        progress: &mut dyn Progress,
        before_writing: impl FnOnce() -> Result<()>,
    ) -> Result<Applied> {
        let store = self.store()?;
        let record = store.find(id)?;
        skep_publish::check_may_take(&record, request.unclean)?;
        let spec = self.spec_to_read(&record.id)?;
        spec.check_may_have_work()?;
        let candidate = skep_publish::candidate(&spec, progress)?;
        shown::check(&record, &store, &candidate, request.tree.as_deref())?;

        let journals = self.journals();
        let merged = candidate.merge_into(request.to.as_deref(), &journals)?;
        for recovery in merged.recovered() {
            progress.say(recovery);
        }
        before_writing()?;
        let applied = merged.apply()?;
        self.record_for(
            &record,
            Action::Apply,
            format_args!("to {}", applied.folder.display()),
        );
        Ok(Applied {
            folder: applied.folder,
            files: applied.files,
            changes: candidate
                .changes()
                .iter()
                .map(ToString::to_string)
                .collect(),
        })
    }

    /// Undoes each apply that was killed part-way.
    pub(crate) fn recover_applies(&self, progress: &mut dyn Progress) {
        for recovery in self.journals().recover() {
            match recovery {
                Ok(recovery) => progress.say(recovery),
                Err(error) => progress.say(error),
            }
        }
    }

    /// The journals in which each apply records its steps, so that it can be undone.
    fn journals(&self) -> Journals {
        Journals::at(&Git::from_env(), self.folders.state.join("applies"))
    }
}
