//! What a built-in provider takes as a key: an API key, or the token of a subscription.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;
use skep_gateway::Key;
use skep_model::gateway::{
    ANTHROPIC_KEY, CHATGPT_FIX, CHATGPT_TOKEN, CLAUDE_TOKEN, GEMINI_KEY, OPENAI_KEY,
};
use skep_model::{Error, Result};
use skep_secrets::Secret;
use skep_store::now;

/// Finds the key in what a user gave for a built-in provider, which is the key itself or Codex's
/// `auth.json`. Returns the name to store it under, and the key.
pub fn read_login(provider: &str, given: Secret) -> Result<(&'static str, Secret)> {
    let value = if given.expose().starts_with('{') {
        from_codex(&given)?
    } else {
        given
    };

    let is_claude_token = is_claude_subscription("", &value);
    let is_chatgpt_token = ChatGptClaims::of(&value).is_some();
    let name = match provider {
        "anthropic" if !is_chatgpt_token => {
            if is_claude_token {
                CLAUDE_TOKEN
            } else {
                ANTHROPIC_KEY
            }
        }
        "openai" if !is_claude_token => {
            if is_chatgpt_token {
                CHATGPT_TOKEN
            } else {
                OPENAI_KEY
            }
        }
        "google" if !is_claude_token && !is_chatgpt_token => GEMINI_KEY,
        _ => {
            return Err(Error::usage(format_args!(
                "that is no login for {provider}; give it to another agent"
            )));
        }
    };

    // Refuse now what the gateway could not send later.
    key(name, &value)?;
    check_fresh(&value)?;
    Ok((name, value))
}

/// The parts of Codex's `auth.json` that skep reads. The refresh token in that file works only
/// once, so it is left to Codex.
#[derive(Deserialize)]
struct CodexAuth<'a> {
    auth_mode: Option<&'a str>,
    #[serde(rename = "OPENAI_API_KEY")]
    key: Option<&'a str>,
    tokens: Option<CodexTokens<'a>>,
}

#[derive(Deserialize)]
struct CodexTokens<'a> {
    access_token: &'a str,
}

/// Takes the access token or the API key from Codex's `auth.json`.
fn from_codex(file: &Secret) -> Result<Secret> {
    let no_login = || {
        Error::usage(format_args!(
            "that is not a whole auth.json with a login in it; {CHATGPT_FIX}"
        ))
    };
    let auth: CodexAuth = serde_json::from_str(file.expose()).map_err(|_| no_login())?;

    let (text, should_be_token) = if let Some(tokens) = auth.tokens
        && auth.auth_mode != Some("apikey")
    {
        (tokens.access_token, true)
    } else {
        (auth.key.ok_or_else(no_login)?, false)
    };

    let value = Secret::new(text.into());
    let is_token = ChatGptClaims::of(&value).is_some();
    if is_token != should_be_token {
        return Err(no_login());
    }
    Ok(value)
}

/// Whether a secret is the token of a Claude subscription, going by its name or its prefix.
pub(super) fn is_claude_subscription(name: &str, value: &Secret) -> bool {
    name == CLAUDE_TOKEN || value.expose().starts_with("sk-ant-oat")
}

pub(super) fn is_chatgpt_token(value: &Secret) -> bool {
    ChatGptClaims::of(value).is_some()
}

/// Turns the secret `name` into a key of the right kind, which decides how the gateway sends it.
pub(super) fn key(name: &str, value: &Secret) -> Result<Key> {
    let key = match ChatGptClaims::of(value) {
        Some(claims) => Key::chatgpt(value.clone(), &claims.account, claims.is_fedramp),
        None if name == CHATGPT_TOKEN => {
            return Err(Error::usage(format_args!(
                "{name} names no account; {CHATGPT_FIX}"
            )));
        }
        None if is_claude_subscription(name, value) => Key::subscription(value.clone()),
        None => Key::api(value.clone()),
    };
    key.map_err(|cause| Error::usage(format_args!("the secret {name}: {cause}")))
}

/// Refuses a ChatGPT token that is past the expiry that it states.
pub(super) fn check_fresh(value: &Secret) -> Result<()> {
    if let Some(claims) = ChatGptClaims::of(value)
        && let Some(expires) = claims.expires
        && expires <= now() as u64
    {
        return Err(Error::usage(format_args!(
            "the ChatGPT login has expired; {CHATGPT_FIX}"
        )));
    }
    Ok(())
}

/// The claims in a ChatGPT access token, which is a JSON Web Token. skep does not check its
/// signature: only OpenAI can.
struct ChatGptClaims {
    account: String,
    is_fedramp: bool,
    /// In seconds since the Unix epoch.
    expires: Option<u64>,
}

impl ChatGptClaims {
    /// `None` unless `token` is a JSON Web Token that names a ChatGPT account.
    fn of(token: &Secret) -> Option<Self> {
        let payload = token.expose().split('.').nth(1)?;
        let json = URL_SAFE_NO_PAD.decode(payload).ok()?;
        let claims: Value = serde_json::from_slice(&json).ok()?;
        let auth = &claims["https://api.openai.com/auth"];
        Some(Self {
            account: auth["chatgpt_account_id"].as_str()?.into(),
            is_fedramp: auth["chatgpt_account_is_fedramp"] == true,
            expires: claims["exp"].as_u64(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chatgpt_token(expires: u64) -> String {
        let claims =
            json!({"exp": expires, "https://api.openai.com/auth": {"chatgpt_account_id": "a"}});
        format!("head.{}.hush", URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    fn claude_token() -> String {
        ["sk-ant", "oat01", "hush"].join("-")
    }

    /// Codex's `auth.json`, with both an API key and an access token.
    fn file(mode: &str, token: &str) -> String {
        let tokens = json!({"access_token": token, "refresh_token": "hush"});
        let auth = json!({"auth_mode": mode, "OPENAI_API_KEY": "sk-hush", "tokens": tokens});
        format!("{auth:#}")
    }

    fn read(provider: &str, given: &str) -> Result<(&'static str, Secret)> {
        read_login(provider, Secret::new(given.into()))
    }

    #[test]
    fn a_login_is_stored_under_the_name_for_its_kind() {
        let fresh = chatgpt_token(u64::MAX);
        let claude = claude_token();
        for (provider, given, name, value) in [
            ("anthropic", "sk-hush", "ANTHROPIC_API_KEY", "sk-hush"),
            ("anthropic", &claude, "CLAUDE_CODE_OAUTH_TOKEN", &claude),
            ("openai", &fresh, "CHATGPT_ACCESS_TOKEN", &fresh),
            (
                "openai",
                &file("chatgpt", &fresh).replace('\n', "\r\n"),
                "CHATGPT_ACCESS_TOKEN",
                &fresh,
            ),
            (
                "openai",
                &file("apikey", &fresh),
                "OPENAI_API_KEY",
                "sk-hush",
            ),
        ] {
            let (stored_as, stored) = read(provider, given).unwrap();
            assert_eq!((stored_as, stored.expose()), (name, value));
        }
    }

    #[test]
    fn a_wrong_login_is_refused_with_the_fix_and_without_its_value() {
        let fresh = chatgpt_token(u64::MAX);
        let claude = claude_token();
        for (provider, given, words) in [
            (
                "openai",
                &*file("chatgpt", &chatgpt_token(1)),
                "has expired; run `codex login`",
            ),
            (
                "openai",
                &file("chatgpt", "no.account.hush"),
                "whole auth.json",
            ),
            ("openai", "{", "whole auth.json"),
            ("openai", &claude, "another agent"),
            ("anthropic", &fresh, "another agent"),
            ("openai", "sk-hush\nand more", "one line"),
        ] {
            let message = read(provider, given).unwrap_err().to_string();
            assert!(
                message.contains(words) && !message.contains("hush"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_chatgpt_token_that_names_no_account_is_refused() {
        // `skep secret set` or a variable can give such a value without going through a login.
        let unnamed = key(CHATGPT_TOKEN, &Secret::new("no.account.hush".into()));
        assert!(unnamed.is_err_and(|error| error.to_string().contains("names no account")));
    }
}
