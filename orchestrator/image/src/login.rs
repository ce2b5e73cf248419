//! A user's name and password for a registry, and those that `docker login` has kept.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use skep_runner::Runner;

use crate::reference::DOCKER_HUB;
use crate::{Error, Result, cannot, invalid};

/// What Docker calls its own registry in its config.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// What a credential helper says of a registry that it does not know.
const UNKNOWN: &str = "credentials not found";
/// The user name with which a credential helper says that its secret is an identity token.
const TOKEN_USER: &str = "<token>";

/// What proves a user to a registry. It has no `Debug` or `Display`, so it cannot be printed.
pub struct Login(Proof);

enum Proof {
    /// `USER:PASSWORD`, in base64 as HTTP sends it.
    Password(String),
    /// An OAuth refresh token, which Azure's registry leaves in place of a password.
    IdentityToken(String),
}

/// The parts of Docker's `config.json` that are about logins.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Stored>,
    /// The credential helper for each registry.
    cred_helpers: BTreeMap<String, String>,
    /// The helper for all other registries, or empty for none.
    creds_store: String,
}

/// A login, as the config or a credential helper gives it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    /// `USER:PASSWORD` in base64.
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

impl Login {
    /// From `USER:PASSWORD`.
    pub fn new(pair: &str) -> Result<Self> {
        if !pair.contains(':') {
            return Err(invalid(
                "a registry's login is written USER:PASSWORD, where the password may be a token",
            ));
        }
        Ok(Self(Proof::Password(STANDARD.encode(pair))))
    }

    /// The login for `registry` in Docker's `config.json` at `file`, or from the credential helper
    /// that it names.
    pub fn from_docker(file: &Path, registry: &str) -> Result<Option<Self>> {
        let text = match skep_text::read(file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(cannot("read", file))?,
        };
        // The parser's own message could quote a password.
        let damaged = || {
            invalid(format_args!(
                "{} is damaged; run `docker login {registry}` again",
                file.display()
            ))
        };
        let config: DockerConfig = serde_json::from_str(&text).map_err(|_| damaged())?;

        let helper = entry_for(config.cred_helpers, registry).unwrap_or(config.creds_store);
        let from_helper = if helper.is_empty() {
            None
        } else {
            ask_helper(&helper, registry)?
        };
        let Some(stored) = from_helper.or_else(|| entry_for(config.auths, registry)) else {
            return Ok(None);
        };

        if !stored.identitytoken.is_empty() {
            return Ok(Some(Self(Proof::IdentityToken(stored.identitytoken))));
        }
        if stored.username == TOKEN_USER {
            return Ok(Some(Self(Proof::IdentityToken(stored.password))));
        }
        let pair = if !stored.auth.is_empty() {
            let bytes = STANDARD.decode(stored.auth.trim()).map_err(|_| damaged())?;
            String::from_utf8(bytes).map_err(|_| damaged())?
        } else if !stored.password.is_empty() {
            format!("{}:{}", stored.username, stored.password)
        } else {
            return Ok(None);
        };
        Ok(Some(Self::new(&pair)?))
    }

    /// The value of an `Authorization` header, if this is a password.
    pub(crate) fn header(&self) -> Option<String> {
        match &self.0 {
            Proof::Password(encoded) => Some(format!("Basic {encoded}")),
            Proof::IdentityToken(_) => None,
        }
    }

    pub(crate) fn identity_token(&self) -> Option<&str> {
        match &self.0 {
            Proof::Password(_) => None,
            Proof::IdentityToken(token) => Some(token),
        }
    }
}

/// The value for `registry` in one of the config's maps.
fn entry_for<T>(entries: BTreeMap<String, T>, registry: &str) -> Option<T> {
    entries
        .into_iter()
        .find(|(key, _)| is_key_for(key, registry))
        .map(|(_, value)| value)
}

/// A key is a registry's host, or a URL on that host.
fn is_key_for(key: &str, registry: &str) -> bool {
    if registry == DOCKER_HUB && key == DOCKER_HUB_KEY {
        return true;
    }
    let without_scheme = match key.split_once("://") {
        Some((_, rest)) => rest,
        None => key,
    };
    let host = without_scheme.split('/').next().unwrap_or(key);
    host.eq_ignore_ascii_case(registry)
}

/// Asks the credential helper `name` for its login. A helper finds its keyring or its cloud account
/// through the user's environment, so it inherits all of that, as it does under Docker.
fn ask_helper(name: &str, registry: &str) -> Result<Option<Stored>> {
    let program = format!("docker-credential-{name}");
    let command = Runner::new()
        .allow(&program)
        .command(&program)
        .inherit(std::env::vars_os().map(|(name, _)| name));
    let server = if registry == DOCKER_HUB {
        DOCKER_HUB_KEY
    } else {
        registry
    };

    let output = command
        .arg("get")
        .stdin(server)
        .output()
        .map_err(helper_failed)?;
    if !output.status.success() && output.text().contains(UNKNOWN) {
        return Ok(None);
    }
    let answer = output.success().map_err(helper_failed)?.stdout;
    // The parser's own message could quote a password.
    let stored =
        serde_json::from_slice(&answer).map_err(|_| helper_failed("its answer is not JSON"))?;
    Ok(Some(stored))
}

fn helper_failed(cause: impl Display) -> Error {
    Error::Failed(format!("Docker's credential helper failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_hubs_login_is_found_under_dockers_name_for_it_and_for_no_other_registry() {
        let keys = [
            DOCKER_HUB_KEY,
            "https://index.docker.io/v1/access-token",
            "ghcr.io",
        ];
        let find = |registry| entry_for(keys.map(|key| (key.to_owned(), key)).into(), registry);
        assert_eq!(find("docker.io"), Some(DOCKER_HUB_KEY));
        assert_eq!(find("ghcr.io"), Some("ghcr.io"));
        assert_eq!(find("quay.io"), None);
    }
}
