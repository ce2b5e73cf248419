//! Origins whose requests the embedder answers itself, and its way to upstreams.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, SizeHint};

use super::session::{Session, Target};
use super::{BodyError, Received, exchange, headers, response};
use crate::error::Stop;
use crate::proxy::Shared;
use crate::secrets::{Masker, check_value};
use crate::upstream::{Lease, Route};
use crate::{Error, Event, Failure, Origin, Reach, Refusal, RequestLine, Secret};

/// The body of a request to a [`Service`], or of a response from or to one. It is an
/// `http_body::Body`.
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

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// Answers for some origins in the proxy's place. No rule tunnels or forwards to an origin that it
/// claims.
pub trait Service: Send + Sync {
    /// Whether connections to `origin` are this service's. It should not depend on the scheme.
    fn claims(&self, origin: &Origin) -> bool;

    /// Answers a request whose framing and `Host` the proxy has checked. A [`Refusal`]
    /// among the extensions of the response goes into the proxy's events.
    fn answer(
        self: Arc<Self>,
        origin: Origin,
        request: Request<Content>,
        upstreams: Upstreams,
    ) -> Pin<Box<dyn Future<Output = Response<Content>> + Send>>;
}

/// Replaces a secret by a stand-in, in every form and place that the proxy's own secrets are masked
/// in.
pub struct Mask(Arc<Masker>);

impl Mask {
    /// Fails unless both are values that [`Credential::token`](crate::Credential::token) takes.
    pub fn new(real: &Secret, stand_in: &str) -> Result<Self, Error> {
        check_value(real.expose())?;
        check_value(stand_in)?;
        let masker = Masker::new([(real.expose(), stand_in)].into_iter());
        Ok(Self(Arc::new(masker)))
    }
}

/// The proxy's connections to upstreams: its roots, pins, parent and pool.
pub struct Upstreams(Arc<Shared>);

impl Upstreams {
    /// Sends a request whose target is a path. It needs no allow rule and may go to a private
    /// address, so `origin` must never be the client's choice. Deny rules, metadata addresses and
    /// reserved ports still hold.
    pub async fn send(
        &self,
        origin: &Origin,
        request: Request<Bytes>,
        mask: Option<&Mask>,
    ) -> Result<Response<Content>, Error> {
        let line = RequestLine::new(request.method(), request.uri());
        let stop = match self.try_send(origin, request, mask, &line).await {
            Ok(response) => return Ok(response),
            Err(stop) => stop,
        };
        let journal = &self.0.journal;
        journal.stopped(stop.clone(), Some(origin), Some(line.clone()));
        let event = Event::stopped(stop, Some(origin.clone()), Some(line));
        Err(Error::new(event))
    }

    async fn try_send(
        &self,
        origin: &Origin,
        request: Request<Bytes>,
        mask: Option<&Mask>,
        line: &RequestLine,
    ) -> Result<Response<Content>, Stop> {
        let shared = &*self.0;
        let (mut head, body) = request.into_parts();
        shared
            .policy
            .current()
            .check_not_denied(origin, head.method.as_str(), head.uri.path())?;

        let host =
            HeaderValue::try_from(origin.authority()).map_err(|_| Refusal::BadDestination)?;
        head.headers.insert(header::HOST, host);
        head.headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );

        let route = Route::new(origin, Reach::Private, false);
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

        let response = lease
            .send(shared, head, Either::Right(Full::new(body)))
            .await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Failure::Answer("it switched protocols unasked".into()).into());
        }
        let masker = mask.map(|mask| &mask.0);
        let relayed = response::relay(response, lease, masker, None)?;
        Ok(relayed.map(Content::new))
    }
}

/// Answers any request of a session: by the service if that claims the origin, and else by the
/// proxy.
pub(super) async fn answer(
    session: &Arc<Session>,
    request: Request<Received>,
) -> Response<Either<exchange::AnswerBody, Content>> {
    let shared = &session.shared;
    let (head, body) = request.into_parts();

    // A request that fails these checks goes on to the proxy, which makes the same checks and
    // refuses it before it looks at any rule.
    if let Target::Fixed { origin, authority } = &session.target
        && let Some(service) = shared.service_for(origin)
        && exchange::check_shape(&head).is_ok()
        && headers::check_host(&head, origin, authority).is_ok()
    {
        let line = RequestLine::new(&head.method, &head.uri);
        let request = Request::from_parts(head, Content::new(body));
        let mut response = service
            .clone()
            .answer(origin.clone(), request, Upstreams(shared.clone()))
            .await;
        if let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
            shared.journal.stopped(refusal, Some(origin), Some(line));
        }
        return response.map(Either::Right);
    }
    exchange::answer(session, Request::from_parts(head, body))
        .await
        .map(Either::Left)
}
