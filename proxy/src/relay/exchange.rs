//! One request: judged, given its secrets, sent upstream, and answered.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::response::{self, Relayed};
use super::session::{Session, Target};
use super::{headers, websocket};
use crate::error::Stop;
use crate::secrets::{Swapped, sign, swap};
use crate::upstream::{Lease, Route};
use crate::{Event, Failure, Origin, Refusal, RequestLine, Scheme};

pub(super) type AnswerBody = Either<Relayed, Full<Bytes>>;
type Answer = Response<AnswerBody>;

pub(super) async fn answer(session: &Arc<Session>, request: Request<Incoming>) -> Answer {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let line = || RequestLine::new(&method, &uri);
    let named = matches!(session.target, Target::InEachRequest).then(|| {
        let origin = uri.authority().filter(|_| uri.scheme_str() == Some("http"))?;
        Some(Target::new(format!("http://{origin}").parse().ok()?, None))
    });
    let target = named.as_ref().and_then(Option::as_ref).unwrap_or(&session.target);
    let stop = match target {
        Target::Fixed { origin, authority } => match forward(session, origin, authority, request, line).await {
            Ok(response) => return response,
            Err(stop) => stop,
        },
        Target::Stopped { stop, .. } => stop.clone(),
        Target::InEachRequest => Refusal::malformed("a proxy takes CONNECT, or a well-formed http:// URL").into(),
    };
    let is_on_record = matches!(target, Target::Stopped { .. });
    if !is_on_record {
        session.shared.journal.stopped(stop.clone(), target.origin(), Some(line()));
    }
    let status = match &stop {
        Stop::Refused(Refusal::Malformed { .. }) => StatusCode::BAD_REQUEST,
        Stop::Refused(Refusal::Limit { .. }) => StatusCode::SERVICE_UNAVAILABLE,
        Stop::Refused(_) => StatusCode::FORBIDDEN,
        Stop::Failed(_) => StatusCode::BAD_GATEWAY,
    };
    let text = format!("skep: {}\n", Event::stopped(stop, target.origin().cloned(), Some(line())));
    let mut response = Response::new(Either::Right(Full::from(text)));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    // A new connection gets a new decision, and what follows a malformed request cannot be trusted.
    if is_on_record || status == StatusCode::BAD_REQUEST {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn forward(
    session: &Arc<Session>,
    origin: &Origin,
    authority: &HeaderValue,
    request: Request<Incoming>,
    line: impl Fn() -> RequestLine,
) -> Result<Answer, Stop> {
    let shared = &*session.shared;
    let (mut head, body) = request.into_parts();
    check_shape(session, &head)?;
    headers::check_host(&head, origin, authority)?;
    let reach = shared.policy.decide_request(origin, head.method.as_str(), head.uri.path())?;
    let route = Route { origin: origin.clone(), reach, http2: head.version == Version::HTTP_2 };
    let upgrade = start_next_hop(&mut head, authority);

    let secrets = shared.policy.bindings_for(origin).next().map(|_| shared.vault.current());
    let (mut body, mut swapped, mut _buffered) = (Either::Left(body), Swapped::default(), None);
    if let Some(secrets) = &secrets {
        let wants_range = head.headers.contains_key(header::RANGE);
        headers::remove_where(&mut head.headers, |name| {
            headers::overrides_target(name) || headers::hides_content(name)
        });
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if origin.scheme == Scheme::Https {
            swapped = swap(&mut head, shared.policy.bindings_for(origin), secrets)?;
        }
        if let Some(signing) = swapped.signing.take() {
            // AWS clients do not check for 206, and would write the whole object where they wanted a part.
            if wants_range {
                return Err(Refusal::malformed("a host with a secret serves no ranges; fetch the whole object").into());
            }
            (body, _buffered) = Box::pin(sign(signing, &mut head, body, &shared.vault)).await?;
        }
    } else if shared.policy.judges_requests(origin) {
        headers::remove_where(&mut head.headers, headers::overrides_target);
    }

    let mut lease = match shared.pool.take(&route) {
        Some(lease) => lease,
        None => Box::pin(open(session, &route)).await?,
    };
    shared.journal.reached(origin, || Event::Allowed {
        origin: origin.clone(),
        request: line(),
        secrets: swapped.secrets.iter().map(|&name| name.to_owned()).collect(),
        stripped: swapped.stripped,
    });
    let response = lease.send(shared, head, body).await?;

    let masker = secrets.as_ref().map(|secrets| secrets.masker());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response::relay(response, lease, masker)?.map(Either::Left));
    }
    let upgrade = upgrade.ok_or_else(|| Failure::Answer("it switched protocols unasked".into()))?;
    Ok(websocket::accept(session, upgrade, response, masker)?.map(|()| Either::Right(Full::default())))
}

pub(super) fn check_shape(session: &Session, head: &Parts) -> Result<(), Refusal> {
    if head.method.as_str().eq_ignore_ascii_case(Method::CONNECT.as_str()) {
        return Err(Refusal::malformed("CONNECT is taken only as the first request to a proxy"));
    }
    if !head.uri.path().starts_with('/') && (head.method != Method::OPTIONS || head.uri != "*") {
        return Err(Refusal::malformed("the request's target is not a path"));
    }
    let two_lengths =
        session.two_lengths.load(Ordering::Relaxed) && head.headers.contains_key(header::TRANSFER_ENCODING);
    if two_lengths || !headers::has_plain_framing(&head.headers) {
        return Err(Refusal::malformed("a body is framed by Content-Length or by Transfer-Encoding: chunked, alone"));
    }
    Ok(())
}

/// Replaces what concerned the client's connection. Gives that connection's future if it asks for a WebSocket, the only
/// upgrade that is passed on: in any other protocol, requests would escape the policy.
fn start_next_hop(head: &mut Parts, authority: &HeaderValue) -> Option<OnUpgrade> {
    let upgrade = head.extensions.remove().filter(|_| headers::has_item(&head.headers, header::UPGRADE, "websocket"));
    let takes_trailers = headers::has_item(&head.headers, header::TE, "trailers");
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    headers::remove_hop_by_hop(&mut head.headers);
    head.headers.insert(header::HOST, authority.clone());
    if head.version == Version::HTTP_2 {
        headers::join_cookies(&mut head.headers);
    }
    if takes_trailers {
        head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if is_chunked {
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if upgrade.is_some() {
        websocket::mark(&mut head.headers);
    }
    upgrade
}

async fn open(session: &Session, route: &Route) -> Result<Lease, Stop> {
    let shared = &session.shared;
    let mut first = None;
    session.first_dial.get_or_init(|| async { first = Some(Lease::open(shared, route).await) }).await;
    match first.or_else(|| shared.pool.take(route).map(Ok)) {
        Some(lease) => lease,
        None => Lease::open(shared, route).await,
    }
}
