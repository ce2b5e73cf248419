//! The layered config: defaults, the user's `config.toml` with its organisation and repository sections, the
//! repository's own `.skep/config.toml`, and flags.

mod checks;
mod edit;
mod effective;
mod file;
mod gateway;
mod keys;
mod mode;
mod reference;
mod schema;
mod settings;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

pub(crate) use self::checks::memory;
pub(crate) use self::edit::set;
pub(crate) use self::effective::Effective;
use self::file::{Found, Scope};
use self::keys::KEYS;
pub(crate) use self::mode::Mode;
pub(crate) use self::reference::reference;
use self::schema::Key;
use crate::error::{Error, Result};
use crate::folders::Folders;

pub(crate) const REPOSITORY_FILE: &str = ".skep/config.toml";

/// The repository that a colony is for, as far as the config cares.
#[derive(Default)]
pub(crate) struct Subject {
    /// Its folder, and its origin as `host/owner/name`.
    pub(crate) names: Vec<String>,
    /// [`REPOSITORY_FILE`] in its base commit.
    pub(crate) own_file: Option<Vec<u8>>,
}

pub(crate) struct Config {
    folders: Folders,
    user: Vec<Found>,
    flags: Vec<Found>,
}

impl Config {
    /// Reads the user's file, and checks it and `flags`: each is a key, the flag's spelling and its value.
    pub(crate) fn load(folders: &Folders, mut flags: Vec<(&str, &str, String)>) -> Result<Self> {
        let mode = std::env::var_os(mode::VARIABLE).filter(|mode| !mode.is_empty());
        flags.extend(mode.map(|mode| ("mode", mode::VARIABLE, mode.to_string_lossy().into_owned())));
        let path = folders.config.join("config.toml");
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(&path).and_then(|file| file.take(file::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        if let Some(error) = read.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            return Err(Error::usage(format_args!("cannot read {}: {error}", path.display())));
        }
        let mut user = file::parse(&path.to_string_lossy(), &bytes)?;
        for found in user.iter_mut().filter(|found| found.key.is_path) {
            found.text = folders.config.join(expand_home(&found.text)).to_string_lossy().into_owned();
        }
        user.sort_by(|a, b| a.scope.cmp(&b.scope));

        let flag = |(name, spelling, text): (&str, &str, String)| {
            (Key::of(name).check)(&text).map_err(|cause| Error::usage(named(spelling, cause)))?;
            Ok(Found::outside_files(name, text, spelling))
        };
        Ok(Self { folders: folders.clone(), user, flags: flags.into_iter().map(flag).collect::<Result<_>>()? })
    }

    /// The operator's config as it is now, for no repository in particular.
    pub(crate) fn general(folders: &Folders) -> Result<Effective> {
        Self::load(folders, Vec::new())?.for_subject(&Subject::default())
    }

    /// The operator's config as it is now, for the repository of a colony that exists.
    pub(crate) fn for_colony(spec: &crate::colony::Spec) -> Result<Effective> {
        let names = spec.checkout.iter().map(|checkout| checkout.source().to_owned()).chain(spec.repository.clone());
        Self::load(&spec.folders, Vec::new())?.for_subject(&Subject { names: names.collect(), own_file: None })
    }

    pub(crate) fn for_subject(&self, subject: &Subject) -> Result<Effective> {
        let mut effective = Effective::defaults(&self.folders);
        self.user.iter().filter(|found| covers(&found.scope, subject)).for_each(|found| effective.set(found));
        for found in file::parse(REPOSITORY_FILE, subject.own_file.as_deref().unwrap_or_default())? {
            effective.narrow(&found);
        }
        self.flags.iter().for_each(|found| effective.set(found));
        effective.values.sort_by_key(|value| KEYS.iter().position(|key| key.name == value.pattern));
        Ok(effective)
    }
}

/// The flag of `skep run` that sets the key `name`.
pub(crate) fn flag(name: &str) -> &'static str {
    Key::of(name).flag.expect("the schema names its flag")
}

/// The proxy's errors name their flag already.
fn named(place: &str, cause: impl Display) -> String {
    let cause = cause.to_string();
    if cause.starts_with(place) { cause } else { format!("{place}: {cause}") }
}

/// An organisation is a leading part of a repository's name: `github.com/acme`, or a folder that holds checkouts.
fn covers(scope: &Scope, subject: &Subject) -> bool {
    let (Scope::Organisation(written) | Scope::Repository(written)) = scope else { return true };
    let written = expand_home(written);
    // Forges ignore letter case; file systems do not.
    let normal =
        |name: &Path| if name.is_absolute() { real(name) } else { name.to_string_lossy().to_lowercase().into() };
    subject.names.iter().map(|name| normal(Path::new(name))).any(|name| match scope {
        Scope::Organisation(_) => !written.as_os_str().is_empty() && name.starts_with(normal(&written)),
        _ => name == normal(&written),
    })
}

pub(crate) fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// `path` without symbolic links, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let resolved =
        path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    resolved.unwrap_or_else(|| path.to_owned())
}
