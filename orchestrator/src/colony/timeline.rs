//! `boot.json`: how long each phase of a colony's last start took.

use std::fs;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_redact::Redactor;

use super::Colony;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Phase {
    name: String,
    ms: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Timeline {
    version: u32,
    phases: Vec<Phase>,
}

impl Timeline {
    /// A colony can do without it, so a failure is passed over.
    pub(crate) fn save(colony: &Colony, phases: &[(String, Duration)]) {
        let phase = |(name, length): &(String, Duration)| Phase {
            name: Redactor::new().redact_str(name),
            ms: length.as_micros() as f64 / 1e3,
        };
        let timeline = Self { version: VERSION, phases: phases.iter().map(phase).collect() };
        let _ = fs::write(colony.folder.join("boot.json"), crate::text::json(&timeline));
    }

    pub(crate) fn load(colony: &Colony) -> Vec<Phase> {
        let timeline = serde_json::from_slice(&fs::read(colony.folder.join("boot.json")).unwrap_or_default()).ok();
        timeline
            .filter(|timeline: &Self| timeline.version == VERSION)
            .map(|timeline| timeline.phases)
            .unwrap_or_default()
    }
}
