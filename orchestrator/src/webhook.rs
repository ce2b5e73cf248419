//! Tells the operator's webhook that a colony needs a person, or is done.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::json;
use skep_redact::Redactor;

use crate::colony::{Record, Spec, Store, open_question};
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::publish::check_write_switch;
use crate::site::Site;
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

pub(crate) fn notify(spec: &Spec, record: &Record) {
    url(spec).into_iter().for_each(|url| tell(url, spec, record));
}

/// What a keeper does last. If publishing has stopped for a person, the webhook knows that already.
pub(crate) fn ended(spec: &Spec, store: &Store) {
    let Some(url) = url(spec) else { return };
    // A colony whose start failed may be gone.
    if let Some(record) = store.find(&spec.id).ok().filter(|it| !it.needs_person() && !it.status.is_live()) {
        tell(url, spec, &record);
    }
}

/// It is read now, and not kept in the spec, which holds no secret. An errand is its parent's affair.
fn url(spec: &Spec) -> Option<String> {
    if spec.parent.is_some() {
        return None;
    }
    let url = Config::for_colony(spec).and_then(|config| config.maybe("webhook.url")).ok()??;
    check_write_switch(&spec.folders).is_ok().then_some(url)
}

/// One try, which changes nothing for the colony if it fails.
fn tell(url: String, spec: &Spec, record: &Record) {
    let (body, (sender, outcome)) = (message(spec, record), mpsc::channel());
    thread::spawn(move || sender.send(post(&url, &body)));
    if let Err(cause) = outcome.recv_timeout(PATIENCE).unwrap_or_else(|_| Err(Error::failed("it did not answer"))) {
        text::say(format_args!("the webhook was not told of colony {}: {cause}", record.id));
    }
}

/// The redactor sees the text as a reader would, and whole: a secret that was cut in two would get past it.
fn clean(words: &str) -> String {
    text::shortened(&Redactor::new().redact_str(&text::visible(words)), TEXT_WIDTH)
}

fn message(spec: &Spec, record: &Record) -> String {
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_not_put_together_again_once_it_has_passed_the_redactor() {
        let cleaned = super::clean(&format!("gh\u{200b}p_{}", "a1B2c3D4e".repeat(4)));
        assert!(cleaned.starts_with("[REDACTED:"), "{cleaned}");
    }
}
