//! The paths that the gateway serves.

use http::Uri;
use http::request::Parts;

use crate::record::MAX_NAME;
use crate::{Provider, Wire};

/// What a request to an endpoint has the provider do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// Runs a model for an answer.
    Generate,
    /// Runs a model for a summary of the conversation, and takes no limit on its output.
    Compact,
    /// Counts tokens, which is free.
    Count,
    /// Lists models.
    List,
}

/// One path of one wire.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) wire: Wire,
    /// The path below the provider's base. [`MODEL`] in it stands for a model's name.
    path: &'static str,
    pub(crate) work: Work,
}

/// Gemini's wire names the model in the path, and not in the body.
const MODEL: &str = "{model}";
/// Gemini's wire also asks for a stream by the path.
const STREAMED: &str = "/models/{model}:streamGenerateContent";
/// Without this parameter that stream is one JSON list, which the meter cannot follow.
const AS_EVENTS: &str = "alt=sse";

pub(crate) const ENDPOINTS: [Endpoint; 14] = [
    Endpoint::new(Wire::Messages, "/messages", Work::Generate),
    Endpoint::new(Wire::Messages, "/messages/count_tokens", Work::Count),
    Endpoint::new(Wire::Chat, "/chat/completions", Work::Generate),
    Endpoint::new(Wire::Responses, "/responses", Work::Generate),
    Endpoint::new(Wire::Responses, "/responses/compact", Work::Compact),
    Endpoint::new(Wire::Responses, "/responses/input_tokens", Work::Count),
    Endpoint::new(
        Wire::Gemini,
        "/models/{model}:generateContent",
        Work::Generate,
    ),
    Endpoint::new(Wire::Gemini, STREAMED, Work::Generate),
    Endpoint::new(Wire::Gemini, "/models/{model}:countTokens", Work::Count),
    Endpoint::new(Wire::SystemOne, "/systemone", Work::Generate),
    Endpoint::new(Wire::Chat, "/models", Work::List),
    Endpoint::new(Wire::Responses, "/models", Work::List),
    Endpoint::new(Wire::Messages, "/models", Work::List),
    Endpoint::new(Wire::Gemini, "/models", Work::List),
];

/// The query parameters that go upstream. Others could carry a key of the client's own.
const PASSED_PARAMETERS: [&str; 8] = [
    "beta",
    "api-version",
    "client_version",
    "limit",
    "after_id",
    "before_id",
    "pageSize",
    "pageToken",
];

impl Endpoint {
    const fn new(wire: Wire, path: &'static str, work: Work) -> Self {
        Self { wire, path, work }
    }

    /// The endpoint of `provider` that a request is for. Its path must be spelled exactly, below
    /// `/v1`, its wire's version or the provider's own base.
    pub(crate) fn find(provider: &Provider, head: &Parts) -> Option<Self> {
        ENDPOINTS
            .into_iter()
            .find(|endpoint| endpoint.serves(provider, head))
    }

    fn serves(&self, provider: &Provider, head: &Parts) -> bool {
        if !provider.wires.contains(&self.wire) || head.method != self.method() {
            return false;
        }
        if self.is_streamed() && !parameters(&head.uri).any(|parameter| parameter == AS_EVENTS) {
            return false;
        }
        let model = self.model_in(&head.uri).unwrap_or_default();
        let below_base = self.path.replace(MODEL, model);
        if self.path.contains(MODEL) && !is_model_name(model) {
            return false;
        }
        let Some(base) = head.uri.path().strip_suffix(&below_base) else {
            return false;
        };
        base == "/v1" || base == self.wire.version() || base == provider.url.base(self.wire)
    }

    /// Whether the path itself asks for a stream.
    pub(crate) fn is_streamed(&self) -> bool {
        self.path == STREAMED
    }

    /// The model that the path of `asked` names, if this endpoint has a place for one.
    pub(crate) fn model_in<'a>(&self, asked: &'a Uri) -> Option<&'a str> {
        let (before, after) = self.path.split_once(MODEL)?;
        let (_, model) = asked.path().strip_suffix(after)?.rsplit_once(before)?;
        Some(model)
    }

    fn method(&self) -> &'static str {
        match self.work {
            Work::List => "GET",
            Work::Generate | Work::Compact | Work::Count => "POST",
        }
    }

    /// The path and query for the provider. No byte of the path is the client's, but for a `model`
    /// that has passed the checks.
    pub(crate) fn target(&self, provider: &Provider, model: &str, asked: &Uri) -> String {
        let mut target = provider.url.base(self.wire) + &self.path.replace(MODEL, model);
        let mut separator = '?';
        for parameter in parameters(asked) {
            if is_passed(parameter) || (self.is_streamed() && parameter == AS_EVENTS) {
                target.push(separator);
                target.push_str(parameter);
                separator = '&';
            }
        }
        target
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().unwrap_or_default().split('&')
}

/// Whether `name` can go into a path as it is.
fn is_model_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len()) && is_plain(name)
}

fn is_plain(text: &str) -> bool {
    text.bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

/// Whether a `name=value` of the query is a known parameter with a plain value.
fn is_passed(parameter: &str) -> bool {
    let Some((name, value)) = parameter.split_once('=') else {
        return false;
    };
    PASSED_PARAMETERS.contains(&name) && is_plain(value)
}
