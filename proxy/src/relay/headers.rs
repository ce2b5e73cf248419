//! The headers that the proxy checks, removes or rewrites.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;

use crate::{Origin, Refusal};

/// The comma-separated items of every `name` header.
pub(super) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|&b| b == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub(super) fn has_item(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    items(headers, name).any(|found| found.eq_ignore_ascii_case(item.as_bytes()))
}

/// One pass over the few headers that are there is cheaper than a lookup for each that may be.
pub(super) fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    while let Some(name) = headers.keys().find(|name| unwanted(name.as_str())).cloned() {
        headers.remove(name);
    }
}

/// Removes what concerns one connection alone.
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_option = |item: &&[u8]| !item.eq_ignore_ascii_case(b"keep-alive") && !item.eq_ignore_ascii_case(b"close");
    let named: Vec<_> = items(headers, header::CONNECTION).filter(is_option).flat_map(HeaderName::from_bytes).collect();
    for name in named {
        headers.remove(name);
    }
    remove_where(headers, |name| {
        matches!(
            name,
            "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" | "http2-settings" | "expect"
                | "proxy-connection" | "proxy-authorization" | "proxy-authenticate"
                // It would send the client to an endpoint that the policy has not judged.
                | "alt-svc"
        )
    });
}

/// Whether a body is framed in a way that the proxy can redo: by a length, or by plain chunks.
pub(super) fn has_plain_framing(headers: &HeaderMap) -> bool {
    let mut codings = items(headers, header::TRANSFER_ENCODING);
    codings.next().is_none_or(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

/// Every place where a request names its host must name `origin`, whose usual spelling is `authority`.
pub(super) fn check_host(head: &Parts, origin: &Origin, authority: &HeaderValue) -> Result<(), Refusal> {
    let mut hosts = head.headers.get_all(header::HOST).into_iter().map(HeaderValue::as_bytes);
    let named = hosts.next().into_iter().chain(head.uri.authority().map(|named| named.as_str().as_bytes()));
    let agrees =
        |named: &[u8]| authority == named || str::from_utf8(named).is_ok_and(|named| origin.is_named_by(named));
    let scheme_agrees = head.uri.scheme_str().is_none_or(|scheme| scheme == origin.scheme.as_str());
    (hosts.next().is_none() && scheme_agrees && named.into_iter().all(agrees))
        .then_some(())
        .ok_or(Refusal::HostMismatch)
}

/// Headers with which a server lets a request pass for another method, path or host.
pub(super) fn overrides_target(name: &str) -> bool {
    matches!(
        name,
        "x-http-method-override"
            | "x-http-method"
            | "x-method-override"
            | "x-original-url"
            | "x-rewrite-url"
            | "x-forwarded-host"
            | "forwarded"
    )
}

/// Headers that ask for a response in pieces or compressed, where the masker could not see a secret.
pub(super) fn hides_content(name: &str) -> bool {
    matches!(
        name,
        "range"
            | "if-range"
            | "request-range"
            | "x-ms-range"
            | "sec-websocket-extensions"
            | "grpc-accept-encoding"
            | "connect-accept-encoding"
            | "a-im"
    )
}

/// HTTP/2 may split `Cookie`, and HTTP/1 must not.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let Some(joined) = (crumbs.len() > 1).then(|| crumbs.join(&b"; "[..])).and_then(|joined| joined.try_into().ok())
    {
        headers.insert(header::COOKIE, joined);
    }
}
