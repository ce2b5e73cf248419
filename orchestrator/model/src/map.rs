//! A repository's architecture map: the format in which a colony writes it, and the note that it
//! becomes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_redact::Redactor;

use crate::text;

/// Where in `/harness/out` a colony writes its map.
pub const FILE: &str = "map.json";
/// As for any note: a person has to read it, and so does every later agent.
pub const MAX_BYTES: usize = 16 << 10;
/// More boxes than this make no picture.
const MAX_PARTS: usize = 24;
const MAX_USES: usize = 8;
/// The most characters in each text. A name has to fit its box.
const MAX_NAME: usize = 24;
const MAX_PATH: usize = 120;
const MAX_ABOUT: usize = 200;
const MAX_SUMMARY: usize = 600;
/// How much of a colony's own text an error repeats.
const SHOWN_WIDTH: usize = 200;
/// A map's note starts with this, and then has its commit.
const HEADING: &str = "# Architecture map of commit ";

/// The parts of a repository, and which uses which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ArchitectureMap")]
pub struct Map {
    /// What the repository is.
    pub summary: String,
    /// No two have the same name.
    pub parts: Vec<Part>,
}

/// A program, library or folder that has one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ArchitecturePart")]
pub struct Part {
    /// What the other parts call it.
    pub name: String,
    /// Its folder or file, from the repository's top.
    pub path: String,
    /// Its job.
    pub about: String,
    /// The names of the other parts that it depends on.
    #[serde(default)]
    pub uses: Vec<String>,
}

/// What a colony's agent is asked.
pub fn prompt() -> String {
    format!(
        r#"Read the repository in /workspace, and write its architecture map to /harness/out/{FILE}. It is for a person or an agent who is new to the code. The file is JSON, with exactly these fields:

{{"summary": "What the repository is, and how its parts work together.",
 "parts": [{{"name": "cli", "path": "src/cli", "about": "Parses arguments.", "uses": ["core"]}},
           {{"name": "core", "path": "src/core", "about": "Each use case.", "uses": []}}]}}

Give 1 to {MAX_PARTS} parts, each with a name of its own. "path" is the part's folder or file, from the repository's top. "uses" names up to {MAX_USES} other parts of the map that it depends on. Texts are plain, with at most {MAX_NAME} characters for a name, {MAX_PATH} for a path, {MAX_ABOUT} for "about" and {MAX_SUMMARY} for the summary. The file has at most {MAX_BYTES} bytes. A file that breaks one of these rules is refused."#
    )
}

impl Map {
    /// Reads what a colony wrote. Each text is put on one line and redacted. The error says which
    /// rule is broken.
    pub fn parse(json: &str, redactor: &Redactor) -> Result<Self, String> {
        if json.len() > MAX_BYTES {
            return Err(format!("it is over {} KiB", MAX_BYTES >> 10));
        }
        let mut map: Self = serde_json::from_str(json).map_err(|error| {
            text::shortened(&redactor.redact_str(&error.to_string()), SHOWN_WIDTH)
        })?;

        // This comes after the decoding, since JSON's escapes would hide a secret.
        let clean = |words: &mut String| {
            *words = text::shortened(&redactor.redact_str(&text::visible(words)), usize::MAX);
        };
        clean(&mut map.summary);
        for part in &mut map.parts {
            clean(&mut part.name);
            clean(&mut part.path);
            clean(&mut part.about);
            part.uses.iter_mut().for_each(clean);
        }
        map.check()?;
        Ok(map)
    }

    fn check(&self) -> Result<(), String> {
        check_length("`summary`", &self.summary, MAX_SUMMARY)?;
        if self.parts.is_empty() || self.parts.len() > MAX_PARTS {
            return Err(format!("`parts` must have 1 to {MAX_PARTS} parts"));
        }
        for (number, part) in (1..).zip(&self.parts) {
            self.check_part(part)
                .map_err(|cause| format!("part {number}: {cause}"))?;
        }
        Ok(())
    }

    fn check_part(&self, part: &Part) -> Result<(), String> {
        check_length("`name`", &part.name, MAX_NAME)?;
        check_length("`path`", &part.path, MAX_PATH)?;
        check_length("`about`", &part.about, MAX_ABOUT)?;
        if part.path.starts_with('/') || part.path.split('/').any(|step| step == "..") {
            return Err("`path` must lead down from the repository's top".to_owned());
        }

        let count_of = |name: &str| self.parts.iter().filter(|it| it.name == name).count();
        if count_of(&part.name) > 1 {
            return Err(format!("another part is named {:?} too", part.name));
        }
        if part.uses.len() > MAX_USES {
            return Err(format!("`uses` has more than {MAX_USES} names"));
        }
        for name in &part.uses {
            if *name == part.name || count_of(name) == 0 {
                let name = text::shortened(name, SHOWN_WIDTH);
                return Err(format!("it uses {name:?}, which is no other part"));
            }
        }
        Ok(())
    }

    /// Drops the parts whose path `is_hidden`, and their names in what the others use.
    pub fn leave_out(&mut self, is_hidden: impl Fn(&str) -> bool) {
        self.parts.retain(|part| !is_hidden(&part.path));
        let names: Vec<String> = self.parts.iter().map(|part| part.name.clone()).collect();
        for part in &mut self.parts {
            part.uses.retain(|name| names.contains(name));
        }
    }

    /// The note for a map of `commit`. Each part has a line, for the person who reviews it.
    pub fn to_note(&self, commit: &str) -> String {
        let lines: Vec<String> = self.parts.iter().map(Part::to_line).collect();
        format!(
            "{HEADING}{commit}\n\n{{\"summary\": {}, \"parts\": [\n{}\n]}}\n",
            text::json(&self.summary),
            lines.join(",\n")
        )
    }

    /// The commit and the map in a note, unless it is some other note.
    pub fn from_note(note: &str) -> Option<(&str, Self)> {
        let (commit, json) = note.strip_prefix(HEADING)?.split_once('\n')?;
        let map: Self = serde_json::from_str(json).ok()?;
        let is_commit = !commit.is_empty() && commit.chars().all(|c| c.is_ascii_hexdigit());
        if !is_commit || map.check().is_err() {
            return None;
        }
        Some((commit, map))
    }
}

impl Part {
    fn to_line(&self) -> String {
        format!(
            r#"{{"name": {}, "path": {}, "about": {}, "uses": {}}}"#,
            text::json(&self.name),
            text::json(&self.path),
            text::json(&self.about),
            text::json(&self.uses)
        )
    }
}

fn check_length(field: &str, words: &str, most: usize) -> Result<(), String> {
    if words.is_empty() || words.chars().count() > most {
        return Err(format!("{field} must have 1 to {most} characters"));
    }
    Ok(())
}
