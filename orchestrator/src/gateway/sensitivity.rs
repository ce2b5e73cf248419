//! Keeps work from providers that are not marked for it. Nothing here does I/O.

pub(super) mod paths;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_git::{Dropped, Rules};

use self::paths::{Paths, named_paths};
use super::{Offer, Settings};
use crate::error::{Error, Fault, Result};
use crate::text::shortened;

/// How much of a path a message repeats.
const SHOWN: usize = 80;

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
/// narrows. Gives a warning for each provider that it bars.
pub(super) fn route(settings: &mut Settings, rules: &mut Rules, task: &str, own_file: &[u8]) -> Result<Vec<String>> {
    let paths = Paths::read(own_file)?;
    let mut named = BTreeMap::new();
    for path in named_paths(task) {
        for class in paths.classes(&path) {
            named
                .entry(class)
                .or_insert_with(|| format!("the task names {}, which is {class}", shortened(&path, SHOWN)));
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
    rules.sensitive.extend(paths.patterns(is_above));
    rules.sensitive.sort();
    rules.sensitive.dedup();
    if is_above(Class::Standard) {
        rules.only.get_or_insert_with(|| paths.patterns(|class| !is_above(class)));
    }
    Ok(warnings)
}

/// Refuses a follow-up that, as a first task, would have barred one of the colony's providers. The colony's masks
/// cover just the paths that are above one of them.
pub(crate) fn check_follow_up(settings: &crate::settings::Settings, text: &str) -> Result<()> {
    refuse_if_above(&settings.gateway, &settings.rules, text)
}

fn refuse_if_above(settings: &Settings, rules: &Rules, text: &str) -> Result<()> {
    let named: Vec<_> = named_paths(text).collect();
    let why = match named.iter().find(|path| rules.is_sensitive(path.as_bytes())) {
        _ if settings.given.is_empty() => return Ok(()),
        Some(path) => format!("names {}, which is", shortened(path, SHOWN)),
        None if named.is_empty() && rules.only.is_some() => "names no path, which makes it standard and".to_owned(),
        None => return Ok(()),
    };
    let fix = "reword it, or start a colony with a provider that is marked for it";
    Err(Error::new(Fault::Policy, format_args!("the follow-up {why} too sensitive for {}; {fix}", marks(settings))))
}

fn marks(settings: &Settings) -> String {
    let mark = |offer: &&Offer| format!("{} (mark: {})", offer.provider.name, offer.mark);
    readers(settings).iter().map(mark).collect::<Vec<_>>().join(" or ")
}

/// Says why files were withheld, if sensitivity is a cause.
pub(crate) fn explain_masks(settings: &crate::settings::Settings, withheld: &[Dropped]) -> Option<String> {
    let count = withheld.iter().filter(|file| settings.rules.is_sensitive(file.path.as_bytes())).count();
    let verb = if count == 1 { "is" } else { "are" };
    (count > 0).then(|| {
        format!("{count} of these {verb} too sensitive for {}; see `provider.NAME.mark`", marks(&settings.gateway))
    })
}

#[cfg(test)]
mod tests;
