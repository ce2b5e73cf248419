//! Which root image a colony boots: one of skep's own, one from a registry, or a local archive.

mod devcontainer;
mod digests;
mod fetch;

use std::path::PathBuf;
use std::str::FromStr;

use skep_assets::{Assets, Recipe};
use skep_git::Source;
use skep_image::{Digest, Reference};

pub(crate) use self::digests::Digests;
pub(crate) use self::fetch::{Images, cache, pins};
use crate::config::{Config, Effective};
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::settings::Settings;

const KEY: &str = "colony.image";
const ARCHIVE_ENDINGS: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];
/// The guest sets these to files that hold the colony's CA, which an image's own would lack.
const TRUST_VARIABLES: [&str; 4] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];

/// What `--image` takes. The spelling alone decides which it is, never what files there are.
pub(crate) enum Name {
    Builtin(String),
    Local(PathBuf),
    /// One that is in the cache.
    Digest(Digest),
    Remote(Reference),
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (text, lower) = (text.trim(), text.trim().to_ascii_lowercase());
        Ok(if Recipe::image(&lower).is_ok() {
            Self::Builtin(lower)
        } else if text.starts_with(['/', '.', '~']) || ARCHIVE_ENDINGS.iter().any(|ending| lower.ends_with(ending)) {
            Self::Local(text.into())
        } else if lower.starts_with("sha256:") {
            Self::Digest(text.parse()?)
        } else {
            Self::Remote(text.parse()?)
        })
    }
}

impl From<skep_image::Error> for Error {
    fn from(error: skep_image::Error) -> Self {
        if matches!(error, skep_image::Error::Invalid(_)) { Self::usage(error) } else { Self::failed(error) }
    }
}

/// Whether someone other than the operator may name this image, where `places` are those of `images.allow`.
pub(crate) fn is_allowed<'a>(name: &str, mut places: impl Iterator<Item = &'a str>) -> bool {
    match name.parse() {
        Ok(Name::Builtin(_)) => true,
        Ok(Name::Remote(reference)) => places.any(|place| reference.is_within(place)),
        _ => false,
    }
}

/// Settles a new colony's image in `settings`, and fetches it if need be.
pub(crate) fn choose(
    settings: &mut Settings,
    (effective, source): (&Effective, Option<&Source>),
    folders: &Folders,
    say: &mut dyn FnMut(String),
) -> Result<()> {
    let from = effective.values.iter().find(|value| value.key == KEY).map_or("", |value| &value.from);
    let places = effective.list::<String>("images.allow")?;
    if let Some(source) = source.filter(|_| from == "default" && !places.is_empty()) {
        match devcontainer::image(source)? {
            Ok(Some(name)) if is_allowed(&name, places.iter().map(String::as_str)) => settings.image = name,
            Ok(Some(name)) => {
                say(format!("devcontainer.json: {name:?} is ignored, as `images.allow` does not cover it"))
            }
            Ok(None) => {}
            Err(cause) => say(format!("devcontainer.json is ignored: {cause}")),
        }
    }
    let name = match settings.image.parse()? {
        Name::Builtin(name) => {
            settings.image = name;
            return Root::of(settings, folders).map(drop);
        }
        Name::Local(path) => {
            let path = crate::config::expand_home(&path.to_string_lossy());
            let path = if from.starts_with("--") { path } else { folders.config.join(path) };
            Name::Local(std::path::absolute(&path).unwrap_or(path))
        }
        other => other,
    };
    settings.image_digest = Some(Images::new(folders, effective).get(&name, say)?.digest);
    settings.image = name.to_string();
    Ok(())
}

/// Sees to it that a colony which has run before still has the very image that it had.
pub(crate) fn keep(settings: &Settings, folders: &Folders, say: &mut dyn FnMut(String)) -> Result<()> {
    if let Some(digest) = settings.image_digest.clone().filter(|digest| cache(folders).find(digest).is_none()) {
        let name = match settings.image.parse()? {
            Name::Remote(reference) => Name::Remote(reference.at(digest)),
            other => other,
        };
        Images::new(folders, &Config::general(folders)?).get(&name, say)?;
    }
    Root::of(settings, folders).map(drop)
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Builtin(name) => name.fmt(f),
            Self::Local(path) => path.display().fmt(f),
            Self::Digest(digest) => digest.fmt(f),
            Self::Remote(reference) => reference.fmt(f),
        }
    }
}

/// A colony's image, checked against its digest.
pub(crate) struct Root {
    pub(crate) file: PathBuf,
    pub(crate) digest: String,
    pub(crate) environment: Vec<(String, String)>,
}

impl Root {
    pub(crate) fn of(settings: &Settings, folders: &Folders) -> Result<Self> {
        let (name, assets) = (&settings.image, Assets::new(&folders.cache));
        let Some(digest) = &settings.image_digest else {
            let (file, digest) = (assets.image(name)?, assets.digest(&Recipe::image(name)?)?);
            let digest = format!("sha256:{digest}");
            return Ok(Self { file, digest, environment: Vec::new() });
        };
        let mut image = cache(folders).find(digest).ok_or_else(|| {
            Error::failed(format_args!(
                "the colony's image, {name} as {digest}, is damaged or gone; `skep image pull` brings it back"
            ))
        })?;
        image.environment.retain(|(name, _)| !TRUST_VARIABLES.contains(&&**name));
        Ok(Self { file: image.file, digest: digest.to_string(), environment: image.environment })
    }

    /// `program` as the guest's allow-list takes it: a bare name is sought on the image's own `PATH` first.
    pub(crate) fn on_path(&self, program: &str) -> String {
        let path = self.environment.iter().rfind(|(name, _)| name == "PATH").filter(|_| !program.contains('/'));
        let folders = path.iter().flat_map(|(_, path)| path.split(':')).filter(|folder| folder.starts_with('/'));
        folders.map(|folder| format!("{folder}/{program}:")).chain([program.to_owned()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::is_allowed;

    #[test]
    fn others_may_name_only_skeps_images_and_those_in_an_allowed_place() {
        let allowed = |name: &str| is_allowed(name, ["ghcr.io/acme", "docker.io/library"].into_iter());
        assert!(["base", "python:3.13", "GHCR.io/acme/dev"].into_iter().all(allowed));
        let digest = skep_image::Digest::of(b"").to_string();
        for name in ["ghcr.io/acme2/dev", "someone/python", "/etc", "../x", "~/x", "ghcr.io/acme/x.tar", &digest, ""] {
            assert!(!allowed(name), "{name}");
        }
    }
}
