//! An upstream's response on its way to the client, masked if its host has a secret.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, Version};
use hyper::body::{Body, Frame};

use super::filter::Filter;
use super::open_requests::OpenRequest;
use super::range::{self, WidenedRange};
use super::{BodyError, Received, headers};
use crate::Failure;
use crate::secrets::{Masker, Masking};
use crate::upstream::Lease;

/// Turns an upstream's response into the client's. `masker` is given if the host has a secret, and
/// `range` if the request's range was widened.
pub(super) fn relay(
    response: Response<Received>,
    lease: Lease,
    masker: Option<&Arc<Masker>>,
    range: Option<WidenedRange>,
) -> Result<Response<Relayed>, Failure> {
    let (mut head, upstream) = response.into_parts();
    let has_body = !upstream.is_end_stream();
    let filter = match masker {
        Some(masker) => Some(Filter::new(&mut head, has_body, masker, range)?),
        None => None,
    };
    prepare_head(&mut head, masker);

    let mut body = Relayed {
        upstream,
        lease: Some(lease),
        filter,
        trailers: None,
        _request: None,
    };
    if body.upstream.is_end_stream() {
        body.release();
    }
    Ok(Response::from_parts(head, body))
}

/// Removes from a response's head what concerned the upstream's connection, and masks the rest.
pub(super) fn prepare_head(head: &mut Parts, masker: Option<&Arc<Masker>>) {
    headers::remove_hop_by_hop(&mut head.headers);
    head.version = Version::HTTP_11;
    if let Some(masker) = masker {
        // The reason phrase and the spelling of names are there, and could repeat a secret too.
        head.extensions.clear();
        mask_headers(&mut head.headers, masker);
    }
}

/// Masks each value, and removes a header that has a secret in its name.
fn mask_headers(headers: &mut HeaderMap, masker: &Arc<Masker>) {
    headers::remove_where(headers, |name| masker.finds_in_name(name));
    for value in headers
        .values_mut()
        .filter(|value| masker.finds(value.as_bytes()))
    {
        let masked = Masking::new(masker).push(Bytes::copy_from_slice(value.as_bytes()), true);
        *value = HeaderValue::from_maybe_shared(masked).unwrap_or(HeaderValue::from_static(""));
    }
}

/// A response's body. If the upstream's breaks off, so does this one, and what the masker held back
/// is never sent.
pub(super) struct Relayed {
    upstream: Received,
    /// Present until the upstream's body has ended.
    lease: Option<Lease>,
    filter: Option<Filter>,
    /// The upstream's trailers, which are sent after the last data.
    trailers: Option<HeaderMap>,
    _request: Option<Arc<OpenRequest>>,
}

impl Relayed {
    /// Keeps `request` under way until this body is dropped.
    pub(super) fn answering(self, request: Arc<OpenRequest>) -> Self {
        Self {
            _request: Some(request),
            ..self
        }
    }

    /// Notes that the upstream's body has ended, and gives its connection back to the pool.
    fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release();
        }
    }

    /// The next data, which may be empty, or `None` once there is no more.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BodyError>> {
        if let Some(filter) = &mut self.filter
            && let Some(inflated) = filter.inflate()?
        {
            return Poll::Ready(Ok(Some(inflated)));
        }

        let upstream_has_ended = self.lease.is_none();
        if upstream_has_ended {
            return Poll::Ready(match self.filter.take() {
                Some(mut filter) => filter.finish().map(Some),
                None => Ok(None),
            });
        }

        let Some(frame) = ready!(Pin::new(&mut self.upstream).poll_frame(cx)) else {
            self.release();
            return Poll::Ready(Ok(Some(Bytes::new())));
        };
        let data = match frame?.into_data() {
            Ok(data) => data,
            Err(frame) => {
                if let Ok(trailers) = frame.into_trailers() {
                    self.keep_trailers(trailers);
                }
                self.release();
                return Poll::Ready(Ok(Some(Bytes::new())));
            }
        };

        let is_last = self.upstream.is_end_stream();
        if is_last {
            self.release();
        }
        Poll::Ready(match &mut self.filter {
            Some(filter) => filter.push(data, is_last).map(Some),
            None => Ok(Some(data)),
        })
    }

    /// Masks the trailers, and keeps them until the filter has given its last data.
    fn keep_trailers(&mut self, mut trailers: HeaderMap) {
        if let Some(filter) = &self.filter {
            mask_headers(&mut trailers, filter.masker());
            if filter.is_trimming() {
                headers::remove_where(&mut trailers, range::is_checksum);
            }
        }
        self.trailers = Some(trailers);
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            match ready!(self.poll_data(cx))? {
                Some(data) if data.is_empty() => {}
                Some(data) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                None => {
                    let trailers = self.trailers.take();
                    return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.lease.is_none()
            && self.trailers.is_none()
            && self.filter.as_ref().is_none_or(Filter::is_drained)
    }
}
