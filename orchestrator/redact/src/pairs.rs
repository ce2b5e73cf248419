//! Values whose name says secret: `KEY=value`, JSON and YAML fields, headers, flags, and assignments in source code.

use std::ops::Range;

use crate::bytes::{Quote, Set, before, encoded_end, head, is_one_of, skip, skip_back, skip_blank};
use crate::kind::{Kind, Span};
use crate::line::Aim;
use crate::names::{self, NAME, Says};
use crate::values::{self, JUDGED};

/// How many strings of a list are judged, since each may seem to start a list of its own.
const MAX_LIST: usize = 16;
/// The fewest digits of a token that has nothing else.
const MIN_NUMBER: usize = 8;
const CREDENTIAL: Set = Set::alphanumeric_and(b"-._~+/=:|%");
const TYPE: Set = Set::alphanumeric_and(b"&' _<>[]?");
const SCHEMES: &[&str] = &["bearer", "basic", "token", "negotiate", "ntlm", "apikey", "api-key", "bot", "key", "ssws"];
/// What follows `--password` in a help text.
#[rustfmt::skip]
const PROSE: &[&str] = &[
    "a", "the", "to", "is", "was", "or", "and", "for", "with", "when", "if", "must", "can", "cannot", "option", "flag",
    "argument", "value", "text",
];

/// What joins a name to its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// `name=value`, `<name>value`
    Tight,
    /// `name: value`, `name = value`, `"name":value`
    Loose,
    /// `--name value`
    Flag,
    /// `name value`, `name:value`, `"name", value`: as often as not, no pair at all.
    Weak,
}

struct Pair<'a> {
    text: &'a [u8],
    name: &'a [u8],
    says: Says,
    link: Link,
    aim: Aim,
}

/// Looks at the name around `cue`. Returns where the next name may start.
pub(crate) fn find(text: &[u8], cue: Range<usize>, aim: Aim, spans: &mut Vec<Span>) -> usize {
    let is_signature = text[cue.end - 1] == b'=';
    let name = names::around(text, cue.clone());
    let Some((link, value)) = link(text, name.clone()) else { return name.end };
    // Logs are full of counts of tokens and keys. Only a password can be so short a number.
    let digits = skip(text, value, MIN_NUMBER, |byte| byte.is_ascii_digit());
    let is_count = (1..MIN_NUMBER).contains(&(digits - value))
        && matches!(text[digits..], [] | [b' ', ..] | [b',' | b'}', b' ' | b'"' | b'}' | b',', ..]);
    if is_count && !matches!(text[cue.start], b'p' | b'P') {
        return cue.end;
    }
    let says = match is_signature {
        // A signed URL is a credential.
        true => matches!(text[..name.start], [.., b'?' | b'&']).then_some(Says::Token),
        false => names::says(&text[name.clone()]),
    };
    let Some(says) = says else { return name.end };
    let earlier = spans.len();
    Pair { text, name: &text[name.clone()], says, link, aim }.values(value, spans);
    spans[earlier..].last().map_or(name.end, |span| span.range.end)
}

/// The link after `name`, and where the value starts.
fn link(text: &[u8], name: Range<usize>) -> Option<(Link, usize)> {
    let quote = Quote::at(text, name.end);
    let end = quote.map_or(name.end, |quote| skip(text, name.end + quote.width(), 1, |byte| byte == b']'));
    let (sign, space_before) = skip_blank(text, end);
    let width = match text[sign..] {
        [b'=', b'=', ..] | [b':', b':', ..] => return None,
        [b':', b'=', ..] | [b'=', b'>', ..] => 2,
        [b'=' | b':', ..] => 1,
        [b',', ..] if quote.is_some() => 1,
        [b'>', ..] if text[..name.start].ends_with(b"<") => return Some((Link::Tight, sign + 1)),
        [_, ..] if space_before && quote.is_none() => 0,
        _ => return None,
    };
    let (value, space_after) = skip_blank(text, sign + width);
    // skep, Docker and others give `--secret` a secret's name.
    let is_flag = text[name.start..].starts_with(b"--") && &text[name.clone()] != b"--secret";
    let link = match (&text[sign..sign + width], space_before || quote.is_some(), space_after) {
        // As in `define("DB_PASSWORD", "…")`. One word before a comma is more often an item of a list.
        (b",", ..)
            if Quote::at(text, value).is_none() || !text[name.clone()].iter().any(|byte| b"_-".contains(byte)) =>
        {
            return None;
        }
        (b"" | b",", ..) if is_flag => Link::Flag,
        (b"" | b",", ..) => Link::Weak,
        (b"=", false, false) => Link::Tight,
        _ if Quote::at(text, value).is_some() => Link::Loose,
        (b"=", false, true) => Link::Weak,
        // A message about a file, as in `/etc/passwd: unreadable`.
        (b":", false, _) if text[..name.start].ends_with(b"/") => Link::Weak,
        (b":", false, false) if !is_one_of(&text[name], &["password", "authorization"]) => Link::Weak,
        _ => Link::Loose,
    };
    Some((link, value))
}

impl Pair<'_> {
    /// Judges the value at `at`, or each string of a list.
    fn values(&self, mut at: usize, spans: &mut Vec<Span>) {
        let text = self.text;
        let is_list = text.get(at) == Some(&b'[') && Quote::at(text, skip_blank(text, at + 1).0).is_some();
        if !is_list {
            at = self.after_type(at);
            match Quote::at(text, at) {
                Some(quote) => spans.extend(self.judge(at + quote.width(), Some(quote))),
                None => spans.extend(self.judge(at, None)),
            }
            return;
        }
        for _ in 0..MAX_LIST {
            at = skip_blank(text, at + 1).0;
            let Some(quote) = Quote::at(text, at) else { return };
            spans.extend(self.judge(at + quote.width(), Some(quote)));
            at = (quote.end(text, at + quote.width()) + quote.width()).min(text.len());
            if text.get(at) != Some(&b',') {
                return;
            }
        }
    }

    /// Moves on to the string in `name: &str = "…"` and `name = b"…"`.
    fn after_type(&self, mut at: usize) -> usize {
        let text = self.text;
        let end = skip(text, at, 24, |byte| TYPE.has(byte));
        if self.link == Link::Loose && end > at && text[end - 1..].starts_with(b" = ") && text[at] != b'\'' {
            at = end + 2;
        }
        at + usize::from(matches!(text[at..], [b'b' | b'r' | b'u', b'"' | b'\'', b'0'..=b'z', ..]))
    }

    fn judge(&self, start: usize, quote: Option<Quote>) -> Option<Span> {
        let text = self.text;
        let word = skip(text, start, JUDGED, |byte| NAME.has(byte));
        let says = match (self.says, text.get(word)) {
            (Says::Bearer, _) if self.link == Link::Weak => return self.credential(start, Kind::BEARER, false),
            (Says::Authorization, Some(b' ')) if is_scheme(&text[start..word]) => {
                let kind = if is_one_of(&text[start..word], &["bearer"]) { Kind::BEARER } else { Kind::AUTHORIZATION };
                return self.credential(word + 1, kind, is_one_of(&text[start..word], SCHEMES));
            }
            (Says::Cookie, Some(b'=')) if word > start && self.link == Link::Loose => return self.cookies(word + 1),
            (Says::Little | Says::Perhaps, _) if self.link == Link::Weak => return None,
            (Says::Cookie | Says::Bearer, _) => Says::Perhaps,
            (Says::Authorization, _) => Says::Token,
            (says, _) => says,
        };
        let end = quote.map_or_else(|| bare_end(text, start, JUDGED), |quote| quote.end(text, start));
        let value = head(&text[start..end], JUDGED);
        let is_secret = self.looks_secret(says, value)
            && !values::is_stand_in(value)
            && if quote.is_some() { !is_between_strings(value) } else { !values::is_code(value) }
            && (quote.is_some() || self.is_literal(says, value, &text[end..]));
        let kind = if says == Says::Password { Kind::PASSWORD } else { Kind::SECRET };
        is_secret.then(|| kind.at(start..if quote.is_some() { end } else { bare_end(text, start, usize::MAX) }))
    }

    /// The less the name and the link say, the more the value must.
    fn looks_secret(&self, says: Says, value: &[u8]) -> bool {
        let is_generated = || values::is_generated(value) && (self.aim == Aim::Redact || !values::is_example(value));
        match (says, self.link, self.aim) {
            (Says::Little, _, Aim::Scan) => false,
            (Says::Little, ..) => is_generated() && values::is_random(value) && !values::has_hash(value),
            (Says::Perhaps, ..) | (_, Link::Weak, _) => is_generated() && !values::is_uuid(value),
            (Says::Password, ..) => values::is_secret_password(value, self.aim),
            (_, _, Aim::Scan) => is_generated(),
            (_, _, Aim::Redact) => value.len() >= if value.iter().all(u8::is_ascii_digit) { MIN_NUMBER } else { 4 },
        }
    }

    /// Whether a value without quotation marks is the secret itself, rather than a variable, a type or prose.
    fn is_literal(&self, says: Says, value: &[u8], after: &[u8]) -> bool {
        let is_name = values::is_name(value);
        let in_code = matches!(after, [b',' | b')', ..]) || self.link == Link::Loose && after.starts_with(b";");
        let ends_line = matches!(after.trim_ascii_start(), [] | [b'#' | b'"', ..] | [b'\\', b'n' | b'r', ..]);
        let shouts = !self.name.iter().any(u8::is_ascii_lowercase);
        let is_own_name = before(self.name, self.name.len(), value.len()).eq_ignore_ascii_case(value);
        match self.link {
            _ if !is_name => true,
            _ if in_code || value.contains(&b'.') && (!shouts || self.link != Link::Tight) => false,
            Link::Tight => shouts || !is_own_name,
            Link::Loose => ends_line && (says == Says::Password || shouts) && !is_own_name,
            Link::Flag if value[0] == b'-' || is_own_name || !value.iter().any(u8::is_ascii_lowercase) => false,
            Link::Flag => !values::is_word(value) || says == Says::Password && !is_one_of(value, PROSE),
            Link::Weak => false,
        }
    }

    /// What follows `Bearer` or another scheme. Unless it `is_sure` to be one, it may be prose.
    fn credential(&self, start: usize, kind: Kind, is_sure: bool) -> Option<Span> {
        let text = self.text;
        let value = &text[start..start + encoded_end(head(&text[start..], JUDGED), 0, &CREDENTIAL)];
        let is_secret = match self.aim {
            Aim::Scan => values::is_generated(value) && !values::is_example(value),
            Aim::Redact if is_sure => value.len() >= 4,
            Aim::Redact => value.len() >= 8 && !values::is_name(value.strip_suffix(b"=").unwrap_or(value)),
        };
        (is_secret && !values::is_stand_in(value)).then(|| {
            let end = encoded_end(text, start, &CREDENTIAL);
            kind.at(start..skip_back(text, end, 1, |byte| byte == b'.'))
        })
    }

    /// All that follows the name of a header's first cookie.
    fn cookies(&self, start: usize) -> Option<Span> {
        let end = |most| skip(self.text, start, most, |byte| byte >= b' ' && !b"\"'\\".contains(&byte));
        let value = &self.text[start..end(JUDGED)];
        let is_secret = self.aim == Aim::Redact || values::is_generated(value) && !values::is_example(value);
        (is_secret && !values::is_stand_in(value)).then(|| Kind::COOKIE.at(start..end(usize::MAX)))
    }
}

fn is_scheme(word: &[u8]) -> bool {
    values::is_name(word) || word.starts_with(b"AWS4-")
}

/// Whether the quotation mark closed a string, as in `print("password: ", name, "!")`.
fn is_between_strings(value: &[u8]) -> bool {
    let is_glue = |byte: &u8| b" ,:;(){}[]".contains(byte);
    b" ,:;)]}+.".contains(&value[0]) && (value.contains(&b' ') || value.last().is_some_and(is_glue))
}

/// Where a value without quotation marks ends. Punctuation is part of it unless the next pair or a space follows.
fn bare_end(text: &[u8], start: usize, most: usize) -> usize {
    let (mut at, mut open) = (start, 0_usize);
    while at < text.len() && at - start < most {
        let next = text.get(at + 1).copied().unwrap_or(b' ');
        let is_last = next <= b' ' || b"\"'\\,;:)]}".contains(&next);
        let ends = match text[at] {
            ..=b' ' => true,
            b'"' | b'\'' | b'`' => !next.is_ascii_alphanumeric(),
            b'\\' if next == b'\\' && !matches!(text.get(at + 2), Some(b'\\' | b'n')) => {
                at += 1;
                false
            }
            b'\\' => b"nrt\"\\ ".contains(&next) || text[at..].starts_with(b"\\u001b"),
            b'<' => next == b'/',
            sign @ (b'&' | b';' | b',') => {
                let name = skip(text, at + 1, 32, |byte| NAME.has(byte) || byte == b' ' && sign == b';');
                is_last || name > at + 1 && matches!(text[name..], [b'=' | b':', ..])
            }
            b'(' | b'[' | b'{' => {
                open += 1;
                false
            }
            b')' | b']' | b'}' => {
                let is_unmatched = open == 0;
                open = open.saturating_sub(1);
                is_unmatched && is_last
            }
            _ => false,
        };
        if ends {
            break;
        }
        at += 1;
    }
    at
}

/// The JSON key of the string that `at` is in, if that starts near by.
pub(crate) fn json_key(text: &[u8], at: usize) -> Option<&[u8]> {
    let near = before(text, at, 256);
    let (colon, quote, value) = memchr::memrchr_iter(b':', near).find_map(|colon| {
        let value = skip_blank(near, colon + 1).0;
        near[..colon].trim_ascii_end().ends_with(b"\"").then_some((colon, Quote::at(near, value)?, value))
    })?;
    let end = near[..colon].trim_ascii_end().len().checked_sub(quote.width())?;
    let start = skip_back(near, end, usize::MAX, |byte| byte != b'"');
    (quote.end(near, value + quote.width()) == near.len()).then(|| &near[start..end])
}
