//! Connects to a forge, with the credential that skep publishes with there.

use std::path::PathBuf;

use skep_forge::{Credential, Forge, Kind, PushRight, Settings};
use skep_git::Git;
use skep_model::forges::{ForgeHost, Forges};
use skep_model::{Error, Folders, Result};
use skep_secrets::{Secret, Source, Store};

/// One repository on a forge.
pub struct Connection {
    /// The forge's API for that repository.
    pub forge: Box<dyn Forge>,
    url: String,
}

impl Connection {
    /// git, set up to log in to this forge.
    pub fn git(&self) -> Result<Git> {
        self.git_with(PushRight::Contents)
    }

    pub(super) fn git_with(&self, right: PushRight) -> Result<Git> {
        let (user, password) = self.forge.git_login(right)?;
        // The URL up to its third slash.
        let origin = self
            .url
            .splitn(4, '/')
            .take(3)
            .collect::<Vec<_>>()
            .join("/");
        Ok(Git::from_env().logging_in(&origin, &user, password.expose()))
    }
}

/// A client for `repository` on its forge, or `None` for a plain remote. It sends no request.
pub fn connect(forges: &Forges, repository: &str, folders: &Folders) -> Result<Option<Connection>> {
    connect_with(forges, repository, folders, None, None)
}

/// Like [`connect`], with pull requests that come from `fork`, and with replies kept in `cache`.
pub fn connect_with(
    forges: &Forges,
    repository: &str,
    folders: &Folders,
    fork: Option<&str>,
    cache: Option<PathBuf>,
) -> Result<Option<Connection>> {
    let Some(host) = forges.host_of(repository) else {
        return Ok(None);
    };
    let credentials = credentials_of(host, &skep_store::vault::secrets(folders))?;
    match credentials.into_iter().next() {
        Some((_, secret)) => {
            let settings = Settings {
                ca_pem: read_ca(host)?,
                fork: fork.map(|fork| forges.path_of(fork).to_owned()),
                cache,
            };
            connect_to(host, forges.path_of(repository), secret, settings).map(Some)
        }
        None if host.is_described => Err(Error::usage(host.lacks_token())),
        None => Ok(None),
    }
}

/// git as it is set up to reach `url`. For a forge's HTTP URL, it has the forge's credential.
pub fn git_for(forges: &Forges, url: &str, folders: &Folders) -> Result<Git> {
    if url.starts_with("http")
        && let Some(repository) = skep_git::repository_name(url)
        && let Some(connection) = connect(forges, &repository, folders)?
    {
        return connection.git();
    }
    Ok(Git::from_env())
}

/// Every publishing credential that has a value, with its name. A `quick` look asks no other
/// program: it skips the Secret Service, and each forge with a `from`.
pub fn credentials(
    forges: &Forges,
    folders: &Folders,
    quick: bool,
) -> Result<Vec<(String, Secret)>> {
    let store = skep_store::vault::secrets(folders);
    let store = if quick { store.file_only() } else { store };

    let mut credentials = Vec::new();
    for host in &forges.0 {
        if quick && host.from.is_some() {
            continue;
        }
        credentials.extend(credentials_of(host, &store)?);
    }
    Ok(credentials)
}

/// A client for the repository at `path` on this forge. `secret` is the token, or the App's private key.
fn connect_to(
    host: &ForgeHost,
    path: &str,
    secret: Secret,
    settings: Settings,
) -> Result<Connection> {
    let credential = match host.app_id.clone() {
        Some(id) => Credential::App {
            id,
            key_pem: secret,
        },
        None => Credential::Token(secret),
    };
    let kind = match host.kind.as_str() {
        "github" => Kind::GitHub,
        "gitlab" => Kind::GitLab,
        // Forgejo has Gitea's API.
        _ => Kind::Gitea,
    };
    let forge = skep_forge::connect(kind, &host.url, path, credential, settings)?;
    Ok(Connection {
        forge,
        url: host.url.clone(),
    })
}

fn read_ca(host: &ForgeHost) -> Result<Option<Vec<u8>>> {
    let Some(path) = &host.ca else {
        return Ok(None);
    };
    match std::fs::read(path) {
        Ok(roots) => Ok(Some(roots)),
        Err(cause) => Err(Error::usage(format_args!(
            "cannot read {}: {cause}",
            path.display()
        ))),
    }
}

/// Each value that this forge's secrets have, with its name, in order of preference.
fn credentials_of(host: &ForgeHost, store: &Store) -> Result<Vec<(String, Secret)>> {
    let mut found = Vec::new();
    for name in &host.secrets {
        if let Some(source) = &host.from {
            let value = source.parse::<Source>()?.token(name, store)?;
            found.push((name.clone(), value));
            continue;
        }
        if let Some(value) = store.get(name)? {
            found.push((name.clone(), value));
        }
        let is_exported = std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if is_exported {
            found.push((name.clone(), Source::Env(None).token(name, store)?));
        }
    }
    Ok(found)
}
