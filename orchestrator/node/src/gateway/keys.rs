//! Finds the providers' keys, and gives the guest a token in their place.

use std::ffi::OsString;

use skep_gateway::{Key, Token, Wire};
use skep_model::gateway::{
    ANTHROPIC_KEY, CLAUDE_TOKEN, ConfiguredProvider, GEMINI_KEY, GatewayPolicy, OPENAI_KEY,
};
use skep_model::{Context, Error, Folders, Result};
use skep_secrets::{Secret, Source, Store};

use super::login;
use crate::egress::about_secret;

/// A provider's real key.
pub(super) struct ProviderKey {
    pub(super) provider: String,
    /// The name of the secret that it came from.
    pub(super) name: String,
    pub(super) value: Secret,
}

impl ProviderKey {
    /// The key in the form in which the gateway sends it.
    pub(super) fn for_gateway(&self) -> Result<Key> {
        login::key(&self.name, &self.value)
    }
}

/// The keys of a colony's providers.
pub struct Keys(pub(super) Vec<ProviderKey>);

impl Keys {
    /// Finds the key of each of the colony's providers that needs one. Fails if one is missing,
    /// malformed or expired.
    pub fn fetch(policy: &GatewayPolicy, folders: &Folders) -> Result<Self> {
        let store = skep_store::vault::secrets(folders);
        let mut keys = Vec::new();
        for offer in policy.given_offers() {
            if !offer.secret_names().is_empty() {
                keys.push(find_key(offer, &store)?);
            }
        }
        Ok(Self(keys))
    }

    /// Each key's value, with the name of its secret.
    pub fn named(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.0.iter().map(|key| (&*key.name, &key.value))
    }

    /// Whether the key of `provider` is a ChatGPT login.
    pub fn is_chatgpt_login(&self, provider: &str) -> bool {
        self.of(provider)
            .is_some_and(|key| login::is_chatgpt_token(&key.value))
    }

    pub(super) fn of(&self, provider: &str) -> Option<&ProviderKey> {
        self.0.iter().find(|key| key.provider == provider)
    }
}

fn find_key(offer: &ConfiguredProvider, store: &Store) -> Result<ProviderKey> {
    let provider = &offer.provider.name;
    let Some((name, value)) = first_secret(&offer.secret_names(), store)? else {
        return Err(Error::usage(format_args!(
            "the provider {provider} has no key; {}",
            offer.key_hint()
        )));
    };

    // The broker builds the key that it sends. This only checks that it will be able to.
    login::key(name, &value)?;
    login::check_fresh(&value)?;
    Ok(ProviderKey {
        provider: provider.clone(),
        name: name.to_owned(),
        value,
    })
}

/// The first of `names` that has a value, with that value. Every stored secret comes before any
/// environment variable, since it was stored for skep in particular.
fn first_secret<'a>(names: &[&'a str], store: &Store) -> Result<Option<(&'a str, Secret)>> {
    for &name in names {
        let stored = store.get(name).map_err(|cause| about_secret(name, cause))?;
        if let Some(value) = stored {
            return Ok(Some((name, value)));
        }
    }
    for &name in names {
        let is_exported = std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if is_exported {
            let value = Source::Env(None)
                .token(name, store)
                .map_err(|cause| about_secret(name, cause))?;
            return Ok(Some((name, value)));
        }
    }
    Ok(None)
}

/// What a gateway works with: the token that its colony shows, and the keys that go in its place.
pub struct Passes {
    /// The guest knows it.
    pub token: Token,
    /// The guest never does.
    pub keys: Keys,
}

impl Passes {
    /// Draws a token, and adds the gateway's variables to the guest's `environment`.
    pub(crate) fn issue(
        policy: &GatewayPolicy,
        keys: Keys,
        environment: &mut Vec<(String, OsString)>,
    ) -> Result<Self> {
        let token = issue_token(policy, &keys, environment)?;
        Ok(Self { token, keys })
    }
}

/// Draws the colony's token, and sets the variables with which the providers' own clients find the
/// gateway.
fn issue_token(
    policy: &GatewayPolicy,
    keys: &Keys,
    environment: &mut Vec<(String, OsString)>,
) -> Result<Token> {
    let anthropic = policy.speaks(Wire::Messages);
    let openai = policy.speaks(Wire::Responses).or(policy.speaks(Wire::Chat));

    // Claude Code tells a subscription from an API key by its variable and by its prefix.
    let is_subscription = anthropic
        .and_then(|name| keys.of(name))
        .is_some_and(|key| login::is_claude_subscription(&key.name, &key.value));
    let prefix = match anthropic {
        Some(_) if is_subscription => "sk-ant-oat01-",
        Some(_) => "sk-ant-api03-",
        None => "sk-",
    };
    let token = Token::new(prefix).cannot("draw the gateway's token")?;

    if !policy.given.is_empty() {
        set_variable(environment, "SKEP_GATEWAY_TOKEN", token.expose());
    }
    if let Some(name) = anthropic {
        let variable = if is_subscription {
            CLAUDE_TOKEN
        } else {
            ANTHROPIC_KEY
        };
        set_variable(environment, variable, token.expose());
        if let Some(host) = custom_host(policy, name, "anthropic") {
            set_variable(
                environment,
                "ANTHROPIC_BASE_URL",
                &format!("https://{host}"),
            );
        }
    }
    if let Some(name) = openai {
        set_variable(environment, OPENAI_KEY, token.expose());
        set_variable(environment, "CODEX_API_KEY", token.expose());
        if let Some(host) = custom_host(policy, name, "openai") {
            set_variable(
                environment,
                "OPENAI_BASE_URL",
                &format!("https://{host}/v1"),
            );
        }
    }
    if let Some(name) = policy.speaks(Wire::Gemini) {
        set_variable(environment, GEMINI_KEY, token.expose());
        if let Some(host) = custom_host(policy, name, "google") {
            set_variable(
                environment,
                "GOOGLE_GEMINI_BASE_URL",
                &format!("https://{host}"),
            );
        }
    }
    Ok(token)
}

fn set_variable(environment: &mut Vec<(String, OsString)>, name: &str, value: &str) {
    environment.retain(|(other, _)| other != name);
    environment.push((name.to_owned(), value.into()));
}

/// The host that a client must be told, to reach `provider`. There is none if that is the
/// `built_in` provider, which the client finds at its usual host.
fn custom_host(policy: &GatewayPolicy, provider: &str, built_in: &str) -> Option<String> {
    if provider == built_in {
        return None;
    }
    Some(policy.offer(provider)?.provider.gateway_host())
}
