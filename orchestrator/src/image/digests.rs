//! The record of what a colony booted.

use std::fs;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_assets::{Assets, Recipe};

use super::Root;
use crate::colony::{Colony, Spec};
use crate::error::{Context, Result};

const FILE: &str = "digests.json";
const VERSION: u32 = 1;

/// The SHA-256 of each thing that the colony last started with.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Digests {
    version: u32,
    kernel: String,
    image: String,
    image_name: String,
    /// There is one for an agent that skep installs.
    agent: Option<String>,
}

impl Digests {
    /// Checks the kernel and the agent, and writes the record. Returns a warning if the colony had another image.
    pub(crate) fn record(spec: &Spec, root: &Root) -> Result<Option<String>> {
        let (assets, colony) = (Assets::new(&spec.folders.cache), spec.colony());
        let installed = spec.agent.as_ref().and_then(|agent| {
            let recipe = Recipe::agent(&agent.name).ok()?;
            agent
                .folder
                .as_ref()
                .is_some_and(|folder| assets.agent(&agent.name).is_ok_and(|own| own == *folder))
                .then_some(recipe)
        });
        let digest = |recipe| assets.digest(&recipe).map(|hex| format!("sha256:{hex}"));
        let now = Self {
            version: VERSION,
            kernel: digest(Recipe::kernel())?,
            image: root.digest.clone(),
            image_name: spec.settings.image.clone(),
            agent: installed.map(digest).transpose()?,
        };
        let changed = Self::read(&colony).is_some_and(|before| before.image != now.image);
        let bytes = serde_json::to_vec(&now).cannot("encode the colony's digests")?;
        fs::write(colony.folder.join(FILE), bytes).cannot("record the colony's digests")?;
        Ok(changed.then(|| format!("the image {} has been rebuilt since this colony last ran", now.image_name)))
    }

    /// `None` for a colony that has not started yet.
    pub(crate) fn read(colony: &Colony) -> Option<Self> {
        serde_json::from_slice(&fs::read(colony.folder.join(FILE)).ok()?).ok()
    }
}
