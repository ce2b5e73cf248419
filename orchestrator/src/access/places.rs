//! The organisations and repositories that a token is limited to.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// With both lists empty there is no limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Places {
    /// Each is `host/owner`, or a folder that holds checkouts.
    pub(crate) organisations: Vec<String>,
    /// Each is `host/owner/name`, or a checkout's folder.
    pub(crate) repositories: Vec<String>,
}

impl Places {
    pub(crate) fn new(organisations: &[String], repositories: &[String]) -> Result<Self> {
        let normal = |written: &String, parts: usize, example: &str| {
            let written = written.trim();
            let name = name_of(written).or_else(|| name_of(&format!("https://{written}")));
            name.filter(|name| name.starts_with('/') || name.split('/').count() >= parts).ok_or_else(|| {
                Error::usage(format_args!("{written:?} is no place; write {example}, or the whole path of a folder"))
            })
        };
        Ok(Self {
            organisations: organisations.iter().map(|one| normal(one, 2, "host/owner")).collect::<Result<_>>()?,
            repositories: repositories.iter().map(|one| normal(one, 3, "host/owner/name")).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn is_unlimited(&self) -> bool {
        self.organisations.is_empty() && self.repositories.is_empty()
    }

    /// Whether any of a repository's `names` is inside the limits.
    pub(crate) fn cover<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let covers = |name: &str| {
            // Forges ignore letter case; file systems do not.
            let name = if name.starts_with('/') { name.to_owned() } else { name.to_lowercase() };
            self.repositories.contains(&name) || self.organisations.iter().any(|top| Path::new(&name).starts_with(top))
        };
        self.is_unlimited() || names.into_iter().any(covers)
    }
}

/// The real path of a folder, or `host/path` of a URL so plain that git, ssh and a server all read it alike.
pub(crate) fn name_of(place: &str) -> Option<String> {
    if place.starts_with('/') {
        return Path::new(place).canonicalize().ok()?.into_os_string().into_string().ok();
    }
    let (authority, path) = match place.split_once("://") {
        Some(("https" | "http" | "ssh", rest)) => rest.split_once('/')?,
        Some(_) => return None,
        None => place.split_once(':')?,
    };
    let is_plain = |word: &str| {
        !word.starts_with('-')
            && !word.trim_matches('.').is_empty()
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let (user, host) = authority.split_once('@').unwrap_or(("git", authority));
    let host = host.split_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host);
    let path = path.trim_end_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    [user, host].into_iter().chain(path.split('/')).all(is_plain).then(|| format!("{host}/{path}").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_inside_the_limits_only_if_it_plainly_names_a_place_in_them() {
        let places = Places::new(&["Forge.test/Acme/".into()], &["https://forge.test/other/one.git".into()]).unwrap();
        let inside = |url: &str| name_of(url).is_some_and(|name| places.cover([&*name]));
        for url in ["https://forge.test/acme/x", "git@forge.test:ACME/x.git", "ssh://git@forge.test:22/other/one/"] {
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
        assert!(!places.cover([]) && Places::default().cover([]));
        assert!(Places::new(&["acme".into()], &[]).is_err() && Places::new(&[], &["acme/x".into()]).is_err());
    }
}
