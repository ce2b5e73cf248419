//! Finds the providers' keys, and gives the guest a token in their place.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use skep_gateway::{Key, Provider, Token, Wire};
use skep_secrets::{Secret, Source, Store};

use super::login::{self, ANTHROPIC};
use super::settings::Settings;
use crate::error::{Context, Error, Result};
use crate::folders::Folders;

/// A provider's real key.
#[derive(Clone)]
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

/// The keys of the colony's providers. What was stored comes before any variable, as it was stored for skep.
pub(super) fn fetch(settings: &Settings, folders: &Folders) -> Result<Vec<Found>> {
    let (store, mut keys) = (Store::open(&folders.config), Vec::new());
    for offer in settings.given_offers().filter(|offer| !offer.secret_names().is_empty()) {
        let (provider, names) = (&offer.provider.name, offer.secret_names());
        let stored = names.iter().map(|name| (name, store.get(name)));
        let exported = names.iter().filter(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
        let exported = exported.map(|name| (name, Source::Env(None).token(name, &store).map(Some)));
        let Some((name, value)) = stored.chain(exported).find_map(|(name, value)| Some((name, value.transpose()?)))
        else {
            return Err(Error::usage(format_args!("the provider {provider} has no key; {}", offer.key_hint())));
        };
        let value =
            value.map_err(Error::from).map_err(|e| Error::new(e.fault, format_args!("the secret {name}: {e}")))?;
        let found = Found { provider: provider.clone(), name: name.to_string(), value };
        found.key()?;
        keys.push(found);
    }
    Ok(keys)
}

/// Refuses a real key in the command line or among the variables.
pub(super) fn check_absent(keys: &[Found], command: &[OsString], environment: &[(String, OsString)]) -> Result<()> {
    let places = command.iter().map(|word| ("the command line".to_owned(), word));
    for (place, text) in places.chain(environment.iter().map(|(name, value)| (format!("--env {name}"), value))) {
        let occurs = |key: &&Found| memchr::memmem::find(text.as_bytes(), key.value.expose().as_bytes()).is_some();
        if let Some(Found { name, .. }) = keys.iter().find(occurs) {
            return Err(Error::usage(format_args!(
                "{place} would hand the colony the real value of {name}; leave it out, as the gateway adds the key"
            )));
        }
    }
    Ok(())
}

/// Draws the colony's token, and sets the variables with which the providers' own clients find the gateway.
pub(super) fn issue_token(
    settings: &Settings,
    keys: &[Found],
    environment: &mut Vec<(String, OsString)>,
) -> Result<Token> {
    let anthropic = settings.speaks(Wire::Messages);
    let key = keys.iter().find(|key| Some(&*key.provider) == anthropic);
    let is_subscription = key.is_some_and(|key| login::is_claude_subscription(&key.name, &key.value));
    // Claude Code tells a subscription from a key by its variable and by its prefix.
    let (variable, prefix) = match anthropic {
        Some(_) if is_subscription => (ANTHROPIC[1], "sk-ant-oat01-"),
        Some(_) => (ANTHROPIC[0], "sk-ant-api03-"),
        None => ("", "sk-"),
    };
    let token = Token::new(prefix).cannot("draw the gateway's token")?;
    let mut set = |name: &str, value: &str| {
        environment.retain(|(other, _)| other != name);
        environment.push((name.to_owned(), value.into()));
    };
    let families = [
        (anthropic, &[variable][..], "anthropic", "ANTHROPIC_BASE_URL", ""),
        (
            settings.speaks(Wire::Responses).or(settings.speaks(Wire::Chat)),
            &["OPENAI_API_KEY", "CODEX_API_KEY"],
            "openai",
            "OPENAI_BASE_URL",
            "/v1",
        ),
    ];
    for (name, variables, default, base, version) in families {
        let Some(provider): Option<&Provider> = name.and_then(|name| Some(&settings.offer(name)?.provider)) else {
            continue;
        };
        variables.iter().chain(&["SKEP_GATEWAY_TOKEN"]).for_each(|variable| set(variable, token.expose()));
        if provider.name != default {
            set(base, &format!("https://{}{version}", provider.gateway_host()));
        }
    }
    Ok(token)
}
