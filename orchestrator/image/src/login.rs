//! A user's name and password for a registry, and those that `docker login` has kept.

use std::collections::BTreeMap;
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

/// `USER:PASSWORD`. It cannot be printed.
pub struct Login(String);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
}

impl Login {
    /// From `USER:PASSWORD`.
    pub fn new(pair: &str) -> Result<Self> {
        match pair.contains(':') {
            true => Ok(Self(STANDARD.encode(pair))),
            false => Err(invalid("a registry's login is written USER:PASSWORD, where the password may be a token")),
        }
    }

    /// The login for `registry` in Docker's `config.json` at `file`, or from the credential helper that it names.
    pub fn from_docker(file: &Path, registry: &str) -> Result<Option<Self>> {
        let text = match std::fs::read_to_string(file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(cannot("read", file))?,
        };
        // The parser's own message could quote a password.
        let damaged = || invalid(format_args!("{} is damaged; run `docker login {registry}` again", file.display()));
        let config: DockerConfig = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| damaged())?;
        let helper = entry(config.cred_helpers, registry).unwrap_or(config.creds_store);
        let stored = if helper.is_empty() { None } else { ask_helper(&helper, registry)? };
        match stored.or_else(|| entry(config.auths, registry)) {
            Some(Stored { auth, .. }) if !auth.is_empty() => {
                let pair = STANDARD.decode(auth.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
                Self::new(&pair.ok_or_else(damaged)?).map(Some)
            }
            Some(Stored { username, password, .. }) if !password.is_empty() => {
                Self::new(&format!("{username}:{password}")).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn header(&self) -> String {
        format!("Basic {}", self.0)
    }
}

/// A key is a host, or a URL on it.
fn entry<T>(entries: BTreeMap<String, T>, registry: &str) -> Option<T> {
    let is_for = |key: &str| {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or(key);
        host.eq_ignore_ascii_case(registry) || registry == DOCKER_HUB && key == DOCKER_HUB_KEY
    };
    entries.into_iter().find(|(key, _)| is_for(key)).map(|(_, value)| value)
}

/// A helper finds its keyring or its cloud account through the user's environment, as it does under Docker.
fn ask_helper(name: &str, registry: &str) -> Result<Option<Stored>> {
    let program = format!("docker-credential-{name}");
    let failed = |cause: &dyn std::fmt::Display| Error::Failed(format!("Docker's credential helper failed: {cause}"));
    let command = Runner::new().allow(&program).command(&program).inherit(std::env::vars_os().map(|(name, _)| name));
    let server = if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry };
    let output = command.arg("get").stdin(server).output().map_err(|cause| failed(&cause))?;
    if !output.status.success() && output.text().contains(UNKNOWN) {
        return Ok(None);
    }
    let answer = output.success().map_err(|cause| failed(&cause))?.stdout;
    serde_json::from_slice(&answer).map(Some).map_err(|_| failed(&"its answer is not JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_hubs_login_is_found_under_dockers_name_for_it_and_for_no_other_registry() {
        let keys = [DOCKER_HUB_KEY, "https://index.docker.io/v1/access-token", "ghcr.io"];
        let find = |registry| entry(keys.map(|key| (key.to_owned(), key)).into(), registry);
        assert_eq!(["docker.io", "ghcr.io", "quay.io"].map(find), [Some(DOCKER_HUB_KEY), Some("ghcr.io"), None]);
    }
}
