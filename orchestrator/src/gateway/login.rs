//! What a built-in provider takes as a key: an API key, or the token of a subscription.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;
use skep_gateway::Key;
use skep_secrets::Secret;

use crate::colony::now;
use crate::error::{Error, Result};

pub(super) const ANTHROPIC_KEY: &str = "ANTHROPIC_API_KEY";
pub(super) const CLAUDE_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
pub(super) const OPENAI_KEY: &str = "OPENAI_API_KEY";
const CHATGPT_TOKEN: &str = "CHATGPT_ACCESS_TOKEN";
pub(super) const CHATGPT_FIX: &str = "run `codex login`, then `skep login codex < ~/.codex/auth.json`";

/// The secrets that can hold a built-in provider's key: that for an API key, then that for a subscription.
pub(crate) fn key_names(provider: &str) -> &'static [&'static str] {
    match provider {
        "anthropic" => &[ANTHROPIC_KEY, CLAUDE_TOKEN],
        "openai" => &[OPENAI_KEY, CHATGPT_TOKEN],
        _ => &[],
    }
}

/// The key in what a user gave for a built-in provider, and the name to store it under.
pub(crate) fn read_login(provider: &str, given: Secret) -> Result<(&'static str, Secret)> {
    let value = if given.expose().starts_with('{') { from_codex(&given)? } else { given };
    let is_subscription = match (provider, is_claude_subscription("", &value), ChatGpt::of(&value).is_some()) {
        ("anthropic", is_subscription, false) | ("openai", false, is_subscription) => is_subscription,
        _ => return Err(Error::usage(format_args!("that is no login for {provider}; give it to the other agent"))),
    };
    let name = key_names(provider)[usize::from(is_subscription)];
    key(name, &value)?;
    check_fresh(&value)?;
    Ok((name, value))
}

/// Takes the key or the access token from Codex's `auth.json`. Its refresh token works once, so it is left to Codex.
fn from_codex(file: &Secret) -> Result<Secret> {
    #[derive(Deserialize)]
    struct File<'a> {
        auth_mode: Option<&'a str>,
        #[serde(rename = "OPENAI_API_KEY")]
        key: Option<&'a str>,
        tokens: Option<Tokens<'a>>,
    }
    #[derive(Deserialize)]
    struct Tokens<'a> {
        access_token: &'a str,
    }
    let found = serde_json::from_str(file.expose()).ok().and_then(|File { auth_mode, key, tokens }| {
        let token = tokens.filter(|_| auth_mode != Some("apikey")).map(|tokens| tokens.access_token);
        token.map(|token| (token, true)).or(key.map(|key| (key, false)))
    });
    let found = found.map(|(value, is_token)| (Secret::new(value.into()), is_token));
    match found.filter(|(value, is_token)| *is_token == ChatGpt::of(value).is_some()) {
        Some((value, _)) => Ok(value),
        None => Err(Error::usage(format_args!("that is not a whole auth.json with a login in it; {CHATGPT_FIX}"))),
    }
}

pub(super) fn is_claude_subscription(name: &str, value: &Secret) -> bool {
    name == CLAUDE_TOKEN || value.expose().starts_with("sk-ant-oat")
}

/// How the gateway is to send the secret `name`.
pub(super) fn key(name: &str, value: &Secret) -> Result<Key> {
    let key = match ChatGpt::of(value) {
        Some(ChatGpt { account, is_fedramp, .. }) => Key::chatgpt(value.clone(), &account, is_fedramp),
        None if name == CHATGPT_TOKEN => {
            return Err(Error::usage(format_args!("{name} names no account; {CHATGPT_FIX}")));
        }
        None if is_claude_subscription(name, value) => Key::subscription(value.clone()),
        None => Key::api(value.clone()),
    };
    key.map_err(|cause| Error::usage(format_args!("the secret {name}: {cause}")))
}

/// Refuses a token that says itself that it has expired.
pub(super) fn check_fresh(value: &Secret) -> Result<()> {
    match ChatGpt::of(value).and_then(|token| token.expires) {
        Some(expires) if expires <= now() as u64 => {
            Err(Error::usage(format_args!("the ChatGPT login has expired; {CHATGPT_FIX}")))
        }
        _ => Ok(()),
    }
}

/// What a ChatGPT access token, which is a JSON Web Token, says of itself. Only OpenAI can verify that.
struct ChatGpt {
    account: String,
    is_fedramp: bool,
    expires: Option<u64>,
}

impl ChatGpt {
    fn of(token: &Secret) -> Option<Self> {
        let claims = URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        let own = &claims["https://api.openai.com/auth"];
        let (account, is_fedramp) = (own["chatgpt_account_id"].as_str()?, own["chatgpt_account_is_fedramp"] == true);
        Some(Self { account: account.into(), is_fedramp, expires: claims["exp"].as_u64() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_stored_under_the_name_for_its_kind_or_refused_with_the_fix() {
        let token = |exp: u64| {
            let claims = json!({"exp": exp, "https://api.openai.com/auth": {"chatgpt_account_id": "a"}});
            format!("head.{}.hush", URL_SAFE_NO_PAD.encode(claims.to_string()))
        };
        let file = |mode: &str, token: &str| {
            let tokens = json!({"access_token": token, "refresh_token": "hush"});
            format!("{:#}", json!({"auth_mode": mode, "OPENAI_API_KEY": "sk-hush", "tokens": tokens}))
        };
        let read = |provider, given: &str| read_login(provider, Secret::new(given.into()));
        let (fresh, claude) = (token(u64::MAX), ["sk-ant", "oat01", "hush"].join("-"));
        for (provider, given, name, value) in [
            ("anthropic", "sk-hush", "ANTHROPIC_API_KEY", "sk-hush"),
            ("anthropic", &claude, "CLAUDE_CODE_OAUTH_TOKEN", &claude),
            ("openai", &fresh, "CHATGPT_ACCESS_TOKEN", &fresh),
            ("openai", &file("chatgpt", &fresh).replace('\n', "\r\n"), "CHATGPT_ACCESS_TOKEN", &fresh),
            ("openai", &file("apikey", &fresh), "OPENAI_API_KEY", "sk-hush"),
        ] {
            let (stored_as, stored) = read(provider, given).unwrap();
            assert_eq!((stored_as, stored.expose()), (name, value));
        }
        for (provider, given, words) in [
            ("openai", &*file("chatgpt", &token(1)), "has expired; run `codex login`"),
            ("openai", &file("chatgpt", "no.account.hush"), "whole auth.json"),
            ("openai", "{", "whole auth.json"),
            ("openai", &claude, "the other agent"),
            ("anthropic", &fresh, "the other agent"),
            ("openai", "sk-hush\nand more", "one line"),
        ] {
            let message = read(provider, given).unwrap_err().message;
            assert!(message.contains(words) && !message.contains("hush"), "{message}");
        }
        // As `skep secret set` or a variable can give it.
        let unnamed = key(CHATGPT_TOKEN, &Secret::new("no.account.hush".into()));
        assert!(unnamed.is_err_and(|error| error.message.contains("names no account")));
    }
}
