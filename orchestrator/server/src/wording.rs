//! Words each [`Fix`] for a caller of the API, or a person in the cockpit.

use skep_model::gateway::neutral_refusal;
use skep_model::{Fix, LogEvent, Message};
use skep_proxy::{Event, Failure, Refusal};

/// A message or an error, as a reply is to give it.
pub(super) fn of(message: impl Into<Message>) -> String {
    message.into().worded(word_fix)
}

/// An event of a colony's log, as a reply is to give it.
pub(super) fn of_event(event: &LogEvent) -> String {
    let text = event.to_string();
    match event {
        LogEvent::Network(Event::Refused { refusal, .. }) => {
            text.replace(&refusal.to_string(), &of_refusal(refusal))
        }
        LogEvent::Network(Event::Failed {
            failure: failure @ Failure::Certificate(cause),
            ..
        }) => {
            let worded = format!(
                "its certificate is invalid ({cause}), so nothing was sent; to trust a private CA, add it to `network.upstream-ca`"
            );
            text.replace(&failure.to_string(), &worded)
        }
        _ => text,
    }
}

/// Why the proxy refused something. Its own words name flags, and these name keys of the config.
pub(super) fn of_refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::NotAllowed { allow } => {
            format!("no rule allows it; to allow it, add {allow:?} to `network.allow`")
        }
        Refusal::Denied { deny } => format!("it is denied by the rule {deny:?}"),
        Refusal::Private { allow } => {
            format!("its address is private; to allow it, add {allow:?} to `network.allow`")
        }
        Refusal::OutOfScope { secret } => format!(
            "the secret {secret} is not bound to this method and path; to allow it, widen it in `network.secrets`"
        ),
        Refusal::NeedsTunnel { detail, allow } => {
            format!("{detail}; to pass its TLS on unread, add {allow:?} to `network.allow`")
        }
        Refusal::Service { detail, .. } => neutral_refusal(detail),
        other => other.to_string(),
    }
}

/// A fix by itself. A field of the API is in backticks, and a button of the cockpit in quotes.
pub(super) fn word_fix(fix: &Fix) -> String {
    let words = match fix {
        Fix::ListColonies => "/api/colonies lists them",
        Fix::Allow(_) => "see its Network tab",
        Fix::ReviewNotes => "see the cockpit's Memory page",
        Fix::ListNotes => "/api/memory lists them",
        Fix::TakeUnclean(_) => "read its changes, then set `unclean`",
        Fix::TakeChanges(_) => r#"its Changes tab shows them, and "Publish" takes them"#,
        Fix::Discard(_) => "removing it with `force` drops all of that",
        Fix::Publish(_) => r#"press "Publish again""#,
        Fix::PublishFirst(_) => r#""Publish" comes first"#,
        Fix::OpenPullRequest(_) => r#"on a forge, "Publish" opens one"#,
        Fix::PublishChanged(_) => r#""Publish again" takes it through the gates as it is now"#,
        Fix::ApplyDenied(_) => {
            r#"The work is kept. "Publish without them" sends the rest, and the Changes tab has a patch of each denied file for you to apply. An operator can lift the denial with `files.undeny`"#
        }
        Fix::ApplyLeftOut(_) => "The Changes tab has a patch of each for you to apply",
        Fix::ChooseTarget(_) => "an operator chooses that once, here or with `skep target`",
        Fix::RenameBranch(_) => "publish it under another branch name",
        Fix::Update(_) => r#""Update from base" moves the work there"#,
        Fix::LeaveStack(_) => r#"reopen that, or go on without it with "Update from base""#,
        Fix::EndPullRequest(_) => {
            r#"merge or close its pull request on the forge, and "Publish again" opens a new one"#
        }
        Fix::LookAtForge(_) => {
            r#"put that right on the forge and press "Merge", or merge or close it there"#
        }
        Fix::CopyOut(_) => "its Changes or Files tab has them to download",
        Fix::PassChecks(_) => {
            r#"The work is kept: have the colony fix that, or press "Publish again""#
        }
        Fix::Approve(_) => r#"press "Review and approve""#,
        Fix::ApproveWorkflows(_) => {
            r#""Review and approve" allows this push, or accepts these workflows until they change"#
        }
        Fix::RemoveOrRelease(_) => {
            r#"The work is kept: have the colony take that out, or release it with "Review and approve""#
        }
        Fix::RequestAgain => r#""Review and approve" makes a new one"#,
        Fix::FixCi(_) => r#"see "Fix failed checks""#,
        Fix::MergeWithoutCi(_) => {
            r#"if no CI will run, press "Merge without CI", or set `without_ci`"#
        }
        Fix::MergeNow(_) => r#""Merge" tries now, and says why"#,
        other => other.words(),
    };
    words.to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_names_a_key_of_the_config_and_no_flag() {
        let event = json!({ "event": "refused", "reason": "not-allowed", "allow": "example.com" });
        let text = of_event(&LogEvent::Network(serde_json::from_value(event).unwrap()));
        assert!(
            text.ends_with(r#"to allow it, add "example.com" to `network.allow`"#),
            "{text}"
        );
    }

    /// One fix of each variant. The names come from serde, which lists them all when it meets an
    /// unknown one, so a new variant cannot be left out.
    fn every_fix() -> Vec<Fix> {
        let refusal = serde_json::from_value::<Fix>(json!("?"))
            .unwrap_err()
            .to_string();
        let (_, names) = refusal.split_once("expected one of ").unwrap();
        names
            .split(", ")
            .map(|name| example(name.trim_matches('`')))
            .collect()
    }

    fn example(name: &str) -> Fix {
        let shapes = [
            json!(name),
            json!({ name: "c0" }),
            json!({ name: 80 }),
            json!({ name: { "id": "c0", "must_enrol": true } }),
            json!({ name: { "id": "c0", "rule": "a.test", "has_repository": true } }),
            json!({ name: { "id": "c0", "paths": [] } }),
            json!({ name: { "fork": "a.test/b/c", "parent": "a.test/d/c" } }),
        ];
        let fix = shapes
            .into_iter()
            .find_map(|shape| serde_json::from_value(shape).ok());
        fix.unwrap_or_else(|| panic!("add the shape of {name}"))
    }

    #[test]
    fn no_fix_names_a_flag_outside_the_command_line() {
        for fix in every_fix() {
            for words in [fix.to_string(), word_fix(&fix)] {
                let has_flag = words.split([' ', '`']).any(|word| word.starts_with('-'));
                assert!(!has_flag, "{fix:?}: {words}");
            }
        }
    }
}
