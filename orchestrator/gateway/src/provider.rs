//! A provider as the operator configured it. It holds no secret.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_proxy::{Host, Origin, Scheme};

use crate::Price;
use crate::capacity::Capacity;

/// A request format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Wire {
    /// Anthropic's Messages API.
    #[serde(rename = "anthropic")]
    Messages,
    /// OpenAI's Chat Completions API.
    #[serde(rename = "openai-chat")]
    Chat,
    /// OpenAI's Responses API.
    #[serde(rename = "openai-responses")]
    Responses,
    /// Google's Gemini API.
    #[serde(rename = "gemini")]
    Gemini,
    /// TypeSafe's System One API, whose models pick among given answers and write no text.
    #[serde(rename = "typesafe")]
    SystemOne,
}

impl Wire {
    /// The start of the paths that its clients use.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Gemini => "/v1beta",
            Self::Messages | Self::Chat | Self::Responses | Self::SystemOne => "/v1",
        }
    }
}

/// A provider's base URL, as its own documentation gives it to clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub(crate) origin: Origin,
    path: String,
}

impl Address {
    /// Whether nobody on the way can read a request: it goes by TLS, or to this machine.
    pub fn is_confidential(&self) -> bool {
        self.origin.scheme == Scheme::Https || is_loopback(&self.origin.host)
    }

    /// What comes before `/messages` or `/responses`. By custom, a base URL for Anthropic's or
    /// Gemini's wire lacks the version.
    pub(crate) fn base(&self, wire: Wire) -> String {
        let path = &self.path;
        let has_version = match wire {
            Wire::Messages | Wire::SystemOne => path.ends_with("/v1"),
            Wire::Gemini => path.ends_with("/v1") || path.ends_with("/v1beta"),
            Wire::Chat | Wire::Responses => !path.is_empty(),
        };
        if has_version {
            path.clone()
        } else {
            format!("{path}{}", wire.version())
        }
    }
}

fn is_loopback(host: &Host) -> bool {
    host.name() == Some("localhost") || host.address().is_some_and(|address| address.is_loopback())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The message does not repeat the text, since a URL may hold a key.
        let invalid = || {
            "write a URL such as http://127.0.0.1:8080/v1, with no user, password or query"
                .to_owned()
        };
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(invalid)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let origin: Origin = format!("{scheme}://{authority}")
            .parse()
            .map_err(|_| invalid())?;
        let is_plain = path
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte));
        if origin.scheme == Scheme::Tcp || !is_plain {
            return Err(invalid());
        }
        Ok(Self {
            origin,
            path: path.trim_end_matches('/').to_owned(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path)
    }
}

/// Where a provider is, and what may be asked of it. A pattern ignores letter case, and `*` in it
/// is any run of characters; of several that match, the one with the most other characters counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provider {
    /// One DNS label.
    pub name: String,
    /// The formats that it takes.
    pub wires: Vec<Wire>,
    /// Where requests go.
    pub url: Address,
    /// Patterns for the models that may be asked for, beside the aliases. If there is none, any
    /// may.
    pub models: Vec<String>,
    /// Patterns for models, each with the model that is sent in its place.
    pub aliases: BTreeMap<String, String>,
    /// The provider-side tools that may be used, such as `web_search`.
    pub tools: Vec<String>,
    /// Patterns for models with their prices, which come before the built-in ones.
    pub prices: BTreeMap<String, Price>,
    /// How long the provider may be silent.
    pub timeout: Duration,
    /// The most tokens that any of its models holds at once. It comes before the built-in figures.
    #[serde(default)]
    pub context_window: Option<u32>,
}

/// A provider that needs no configuration.
struct BuiltIn {
    name: &'static str,
    host: &'static str,
    wires: &'static [Wire],
}

const BUILT_IN: [BuiltIn; 3] = [
    BuiltIn {
        name: "anthropic",
        host: "api.anthropic.com",
        wires: &[Wire::Messages],
    },
    BuiltIn {
        name: "openai",
        host: "api.openai.com",
        wires: &[Wire::Chat, Wire::Responses],
    },
    BuiltIn {
        name: "google",
        host: "generativelanguage.googleapis.com",
        wires: &[Wire::Gemini],
    },
];

/// Where Codex sends the requests of a ChatGPT login.
const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";

impl Provider {
    /// The names that [`Self::built_in`] knows.
    pub const BUILT_IN: [&str; 3] = [BUILT_IN[0].name, BUILT_IN[1].name, BUILT_IN[2].name];

    /// A provider of any model, with no provider-side tool. It may be silent for ten minutes, as
    /// the SDKs allow.
    pub fn new(name: &str, wires: &[Wire], url: Address) -> Self {
        Self {
            name: name.to_owned(),
            wires: wires.to_vec(),
            url,
            models: Vec::new(),
            aliases: BTreeMap::new(),
            tools: Vec::new(),
            prices: BTreeMap::new(),
            timeout: Duration::from_secs(600),
            context_window: None,
        }
    }

    /// One of [`Self::BUILT_IN`]. Clients find it at its usual host, whatever its `url` is changed
    /// to.
    pub fn built_in(name: &str) -> Option<Self> {
        let known = BUILT_IN.iter().find(|known| known.name == name)?;
        let url = format!("https://{}", known.host).parse().ok()?;
        Some(Self::new(name, known.wires, url))
    }

    /// A name under which clients of the gateway find this provider. No DNS server knows it.
    pub fn gateway_host(&self) -> String {
        format!("{}.skep.internal", self.name)
    }

    /// Whether a budget in money can pay for a request that names `model`.
    pub fn has_price(&self, model: &str) -> bool {
        let sent = self.model_for(model).unwrap_or(model);
        self.price_of(sent).is_some()
    }

    /// Whether the provider-side `tool` may be used.
    pub fn allows_tool(&self, tool: &str) -> bool {
        self.tools
            .iter()
            .any(|name| name.replace('-', "_").eq_ignore_ascii_case(tool))
    }

    /// Adapts the provider to the token of a ChatGPT login, which OpenAI's API does not take.
    pub(crate) fn use_chatgpt(&mut self) {
        self.wires.retain(|wire| *wire == Wire::Responses);
        if Self::built_in("openai").is_some_and(|usual| usual.url == self.url) {
            self.url = CHATGPT_URL.parse().expect("it is a URL");
        }
    }

    /// Whether a client that connects to `origin` means this provider. It may use the provider's
    /// URL, its [`Self::gateway_host`], or the usual host of a built-in provider.
    pub fn is_at(&self, origin: &Origin) -> bool {
        let own = &self.url.origin;
        let same_host =
            own.host == origin.host || (is_loopback(&own.host) && is_loopback(&origin.host));
        if same_host && own.port == origin.port {
            return true;
        }

        let Some(host) = origin.host.name() else {
            return false;
        };
        let is_gateway_host = host.strip_suffix(".skep.internal") == Some(&self.name);
        is_gateway_host
            || BUILT_IN
                .iter()
                .any(|known| known.name == self.name && known.host == host)
    }

    /// The model to send for the one that was asked for, if that is allowed.
    pub(crate) fn model_for<'a>(&'a self, requested: &'a str) -> Option<&'a str> {
        if let Some(alias) = best_match(&self.aliases, requested) {
            return Some(alias);
        }
        let is_listed = self.models.is_empty()
            || self
                .models
                .iter()
                .any(|pattern| skep_glob::matches(pattern, requested));
        is_listed.then_some(requested)
    }

    /// How much `model` can read and write. A configured context window overrides the published
    /// input, and caps the published output.
    pub(crate) fn capacity_of(&self, model: &str) -> Option<Capacity> {
        let published = Capacity::published(&self.name, model);
        let Some(window) = self.context_window.map(u64::from) else {
            return published;
        };
        let output = match published {
            Some(published) => published.output.min(window),
            None => window,
        };
        Some(Capacity {
            input: window,
            output,
        })
    }

    /// The configured price of `model`, or else the published one.
    pub(crate) fn price_of(&self, model: &str) -> Option<Price> {
        best_match(&self.prices, model)
            .copied()
            .or_else(|| Price::published(&self.name, model))
    }
}

/// The value of the most specific pattern that matches `model`: the one with the most literal
/// characters, and among equals one without a `*`.
fn best_match<'a, T>(patterns: &'a BTreeMap<String, T>, model: &str) -> Option<&'a T> {
    patterns
        .iter()
        .filter(|(pattern, _)| skep_glob::matches(pattern, model))
        .max_by_key(|(pattern, _)| (pattern.replace('*', "").len(), !pattern.contains('*')))
        .map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_is_read_as_its_provider_writes_it() {
        let cases = [
            ("HTTP://127.0.0.1:8080/", Wire::Chat, "/v1"),
            ("https://a.example/v1/\n", Wire::Messages, "/v1"),
            (
                "https://a.example/anthropic",
                Wire::Messages,
                "/anthropic/v1",
            ),
            (
                "https://a.example/v1beta/openai/",
                Wire::Chat,
                "/v1beta/openai",
            ),
        ];
        for (url, wire, base) in cases {
            assert_eq!(url.parse::<Address>().unwrap().base(wire), base, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in [
            "",
            "a.example",
            "tcp://a.example:1",
            "https://u:hunter2@a.example",
            "https://a.example/?k=hunter2",
        ] {
            assert!(
                !url.parse::<Address>().unwrap_err().contains("hunter2"),
                "{url}"
            );
        }
    }

    #[test]
    fn a_chatgpt_login_goes_to_chatgpt_and_clients_keep_the_usual_host() {
        let mut provider = Provider::built_in("openai").unwrap();
        provider.use_chatgpt();
        assert_eq!(provider.url.origin.host.name(), Some("chatgpt.com"));
        assert_eq!(provider.url.base(Wire::Responses), "/backend-api/codex");
        assert!(provider.is_at(&"https://api.openai.com".parse().unwrap()));
    }

    #[test]
    fn the_closest_alias_wins_and_other_models_must_be_listed() {
        let mut provider = Provider::built_in("openai").unwrap();
        provider.models = vec!["gpt-*-mini".into()];
        provider.aliases = [("claude-*", "big"), ("claude-haiku*", "small")]
            .map(|(a, b)| (a.into(), b.into()))
            .into();
        let cases = [
            ("claude-opus", Some("big")),
            ("Claude-Haiku-4", Some("small")),
            ("GPT-5-mini", Some("GPT-5-mini")),
            ("gpt-5", None),
            ("gpt-mini", None),
            ("big", None),
        ];
        for (requested, sent) in cases {
            assert_eq!(provider.model_for(requested), sent, "{requested}");
        }
    }
}
