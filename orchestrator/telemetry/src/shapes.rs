//! The heartbeat and the usage batch. Neither has room for free text, so a sender can leak none
//! and a receiver can be handed none.
//!
//! The doc comments on and in the types here are also the text of the API's OpenAPI description.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use skep_model::{Result, text};

use crate::{Destination, Post};

const ID_DIGITS: usize = 32;
/// The most digits in each part of a version.
const VERSION_DIGITS: usize = 4;

/// 128 random bits, as 32 hex digits in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct InstallId(String);

impl InstallId {
    /// Draws one.
    pub fn random() -> Result<Self> {
        text::random_word().map(Self)
    }

    /// What is shown for a switch that is off, and so has no id yet.
    pub fn unset() -> Self {
        Self("0".repeat(ID_DIGITS))
    }

    /// Its digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn of(destination: Option<&Destination>) -> Self {
        destination.map_or_else(Self::unset, |destination| destination.id.clone())
    }
}

impl TryFrom<String> for InstallId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if id.len() != ID_DIGITS || !id.bytes().all(is_digit) {
            return Err("an id is 32 hex digits in lower case");
        }
        Ok(Self(id))
    }
}

/// A release of skep: three numbers, such as `0.1.0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Version(String);

impl Version {
    fn own() -> Self {
        let parts = [
            env!("CARGO_PKG_VERSION_MAJOR"),
            env!("CARGO_PKG_VERSION_MINOR"),
            env!("CARGO_PKG_VERSION_PATCH"),
        ];
        Self(parts.join("."))
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(version: String) -> Result<Self, Self::Error> {
        let is_number = |part: &str| {
            (1..=VERSION_DIGITS).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit())
        };
        if version.split('.').count() != 3 || !version.split('.').all(is_number) {
            return Err("a version is three numbers, such as 0.1.0");
        }
        Ok(Self(version))
    }
}

/// What an install was built for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Platform {
    /// Linux on x86-64.
    #[serde(rename = "linux-x86_64")]
    X86,
    /// Linux on 64-bit Arm.
    #[serde(rename = "linux-aarch64")]
    Arm,
}

impl Platform {
    const OWN: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm
    } else {
        Self::X86
    };
}

/// Says that an install's server is running.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    /// Random, and not the id of its usage.
    pub id: InstallId,
    /// Its release.
    pub version: Version,
    /// Its platform.
    pub platform: Platform,
    /// How many of its colonies are queued or running.
    pub colonies: u32,
}

impl Heartbeat {
    /// This install's heartbeat.
    pub fn post(to: Option<&Destination>, colonies: u32) -> Post {
        let heartbeat = Self {
            id: InstallId::of(to),
            version: Version::own(),
            platform: Platform::OWN,
            colonies,
        };
        Post::json(url(to, "heartbeat"), json!(heartbeat))
    }
}

/// An install's counts since its last batch.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// Random, and not the id of its heartbeat.
    pub id: InstallId,
    /// Its release.
    pub version: Version,
    /// Its platform.
    pub platform: Platform,
    /// The counts.
    pub counts: Counts,
}

impl Usage {
    /// This install's batch.
    pub fn post(to: Option<&Destination>, counts: Counts) -> Post {
        let usage = Self {
            id: InstallId::of(to),
            version: Version::own(),
            platform: Platform::OWN,
            counts,
        };
        Post::json(url(to, "usage"), json!(usage))
    }
}

fn url(to: Option<&Destination>, route: &str) -> Option<String> {
    Some(format!("{}/api/telemetry/{route}", to?.url))
}

/// Counts of the colonies whose run ended in some period.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "UsageCounts")]
pub struct Counts {
    /// All of them.
    pub colonies: u64,
    /// Those that ran an agent.
    pub with_agent: u64,
    /// Those whose command exited with 0.
    pub succeeded: u64,
    /// Those whose work is on a remote.
    pub published: u64,
    /// Their requests to models.
    pub model_requests: u64,
    /// The tokens of those requests.
    pub tokens: u64,
}

impl Counts {
    /// Adds `other`. A stranger's numbers may be of any size, so this cannot overflow.
    pub fn add(&mut self, other: Self) {
        self.colonies = self.colonies.saturating_add(other.colonies);
        self.with_agent = self.with_agent.saturating_add(other.with_agent);
        self.succeeded = self.succeeded.saturating_add(other.succeeded);
        self.published = self.published.saturating_add(other.published);
        self.model_requests = self.model_requests.saturating_add(other.model_requests);
        self.tokens = self.tokens.saturating_add(other.tokens);
    }
}
