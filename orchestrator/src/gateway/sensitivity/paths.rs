//! Which paths are in which class, and which paths a task names.

use std::collections::BTreeMap;

use skep_git::Rules;
use toml::de::{DeTable, DeValue};

use super::Class;
use crate::error::{Error, Result};

pub(crate) const FILE: &str = ".skep/sensitivity.toml";
/// Every path of every commit is held against each pattern.
pub(super) const MAX_PATTERNS: usize = 1000;
/// An absolute path that starts in one of these is the guest's own, not the repository's.
const SYSTEM_FOLDERS: &str = "bin dev etc harness home opt proc root run sys tmp usr var";

/// The patterns of each class, as rules that mask just that class. So a task is classed as its files are masked.
pub(super) struct Paths(BTreeMap<Class, Rules>);

impl Paths {
    /// The defaults, and what the repository's file adds to them.
    pub(super) fn read(bytes: &[u8]) -> Result<Self> {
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

    /// The patterns of the classes that are `wanted`.
    pub(super) fn patterns(&self, wanted: impl Fn(Class) -> bool) -> Vec<String> {
        let classes = self.0.iter().filter(|(class, _)| wanted(**class));
        classes.flat_map(|(_, rules)| rules.sensitive.iter().cloned()).collect()
    }

    /// A path is in every class that covers it, so no pattern makes another's path less sensitive.
    pub(super) fn classes(&self, path: &str) -> Vec<Class> {
        let covering = self.0.iter().filter(|(_, rules)| rules.is_sensitive(path.as_bytes()));
        let classes: Vec<_> = covering.map(|(class, _)| *class).collect();
        if classes.is_empty() { vec![Class::Standard] } else { classes }
    }
}

/// The words of `task` that have a `/` or a `.` in them, as paths from the repository's top.
pub(super) fn named_paths(task: &str) -> impl Iterator<Item = String> {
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
