//! The receiver of other installs' heartbeats and usage, and the map that shows them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Mutex;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;
use skep_store::now;
use skep_telemetry::{
    Counts, DAYS_KEPT, Folder, Heartbeat, InstallId, Installs, Platform, Refusal, Switches, Usage,
    Version,
};

use crate::extract::Nothing;
use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;
use crate::{blocking, lock};

/// The largest heartbeat or batch. A real one has under 300 bytes.
const MAX_BODY: u64 = 1024;
/// The most installs, and the most versions, that the map lists. Its totals count all.
const MAX_LISTED: usize = 200;
/// How much of an id the map shows. With the whole, a reader could speak for that install.
const SHOWN_DIGITS: usize = 8;

/// What the server keeps in memory of other installs.
#[derive(Default)]
pub(super) struct Receiver(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// The id of the switch under which they were filled.
    switch: Option<InstallId>,
    installs: Installs,
}

/// Calls `work` with the tables. `None` while the receiver is off.
fn with_tables<T>(request: &Request, work: impl FnOnce(&mut Installs) -> T) -> Option<T> {
    // Anyone may call, so a damaged file counts as off, and its error, which has a path, stays here.
    let switch = Switches::read(request.folders())
        .unwrap_or_default()
        .receiver;
    let mut tables = lock(&request.server.installs.0);
    if tables.switch != switch {
        *tables = Tables {
            switch,
            installs: Installs::default(),
        };
    }
    tables.switch.as_ref()?;
    Some(work(&mut tables.installs))
}

fn receive(
    request: &Request,
    work: impl FnOnce(&mut Installs) -> Result<(), Refusal>,
) -> Outcome<()> {
    let Some(outcome) = with_tables(request, work) else {
        return Err(is_off());
    };
    outcome.map_err(|refusal| {
        Code::TooMany.because(match refusal {
            Refusal::BusyAddress => "this address has sent too much; wait a minute",
            Refusal::TooSoon => "this id has reported too recently; wait for its next turn",
            Refusal::Full => "the receiver has no room for another install; try again later",
        })
    })
}

fn is_off() -> Problem {
    Code::NotFound.because(
        "this server receives no telemetry; its operator can run `skep telemetry on receiver`",
    )
}

/// As an extractor, it shows that the receiver is on and that the request is within its limits. It
/// runs before the body is parsed.
pub(super) struct Admitted;

impl<S: Sync> FromRequestParts<S> for Admitted {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        let request = parts.extensions.get::<Request>().cloned();
        let request = request.expect("the router has authorised each request");
        blocking(move || receive(&request, |tables| tables.admit(request.peer, now()))).await?;
        if !is_small(&parts.headers) {
            return Err(Code::TooLarge.because(format_args!(
                "this needs a Content-Length of at most {MAX_BODY} bytes"
            )));
        }
        Ok(Self)
    }
}

fn is_small(headers: &HeaderMap) -> bool {
    let length = headers.get(CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    !headers.contains_key(TRANSFER_ENCODING) && length.is_some_and(|length| length <= MAX_BODY)
}

pub(super) fn heartbeat(request: &Request, _: Admitted, heartbeat: Heartbeat) -> Outcome<Nothing> {
    receive(request, |tables| {
        tables.beat(heartbeat, request.peer, now())
    })?;
    Ok(Nothing {})
}

pub(super) fn usage(request: &Request, _: Admitted, usage: Usage) -> Outcome<Nothing> {
    let cannot_store = |error: skep_model::Error| {
        (request.server.log)(error.into());
        Code::Failed.because("cannot store the counts")
    };
    // The turn comes first, so that nothing is stored once `skep telemetry off` has returned.
    let turn = Folder::of(request.folders()).take_turn();
    let turn = turn.map_err(cannot_store)?;
    receive(request, |tables| {
        tables.note_batch(usage.id, request.peer, now())
    })?;
    Installs::add_usage(usage.counts, now(), &turn).map_err(cannot_store)?;
    Ok(Nothing {})
}

/// What other installs say of themselves. Nothing in it is verified.
#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Map {
    /// Whether the receiver is on. While it is off, the rest is empty.
    receiving: bool,
    /// How many installs are running.
    running: usize,
    /// How many colonies those have.
    colonies: u64,
    /// The most common versions.
    versions: Vec<VersionCount>,
    /// Those with the most colonies.
    installs: Vec<Install>,
    /// How many days `batches` and `usage` cover.
    days: i64,
    batches: u64,
    usage: Counts,
}

#[derive(Serialize, JsonSchema)]
struct VersionCount {
    version: Version,
    installs: u64,
}

#[derive(Serialize, JsonSchema)]
struct Install {
    /// The start of its id.
    id: String,
    version: Version,
    platform: Platform,
    colonies: u32,
    /// When its last heartbeat came, in seconds since the Unix epoch.
    seen: i64,
}

pub(super) fn map(request: &Request, _: Nothing) -> Outcome<Map> {
    let running = with_tables(request, |tables| {
        let all = tables.running(now()).map(|running| Install {
            id: running.heartbeat.id.as_str()[..SHOWN_DIGITS].to_owned(),
            version: running.heartbeat.version.clone(),
            platform: running.heartbeat.platform,
            colonies: running.heartbeat.colonies,
            seen: running.seen,
        });
        Vec::from_iter(all)
    });
    let Some(mut installs) = running else {
        return Ok(Map::default());
    };

    let sums = Installs::usage(&Folder::of(request.folders()), now());
    let running = installs.len();
    let colonies = installs.iter().map(|one| u64::from(one.colonies)).sum();
    let versions = versions(&installs);
    installs.sort_by_key(|install| Reverse(install.colonies));
    installs.truncate(MAX_LISTED);
    Ok(Map {
        receiving: true,
        running,
        colonies,
        versions,
        installs,
        days: DAYS_KEPT,
        batches: sums.batches,
        usage: sums.counts,
    })
}

fn versions(installs: &[Install]) -> Vec<VersionCount> {
    let mut counts = BTreeMap::<_, u64>::new();
    for install in installs {
        *counts.entry(install.version.clone()).or_default() += 1;
    }
    let mut versions: Vec<_> = counts
        .into_iter()
        .map(|(version, installs)| VersionCount { version, installs })
        .collect();
    versions.sort_by_key(|count| Reverse(count.installs));
    versions.truncate(MAX_LISTED);
    versions
}
