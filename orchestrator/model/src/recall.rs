//! The words of recall, the search of earlier conversations: what is searched for, and which
//! colony may find which.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::gateway::sensitivity::{Class, cleared_classes};
use crate::settings::Settings;
use crate::{Error, Result, text};

/// The host at which a colony searches. No DNS server knows it, and no provider can have it.
pub const HOST: &str = "skep.internal";
/// The path there.
pub const PATH: &str = "/recall";
/// The longest query, in bytes. It has room for a pasted line of an error.
pub const MAX_QUERY: usize = 512;
/// The most words in a query. Each is one more pass over the index.
const MAX_WORDS: usize = 32;

/// What an agent is told if its colony may search.
pub const BRIEFING: &str = "
- To search what earlier colonies said and did in this repository, run: curl -s skep.internal/recall -d \"a few \
words\". It finds the conversations that have all of the words.";

/// The words that a conversation must have. Nothing in them is an operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Query(Vec<String>);

impl Query {
    /// Reads what a person or a guest has typed.
    pub fn parse(typed: &str) -> Result<Self> {
        if typed.len() > MAX_QUERY {
            return Err(Error::usage(format_args!(
                "the search is over {MAX_QUERY} bytes; give a few words"
            )));
        }
        let mut words: Vec<String> = text::visible(typed)
            .split_whitespace()
            .filter(|word| word.contains(char::is_alphanumeric))
            .map(str::to_owned)
            .collect();
        words.sort();
        words.dedup();
        if words.is_empty() {
            return Err(Error::usage(
                "there is nothing to search for; give a word with a letter or a digit",
            ));
        }
        if words.len() > MAX_WORDS {
            return Err(Error::usage(format_args!(
                "the search has over {MAX_WORDS} words; give fewer"
            )));
        }
        Ok(Self(words))
    }

    /// Each word once. None has a space or a control character in it.
    pub fn words(&self) -> &[String] {
        &self.0
    }
}

/// All that a colony was allowed to see, and so all that its conversation may quote.
///
/// It goes by what was allowed and not by what was read, which only the guest knows. That also
/// covers what the colony has recalled from others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exposure {
    masks: Vec<String>,
    unmasks: Vec<String>,
    sensitive: Vec<String>,
    only: Option<Vec<String>>,
    mounts: Vec<PathBuf>,
    classes: BTreeSet<Class>,
}

impl Exposure {
    /// That of a colony with these settings.
    pub fn of(settings: &Settings) -> Self {
        let rules = &settings.rules;
        let gateway = &settings.gateway;
        // The task of a colony with a barred provider is itself too sensitive for that one.
        let classes = if gateway.given_offers().any(|offer| offer.barred.is_some()) {
            Class::ALL.into()
        } else {
            cleared_classes(gateway)
        };
        let mounts = settings.mounts.iter().map(|mount| mount.host.clone());
        Self {
            masks: rules.masks.clone(),
            unmasks: rules.unmasks.clone(),
            sensitive: rules.sensitive.clone(),
            only: rules.only.clone(),
            mounts: mounts.collect(),
            classes,
        }
    }

    /// The classes of files that the colony could see.
    pub fn into_classes(self) -> BTreeSet<Class> {
        self.classes
    }

    /// Whether a colony with the `reader`'s settings may see all of it. Patterns are compared as
    /// they are written, so two spellings of one mask count as different masks.
    pub fn is_open_to(&self, reader: &Settings) -> bool {
        let rules = &reader.rules;
        let keeps_to_only = match (&self.only, &rules.only) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(seen), Some(allowed)) => is_subset(seen, allowed),
        };
        let is_mounted = |host: &PathBuf| reader.mounts.iter().any(|mount| mount.host == *host);

        is_subset(&rules.masks, &self.masks)
            && is_subset(&self.unmasks, &rules.unmasks)
            && is_subset(&rules.sensitive, &self.sensitive)
            && keeps_to_only
            && self.mounts.iter().all(is_mounted)
            && self.classes.is_subset(&cleared_classes(&reader.gateway))
    }
}

fn is_subset(some: &[String], all: &[String]) -> bool {
    some.iter().all(|pattern| all.contains(pattern))
}
