//! Brings an image into the cache, and holds its tag to the digest that it had first.

use std::path::PathBuf;

use skep_image::{Archive, Cache, Image, Login, Origin, Pins, Reference, Registry};

use super::Name;
use crate::config::Effective;
use crate::error::{Error, Result};
use crate::folders::{Folders, create_private};
use crate::settings::Size;

/// Below this a pull is over too soon to report on.
const QUIET_BYTES: u64 = 20 << 20;

pub(crate) fn cache(folders: &Folders) -> Cache {
    Cache::new(folders.cache.join("images"))
}

pub(crate) fn pins(folders: &Folders) -> Pins {
    Pins::at(folders.config.join("images.lock"))
}

pub(crate) struct Images<'a> {
    folders: &'a Folders,
    config: &'a Effective,
}

impl<'a> Images<'a> {
    pub(crate) fn new(folders: &'a Folders, config: &'a Effective) -> Self {
        Self { folders, config }
    }

    /// A tag that is pinned and cached takes no network.
    pub(crate) fn get(&self, name: &Name, say: &mut dyn FnMut(String)) -> Result<Image> {
        let cache = cache(self.folders);
        match name {
            Name::Builtin(_) => {
                Err(Error::usage(format_args!("{name} is one of skep's own; `skep setup --image {name}` builds it")))
            }
            Name::Digest(digest) => (cache.find(digest))
                .ok_or_else(|| Error::usage(format_args!("there is no image {digest}; see `skep image list`"))),
            Name::Local(path) => Archive::open(path, cache.folder(), self.max_size()?)
                .map_err(|error| about(name, error))
                .and_then(|archive| self.convert(name, &archive, say)),
            Name::Remote(reference) => {
                let pinned = || Ok::<_, Error>(pins(self.folders).read()?.remove(&reference.to_string()));
                match reference.digest().cloned().map_or_else(pinned, |digest| Ok(Some(digest)))? {
                    Some(digest) => cache.find(&digest).map_or_else(|| self.pull(&reference.at(digest), say), Ok),
                    None => {
                        let digest = self.pull(reference, say)?.digest;
                        create_private(&self.folders.config)?;
                        // Of two that pull a tag at once, the first to get here decides for both.
                        pins(self.folders).edit(|pins| _ = pins.entry(reference.to_string()).or_insert(digest))?;
                        self.get(name, say).inspect(|image| {
                            say(format!("{name} is pinned to {}; `skep image update` moves it", image.digest));
                        })
                    }
                }
            }
        }
    }

    /// Gets what the registry has under `reference` now, whatever is pinned.
    pub(crate) fn pull(&self, reference: &Reference, say: &mut dyn FnMut(String)) -> Result<Image> {
        let (name, host) = (Name::Remote(reference.clone()), reference.registry());
        let secret = self.config.maybe::<String>(&format!("registry.{host}.secret"))?;
        let login = || match &secret {
            Some(secret) => {
                let found = skep_secrets::Store::open(&self.folders.config).get(secret);
                let value = found.map_err(|cause| skep_image::Error::Failed(cause.to_string()))?;
                let missing =
                    || skep_image::Error::Invalid(format!("its login is missing; run `skep secret set {secret}`"));
                Login::new(value.ok_or_else(missing)?.expose()).map(Some)
            }
            None => docker_folder().map_or(Ok(None), |folder| Login::from_docker(&folder.join("config.json"), host)),
        };
        self.convert(&name, &Registry::new(reference, login).map_err(|error| about(&name, error))?, say)
    }

    fn convert(&self, name: &Name, origin: &dyn Origin, say: &mut dyn FnMut(String)) -> Result<Image> {
        let mut said = None;
        let mut progress = |done: u64, total: u64| {
            let tenths = if total < QUIET_BYTES { 0 } else { done * 10 / total };
            if said.replace(tenths) != Some(tenths) {
                say(format!("converting {name}: {}% of {:.1} MiB", tenths * 10, total as f64 / f64::from(1 << 20)));
            }
        };
        create_private(&self.folders.cache.join("images"))?;
        cache(self.folders).add(origin, self.max_size()?, &mut progress).map_err(|error| about(name, error))
    }

    fn max_size(&self) -> Result<u64> {
        Ok(self.config.one::<Size>("images.max-size")?.0)
    }
}

fn docker_folder() -> Option<PathBuf> {
    let named = std::env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")))
}

fn about(name: &Name, error: skep_image::Error) -> Error {
    let hint = match error {
        skep_image::Error::Unreachable(_) if std::env::var_os("SKEP_LAB").is_some() => {
            format!("\nA lab has no network without --net; run `skep image pull {name}` outside it first.")
        }
        _ => String::new(),
    };
    let error = Error::from(error);
    Error::new(error.fault, format_args!("cannot use the image {name}: {error}{hint}"))
}
