//! Private keys in PEM, OpenSSH and PGP armour.
//!
//! The frame stays and the base64 after it goes, line by line. So nothing is held back, and a key is found as well when
//! its lines are escaped into one, quoted, indented, or each behind a time stamp. A frame with no key in it, as in a
//! parser's source, hides nothing.

use crate::bytes::{Set, after_escape, encoded_end, head, holds, skip};
use crate::kind::{Kind, Span};
use crate::line::Aim;
use crate::values;

pub(crate) const BEGIN: &str = "-----BEGIN ";
const END: &[u8] = b"-----END ";
const BASE64: Set = Set::alphanumeric_and(b"+/=");
/// How many other lines may come before a line of the key: its own headers, or another program's output.
const PATIENCE: u8 = 8;
/// How many other bytes may come before a piece of the key on its line.
const MAX_GAP: usize = 512;
/// The least length of a piece that is known by its looks. Keys are wrapped at 64 columns or more.
const MIN_PIECE: usize = 32;

/// How far a key that began on an earlier line has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Open {
    patience: u8,
    has_body: bool,
}

impl Open {
    pub fn is_open(self) -> bool {
        self.patience > 0
    }

    pub fn has_body(self) -> bool {
        self.has_body
    }

    pub fn or(self, other: Self) -> Self {
        Self { patience: self.patience.max(other.patience), has_body: self.has_body || other.has_body }
    }
}

/// Returns the state for the next line.
pub(crate) fn find(text: &[u8], mut key: Open, aim: Aim, spans: &mut Vec<Span>) -> Open {
    let mut from = 0;
    for begin in memchr::memmem::find_iter(text, BEGIN).chain([text.len()]) {
        if key.is_open() && from < begin {
            key = body(&text[..begin], from, key, aim, spans);
        }
        if let Some((label, end)) = label(text, begin) {
            let patience = if holds(label, "PRIVATE KEY") { PATIENCE } else { 0 };
            (key, from) = (Open { patience, has_body: false }, end);
        } else {
            from = begin;
        }
    }
    key
}

/// Whether the line is the first of a certificate, a public key or a signature.
pub(crate) fn opens_public_block(text: &[u8]) -> bool {
    let label = memchr::memmem::rfind(text, BEGIN.as_bytes()).and_then(|begin| label(text, begin));
    label.is_some_and(|(label, end)| {
        end == text.len() && ["CERTIFICATE", "PUBLIC KEY", "SIGNATURE"].iter().any(|word| holds(label, word))
    })
}

/// The label of the frame that starts at `begin`, and where that ends.
fn label(text: &[u8], begin: usize) -> Option<(&[u8], usize)> {
    let rest = text[begin..].strip_prefix(BEGIN.as_bytes())?;
    let length = skip(rest, 0, 40, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
    rest[length..].starts_with(b"-----").then(|| (&rest[..length], begin + BEGIN.len() + length + 5))
}

fn body(text: &[u8], from: usize, mut key: Open, aim: Aim, spans: &mut Vec<Span>) -> Open {
    let footer = memchr::memmem::find(&text[from..], END).map(|at| from + at);
    let text = &text[..footer.unwrap_or(text.len())];
    let (follows_directly, earlier) = (key.patience == PATIENCE, spans.len());
    let (mut at, mut last_piece, mut words) = (from, None, 0);
    while at < text.len() && at - last_piece.unwrap_or(from) < MAX_GAP {
        if let Some(marker) = Kind::marker(text, at) {
            (at, words) = (marker.range.end, words + 1);
            if marker.kind == Kind::PRIVATE_KEY {
                (last_piece, key.has_body) = (Some(at), true);
            }
            continue;
        }
        if !BASE64.has(text[at]) {
            at += 1;
            continue;
        }
        let mut start = after_escape(text, at);
        at = encoded_end(text, start, &BASE64);
        // A patch puts a plus before a line of even width.
        start += usize::from(start == 0 && text[0] == b'+' && at % 2 == 1);
        let word = head(&text[start..at], 128);
        if !word.iter().any(u8::is_ascii_alphanumeric) {
            continue;
        }
        words += 1;
        let is_last = || !has_word(head(&text[at..], MAX_GAP));
        let is_piece = if word.len() >= MIN_PIECE {
            word.iter().any(u8::is_ascii_uppercase) && (key.has_body || values::is_random(word))
        } else {
            // A key's last line may be short.
            key.has_body && (follows_directly || last_piece.is_some()) && !values::is_word(word) && is_last()
        };
        let is_alone = || follows_directly && words == 1 && (key.has_body || aim == Aim::Redact) && is_last();
        if is_piece || word.len() >= 4 && is_alone() {
            match spans[earlier..].last_mut() {
                Some(span) if is_break(&text[span.range.end..start]) => span.range.end = at,
                _ => spans.push(Kind::PRIVATE_KEY.at(start..at)),
            }
            (last_piece, key.has_body) = (Some(at), true);
        }
    }
    match last_piece {
        _ if footer.is_some() => Open::default(),
        Some(_) => Open { patience: PATIENCE, has_body: true },
        // The rest of the frame's own line.
        None if from > 0 => key,
        None => Open { patience: key.patience - 1, has_body: key.has_body && key.patience > 1 },
    }
}

fn has_word(text: &[u8]) -> bool {
    (0..text.len()).any(|at| text[at].is_ascii_alphanumeric() && after_escape(text, at) == at)
}

/// Whether `text` is what a line break becomes when a key is put on one line.
fn is_break(text: &[u8]) -> bool {
    text.len() <= 8 && text.iter().all(|byte| b"\\nr ".contains(byte))
}
