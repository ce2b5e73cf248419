//! Where skep keeps its config, state and cache.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};

/// skep's three folders, as absolute paths. They may not exist yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Folders {
    pub(crate) config: PathBuf,
    pub(crate) state: PathBuf,
    pub(crate) cache: PathBuf,
}

impl Folders {
    /// Follows XDG, unless `SKEP_HOME` (config and state) or `SKEP_CACHE` says otherwise.
    pub(crate) fn from_env() -> Result<Self> {
        let (config, state) = match named("SKEP_HOME")? {
            Some(home) => (home.clone(), home),
            None => (xdg("XDG_CONFIG_HOME", ".config")?, xdg("XDG_STATE_HOME", ".local/state")?),
        };
        let cache = named("SKEP_CACHE")?.map_or_else(|| xdg("XDG_CACHE_HOME", ".cache"), Ok)?;
        Ok(Self { config, state, cache })
    }

    pub(crate) fn all(&self) -> [&Path; 3] {
        [&self.config, &self.state, &self.cache]
    }
}

/// Creates `folder` and its parents, for their owner alone.
pub(crate) fn create_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).cannot(format_args!("create {}", folder.display()))
}

fn named(variable: &str) -> Result<Option<PathBuf>> {
    let value = env::var_os(variable).filter(|value| !value.is_empty());
    value.map(std::path::absolute).transpose().cannot(format_args!("make {variable} an absolute path"))
}

fn xdg(variable: &str, under_home: &str) -> Result<PathBuf> {
    // The XDG specification has a relative path ignored.
    let base = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    base.or(named("HOME")?.map(|home| home.join(under_home)))
        .map(|base| base.join("skep"))
        .ok_or_else(|| Error::usage("HOME is not set; set it, or set SKEP_HOME and SKEP_CACHE"))
}
