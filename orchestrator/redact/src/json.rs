//! Keeps JSON valid, whatever the layers found.
//!
//! No JSON string goes over a line break, so counting a line's quotation marks tells what is inside one. A secret there
//! is widened to whole escapes. One outside is a number, which becomes a string, or else the line is not JSON.

use std::ops::Range;

use crate::bytes::{Set, is_one_of, skip, skip_back};
use crate::kind::Span;

const SCALAR: Set = Set::alphanumeric_and(b"+-.");
/// The largest double has 309 digits.
const MAX_SCALAR: usize = 320;
/// How much white space may lie between a number and the punctuation around it for that to be looked at.
const MAX_BLANK: usize = 64;

/// What to replace with a marker.
pub(crate) struct Edit {
    pub span: Span,
    /// Whether the marker takes a number's place, and needs quotation marks.
    pub quoted: bool,
}

/// A place in a line that is not within an escape.
pub(crate) struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
    pub in_string: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8], in_string: bool) -> Self {
        Self { text, at: 0, in_string }
    }

    /// Moves on to `to`, or to the start of the escape that `to` is in. Returns the place.
    pub fn seek(&mut self, to: usize) -> usize {
        while self.at < to {
            self.at += memchr::memchr2(b'"', b'\\', &self.text[self.at..to]).unwrap_or(to - self.at);
            if self.at == to || self.at + self.width() > to {
                break;
            }
            self.step();
        }
        self.at
    }

    fn step(&mut self) {
        let is_quote = self.text[self.at] == b'"';
        self.at += self.width();
        self.in_string ^= is_quote;
    }

    /// The length of the byte or escape here. A surrogate pair is one escape.
    fn width(&self) -> usize {
        let unit = |at: usize| {
            let digits = self.text.get(at..at + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
        };
        match self.text[self.at..] {
            _ if !self.in_string => 1,
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', ..] => match (unit(self.at), unit(self.at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
                (Some(_), _) => 6,
                (None, _) => 1,
            },
            _ => 1,
        }
    }

    /// The edits that take out `spans`. Both are in order and do not overlap.
    pub fn fit(mut self, spans: Vec<Span>) -> Vec<Edit> {
        let mut edits = Vec::new();
        for Span { range, kind } in spans {
            let (start, earlier, mut is_json) = (self.seek(range.start), edits.len(), true);
            let mut add = |range, quoted| edits.push(Edit { span: kind.at(range), quoted });
            while self.at < range.end {
                let from = self.at;
                while self.at < range.end && self.text[self.at] != b'"' {
                    self.step();
                }
                if self.in_string {
                    add(from..self.at, false);
                } else {
                    is_json = is_json && numbers(self.text, from..self.at, |number| add(number, true));
                }
                if self.at < range.end {
                    self.step();
                }
            }
            if !is_json {
                edits.truncate(earlier);
                edits.push(Edit { span: kind.at(start..self.at), quoted: false });
            }
        }
        let mut done = 0;
        edits.retain_mut(|Edit { span: Span { range, .. }, .. }| {
            range.start = range.start.max(done);
            done = done.max(range.end);
            range.start < range.end
        });
        edits
    }
}

/// Reports each number that `range` touches. Returns false if `range` is not what JSON has between its strings.
fn numbers(text: &[u8], range: Range<usize>, mut found: impl FnMut(Range<usize>)) -> bool {
    let mut at = range.start;
    while at < range.end {
        if b"{}[],: \t".contains(&text[at]) {
            at += 1;
            continue;
        }
        if !SCALAR.has(text[at]) {
            return false;
        }
        let start = skip_back(text, at, MAX_SCALAR, |byte| SCALAR.has(byte));
        at = skip(text, at, MAX_SCALAR, |byte| SCALAR.has(byte));
        let scalar = &text[start..at];
        let is_number = scalar.iter().all(|byte| b"0123456789+-.eE".contains(byte));
        if !stands_as_value(text, start..at) || !is_number && !is_one_of(scalar, &["true", "false", "null"]) {
            return false;
        }
        if is_number {
            found(start..at);
        }
    }
    true
}

fn stands_as_value(text: &[u8], range: Range<usize>) -> bool {
    let is_blank = |byte| byte == b' ' || byte == b'\t';
    let back = |from| skip_back(text, from, MAX_BLANK, is_blank);
    let opened = match text[..back(range.start)] {
        [] | [.., b'[' | b',' | b' ' | b'\t'] => true,
        ref key @ [.., b':'] => matches!(text[..back(key.len() - 1)], [] | [.., b'"' | b' ' | b'\t']),
        _ => false,
    };
    opened && matches!(text[skip(text, range.end, MAX_BLANK, is_blank)..], [] | [b',' | b']' | b'}' | b' ' | b'\t', ..])
}
