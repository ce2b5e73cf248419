//! The paths that the gateway serves.

use http::Uri;
use http::request::Parts;

use crate::{Provider, Wire};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Generate,
    /// Generates, but takes no limit on its output.
    Compact,
    /// Counts tokens, which is free.
    Count,
    /// Lists models.
    List,
}

#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) wire: Wire,
    tail: &'static str,
    pub(crate) work: Work,
}

pub(crate) const ENDPOINTS: [Endpoint; 9] = [
    Endpoint { wire: Wire::Messages, tail: "/messages", work: Work::Generate },
    Endpoint { wire: Wire::Messages, tail: "/messages/count_tokens", work: Work::Count },
    Endpoint { wire: Wire::Chat, tail: "/chat/completions", work: Work::Generate },
    Endpoint { wire: Wire::Responses, tail: "/responses", work: Work::Generate },
    Endpoint { wire: Wire::Responses, tail: "/responses/compact", work: Work::Compact },
    Endpoint { wire: Wire::Responses, tail: "/responses/input_tokens", work: Work::Count },
    Endpoint { wire: Wire::Chat, tail: "/models", work: Work::List },
    Endpoint { wire: Wire::Responses, tail: "/models", work: Work::List },
    Endpoint { wire: Wire::Messages, tail: "/models", work: Work::List },
];

/// The query parameters that go upstream. Others could carry a key of the client's own.
const PARAMETERS: [&str; 6] = ["beta", "api-version", "client_version", "limit", "after_id", "before_id"];

impl Endpoint {
    /// A path must be spelled exactly, below `/v1` or below the provider's own base.
    pub(crate) fn find(provider: &Provider, head: &Parts) -> Option<Self> {
        ENDPOINTS.into_iter().filter(|endpoint| provider.wires.contains(&endpoint.wire)).find(|endpoint| {
            let base = head.uri.path().strip_suffix(endpoint.tail);
            head.method == if endpoint.work == Work::List { "GET" } else { "POST" }
                && base.is_some_and(|base| base == "/v1" || base == provider.url.base(endpoint.wire))
        })
    }

    /// The path and query for the provider. No byte of the path is the client's.
    pub(crate) fn target(&self, provider: &Provider, asked: &Uri) -> String {
        let pairs = asked.query().unwrap_or_default().split('&').filter(|pair| {
            let is_plain = |value: &str| value.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
            pair.split_once('=').is_some_and(|(name, value)| PARAMETERS.contains(&name) && is_plain(value))
        });
        let path = provider.url.base(self.wire) + self.tail;
        pairs.enumerate().fold(path, |target, (at, pair)| target + if at == 0 { "?" } else { "&" } + pair)
    }
}
