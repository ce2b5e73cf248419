//! Where a remote is, with any login taken out of its URL.

use std::path::Path;

use crate::operator::Operator;

const ORIGIN: &str = "origin";

/// A remote's URL or path. The login is kept apart, so that the URL is safe to show and to store.
#[derive(Clone)]
pub(crate) struct Remote {
    url: String,
    login: Option<Login>,
    /// What the operator's config calls it, for the settings that it has there.
    pub name: String,
}

/// A user name and password, and the server that they are for.
#[derive(Clone)]
pub(crate) struct Login {
    /// Scheme, host and port.
    pub origin: String,
    pub user: String,
    pub password: Option<String>,
}

/// Whether git would take `text` for a URL or for ssh's `host:path`, and not for a path.
pub(crate) fn is_url(text: &str) -> bool {
    text.split_once(':')
        .is_some_and(|(before, _)| !before.is_empty() && !before.contains('/'))
}

impl Remote {
    /// Takes the login out of `url`. For HTTP the user's name goes too, since a token often stands
    /// in its place.
    pub fn parse(url: &str) -> Self {
        let Some((scheme, rest)) = url.split_once("://") else {
            return Self::without_login(url.to_owned());
        };
        let Some((login, rest)) = split_login(rest) else {
            return Self::without_login(url.to_owned());
        };
        let (user, password) = match login.split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (login, None),
        };
        if scheme.contains("ssh") {
            return Self::without_login(format!("{scheme}://{user}@{rest}"));
        }

        let origin = format!("{scheme}://{}", rest.split('/').next().unwrap_or(rest));
        let login = Login {
            origin,
            user: unescape(user),
            password: password.map(unescape),
        };
        Self {
            url: format!("{scheme}://{rest}"),
            login: Some(login),
            name: ORIGIN.to_owned(),
        }
    }

    fn without_login(url: String) -> Self {
        Self {
            url,
            login: None,
            name: ORIGIN.to_owned(),
        }
    }

    /// Where `git fetch` would go for `url`.
    pub fn for_fetch(operator: &Operator, url: &str) -> Self {
        let rewritten = rewrite(operator, url, ".insteadof");
        Self::at(operator, rewritten.as_deref().unwrap_or(url))
    }

    /// The first place that `git push` would go to from `branch`: its `pushRemote`, or else
    /// `remote.pushDefault`, or else `origin`.
    pub fn for_push(operator: &Operator, branch: Option<&str>) -> Option<Self> {
        let chosen = branch
            .and_then(|branch| operator.get(&format!("branch.{branch}.pushremote")))
            .or(operator.get("remote.pushdefault"))
            .filter(|name| !name.is_empty());
        let Some(name) = chosen else {
            return Self::push_url_of(operator, ORIGIN);
        };
        // git takes a name that no remote has for a URL or a path.
        let remote =
            Self::push_url_of(operator, name).unwrap_or_else(|| Self::for_fetch(operator, name));
        Some(Self {
            name: name.to_owned(),
            ..remote
        })
    }

    fn push_url_of(operator: &Operator, remote: &str) -> Option<Self> {
        let first = |key: &str| {
            operator
                .all()
                .find(|&(name, value)| name == key && !value.is_empty())
                .map(|(_, url)| url)
        };
        if let Some(url) = first(&format!("remote.{remote}.pushurl")) {
            return Some(Self::for_fetch(operator, url));
        }
        let url = first(&format!("remote.{remote}.url"))?;
        match rewrite(operator, url, ".pushinsteadof") {
            Some(rewritten) => Some(Self::at(operator, &rewritten)),
            None => Some(Self::for_fetch(operator, url)),
        }
    }

    /// The remote at a URL or a path. A relative path starts from where git would run.
    fn at(operator: &Operator, url: &str) -> Self {
        if is_url(url) || url.starts_with('~') {
            return Self::parse(url);
        }
        let path = operator.folder.join(url);
        let path = path.canonicalize().unwrap_or(path);
        Self::without_login(path.to_string_lossy().into_owned())
    }

    /// The repository `other` on the same server, reached in the same way. `own` is the end of this
    /// one's path, which `other` takes the place of.
    pub fn beside(&self, own: &str, other: &str) -> Option<Self> {
        let url = self.url.trim_end_matches('/');
        let start = url.strip_suffix(".git").unwrap_or(url).strip_suffix(own)?;
        Some(Self {
            url: format!("{start}{other}.git"),
            ..self.clone()
        })
    }

    /// Uses the login of `other`, if it has one.
    pub fn with_login_of(self, other: &Self) -> Self {
        Self {
            login: other.login.clone().or(self.login),
            ..self
        }
    }

    /// Safe to show and to store.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    /// `host/path`, the same for every way to spell one repository's URL.
    pub fn host_and_path(&self) -> Option<String> {
        let (authority, path) = match self.url.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None if is_url(&self.url) => self.url.split_once(':')?,
            None => return None,
        };

        let mut host = authority.rsplit('@').next()?;
        // A colon inside the brackets of an IPv6 address does not start a port.
        if let Some((name, port)) = host.rsplit_once(':')
            && !port.contains(']')
        {
            host = name;
        }
        if host.is_empty() {
            return None;
        }

        let host = host.trim_end_matches('.').to_lowercase();
        let path = path.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        Some(format!("{host}/{path}"))
    }

    /// Its folder, if it is on this host.
    pub fn local(&self) -> Option<&Path> {
        let path = Path::new(self.url.strip_prefix("file://").unwrap_or(&self.url));
        if path.is_absolute() { Some(path) } else { None }
    }
}

/// Splits what follows a URL's `://` at the `@` that ends its login, if it has one.
fn split_login(rest: &str) -> Option<(&str, &str)> {
    let authority = rest.split('/').next()?;

    // A password with a bare `/` in it makes no valid URL, but it must not be shown either. The
    // authority then has no `@`, and a colon that is followed by something other than a port.
    let ends_in_password = match authority.split_once(':') {
        Some((_, after_colon)) => {
            !authority.contains(['@', ']']) && after_colon.parse::<u16>().is_err()
        }
        None => false,
    };
    let searched = if ends_in_password { rest } else { authority };
    let at = searched.rfind('@')?;
    Some((&rest[..at], &rest[at + 1..]))
}

/// Applies the setting `url.<replacement><rule>` whose value is the longest prefix of `url`. `rule`
/// is `.insteadof` or `.pushinsteadof`.
fn rewrite(operator: &Operator, url: &str, rule: &str) -> Option<String> {
    let matching = operator.all().filter_map(|(key, prefix)| {
        let replacement = key.strip_prefix("url.")?.strip_suffix(rule)?;
        let rest = url.strip_prefix(prefix)?;
        Some((replacement, rest))
    });
    let (replacement, rest) = matching.min_by_key(|(_, rest)| rest.len())?;
    Some(format!("{replacement}{rest}"))
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::Remote;

    #[test]
    fn every_spelling_of_a_repository_has_one_name() {
        for url in [
            "https://u:p@H.example:8443/Org/r.git/",
            "git@h.example:Org/r.git",
            "ssh://git@h.example.:22/Org/r",
        ] {
            assert_eq!(
                Remote::parse(url).host_and_path().as_deref(),
                Some("h.example/Org/r"),
                "{url}"
            );
        }
        assert_eq!(
            ["/srv/a:b", "file:///srv/r"].map(|url| Remote::parse(url).host_and_path()),
            [None, None]
        );
    }

    #[test]
    fn a_login_never_stays_in_a_url() {
        for (given, shown, password) in [
            (
                "https://u:p%40ss%@h.example:8443/a@b.git",
                "https://h.example:8443/a@b.git",
                Some("p@ss%"),
            ),
            (
                "https://u:p@ss@h.example/r",
                "https://h.example/r",
                Some("p@ss"),
            ),
            (
                "https://u:p/ss@h.example/r",
                "https://h.example/r",
                Some("p/ss"),
            ),
            ("https://token@h.example/r", "https://h.example/r", None),
            (
                "https://h.example:8443/a@b",
                "https://h.example:8443/a@b",
                None,
            ),
            ("ssh://git:pass@h.example/r", "ssh://git@h.example/r", None),
            ("git@h.example:r.git", "git@h.example:r.git", None),
        ] {
            let remote = Remote::parse(given);
            assert_eq!(remote.url(), shown);
            assert_eq!(
                remote.login().and_then(|login| login.password.as_deref()),
                password
            );
        }
    }
}
