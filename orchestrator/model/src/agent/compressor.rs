//! A proxy in the colony that shortens an agent's requests before they reach the gateway.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_gateway::Wire;

use super::{Builtin, Stream};
use crate::gateway::GatewayPolicy;
use crate::{Error, Result};

/// The APIs whose clients take their address from `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL`.
const WIRES: [Wire; 3] = [Wire::Messages, Wire::Responses, Wire::Chat];

/// The value of `agent.NAME.compress`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Compressor {
    /// Headroom, which is one of skep's assets.
    Headroom,
}

impl FromStr for Compressor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("headroom") {
            return Ok(Self::Headroom);
        }
        Err(format!(
            "{text:?} is not a compressor; use \"headroom\", or remove the key"
        ))
    }
}

impl Compressor {
    /// Where a colony finds its files.
    pub const FOLDER: &str = "/harness/headroom";

    /// Fails if the requests of the agent `name` would not pass through it.
    pub fn check_fits(
        self,
        name: &str,
        builtin: Option<&Builtin>,
        gateway: &GatewayPolicy,
    ) -> Result<()> {
        let stream = builtin.map(|builtin| builtin.stream);
        if matches!(stream, Some(Stream::Gemini | Stream::Opencode)) {
            return Err(Error::usage(format_args!(
                "skep cannot put Headroom in front of {name}, only of claude, codex and your own \
                 agents; unset agent.{name}.compress"
            )));
        }
        if WIRES.iter().all(|&wire| gateway.speaks(wire).is_none()) {
            return Err(Error::usage(format_args!(
                "Headroom needs a provider with Anthropic's or OpenAI's API; add one to \
                 agent.{name}.providers, or unset agent.{name}.compress"
            )));
        }
        Ok(())
    }

    /// The shell script that starts it, and that ends the turn if it does not start.
    pub(super) fn prelude(self) -> &'static str {
        match self {
            Self::Headroom => include_str!("headroom.sh"),
        }
    }
}
