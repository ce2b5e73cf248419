//! A model, together with the provider that runs it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The longest name that the gateway takes for a model.
const MAX_NAME: usize = 128;

/// `PROVIDER/MODEL`. The model's own name may have further slashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct NamedModel {
    /// A built-in provider, or one from the config.
    pub provider: String,
    /// What that provider calls it.
    pub model: String,
}

impl FromStr for NamedModel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match text.trim().split_once('/') {
            Some((provider, model)) if is_name(provider) && is_name(model) => Ok(Self {
                provider: provider.to_ascii_lowercase(),
                model: model.to_owned(),
            }),
            _ => Err("write PROVIDER/MODEL, such as anthropic/claude-haiku-4-5".to_owned()),
        }
    }
}

impl fmt::Display for NamedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}
