//! Finds the providers' keys, and gives the guest a token in their place.

use std::ffi::OsString;

use skep_gateway::{Key, Token, Wire};
use skep_secrets::{Secret, Source, Store};

use super::login::{self, ANTHROPIC_KEY, CLAUDE_TOKEN, OPENAI_KEY};
use super::settings::{Offer, Settings};
use crate::egress::about_secret;
use crate::error::{Context, Error, Result};
use crate::folders::Folders;

/// A provider's real key.
pub(super) struct Found {
    pub(super) provider: String,
    /// The name of the secret.
    pub(super) name: String,
    pub(super) value: Secret,
}

impl Found {
    pub(super) fn key(&self) -> Result<Key> {
        login::key(&self.name, &self.value)
    }
}

/// The keys of a colony's providers.
pub(crate) struct Keys(pub(super) Vec<Found>);

impl Keys {
    pub(crate) fn fetch(settings: &Settings, folders: &Folders) -> Result<Self> {
        let store = Store::open(&folders.config);
        let needing = settings.given_offers().filter(|offer| !offer.secret_names().is_empty());
        needing.map(|offer| find(offer, &store)).collect::<Result<_>>().map(Self)
    }

    /// Each with the name of its secret.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.0.iter().map(|key| (&*key.name, &key.value))
    }

    pub(super) fn of(&self, provider: &str) -> Option<&Found> {
        self.0.iter().find(|key| key.provider == provider)
    }
}

/// What was stored comes before any variable, as it was stored for skep.
fn find(offer: &Offer, store: &Store) -> Result<Found> {
    let (provider, names) = (&offer.provider.name, offer.secret_names());
    let stored = names.iter().map(|name| (name, store.get(name)));
    let exported = names.iter().filter(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    let exported = exported.map(|name| (name, Source::Env(None).token(name, store).map(Some)));
    let Some((name, value)) = stored.chain(exported).find_map(|(name, value)| Some((name, value.transpose()?))) else {
        return Err(Error::usage(format_args!("the provider {provider} has no key; {}", offer.key_hint())));
    };
    let value = value.map_err(|cause| about_secret(name, cause))?;
    login::key(name, &value)?;
    login::check_fresh(&value)?;
    Ok(Found { provider: provider.clone(), name: name.to_string(), value })
}

/// Draws the colony's token, and sets the variables with which the providers' own clients find the gateway.
pub(super) fn issue_token(
    settings: &Settings,
    keys: &Keys,
    environment: &mut Vec<(String, OsString)>,
) -> Result<Token> {
    let anthropic = settings.speaks(Wire::Messages);
    let openai = settings.speaks(Wire::Responses).or(settings.speaks(Wire::Chat));
    let key = anthropic.and_then(|name| keys.of(name));
    let is_subscription = key.is_some_and(|key| login::is_claude_subscription(&key.name, &key.value));
    // Claude Code tells a subscription from a key by its variable and by its prefix.
    let prefix = match anthropic {
        Some(_) if is_subscription => "sk-ant-oat01-",
        Some(_) => "sk-ant-api03-",
        None => "sk-",
    };
    let token = Token::new(prefix).cannot("draw the gateway's token")?;
    let mut set = |name: &str, value: &str| {
        environment.retain(|(other, _)| other != name);
        environment.push((name.to_owned(), value.into()));
    };
    // Clients find a built-in provider at its usual host.
    let own_host =
        |name: &str, usual: &str| Some(settings.offer(name).filter(|_| name != usual)?.provider.gateway_host());
    if !settings.given.is_empty() {
        set("SKEP_GATEWAY_TOKEN", token.expose());
    }
    if let Some(name) = anthropic {
        set(if is_subscription { CLAUDE_TOKEN } else { ANTHROPIC_KEY }, token.expose());
        if let Some(host) = own_host(name, "anthropic") {
            set("ANTHROPIC_BASE_URL", &format!("https://{host}"));
        }
    }
    if let Some(name) = openai {
        set(OPENAI_KEY, token.expose());
        set("CODEX_API_KEY", token.expose());
        if let Some(host) = own_host(name, "openai") {
            set("OPENAI_BASE_URL", &format!("https://{host}/v1"));
        }
    }
    Ok(token)
}
