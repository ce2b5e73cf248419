//! The exact values of known secrets.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, Input, MatchKind};

use crate::kind::{Kind, Span};

/// The least length of a known value, in bytes. A shorter one would be all over any text, which would give it away.
pub const MIN_KNOWN: usize = 4;
/// A value of several lines is looked for line by line. Lines shorter than this, such as a brace, say nothing.
const MIN_LINE: usize = 8;
/// A longer value is looked for in parts, since a long line is read only so far ahead.
const MAX_PART: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Known {
    searcher: Option<AhoCorasick>,
    /// Whether a value may go on after a space.
    pub spans_words: bool,
}

impl Known {
    pub fn new(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut forms = BTreeSet::new();
        for value in values {
            let lines: Vec<_> = value.as_ref().split(['\n', '\r']).map(str::trim).filter(|x| !x.is_empty()).collect();
            let counts = |line: &&str| match lines.len() {
                1 => line.len() >= MIN_KNOWN,
                // The frame of a private key must stay, for the lines after it to be recognised.
                _ => line.len() >= MIN_LINE && !line.starts_with("-----"),
            };
            for line in lines.iter().copied().filter(counts) {
                let json = json_escaped(line, false);
                let twice = json_escaped(&json, false);
                forms.extend([json.replace('/', "\\/"), json, twice, json_escaped(line, true)]);
                forms.extend([percent_encoded(line), line.to_owned()]);
            }
        }
        let parts = forms.iter().flat_map(|form| {
            let part = form.len().div_ceil(form.len().div_ceil(MAX_PART));
            form.as_bytes().chunks(part)
        });
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(parts);
        Self {
            searcher: (!forms.is_empty()).then(|| build().expect("the values are less than 2 GiB together")),
            spans_words: forms.iter().any(|form| form.contains(' ')),
        }
    }

    pub fn find(&self, text: &[u8], from: usize) -> impl Iterator<Item = Span> {
        let searcher = self.searcher.as_ref().filter(|_| from < text.len());
        let found = searcher.map(|searcher| searcher.find_iter(Input::new(text).range(from..)));
        found.into_iter().flatten().map(|found| Kind::KNOWN.at(found.range()))
    }
}

fn json_escaped(text: &str, ascii_only: bool) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\t' => c.escape_default().to_string(),
        _ if c < ' ' || ascii_only && !c.is_ascii() => {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

fn percent_encoded(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    text.bytes().map(|byte| if plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}
