//! Puts real values in place of placeholders in a request's head, and takes the client's own credentials out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use zeroize::Zeroizing;

use super::sigv4::Signing;
use super::vault::{Entry, Secrets};
use crate::policy::Place;
use crate::{Binding, Refusal};

/// What RFC 3986 has escaped in a value.
pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a secret goes unless its binding names a place.
const USUAL_HEADERS: [&str; 9] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "x-auth-token",
    "x-access-token",
    "x-api-token",
    "private-token",
];
/// Other places where a client could bring an account of its own.
const OTHER_HEADERS: [&str; 4] = ["cookie", "job-token", "deploy-token", "x-amz-security-token"];
const OTHER_PARAMETERS: [&str; 9] = [
    "access_token",
    "oauth_token",
    "api_key",
    "api-key",
    "apikey",
    "private_token",
    "job_token",
    "x-amz-credential",
    "awsaccesskeyid",
];
pub(super) const SESSION_HEADER: HeaderName = HeaderName::from_static("x-amz-security-token");
/// The longest scheme word, or other half of a Basic pair, beside a placeholder. Keys are longer.
const MAX_COMPANION: usize = 24;

#[derive(Default)]
pub(crate) struct Swapped<'a> {
    /// The names of the secrets that were put in.
    pub(crate) secrets: Vec<&'a str>,
    pub(crate) stripped: Vec<String>,
    /// The request is still to be signed.
    pub(crate) signing: Option<Signing<'a>>,
}

/// `bindings` are those of the request's origin, which must be one that is reached over verified TLS.
pub(crate) fn swap<'a>(
    head: &mut Parts,
    bindings: impl Iterator<Item = &'a Binding> + Clone,
    secrets: &'a Secrets,
) -> Result<Swapped<'a>, Refusal> {
    let bound = bindings.filter_map(|binding| Some((binding, secrets.entries.get(binding.name())?)));
    let mut swapped = Swapped::default();
    swap_headers(head, bound.clone(), secrets, &mut swapped)?;
    swap_query(head, bound, secrets, &mut swapped)?;
    // A client can repeat a header or a parameter thousands of times, and these lists go into events.
    swapped.secrets.sort_unstable();
    swapped.secrets.dedup();
    swapped.stripped.iter_mut().for_each(|name| name.make_ascii_lowercase());
    swapped.stripped.sort_unstable();
    swapped.stripped.dedup();
    Ok(swapped)
}

fn swap_headers<'a>(
    head: &mut Parts,
    bound: impl Iterator<Item = (&'a Binding, &'a Entry)> + Clone,
    secrets: &Secrets,
    swapped: &mut Swapped<'a>,
) -> Result<(), Refusal> {
    for (name, value) in &mut head.headers {
        let is_usual = USUAL_HEADERS.contains(&name.as_str());
        let is_place = |binding: &Binding| matches!(&binding.place, Place::Header(bound) if bound == name);
        if !is_usual && !OTHER_HEADERS.contains(&name.as_str()) && !bound.clone().any(|(binding, _)| is_place(binding))
        {
            continue;
        }
        let filled = bound.clone().filter_map(|(binding, entry)| {
            let fill = match binding.place {
                Place::Aws if name == header::AUTHORIZATION => Fill::Signature(Signing::parse(value, entry)?),
                Place::Usual if is_usual => Fill::Value(fill_header(value, binding.user.as_deref(), entry)?),
                _ if is_place(binding) => Fill::Value(fill_header(value, binding.user.as_deref(), entry)?),
                _ => return None,
            };
            Some((binding, fill))
        });
        match in_scope(filled, &head.method, &head.uri, &mut swapped.secrets)? {
            Some(Fill::Value(real)) => *value = real,
            Some(Fill::Signature(signing)) => swapped.signing = Some(signing),
            // A placeholder in the wrong place opens no account, so it may pass as it is.
            None if secrets.entries.values().any(|entry| is_labelled(value, &entry.placeholder).is_some()) => {}
            None => swapped.stripped.push(name.to_string()),
        }
    }
    for name in &swapped.stripped {
        head.headers.remove(name);
    }
    Ok(())
}

fn swap_query<'a>(
    head: &mut Parts,
    bound: impl Iterator<Item = (&'a Binding, &'a Entry)> + Clone,
    secrets: &Secrets,
    swapped: &mut Swapped<'a>,
) -> Result<(), Refusal> {
    let Some(query) = head.uri.query() else { return Ok(()) };
    let mut kept = Vec::new();
    let before = (swapped.secrets.len(), swapped.stripped.len());
    for pair in query.split('&') {
        let (spelled, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = percent_decode_str(spelled).decode_utf8_lossy();
        let here = bound.clone().filter(|(binding, _)| matches!(&binding.place, Place::Query(bound) if *bound == name));
        let is_credential = here.clone().next().is_some() || is_usual_parameter(&name, value);
        let filled = here.filter(|(_, entry)| entry.placeholder == value);
        match in_scope(filled, &head.method, &head.uri, &mut swapped.secrets)? {
            Some(entry) => kept.push(Zeroizing::new(format!(
                "{spelled}={}",
                utf8_percent_encode(entry.credential.token.expose(), RESERVED)
            ))),
            None if is_credential && secrets.entries.values().all(|entry| entry.placeholder != value) => {
                swapped.stripped.push(name.into_owned());
            }
            None => kept.push(Zeroizing::new(pair.to_owned())),
        }
    }
    if before != (swapped.secrets.len(), swapped.stripped.len()) {
        let mut target = vec![head.uri.path()];
        target.extend(kept.iter().enumerate().flat_map(|(at, pair)| [if at == 0 { "?" } else { "&" }, pair]));
        head.uri = Uri::from_maybe_shared(Bytes::from_owner(Zeroizing::new(target.concat().into_bytes())))
            .map_err(|_| Refusal::limit("the length of a URL"))?;
    }
    Ok(())
}

/// `key` names all kinds of things, so it counts only with a value that looks like one of Google's keys.
fn is_usual_parameter(name: &str, value: &str) -> bool {
    OTHER_PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(name))
        || matches!(name, "key" | "$key") && percent_decode_str(value).take(4).eq(*b"AIza")
}

enum Fill<'a> {
    Value(HeaderValue),
    Signature(Signing<'a>),
}

/// The first of `filled` whose binding covers the request, noted in `used`. If there are only others, a refusal.
fn in_scope<'a, T>(
    filled: impl Iterator<Item = (&'a Binding, T)>,
    method: &http::Method,
    uri: &Uri,
    used: &mut Vec<&'a str>,
) -> Result<Option<T>, Refusal> {
    let mut outcome = Ok(None);
    for (binding, fill) in filled {
        if binding.covers(method, uri.path()) {
            used.push(binding.name());
            return Ok(Some(fill));
        }
        outcome = Err(Refusal::OutOfScope { secret: binding.name().to_owned() });
    }
    outcome
}

/// The label in `Bearer PLACEHOLDER`, `Token token=PLACEHOLDER` or a bare placeholder. A label cannot hold a key.
fn is_labelled<'a>(value: &'a HeaderValue, placeholder: &str) -> Option<&'a [u8]> {
    let label = value.as_bytes().strip_suffix(placeholder.as_bytes())?;
    let after_scheme = label.splitn(2, |&b| b == b' ').last()?.trim_ascii();
    let is_words = label.iter().all(|b| b.is_ascii_alphabetic() || b" -_=".contains(b));
    (is_words && label.len() <= MAX_COMPANION && (after_scheme.is_empty() || after_scheme.ends_with(b"=")))
        .then_some(label)
}

fn fill_header(value: &HeaderValue, user: Option<&str>, entry: &Entry) -> Option<HeaderValue> {
    let (placeholder, real) = (entry.placeholder.as_bytes(), entry.credential.token.expose().as_bytes());
    if let Some(label) = is_labelled(value, &entry.placeholder) {
        return sensitive(&[label, real]);
    }
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    let pair = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = memchr::memchr(b':', &pair)?;
    // Some services take their key as the user and some as the password, so the other half must not be a key.
    let is_user =
        |name: &[u8]| user.map_or(name.len() <= MAX_COMPANION || name.contains(&b'@'), |u| u.as_bytes() == name);
    let halves = match (&pair[..colon], &pair[colon + 1..]) {
        (name, password) if name == placeholder && password == placeholder => [real, b":", real],
        (name, password) if password == placeholder && is_user(name) => [name, b":", real],
        (name, password) if name == placeholder && password.len() <= MAX_COMPANION => [real, b":", password],
        _ => return None,
    };
    sensitive(&[b"Basic ", Zeroizing::new(STANDARD.encode(Zeroizing::new(halves.concat()))).as_bytes()])
}

/// A header value that is zeroed when dropped, and that HTTP/2 keeps out of its compression tables.
pub(super) fn sensitive(pieces: &[&[u8]]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(Zeroizing::new(pieces.concat()))).ok()?;
    value.set_sensitive(true);
    Some(value)
}
