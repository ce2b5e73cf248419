//! Works out which CI runs to expect for a pull request's head commit, from the repository's
//! workflows and from what had run while the pull request was a draft.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};
use skep_forge::Forge;
use skep_forge::workflows::Push;
use skep_git::Destination;
use skep_model::{Context, Result};
use skep_store::now;

use crate::conditions::{ExpectedRuns, Facts, FormerDraft};
use crate::{Publisher, workflows};

/// The file in the colony's folder that holds a [`Draft`].
const DRAFT_FILE: &str = "draft.json";

/// What skep saw of a head commit while its pull request was a draft. Runs are told apart by name
/// and not by time, as the forge's clock may differ from this host's.
#[derive(PartialEq, Serialize, Deserialize)]
struct Draft {
    head: String,
    runs: BTreeSet<String>,
    /// When skep first saw it ready, in seconds since the Unix epoch.
    ready: Option<i64>,
}

impl Publisher<'_> {
    /// Rewrites any marker in `text` that would turn CI off, such as `[skip ci]`. Only the
    /// operator's own `--message` keeps those.
    pub(super) fn with_ci_left_on(&self, text: &str) -> String {
        if self.spec.message.is_some() {
            text.to_owned()
        } else {
            skep_forge::without_skip_marks(text)
        }
    }

    /// The workflows that should run for a head commit that is up to date with `base_tip`.
    pub(super) fn expected_runs(
        &self,
        forge: &dyn Forge,
        remote: &Destination,
        facts: &Facts,
        base_tip: &str,
    ) -> Result<ExpectedRuns> {
        let Some(actions) = forge.actions()? else {
            return Ok(ExpectedRuns::default());
        };
        let head = &facts.pushed;

        // The forge reads only the first of its folders that has any files.
        let mut files = Vec::new();
        for folder in actions.folders {
            files = remote.files_in(head, &[folder])?;
            if !files.is_empty() {
                break;
            }
        }
        // GitHub does not look into subfolders.
        files.retain(|file| {
            file.path
                .rsplit_once('/')
                .is_some_and(|(folder, _)| actions.folders.contains(&folder))
        });
        let workflows = workflows::parse(&files);

        let branch = self.spec.branch();
        let proposed = remote.paths_between(base_tip, head)?;
        let last_pushed = remote.paths_between(&format!("{head}^"), head)?;
        let pull_request = Push {
            branch: &branch,
            target: &facts.base,
            paths: Some(&proposed),
        };
        let mut for_head = workflows.started_by_pull_request(pull_request);
        for_head.extend(workflows.started_by_push(Push {
            paths: Some(&last_pushed),
            ..pull_request
        }));
        Ok(ExpectedRuns {
            for_head,
            when_ready: workflows.owed_when_ready(pull_request, actions.ready_activity),
        })
    }

    /// While the pull request is a draft, saves its runs and returns `None`. Once the same head
    /// commit is ready, returns those runs.
    pub(super) fn follow_draft(&self, facts: &Facts) -> Result<Option<FormerDraft>> {
        let head = facts.pushed.clone();
        let known = self.read_draft()?.filter(|draft| draft.head == head);
        if facts.pull.draft {
            let runs = facts
                .head_checks
                .iter()
                .map(|check| check.run.clone())
                .collect();
            let draft = Draft {
                head,
                runs,
                ready: None,
            };
            if known.as_ref() != Some(&draft) {
                self.write_draft(&draft)?;
            }
            return Ok(None);
        }
        let Some(mut draft) = known else {
            return Ok(None);
        };
        let ready = draft.ready.unwrap_or_else(now);
        if draft.ready.is_none() {
            draft.ready = Some(ready);
            self.write_draft(&draft)?;
        }
        Ok(Some(FormerDraft {
            runs: draft.runs,
            seconds_ready: now() - ready,
        }))
    }

    fn read_draft(&self) -> Result<Option<Draft>> {
        let path = self.spec.colony().folder.join(DRAFT_FILE);
        let doing = format!("read {}", path.display());
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read.cannot(&doing)?).cannot(&doing),
        }
    }

    fn write_draft(&self, draft: &Draft) -> Result<()> {
        let folder = self.spec.colony().folder;
        let doing = "note the draft's checks";
        let file = tempfile::NamedTempFile::new_in(&folder).cannot(doing)?;
        serde_json::to_writer(&file, draft).cannot(doing)?;
        file.as_file().sync_all().cannot(doing)?;
        file.persist(folder.join(DRAFT_FILE)).cannot(doing)?;
        Ok(())
    }
}
