//! Credentials in URLs and connection strings, and URLs that are credentials.

use std::ops::Range;

use crate::bytes::{Set, before, encoded_end, head, holds, skip, skip_back};
use crate::kind::{Kind, Span};
use crate::line::Aim;
use crate::values;

/// Of a user's name, a host, or a password on a command line.
const MAX_NAME: usize = 256;
/// Cloud databases and registries take signed tokens of this size as passwords.
const MAX_PASSWORD: usize = 4096;
const USER: Set = Set::alphanumeric_and(b"-._~%+$!*{}");
const PATH: Set = Set::alphanumeric_and(b"-_/@:%");

/// How the host ends, and how the path starts. The rest of the path is the secret.
const WEBHOOKS: [(&str, &str); 9] = [
    ("hooks.slack.com", "/services/"),
    ("hooks.slack.com", "/workflows/"),
    ("hooks.slack.com", "/triggers/"),
    ("discord.com", "/api/webhooks/"),
    ("discordapp.com", "/api/webhooks/"),
    ("webhook.office.com", "/webhookb2/"),
    ("outlook.office.com", "/webhook/"),
    ("hooks.zapier.com", "/hooks/catch/"),
    ("api.telegram.org", "/bot"),
];

/// `start` is just after `://`.
pub(crate) fn find(text: &[u8], start: usize, aim: Aim, spans: &mut Vec<Span>) {
    let mut end = skip(text, start, MAX_NAME, |byte| USER.has(byte));
    let first = &text[start..end];
    if text.get(end) == Some(&b'@') {
        // The user's name may be an e-mail address.
        end = skip(text, end + 1, MAX_NAME, |byte| USER.has(byte));
    }
    let password = if text.get(end) == Some(&b':') { password(text, end + 1) } else { None };
    let is_user = password.is_some() || start + first.len() < end;
    if is_user && first.len() >= 20 && values::is_generated(first) && values::is_secret_password(first, aim) {
        spans.push(Kind::URL_PASSWORD.at(start..start + first.len()));
    }
    match password {
        Some(password) => spans.extend(judged(text, password, aim)),
        None => spans.extend(webhook(text, start..end, aim)),
    }
}

/// People leave `@`, `/` and `#` unescaped in passwords, so it ends at the last `@` before the path.
fn password(text: &[u8], start: usize) -> Option<Range<usize>> {
    let rest = head(&text[start..], MAX_PASSWORD);
    let port = skip(rest, 0, 5, |byte| byte.is_ascii_digit());
    if port > 0 && matches!(rest[port..], [b'/' | b'?' | b'#' | b',' | b';' | b'\\', ..]) {
        return None;
    }
    let mut end = None;
    for (at, &byte) in rest.iter().enumerate() {
        match byte {
            b'@' => end = Some(start + at),
            b'/' | b'\\' | b'\'' | b',' if end.is_some() => break,
            b':' if matches!(rest[at + 1..], [b'/', b'/', ..] | [b'\\', b'/', ..]) => break,
            b'\\' if matches!(rest[at + 1..], [b'n' | b'r' | b't', ..]) => break,
            b'"' | ..=b' ' => break,
            _ => {}
        }
    }
    Some(start..end?)
}

fn judged(text: &[u8], password: Range<usize>, aim: Aim) -> Option<Span> {
    values::is_secret_password(&text[password.clone()], aim).then(|| Kind::URL_PASSWORD.at(password))
}

fn webhook(text: &[u8], host: Range<usize>, aim: Aim) -> Option<Span> {
    WEBHOOKS.iter().find_map(|(name, path)| {
        before(text, host.end, name.len().min(host.len())).eq_ignore_ascii_case(name.as_bytes()).then_some(())?;
        let start = path.bytes().try_fold(host.end, |at, byte| {
            let at = skip(text, at, 1, |byte| byte == b'\\');
            (text.get(at) == Some(&byte)).then_some(at + 1)
        })?;
        let secret = start..start + encoded_end(head(&text[start..], MAX_NAME), 0, &PATH);
        let is_sample = || values::is_sample_token(&text[secret.clone()]) || values::is_phrase(&text[secret.clone()]);
        (secret.len() >= 12 && (aim == Aim::Redact || !is_sample())).then(|| Kind::WEBHOOK.at(secret))
    })
}

/// The password in Go's `user:password@tcp(host)/database`. `end` is at the `@`.
pub(crate) fn dsn_password(text: &[u8], end: usize, aim: Aim) -> Option<Span> {
    let start = skip_back(text, end, MAX_NAME, |byte| byte > b' ' && !b"\"'(".contains(&byte));
    let colon = (start..end).find(|&at| text[at] == b':' && text[at + 1] != b'/')?;
    judged(text, colon + 1..end, aim)
}

/// The password in `curl -u user:password`.
pub(crate) fn curl_password(text: &[u8], flag: Range<usize>, aim: Aim) -> Option<Span> {
    let user = skip(text, flag.end, 2, |byte| b"\\\"'".contains(&byte));
    let colon = skip(text, user, MAX_NAME, |byte| USER.has(byte) || byte == b'@');
    if text.get(colon) != Some(&b':') || !holds(before(text, flag.start, MAX_NAME), "curl ") {
        return None;
    }
    judged(text, colon + 1..skip(text, colon + 1, MAX_NAME, |byte| byte > b' ' && !b"\\\"'".contains(&byte)), aim)
}
