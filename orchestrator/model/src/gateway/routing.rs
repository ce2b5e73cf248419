//! The record of how `--model auto` chose a colony's model.
//!
//! The doc comments on and in the types here are also the text of the API's OpenAPI description.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NamedModel;
use crate::text;

/// Which models a colony was given, and why.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Routing {
    /// The oldest first. The last one holds.
    pub choices: Vec<RoutingChoice>,
    /// The rungs that it can still climb to, the next one first.
    pub above: Vec<NamedModel>,
}

/// One choice of a rung.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RoutingChoice {
    /// The model that was chosen.
    pub rung: NamedModel,
    /// Why.
    pub reason: String,
    /// The tokens that the classifier used for it.
    pub tokens: u64,
    /// What those cost, in US dollars. It is null if the classifier has no price.
    pub cost_usd: Option<f64>,
}

impl fmt::Display for RoutingChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, as {}", self.rung, self.reason)?;
        match self.cost_usd {
            _ if self.tokens == 0 => Ok(()),
            Some(cost) => write!(f, " ({} tokens, {})", self.tokens, text::cost(cost, 0)),
            None => write!(f, " ({} tokens)", self.tokens),
        }
    }
}
