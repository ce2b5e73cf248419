//! The headers that the proxy checks, removes or rewrites.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;

use crate::{Origin, Refusal};

/// The comma-separated items of every `name` header.
pub(crate) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|&b| b == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// Whether `item` is among the items of the `name` headers, in any case.
pub(crate) fn has_item(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    items(headers, name).any(|found| found.eq_ignore_ascii_case(item.as_bytes()))
}

/// Removes every header whose name is `unwanted`. Going over the few headers that are there is
/// cheaper than a lookup for each that may be.
pub(super) fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    while let Some(name) = headers.keys().find(|name| unwanted(name.as_str())).cloned() {
        headers.remove(name);
    }
}

/// Removes the headers that concern one connection alone: the standard ones, and any that
/// `Connection` names.
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = items(headers, header::CONNECTION)
        .filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"))
        .filter(|item| !item.eq_ignore_ascii_case(b"close"))
        .flat_map(HeaderName::from_bytes)
        .collect();
    for name in named {
        headers.remove(name);
    }
    remove_where(headers, is_hop_by_hop);
}

fn is_hop_by_hop(name: &str) -> bool {
    match name {
        "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" => true,
        "http2-settings" | "expect" => true,
        "proxy-connection" | "proxy-authorization" | "proxy-authenticate" => true,
        // It would send the client to an endpoint that the policy has not judged.
        "alt-svc" => true,
        _ => false,
    }
}

/// Every place where a request names its host must name `origin`, whose usual spelling is
/// `authority`.
pub(super) fn check_host(
    head: &Parts,
    origin: &Origin,
    authority: &HeaderValue,
) -> Result<(), Refusal> {
    let names_origin = |named: &[u8]| {
        authority == named || str::from_utf8(named).is_ok_and(|named| origin.is_named_by(named))
    };

    let mut hosts = head.headers.get_all(header::HOST).into_iter();
    if let Some(host) = hosts.next()
        && (hosts.next().is_some() || !names_origin(host.as_bytes()))
    {
        return Err(Refusal::HostMismatch);
    }
    if let Some(scheme) = head.uri.scheme_str()
        && scheme != origin.scheme.as_str()
    {
        return Err(Refusal::HostMismatch);
    }
    if let Some(named) = head.uri.authority()
        && !names_origin(named.as_str().as_bytes())
    {
        return Err(Refusal::HostMismatch);
    }
    Ok(())
}

/// Whether this header can make a server treat a request as one to another host.
pub(super) fn overrides_host(name: &str) -> bool {
    matches!(name, "x-forwarded-host" | "forwarded")
}

/// Whether this header can make a server treat a request as one with another method, path or host.
pub(super) fn overrides_target(name: &str) -> bool {
    overrides_host(name)
        || matches!(
            name,
            "x-http-method-override"
                | "x-http-method"
                | "x-method-override"
                | "x-original-url"
                | "x-rewrite-url"
        )
}

/// Whether the request depends on a change of protocol that the proxy does not pass on. `h2c` is
/// only ever an offer.
pub(super) fn needs_other_protocol(headers: &HeaderMap) -> bool {
    headers.contains_key(header::UPGRADE)
        && !has_item(headers, header::UPGRADE, "websocket")
        && !has_item(headers, header::UPGRADE, "h2c")
}

/// Whether this header asks for a response in pieces or compressed, where the masker could not see
/// a secret.
pub(super) fn hides_content(name: &str) -> bool {
    matches!(
        name,
        "range"
            | "request-range"
            | "x-ms-range"
            | "sec-websocket-extensions"
            | "grpc-accept-encoding"
            | "connect-accept-encoding"
            | "a-im"
    )
}

/// Joins several `Cookie` headers into one. HTTP/2 may split that header, and HTTP/1 must not.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers
        .get_all(header::COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if crumbs.len() > 1
        && let Ok(joined) = HeaderValue::try_from(crumbs.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}
