//! Reads the two keys of a note's front matter that concern skep.

use serde_json::Value;
use skep_model::gateway::sensitivity::Class;
use skep_model::text;

const AUDIENCE_KEY: &str = "skep";
const CLASS_KEY: &str = "sensitivity";
/// Front matter is a few keys, some with a list. These stop YAML that expands without end.
const MAX_NODES: usize = 10_000;
const MAX_DEPTH: usize = 32;

#[derive(Debug, PartialEq)]
pub(super) struct FrontMatter {
    /// `None` leaves the choice to the note's folder.
    pub(super) audience: Option<Audience>,
    pub(super) class: Class,
}

/// The colonies that a note is for.
#[derive(Debug, PartialEq)]
pub(super) enum Audience {
    All,
    Nobody,
    /// Those of the repositories that fit one of these patterns.
    Repositories(Vec<String>),
}

impl FrontMatter {
    /// Fails if the note may say something to skep that cannot be made out. Front matter that is
    /// only for other programs may be as broken as it likes.
    pub(super) fn read(note: &str) -> Result<Self, String> {
        let mut read = Self {
            audience: None,
            class: Class::Standard,
        };
        let note = text::visible(note);
        let mut lines = note.trim_start().lines();
        let fence = lines.next().unwrap_or_default().trim_end();
        if fence != "---" && fence != "+++" {
            return Ok(read);
        }
        let is_end = |line: &&str| [fence, "..."].contains(&line.trim_end());
        let block: Vec<&str> = lines.take_while(|line| !is_end(line)).collect();
        if !block.iter().any(|line| may_set_a_key(line)) {
            return Ok(read);
        }

        let Some(Value::Object(fields)) = parse_yaml(&block.join("\n")) else {
            return Err(
                "its front matter is not YAML with one `key: value` a line, between two `---`"
                    .to_owned(),
            );
        };
        // An editor's template leaves keys empty.
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            if key.eq_ignore_ascii_case(AUDIENCE_KEY) {
                read.audience = Some(audience(value)?);
            } else if key.eq_ignore_ascii_case(CLASS_KEY) {
                read.class = class(value)?;
            }
        }
        Ok(read)
    }
}

/// Whether one of skep's keys stands before a `:` or `=` in `line`.
fn may_set_a_key(line: &str) -> bool {
    let line = line
        .to_ascii_lowercase()
        .replace([' ', '\t', '"', '\''], "");
    [AUDIENCE_KEY, CLASS_KEY]
        .iter()
        .any(|key| line.contains(&format!("{key}:")) || line.contains(&format!("{key}=")))
}

fn parse_yaml(yaml: &str) -> Option<Value> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_depth: MAX_DEPTH,
        },
    };
    serde_saphyr::from_str_with_options(yaml, options).ok()
}

fn audience(value: &Value) -> Result<Audience, String> {
    const USAGE: &str =
        "its `skep` is not `true`, `false`, or repositories such as `github.com/acme/*`";
    let items = match value {
        Value::Bool(true) => return Ok(Audience::All),
        Value::Bool(false) => return Ok(Audience::Nobody),
        // Some editors quote every value.
        Value::String(word) if word.eq_ignore_ascii_case("true") => return Ok(Audience::All),
        Value::String(word) if word.eq_ignore_ascii_case("false") => return Ok(Audience::Nobody),
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    };
    let mut patterns = Vec::new();
    for item in items {
        match item.as_str() {
            Some(pattern) if is_repository_pattern(pattern) => patterns.push(pattern.to_owned()),
            _ => return Err(USAGE.to_owned()),
        }
    }
    Ok(Audience::Repositories(patterns))
}

/// A repository's names have a `/`, and are no URLs. Anything else could never match.
fn is_repository_pattern(pattern: &str) -> bool {
    pattern.contains(['/', '*']) && !pattern.contains("://") && !pattern.contains([',', '@', '~'])
}

fn class(value: &Value) -> Result<Class, String> {
    let name = value.as_str().unwrap_or_default();
    Class::ALL
        .into_iter()
        .find(|class| class.to_string().eq_ignore_ascii_case(name))
        .ok_or_else(|| {
            "its `sensitivity` is not open, standard, custom, vetted or restricted".to_owned()
        })
}
