//! The name of an image in a registry: `[HOST[:PORT]/]PATH[:TAG][@DIGEST]`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::{Digest, Error, Result, invalid, shown};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";
/// The distribution specification's limits.
const MAX_NAME: usize = 255;
const MAX_TAG: usize = 128;

/// An image's name with what Docker leaves out filled in: `python` is `docker.io/library/python:latest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    registry: String,
    pub(crate) repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The digest that it names, if it does.
    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// The same name, held to `digest`.
    #[must_use]
    pub fn at(&self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }

    /// Whether `place`, a registry with any number of the path's parts after it, holds this image.
    pub fn is_within(&self, place: &str) -> bool {
        let place = place.trim().trim_end_matches('/').to_ascii_lowercase();
        format!("{}/{}/", self.registry, self.repository).starts_with(&format!("{place}/"))
    }

    /// The host that answers for the registry.
    pub(crate) fn api_host(&self) -> &str {
        if self.registry == DOCKER_HUB { DOCKER_HUB_API } else { &self.registry }
    }

    /// What to ask the registry for.
    pub(crate) fn version(&self) -> String {
        self.digest.as_ref().map(Digest::to_string).or_else(|| self.tag.clone()).unwrap_or_default()
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let name = text.strip_prefix("docker://").unwrap_or(text);
        let (name, digest) = name.split_once('@').map_or((name, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, digest.is_none().then_some("latest")),
        };
        let name = name.to_ascii_lowercase();
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io" | DOCKER_HUB_API, path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, &*name),
        };
        let is_tag = |tag: &str| tag.len() <= MAX_TAG && is_word(tag.strip_prefix('_').unwrap_or(tag));
        // What stands before an `@` that no digest follows may be a login, so it is not repeated.
        if digest.is_some_and(|digest| digest.parse::<Digest>().is_err()) {
            return Err(invalid("in an image's name, only sha256: and 64 hexadecimal digits can follow an @"));
        }
        if name.len() > MAX_NAME || !is_authority(registry) || !path.split('/').all(is_word) || !tag.is_none_or(is_tag)
        {
            return Err(invalid(format_args!(
                "\"{}\" is not an image's name; write one such as python:3.13, ghcr.io/acme/dev:1 or ./image.tar",
                shown(text)
            )));
        }
        let official = registry == DOCKER_HUB && !path.contains('/');
        Ok(Self {
            registry: registry.to_owned(),
            repository: if official { format!("library/{path}") } else { path.to_owned() },
            tag: tag.map(str::to_owned),
            digest: digest.map(str::parse).transpose()?,
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Whether it is `HOST[:PORT]`.
fn is_authority(text: &str) -> bool {
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "0"));
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    port.parse::<u16>().is_ok() && address.map_or(is_word(host), |address| address.parse::<Ipv6Addr>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_completes_them() {
        let digest = Digest::of(b"");
        for (text, full) in [
            ("python", "docker.io/library/python:latest".to_owned()),
            (" Index.Docker.io/Python:3.13-RC\r\n", "docker.io/library/python:3.13-RC".to_owned()),
            ("docker://acme/dev", "docker.io/acme/dev:latest".to_owned()),
            ("localhost/dev", "localhost/dev:latest".to_owned()),
            ("[::1]:5000/a/b__c:_1", "[::1]:5000/a/b__c:_1".to_owned()),
            (&format!("ghcr.io/a@{digest}"), format!("ghcr.io/a@{digest}")),
            (&format!("a:1@{digest}"), format!("docker.io/library/a:1@{digest}")),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), full);
        }
        let hosts = ["python", "ghcr.io/a"].map(|text| text.parse::<Reference>().unwrap().api_host().to_owned());
        assert_eq!(hosts, ["registry-1.docker.io", "ghcr.io"]);
        let long = "a".repeat(MAX_NAME + 1);
        for text in
            ["", "a:", "a//b", "a.io/../b", "a.io/b?c", "a.io:x/b", "a b", "a@sha256:0", "https://a.io/b", &long]
        {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
        assert!(!"me:hidden@a.io/b".parse::<Reference>().unwrap_err().to_string().contains("hidden"));
    }

    #[test]
    fn a_place_holds_only_what_lies_below_its_whole_parts() {
        let image: Reference = "ghcr.io/acme/dev:1".parse().unwrap();
        assert!(["ghcr.io", "GHCR.io/acme/", "ghcr.io/acme/dev"].iter().all(|place| image.is_within(place)));
        assert!(!["", "/", "ghcr", "ghcr.io/ac", "ghcr.io:1", "acme"].iter().any(|place| image.is_within(place)));
    }
}
