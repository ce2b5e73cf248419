//! Finds out who is calling, and limits how often an address may guess.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::http::header::{AUTHORIZATION, HeaderMap, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use skep_model::Folders;
use skep_store::access::{Access, Pass};

use crate::caller::Caller;
use crate::lock;
use crate::problem::{Code, Outcome, Problem};

/// How many wrong secrets of one kind an address may try in a [`PERIOD`].
const MAX_FAILURES: u32 = 20;
const PERIOD: Duration = Duration::from_secs(60);
/// Bounds the table of failures. Once it is full, an address that is not in it is refused too.
const MAX_ADDRESSES: usize = 4096;

/// The header that carries a browser's session. A cookie would not do: a browser sends it to every
/// port of the host, those that lead into a colony included.
pub(super) const SESSION_HEADER: &str = "Skep-Session";
/// A page cannot set headers on a WebSocket, so it offers a subprotocol whose name is this prefix
/// followed by the session's secret.
const SESSION_PROTOCOL: &str = "skep-session.";

/// The secret that a request carries, not yet checked.
#[derive(Clone)]
pub(super) enum Credential {
    None,
    Bearer(String),
    Session(String),
}

impl Credential {
    /// Reads the credential from a request's headers. If there is an `Authorization` header, only
    /// that counts, even if it is malformed.
    pub(super) fn of(headers: &HeaderMap) -> Self {
        if let Some(value) = headers.get(AUTHORIZATION) {
            let secret = match value.to_str().unwrap_or_default().split_once(' ') {
                Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => secret.trim(),
                _ => "",
            };
            return Self::Bearer(secret.to_owned());
        }

        if let Some(value) = headers.get(SESSION_HEADER)
            && let Ok(secret) = value.to_str()
        {
            return Self::Session(secret.to_owned());
        }

        match subprotocols(headers).find_map(|name| name.strip_prefix(SESSION_PROTOCOL)) {
            Some(secret) => Self::Session(secret.to_owned()),
            None => Self::None,
        }
    }

    /// Finds out whose credential this is. Fails if it is missing or no longer valid.
    pub(super) fn caller(&self, folders: &Folders) -> Outcome<Caller> {
        let access = Access::open(folders)?;
        match self {
            Self::None => Err(not_signed_in()),
            Self::Bearer(secret) if access.is_install_token(secret) => Ok(Caller::install_token()),
            Self::Bearer(secret) => match access.token(secret)? {
                Some(token) => Ok(Caller::of_token(token, folders)?),
                None => Err(Code::Unauthorized.because(
                    "that token is unknown, expired or revoked; `skep token create` makes a new one",
                )),
            },
            Self::Session(secret) => {
                let (holder, expires) = access.look_up(Pass::Session, secret)?.ok_or_else(not_signed_in)?;
                Caller::of_session(&holder, expires, folders)?.ok_or_else(not_signed_in)
            }
        }
    }

    /// Whether a page of another origin could have made a request with these headers. Only the
    /// cockpit's own pages sign in and use a session, and every browser sends an `Origin`.
    pub(super) fn may_be_a_page(&self, headers: &HeaderMap) -> bool {
        match self {
            Self::Bearer(_) => false,
            Self::None => headers.contains_key(ORIGIN),
            Self::Session(_) => true,
        }
    }
}

fn not_signed_in() -> Problem {
    Code::Unauthorized.because(
        "you are not signed in; run `skep open`, or send a token as `Authorization: Bearer`",
    )
}

/// The subprotocols that a WebSocket client offers.
fn subprotocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// Failures are counted for each kind apart, so that a script with an old token does not keep
/// anyone from signing in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SecretKind {
    Token,
    /// The one-time code of a sign-in or enrolment link.
    Code,
    /// A sign-in that was begun and may never end. Each takes a row of the database.
    Challenge,
}

/// The wrong secrets that each address has tried lately.
#[derive(Default)]
pub(super) struct Failures(Mutex<HashMap<(IpAddr, SecretKind), FailureCount>>);

struct FailureCount {
    count: u32,
    /// When the first failure happened. The count is forgotten a [`PERIOD`] later.
    since: Instant,
}

impl Failures {
    /// Fails if `peer` has used up its tries.
    pub(super) fn check(&self, peer: IpAddr, kind: SecretKind) -> Outcome<()> {
        let mut table = lock(&self.0);
        table.retain(|_, failures| failures.since.elapsed() < PERIOD);

        let is_blocked = match table.get(&(peer, kind)) {
            Some(failures) => failures.count >= MAX_FAILURES,
            None => table.len() >= MAX_ADDRESSES,
        };
        if is_blocked {
            return Err(Code::TooMany.because("too many sign-ins have failed; wait a minute"));
        }
        Ok(())
    }

    /// Counts a failure, and returns what to tell the caller: `problem`, or that they have failed
    /// too often.
    pub(super) fn count(&self, peer: IpAddr, kind: SecretKind, problem: Problem) -> Problem {
        if let Err(too_many) = self.check(peer, kind) {
            return too_many;
        }
        self.add(peer, kind);
        problem
    }

    /// Counts one try.
    pub(super) fn add(&self, peer: IpAddr, kind: SecretKind) {
        let mut table = lock(&self.0);
        let failures = table.entry((peer, kind)).or_insert(FailureCount {
            count: 0,
            since: Instant::now(),
        });
        failures.count += 1;
    }
}
