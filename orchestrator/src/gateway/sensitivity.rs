//! Keeps work from providers that are not marked for it. Nothing here does I/O.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_git::{Dropped, Rules};
use toml::de::{DeTable, DeValue};

use super::{Offer, Settings};
use crate::error::{Error, Result};

pub(super) const FILE: &str = ".skep/sensitivity.toml";
/// Every path of every commit is held against each pattern.
const MAX_PATTERNS: usize = 1000;
/// An absolute path that starts in one of these is the guest's own, not the repository's.
const SYSTEM_FOLDERS: &str = "bin dev etc harness home opt proc root run sys tmp usr var";

/// How sensitive a path is. A path that no pattern covers is standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Class {
    Open,
    Standard,
    Custom,
    Vetted,
    Restricted,
}

/// How far the operator trusts a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mark {
    None,
    Vetted,
    Trusted,
}

impl Class {
    pub(crate) const ALL: [Self; 5] = [Self::Open, Self::Standard, Self::Custom, Self::Vetted, Self::Restricted];
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Mark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mark = [Self::None, Self::Vetted, Self::Trusted]
            .into_iter()
            .find(|mark| mark.to_string().eq_ignore_ascii_case(text.trim()));
        mark.ok_or_else(|| format!("{text:?} is not a mark; they are none, vetted and trusted"))
    }
}

/// The patterns of each class, as rules that mask just that class. So a task is classed as its files are masked.
struct Paths(BTreeMap<Class, Rules>);

impl Paths {
    /// The defaults, and what the repository's file adds to them.
    fn read(bytes: &[u8]) -> Result<Self> {
        let mut paths = Self(BTreeMap::new());
        let defaults = [
            (Class::Restricted, ".env* *.pem *.key credentials.json infra/"),
            (Class::Open, "docs/ *.md vendor/ third_party/ node_modules/"),
        ];
        defaults
            .into_iter()
            .for_each(|(class, patterns)| patterns.split(' ').for_each(|pattern| paths.add(class, pattern)));

        let text =
            str::from_utf8(bytes).map_err(|_| Error::usage(format_args!("{FILE} is not UTF-8; save it as UTF-8")))?;
        let text = text.trim_start_matches('\u{feff}');
        let wrong = |offset: usize, cause: &str| {
            let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
            Error::usage(format_args!("{FILE}:{line}: {cause}"))
        };
        let top = DeTable::parse(text).map_err(|error| wrong(error.span().unwrap_or(0..0).start, error.message()))?;
        for (name, value) in top.get_ref() {
            let (at, name) = (name.span().start, name.get_ref().to_ascii_lowercase());
            if name == "version" {
                let is_known = matches!(value.get_ref(), DeValue::Integer(number) if number.as_str() == "1");
                is_known.then_some(()).ok_or_else(|| wrong(at, "this skep reads version 1; upgrade it"))?;
                continue;
            }
            let usage = "the keys are open, standard, custom, vetted and restricted, each with a list of patterns";
            let class =
                Class::ALL.into_iter().find(|class| class.to_string() == name).ok_or_else(|| wrong(at, usage))?;
            for item in value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items) {
                let pattern = item.get_ref().as_str().ok_or_else(|| wrong(item.span().start, usage))?;
                paths.add(class, pattern);
            }
            let Some(rules) = paths.0.get(&class) else { continue };
            if rules.sensitive.len() > MAX_PATTERNS {
                return Err(wrong(
                    at,
                    &format!("a class has at most {MAX_PATTERNS} patterns; name their folders instead"),
                ));
            }
            rules.validate().map_err(|cause| wrong(at, &cause.to_string()))?;
        }
        Ok(paths)
    }

    /// A name matches at any depth and covers all below it, so the `**` that other tools want adds nothing.
    fn add(&mut self, class: Class, pattern: &str) {
        let pattern = pattern.strip_suffix("/**").unwrap_or(pattern);
        let pattern =
            pattern.strip_prefix("**/").filter(|name| !name.trim_end_matches('/').contains('/')).unwrap_or(pattern);
        self.0.entry(class).or_default().sensitive.push(pattern.to_owned());
    }

    /// A path is in every class that covers it, so no pattern makes another's path less sensitive.
    fn classes(&self, path: &str) -> Vec<Class> {
        let covering = self.0.iter().filter(|(_, rules)| rules.is_sensitive(path.as_bytes()));
        let classes: Vec<_> = covering.map(|(class, _)| *class).collect();
        if classes.is_empty() { vec![Class::Standard] } else { classes }
    }
}

/// The words of `task` that have a `/` or a `.` in them, as paths from the repository's top.
fn named_paths(task: &str) -> impl Iterator<Item = String> {
    let words = task.split(|c: char| c.is_whitespace() || "\"'`‘’“”()[]{}<>,;=|&!?".contains(c));
    words.filter(|word| !word.contains("://")).flat_map(|word| word.split([':', '#', '@'])).filter_map(|word| {
        let word = word.trim_end_matches(['.', '*']).trim_start_matches('*').replace('\\', "/");
        let inside = word.strip_prefix("/workspace/").unwrap_or(&word);
        let mut names = Vec::new();
        for name in inside.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name == ".." { names.pop().map_or((), drop) } else { names.push(name) }
        }
        let is_system = inside.starts_with('/') && SYSTEM_FOLDERS.split(' ').any(|top| names.first() == Some(&top));
        (word.contains(['/', '.']) && !names.is_empty() && !is_system).then(|| names.join("/"))
    })
}

/// What `offer` lacks for work of `class`, if anything.
fn shortfall(settings: &Settings, offer: &Offer, class: Class) -> Option<String> {
    let (name, vendors) = (&offer.provider.name, &settings.restricted_vendors);
    let bar = settings.bars.get(&class).copied().unwrap_or(Mark::Trusted);
    if offer.mark < bar {
        return Some(format!(
            "{class} work needs a provider marked {bar}; if {name} is one, set `provider.{name}.mark = \"{bar}\"`"
        ));
    }
    let is_pinned_elsewhere = class == Class::Restricted
        && !vendors.is_empty()
        && !vendors.iter().any(|vendor| vendor.eq_ignore_ascii_case(&offer.vendor));
    is_pinned_elsewhere.then(|| {
        format!(
            "`sensitivity.restricted-vendors` keeps restricted work to {}, and {name} is from {}",
            vendors.join(", "),
            offer.vendor
        )
    })
}

/// The providers that will see the colony's files. If all are barred, the masks are as if none were.
fn readers(settings: &Settings) -> Vec<&Offer> {
    let are_all_barred = settings.given_offers().all(|offer| offer.barred.is_some());
    settings.given_offers().filter(|offer| are_all_barred || offer.barred.is_none()).collect()
}

/// Classes `task`, bars the providers that it is too sensitive for, and masks what any other may not see. It only ever
/// narrows, so a later task of the same colony may pass through it too. Gives a warning for each provider that it bars.
pub(super) fn route(settings: &mut Settings, rules: &mut Rules, task: &str, own_file: &[u8]) -> Result<Vec<String>> {
    let paths = Paths::read(own_file)?;
    let mut named = BTreeMap::new();
    for path in named_paths(task) {
        for class in paths.classes(&path) {
            named
                .entry(class)
                .or_insert_with(|| format!("the task names {}, which is {class}", crate::text::shortened(&path, 80)));
        }
    }
    if named.is_empty() {
        named.insert(Class::Standard, "the task names no path, which makes it standard".to_owned());
    }
    settings.class = settings.class.max(named.keys().max().copied());

    let mut warnings = Vec::new();
    for at in 0..settings.offers.len() {
        let offer = &settings.offers[at];
        let lacking = named
            .iter()
            .rev()
            .find_map(|(class, why)| Some(format!("{why}, and {}", shortfall(settings, offer, *class)?)));
        if let Some(reason) = lacking.filter(|_| settings.given.contains(&offer.provider.name)) {
            warnings.push(format!("the gateway will answer 403 for {}: {reason}", offer.provider.name));
            settings.offers[at].barred = Some(reason);
        }
    }

    let readers = readers(settings);
    let is_above = |class| readers.iter().any(|offer| shortfall(settings, offer, class).is_some());
    let patterns = |above: bool| {
        let classes = paths.0.iter().filter(|(class, _)| is_above(**class) == above);
        classes.flat_map(|(_, rules)| rules.sensitive.iter().cloned()).collect::<Vec<_>>()
    };
    rules.sensitive.extend(patterns(true));
    rules.sensitive.sort();
    rules.sensitive.dedup();
    if is_above(Class::Standard) {
        rules.only.get_or_insert_with(|| patterns(false));
    }
    Ok(warnings)
}

/// Says why files were withheld, if sensitivity is a cause.
pub(crate) fn explain_masks(settings: &crate::settings::Settings, withheld: &[Dropped]) -> Option<String> {
    let count = withheld.iter().filter(|file| settings.rules.is_sensitive(file.path.as_bytes())).count();
    let marks: Vec<_> = readers(&settings.gateway)
        .iter()
        .map(|offer| format!("{} (mark: {})", offer.provider.name, offer.mark))
        .collect();
    let verb = if count == 1 { "is" } else { "are" };
    (count > 0)
        .then(|| format!("{count} of these {verb} too sensitive for {}; see `provider.NAME.mark`", marks.join(" or ")))
}

#[cfg(test)]
mod tests;
