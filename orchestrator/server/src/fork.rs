//! The route that forks a colony.

use schemars::JsonSchema;
use serde::Deserialize;
use skep_core::{ForkRequest, JobOutcome, ResumeRequest};
use skep_model::agent::prompt;

use crate::colonies::summary;
use crate::extract::VisibleColony;
use crate::job::{NO_TIMEOUT, SoFar};
use crate::launch::Launched;
use crate::problem::{Code, Outcome};
use crate::request::Request;
use crate::resume::start_again;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// A follow-up with which the copy starts. Without it, the copy is stopped.
    text: Option<String>,
}

pub(super) fn fork(
    request: &Request,
    colony: VisibleColony,
    Fork { text }: Fork,
) -> Outcome<Launched> {
    let mut wanted = ForkRequest {
        launcher: request.caller.launcher(),
        run: None,
    };
    if let Some(text) = text {
        wanted.run = Some(ResumeRequest {
            follow_up: Some(prompt::compose(&text)?),
            ..ResumeRequest::default()
        });
    }

    let SoFar { outcome, messages } = start_again(request, &colony, NO_TIMEOUT, || {
        request.skep().fork_as_job(colony.id(), wanted)
    })?;
    let Some(JobOutcome::Forked(id)) = outcome else {
        return Err(Code::Failed.because("the fork ended without a colony"));
    };
    Ok(Launched {
        colony: summary(request, request.skep().find(&id)?)?,
        messages,
    })
}
