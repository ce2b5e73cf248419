//! An upstream's response on its way to the client, masked if its host has a secret.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, Version, header};
use hyper::body::{Body, Frame, Incoming};

use super::filter::Filter;
use super::{BodyError, headers};
use crate::Failure;
use crate::secrets::{Masker, Masking};
use crate::upstream::Lease;

pub(super) fn relay(
    response: Response<Incoming>,
    lease: Lease,
    masker: Option<&Arc<Masker>>,
) -> Result<Response<Relayed>, Failure> {
    let (mut head, upstream) = response.into_parts();
    if !headers::has_plain_framing(&head.headers) {
        return Err(Failure::Answer("it used a transfer coding other than chunked".into()));
    }
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let filter = masker.map(|masker| Filter::new(&mut head, !upstream.is_end_stream(), masker)).transpose()?;
    prepare_head(&mut head, masker);
    let mut body = Relayed { upstream, lease: Some(lease), filter, trailers: None };
    if body.upstream.is_end_stream() {
        body.release();
    }
    Ok(Response::from_parts(head, body))
}

pub(super) fn prepare_head(head: &mut Parts, masker: Option<&Arc<Masker>>) {
    headers::remove_hop_by_hop(&mut head.headers);
    head.version = Version::HTTP_11;
    if let Some(masker) = masker {
        // The reason phrase is kept here, and could repeat a secret too.
        head.extensions.clear();
        mask_headers(&mut head.headers, masker);
    }
}

fn mask_headers(headers: &mut HeaderMap, masker: &Arc<Masker>) {
    headers::remove_where(headers, |name| name == "accept-ranges" || masker.finds_in_name(name));
    for value in headers.values_mut().filter(|value| masker.finds(value.as_bytes())) {
        let masked = Masking::new(masker).push(Bytes::copy_from_slice(value.as_bytes()), true);
        *value = HeaderValue::from_maybe_shared(masked).unwrap_or(HeaderValue::from_static(""));
    }
}

/// A response's body. If the upstream's breaks off, so does this one, and what the masker held back is never sent.
pub(super) struct Relayed {
    upstream: Incoming,
    /// Present until the upstream's body has ended.
    lease: Option<Lease>,
    filter: Option<Filter>,
    trailers: Option<HeaderMap>,
}

impl Relayed {
    fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release();
        }
    }

    /// The next data, which may be empty, or `None` once there is no more.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BodyError>> {
        if let Some(inflated) = self.filter.as_mut().map(Filter::inflate).transpose()?.flatten() {
            return Poll::Ready(Ok(Some(inflated)));
        }
        if self.lease.is_none() {
            return Poll::Ready(self.filter.take().map(|mut filter| filter.finish()).transpose());
        }
        let data = match ready!(Pin::new(&mut self.upstream).poll_frame(cx)).transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            end => {
                self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                if let Some((trailers, filter)) = self.trailers.as_mut().zip(self.filter.as_ref()) {
                    mask_headers(trailers, filter.masker());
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
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            match ready!(self.poll_data(cx))? {
                Some(data) if data.is_empty() => {}
                Some(data) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                None => return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.lease.is_none() && self.trailers.is_none() && self.filter.as_ref().is_none_or(Filter::is_drained)
    }
}
