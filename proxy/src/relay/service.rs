//! Origins whose requests the embedder answers itself, and its way to upstreams.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::session::{Session, Target};
use super::{BodyError, exchange, headers, response};
use crate::error::Stop;
use crate::proxy::Shared;
use crate::secrets::{Masker, check_value};
use crate::upstream::{Lease, Route};
use crate::{Error, Event, Failure, Origin, Reach, Refusal, RequestLine, Secret, Verdict};

/// The body of a request to a [`Service`], or of a response from or to one. It is an `http_body::Body`.
pub struct Content(UnsyncBoxBody<Bytes, BodyError>);

impl Content {
    /// Wraps any body.
    pub fn new(body: impl Body<Data = Bytes, Error: Into<BodyError>> + Send + 'static) -> Self {
        Self(body.map_err(Into::into).boxed_unsync())
    }
}

impl Body for Content {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// Answers for some origins in the proxy's place. No rule tunnels or forwards to an origin that it claims.
pub trait Service: Send + Sync {
    /// Whether connections to `origin` are this service's. It should not depend on the scheme.
    fn claims(&self, origin: &Origin) -> bool;

    /// Answers a request whose framing and `Host` the proxy has checked. A [`Refusal::Service`] among the extensions
    /// of the response goes into the proxy's events.
    fn answer(
        self: Arc<Self>,
        origin: Origin,
        request: Request<Content>,
        upstreams: Upstreams,
    ) -> Pin<Box<dyn Future<Output = Response<Content>> + Send>>;
}

/// Replaces a secret by a stand-in, in every form and place that the proxy's own secrets are masked in.
pub struct Mask(Arc<Masker>);

impl Mask {
    /// Fails unless both are values that [`Credential::token`](crate::Credential::token) takes.
    pub fn new(real: &Secret, stand_in: &str) -> Result<Self, Error> {
        check_value(real.expose()).and(check_value(stand_in))?;
        Ok(Self(Arc::new(Masker::new([(real.expose(), stand_in)].into_iter()))))
    }
}

/// The proxy's connections to upstreams: its roots, pins, parent and pool.
pub struct Upstreams(Arc<Shared>);

impl Upstreams {
    /// Sends a request whose target is a path. It needs no allow rule and may go to a private address, so `origin` must
    /// never be the client's choice. Deny rules, metadata addresses and reserved ports still hold.
    pub async fn send(
        &self,
        origin: &Origin,
        request: Request<Bytes>,
        mask: Option<&Mask>,
    ) -> Result<Response<Content>, Error> {
        let line = RequestLine::new(request.method(), request.uri());
        self.try_send(origin, request, mask, &line).await.map_err(|stop| {
            self.0.journal.stopped(stop.clone(), Some(origin), Some(line.clone()));
            Error::new(Event::stopped(stop, Some(origin.clone()), Some(line)))
        })
    }

    async fn try_send(
        &self,
        origin: &Origin,
        request: Request<Bytes>,
        mask: Option<&Mask>,
        line: &RequestLine,
    ) -> Result<Response<Content>, Stop> {
        let (shared, (mut head, body)) = (&*self.0, request.into_parts());
        shared.policy.check_not_denied(origin, head.method.as_str(), head.uri.path())?;
        head.headers.insert(header::HOST, origin.authority().try_into().map_err(|_| Refusal::BadDestination)?);
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let route = Route { origin: origin.clone(), reach: Reach::Private, http2: false };
        let mut lease = match shared.pool.take(&route) {
            Some(lease) => lease,
            None => Box::pin(Lease::open(shared, &route)).await?,
        };
        shared.journal.reached(origin, || Event::Allowed {
            origin: origin.clone(),
            request: line.clone(),
            secrets: Vec::new(),
            stripped: Vec::new(),
        });
        let response = lease.send(shared, head, Either::Right(Full::new(body))).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Failure::Answer("it switched protocols unasked".into()).into());
        }
        Ok(response::relay(response, lease, mask.map(|mask| &mask.0))?.map(Content::new))
    }
}

impl Shared {
    /// The policy's verdict, unless the service claims `origin`.
    pub(super) fn decide(&self, origin: &Origin) -> Verdict {
        self.service_for(origin).map_or_else(|| self.policy.decide(origin), |_| Verdict::Intercept)
    }

    fn service_for(&self, origin: &Origin) -> Option<&Arc<dyn Service>> {
        self.service.as_ref().filter(|service| service.claims(origin))
    }
}

/// Hands a request to the service if it is the service's, and else to the proxy.
pub(super) async fn answer(
    session: &Arc<Session>,
    request: Request<Incoming>,
) -> Response<Either<exchange::AnswerBody, Content>> {
    let (shared, (head, body)) = (&session.shared, request.into_parts());
    // The proxy refuses what fails these checks before it looks at any rule.
    if let Target::Fixed { origin, authority } = &session.target
        && let Some(service) = shared.service_for(origin)
        && exchange::check_shape(session, &head).and_then(|()| headers::check_host(&head, origin, authority)).is_ok()
    {
        let line = RequestLine::new(&head.method, &head.uri);
        let request = Request::from_parts(head, Content::new(body));
        let mut response = service.clone().answer(origin.clone(), request, Upstreams(shared.clone())).await;
        if let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
            shared.journal.stopped(refusal, Some(origin), Some(line));
        }
        return response.map(Either::Right);
    }
    exchange::answer(session, Request::from_parts(head, body)).await.map(Either::Left)
}
