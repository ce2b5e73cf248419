//! The operator's choice of where a fork's pull requests go.

use std::ffi::OsStr;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use skep_config::Config;
use skep_git::{Git, Source};
use skep_model::{Error, Result};
use skep_publish::target;
use skep_store::activity::Action;

use crate::Skep;

/// Where a fork's pull requests go.
#[derive(Clone, Copy, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// To the repository that it is a fork of
    Parent,
    /// To the fork itself
    Fork,
}

impl Skep {
    /// The `host/owner/name` that work on `place` is pushed to. That is a checkout, a URL, or such a
    /// name already.
    pub fn pushed_to(&self, place: &OsStr) -> Result<String> {
        let url = if Path::new(place).exists() {
            Source::resolve(&Git::from_env(), place, None, &self.folders.cache)?.destination()
        } else {
            let text = place.to_string_lossy();
            if text.contains("://") || text.contains('@') {
                text.into_owned()
            } else {
                format!("https://{text}")
            }
        };
        skep_git::repository_name(&url)
            .ok_or_else(|| Error::usage(format_args!("{url} is on no forge")))
    }

    /// The repository that has been chosen for the pull requests of `fork`.
    pub fn target_of(&self, fork: &str) -> Result<Option<String>> {
        let config = Config::for_names(&self.folders, vec![fork.to_owned()])?;
        Ok(target::chosen(&config, fork).map(str::to_owned))
    }

    /// Stores the choice for `fork` in the config, and returns the repository that it names.
    pub fn choose_target(&self, fork: &str, target: Target) -> Result<String> {
        let config = Config::for_names(&self.folders, vec![fork.to_owned()])?;
        let parent = target::parent_of(&config.forges()?, fork, &self.folders)?
            .ok_or_else(|| Error::usage(format_args!("its forge does not call {fork} a fork")))?;
        let chosen = match target {
            Target::Parent => parent,
            Target::Fork => fork.to_owned(),
        };
        // An entry in another letter case would stand beside the new one.
        let mut names = config.publish.targets.keys();
        let name = names.find(|name| name.eq_ignore_ascii_case(fork));
        let name = name.map_or(fork, String::as_str);
        skep_config::set_entry(&self.folders, ["publish", "targets"], name, &chosen)?;
        self.record(
            Action::Setting,
            format_args!("pull requests from {fork} go to {chosen}"),
        );
        Ok(chosen)
    }
}
