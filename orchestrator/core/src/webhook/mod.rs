//! Tells the operator's webhook what happens to each colony.
//!
//! This file says what happened. `outbox` keeps each message until it is delivered, and `signature`
//! shows that it is from skep.

pub(crate) mod outbox;
mod signature;

use serde::Serialize;
use serde_json::json;
use skep_config::Config;
use skep_model::{Error, Fix, Progress, Result, Stage, Status, text};
use skep_redact::Redactor;
use skep_store::server_address::ServerAddress;
use skep_store::{Record, Store, StoredSpec, Viewer, check_write_switch};

use crate::{Skep, question};

/// The version of the body's format.
const VERSION: u32 = 1;
/// A colony's texts are cut to this length, which suits a line in a chat.
const TEXT_WIDTH: usize = 200;

/// What has happened.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    Question,
    /// A gate, an approval or the forge holds the work up.
    Held,
    PullRequestOpened,
    ChecksRed,
    Merged,
    Closed,
    /// The run or its publishing failed.
    Failed,
    /// The run has ended in any other way.
    Ended,
}

impl Event {
    fn words(self) -> &'static str {
        match self {
            Self::Question => "has a question",
            Self::Held => "is held for a person",
            Self::PullRequestOpened => "has opened a pull request",
            Self::ChecksRed => "has red checks",
            Self::Merged => "is merged",
            Self::Closed => "has had its pull request closed",
            Self::Failed => "has failed",
            Self::Ended => "has ended",
        }
    }

    /// What a step of publishing has brought about, if that is news.
    pub(crate) fn between(skep: &Skep, before: &Record, after: &Record) -> Option<Self> {
        let is_red = |record| {
            let fix = skep.stage_note(record).and_then(|note| note.fix);
            matches!(fix, Some(Fix::FixCi(_)))
        };
        let is_new_stage =
            after.stage != before.stage || (before.has_newer_work && !after.has_newer_work);
        let is_new_pull =
            after.pull_request().is_some() && after.pull_request() != before.pull_request();
        match after.stage? {
            Stage::Merged if before.stage != after.stage => Some(Self::Merged),
            Stage::Closed if before.stage != after.stage => Some(Self::Closed),
            _ if is_new_pull => Some(Self::PullRequestOpened),
            _ if is_red(after) && !is_red(before) => Some(Self::ChecksRed),
            stage if is_new_stage && stage.needs_person() => Some(Self::Held),
            _ => None,
        }
    }
}

/// Whether a message is the last about a run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Run {
    GoesOn,
    IsOver,
}

/// One message for the webhook.
pub(crate) struct News<'a> {
    pub(crate) event: Event,
    pub(crate) run: Run,
    /// Why publishing failed, if it did.
    pub(crate) failure: Option<&'a Error>,
}

impl Skep {
    /// The key with which a receiver checks the webhook's signatures. It is made if there is none.
    pub fn webhook_key(&self) -> Result<String> {
        signature::key_text(&self.folders)
    }

    /// Goes on with the messages that wait for another try, as after a reboot.
    pub fn send_waiting_webhooks(&self) -> Result<()> {
        outbox::start_courier(&self.folders)
    }
}

/// Posts `news` to the webhook, if there is one. It waits for the first try only.
pub(crate) fn notify(spec: &StoredSpec, record: &Record, news: News, progress: &mut dyn Progress) {
    if !is_wanted(spec) {
        return;
    }
    let body = message(spec, record, &news);
    if let Err(cause) = outbox::post(&spec.folders, spec.repository_names(), body) {
        progress.say(format_args!(
            "the webhook was not told of colony {}: {cause}",
            record.id
        ));
    }
}

/// Tells the webhook that a colony's run has ended, with no publishing after it.
pub(crate) fn ended(spec: &StoredSpec, store: &Store, progress: &mut dyn Progress) {
    if !is_wanted(spec) {
        return;
    }
    // A colony whose start failed may be gone.
    let Ok(record) = store.find(&spec.id) else {
        return;
    };
    if record.status.is_live() {
        return;
    }
    let has_failed = record.exit_code != Some(0) && record.status != Status::Stopped;
    let news = News {
        event: if has_failed {
            Event::Failed
        } else {
            Event::Ended
        },
        run: Run::IsOver,
        failure: None,
    };
    notify(spec, &record, news, progress);
}

fn is_wanted(spec: &StoredSpec) -> bool {
    // A child colony is part of its parent's work, so only the parent is reported.
    spec.parent.is_none()
        && Config::for_names(&spec.folders, spec.repository_names())
            .is_ok_and(|config| config.webhook.url.is_some())
        && check_write_switch(&spec.folders).is_ok()
}

/// Makes a colony's text fit to post. Invisible characters go first and the cut comes last, so that
/// the redactor sees the text as a reader would, and whole. It would miss a secret that was split.
fn clean(words: &str, redactor: &Redactor) -> String {
    text::shortened(&redactor.redact_str(&text::visible(words)), TEXT_WIDTH)
}

/// The JSON body to post.
fn message(spec: &StoredSpec, record: &Record, news: &News) -> String {
    let redactor = spec.redactor();
    let clean = |words: &str| clean(words, &redactor);
    let question = question::show(&spec.colony(), record, &Viewer::anyone())
        .ok()
        .flatten();
    let detail = match news.event {
        Event::Question => question.as_ref().map(|question| question.text.clone()),
        Event::Failed | Event::Ended => news.failure.map(Error::cause).or(record.reason.clone()),
        _ => record.stage_note.clone(),
    };
    let class = if record.needs_person() {
        "needs-person"
    } else if news.run == Run::IsOver {
        "done"
    } else {
        "progress"
    };

    let link = ServerAddress::last(&spec.folders)
        .map(|server| format!("{}/#/colonies/{}", server.public_origin(), record.id));
    // Chat services act on markup in the field `text`, so it has none of a colony's words.
    let mut headline = format!("skep: colony {} {}", record.id, news.event.words());
    if matches!(news.event, Event::Failed | Event::Ended) && news.failure.is_none() {
        headline += &format!(" ({})", record.status);
    }
    for address in record.pull_request().into_iter().chain(link.as_deref()) {
        headline += &format!(" {address}");
    }

    text::json(&json!({
        "version": VERSION,
        "type": news.event,
        "event": class,
        "text": headline,
        "colony": record.id,
        "person": spec.person,
        "status": record.status,
        "stage": record.stage,
        "repository": record.origin.as_deref().map(clean),
        "pull_request": record.pull_request(),
        "task": clean(&record.task),
        "summary": record.summary,
        "question": question.as_ref().and_then(|question| question.id),
        "detail": detail.as_deref().map(clean),
        "link": link,
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_not_put_together_again_once_it_has_passed_the_redactor() {
        let cleaned = super::clean(
            &format!("gh\u{200b}p_{}", "a1B2c3D4e".repeat(4)),
            &super::Redactor::new(),
        );
        assert!(cleaned.starts_with("[REDACTED:"), "{cleaned}");
    }
}
