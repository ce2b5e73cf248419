//! One request's use of an HTTP connection to an upstream: opening it, sending on it, and giving it
//! back.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version, header};
use http_body_util::{Either, Full};
use hyper::body::Body;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;

use super::client_certificate::{self, ClientCertificate};
use super::dial::{Dialled, dial, too_slow};
use super::http1_client::Http1Client;
use super::pool::{Pool, Route, Sender};
use super::trust::Offer;
use crate::error::Stop;
use crate::events::excerpt;
use crate::http1::Connection;
use crate::live_policy::Revocable;
use crate::policy::tunnel_to;
use crate::proxy::Shared;
use crate::relay::{CONNECTION_WINDOW, Received, STREAM_WINDOW, describe};
use crate::tls::Tls;
use crate::wire::{Stream, Wire};
use crate::{Failure, Origin, Scheme};

/// How servers that let the handshake pass turn down a request without a client certificate.
const NO_CERTIFICATE: [StatusCode; 3] = [
    StatusCode::BAD_REQUEST,
    StatusCode::UNAUTHORIZED,
    StatusCode::FORBIDDEN,
];

/// The body of a request to an upstream: streamed from the client, or held in memory.
pub(crate) type RequestBody = Either<Received, Full<Bytes>>;

/// A request that got no response.
struct Unanswered {
    failure: Failure,
    /// The request, if it may go on a new connection.
    again: Option<Box<(Parts, RequestBody)>>,
}

/// The use of a connection for one request.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    route: Route,
    sender: Sender,
    /// Whether the connection came from the pool.
    is_reused: bool,
    /// Only the request that opened the connection knows whether its server asked for one.
    certificate: ClientCertificate,
}

impl Lease {
    /// The lease of a connection from `pool`.
    pub(super) fn reused(pool: Arc<Pool>, route: Route, sender: Sender) -> Self {
        Self {
            pool,
            route,
            sender,
            is_reused: true,
            certificate: ClientCertificate::NotAsked,
        }
    }

    /// Opens a new connection.
    pub(crate) async fn open(shared: &Shared, route: &Route) -> Result<Self, Stop> {
        let origin = &route.origin;
        let Dialled {
            wire,
            forwarder,
            peer,
        } = dial(shared, origin, route.reach).await?;

        let mut certificate = ClientCertificate::NotAsked;
        let mut is_http2 = false;
        let stream: Box<dyn Stream> = if origin.scheme == Scheme::Https {
            let (tls, seen) = start_tls(shared, route, wire).await?;
            is_http2 = tls.is_http2;
            certificate = seen;
            Box::new(tls)
        } else {
            Box::new(wire)
        };
        let refused = shared.policy.refuses(move |policy| peer.check(policy));
        let stream = Revocable::boxed(stream, refused);

        let failed = |cause| with_tunnel_hint(shared, origin, no_answer(cause), certificate);
        let sender = if is_http2 {
            let sender = start_http2(shared, stream).await.map_err(failed)?;
            // Other requests can share it at once.
            shared
                .pool
                .keep(route.clone(), Sender::Http2(sender.clone()));
            Sender::Http2(sender)
        } else {
            Sender::Http1(Http1Client {
                connection: Connection::new(stream),
                forwarder,
                is_reusable: false,
            })
        };
        Ok(Self {
            pool: shared.pool.clone(),
            route: route.clone(),
            sender,
            is_reused: false,
            certificate,
        })
    }

    /// Sends a request that has a `Host` header and a target in origin form.
    ///
    /// An upstream may close a kept connection at any moment. The request then goes on a new one,
    /// if it had not left yet or if sending it twice is harmless.
    pub(crate) async fn send(
        &mut self,
        shared: &Shared,
        mut head: Parts,
        mut body: RequestBody,
    ) -> Result<Response<Received>, Stop> {
        loop {
            self.set_target(&mut head)?;
            let Unanswered { failure, again } = match self.try_send(shared, head, body).await {
                Ok(response) => {
                    self.note_missing_certificate(shared, response.status());
                    return Ok(response);
                }
                Err(unanswered) => unanswered,
            };
            let Some(request) = again else {
                let origin = &self.route.origin;
                return Err(with_tunnel_hint(shared, origin, failure, self.certificate));
            };
            (head, body) = *request;
            *self = Box::pin(Self::open(shared, &self.route)).await?;
        }
    }

    async fn try_send(
        &mut self,
        shared: &Shared,
        head: Parts,
        body: RequestBody,
    ) -> Result<Response<Received>, Unanswered> {
        let may_repeat = self.is_reused && head.method.is_idempotent() && body.is_end_stream();
        let repeated = |head| Box::new((head, Either::Right(Full::default())));
        match &mut self.sender {
            Sender::Http1(client) => {
                if self.is_reused && !client.connection.is_quiet().await {
                    return Err(Unanswered {
                        failure: Failure::Answer("it has closed the connection".into()),
                        again: Some(Box::new((head, body))),
                    });
                }
                let cause = match client.send(&head, body, shared.limits.header_bytes).await {
                    Ok(response) => return Ok(response.map(Either::Left)),
                    Err(cause) => cause,
                };
                let mut again = None;
                if may_repeat && cause.is_lost_connection() {
                    again = Some(repeated(head));
                }
                let failure = Failure::Answer(excerpt(&cause.to_string()));
                Err(Unanswered { failure, again })
            }
            Sender::Http2(sender) => {
                let mut again = None;
                if may_repeat {
                    again = Some(repeated(head.clone()));
                }
                let mut error = match sender
                    .try_send_request(Request::from_parts(head, body))
                    .await
                {
                    Ok(response) => return Ok(response.map(Either::Right)),
                    Err(error) => error,
                };
                if let Some(unsent) = error.take_message()
                    && self.is_reused
                {
                    again = Some(Box::new(unsent.into_parts()));
                }
                let failure = no_answer(error.into_error());
                Err(Unanswered { failure, again })
            }
        }
    }

    /// Gives the connection back, once the response has been read to its end. An HTTP/2 connection
    /// never left the pool.
    pub(crate) fn release(self) {
        if let Sender::Http1(client) = &self.sender
            && client.is_reusable
        {
            self.pool.keep(self.route, self.sender);
        }
    }

    /// Records that a tunnel may be needed, if the server asked for a client certificate and then
    /// turned the request down. Many servers ask and do without, so the response still passes.
    fn note_missing_certificate(&self, shared: &Shared, status: StatusCode) {
        let origin = &self.route.origin;
        if self.certificate == ClientCertificate::Asked
            && NO_CERTIFICATE.contains(&status)
            && shared.may_tunnel(origin)
        {
            let refusal = shared.needs_tunnel(origin, client_certificate::WANTED);
            shared.journal.stopped(refusal, Some(origin), None);
        }
    }

    /// Writes the version, the target and `Host` as this connection needs them. A request that is
    /// sent again may have had them written for another connection before.
    fn set_target(&self, head: &mut Parts) -> Result<(), Failure> {
        let origin = &self.route.origin;
        match &self.sender {
            Sender::Http2(_) => {
                head.version = Version::HTTP_2;
                head.uri = absolute_uri(origin, &head.uri)?;
                head.headers.remove(header::HOST);
            }
            Sender::Http1(Http1Client {
                forwarder: Some(parent),
                ..
            }) => {
                head.version = Version::HTTP_11;
                head.uri = absolute_uri(origin, &head.uri)?;
                if let Some(authorization) = &parent.authorization {
                    head.headers
                        .insert(header::PROXY_AUTHORIZATION, authorization.clone());
                }
            }
            Sender::Http1(_) => {
                head.version = Version::HTTP_11;
                if head.uri.authority().is_some() {
                    head.uri = path_and_query(&head.uri).into();
                    let host: HeaderValue =
                        origin.authority().parse().map_err(|_| unusable_name())?;
                    head.headers.insert(header::HOST, host);
                }
            }
        }
        Ok(())
    }
}

/// Does the TLS handshake, and says whether the server asked for a client certificate in it.
async fn start_tls(
    shared: &Shared,
    route: &Route,
    wire: Wire,
) -> Result<(Tls, ClientCertificate), Stop> {
    let offer = if route.http2 {
        Offer::Http2OrHttp1
    } else {
        Offer::Http1
    };
    let handshake = shared.dialer.secure(wire, &route.origin.host, offer);
    let (outcome, certificate) =
        client_certificate::watch(timeout(shared.limits.dial, handshake)).await;
    match outcome.map_err(too_slow)? {
        Ok(tls) => Ok((tls, certificate)),
        Err(failure) => Err(with_tunnel_hint(
            shared,
            &route.origin,
            failure,
            certificate,
        )),
    }
}

async fn start_http2(
    shared: &Shared,
    stream: Box<dyn Stream>,
) -> hyper::Result<http2::SendRequest<RequestBody>> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(4 * STREAM_WINDOW)
        .initial_connection_window_size(64 * CONNECTION_WINDOW)
        .max_header_list_size(u32::try_from(shared.limits.header_bytes).unwrap_or(u32::MAX))
        // A client's pings end at the proxy. So the proxy sends its own, to keep a quiet stream
        // open for as long as its client does.
        .timer(TokioTimer::new())
        .keep_alive_interval(shared.limits.idle / 2)
        .handshake(TokioIo::new(stream))
        .await?;
    // An error of the connection also reaches the requests that are using it.
    tokio::spawn(connection);
    Ok(sender)
}

fn path_and_query(uri: &Uri) -> PathAndQuery {
    uri.path_and_query()
        .cloned()
        .unwrap_or(PathAndQuery::from_static("/"))
}

/// The path and query of `uri`, as a whole URL at `origin`.
fn absolute_uri(origin: &Origin, uri: &Uri) -> Result<Uri, Failure> {
    Uri::builder()
        .scheme(origin.scheme.as_str())
        .authority(origin.authority())
        .path_and_query(path_and_query(uri))
        .build()
        .map_err(|_| unusable_name())
}

fn unusable_name() -> Failure {
    Failure::Connect("its name cannot be put in a request".into())
}

/// Adds the `tunnel://` rule to a failure, where the client's own TLS might succeed.
fn with_tunnel_hint(
    shared: &Shared,
    origin: &Origin,
    failure: Failure,
    certificate: ClientCertificate,
) -> Stop {
    if matches!(failure, Failure::Certificate(_)) || !shared.may_tunnel(origin) {
        return failure.into();
    }
    if certificate == ClientCertificate::Asked {
        return shared
            .needs_tunnel(origin, client_certificate::WANTED)
            .into();
    }
    let Failure::Connect(cause) = failure else {
        return failure.into();
    };
    let rule = tunnel_to(origin);
    let hinted = format!("{cause}; if its TLS is older than the proxy's, add --allow {rule}");
    Failure::Connect(hinted).into()
}

fn no_answer(cause: hyper::Error) -> Failure {
    Failure::Answer(describe(&cause))
}
