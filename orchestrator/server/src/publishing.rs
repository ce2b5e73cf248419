//! The routes that apply a colony's work, publish it and merge it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_core::{
    ApplyRequest, Job, JobOutcome, MergeRequest, PublishRequest, ResumeRequest, Resumer, Target,
};
use skep_model::publishing::PullOptions;
use skep_model::{Error, Result};
use skep_store::access::Scope;

use crate::colonies::{Summary, summary};
use crate::extract::{Nothing, VisibleColony};
use crate::job::{PUBLISH_TIMEOUT, SoFar};
use crate::problem::{Code, Outcome};
use crate::request::Request;
use crate::{job, resume};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Taking {
    /// Takes the work even though the colony did not stop cleanly.
    #[serde(default)]
    unclean: bool,
    /// The files and folders whose changes are left out, from now on and in place of any earlier ones.
    without: Option<Vec<String>>,
    /// More for its branch and pull request.
    #[serde(default)]
    options: PullOptions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Applying {
    /// Takes the work even though the colony did not stop cleanly.
    #[serde(default)]
    unclean: bool,
    /// The `tree` of the diff that was shown. If the work is no longer that, nothing is applied.
    tree: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Merging {
    /// Does not wait for CI that has not begun or was skipped. Only the operator may say so.
    #[serde(default)]
    without_ci: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Progress {
    /// If not, it goes on. The colony's `stage` will say how far it came, and its `jobs` why it failed.
    finished: bool,
    messages: Vec<String>,
    colony: Summary,
}

impl Progress {
    fn of(request: &Request, colony: &VisibleColony, job: SoFar) -> Outcome<Self> {
        // A caller takes a reply of 200 for a merge that is done or under way.
        if let Some(JobOutcome::NotMerged) = job.outcome {
            let why = job
                .messages
                .last()
                .map_or("it is not merged yet", String::as_str);
            return Err(Code::Conflict.because(why));
        }
        Ok(Self {
            finished: job.outcome.is_some(),
            messages: job.messages,
            colony: summary(request, colony.record()?)?,
        })
    }

    /// Runs a job on a colony's work.
    pub(super) fn working(
        request: &Request,
        colony: &VisibleColony,
        submit: impl FnOnce() -> Result<Job>,
    ) -> Outcome<Self> {
        let job = job::run(request, PUBLISH_TIMEOUT, None, submit)?;
        Self::of(request, colony, job)
    }

    /// Runs a job that puts the colony to work again, and publishes after it.
    fn starting(
        request: &Request,
        colony: &VisibleColony,
        submit: impl FnOnce() -> Result<Job>,
    ) -> Outcome<Self> {
        skep_store::check_write_switch(request.folders())?;
        let job = resume::start_again(request, colony, PUBLISH_TIMEOUT, submit)?;
        Self::of(request, colony, job)
    }
}

pub(super) fn apply(
    request: &Request,
    colony: VisibleColony,
    Applying { unclean, tree }: Applying,
) -> Outcome<Progress> {
    let tree = match tree {
        Some(tree) => Some(skep_publish::shown::parse_tree(&tree).map_err(Error::usage)?),
        None => None,
    };
    let wanted = ApplyRequest {
        to: None,
        tree,
        unclean,
    };
    Progress::working(request, &colony, || {
        request.skep().apply_as_job(colony.id(), wanted)
    })
}

pub(super) fn publish(
    request: &Request,
    colony: VisibleColony,
    Taking {
        unclean,
        without,
        options,
    }: Taking,
) -> Outcome<Progress> {
    check_options(request, &options)?;
    let wanted = PublishRequest {
        message: None,
        unclean,
        without,
        options,
    };
    Progress::working(request, &colony, || {
        request.skep().publish(colony.id(), wanted)
    })
}

/// A label can start a workflow, or have a bot merge.
pub(super) fn check_options(request: &Request, options: &PullOptions) -> Outcome<()> {
    if !options.labels.is_empty() && !request.caller.is_operator() {
        return Err(Code::Forbidden.because("only an operator sets `labels`; leave them out"));
    }
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    /// The fork, as `host/owner/name`.
    fork: String,
    target: Target,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Chosen {
    /// Where its pull requests go from now on.
    repository: String,
}

pub(super) fn choose_target(request: &Request, Choice { fork, target }: Choice) -> Outcome<Chosen> {
    Ok(Chosen {
        repository: request.skep().choose_target(&fork, target)?,
    })
}

pub(super) fn merge(
    request: &Request,
    colony: VisibleColony,
    Merging { without_ci }: Merging,
) -> Outcome<Progress> {
    if without_ci {
        request.caller.check_scope(Scope::Operator)?;
    }
    let wanted = MergeRequest {
        wait: false,
        without_ci,
    };
    Progress::working(request, &colony, || {
        request.skep().merge(colony.id(), wanted)
    })
}

pub(super) fn update(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Progress> {
    Progress::starting(request, &colony, || {
        request.skep().update(colony.id(), Resumer::Worker)
    })
}

pub(super) fn fix(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Progress> {
    Progress::starting(request, &colony, || {
        request.skep().fix(colony.id(), Resumer::Worker)
    })
}

pub(super) fn review(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Progress> {
    let wanted = ResumeRequest {
        review: true,
        ..ResumeRequest::default()
    };
    Progress::starting(request, &colony, || {
        request.skep().resume_as_job(colony.id(), wanted)
    })
}
