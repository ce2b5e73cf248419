//! The routes that put a colony to work again: a resume, and a follow-up.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use skep_core::{Asked, IfQueued, Job, ResumeRequest};
use skep_model::Result;
use skep_model::agent::prompt;
use skep_store::access::Scope;

use crate::colonies::{Summary, Words, summary};
use crate::extract::VisibleColony;
use crate::job::{NO_TIMEOUT, SoFar};
use crate::launch::start;
use crate::problem::{Code, Outcome};
use crate::request::Request;

/// Like [`start`], for a colony that must have ended.
pub(super) fn start_again(
    request: &Request,
    colony: &VisibleColony,
    timeout: Duration,
    submit: impl FnOnce() -> Result<Job>,
) -> Outcome<SoFar> {
    let record = colony.record()?;
    request.caller.check_scope(Scope::Launch)?;
    request.caller.check_may_set_to_work(colony)?;
    if record.status.is_live() {
        return Err(Code::Conflict.because(format_args!(
            "the colony is still {}; wait, or stop it",
            record.status
        )));
    }
    start(request, timeout, submit)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resume {
    /// Publishes the work if it succeeds, even if the launch did not ask for that.
    #[serde(default)]
    publish: bool,
}

pub(super) fn resume(
    request: &Request,
    colony: VisibleColony,
    Resume { publish }: Resume,
) -> Outcome<Summary> {
    if publish {
        skep_store::check_write_switch(request.folders())?;
    }
    let wanted = ResumeRequest {
        publish,
        ..ResumeRequest::default()
    };
    start_again(request, &colony, NO_TIMEOUT, || {
        request.skep().resume_as_job(colony.id(), wanted)
    })?;
    summary(request, colony.record()?)
}

/// Gives the colony's agent a follow-up. A colony that has ended is resumed with it.
pub(super) fn ask(
    request: &Request,
    colony: VisibleColony,
    Words { text }: Words,
) -> Outcome<Summary> {
    request.caller.check_may_set_to_work(&colony)?;
    // Of two follow-ups for a colony that has ended, the first resumes it and the second finds it live.
    let _turn = request.server.turns.take(colony.id());
    let skep = request.skep();
    let asked = skep.ask(
        colony.id(),
        prompt::compose(&text)?,
        IfQueued::Refuse,
        &mut drop,
    )?;
    if let Asked::NeedsResume(wanted) = asked {
        start_again(request, &colony, NO_TIMEOUT, || {
            skep.resume_as_job(colony.id(), wanted)
        })?;
    }
    summary(request, colony.record()?)
}
