//! Sends a new task's response while the task runs. A client that hangs up ends only this.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::HeaderValue;
use axum::response::Response;
use futures_util::stream;
use schemars::SchemaGenerator;
use serde_json::{Value, json};
use skep_model::{Result, text};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::responses::Reading;
use super::task::Verdict;
use crate::reply::{Reply, described, response};
use crate::request::{RECHECK, Request};

/// How often the log is polled while a client waits.
const PAUSE: Duration = Duration::from_millis(150);
/// After this long with nothing to say, filler is sent. It keeps a reverse proxy from closing the
/// connection, and shows whether the client is still there.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// Server-sent events.
    Stream,
    /// The response, once the task has ended.
    AtEnd,
    /// The response as it is at the start.
    AtOnce,
}

/// A reply whose body comes from a thread of its own.
pub(super) struct Delivery {
    form: Form,
    chunks: mpsc::Receiver<io::Result<String>>,
}

impl Reply for Delivery {
    fn describe(_: &mut SchemaGenerator) -> Value {
        described("application/json", json!({}))
    }

    fn respond(mut self) -> Response {
        let media_type = match self.form {
            Form::Stream => "text/event-stream",
            _ => "application/json",
        };
        let chunks = stream::poll_fn(move |context| self.chunks.poll_recv(context));
        let mut response = response(media_type, Body::from_stream(chunks));
        // Without this header, nginx holds events back until its buffer is full.
        let headers = response.headers_mut();
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

/// Starts the thread, which holds `permit`.
pub(super) fn begin(
    request: &Request,
    reading: Reading,
    form: Form,
    permit: OwnedSemaphorePermit,
) -> Delivery {
    let (sender, chunks) = mpsc::channel(1);
    let request = request.clone();
    let mut writer = Writer {
        reading,
        form,
        sent_events: 0,
        is_done: false,
    };
    thread::spawn(move || {
        let _permit = permit;
        if let Err(cause) = pump(&request, &mut writer, &sender) {
            // The status has been sent. An error in a body breaks the connection off.
            let _ = sender.blocking_send(Err(cause));
        }
    });
    Delivery { form, chunks }
}

/// Sends until the task ends, the client goes away, or its credential is no longer valid.
fn pump(
    request: &Request,
    writer: &mut Writer,
    sender: &mpsc::Sender<io::Result<String>>,
) -> io::Result<()> {
    let mut last_checked = Instant::now();
    let mut last_sent = Instant::now();
    while !writer.is_done && !sender.is_closed() {
        let mut chunk = writer.next_chunk().map_err(|error| {
            let cause = io::Error::other(error.cause());
            (request.server.log)(error.into());
            cause
        })?;
        if chunk.is_empty() && last_sent.elapsed() > HEARTBEAT {
            chunk = writer.filler().to_owned();
        }
        if !chunk.is_empty() || last_checked.elapsed() > RECHECK {
            if !request.is_still_allowed() {
                return Err(io::Error::other("the caller's access has ended"));
            }
            last_checked = Instant::now();
        }

        if chunk.is_empty() {
            thread::sleep(PAUSE);
        } else if sender.blocking_send(Ok(chunk)).is_ok() {
            last_sent = Instant::now();
        }
    }
    Ok(())
}

/// Makes the body, piece by piece.
struct Writer {
    reading: Reading,
    form: Form,
    sent_events: u64,
    is_done: bool,
}

impl Writer {
    /// Empty if there is nothing new.
    fn next_chunk(&mut self) -> Result<String> {
        if self.form == Form::Stream && self.sent_events == 0 {
            let opening = ["response.created", "response.in_progress"];
            let events = opening.map(|name| self.event_with_response(name));
            return Ok(self.encode(events));
        }

        let mut events = self.reading.catch_up()?;
        let verdict = self.reading.verdict();
        self.is_done = verdict.is_some() || self.form == Form::AtOnce;
        if self.form != Form::Stream {
            let whole = self.is_done.then(|| self.reading.object());
            return Ok(whole.map_or_else(String::new, |whole| text::json(&whole) + "\n"));
        }

        let last = verdict.map(|verdict| match verdict {
            Verdict::Completed => "response.completed",
            Verdict::Incomplete { .. } => "response.incomplete",
            // The protocol has no event for a cancel. The response's status tells them apart.
            Verdict::Failed { .. } | Verdict::Cancelled => "response.failed",
        });
        events.extend(last.map(|name| self.event_with_response(name)));
        Ok(self.encode(events))
    }

    fn event_with_response(&self, name: &str) -> Value {
        json!({ "type": name, "response": self.reading.object() })
    }

    fn encode(&mut self, events: impl IntoIterator<Item = Value>) -> String {
        let mut chunk = String::new();
        for mut event in events {
            event["sequence_number"] = self.sent_events.into();
            self.sent_events += 1;
            let name = event["type"].as_str().unwrap_or_default();
            chunk += &format!("event: {name}\ndata: {}\n\n", text::json(&event));
        }
        chunk
    }

    /// What a client's parser skips.
    fn filler(&self) -> &'static str {
        match self.form {
            Form::Stream => ": keep-alive\n\n",
            _ => " ",
        }
    }
}
