//! The organisations and repositories that a token is limited to.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_model::{Error, Result};

/// With both lists empty there is no limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RepositoryLimits {
    /// Each is `host/owner`, or a folder that holds checkouts.
    pub organisations: Vec<String>,
    /// Each is `host/owner/name`, or a checkout's folder.
    pub repositories: Vec<String>,
}

impl RepositoryLimits {
    /// Parses limits as a person writes them: URLs, `host/owner[/name]`, or whole paths of folders.
    pub fn new(organisations: &[String], repositories: &[String]) -> Result<Self> {
        Ok(Self {
            organisations: organisations
                .iter()
                .map(|written| normalise(written, 2, "host/owner"))
                .collect::<Result<_>>()?,
            repositories: repositories
                .iter()
                .map(|written| normalise(written, 3, "host/owner/name"))
                .collect::<Result<_>>()?,
        })
    }

    /// Whether every repository is allowed.
    pub fn is_unlimited(&self) -> bool {
        self.organisations.is_empty() && self.repositories.is_empty()
    }

    /// Whether any of a repository's `names` is inside the limits.
    pub fn cover<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        self.is_unlimited() || names.into_iter().any(|name| self.contain(name))
    }

    fn contain(&self, name: &str) -> bool {
        // Forges ignore letter case; file systems do not.
        let name = if name.starts_with('/') {
            name.to_owned()
        } else {
            name.to_lowercase()
        };
        self.repositories.contains(&name)
            || self
                .organisations
                .iter()
                .any(|organisation| Path::new(&name).starts_with(organisation))
    }
}

/// Brings one limit into the form that [`name_of`] returns. Unless it is a folder, it needs at
/// least `min_segments`, as in `example`.
fn normalise(written: &str, min_segments: usize, example: &str) -> Result<String> {
    let written = written.trim();
    // Without a scheme, git would take `host:3000/owner` for ssh's `host:path`.
    let first_part = written.split('/').next().unwrap_or_default();
    let has_port = first_part
        .split_once(':')
        .is_some_and(|(host, port)| !host.contains('@') && port.parse::<u16>().is_ok());
    let as_url = || name_of(&format!("https://{written}"));
    let name = if has_port {
        as_url()
    } else {
        name_of(written).or_else(as_url)
    };
    match name {
        Some(name) if name.starts_with('/') || name.split('/').count() >= min_segments => Ok(name),
        _ => Err(Error::usage(format_args!(
            "{written:?} is no place; write {example}, or the whole path of a folder"
        ))),
    }
}

/// The name by which a repository is compared with limits: a folder's real path, or a URL's
/// `host/path` in lower case.
///
/// `None` for a folder that does not exist, and for a URL that is not so plain that git, ssh and a
/// server are all sure to read it alike.
pub fn name_of(place: &str) -> Option<String> {
    if place.starts_with('/') {
        let real_path = Path::new(place).canonicalize().ok()?;
        return real_path.into_os_string().into_string().ok();
    }

    let (authority, path) = match place.split_once("://") {
        Some(("https" | "http" | "ssh", rest)) => rest.split_once('/')?,
        Some(_) => return None,
        // The short form for ssh, as in `git@host:owner/name`.
        None => place.split_once(':')?,
    };
    let (user, host_and_port) = authority.split_once('@').unwrap_or(("git", authority));
    let host = match host_and_port.split_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => host_and_port,
    };
    let path = path.trim_end_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);

    if !is_plain(user) || !is_plain(host) || !path.split('/').all(is_plain) {
        return None;
    }
    Some(format!("{host}/{path}").to_lowercase())
}

/// Whether a part of a URL can only be read as itself: not as an option, as `..` or as an escape.
fn is_plain(word: &str) -> bool {
    !word.starts_with('-')
        && !word.trim_matches('.').is_empty()
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places() -> RepositoryLimits {
        RepositoryLimits::new(
            &["Forge.test/Acme/".into()],
            &["https://forge.test/other/one.git".into()],
        )
        .unwrap()
    }

    fn inside(url: &str) -> bool {
        name_of(url).is_some_and(|name| places().cover([&*name]))
    }

    #[test]
    fn a_url_is_inside_the_limits_only_if_it_plainly_names_a_place_in_them() {
        for url in [
            "https://forge.test/acme/x",
            "git@forge.test:ACME/x.git",
            "ssh://git@forge.test:22/other/one/",
        ] {
            assert!(inside(url), "{url}");
        }
        for url in [
            "https://forge.test/acme-two/x",
            "https://forge.test/other/one-more",
            "https://forge.test/acme/../other/two",
            "https://forge.test/acme/%2e%2e/other/two",
            "https://forge.test@else.test/acme/x",
            "https://else.test#@forge.test/acme/x",
            "file://forge.test/acme/x",
            "helper::forge.test/acme/x",
            "forge.test/acme/x",
        ] {
            assert!(!inside(url), "{url}");
        }
    }

    #[test]
    fn a_repository_with_no_name_is_covered_only_if_there_are_no_limits() {
        assert!(!places().cover([]));
        assert!(RepositoryLimits::default().cover([]));
    }

    #[test]
    fn a_port_in_a_limit_is_no_part_of_its_path() {
        let limits = RepositoryLimits::new(&["forge.test:3000/acme".into()], &[]).unwrap();
        assert_eq!(limits.organisations, ["forge.test/acme"]);
    }

    #[test]
    fn a_limit_must_name_its_host() {
        assert!(RepositoryLimits::new(&["acme".into()], &[]).is_err());
        assert!(RepositoryLimits::new(&[], &["acme/x".into()]).is_err());
    }
}
