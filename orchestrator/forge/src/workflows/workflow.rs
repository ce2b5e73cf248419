//! Reads one workflow file.

use std::collections::BTreeSet;

use serde_json::Value;

use super::expression::{self, Token};
use super::privilege::{self, Privilege};
use super::trigger::Triggers;

/// These bound what YAML's aliases and nesting can make of a small file. Large real workflows have
/// a tenth of each.
const MAX_NODES: usize = 200_000;
const MAX_TEXT_BYTES: usize = 8 << 20;
/// A step's settings lie six levels deep.
const MAX_DEPTH: usize = 32;

/// What matters about a workflow: when it runs, and what it may then do.
pub(super) struct Workflow {
    /// Its `name`, its path and its file's name.
    pub(super) names: Vec<String>,
    pub(super) triggers: Triggers,
    pub(super) privileges: BTreeSet<Privilege>,
    /// The paths of the repository's reusable workflows that its jobs call.
    pub(super) calls: Vec<String>,
    /// Whether an expression in it reads a pull request's `draft`.
    pub(super) asks_for_draft: bool,
}

impl Workflow {
    /// The error says why the file cannot be read.
    pub(super) fn parse(path: &str, text: &str) -> Result<Self, String> {
        let document = parse_yaml(text)?;
        let jobs: Vec<_> = match document["jobs"].as_object() {
            Some(jobs) => jobs.values().collect(),
            None => Vec::new(),
        };
        let expressions = expression::all_in(&document);

        let mut privileges = privilege::write_permissions(&document["permissions"]);
        for job in &jobs {
            privileges.extend(privilege::write_permissions(&job["permissions"]));
            // The only other form of `secrets` is a map, whose values are expressions.
            if job["secrets"].is_string() {
                privileges.insert(Privilege::InheritsSecrets);
            }
        }
        for tokens in &expressions {
            privileges.extend(privilege::secrets(path, tokens));
        }

        let names = [
            document["name"].as_str(),
            Some(path),
            path.rsplit('/').next(),
        ];
        let calls = jobs
            .iter()
            .filter_map(|job| job["uses"].as_str()?.trim().strip_prefix("./"));
        Ok(Self {
            names: names.into_iter().flatten().map(str::to_owned).collect(),
            triggers: Triggers::parse(&document["on"])?,
            privileges,
            calls: calls.map(str::to_owned).collect(),
            asks_for_draft: expressions.iter().any(|tokens| reads_draft(tokens)),
        })
    }
}

/// The limits and the dialect with which a file of a CI system is read.
pub(crate) fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            max_depth: MAX_DEPTH,
        },
        // Else the key `on` would be a boolean.
        strict_booleans: true,
        // A commit's id can look like a huge number.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
    }
}

fn parse_yaml(text: &str) -> Result<Value, String> {
    let options = yaml_options();
    // The library's own words may quote the file, so only the place is passed on.
    let document: Value = serde_saphyr::from_str_with_options(text, options).map_err(|cause| {
        match cause.location() {
            Some(place) => format!(
                "its YAML is wrong or too complex near line {}",
                place.line()
            ),
            None => "its YAML is wrong or too complex".to_owned(),
        }
    })?;
    // A file that is all comments is null, and starts nothing.
    if !document.is_null() && document["on"].is_null() {
        return Err("it has no `on`".to_owned());
    }
    Ok(document)
}

/// Whether an expression has `pull_request.draft`.
fn reads_draft(tokens: &[Token]) -> bool {
    tokens
        .windows(3)
        .any(|three| three[0].is_word("pull_request") && three[2].is_word("draft"))
}
