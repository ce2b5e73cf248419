//! Turns a failed try into an error that says what to do, and tells whether another try could help.

use serde_json::Value;
use skep_http::Response;
use skep_proxy::Secret;

use super::{Api, Call, now};
use crate::retry::{RateHeaders, Setback};
use crate::{Error, ErrorKind};

/// How much of a forge's own error message is passed on, in characters.
const MAX_MESSAGE: usize = 400;

/// One try of a call that did not succeed.
pub(crate) struct Failure {
    /// What to report if this was the last try.
    pub(crate) error: Error,
    /// `None` if another try would fail in the same way.
    pub(crate) setback: Option<Setback>,
}

impl Failure {
    /// No reply came.
    pub(crate) fn from_transport(cause: skep_http::Error) -> Self {
        let setback = match cause {
            skep_http::Error::Unreachable(..) => Some(Setback::Unsent),
            skep_http::Error::Broken(..) => Some(Setback::Unknown),
            _ => None,
        };
        Self {
            error: cause.into(),
            setback,
        }
    }

    /// The forge replied with a status that is no success.
    pub(crate) fn from_reply(api: &Api, call: &Call, response: Response, token: &Secret) -> Self {
        let status = response.status;
        let headers = RateHeaders {
            retry_after: number_in(&response, "retry-after"),
            remaining: number_in(&response, "x-ratelimit-remaining"),
            reset: number_in(&response, "x-ratelimit-reset"),
        };
        let reply = api.parse(response).unwrap_or_default();
        let forge_message = error_message(&reply, token);
        let setback = Setback::of(status, headers, &forge_message, now());

        let without_query = call.url.split('?').next().unwrap_or_default();
        let mut message = format!("{} {without_query} was answered with {status}", call.method);
        if !forge_message.is_empty() {
            message += &format!(" ({forge_message})");
        }
        if let Some(fix) = fix(status, setback, &api.repository) {
            message += &format!("; {fix}");
        }
        Self {
            error: Error::new(error_kind(status, setback), message).with_status(status),
            setback,
        }
    }
}

fn number_in(response: &Response, header: &str) -> Option<u64> {
    response.header(header)?.trim().parse().ok()
}

fn error_kind(status: u16, setback: Option<Setback>) -> ErrorKind {
    if setback.is_some() {
        return ErrorKind::Unavailable;
    }
    match status {
        300..400 | 401 | 403 | 404 | 410 => ErrorKind::Setup,
        400..500 => ErrorKind::Refused,
        _ => ErrorKind::Unavailable,
    }
}

/// What the operator can do about a failure. There is nothing to add to a forge's plain refusal.
fn fix(status: u16, setback: Option<Setback>, repository: &str) -> Option<String> {
    if let Some(Setback::Limited(pause)) = setback {
        let seconds = pause.as_secs();
        return Some(format!(
            "the rate limit ends in {seconds} s, try again then"
        ));
    }
    let fix = match status {
        300..400 => format!("{repository} has moved, so correct the remote's URL"),
        401 => "the credential is wrong or has expired, so replace it".to_owned(),
        403 => format!("give the credential that permission on {repository}"),
        404 | 410 => format!("check that it exists and that the credential may see {repository}"),
        400..500 if setback.is_none() => return None,
        _ => "try again later".to_owned(),
    };
    Some(fix)
}

/// The messages in a REST or GraphQL error, as one short line that is safe to print.
pub(crate) fn error_message(reply: &Value, token: &Secret) -> String {
    let details = reply["errors"].as_array().into_iter().flatten();
    let messages: Vec<_> = std::iter::once(reply)
        .chain(details)
        .filter_map(text_of)
        .collect();
    let line = messages.join(": ").replace(token.expose(), "[token]");
    line.trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .take(MAX_MESSAGE)
        .collect()
}

fn text_of(part: &Value) -> Option<String> {
    match &part["message"] {
        Value::String(message) => Some(message.clone()),
        // GitLab gives a list, or a list for each field.
        detailed @ (Value::Array(_) | Value::Object(_)) => Some(detailed.to_string()),
        _ => part["error"].as_str().or(part.as_str()).map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_message_is_one_short_line_without_the_token() {
        let reply = serde_json::json!({
            "message": "no\n\u{1b}[2Jhush",
            "errors": [{"message": "x".repeat(999)}],
        });
        let message = error_message(&reply, &Secret::new("hush".into()));
        assert!(message.starts_with("no  [2J[token]: xx"), "{message}");
        assert_eq!(message.len(), MAX_MESSAGE);
    }
}
