//! The routes with which a person enrols a passkey, and approves with it. No named token reaches any of them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_ledger::{Approvers, Assertion, Passkey, Proof};

use super::guard::Credential;
use super::job::Job;
use super::problem::{Code, Outcome};
use super::publishing::Progress;
use super::route::{Call, Nothing, Page, Paging};
use super::session::{OneTime, holder, redeem};
use crate::access::Pass;
use crate::error::{Error, Fault};
use crate::publish::{self, approval};

/// WebAuthn's own limit on a credential's id is 1,023 bytes, and an RSA key of 8,192 bits has 1,062.
const MAX_PART: usize = 2048;

fn hashed(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes))
}

/// A passkey belongs to a host, on any port.
fn passkeys_here(call: &Call) -> Outcome<Vec<Passkey>> {
    let site = |origin: &str| origin.split(':').take(2).collect::<String>();
    let all = Approvers::at(&call.folders().config).passkeys().map_err(Error::failed)?;
    Ok(all.into_iter().filter(|passkey| site(&passkey.origin) == site(&call.origin)).collect())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Asking {
    /// The only person who may approve. Without it, any approver may.
    approver: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Asked {
    nonce: String,
    link: String,
}

pub(super) fn request(call: &Call, Asking { approver }: Asking) -> Outcome<Asked> {
    let nonce = approval::request(&call.spec()?, &call.store()?, approver.as_deref())?;
    Ok(Asked { link: format!("{}/#/approve/{nonce}", call.origin), nonce })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Approving {
    #[serde(flatten)]
    preview: approval::Preview,
    /// Those who may approve, and have a passkey for this host.
    approvers: Vec<Challenge>,
}

#[derive(Serialize, JsonSchema)]
struct Challenge {
    name: String,
    /// The SHA-256 of the consent that this person would sign, in base64url.
    challenge: String,
    credentials: Vec<String>,
}

fn look_up(call: &Call) -> Outcome<approval::Preview> {
    approval::preview(call.folders(), &call.store()?, &call.parameter).map_err(|error| match error.fault {
        Fault::Failed => error.into(),
        _ => Code::NotFound.because(error),
    })
}

pub(super) fn preview(call: &Call, _: Nothing) -> Outcome<Approving> {
    let (preview, mut people) = (look_up(call)?, BTreeMap::<_, Vec<_>>::new());
    for Passkey { name, credential, .. } in passkeys_here(call)? {
        if preview.approver.as_ref().is_none_or(|only| *only == name) {
            people.entry(name).or_default().push(credential);
        }
    }
    let challenge = |(name, credentials): (String, _)| Challenge {
        challenge: hashed(&approval::consent(&preview, &name)),
        name,
        credentials,
    };
    Ok(Approving { approvers: people.into_iter().map(challenge).collect(), preview })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signed {
    approver: String,
    assertion: Assertion,
}

pub(super) fn grant(call: &Call, Signed { approver, assertion }: Signed) -> Outcome<Progress> {
    let colony = Call { parameter: look_up(call)?.colony, ..call.clone() };
    // Under the switch the link stays unspent.
    publish::check_write_switch(call.folders())?;
    approval::grant(call.folders(), &call.store()?, &call.parameter, &approver, Proof::Passkey(assertion))?;
    Progress::writing(&colony, Job::Proceed(colony.parameter.clone()).command()?)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Approver {
    name: String,
    origin: String,
}

pub(super) fn approvers(call: &Call, paging: Paging) -> Outcome<Page<Approver>> {
    let all = Approvers::at(&call.folders().config).passkeys().map_err(Error::failed)?;
    paging.of((1..).zip(all.into_iter().map(|Passkey { name, origin, .. }| Approver { name, origin })))
}

/// The name that a code enrols.
fn enrollee(call: &Call, code: &str) -> Outcome<String> {
    if matches!(call.credential, Credential::Bearer(_)) {
        return Err(Code::Forbidden.because("no token enrols a passkey; open the link from `skep approver add`"));
    }
    let name = holder(call, Pass::Enrolment, code)?;
    if !call.origin.starts_with("https:") && call.origin.split(':').nth(1) != Some("//localhost") {
        return Err(Code::BadRequest.because("a passkey needs localhost, or an HTTPS name from `serve.hosts`"));
    }
    Ok(name)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Enrolling {
    name: String,
    challenge: String,
    user_id: String,
    /// The credentials that this person has already.
    exclude: Vec<String>,
}

pub(super) fn enrolment(call: &Call, OneTime { code }: OneTime) -> Outcome<Enrolling> {
    let name = enrollee(call, &code)?;
    let exclude =
        passkeys_here(call)?.into_iter().filter(|passkey| passkey.name == name).map(|passkey| passkey.credential);
    Ok(Enrolling {
        challenge: hashed(code.as_bytes()),
        user_id: hashed(name.as_bytes()),
        exclude: exclude.collect(),
        name,
    })
}

/// What `navigator.credentials.create` returns, each part in base64url.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Created {
    code: String,
    credential: String,
    /// From `getPublicKey()`.
    public_key: String,
    client_data: String,
}

pub(super) fn enrol(call: &Call, Created { code, credential, public_key, client_data }: Created) -> Outcome<Approver> {
    let (name, origin) = (enrollee(call, &code)?, call.origin.clone());
    let decode = |part: &str| URL_SAFE_NO_PAD.decode(part).ok().filter(|bytes| (1..=MAX_PART).contains(&bytes.len()));
    let said: Value = serde_json::from_slice(&decode(&client_data).unwrap_or_default()).unwrap_or_default();
    let is_ours =
        said["type"] == "webauthn.create" && said["challenge"] == hashed(code.as_bytes()) && said["origin"] == origin;
    if !is_ours || decode(&credential).and(decode(&public_key)).is_none() {
        return Err(Code::BadRequest.because("that passkey was not made for this link; open the link again"));
    }
    let approvers = Approvers::at(&call.folders().config);
    // It would replace the other, and so take another person's passkey away.
    if approvers.passkeys().map_err(Error::failed)?.iter().any(|other| other.credential == credential) {
        return Err(Code::Conflict.because("that passkey is enrolled already"));
    }
    redeem(call, Pass::Enrolment, &code)?;
    approvers
        .add_passkey(Passkey { name: name.clone(), credential, public_key, origin: origin.clone() })
        .map_err(Error::usage)?;
    Ok(Approver { name, origin })
}
