//! The layered config. From the first layer to the last: the defaults, the user's `config.toml`
//! with its organisation and repository sections, the repository's own `.skep/config.toml`, and
//! flags.
//!
//! [`Layers`] holds the user's file and the overrides. Merging them for one repository gives a
//! [`Config`], which has a field for each section, and in that a field for each key. `keys.rs`
//! declares them all.

mod agents;
mod checks;
mod choices;
mod declare;
mod edit;
mod file;
mod fixtures;
mod forges;
mod gateway;
mod keys;
mod merge;
mod mode;
mod network;
mod overrides;
mod reference;
mod routing;
mod schema;
mod settings;
mod source;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use skep_model::{Error, Folders, Result};

pub use self::checks::{memory, user};
pub use self::choices::Screening;
pub use self::edit::{add_for_repository, set, set_entry};
use self::file::{Found, Origin, Part, Scope};
pub use self::fixtures::Fixtures;
pub use self::keys::*;
use self::merge::Merged;
pub use self::network::{NetworkFlags, WrongValue};
pub use self::overrides::{Overrides, Spelling};
pub use self::reference::reference;
use self::schema::{Kind, SCHEMA};
pub use self::source::Source;

/// Linux's `PATH_MAX`. No longer path names a file.
const MAX_PATH: usize = 4096;

/// A repository's own config. It is read from the base commit, and can only narrow.
pub const REPOSITORY_FILE: &str = ".skep/config.toml";

/// The repository that a colony is for, as far as the config cares.
#[derive(Default)]
pub struct Subject {
    /// Its folder, and its origin as `host/owner/name`.
    pub names: Vec<String>,
    /// [`REPOSITORY_FILE`] in its base commit.
    pub own_file: Option<Vec<u8>>,
}

/// The layers that the operator controls, checked but not yet merged.
pub struct Layers {
    folders: Folders,
    user: Vec<Part>,
    overrides: Vec<Found>,
}

impl Layers {
    /// Reads the user's file, and checks it and `overrides`.
    pub fn load(folders: &Folders, overrides: &Overrides) -> Result<Self> {
        let user = read_user_file(folders)?;
        let mut overrides = overrides.check()?;
        // The variable counts as a last override, so it wins over every other layer.
        if let Some(text) = std::env::var_os(mode::VARIABLE)
            && !text.is_empty()
        {
            let key = SCHEMA.get(mode::KEY).expect("the mode is a key");
            let source = Source::Override(mode::VARIABLE.to_owned());
            overrides.push(Found::outside_files(key, &text.to_string_lossy(), source)?);
        }
        Ok(Self {
            folders: folders.clone(),
            user,
            overrides,
        })
    }

    /// Merges all layers for one repository.
    pub fn for_repository(&self, subject: &Subject) -> Result<Config> {
        let defaults = defaults()?;
        let own_file = subject.own_file.as_deref().unwrap_or_default();
        let repository = file::parse(Origin::Repository, own_file)?;

        let mut merged = Merged::default();
        for found in &defaults {
            merged.set(found);
        }
        for part in self.user.iter().filter(|part| covers(&part.scope, subject)) {
            for found in &part.values {
                merged.set(found);
            }
        }
        for part in &repository {
            for found in &part.values {
                merged.narrow(&part.scope, found);
            }
        }
        for found in &self.overrides {
            merged.set(found);
        }
        Config::read(merged, &self.folders)
    }
}

impl Config {
    /// The operator's config as it is now, for no repository in particular.
    pub fn general(folders: &Folders) -> Result<Self> {
        Layers::load(folders, &Overrides::default())?.for_repository(&Subject::default())
    }

    /// The operator's config as it is now, for the repository with these [names](Subject::names).
    /// The repository's own file is not read.
    pub fn for_names(folders: &Folders, names: Vec<String>) -> Result<Self> {
        let subject = Subject {
            names,
            own_file: None,
        };
        Layers::load(folders, &Overrides::default())?.for_repository(&subject)
    }
}

/// The first layer: the default of each key that is not under a name of the user's choice.
fn defaults() -> Result<Vec<Found>> {
    let mut defaults = Vec::new();
    for key in SCHEMA.keys() {
        if let Kind::One(default) = key.kind
            && !key.name.contains('*')
        {
            defaults.push(Found::outside_files(key, default, Source::Default)?);
        }
    }
    Ok(defaults)
}

/// The parts of the user's `config.toml`, in the order of their layers. A missing file has none.
fn read_user_file(folders: &Folders) -> Result<Vec<Part>> {
    let path = folders.config.join("config.toml");
    let mut bytes = Vec::new();
    let read = std::fs::File::open(&path).and_then(|file| {
        file.take(file::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    if let Err(error) = read
        && error.kind() != ErrorKind::NotFound
    {
        return Err(Error::usage(format_args!(
            "cannot read {}: {error}",
            path.display()
        )));
    }

    let mut parts = file::parse(Origin::Operator(&path.to_string_lossy()), &bytes)?;
    let values = parts.iter_mut().flat_map(|part| &mut part.values);
    for found in values.filter(|found| found.key.is_path) {
        let resolved = folders.config.join(expand_home(&found.text));
        found.text = resolved.to_string_lossy().into_owned();
    }
    parts.sort_by(|a, b| a.scope.cmp(&b.scope));
    Ok(parts)
}

/// Puts `place` before `cause`, unless it is there already, as in the errors of the proxy's flags.
fn named(place: &str, cause: impl Display) -> String {
    let cause = cause.to_string();
    if cause.starts_with(place) {
        cause
    } else {
        format!("{place}: {cause}")
    }
}

/// Whether a section of the user's file applies to `subject`. An organisation is a leading part of
/// a repository's name: `github.com/acme`, or a folder that holds checkouts.
fn covers(scope: &Scope, subject: &Subject) -> bool {
    let (Scope::Organisation(written) | Scope::Repository(written)) = scope else {
        return true;
    };
    let written = expand_home(written);
    // Forges ignore letter case; file systems do not.
    let normal = |name: &Path| {
        if name.is_absolute() {
            real(name)
        } else {
            name.to_string_lossy().to_lowercase().into()
        }
    };
    subject
        .names
        .iter()
        .map(|name| normal(Path::new(name)))
        .any(|name| match scope {
            Scope::Organisation(_) => {
                !written.as_os_str().is_empty() && name.starts_with(normal(&written))
            }
            _ => name == normal(&written),
        })
}

/// Replaces a leading `~/` by the user's home folder, if that is known.
pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// `path` with symbolic links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    for ancestor in path.ancestors() {
        if ancestor.as_os_str().len() <= MAX_PATH
            && let Ok(resolved) = ancestor.canonicalize()
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            return resolved.join(rest);
        }
    }
    path.to_owned()
}
