//! Tells the operator's webhook that a colony needs a person, or is done.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::json;
use skep_redact::Redactor;

use crate::colony::{Record, Spec, Store, open_question};
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::publish::check_write_switch;
use crate::serve::site::Site;
use crate::text;

const VERSION: u32 = 1;
/// How long a keeper or a command waits for the webhook before it goes on.
const PATIENCE: Duration = Duration::from_secs(30);
/// A line in a chat.
const TEXT_WIDTH: usize = 200;

/// Checks `webhook.url`. Its path is often a secret, so no message repeats it.
pub(crate) fn check_url(url: &str) -> Result<u64, String> {
    let is_safe = skep_http::Url::parse(url).is_ok_and(|url| url.is_confidential());
    is_safe.then_some(0).ok_or_else(|| "write an https:// URL, or an http:// one on 127.0.0.1".to_owned())
}

/// One try, which changes nothing for the colony if it fails. An errand is its parent's affair.
pub(crate) fn notify(spec: &Spec, record: &Record) {
    if check_write_switch(&spec.folders).is_err() {
        return;
    }
    // The URL is read now, and not kept in the spec, which holds no secret.
    let url = Config::for_colony(spec).and_then(|config| config.maybe::<String>("webhook.url"));
    let Some(url) = url.ok().flatten().filter(|_| record.parent.is_none()) else { return };
    let (body, (sender, outcome)) = (message(spec, record), mpsc::channel());
    thread::spawn(move || sender.send(post(&url, &body)));
    if let Err(cause) = outcome.recv_timeout(PATIENCE).unwrap_or_else(|_| Err(Error::failed("it did not answer"))) {
        text::say(format_args!("the webhook was not told of colony {}: {cause}", record.id));
    }
}

/// What a keeper does last. If publishing has stopped for a person, the webhook knows that already.
pub(crate) fn ended(spec_file: &Path) -> Result<()> {
    let spec = Spec::load(spec_file)?;
    let record = Store::open(&spec.folders)?.find(&spec.id)?;
    if !record.needs_person() && !record.status.is_live() {
        notify(&spec, &record);
    }
    Ok(())
}

fn message(spec: &Spec, record: &Record) -> String {
    // A secret that was cut in two would get past the redactor.
    let clean = |words: &str| text::shortened(&text::visible(&Redactor::new().redact_str(words)), TEXT_WIDTH);
    let question = open_question(&spec.colony(), record).ok().flatten().map(|question| question.text);
    let (event, state) = match record.needs_person() {
        true => ("needs-person", "needs a person".to_owned()),
        false => ("done", format!("has ended ({})", record.status)),
    };
    let link = Site::last(&spec.folders).map(|site| format!("{}/#/colonies/{}", site.public_origin(), record.id));
    text::json(&json!({
        "version": VERSION,
        "event": event,
        // Chat services act on markup in this field, so it has none of a colony's words.
        "text": format!("skep: colony {} {state} {}", record.id, link.as_deref().unwrap_or_default()).trim_end(),
        "colony": record.id,
        "status": record.status,
        "stage": record.stage,
        "repository": record.origin.as_deref().map(clean),
        "task": clean(&record.task),
        "detail": question.as_ref().or(record.stage_note.as_ref()).or(record.reason.as_ref()).map(|words| clean(words)),
        "link": link,
    }))
}

fn post(url: &str, body: &str) -> Result<()> {
    let client = skep_http::Client::new(None).cannot("make an HTTP client")?;
    let sent = client.send("POST", url, &[("content-type", "application/json")], body.as_bytes());
    match sent.map_err(|_| Error::failed("it cannot be reached"))?.status {
        200..300 => Ok(()),
        status @ 300..400 => Err(Error::failed(format_args!("it answered {status}, and skep follows no redirect"))),
        status => Err(Error::failed(format_args!("it answered {status}"))),
    }
}
