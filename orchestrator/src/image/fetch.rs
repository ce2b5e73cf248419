//! Brings an image into the cache, and holds its tag to the digest that it had first.

use std::cell::RefCell;
use std::path::PathBuf;

use skep_image::{Archive, Cache, Image, Login, Origin, Pins, Reference, Registry};

use super::Name;
use crate::config::Effective;
use crate::error::{Error, Result};
use crate::folders::{Folders, create_private};
use crate::units::Size;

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
            Name::Remote(reference) => self.get_remote(reference, say),
        }
    }

    fn get_remote(&self, reference: &Reference, say: &mut dyn FnMut(String)) -> Result<Image> {
        let (pins, tag) = (pins(self.folders), reference.to_string());
        let known = match reference.digest() {
            Some(digest) => Some(digest.clone()),
            None => pins.read()?.remove(&tag),
        };
        let digest = match known {
            Some(digest) => digest,
            None => {
                let pulled = self.pull(reference, say)?.digest;
                create_private(&self.folders.config)?;
                // Of two that pull a tag at once, the first to get here decides for both.
                let pinned = pins.edit(|pins| pins.entry(tag).or_insert(pulled).clone())?;
                say(format!("{reference} is pinned to {pinned}; `skep image update` moves it"));
                pinned
            }
        };
        cache(self.folders).find(&digest).map_or_else(|| self.pull(&reference.at(digest), say), Ok)
    }

    /// Gets what the registry has under `reference` now, whatever is pinned.
    pub(crate) fn pull(&self, reference: &Reference, say: &mut dyn FnMut(String)) -> Result<Image> {
        let (name, host) = (Name::Remote(reference.clone()), reference.registry());
        let secret = self.config.maybe::<String>(&format!("registry.{host}.secret"))?;
        let say = RefCell::new(say);
        let login = || match &secret {
            Some(secret) => self.stored_login(secret).map(Some),
            // Docker Hub and GHCR ask even for a public image, which a locked keyring must not put out of reach.
            None => Ok(dockers_login(host).unwrap_or_else(|cause| {
                say.borrow_mut()(format!("asking {host} without a login: {cause}"));
                None
            })),
        };
        let registry = Registry::new(reference, login).map_err(|error| about(&name, error))?;
        self.convert(&name, &registry, &mut |line| say.borrow_mut()(line))
    }

    fn stored_login(&self, secret: &str) -> Result<Login, skep_image::Error> {
        use skep_image::Error::{Failed, Invalid};
        let found = skep_secrets::Store::open(&self.folders.config).get(secret);
        let value = found.map_err(|cause| Failed(cause.to_string()))?;
        Login::new(
            value.ok_or_else(|| Invalid(format!("its login is missing; run `skep secret set {secret}`")))?.expose(),
        )
    }

    fn convert(&self, name: &Name, origin: &dyn Origin, say: &mut dyn FnMut(String)) -> Result<Image> {
        let mut said = None;
        let mut progress = |done: u64, total: u64| {
            let tenths = if total < QUIET_BYTES { 0 } else { done * 10 / total };
            if said.replace(tenths) != Some(tenths) {
                say(format!("converting {name}: {}% of {:.1} MiB", tenths * 10, total as f64 / f64::from(1 << 20)));
            }
        };
        let cache = cache(self.folders);
        create_private(cache.folder())?;
        cache.add(origin, self.max_size()?, &mut progress).map_err(|error| about(name, error))
    }

    fn max_size(&self) -> Result<u64> {
        Ok(self.config.one::<Size>("images.max-size")?.0)
    }
}

fn dockers_login(host: &str) -> Result<Option<Login>, skep_image::Error> {
    let named = std::env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    let folder = named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    folder.map_or(Ok(None), |folder| Login::from_docker(&folder.join("config.json"), host))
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
