//! Reports as `--json` has printed them.

use serde::Deserialize;

use crate::Error;

/// One run. Fields with a default are missing from those of an older skep.
#[derive(Deserialize)]
pub(crate) struct Saved {
    pub(crate) host: Host,
    #[serde(default)]
    pub(crate) command: String,
    pub(crate) results: Vec<Row>,
    pub(crate) notes: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Host {
    pub(crate) cpu: String,
    pub(crate) cores: usize,
    pub(crate) kernel: String,
    pub(crate) lab: bool,
    pub(crate) optimised: bool,
    pub(crate) memory_mib: Option<u64>,
    pub(crate) is_virtual: Option<bool>,
    pub(crate) skep: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Row {
    pub(crate) measure: String,
    pub(crate) subject: String,
    pub(crate) median: f64,
    pub(crate) unit: String,
    pub(crate) better: String,
    pub(crate) samples: usize,
    pub(crate) spread: f64,
    pub(crate) ratio: Option<f64>,
}

/// Reads the JSON of one report after another.
pub(crate) fn read(reports: &[u8]) -> Result<Vec<Saved>, Error> {
    let json = skep_text::decode(reports)?;
    let reports = serde_json::Deserializer::from_str(&json).into_iter();
    let reports = reports.collect::<Result<Vec<Saved>, _>>()?;
    if reports.is_empty() {
        return Err("it holds no results".into());
    }
    Ok(reports)
}

/// `text` as the content of an element of HTML or SVG.
pub(crate) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace(char::is_control, "")
}
