//! Which forge a remote belongs to, and the credential with which skep publishes there.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_forge::{Credential, Forge, Kind};
use skep_git::Git;
use skep_secrets::{Secret, Source, Store};

use crate::config::Effective;
use crate::error::{Error, Result};
use crate::folders::Folders;

/// A forge that needs no settings.
struct BuiltIn {
    host: &'static str,
    kind: &'static str,
    ssh_host: Option<&'static str>,
    /// The first of these that has a value counts.
    secrets: &'static [&'static str],
}

const BUILT_IN: [BuiltIn; 3] = [
    BuiltIn {
        host: "github.com",
        kind: "github",
        ssh_host: Some("ssh.github.com"),
        secrets: &["GITHUB_TOKEN", "GH_TOKEN"],
    },
    BuiltIn { host: "codeberg.org", kind: "forgejo", ssh_host: None, secrets: &["CODEBERG_TOKEN"] },
    BuiltIn { host: "gitea.com", kind: "gitea", ssh_host: None, secrets: &["GITEA_COM_TOKEN"] },
];

/// It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Forges(Vec<Site>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    hosts: Vec<String>,
    kind: String,
    url: String,
    secrets: Vec<String>,
    from: Option<String>,
    app_id: Option<String>,
    ca: Option<PathBuf>,
    /// Without a token, a forge that the operator has not described counts as a plain remote.
    is_described: bool,
}

/// One repository on a forge.
pub(crate) struct Connection {
    pub(crate) forge: Box<dyn Forge>,
    url: String,
}

impl Forges {
    pub(crate) fn of(config: &Effective) -> Result<Self> {
        let described = config.names("forge.*");
        let others = BUILT_IN.iter().map(|known| known.host).filter(|host| !described.iter().any(|name| name == host));
        let sites = described.iter().map(|name| Site::of(config, name, true));
        sites.chain(others.map(|name| Site::of(config, name, false))).collect::<Result<_>>().map(Self)
    }

    /// `repository` is `host/owner/name`.
    pub(crate) fn site(&self, repository: &str) -> Option<&Site> {
        let host = repository.split_once('/')?.0;
        self.0.iter().find(|site| site.hosts.iter().any(|name| name.eq_ignore_ascii_case(host)))
    }

    /// `None` for a plain remote. It does not reach the forge.
    pub(crate) fn connect(&self, repository: &str, folders: &Folders) -> Result<Option<Connection>> {
        let Some(site) = self.site(repository) else { return Ok(None) };
        let Some((_, secret)) = site.credentials(&Store::open(&folders.config))?.into_iter().next() else {
            return if site.is_described { Err(Error::usage(site.lacks_token())) } else { Ok(None) };
        };
        let credential = match site.app_id.clone() {
            Some(id) => Credential::App { id, key_pem: secret },
            None => Credential::Token(secret),
        };
        let read = |ca: &PathBuf| {
            std::fs::read(ca).map_err(|cause| Error::usage(format_args!("cannot read {}: {cause}", ca.display())))
        };
        // A forge may stand under a path of its own.
        let names: Vec<_> = repository.split('/').skip(1).collect();
        let name = names[names.len().saturating_sub(2)..].join("/");
        let kind = if site.kind == "github" { Kind::GitHub } else { Kind::Gitea };
        let forge = skep_forge::connect(
            kind,
            &site.url,
            &name,
            credential,
            site.ca.as_ref().map(read).transpose()?.as_deref(),
        )?;
        Ok(Some(Connection { forge, url: site.url.clone() }))
    }

    /// git for `url`, with the forge's credential if that is a forge's URL for HTTP.
    pub(crate) fn git_for(&self, url: &str, folders: &Folders) -> Result<Git> {
        let name = skep_git::repository_name(url).filter(|_| url.starts_with("http"));
        let connection = name.map(|name| self.connect(&name, folders)).transpose()?.flatten();
        connection.map_or_else(|| Ok(Git::from_env()), |connection| connection.git())
    }

    /// Every publishing credential that has a value, with its name. A `quick` look asks no program for one.
    pub(crate) fn credentials(&self, folders: &Folders, quick: bool) -> Result<Vec<(String, Secret)>> {
        let store = Store::open(&folders.config);
        let store = if quick { store.file_only() } else { store };
        let sites = self.0.iter().filter(|site| !quick || site.from.is_none());
        Ok(sites.map(|site| site.credentials(&store)).collect::<Result<Vec<_>>>()?.concat())
    }
}

impl Site {
    /// The section `[forge."name"]`, over what is built in for that host.
    fn of(config: &Effective, name: &str, is_described: bool) -> Result<Self> {
        let key = |last| format!("forge.{name}.{last}");
        let built_in = BUILT_IN.iter().find(|known| known.host == name);
        let lacks = |what| Error::usage(format_args!("[forge.\"{name}\"] needs {what}"));
        let kind = config.maybe::<String>(&key("kind"))?.or(built_in.map(|known| known.kind.to_owned()));
        let url = config.maybe::<String>(&key("url"))?.unwrap_or(format!("https://{name}"));
        let url = url.trim_end_matches('/').to_owned();
        let host = skep_git::repository_name(&format!("{url}/x")).filter(|_| url.starts_with("http"));
        let host = host.ok_or_else(|| lacks("a `url` such as \"https://git.example.com\""))?;
        let mut hosts = config.list::<String>(&key("hosts"))?;
        hosts.extend([name, &host].map(|name| name.split([':', '/']).next().unwrap_or(name).to_owned()));
        hosts.extend(built_in.and_then(|known| known.ssh_host).map(str::to_owned));
        let usual = built_in.map(|known| known.secrets.iter().map(|name| name.to_string()).collect());
        let secrets = config.maybe(&key("secret"))?.map(|name| vec![name]).or(usual);
        Ok(Self {
            kind: kind.ok_or_else(|| lacks("a `kind`: github, gitea or forgejo"))?.to_ascii_lowercase(),
            secrets: secrets.ok_or_else(|| lacks("the name of its `secret`, such as \"GITEA_TOKEN\""))?,
            from: config.maybe(&key("from"))?,
            app_id: config.maybe(&key("app-id"))?,
            ca: config.maybe(&key("ca"))?,
            is_described,
            hosts,
            url,
        })
    }

    pub(crate) fn lacks_token(&self) -> String {
        format!("skep has no token for {}; run `skep secret set {1}`, or export {1}", self.url, self.secrets[0])
    }

    fn credentials(&self, store: &Store) -> Result<Vec<(String, Secret)>> {
        let mut found = Vec::new();
        for name in &self.secrets {
            let exported = std::env::var_os(name).is_some_and(|value| !value.is_empty());
            let values = match &self.from {
                Some(source) => [Some(source.parse::<Source>()?.token(name, store)?), None],
                None => [store.get(name)?, exported.then(|| Source::Env(None).token(name, store)).transpose()?],
            };
            found.extend(values.into_iter().flatten().map(|value| (name.clone(), value)));
        }
        Ok(found)
    }
}

impl Connection {
    pub(crate) fn git(&self) -> Result<Git> {
        let (user, password) = self.forge.git_login()?;
        let origin = self.url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        Ok(Git::from_env().logging_in(&origin, &user, password.expose()))
    }
}

impl From<skep_forge::Error> for Error {
    fn from(error: skep_forge::Error) -> Self {
        if error.kind() == skep_forge::ErrorKind::Setup { Self::usage(error) } else { Self::failed(error) }
    }
}

/// The repository's URL and the number in the URL of an issue or a pull request, or just a number such as `#12`.
pub(crate) fn split_reference(text: &str) -> Option<(Option<&str>, u64)> {
    let text = text.trim();
    if let Ok(number) = text.trim_start_matches('#').parse() {
        return Some((None, number));
    }
    let (repository, rest) = ["/issues/", "/pull/", "/pulls/"].iter().find_map(|middle| text.rsplit_once(middle))?;
    Some((Some(repository), rest.split(['/', '#', '?']).next()?.parse().ok()?)).filter(|_| text.contains("://"))
}

#[cfg(test)]
mod tests {
    use super::split_reference;

    #[test]
    fn a_reference_is_a_number_or_a_url_as_a_browser_shows_it() {
        assert_eq!([" 12", "#12"].map(split_reference), [Some((None, 12)); 2]);
        for end in ["issues/12", "issues/12#issuecomment-3", "pull/12/files", "pulls/12?x=1"] {
            assert_eq!(split_reference(&format!("https://h.test/a/b/{end}")), Some((Some("https://h.test/a/b"), 12)));
        }
        assert_eq!(["", "-1", "a/issues/1", "https://h.test/a/b"].map(split_reference), [None; 4]);
    }
}
