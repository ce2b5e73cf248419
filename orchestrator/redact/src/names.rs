//! What the name of a variable, a field or a header says about its value.

use std::ops::Range;

use crate::bytes::{Set, after_escape, before, is_one_of, skip, skip_back};

/// Every name that says anything holds one of these.
pub(crate) const CUES: [&str; 11] =
    ["pass", "pwd", "secret", "token", "key", "auth", "credential", "cookie", "bearer", "sig=", "signature="];
pub(crate) const NAME: Set = Set::alphanumeric_and(b"_-.");
/// How far a name reaches on each side of its cue.
const REACH: usize = 64;

#[rustfmt::skip]
const SECRET_KEYS: &[&str] = &[
    "api", "access", "secret", "private", "signing", "encryption", "master", "account", "auth", "license", "app",
    "hmac", "subscription", "admin", "deploy",
];
const OTHER_KEYS: &[&str] = &["public", "pub", "publishable", "cache", "gpg", "idempotency", "site"];
const LOGINS: &[&str] = &["db", "database", "mysql", "redis", "smtp", "mail", "ftp", "admin", "user", "root", "auth"];
const IDENTIFIERS: &[&str] = &["id", "uuid", "sha", "hash", "digest", "etag", "signature"];

/// From the least sure on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Says {
    /// `key`, `token_id`: hardly anything.
    Little,
    /// `SECRET_KEY_BASE`, `MAILER_KEY`, `auth`: a secret, if the value looks like one.
    Perhaps,
    Cookie,
    Bearer,
    Authorization,
    Token,
    Password,
}

/// The name that a cue is part of.
pub(crate) fn around(text: &[u8], cue: Range<usize>) -> Range<usize> {
    let start = skip_back(text, cue.start, REACH, |byte| NAME.has(byte));
    after_escape(text, start).min(cue.start)..skip(text, cue.start, REACH, |byte| NAME.has(byte))
}

pub(crate) fn says(name: &[u8]) -> Option<Says> {
    let shouts = !name.iter().any(u8::is_ascii_lowercase);
    let (mut previous, mut last, mut most) = (&b""[..], None, None);
    for word in words(name) {
        last = word_says(word, previous, shouts);
        (previous, most) = (word, most.max(last));
    }
    if last == most {
        return last;
    }
    last.max(most.min(Some(if is_one_of(previous, IDENTIFIERS) { Says::Little } else { Says::Perhaps })))
}

/// Whether a JSON key says that its value identifies something, and is no secret however random it looks.
pub(crate) fn is_identifier(key: &[u8]) -> bool {
    let (previous, last) = words(key).fold((&b""[..], &b""[..]), |(_, previous), word| (previous, word));
    let is_etag = is_one_of(previous, &["e"]) && last == b"Tag";
    (is_one_of(last, IDENTIFIERS) || is_etag) && says(key).is_none()
}

fn word_says(word: &[u8], previous: &[u8], shouts: bool) -> Option<Says> {
    // Room for the longest word below, and a letter before it.
    let (mut buffer, end) = ([0; 14], before(word, word.len(), 14));
    buffer.iter_mut().zip(end).for_each(|(lower, letter)| *lower = letter | 0x20);
    let word = &buffer[..end.len()];
    let ends = |end: &str| word.ends_with(end.as_bytes());
    let is_qualified = shouts && !previous.is_empty();
    Some(match word {
        b"key" | b"keys" if is_one_of(previous, SECRET_KEYS) => Says::Token,
        b"key" | b"keys" if is_one_of(previous, OTHER_KEYS) => return None,
        b"key" | b"keys" if is_qualified => Says::Perhaps,
        b"key" | b"keys" => Says::Little,
        b"pass" if is_qualified || is_one_of(previous, LOGINS) => Says::Password,
        b"pwd" | b"passwords" | b"passcode" | b"sshpass" => Says::Password,
        b"pass" | b"auth" | b"secrets" | b"tokens" | b"credentials" => Says::Perhaps,
        b"apikey" | b"secretkey" | b"accesskey" | b"privatekey" | b"authkey" | b"credential" => Says::Token,
        b"authorization" => Says::Authorization,
        b"bearer" => Says::Bearer,
        b"cookie" => Says::Cookie,
        _ if ends("password") || ends("passwd") || ends("passphrase") => Says::Password,
        _ if ends("secret") || ends("token") => Says::Token,
        _ => return None,
    })
}

/// Splits at all but letters, and within `camelCase` and `HTTPServer`.
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + name[end..].iter().position(u8::is_ascii_alphabetic)?;
        let capitals = skip(name, start, usize::MAX, |byte| byte.is_ascii_uppercase());
        end = skip(name, capitals, usize::MAX, |byte| byte.is_ascii_lowercase());
        if capitals - start > 1 && end > capitals {
            end = capitals - 1;
        }
        Some(&name[start..end])
    })
}
