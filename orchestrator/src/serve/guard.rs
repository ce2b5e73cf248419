//! Finds out who is calling, and whether they may.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::header::{AUTHORIZATION, COOKIE, HeaderMap, ORIGIN};

use super::problem::{Code, Outcome, Problem};
use super::{Server, lock};
use crate::access::{Access, Pass, Places, Scope, Token};
use crate::colony::Record;

/// How many wrong secrets of one kind an address may try in a [`PERIOD`].
const MAX_FAILURES: u32 = 20;
const PERIOD: Duration = Duration::from_secs(60);
/// Past this many addresses, a new one counts as having had its tries.
const MAX_ADDRESSES: usize = 4096;

#[derive(Clone)]
pub(super) enum Credential {
    None,
    Bearer(String),
    Session(String),
}

#[derive(Clone)]
pub(super) enum Caller {
    Nobody,
    Operator { expires: Option<i64> },
    Token(Token),
}

impl Credential {
    /// A request with an `Authorization` header stands or falls by it.
    pub(super) fn of(headers: &HeaderMap, cookie_name: &str) -> Self {
        if let Some(value) = headers.get(AUTHORIZATION) {
            let parts = value.to_str().unwrap_or_default().split_once(' ');
            let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).unwrap_or_default();
            return Self::Bearer(bearer.1.trim().to_owned());
        }
        let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let mut own =
            cookies.filter_map(|one| str::from_utf8(one).ok()?.trim().strip_prefix(cookie_name)?.strip_prefix('='));
        own.next().map_or(Self::None, |secret| Self::Session(secret.to_owned()))
    }

    pub(super) fn caller(&self, access: &Access) -> Outcome<Caller> {
        let caller = match self {
            Self::None => None,
            Self::Bearer(secret) if access.is_install_token(secret) => Some(Caller::Operator { expires: None }),
            Self::Bearer(secret) => access.token(secret)?.map(Caller::Token),
            Self::Session(secret) => {
                access.look_up(Pass::Session, secret)?.map(|(_, expires)| Caller::Operator { expires: Some(expires) })
            }
        };
        caller.ok_or_else(|| {
            Code::Unauthorized.because(match self {
                Self::Bearer(_) => "that token is unknown, expired or revoked; `skep token create` makes a new one",
                _ => "you are not signed in; run `skep open`, or send a token as `Authorization: Bearer`",
            })
        })
    }

    /// A browser adds the cookie to what any page of the same site asks for, but it says truly which page that was.
    pub(super) fn check_origin(&self, headers: &HeaderMap, own: &str) -> Outcome<()> {
        let fits = match (self, headers.get(ORIGIN)) {
            (Self::Bearer(_), _) | (Self::None, None) => true,
            (_, origin) => origin.is_some_and(|origin| origin == own),
        };
        fits.then_some(()).ok_or_else(|| Code::Forbidden.because(format_args!("this needs the header `Origin: {own}`")))
    }
}

impl Caller {
    pub(super) fn token(&self) -> Option<&Token> {
        if let Self::Token(token) = self { Some(token) } else { None }
    }

    /// What a colony's record says of who launched it.
    pub(super) fn launcher(&self) -> Option<String> {
        self.token().map(|token| format!("token:{}", token.name))
    }

    pub(super) fn limits(&self) -> Option<&Places> {
        self.token().map(|token| &token.places).filter(|places| !places.is_unlimited())
    }

    pub(super) fn check_scope(&self, needed: Scope) -> Outcome<()> {
        let has = match self {
            Self::Nobody => false,
            Self::Operator { .. } => true,
            Self::Token(token) => token.scope >= needed,
        };
        has.then_some(()).ok_or_else(|| match needed {
            Scope::Operator => Code::Forbidden.because("no named token may do this; use the install's, or the cockpit"),
            _ => {
                Code::Forbidden.because(format_args!("this needs a token with the scope {}", serde_json::json!(needed)))
            }
        })
    }

    /// Whether a repository with these names is within the caller's limits.
    pub(super) fn sees(&self, names: [Option<&str>; 2]) -> bool {
        self.limits().is_none_or(|places| places.cover(names.into_iter().flatten()))
    }

    pub(super) fn sees_colony(&self, record: &Record) -> bool {
        self.sees([record.origin.as_deref(), record.repository.as_deref()])
    }

    /// A colony counts against whoever launched it, so a token could escape its allowance through another's.
    pub(super) fn check_may_set_to_work(&self, record: &Record) -> Outcome<()> {
        let is_rationed =
            self.token().is_some_and(|token| token.daily_budget.is_some() || token.max_colonies.is_some());
        match is_rationed && record.launcher != self.launcher() {
            true => Err(Code::Forbidden.because("a token with a cap or a budget gives work only to its own colonies")),
            false => Ok(()),
        }
    }
}

/// Counted apart, so that a script with an old token keeps nobody from signing in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Tried {
    Token,
    Code,
}

#[derive(Default)]
pub(super) struct Failures(Mutex<HashMap<(IpAddr, Tried), (u32, Instant)>>);

impl Failures {
    pub(super) fn check(&self, peer: IpAddr, tried: Tried) -> Outcome<()> {
        let mut all = lock(&self.0);
        all.retain(|_, (_, since)| since.elapsed() < PERIOD);
        match all.get(&(peer, tried)).map_or(all.len() >= MAX_ADDRESSES, |(count, _)| *count >= MAX_FAILURES) {
            true => Err(Code::TooMany.because("too many sign-ins have failed; wait a minute")),
            false => Ok(()),
        }
    }

    /// Returns `problem`, unless there have been too many.
    pub(super) fn count(&self, peer: IpAddr, tried: Tried, problem: Problem) -> Problem {
        if let Err(too_many) = self.check(peer, tried) {
            return too_many;
        }
        lock(&self.0).entry((peer, tried)).or_insert((0, Instant::now())).0 += 1;
        problem
    }
}

impl Server {
    /// Cookies know no port, and two users' servers may share `localhost`.
    pub(super) fn cookie_name(&self) -> String {
        format!("skep-{}", self.site.address.port())
    }
}
