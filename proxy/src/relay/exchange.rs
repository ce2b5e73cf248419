//! One request: judged, given its secrets, sent upstream, and answered.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
use http_body_util::{Either, Full};

use super::range::WidenedRange;
use super::response::{self, Relayed};
use super::session::{Session, Target};
use super::{Received, headers, websocket};
use crate::error::Stop;
use crate::proxy::Shared;
use crate::secrets::{Masker, Swapped, sign, swap};
use crate::upstream::{Lease, Route};
use crate::{Event, Failure, Origin, Policy, Reach, Refusal, RequestLine, Scheme, Verdict};

/// The body of an answer to a client: an upstream's, or the proxy's own.
pub(super) type AnswerBody = Either<Relayed, Full<Bytes>>;
type Answer = Response<AnswerBody>;

/// Answers a request with its upstream's response, or with the reason why there is none.
pub(super) async fn answer(session: &Arc<Session>, request: Request<Received>) -> Answer {
    // Only an event needs the request line, so it is built on demand.
    let method = request.method().clone();
    let uri = request.uri().clone();
    let line = || RequestLine::new(&method, &uri);

    let named_target = match &session.target {
        Target::InEachRequest => target_in_url(&uri),
        Target::Refused { origin } => Some(target_now(&session.shared, origin)),
        Target::Fixed { .. } | Target::Stopped { .. } => None,
    };
    let target = named_target.as_ref().unwrap_or(&session.target);
    let stop = match target {
        Target::Fixed { origin, authority } => {
            match forward(session, origin, authority, request, line).await {
                Ok(response) => return response,
                Err(stop) => stop,
            }
        }
        Target::Stopped { stop, .. } => stop.clone(),
        Target::InEachRequest | Target::Refused { .. } => {
            Refusal::malformed("a proxy takes CONNECT, or a well-formed http:// URL").into()
        }
    };

    // A connection that was stopped as a whole is in the journal already.
    let is_connection_stopped = matches!(target, Target::Stopped { .. });
    if !is_connection_stopped {
        let journal = &session.shared.journal;
        journal.stopped(stop.clone(), target.origin(), Some(line()));
    }

    let mut response = error_response(stop, target.origin(), line());
    // Closing lets the client's next connection get a new decision. And what follows a malformed
    // request cannot be trusted.
    if is_connection_stopped || response.status() == StatusCode::BAD_REQUEST {
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// The target that the present policy gives an origin that was refused at first.
fn target_now(shared: &Shared, origin: &Origin) -> Target {
    let stop = match shared.decide(origin) {
        Verdict::Deny(refusal) => Some(refusal.into()),
        Verdict::Intercept | Verdict::Tunnel(_) => None,
    };
    Target::new(origin.clone(), stop)
}

/// The target that an absolute `http://` URL names.
fn target_in_url(uri: &Uri) -> Option<Target> {
    if uri.scheme_str() != Some("http") {
        return None;
    }
    let origin = format!("http://{}", uri.authority()?).parse().ok()?;
    Some(Target::new(origin, None))
}

/// Tells the client why its request went no further, in the words of the event.
fn error_response(stop: Stop, origin: Option<&Origin>, line: RequestLine) -> Answer {
    let status = match &stop {
        Stop::Refused(Refusal::Malformed { .. }) => StatusCode::BAD_REQUEST,
        Stop::Refused(Refusal::Limit { .. }) => StatusCode::SERVICE_UNAVAILABLE,
        Stop::Refused(_) => StatusCode::FORBIDDEN,
        Stop::Failed(_) => StatusCode::BAD_GATEWAY,
    };
    let event = Event::stopped(stop, origin.cloned(), Some(line));
    text_response(status, event).map(Either::Right)
}

/// A response of the proxy's own, with one line of text.
pub(super) fn text_response(status: StatusCode, text: impl Display) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(format!("skep: {text}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    response
}

/// Judges a request, puts its secrets in, sends it to `origin`, and relays the response.
async fn forward(
    session: &Arc<Session>,
    origin: &Origin,
    authority: &HeaderValue,
    request: Request<Received>,
    line: impl Fn() -> RequestLine,
) -> Result<Answer, Stop> {
    let shared = &*session.shared;
    let (mut head, body) = request.into_parts();

    check_shape(&head)?;
    headers::check_host(&head, origin, authority)?;
    let open = session.open_requests.add(origin, &head);
    let policy = shared.policy.current();
    let reach = check_policy(shared, &policy, origin, &head)?;
    let route = Route::new(origin, reach, head.version == Version::HTTP_2);
    let wants_websocket = rewrite_hop_headers(&mut head, authority);

    let secrets = if policy.has_secret(origin) {
        Some(shared.vault.current())
    } else {
        None
    };
    let mut body = Either::Left(body);
    let mut swapped = Swapped::default();
    // If the body is buffered for signing, this accounts for its memory until the response starts.
    let mut _buffer_permit = None;
    let mut range = None;
    if let Some(secrets) = &secrets {
        range = ask_for_maskable_response(&mut head, secrets.masker());
        // A secret never travels over plain HTTP.
        if origin.scheme == Scheme::Https {
            swapped = swap(&mut head, policy.bindings_for(origin), secrets)?;
        }
        if let Some(signing) = swapped.signing.take() {
            (body, _buffer_permit) =
                Box::pin(sign(signing, &mut head, body, &shared.vault)).await?;
        }
    } else if policy.judges_requests(origin) {
        headers::remove_where(&mut head.headers, headers::overrides_target);
    } else if origin.scheme == Scheme::Https {
        headers::remove_where(&mut head.headers, headers::overrides_host);
    }

    let mut lease = match shared.pool.take(&route) {
        Some(lease) => lease,
        None => Box::pin(connect_upstream(session, &route)).await?,
    };
    shared.journal.reached(origin, || Event::Allowed {
        origin: origin.clone(),
        request: line(),
        secrets: swapped
            .secrets
            .iter()
            .map(|&name| name.to_owned())
            .collect(),
        stripped: swapped.stripped,
    });
    let response = lease.send(shared, head, body).await?;

    let masker = secrets.as_ref().map(|secrets| secrets.masker());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        let relayed = response::relay(response, lease, masker, range)?;
        return Ok(relayed.map(|body| Either::Left(body.answering(open))));
    }
    if !wants_websocket {
        return Err(Failure::Answer("it switched protocols unasked".into()).into());
    }
    let switching = websocket::accept(open, response, masker)?;
    Ok(switching.map(|()| Either::Right(Full::default())))
}

/// Puts a request to the policy, and refuses an upgrade that only a tunnel could carry.
fn check_policy(
    shared: &Shared,
    policy: &Policy,
    origin: &Origin,
    head: &Parts,
) -> Result<Reach, Refusal> {
    let reach = policy.decide_request(origin, head.method.as_str(), head.uri.path())?;
    if headers::needs_other_protocol(&head.headers) && shared.may_tunnel(origin) {
        let why = "of the upgrades, only one to WebSocket passes through decryption";
        return Err(shared.needs_tunnel(origin, why));
    }
    Ok(reach)
}

/// Rewrites a request to a host with a secret, so that the response can be searched for it:
/// uncompressed, and whole or as one widened range. Gives that range.
///
/// It also removes the headers that would override the method or path that was judged.
fn ask_for_maskable_response(head: &mut Parts, masker: &Masker) -> Option<WidenedRange> {
    let range = WidenedRange::of(head, masker);
    headers::remove_where(&mut head.headers, |name| {
        headers::overrides_target(name) || headers::hides_content(name)
    });
    if let Some(range) = &range {
        head.headers.insert(header::RANGE, range.header());
    } else {
        head.headers.remove(header::IF_RANGE);
    }
    head.headers.insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static("identity"),
    );
    range
}

/// Refuses a request whose method or target the proxy cannot pass on safely.
pub(super) fn check_shape(head: &Parts) -> Result<(), Refusal> {
    let method = head.method.as_str();
    if method.eq_ignore_ascii_case(Method::CONNECT.as_str()) {
        return Err(Refusal::malformed(
            "CONNECT is taken only as the first request to a proxy",
        ));
    }

    let is_options_asterisk = head.method == Method::OPTIONS && head.uri == "*";
    if !head.uri.path().starts_with('/') && !is_options_asterisk {
        return Err(Refusal::malformed("the request's target is not a path"));
    }
    Ok(())
}

/// Replaces the headers that concerned the client's connection by those for the upstream's.
///
/// Returns whether the request asks for a WebSocket. No other upgrade is passed on: in any other
/// protocol, requests would escape the policy.
fn rewrite_hop_headers(head: &mut Parts, authority: &HeaderValue) -> bool {
    let wants_websocket = head.version == Version::HTTP_11
        && headers::has_item(&head.headers, header::UPGRADE, "websocket");
    let takes_trailers = headers::has_item(&head.headers, header::TE, "trailers");
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);

    headers::remove_hop_by_hop(&mut head.headers);
    head.headers.insert(header::HOST, authority.clone());
    if head.version == Version::HTTP_2 {
        headers::join_cookies(&mut head.headers);
    }
    if takes_trailers {
        head.headers
            .insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if is_chunked {
        head.headers.insert(
            header::TRANSFER_ENCODING,
            HeaderValue::from_static("chunked"),
        );
    }
    if wants_websocket {
        websocket::add_upgrade_headers(&mut head.headers);
    }
    wants_websocket
}

/// Gets a connection for a request that found none in the pool.
///
/// The session's first request dials, and any others wait for it. They then look in the pool again,
/// since they can share that connection if it is HTTP/2.
async fn connect_upstream(session: &Session, route: &Route) -> Result<Lease, Stop> {
    let shared = &session.shared;
    let mut own_dial = None;
    session
        .first_dial
        .get_or_init(|| async { own_dial = Some(Lease::open(shared, route).await) })
        .await;
    if let Some(outcome) = own_dial {
        return outcome;
    }
    if let Some(lease) = shared.pool.take(route) {
        return Ok(lease);
    }
    Lease::open(shared, route).await
}
