//! `spec.json`: a spec as JSON, with all that may hold a password moved into one sealed field.
//!
//! The rest stays readable. It includes every path, so that a state folder can move. It is also
//! enough to read a colony's work, so that no work is lost with the key.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use skep_model::{Context, Error, Result};
use skep_redact::Redactor;
use skep_secrets::{Sealed, Vault};
use zeroize::Zeroizing;

const VERSION: u32 = 2;
/// The version that skep 0.1 wrote, with nothing sealed.
const PLAIN_VERSION: u32 = 1;
/// What the vault is told that it seals. The same text is needed to open it.
const PURPOSE: &str = "the colony's spec";
/// What the readable part has in place of a string that is always sealed.
const STAND_IN: &str = "[sealed]";

/// The fields with a person's own text, in which a password need not look like one. These are JSON
/// pointers, in which `*` matches any one step.
const ALWAYS_SEALED: [&str; 12] = [
    "/command",
    "/message",
    "/passwords",
    "/agent/task",
    "/agent/prompt",
    "/agent/scripts/*",
    "/agent/variables",
    "/settings/environment/*/value",
    "/settings/kernel_args",
    "/settings/setup/commands",
    "/settings/egress/secrets",
    "/settings/forges/*/from",
];
/// The fields with skep's own names for things, which could hold a password only by chance.
const NEVER_SEALED: [&str; 7] = [
    "/id",
    "/reading",
    "/parent",
    "/forked_from",
    "/checkout/base",
    "/checkout/dirty_tree",
    "/checkout/rules",
];

/// The values that were taken out of a spec, each with the JSON pointer to its place.
type Taken = Vec<(String, Value)>;

/// The file's content for `spec`. It seals the fields in [`ALWAYS_SEALED`], and any other text in
/// which `redactor` finds a secret.
pub(super) fn encode(mut spec: Value, redactor: &Redactor, vault: &Vault) -> Result<Vec<u8>> {
    let mut taken = Taken::new();
    take_out(&mut spec, "", redactor, &mut taken);
    let plain = Zeroizing::new(serde_json::to_vec(&taken).cannot("encode the colony's spec")?);
    spec["sealed"] = vault.seal(PURPOSE, &plain)?.to_string().into();
    spec["version"] = VERSION.into();
    serde_json::to_vec(&spec).cannot("encode the colony's spec")
}

/// The spec in the file, with stand-ins for what is sealed.
pub(super) fn read(path: &Path) -> Result<Value> {
    let reading = format!("read {}", path.display());
    let bytes = fs::read(path).cannot(&reading)?;
    let spec: Value = serde_json::from_slice(&bytes).cannot(&reading)?;

    let version = spec["version"].as_u64();
    if version.is_some_and(|version| version > VERSION.into()) {
        return Err(Error::usage(format_args!(
            "{} is from a newer skep; upgrade this one",
            path.display()
        )));
    }
    Ok(spec)
}

/// Puts what is sealed back in its places.
pub(super) fn unseal(spec: &mut Value, vault: &Vault) -> Result<()> {
    if spec["version"] == PLAIN_VERSION {
        return Ok(());
    }
    let sealed =
        Sealed::deserialize(&spec["sealed"]).cannot("find the sealed part of the colony's spec")?;
    let taken: Taken = serde_json::from_slice(&vault.open(PURPOSE, &sealed)?)
        .cannot("decode the colony's spec")?;
    for (pointer, value) in taken {
        if let Some(place) = spec.pointer_mut(&pointer) {
            *place = value;
        }
    }
    Ok(())
}

/// Whether the file is a spec of skep 0.1, in which nothing is sealed.
pub(crate) fn is_plain(path: &Path) -> bool {
    version(path) == Some(PLAIN_VERSION)
}

/// Whether the file is a spec with a sealed part.
pub(crate) fn is_sealed(path: &Path) -> bool {
    version(path).is_some_and(|version| version > PLAIN_VERSION)
}

fn version(path: &Path) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let bytes = fs::read(path).ok()?;
    let spec: Versioned = serde_json::from_slice(&bytes).ok()?;
    Some(spec.version)
}

/// Moves all that must be sealed from `value` to `taken`, and leaves stand-ins. `pointer` is the
/// place of `value` in the spec.
fn take_out(value: &mut Value, pointer: &str, redactor: &Redactor, taken: &mut Taken) {
    if NEVER_SEALED.contains(&pointer) {
        return;
    }
    let is_always_sealed = ALWAYS_SEALED
        .iter()
        .any(|pattern| pointer_matches(pattern, pointer));
    let stand_in = match value {
        Value::Array(_) if is_always_sealed => Value::Array(Vec::new()),
        Value::String(_) if is_always_sealed => STAND_IN.into(),
        // An absolute path stays readable.
        Value::String(text) if !text.starts_with('/') => redactor.redact_str(text).into(),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                take_out(item, &format!("{pointer}/{index}"), redactor, taken);
            }
            return;
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                // A JSON pointer escapes these two characters.
                let name = name.replace('~', "~0").replace('/', "~1");
                take_out(field, &format!("{pointer}/{name}"), redactor, taken);
            }
            return;
        }
        _ => return,
    };
    if stand_in != *value {
        taken.push((pointer.to_owned(), std::mem::replace(value, stand_in)));
    }
}

fn pointer_matches(pattern: &str, pointer: &str) -> bool {
    let mut steps = pointer.split('/');
    for wanted in pattern.split('/') {
        let Some(step) = steps.next() else {
            return false;
        };
        if wanted != "*" && wanted != step {
            return false;
        }
    }
    steps.next().is_none()
}

/// Moves an agent's folders from where skep 0.1 kept them to the settings. The folder of an agent
/// that skep fetched is dropped, as a node finds that in its own cache.
pub(super) fn move_agent_folders(spec: &mut Value) {
    let agent = &spec["agent"];
    if agent.get("folder").is_none() {
        return;
    }
    let program = if agent["fetched"] == true {
        &Value::Null
    } else {
        &agent["folder"]
    };
    let folders = serde_json::json!({ "program": program, "plugins": agent["plugins"] });
    if let Some(settings) = spec["settings"].as_object_mut() {
        settings.insert("agent_folders".to_owned(), folders);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_password_in_any_field_is_sealed_and_comes_back_while_paths_stay_readable() {
        let folder = tempfile::tempdir().unwrap();
        let vault = Vault::at(folder.path());
        let spec = json!({
            "version": VERSION,
            "agent": { "task": "shapeless", "scripts": ["shapeless", null], "folder": "/home/known-one" },
            "settings": {
                "environment": [{ "name": "A", "value": "shapeless" }],
                "later": { "a/b~c": [format!("https://me:{}@host", "in-a-url"), "a known-one"] },
            },
        });
        let file = encode(spec.clone(), &Redactor::knowing(["known-one"]), &vault).unwrap();
        let text = String::from_utf8(file).unwrap();
        assert!(
            ["shapeless", "in-a-url", "a known-one"]
                .iter()
                .all(|secret| !text.contains(secret)),
            "{text}"
        );
        assert!(text.contains("/home/known-one"), "{text}");

        let mut read: Value = serde_json::from_str(&text).unwrap();
        unseal(&mut read, &vault).unwrap();
        read.as_object_mut().unwrap().remove("sealed");
        assert_eq!(read, spec);
    }
}
