//! An upstream's response on its way to the client, masked if its host has a secret.

use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version, header};
use hyper::body::{Body, Frame, Incoming};

use super::headers;
use crate::Failure;
use crate::secrets::{Masker, Masking};
use crate::upstream::Lease;

type BodyError = Box<dyn std::error::Error + Send + Sync>;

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

/// What stands between a body and the client on a host with a secret.
struct Filter {
    masking: Masking,
    /// The decoder, and the input that it has yet to take. A step at a time keeps a compression bomb small.
    gzip: Option<Box<(MultiGzDecoder<Vec<u8>>, Bytes)>>,
    grpc: Option<GrpcMessages>,
    /// The body ends when the connection does, so a cut looks like the end.
    ends_by_close: bool,
}

impl Filter {
    fn new(head: &mut Parts, has_body: bool, masker: &Arc<Masker>) -> Result<Self, Failure> {
        let withheld = |why: &str| Err(Failure::Unmaskable(why.to_owned()));
        let headers = &mut head.headers;
        if head.status == StatusCode::PARTIAL_CONTENT || head.status == StatusCode::IM_USED {
            return withheld("it is a part of a larger whole");
        }
        let mut codings =
            headers::items(headers, header::CONTENT_ENCODING).filter(|c| !c.eq_ignore_ascii_case(b"identity"));
        let is_gzip = match (codings.next(), codings.next()) {
            (coding, _) if coding.is_none() || !has_body => false,
            (Some(coding), None) if coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip") => {
                true
            }
            _ => return withheld("its Content-Encoding is neither identity nor gzip"),
        };
        drop(codings);
        let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let is_type = |name: &str| {
            content_type.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
        };
        // Connect's streams are framed as gRPC's are. gRPC-Web's text form hides that framing in base64.
        let is_text = is_type("application/grpc-web-text");
        let is_grpc = is_type("application/grpc") && !is_text || is_type("application/connect+");
        if is_text && headers.get("grpc-encoding").is_some_and(|coding| coding != "identity") {
            return withheld("its messages may be compressed");
        }
        let ends_by_close = head.version != Version::HTTP_2
            && !headers.contains_key(header::CONTENT_LENGTH)
            && !headers.contains_key(header::TRANSFER_ENCODING);
        if is_gzip {
            headers.remove(header::CONTENT_ENCODING);
        }
        if has_body && (is_gzip || !masker.keeps_length) {
            headers.remove(header::CONTENT_LENGTH);
        }
        Ok(Self {
            masking: if is_grpc { Masking::fitted(masker) } else { Masking::new(masker) },
            gzip: is_gzip.then(|| Box::new((MultiGzDecoder::new(Vec::new()), Bytes::new()))),
            grpc: is_grpc.then(GrpcMessages::default),
            ends_by_close,
        })
    }

    fn push(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, BodyError> {
        match &mut self.gzip {
            Some(gzip) => gzip.1 = chunk,
            None => return self.mask(chunk, is_last),
        }
        Ok(Bytes::new())
    }

    /// The next piece of what [`Self::push`] left with the decoder.
    fn inflate(&mut self) -> Result<Option<Bytes>, BodyError> {
        let Some((decoder, input)) = self.gzip.as_deref_mut().filter(|(_, input)| !input.is_empty()) else {
            return Ok(None);
        };
        match decoder.write(input)? {
            0 => return Err("the gzip stream is damaged".into()),
            taken => input.advance(taken),
        }
        decoder.flush()?;
        let plain = std::mem::take(decoder.get_mut());
        self.mask(plain.into(), false).map(Some)
    }

    fn mask(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, BodyError> {
        // A client waits for the whole of a message before it sends the next, so its last bytes must not be held.
        let ends_message = self.grpc.as_mut().map(|messages| messages.follow(&chunk)).transpose()?;
        Ok(self.masking.push(chunk, is_last || ends_message == Some(true)))
    }

    fn finish(&mut self) -> Result<Bytes, BodyError> {
        match self.gzip.take() {
            Some(gzip) => self.mask(gzip.0.finish()?.into(), true),
            None if self.ends_by_close => Ok(self.masking.finish_unsure()),
            None => Ok(self.masking.push(Bytes::new(), true)),
        }
    }
}

/// Follows the five-byte prefixes of gRPC messages.
#[derive(Default)]
struct GrpcMessages {
    prefix: Vec<u8>,
    left: usize,
}

impl GrpcMessages {
    /// Whether `bytes` end where a message does.
    fn follow(&mut self, mut bytes: &[u8]) -> Result<bool, BodyError> {
        loop {
            let passed = self.left.min(bytes.len());
            self.left -= passed;
            let Some((&byte, rest)) = bytes[passed..].split_first() else {
                return Ok(self.left == 0 && self.prefix.is_empty());
            };
            bytes = rest;
            self.prefix.push(byte);
            if let [flags, a, b, c, d] = self.prefix[..] {
                if flags & 1 != 0 {
                    return Err("a compressed gRPC message cannot be searched for secrets".into());
                }
                self.left = u32::from_be_bytes([a, b, c, d]) as usize;
                self.prefix.clear();
            }
        }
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
                    mask_headers(trailers, filter.masking.masker());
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
        let is_drained = |filter: &Filter| filter.gzip.is_none() && !filter.masking.is_holding();
        self.lease.is_none() && self.trailers.is_none() && self.filter.as_ref().is_none_or(is_drained)
    }
}

/// The two low bits of the first byte make the rest a gzipped body, a gRPC one, or both.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz_body(input: &[u8], step: usize, masker: &Arc<Masker>) -> Result<(), BodyError> {
    let Some((kind, body)) = input.split_first() else { return Ok(()) };
    let response = Response::builder()
        .header(header::CONTENT_ENCODING, if kind & 1 == 0 { "identity" } else { "gzip" })
        .header(header::CONTENT_TYPE, if kind & 2 == 0 { "text/plain" } else { "application/grpc" });
    let mut filter = Filter::new(&mut response.body(())?.into_parts().0, true, masker)?;
    for chunk in body.chunks(step) {
        filter.push(Bytes::copy_from_slice(chunk), false)?;
        while filter.inflate()?.is_some() {}
    }
    filter.finish().map(drop)
}
