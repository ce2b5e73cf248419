//! Keeps sensitive files from providers that are not trusted with them.
//!
//! Each path has a [`Class`], each class requires a trust level (a [`TrustLevel`]), and each
//! provider has one. A provider whose level is too low for the task is barred, and a file that is
//! too sensitive for any remaining provider is masked. Nothing here does I/O.

pub mod paths;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_git::{Dropped, Rules};

use self::paths::{ClassPatterns, named_paths};
use super::{ConfiguredProvider, GatewayPolicy};
use crate::text::shortened;
use crate::{Error, Fault, Result};

/// A message shortens a path to this width.
const SHOWN_WIDTH: usize = 80;

/// How sensitive a path is. A path that no pattern covers is standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// The least sensitive: as good as public.
    Open,
    /// Ordinary source code.
    Standard,
    /// A class between the others, for the operator's own use.
    Custom,
    /// Meant for providers that the operator has vetted.
    Vetted,
    /// The most sensitive. Only this class can also be kept to certain vendors.
    Restricted,
}

/// A trust level: how far the operator trusts a provider with sensitive files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrustLevel {
    /// The level of a provider for which the config sets none.
    None,
    /// Enough for the classes whose bar is `vetted` or lower.
    Vetted,
    /// Enough for every class.
    Trusted,
}

impl Class {
    /// Every class, from the least sensitive to the most.
    pub const ALL: [Self; 5] = [
        Self::Open,
        Self::Standard,
        Self::Custom,
        Self::Vetted,
        Self::Restricted,
    ];
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for TrustLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for TrustLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mark = [Self::None, Self::Vetted, Self::Trusted]
            .into_iter()
            .find(|mark| mark.to_string().eq_ignore_ascii_case(text.trim()));
        mark.ok_or_else(|| {
            format!("{text:?} is not a trust level; they are none, vetted and trusted")
        })
    }
}

/// The trust level that a service needs to see paths of `class`.
pub fn required_level(policy: &GatewayPolicy, class: Class) -> TrustLevel {
    let bar = policy.bars.get(&class);
    bar.copied().unwrap_or(TrustLevel::Trusted)
}

/// Why `offer` may not see paths of `class`, or `None` if it may.
fn shortfall(policy: &GatewayPolicy, offer: &ConfiguredProvider, class: Class) -> Option<String> {
    let name = &offer.provider.name;
    let required = required_level(policy, class);
    if offer.mark < required {
        return Some(format!(
            "{class} work needs a provider of trust level {required}; if {name} is one, set \
             `provider.{name}.mark = \"{required}\"`"
        ));
    }

    let vendors = &policy.restricted_vendors;
    let is_vendor_allowed = vendors.is_empty()
        || vendors
            .iter()
            .any(|vendor| vendor.eq_ignore_ascii_case(&offer.vendor));
    if class == Class::Restricted && !is_vendor_allowed {
        return Some(format!(
            "`sensitivity.restricted-vendors` keeps restricted work to {}, and {name} is from {}",
            vendors.join(", "),
            offer.vendor
        ));
    }
    None
}

/// The classes that each of the colony's providers may see. A colony with no provider has them all.
pub fn cleared_classes(policy: &GatewayPolicy) -> BTreeSet<Class> {
    let is_cleared = |class: &Class| {
        policy
            .given_offers()
            .all(|offer| shortfall(policy, offer, *class).is_none())
    };
    Class::ALL.into_iter().filter(is_cleared).collect()
}

/// The providers that will see the colony's files. If all are barred, it returns them all, so that
/// the files are masked as if none were.
fn readers(policy: &GatewayPolicy) -> Vec<&ConfiguredProvider> {
    let are_all_barred = policy.given_offers().all(|offer| offer.barred.is_some());
    policy
        .given_offers()
        .filter(|offer| are_all_barred || offer.barred.is_none())
        .collect()
}

/// Classifies `task`, bars the providers that it is too sensitive for, and masks what any other
/// provider may not see. It never lifts a bar or a mask. Returns a warning for each provider that
/// it bars.
pub fn route(
    policy: &mut GatewayPolicy,
    rules: &mut Rules,
    task: &str,
    repository_file: &[u8],
) -> Result<Vec<String>> {
    let patterns = ClassPatterns::read(repository_file)?;
    let classes = classify_task(task, &patterns, policy.key_files.as_deref());
    policy.class = policy.class.max(classes.keys().max().copied());

    let warnings = bar_providers(policy, &classes);
    mask_files(policy, &patterns, rules);
    Ok(warnings)
}

/// The classes of the paths that `task` names, each with a phrase that says why the task has it.
fn classify_task(
    task: &str,
    patterns: &ClassPatterns,
    key_files: Option<&[String]>,
) -> BTreeMap<Class, String> {
    let mut classes = BTreeMap::new();
    for path in named_paths(task, key_files) {
        for class in patterns.classes(&path) {
            classes.entry(class).or_insert_with(|| {
                let path = shortened(&path, SHOWN_WIDTH);
                format!("the task names {path}, which is {class}")
            });
        }
    }
    if classes.is_empty() {
        classes.insert(
            Class::Standard,
            "the task names no path, which makes it standard".to_owned(),
        );
    }
    classes
}

/// Bars each of the colony's providers that may not see one of the task's `classes`, and returns a
/// warning for each.
fn bar_providers(policy: &mut GatewayPolicy, classes: &BTreeMap<Class, String>) -> Vec<String> {
    let mut warnings = Vec::new();
    for index in 0..policy.offers.len() {
        let offer = &policy.offers[index];
        let name = &offer.provider.name;
        if !policy.given.contains(name) {
            continue;
        }

        // The reason is that of the most sensitive class that the provider may not see.
        let reason = classes.iter().rev().find_map(|(class, why)| {
            let shortfall = shortfall(policy, offer, *class)?;
            Some(format!("{why}, and {shortfall}"))
        });
        if let Some(reason) = reason {
            warnings.push(format!("the gateway will answer 403 for {name}: {reason}"));
            policy.offers[index].barred = Some(reason);
        }
    }
    warnings
}

/// Adds masks to `rules` for each class that one of the [`readers`] may not see.
fn mask_files(policy: &GatewayPolicy, patterns: &ClassPatterns, rules: &mut Rules) {
    let readers = readers(policy);
    let is_masked = |class| {
        readers
            .iter()
            .any(|offer| shortfall(policy, offer, class).is_some())
    };
    rules.sensitive.extend(patterns.select(is_masked));
    rules.sensitive.sort();
    rules.sensitive.dedup();

    // A path is standard when no pattern covers it, so masking that class means listing what stays
    // visible.
    if is_masked(Class::Standard) && rules.only.is_none() {
        rules.only = Some(patterns.select(|class| !is_masked(class)));
    }
}

/// Refuses a follow-up that, as a first task, would have barred one of the colony's providers.
///
/// It needs no classes: the colony's sensitivity masks cover exactly the paths that are too
/// sensitive for one of its providers.
pub fn check_follow_up(policy: &GatewayPolicy, rules: &Rules, text: &str) -> Result<()> {
    if policy.given.is_empty() {
        return Ok(());
    }

    let paths: Vec<_> = named_paths(text, policy.key_files.as_deref()).collect();
    let masked_path = paths
        .iter()
        .find(|path| rules.is_sensitive(path.as_bytes()));
    let why = if let Some(path) = masked_path {
        format!("names {}, which is", shortened(path, SHOWN_WIDTH))
    } else if paths.is_empty() && rules.only.is_some() {
        "names no path, which makes it standard and".to_owned()
    } else {
        return Ok(());
    };

    let readers = describe_readers(policy);
    let fix = "reword it, or start a colony with a provider of a higher trust level";
    Err(Error::new(
        Fault::Policy,
        format_args!("the follow-up {why} too sensitive for {readers}; {fix}"),
    ))
}

/// Names the [`readers`] with their trust levels, for a message.
fn describe_readers(policy: &GatewayPolicy) -> String {
    let readers: Vec<_> = readers(policy)
        .iter()
        .map(|offer| format!("{} (trust level: {})", offer.provider.name, offer.mark))
        .collect();
    readers.join(" or ")
}

/// Says how many of the `withheld` files are masked for their sensitivity, if any are.
pub fn explain_masks(settings: &crate::settings::Settings, withheld: &[Dropped]) -> Option<String> {
    let count = withheld
        .iter()
        .filter(|file| settings.rules.is_sensitive(file.path.as_bytes()))
        .count();
    if count == 0 {
        return None;
    }
    let verb = if count == 1 { "is" } else { "are" };
    let readers = describe_readers(&settings.gateway);
    Some(format!(
        "{count} of these {verb} too sensitive for {readers}; see `provider.NAME.mark`"
    ))
}

#[cfg(test)]
mod tests;
