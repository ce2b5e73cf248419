//! The routes for signing in and out, and for named tokens.

use hyper::Response;
use hyper::header::SET_COOKIE;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::guard::{Caller, Credential, Tried};
use super::http::Body;
use super::problem::{Code, Outcome, Problem};
use super::route::{Call, Nothing, Page, Paging, Reply};
use crate::access::{Minted, NewToken, Pass, Scope, Token};
use crate::colony::now;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OneTime {
    /// The last part of the link.
    pub(super) code: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Who {
    name: String,
    scope: Scope,
    expires: Option<i64>,
}

impl Who {
    fn operator(expires: Option<i64>) -> Self {
        Self { name: "operator".to_owned(), scope: Scope::Operator, expires }
    }
}

pub(super) struct WithCookie<T>(T, String);

impl<T: Reply> WithCookie<T> {
    fn new(reply: T, call: &Call, secret: &str, seconds: i64) -> Self {
        let (name, secure) =
            (call.server.cookie_name(), if call.origin.starts_with("https:") { "; Secure" } else { "" });
        Self(reply, format!("{name}={secret}; Path=/api; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"))
    }
}

impl<T: Reply> Reply for WithCookie<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        T::describe(schemas)
    }

    fn into_response(self) -> Response<Body> {
        let mut response = self.0.into_response();
        response.headers_mut().extend(self.1.parse().ok().map(|cookie| (SET_COOKIE, cookie)));
        response
    }
}

/// The name that a one-time code was issued for.
pub(super) fn holder(call: &Call, pass: Pass, code: &str) -> Outcome<String> {
    call.server.failures.check(call.peer, Tried::Code)?;
    call.access()?.look_up(pass, code)?.map(|(name, _)| name).ok_or_else(|| void(call, pass))
}

/// The same, after which the code works no more.
pub(super) fn redeem(call: &Call, pass: Pass, code: &str) -> Outcome<String> {
    let name = holder(call, pass, code)?;
    if call.access()?.spend(pass, code)? { Ok(name) } else { Err(void(call, pass)) }
}

fn void(call: &Call, pass: Pass) -> Problem {
    let command = if matches!(pass, Pass::Enrolment) { "skep approver add" } else { "skep open" };
    let message = format_args!("this link has been used, or has expired; `{command}` makes a new one");
    call.server.failures.count(call.peer, Tried::Code, Code::Unauthorized.because(message))
}

pub(super) fn sign_in(call: &Call, OneTime { code }: OneTime) -> Outcome<WithCookie<Who>> {
    let (name, seconds) = (redeem(call, Pass::SignIn, &code)?, Pass::Session.seconds());
    let secret = call.access()?.issue(Pass::Session, &name)?;
    Ok(WithCookie::new(Who::operator(Some(now() + seconds)), call, &secret, seconds))
}

pub(super) fn sign_out(call: &Call, _: Nothing) -> Outcome<WithCookie<Nothing>> {
    if let Credential::Session(secret) = &call.credential {
        call.access()?.spend(Pass::Session, secret)?;
    }
    Ok(WithCookie::new(Nothing {}, call, "", 0))
}

pub(super) fn caller(call: &Call, _: Nothing) -> Outcome<Who> {
    Ok(match &call.caller {
        Caller::Token(token) => Who { name: token.name.clone(), scope: token.scope, expires: token.expires },
        Caller::Operator { expires } => Who::operator(*expires),
        Caller::Nobody => unreachable!("the route has a scope"),
    })
}

pub(super) fn tokens(call: &Call, paging: Paging) -> Outcome<Page<Token>> {
    paging.of(call.access()?.tokens()?)
}

pub(super) fn mint(call: &Call, new: NewToken) -> Outcome<Minted> {
    Ok(call.access()?.mint(new)?)
}

pub(super) fn revoke(call: &Call, _: Nothing) -> Outcome<Nothing> {
    let revoked = call.access()?.revoke(&call.parameter)?;
    revoked
        .then_some(Nothing {})
        .ok_or_else(|| Code::NotFound.because("there is no such token; /api/tokens lists them"))
}
