//! The routes that send server-sent events.
//!
//! An event's id is its offset in the colony's log, so a client can resume a stream even after the
//! server has restarted.

use std::convert::Infallible;
use std::thread;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use skep_model::text;
use skep_store::Cursor;
use tokio::sync::mpsc;

use crate::colonies::{summaries, summary};
use crate::extract::{Nothing, VisibleColony};
use crate::logs::{EVENTS, Only, read_events};
use crate::problem::{Code, Outcome, Problem};
use crate::reply::{Reply, described};
use crate::request::{RECHECK, Request};

/// How often a log is polled. It has to be polled, as its writer is another process, perhaps in a
/// lab.
const LOG_PAUSE: Duration = Duration::from_millis(150);
/// How often the store is polled, for the same reason.
const STORE_PAUSE: Duration = Duration::from_secs(1);
/// A stream that has been idle for this long sends a comment, as reverse proxies close a connection
/// that has been silent for a minute.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// How long a client is told to wait before it reconnects.
const RETRY: Duration = Duration::from_secs(1);

/// A reply whose events come from the stream's own thread, a batch at a time.
pub(super) struct EventStream(pub(super) mpsc::Receiver<Vec<Event>>);

impl Reply for EventStream {
    fn describe(_: &mut SchemaGenerator) -> Value {
        described("text/event-stream", json!({}))
    }

    fn respond(self) -> Response {
        let Self(mut batches) = self;
        let events = stream::poll_fn(move |context| batches.poll_recv(context))
            .flat_map(stream::iter)
            .map(Ok::<_, Infallible>);
        let body = Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT));
        // Without this header, nginx holds events back until its buffer is full.
        ([("x-accel-buffering", "no")], body).into_response()
    }
}

/// What a stream does after one step.
enum Next {
    Pause(Duration),
    End,
}

/// Opens a stream that calls `step` again and again, and sends the events that it adds. Each
/// stream has its own thread, so a slow client slows no other.
fn open(
    request: &Request,
    step: impl FnMut(&Request, &mut Vec<Event>) -> Outcome<Next> + Send + 'static,
) -> Outcome<EventStream> {
    let permit = request.stream_permit()?;
    let request = request.clone();
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let _permit = permit;
        pump(&request, step, &sender);
    });
    Ok(EventStream(receiver))
}

/// Feeds a stream until `step` ends it or fails, the client goes away, or the caller's credential
/// is no longer valid.
fn pump(
    request: &Request,
    mut step: impl FnMut(&Request, &mut Vec<Event>) -> Outcome<Next>,
    sender: &mpsc::Sender<Vec<Event>>,
) {
    let mut pending = vec![Event::default().retry(RETRY)];
    let mut last_checked = Instant::now();

    while let Ok(next) = step(request, &mut pending) {
        if !pending.is_empty() || last_checked.elapsed() > RECHECK {
            if !request.is_still_allowed() {
                return;
            }
            last_checked = Instant::now();
        }

        if !pending.is_empty() && sender.blocking_send(std::mem::take(&mut pending)).is_err() {
            return;
        }

        match next {
            Next::Pause(pause) if !sender.is_closed() => thread::sleep(pause),
            _ => return,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Until {
    End,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Following {
    /// The offset to begin at. The header `Last-Event-ID` overrides it.
    #[serde(default)]
    after: u64,
    only: Option<Only>,
    /// Closes the stream once the colony has ended, and its keeper has finished publishing.
    until: Option<Until>,
}

/// The offset at which a client that reconnects left off.
pub(super) struct LastEventId(Option<u64>);

impl<S: Sync> FromRequestParts<S> for LastEventId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        let Some(Ok(id)) = parts.headers.get("last-event-id").map(|id| id.to_str()) else {
            return Ok(Self(None));
        };
        match id.trim().parse() {
            Ok(offset) => Ok(Self(Some(offset))),
            Err(_) => Err(Code::BadRequest.because("`Last-Event-ID` is the id of an event")),
        }
    }
}

fn named_event(name: &str, json: &str) -> Event {
    Event::default().event(name).data(json)
}

/// Streams one colony's events, and its summary whenever that changes.
pub(super) fn one(
    request: &Request,
    colony: VisibleColony,
    LastEventId(last_id): LastEventId,
    Following { after, only, until }: Following,
) -> Outcome<EventStream> {
    let mut offset = last_id.unwrap_or(after);
    let mut last_summary = String::new();
    let store = request.store()?;

    open(request, move |request, out| {
        // The record is read before the log. If it shows the colony as over, the log is complete.
        let record = store.find(colony.id())?;
        let is_over = until.is_some() && !record.is_at_work();

        let events = read_events(
            request,
            &colony,
            Cursor::After(offset),
            only,
            EVENTS.most as usize,
        )?;
        for event in &events.items {
            let id = event.cursor.to_string();
            out.push(Event::default().id(id).data(text::json(event)));
        }
        offset = events.end;

        let now = text::json(&summary(request, record)?);
        if now != last_summary {
            out.push(named_event("colony", &now));
            last_summary = now;
        }

        if events.more {
            Ok(Next::Pause(Duration::ZERO))
        } else if is_over {
            out.push(named_event("end", "{}"));
            Ok(Next::End)
        } else {
            Ok(Next::Pause(LOG_PAUSE))
        }
    })
}

/// Streams the summary of each colony that appears or changes from now on.
pub(super) fn all(request: &Request, _: Nothing) -> Outcome<EventStream> {
    let store = request.store()?;
    let mut before = store.states()?;

    open(request, move |request, out| {
        let now = store.states()?;
        let mut changed = Vec::new();
        for (id, state) in &now {
            if before.get(id) != Some(state)
                && let Some(record) = store.get(id)?
                && request.caller.sees_colony(&record)
            {
                changed.push(record);
            }
        }

        for colony in summaries(request, changed)? {
            out.push(named_event("colony", &text::json(&colony)));
        }
        before = now;
        Ok(Next::Pause(STORE_PAUSE))
    })
}
