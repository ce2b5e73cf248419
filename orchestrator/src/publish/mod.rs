//! From a colony that has ended to a merged pull request. Each step is a function of the worktree, the ledger and the
//! remote, and is safe to run twice.

pub(crate) mod approval;
pub(crate) mod audit;
mod checks;
mod conditions;
mod effects;
pub(crate) mod follow;
mod gates;
mod hidden;
mod history;
mod job;
mod ledger;
mod policy;
mod report;
mod scan;
mod switch;
mod train;
mod triage;
mod work;

use skep_git::{Candidate, Git, Source};

use self::job::Job;
pub(crate) use self::ledger::Ledger;
use self::policy::Policy;
pub(crate) use self::report::{Report, report};
pub(crate) use self::switch::{check_write_switch, freeze};
pub(crate) use self::train::{Asker, Merging, merge};
use self::work::Work;
use crate::colony::{Record, Spec, Status, Store};
use crate::config::Effective;
use crate::error::{Error, Fault, Result};
use crate::folders::Folders;

/// Takes a line for the user.
type Say<'a> = &'a mut dyn FnMut(String);

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    /// A person's word that the work may be taken even without an acknowledged sync.
    pub(crate) unclean: bool,
    /// Asked now and then while the checks or the review run.
    pub(crate) stopped: &'a dyn Fn() -> bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { unclean: false, stopped: &|| false }
    }
}

/// Reads the colony's worktree, and says what was left out of it.
pub(crate) fn candidate(spec: &Spec, say: Say) -> Result<Candidate> {
    let candidate = spec.checkout()?.read(&Git::from_env())?;
    if !candidate.dropped().is_empty() {
        say(crate::text::listed("left out", candidate.dropped()));
    }
    Ok(candidate)
}

/// Whether the way in which the colony ended lets its work be published or applied.
pub(crate) fn may(record: &Record, unclean: bool) -> Result<()> {
    let id = &record.id;
    let refusal = match record.status {
        Status::Flagged => {
            format!("colony {id} defeated a control, so its work is never taken; `skep status {id}` says which")
        }
        status if status.is_live() => format!("colony {id} is still {status}; wait for it, or `skep stop {id}`"),
        _ if record.parent.is_some() => {
            format!("colony {id} only ran an errand for another, so its work is never taken")
        }
        // A colony has a stage only once a person has given that word.
        _ if !record.synced && !unclean && record.stage.is_none() => format!(
            "colony {id} did not stop cleanly, so its files may be incomplete; look at `skep diff {id}`, then \
             add --unclean"
        ),
        _ => return Ok(()),
    };
    Err(Error::new(Fault::Policy, refusal))
}

/// Finds, before a colony starts, what would stop its work from being published. Returns the git that will push.
pub(crate) fn check_ahead(config: Effective, source: &Source, folders: &Folders, say: Say) -> Result<Git> {
    check_write_switch(folders)?;
    let (policy, name) = (Policy::new(config)?, skep_git::repository_name(&source.destination()).unwrap_or_default());
    policy.checks()?;
    let Some(connection) = policy.forges.connect(&name, folders)? else {
        if let Some(site) = policy.forges.site(&name) {
            say(format!("no pull request will be opened, as {}", site.lacks_token()));
        }
        return Ok(Git::from_env());
    };
    connection.forge.default_branch()?;
    connection.git()
}

/// Goes as far as the gates and the approvals allow, up to an open pull request.
pub(crate) fn publish(spec: &Spec, store: &Store, options: Options, say: Say) -> Result<()> {
    Job::open(spec, store)?.publish(options, say)
}

impl Job<'_> {
    fn publish(&self, options: Options, say: Say) -> Result<()> {
        let before = self.store.find(&self.spec.id)?;
        may(&before, options.unclean)?;
        let work = Work::read(self, say)?;
        if !before.is_same_run(&self.store.find(&self.spec.id)?) {
            return Err(Error::usage("the colony was resumed while its work was read; publish it once it has ended"));
        }
        if work.is_empty() {
            say("nothing to publish: the colony changed no file".to_owned());
            return Ok(());
        }
        self.propose(&work)?;
        self.pass_gates(&work, options, say)?;
        self.take_effect(&work, say)
    }
}

pub(crate) fn retry_hint(id: &str) -> String {
    format!("the work is kept: `skep diff {id}` shows it, and `skep publish {id}` tries again")
}
