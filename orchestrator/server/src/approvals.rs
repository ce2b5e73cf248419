//! The routes with which a person approves, by passkey. No named token can use any of them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_core::Approval;
use skep_ledger::{Assertion, Permit, Proof};
use skep_model::Fault;
use skep_publish::approval;
use skep_publish::approval::Signing;
use skep_store::activity::Action;

use crate::enrolment::{passkeys_here, sha256_base64url};
use crate::extract::{Nonce, Nothing, VisibleColony};
use crate::problem::{Code, Outcome};
use crate::publishing::Progress;
use crate::request::Request;
use crate::step::Step;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Asking {
    /// The only person who may approve. Without it, any approver may.
    approver: Option<String>,
    /// Asks for what waits up to the pull request, and not for its merge.
    #[serde(default)]
    no_merge: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Asked {
    nonce: String,
    link: String,
}

/// Opens a request for approval, and returns the link at which a person gives it.
pub(super) fn request(
    request: &Request,
    colony: VisibleColony,
    Asking { approver, no_merge }: Asking,
) -> Outcome<Asked> {
    let wanted = |permit: &Permit| !(no_merge && *permit == Permit::Merge);
    let nonce = approval::request(
        &colony.spec()?,
        &request.store()?,
        approver.as_deref(),
        wanted,
    )?;
    Ok(Asked {
        link: format!("{}/#/approve/{nonce}", request.origin),
        nonce,
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Approving {
    #[serde(flatten)]
    preview: approval::Preview,
    /// Whether the caller launched the colony, and may therefore not approve it.
    is_barred: bool,
    /// Those who may approve, and have a passkey for this host. A person is offered only their own.
    approvers: Vec<Challenge>,
}

#[derive(Serialize, JsonSchema)]
struct Challenge {
    name: String,
    /// The SHA-256 of the consent that this person would sign, in base64url.
    challenge: String,
    /// The same for accepting the `workflows`, if there are any.
    workflows_challenge: Option<String>,
    credentials: Vec<String>,
}

/// What the request for approval with this nonce asks for.
fn look_up(request: &Request, nonce: &str) -> Outcome<approval::Preview> {
    let store = request.store()?;
    let preview = approval::preview(request.folders(), &store, nonce);
    let preview = preview.map_err(|error| match error.fault() {
        Fault::Failed | Fault::Policy => error.into(),
        _ => Code::NotFound.because(crate::wording::of(error)),
    })?;
    VisibleColony::find(request, preview.colony.clone())?;
    Ok(preview)
}

impl Challenge {
    fn new(preview: &approval::Preview, name: String, credentials: Vec<String>) -> Self {
        let challenge = sha256_base64url(&preview.message(&name, Signing::Candidate));
        let workflows_challenge = if preview.workflows.is_empty() {
            None
        } else {
            Some(sha256_base64url(
                &preview.message(&name, Signing::Workflows),
            ))
        };
        Self {
            name,
            challenge,
            workflows_challenge,
            credentials,
        }
    }
}

pub(super) fn preview(request: &Request, Nonce(nonce): Nonce, _: Nothing) -> Outcome<Approving> {
    let preview = look_up(request, &nonce)?;

    let mut credentials_by_name = BTreeMap::<String, Vec<String>>::new();
    for passkey in passkeys_here(request)? {
        let name = &passkey.name;
        let is_asked = preview.approver.as_ref().is_none_or(|only| only == name);
        let is_own = request.caller.person.is_none() || request.caller.is(Some(name));
        if is_asked && is_own && !preview.bars(name) {
            credentials_by_name
                .entry(passkey.name)
                .or_default()
                .push(passkey.credential);
        }
    }

    let approvers = credentials_by_name
        .into_iter()
        .map(|(name, credentials)| Challenge::new(&preview, name, credentials))
        .collect();
    let caller = request.caller.actor.person.as_ref();
    Ok(Approving {
        is_barred: caller.is_some_and(|name| preview.bars(name)),
        preview,
        approvers,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signed {
    approver: String,
    assertion: Assertion,
    /// The assertion answers `workflows_challenge`: it accepts the workflows for the repository until they change.
    #[serde(default)]
    accept_workflows: bool,
}

/// Records a person's approval, and then publishes as far as it allows.
pub(super) fn grant(request: &Request, Nonce(nonce): Nonce, signed: Signed) -> Outcome<Progress> {
    let preview = look_up(request, &nonce)?;
    let signing = if signed.accept_workflows {
        Signing::Workflows
    } else {
        Signing::Candidate
    };

    // This comes first, so that the link stays unspent while publishing is frozen.
    skep_store::check_write_switch(request.folders())?;
    let approval = Approval {
        nonce: &nonce,
        approver: &signed.approver,
        signing,
        proof: Proof::Passkey(signed.assertion),
    };
    let colony = VisibleColony::find(request, preview.colony.clone())?;
    let mut is_recorded = false;
    let progress = Progress::working(request, &colony, || {
        let job = request.skep().approve(&preview, approval)?;
        is_recorded = true;
        Ok(job)
    });
    progress.map_err(|mut problem| {
        if is_recorded {
            problem.error.message =
                format!("your approval is recorded, but {}", problem.error.message);
            problem.error.step = Some(Step::Approved);
        }
        problem
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Withdrawn {
    withdrawn: bool,
}

pub(super) fn withdraw(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Withdrawn> {
    skep_publish::acceptance::withdraw_for(&colony.spec()?, &request.store()?)?;
    let what = "stopped accepting its repository's workflows";
    request
        .skep()
        .record_for(&colony.record()?, Action::Setting, what);
    Ok(Withdrawn { withdrawn: true })
}
