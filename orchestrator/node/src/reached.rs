//! The origins that a child colony has reached. Whoever caches its result reads them, to know which
//! of the network rules that result depends on.

use std::fs;

use skep_model::passwords::Passwords;
use skep_proxy::{Origin, Summary};
use skep_store::Colony;

const FILE: &str = "reached.json";

/// Notes the origins of `summary`, unless that has left some out.
pub(crate) fn write(colony: &Colony, summary: &Summary, passwords: &Passwords) {
    let origins = Vec::from_iter(summary.reached.keys());
    let json = serde_json::json!(origins).to_string();
    // A guest chooses the names, and may put a password in one.
    if summary.unlisted == 0 && passwords.hide(&json) == json {
        save(colony, &Vec::from_iter(origins.into_iter().cloned()));
    }
}

/// Notes that these are all the origins that the child colony reached.
pub fn save(colony: &Colony, origins: &[Origin]) {
    // Without the file, the reader assumes that every rule was used.
    let _ = fs::write(colony.folder.join(FILE), skep_model::text::json(&origins));
}

/// Every origin that the child colony reached. `None` if they are not all known.
pub fn read(colony: &Colony) -> Option<Vec<Origin>> {
    serde_json::from_slice(&fs::read(colony.folder.join(FILE)).ok()?).ok()
}
