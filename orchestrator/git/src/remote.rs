//! Where a remote is, with any login taken out of its URL.

use std::path::Path;

use crate::operator::Operator;

#[derive(Clone)]
pub(crate) struct Remote {
    url: String,
    login: Option<Login>,
}

#[derive(Clone)]
pub(crate) struct Login {
    /// Scheme, host and port.
    pub origin: String,
    pub user: String,
    pub password: Option<String>,
}

/// Whether git would take `text` for a URL or for ssh's `host:path`, and not for a path.
pub(crate) fn is_url(text: &str) -> bool {
    text.split_once(':').is_some_and(|(before, _)| !before.is_empty() && !before.contains('/'))
}

impl Remote {
    /// For HTTP the user's name goes too, since a token often stands in its place.
    pub fn parse(url: &str) -> Self {
        let split = url.split_once("://").and_then(|(scheme, rest)| {
            let authority = rest.split('/').next()?;
            // A password with a bare `/` in it is no valid URL, but it must not be shown either.
            let no_port = |(_, after): (&str, &str)| !authority.contains(']') && after.parse::<u16>().is_err();
            let cut_short = !authority.contains('@') && authority.split_once(':').is_some_and(no_port);
            let at = if cut_short { rest } else { authority }.rfind('@')?;
            Some((scheme, &rest[..at], &rest[at + 1..]))
        });
        let Some((scheme, login, rest)) = split else { return Self { url: url.to_owned(), login: None } };
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        if scheme.contains("ssh") {
            return Self { url: format!("{scheme}://{user}@{rest}"), login: None };
        }
        let origin = format!("{scheme}://{}", rest.split('/').next().unwrap_or(rest));
        let login = Login { origin, user: unescape(user), password: password.map(unescape) };
        Self { url: format!("{scheme}://{rest}"), login: Some(login) }
    }

    /// Where `git fetch` would go for `url`.
    pub fn for_fetch(operator: &Operator, url: &str) -> Self {
        Self::at(operator, rewrite(operator, url, ".insteadof").as_deref().unwrap_or(url))
    }

    /// The first place that `git push origin` would go to.
    pub fn for_push(operator: &Operator) -> Option<Self> {
        let first =
            |key: &str| operator.all().find(|&(name, value)| name == key && !value.is_empty()).map(|(_, url)| url);
        if let Some(url) = first("remote.origin.pushurl") {
            return Some(Self::for_fetch(operator, url));
        }
        let url = first("remote.origin.url")?;
        Some(
            rewrite(operator, url, ".pushinsteadof")
                .map_or_else(|| Self::for_fetch(operator, url), |url| Self::at(operator, &url)),
        )
    }

    fn at(operator: &Operator, url: &str) -> Self {
        if is_url(url) || url.starts_with('~') {
            return Self::parse(url);
        }
        let path = operator.folder.join(url);
        Self { url: path.canonicalize().unwrap_or(path).to_string_lossy().into_owned(), login: None }
    }

    /// Uses the login of `other`, if it has one.
    pub fn with_login_of(self, other: &Self) -> Self {
        Self { login: other.login.clone().or(self.login), ..self }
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
        let (host, path) = match self.url.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None => self.url.split_once(':').filter(|_| is_url(&self.url))?,
        };
        let host = host.rsplit('@').next()?;
        let host = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(host, _)| host);
        let path = path.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        (!host.is_empty()).then(|| format!("{}/{path}", host.trim_end_matches('.').to_lowercase()))
    }

    /// Its folder, if it is on this host.
    pub fn local(&self) -> Option<&Path> {
        Some(Path::new(self.url.strip_prefix("file://").unwrap_or(&self.url))).filter(|path| path.is_absolute())
    }
}

/// Applies the longest `url.<replacement><rule>` that `url` starts with.
fn rewrite(operator: &Operator, url: &str, rule: &str) -> Option<String> {
    let rules = operator
        .all()
        .filter_map(|(key, start)| Some((key.strip_prefix("url.")?.strip_suffix(rule)?, url.strip_prefix(start)?)));
    rules.min_by_key(|(_, rest)| rest.len()).map(|(replacement, rest)| format!("{replacement}{rest}"))
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::Remote;

    #[test]
    fn every_spelling_of_a_repository_has_one_name() {
        for url in ["https://u:p@H.example:8443/Org/r.git/", "git@h.example:Org/r.git", "ssh://git@h.example.:22/Org/r"]
        {
            assert_eq!(Remote::parse(url).host_and_path().as_deref(), Some("h.example/Org/r"), "{url}");
        }
        assert_eq!(["/srv/a:b", "file:///srv/r"].map(|url| Remote::parse(url).host_and_path()), [None, None]);
    }

    #[test]
    fn a_login_never_stays_in_a_url() {
        for (given, shown, password) in [
            ("https://u:p%40ss%@h.example:8443/a@b.git", "https://h.example:8443/a@b.git", Some("p@ss%")),
            ("https://u:p@ss@h.example/r", "https://h.example/r", Some("p@ss")),
            ("https://u:p/ss@h.example/r", "https://h.example/r", Some("p/ss")),
            ("https://token@h.example/r", "https://h.example/r", None),
            ("https://h.example:8443/a@b", "https://h.example:8443/a@b", None),
            ("ssh://git:pass@h.example/r", "ssh://git@h.example/r", None),
            ("git@h.example:r.git", "git@h.example:r.git", None),
        ] {
            let remote = Remote::parse(given);
            assert_eq!((remote.url(), remote.login().and_then(|login| login.password.as_deref())), (shown, password));
        }
    }
}
