//! The last layer: long random strings that nothing marks as public.

use std::ops::Range;

use crate::bytes::{Set, after_escape, before, encoded_end, head, holds, is_one_of, skip, skip_back, starts_with_any};
use crate::kind::{Kind, Span};
use crate::{names, pairs, values};

/// 24 bytes in base64. Shorter random strings are mostly the names of requests and temporary files.
const MIN_LENGTH: usize = 32;
/// How much of a string is judged.
const JUDGED: usize = 512;
const WORD: Set = Set::alphanumeric_and(b"+/_-");
const BASE64: Set = Set::alphanumeric_and(b"+/=");

/// How PNG, JPEG, GIF, WebP, ICO and SVG files start in base64.
const IMAGES: &[&str] = &["iVBORw0KGgo", "/9j/", "\\/9j\\/", "R0lGOD", "UklGR", "AAABAA", "PHN2Zy"];
/// Subresource integrity, as in npm's lock files; SSH public keys; mangled symbols.
const PUBLIC: &[&str] =
    &["sha1-", "sha256-", "sha384-", "sha512-", "AAAAB3Nza", "AAAAC3Nza", "AAAAE2Vj", "_Z", "__Z", "_RN", "_RI"];
/// What stands before a digest in go.sum, a wheel's record, a fingerprint and other lock files.
const DIGESTS: &[&str] = &["h1", "md5", "sha1", "sha256", "sha384", "sha512", "checksum", "integrity", "contenthash"];

/// The search through one line.
pub(crate) struct Search<'a> {
    text: &'a [u8],
    /// The last image, or piece of one.
    public: Range<usize>,
}

impl<'a> Search<'a> {
    pub fn new(text: &'a [u8], starts_public: bool) -> Self {
        if !starts_public {
            return Self { text, public: 0..0 };
        }
        let start = skip(text, 0, 64, |byte| b" \t-".contains(&byte));
        Self { text, public: start..image_end(text, start) }
    }

    /// Whether the text ends in the middle of an image: at a cut, or at the width to which base64 is wrapped.
    pub fn public_goes_on(&self, is_cut: bool) -> bool {
        self.public.end == self.text.len()
            && !self.text.ends_with(b"=")
            && (is_cut || (60..=80).contains(&self.public.len()))
    }

    pub fn find(&mut self, run: Range<usize>, spans: &mut Vec<Span>) {
        let (text, mut at) = (self.text, run.start.max(self.public.end));
        while at + MIN_LENGTH <= run.end {
            if !WORD.has(text[at]) && !text[at..].starts_with(b"\\/") {
                at += 1;
                continue;
            }
            let start = after_escape(text, at);
            at = encoded_end(text, start, &WORD);
            if at - start < MIN_LENGTH {
                continue;
            }
            if is_image(text, start) {
                self.public = start..image_end(text, start);
                at = at.max(self.public.end);
            } else {
                find_in_word(text, start..at, spans);
            }
        }
    }
}

fn is_image(text: &[u8], start: usize) -> bool {
    let is_media = || ["image/", "font", "audio/", "video/"].iter().any(|kind| holds(before(text, start, 64), kind));
    let word = &text[start..];
    starts_with_any(word.strip_prefix(b"+").unwrap_or(word), IMAGES)
        || text[..start].ends_with(b";base64,") && is_media()
}

/// An image in a JSON string may be wrapped with escaped line breaks.
fn image_end(text: &[u8], mut at: usize) -> usize {
    loop {
        let end = encoded_end(text, at, &BASE64);
        match text[end..] {
            _ if end - at < 60 && at > 0 || text[..end].ends_with(b"=") => return end,
            [b'\\', b'r', b'\\', b'n', ..] => at = end + 4,
            [b'\\', b'n', ..] => at = end + 2,
            _ => return end,
        }
    }
}

/// A word may be base64 with slashes in it, or a path with a secret for a name.
fn find_in_word(text: &[u8], word: Range<usize>, spans: &mut Vec<Span>) {
    let judged = head(&text[word.clone()], JUDGED);
    let is_plain_path = !judged.iter().any(u8::is_ascii_uppercase) && !judged.iter().all(u8::is_ascii_alphanumeric);
    if is_plain_path
        || is_digest(text, word.start)
        || starts_with_any(judged.strip_prefix(b"+").unwrap_or(judged), PUBLIC)
    {
        return;
    }
    let mut start = word.start;
    if text[start] == b'/' || text[..start].ends_with(b".") {
        let plain = skip(judged, 0, JUDGED, |byte| !byte.is_ascii_uppercase() && byte != b'+');
        start += memchr::memrchr(b'/', &judged[..plain]).map_or(0, |slash| slash + 1);
    }
    let earlier = spans.len();
    if is_random(&text[start..word.end]) {
        spans.push(Kind::HIGH_ENTROPY.at(start..skip(text, word.end, 2, |byte| byte == b'=')));
    } else {
        for name in text[start..word.end].split(|&byte| byte == b'/') {
            if is_random(name) {
                spans.push(Kind::HIGH_ENTROPY.at(start..start + name.len()));
            }
            start += name.len() + 1;
        }
    }
    if spans.len() > earlier && pairs::json_key(text, word.start).is_some_and(names::is_identifier) {
        spans.truncate(earlier);
    }
}

/// Hexadecimal never counts, since nothing tells a secret in it from a commit or a checksum.
fn is_random(word: &[u8]) -> bool {
    if word.len() < MIN_LENGTH {
        return false;
    }
    let word = head(word, JUDGED);
    let count = |first: u8, last: u8| word.iter().map(|byte| usize::from((first..=last).contains(byte))).sum::<usize>();
    let (upper, lower, digits) = (count(b'A', b'Z'), count(b'a', b'z'), count(b'0', b'9'));
    let is_mixed = upper.min(lower) * 7 >= word.len() && !word.iter().all(u8::is_ascii_hexdigit);
    let is_one_case = || digits > 0 && upper + lower + digits == word.len() && !values::has_hash(word);
    (is_mixed || is_one_case()) && values::is_random(word)
}

fn is_digest(text: &[u8], start: usize) -> bool {
    let end = skip_back(text, start, 8, |byte| b":= \"'\\".contains(&byte));
    let name = &text[skip_back(text, end, 64, |byte| names::NAME.has(byte))..end];
    let label = name.rsplit(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    is_one_of(label, DIGESTS) && names::says(name).is_none()
}
