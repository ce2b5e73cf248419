//! What GitHub does in its own way.

mod checks;
mod graphql;
mod rules;

use serde_json::json;

pub(crate) use self::checks::checks;
use self::graphql::Queue;
pub(crate) use self::graphql::mark_ready;
pub(crate) use self::rules::required_checks;
use crate::api::Api;
use crate::{Actions, Error, Merge, Mergeable, Pull, Result};

pub(crate) const ACTIONS: Actions = Actions {
    folders: &[".github/workflows"],
    ready_activity: "ready_for_review",
};

/// Reads a pull request's `mergeable_state`.
pub(crate) fn mergeable(state: Option<&str>) -> Mergeable {
    match state {
        None | Some("unknown") => Mergeable::Unknown,
        Some("clean" | "has_hooks") => Mergeable::Clean,
        Some("dirty") => Mergeable::No("it conflicts with its base".into()),
        Some("behind") => Mergeable::No("it is behind its base".into()),
        Some("blocked") => Mergeable::No("the base's protection blocks it".into()),
        Some("unstable") => Mergeable::No("a check has not passed".into()),
        Some("draft") => Mergeable::No("it is a draft".into()),
        Some(other) => Mergeable::No(format!("GitHub calls it {other:?}")),
    }
}

/// Merges `pull` at its present head, or puts it in the merge queue of its base.
pub(crate) fn merge(api: &Api, pull: &Pull, title: &str, body: &str) -> Result<Merge> {
    match graphql::queue(api, pull)? {
        Queue::None => {}
        Queue::Inside => return Ok(Merge::Queued),
        Queue::Outside => {
            graphql::enqueue(api, pull)?;
            return Ok(Merge::Queued);
        }
    }
    let Some(method) = rules::merge_method(api, &pull.base)? else {
        return Err(Error::no_merge_method(pull));
    };
    let request = json!({
        "merge_method": method,
        "sha": pull.head,
        "commit_title": title,
        "commit_message": body,
    });
    api.write("PUT", &format!("/pulls/{}/merge", pull.number), &request)?;
    Ok(Merge::Done)
}

pub(crate) fn is_queued(api: &Api, pull: &Pull) -> Result<bool> {
    Ok(graphql::queue(api, pull)? == Queue::Inside)
}
