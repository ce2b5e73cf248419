//! What a branch demands of a merge. GitHub has two ways to say it: rulesets, and the older branch
//! protection.

use serde::Deserialize;

use crate::api::{Api, escape};
use crate::{Result, wire};

#[derive(Deserialize)]
struct Rule {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
struct Parameters {
    #[serde(default)]
    required_status_checks: Vec<RequiredCheck>,
    allowed_merge_methods: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RequiredCheck {
    context: String,
}

#[derive(Deserialize)]
struct Branch {
    #[serde(default)]
    protection: Protection,
}

#[derive(Default, Deserialize)]
struct Protection {
    #[serde(default)]
    required_status_checks: Contexts,
}

#[derive(Default, Deserialize)]
struct Contexts {
    contexts: Vec<String>,
}

/// The names of the checks that must pass before a merge into `branch`.
pub(crate) fn required_checks(api: &Api, branch: &str) -> Result<Vec<String>> {
    let protected: Branch = api.get(&format!("/branches/{}", escape(branch)))?;
    let mut names = protected.protection.required_status_checks.contexts;
    for rule in rules(api, branch)? {
        let checks = rule.parameters.required_status_checks;
        names.extend(checks.into_iter().map(|check| check.context));
    }
    Ok(names)
}

/// The first of squash, merge commit and rebase that is allowed into `branch`.
pub(crate) fn merge_method(api: &Api, branch: &str) -> Result<Option<&'static str>> {
    let repository: wire::Repository = api.get("")?;
    let rules = rules(api, branch)?;
    let is_linear = rules
        .iter()
        .any(|rule| rule.kind == "required_linear_history");
    let rules_allow = |method: &str| {
        rules
            .iter()
            .filter_map(|rule| rule.parameters.allowed_merge_methods.as_ref())
            .all(|allowed| allowed.iter().any(|name| name == method))
    };

    // A setting is left out for a credential that may not see it.
    let methods = [
        ("squash", repository.allow_squash_merge != Some(false)),
        (
            "merge",
            repository.allow_merge_commit != Some(false) && !is_linear,
        ),
        ("rebase", repository.allow_rebase_merge != Some(false)),
    ];
    Ok(methods
        .into_iter()
        .find(|(method, is_on)| *is_on && rules_allow(method))
        .map(|(method, _)| method))
}

fn rules(api: &Api, branch: &str) -> Result<Vec<Rule>> {
    match api.list(&format!("/rules/branches/{}", escape(branch))) {
        // A private repository on the free plan has no rulesets, and nor has an older server.
        Err(error) if error.is_denied_or_missing() => Ok(Vec::new()),
        listed => listed,
    }
}
