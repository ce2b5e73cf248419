//! The keys whose value is one of a few words.

use std::fmt;

use serde::Serialize;
use skep_gateway::Wire;
use skep_ledger::Permit;
use skep_model::text::variant;

/// The software that a forge runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ForgeKind {
    Github,
    Gitlab,
    Gitea,
    Forgejo,
}

impl fmt::Display for ForgeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        variant(self, f)
    }
}

/// What hidden code points in a colony's work lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screening {
    /// The mode decides.
    Auto,
    /// They are not looked for.
    Off,
    /// They are reported, and the work goes on.
    Warn,
    /// They hold the work until a person releases it.
    Block,
}

/// Parses `forge.HOST.kind`.
pub(super) fn forge_kind(text: &str) -> Result<ForgeKind, String> {
    let choices = [
        ("github", ForgeKind::Github),
        ("gitlab", ForgeKind::Gitlab),
        ("gitea", ForgeKind::Gitea),
        ("forgejo", ForgeKind::Forgejo),
    ];
    one_of(text, &choices)
}

/// Parses `publish.screening`.
pub(super) fn screening(text: &str) -> Result<Screening, String> {
    let choices = [
        ("auto", Screening::Auto),
        ("off", Screening::Off),
        ("warn", Screening::Warn),
        ("block", Screening::Block),
    ];
    one_of(text, &choices)
}

/// Parses an item of `publish.approve`.
pub(super) fn effect(text: &str) -> Result<Permit, String> {
    let choices = [
        ("commit", Permit::Commit),
        ("push", Permit::Push),
        ("pull-request", Permit::PullRequest),
        ("merge", Permit::Merge),
    ];
    one_of(text, &choices)
}

/// The APIs that one item of `provider.NAME.wire` stands for.
pub(super) fn wires(text: &str) -> Result<&'static [Wire], String> {
    match &*text.trim().to_ascii_lowercase() {
        "anthropic" => Ok(&[Wire::Messages]),
        "openai" => Ok(&[Wire::Chat, Wire::Responses]),
        "openai-chat" => Ok(&[Wire::Chat]),
        "openai-responses" => Ok(&[Wire::Responses]),
        "gemini" => Ok(&[Wire::Gemini]),
        "typesafe" => Ok(&[Wire::SystemOne]),
        _ => Err(format!(
            "{text:?} is not a wire; they are anthropic, gemini, openai, openai-chat, openai-responses and typesafe"
        )),
    }
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    for (word, choice) in choices {
        if word.eq_ignore_ascii_case(text) {
            return Ok(*choice);
        }
    }
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    Err(format!("{text:?} is not one of {}", words.join(", ")))
}
