//! The routes for signing in and out: by a link from the host, a passkey, or an OpenID provider.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_config::Config;
use skep_core::openid::{Attempt, Provider};
use skep_ledger::Assertion;
use skep_store::access::{Pass, People, Role, Scope};
use skep_store::activity::Action;
use skep_store::now;

use crate::caller::Caller;
use crate::enrolment::sha256_base64url;
use crate::extract::Nothing;
use crate::guard::{Credential, SecretKind};
use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;

/// The path to which an OpenID provider sends the browser back. The cockpit is served there too.
pub(super) const RETURN_PATH: &str = "/signed-in";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OneTime {
    /// The last part of the link.
    pub(super) code: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Who {
    /// The token's name, the person's, or else `operator`.
    name: String,
    scope: Option<Scope>,
    /// The person whom the activity log names.
    person: Option<String>,
    /// Their role, if they are one of the people.
    role: Option<Role>,
    expires: Option<i64>,
}

impl From<&Caller> for Who {
    fn from(caller: &Caller) -> Self {
        let name = match (&caller.token, &caller.person) {
            (Some(token), _) => &token.name,
            (None, Some(person)) => &person.name,
            (None, None) => "operator",
        };
        Self {
            name: name.to_owned(),
            scope: caller.scope,
            person: caller.actor.person.clone(),
            role: caller.person.as_ref().map(|person| person.role),
            expires: caller.expires,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SignedIn {
    #[serde(flatten)]
    who: Who,
    /// What later requests send in the header `Skep-Session`.
    secret: String,
}

/// Returns the name that a one-time code was issued for, and leaves the code unspent.
pub(super) fn holder(request: &Request, pass: Pass, code: &str) -> Outcome<String> {
    request.failures().check(request.peer, SecretKind::Code)?;
    match request.access()?.look_up(pass, code)? {
        Some((name, _)) => Ok(name),
        None => Err(reject_code(request, pass)),
    }
}

/// Spends a one-time code, and returns the name that it was issued for.
fn redeem(request: &Request, pass: Pass, code: &str) -> Outcome<String> {
    let name = holder(request, pass, code)?;
    if request.access()?.spend(pass, code)? {
        Ok(name)
    } else {
        Err(reject_code(request, pass))
    }
}

fn reject_code(request: &Request, pass: Pass) -> Problem {
    let message = match pass {
        Pass::Challenge => "this sign-in has been used, or has expired; begin it again",
        Pass::Enrolment => {
            "this link has been used, or has expired; `skep person link` or `skep approver add` makes a new one"
        }
        Pass::SignIn | Pass::Session => {
            "this link has been used, or has expired; `skep open` makes a new one"
        }
    };
    reject(request, message)
}

/// Counts a failure against the caller's address, and returns the refusal.
fn reject(request: &Request, message: impl std::fmt::Display) -> Problem {
    let problem = Code::Unauthorized.because(message);
    request
        .failures()
        .count(request.peer, SecretKind::Code, problem)
}

/// Begins a session for `holder`, who has proved who they are `by` some means.
pub(super) fn begin(request: &Request, holder: &str, by: &str) -> Outcome<SignedIn> {
    let expires = now() + Pass::Session.seconds();
    let Some(caller) = Caller::of_session(holder, expires, request.folders())? else {
        return Err(reject(request, "that person has been removed"));
    };
    let secret = request.access()?.issue(Pass::Session, holder)?;
    let skep = request.skep().acting_as(caller.actor.clone());
    skep.record(Action::SignIn, format_args!("by {by}"));
    Ok(SignedIn {
        who: Who::from(&caller),
        secret,
    })
}

pub(super) fn by_link(request: &Request, OneTime { code }: OneTime) -> Outcome<SignedIn> {
    begin(
        request,
        &redeem(request, Pass::SignIn, &code)?,
        "a link from the host",
    )
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Ways {
    /// Whether any person has a passkey.
    passkey: bool,
    /// The URL of the OpenID provider, if there is one.
    provider: Option<String>,
}

pub(super) fn ways(request: &Request, _: Nothing) -> Outcome<Ways> {
    // Anyone may call this route, and the error of a wrong config names the operator's files.
    let config = Config::general(request.folders()).ok();
    Ok(Ways {
        passkey: People::open(request.folders())?.has_passkeys()?,
        provider: config.and_then(|config| config.oidc.issuer),
    })
}

/// Issues the secret for one sign-in.
fn new_attempt(request: &Request) -> Outcome<String> {
    let failures = request.failures();
    failures.check(request.peer, SecretKind::Challenge)?;
    failures.add(request.peer, SecretKind::Challenge);
    Ok(request.access()?.issue(Pass::Challenge, "")?)
}

/// What a passkey signs to sign in. No approval's message starts so.
fn sign_in_message(attempt: &str) -> Vec<u8> {
    format!("skep sign-in {attempt}").into_bytes()
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Challenged {
    attempt: String,
    /// What the passkey is to sign, in base64url.
    challenge: String,
}

pub(super) fn challenge(request: &Request, _: Nothing) -> Outcome<Challenged> {
    let attempt = new_attempt(request)?;
    Ok(Challenged {
        challenge: sha256_base64url(&sign_in_message(&attempt)),
        attempt,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Asserted {
    attempt: String,
    assertion: Assertion,
}

pub(super) fn by_passkey(
    request: &Request,
    Asserted { attempt, assertion }: Asserted,
) -> Outcome<SignedIn> {
    redeem(request, Pass::Challenge, &attempt)?;
    let people = People::open(request.folders())?;
    let Some(passkey) = people.passkey(&assertion.credential)? else {
        return Err(reject(
            request,
            "that passkey signs nobody in; ask an operator for a link that enrols one",
        ));
    };
    let verified = passkey.verify(&assertion, &sign_in_message(&attempt));
    verified.map_err(|cause| reject(request, cause))?;
    begin(request, &people.find(&passkey.name)?.holder(), "passkey")
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Redirect {
    /// For the browser to keep until it is back.
    attempt: String,
    /// The provider's page.
    url: String,
}

pub(super) fn redirect(request: &Request, _: Nothing) -> Outcome<Redirect> {
    let secret = new_attempt(request)?;
    let attempt = Attempt {
        secret: &secret,
        redirect_uri: &format!("{}{RETURN_PATH}", request.origin),
    };
    Ok(Redirect {
        url: Provider::discover(request.folders())?.page_for(&attempt)?,
        attempt: secret,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Returned {
    attempt: String,
    /// From the query with which the provider sent the browser back.
    state: String,
    /// From the same.
    code: String,
}

pub(super) fn by_provider(request: &Request, returned: Returned) -> Outcome<SignedIn> {
    let attempt = Attempt {
        secret: &returned.attempt,
        redirect_uri: &format!("{}{RETURN_PATH}", request.origin),
    };
    if returned.state != attempt.state() {
        return Err(reject(
            request,
            "this browser did not begin that sign-in; begin it again",
        ));
    }
    redeem(request, Pass::Challenge, attempt.secret)?;

    let who = Provider::discover(request.folders())?.identify(&attempt, &returned.code)?;
    let people = People::open(request.folders())?;
    match people.recognise(&who.issuer, &who.subject, who.email.as_deref())? {
        Some(person) => begin(request, &person.holder(), "OpenID Connect"),
        None => {
            let address = who
                .email
                .as_deref()
                .unwrap_or("an account with no verified address");
            Err(reject(
                request,
                format_args!(
                    "{address}, with the id {:?}, is no person here; ask an operator to add you",
                    who.subject
                ),
            ))
        }
    }
}

pub(super) fn sign_out(request: &Request, _: Nothing) -> Outcome<Nothing> {
    if let Credential::Session(secret) = &request.credential {
        request.access()?.spend(Pass::Session, secret)?;
    }
    Ok(Nothing {})
}

pub(super) fn caller(request: &Request, _: Nothing) -> Outcome<Who> {
    Ok(Who::from(&request.caller))
}
