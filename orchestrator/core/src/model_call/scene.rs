//! What the tests of summaries and of routing share.

#[path = "../../../tests/models/mod.rs"]
mod models;

use skep_config::Config;
use skep_model::Folders;
use skep_store::create_private;

use self::models::Models;
use crate::Skep;

/// An install with the agent `mine`, and the providers `open` and `safe`, of which the second is
/// trusted.
pub(crate) struct Scene {
    _home: tempfile::TempDir,
    pub(crate) skep: Skep,
    pub(crate) models: Models,
}

pub(crate) fn made_up_token() -> String {
    format!("ghp_{}", "a1B2c3D4e".repeat(4))
}

impl Scene {
    pub(crate) fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let skep = Skep::at(Folders {
            config: home.path().join("config"),
            state: home.path().join("state"),
            cache: home.path().join("cache"),
        });
        create_private(&skep.folders.config).unwrap();
        create_private(&skep.folders.state).unwrap();
        Self {
            _home: home,
            skep,
            models: Models::start(),
        }
    }

    pub(crate) fn configure(&self, toml: &str) -> Config {
        let folders = &self.skep.folders;
        let open = self.models.provider("open", "openai-chat", "none");
        let safe = self.models.provider("safe", "anthropic", "trusted");
        let agent = "agent.mine.command = 'true'\nagent.mine.resume = 'true'";
        let toml = format!("{agent}\n{open}{safe}{toml}");
        std::fs::write(folders.config.join("config.toml"), toml).unwrap();
        Config::general(folders).unwrap()
    }
}
