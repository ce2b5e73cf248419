//! Server-sent events. An event's id is its offset in the colony's log, so a stream resumes on any later server.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::Response;
use hyper::header::HeaderValue;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::colonies::{summaries, summary};
use super::http::Body;
use super::logs::{EVENTS, Only, read_events};
use super::problem::{Code, Outcome};
use super::route::{Call, Nothing, RECHECK, Reply, described, response};
use crate::colony::Cursor;
use crate::text;

/// A log and the store are polled, as their writers are other processes, perhaps in a lab.
const LOG_PAUSE: Duration = Duration::from_millis(150);
const STORE_PAUSE: Duration = Duration::from_secs(1);
/// Proxies close a connection that has been silent for a minute.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) struct EventStream(mpsc::Receiver<Bytes>);

impl Reply for EventStream {
    fn describe(_: &mut SchemaGenerator) -> Value {
        described("text/event-stream", json!({}))
    }

    fn into_response(self) -> Response<Body> {
        let mut response = response("text/event-stream", Body::Stream(self.0));
        // Without this, nginx holds events back until its buffer is full.
        response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

enum Next {
    Pause(Duration),
    End,
}

/// Sends what `step` writes, again and again, until it ends, the client goes, or the caller may no longer look. A slow
/// client slows its own stream alone.
fn open(
    call: &Call,
    mut step: impl FnMut(&Call, &mut String) -> Outcome<Next> + Send + 'static,
) -> Outcome<EventStream> {
    let (room, call, (sender, receiver)) = (call.room_for_stream()?, call.clone(), mpsc::channel(1));
    thread::spawn(move || {
        let (_room, mut written) = (room, "retry: 1000\n\n".to_owned());
        let (mut sent, mut checked) = (Instant::now(), Instant::now());
        while let Ok(next) = step(&call, &mut written) {
            if written.is_empty() && sent.elapsed() > HEARTBEAT {
                written += ":\n\n";
            }
            if !written.is_empty() || checked.elapsed() > RECHECK {
                if !call.is_still_allowed() {
                    return;
                }
                checked = Instant::now();
            }
            if !written.is_empty() {
                if sender.blocking_send(std::mem::take(&mut written).into()).is_err() {
                    return;
                }
                sent = Instant::now();
            }
            match next {
                Next::Pause(pause) if !sender.is_closed() => thread::sleep(pause),
                _ => return,
            }
        }
    });
    Ok(EventStream(receiver))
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

pub(super) fn one(call: &Call, Following { after, only, until }: Following) -> Outcome<EventStream> {
    let resumed = call.header("last-event-id").map(|id| id.trim().parse()).transpose();
    let resumed = resumed.map_err(|_| Code::BadRequest.because("`Last-Event-ID` is the id of an event"))?;
    let (mut offset, mut shown, store) = (resumed.unwrap_or(after), String::new(), call.store()?);
    open(call, move |call, out| {
        // The record is read first, so that a colony that it shows as over has no event left to write.
        let record = store.find(&call.parameter)?;
        let is_over = until.is_some() && !record.is_at_work();
        let events = read_events(&call.colony(), Cursor::After(offset), only, EVENTS.most as usize)?;
        out.extend(events.items.iter().map(|event| format!("id: {}\ndata: {}\n\n", event.cursor, text::json(event))));
        offset = events.end;
        let now = text::json(&summary(call, record)?);
        if now != shown {
            *out += &format!("event: colony\ndata: {now}\n\n");
            shown = now;
        }
        if is_over && !events.more {
            *out += "event: end\ndata: {}\n\n";
            return Ok(Next::End);
        }
        Ok(Next::Pause(if events.more { Duration::ZERO } else { LOG_PAUSE }))
    })
}

pub(super) fn all(call: &Call, _: Nothing) -> Outcome<EventStream> {
    let store = call.store()?;
    let mut before = store.states()?;
    open(call, move |call, out| {
        let (now, mut changed) = (store.states()?, Vec::new());
        for (id, _) in now.iter().filter(|(id, state)| before.get(*id) != Some(state)) {
            changed.extend(store.get(id)?.filter(|record| call.caller.sees_colony(record)));
        }
        out.extend(summaries(call, changed)?.iter().map(|one| format!("event: colony\ndata: {}\n\n", text::json(one))));
        before = now;
        Ok(Next::Pause(STORE_PAUSE))
    })
}
