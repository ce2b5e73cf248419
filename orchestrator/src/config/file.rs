//! Reads one TOML file into values, each with its line and the section that it stands in.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::schema::{KEYS, Key, Kind};
use crate::error::{Error, Result};

/// A config with a section for each of a thousand repositories takes a quarter of this.
pub(super) const MAX_BYTES: usize = 1 << 20;
const VERSION: &str = "1";

/// Which repositories a value is for. The order is that of the layers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    All,
    Organisation(String),
    Repository(String),
}

pub(super) struct Found {
    pub(super) scope: Scope,
    pub(super) key: &'static Key,
    pub(super) text: String,
    /// The file and line.
    pub(super) place: String,
}

pub(super) fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Found>> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::usage(format_args!("{name} is larger than 1 MiB, which no config needs")));
    }
    let text =
        str::from_utf8(bytes).map_err(|_| Error::usage(format_args!("{name} is not UTF-8; save it as UTF-8")))?;
    let mut file = File { name, text: text.trim_start_matches('\u{feff}'), found: Vec::new() };
    // The parser's own message would quote the line, which may hold a secret that does not belong there.
    let top =
        DeTable::parse(file.text).map_err(|error| file.error(error.span().unwrap_or(0..0).start, error.message()))?;
    for (name, value) in top.get_ref() {
        let scope = match &*normal(name) {
            "version" if scalar(value.get_ref()).as_deref() == Some(VERSION) => continue,
            "version" => {
                return Err(file.error(name.span().start, "this skep reads version 1 of the config; upgrade it"));
            }
            "org" => Scope::Organisation,
            "repo" => Scope::Repository,
            _ => {
                file.section(&Scope::All, name, value)?;
                continue;
            }
        };
        for (subject, sections) in file.table(name, value)? {
            for (name, value) in file.table(subject, sections)? {
                file.section(&scope(subject.get_ref().to_string()), name, value)?;
            }
        }
    }
    Ok(file.found)
}

struct File<'a> {
    name: &'a str,
    text: &'a str,
    found: Vec<Found>,
}

impl File<'_> {
    fn section(&mut self, scope: &Scope, section: &Spanned<DeString>, value: &Spanned<DeValue>) -> Result<()> {
        let DeValue::Table(table) = value.get_ref() else { return Err(self.unknown(section, &normal(section))) };
        let known = KEYS.iter().any(|key| key.name.split('.').next() == Some(&normal(section)));
        if !known && table.is_empty() {
            return Err(self.unknown(section, &normal(section)));
        }
        for (name, value) in table {
            let full = format!("{}.{}", normal(section), normal(name));
            let key = KEYS.iter().find(|key| key.name == full).ok_or_else(|| self.unknown(name, &full))?;
            let items = match value.get_ref() {
                DeValue::Array(items) if key.kind == Kind::List => items.iter().collect(),
                _ => vec![value],
            };
            for item in items {
                let wrong = |cause: &str| self.error(item.span().start, &format!("{full}: {cause}"));
                let text = scalar(item.get_ref()).ok_or_else(|| wrong("write one string or number here"))?;
                if key.name == "colony.env" && text.contains('=') {
                    return Err(wrong("the config holds the names of variables, never values; export it instead"));
                }
                (key.check)(&text).map_err(|cause| wrong(&cause))?;
                self.found.push(Found { scope: scope.clone(), key, text, place: self.place(item.span().start) });
            }
        }
        Ok(())
    }

    fn table<'v, 't>(&self, name: &Spanned<DeString>, value: &'v Spanned<DeValue<'t>>) -> Result<&'v DeTable<'t>> {
        let example = r#"write a section such as [repo."github.com/acme/app".network]"#;
        value.get_ref().as_table().ok_or_else(|| self.error(name.span().start, example))
    }

    fn unknown(&self, at: &Spanned<DeString>, name: &str) -> Error {
        let last = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        // A key may be misspelt, or spelt well in the wrong section.
        let distance = |key: &&Key| {
            strsim::damerau_levenshtein(key.name, name)
                .min(strsim::damerau_levenshtein(&last(key.name), &last(name)) + 1)
        };
        let nearest = KEYS.iter().min_by_key(distance).map_or("", |key| key.name);
        self.error(at.span().start, &format!("unknown key `{name}`; the nearest is `{nearest}`"))
    }

    fn place(&self, offset: usize) -> String {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        format!("{}:{line}", self.name)
    }

    fn error(&self, offset: usize, cause: &str) -> Error {
        Error::usage(format_args!("{}: {cause}", self.place(offset)))
    }
}

/// Keys ignore letter case, and `_` is as good as `-`. No valid one comes near the cut.
fn normal(name: &Spanned<DeString>) -> String {
    name.get_ref().chars().take(64).collect::<String>().to_ascii_lowercase().replace('_', "-")
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}
