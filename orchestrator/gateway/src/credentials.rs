//! The client's token, the provider's key, and the headers that go upstream with it.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use ring::rand::{SecureRandom, SystemRandom};
use skep_proxy::{Credential, Secret};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::Wire;

/// Anthropic takes a subscription's token only from a request that names this beta.
const SUBSCRIPTION_BETA: &str = "oauth-2025-04-20";

/// The headers that go upstream; a last `-` takes all that start so. Others could pick an account or another target.
const PASSED: &str = "accept user-agent anthropic-version anthropic-beta anthropic-dangerous-direct-browser-access \
    openai-beta originator version session-id session_id thread-id x-app x-client-request-id x-stainless- \
    x-claude-code- x-codex- x-openai-internal-codex- x-openai-subagent";

/// What a client shows to the gateway. It opens nothing else.
#[derive(Clone, Debug)]
pub struct Token(Secret);

impl Token {
    /// `prefix`, a mark that tells it from a leak, and 256 random bits.
    pub fn new(prefix: &str) -> Result<Self, String> {
        let mut random = [0; 32];
        SystemRandom::new().fill(&mut random).map_err(|_| "the system gives no random bytes")?;
        Ok(Secret::new(random.iter().fold(format!("{prefix}SKEP"), |text, byte| format!("{text}{byte:02x}"))).into())
    }

    /// Its text.
    pub fn expose(&self) -> &str {
        self.0.expose()
    }

    pub(crate) fn is_in(&self, headers: &HeaderMap) -> bool {
        let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then_some(token.trim_ascii())
        });
        let mut shown = bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
        shown.any(|shown| shown.ct_eq(self.expose().as_bytes()).into())
    }
}

impl From<Secret> for Token {
    fn from(text: Secret) -> Self {
        Self(text)
    }
}

/// What the gateway shows to a provider.
#[derive(Clone, Debug)]
pub struct Key {
    pub(crate) secret: Secret,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Api,
    Claude,
    /// With the headers that name the account.
    ChatGpt(HeaderMap),
}

impl Key {
    /// An API key.
    pub fn api(secret: Secret) -> Result<Self, skep_proxy::Error> {
        Credential::token(secret.clone()).map(|_| Self { secret, kind: Kind::Api })
    }

    /// The token of a Claude subscription.
    pub fn subscription(secret: Secret) -> Result<Self, skep_proxy::Error> {
        Ok(Self { kind: Kind::Claude, ..Self::api(secret)? })
    }

    /// The access token of a ChatGPT login. With it a provider takes only the Responses wire, and the built-in
    /// `openai` is reached at ChatGPT's own URL unless it was given another.
    pub fn chatgpt(secret: Secret, account: &str, is_fedramp: bool) -> Result<Self, skep_proxy::Error> {
        let mut headers = HeaderMap::new();
        // Without a readable account the provider refuses the token, as it should.
        if let Ok(account) = account.parse() {
            headers.insert("chatgpt-account-id", account);
        }
        if is_fedramp {
            headers.insert("x-openai-fedramp", HeaderValue::from_static("true"));
        }
        Ok(Self { kind: Kind::ChatGpt(headers), ..Self::api(secret)? })
    }

    pub(crate) fn is_chatgpt(&self) -> bool {
        matches!(self.kind, Kind::ChatGpt(_))
    }
}

/// The headers for the provider: those of the client's that are known to be harmless, and the key.
pub(crate) fn upstream_headers(client: &HeaderMap, wire: Wire, key: Option<&Key>) -> HeaderMap {
    let passes =
        |name: &str| PASSED.split(' ').any(|known| known == name || known.ends_with('-') && name.starts_with(known));
    let mut headers: HeaderMap = client
        .iter()
        .filter(|(name, _)| passes(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let Some(key) = key else { return headers };
    let (name, label) =
        if wire == Wire::Messages && key.kind == Kind::Api { ("x-api-key", "") } else { ("authorization", "Bearer ") };
    let text = Zeroizing::new([label, key.secret.expose()].concat().into_bytes());
    // A key has no control character, so this always holds.
    if let Ok(mut value) = HeaderValue::from_maybe_shared(Bytes::from_owner(text)) {
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    if let Kind::ChatGpt(account) = &key.kind {
        headers.extend(account.clone());
    }
    if key.kind == Kind::Claude {
        let named = client.get_all("anthropic-beta").iter().filter_map(|value| value.to_str().ok());
        let mut betas: Vec<_> = named.flat_map(|list| list.split(',')).map(str::trim).collect();
        betas.extend((!betas.contains(&SUBSCRIPTION_BETA)).then_some(SUBSCRIPTION_BETA));
        if let Ok(value) = betas.join(",").try_into() {
            headers.insert("anthropic-beta", value);
        }
    }
    headers
}
