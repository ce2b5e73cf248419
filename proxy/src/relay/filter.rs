//! Masks a response's body, through the compression and the framing that it may have.

use std::io::Write;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http::response::Parts;
use http::{HeaderValue, StatusCode, Version, header};

use super::{BodyError, headers};
use crate::Failure;
use crate::secrets::{Masker, Masking};

/// What stands between a body and the client on a host with a secret.
pub(super) struct Filter {
    masking: Masking,
    gzip: Option<Box<Gzip>>,
    grpc: Option<GrpcMessages>,
    /// The body ends when the connection does, so a cut looks like the end.
    ends_by_close: bool,
}

/// A step at a time keeps a compression bomb small.
struct Gzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    /// What the decoder has yet to take.
    input: Bytes,
}

impl Filter {
    pub(super) fn new(head: &mut Parts, has_body: bool, masker: &Arc<Masker>) -> Result<Self, Failure> {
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
            gzip: is_gzip.then(|| Box::new(Gzip { decoder: MultiGzDecoder::new(Vec::new()), input: Bytes::new() })),
            grpc: is_grpc.then(GrpcMessages::default),
            ends_by_close,
        })
    }

    pub(super) fn masker(&self) -> &Arc<Masker> {
        self.masking.masker()
    }

    /// Whether [`Self::finish`] has nothing to add.
    pub(super) fn is_drained(&self) -> bool {
        self.gzip.is_none() && !self.masking.is_holding()
    }

    pub(super) fn push(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, BodyError> {
        match &mut self.gzip {
            Some(gzip) => gzip.input = chunk,
            None => return self.mask(chunk, is_last),
        }
        Ok(Bytes::new())
    }

    /// The next piece of what [`Self::push`] left with the decoder.
    pub(super) fn inflate(&mut self) -> Result<Option<Bytes>, BodyError> {
        let Some(Gzip { decoder, input }) = self.gzip.as_deref_mut().filter(|gzip| !gzip.input.is_empty()) else {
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

    pub(super) fn finish(&mut self) -> Result<Bytes, BodyError> {
        match self.gzip.take() {
            Some(gzip) => self.mask(gzip.decoder.finish()?.into(), true),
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

/// The two low bits of the first byte make the rest a gzipped body, a gRPC one, or both.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz_body(input: &[u8], step: usize, masker: &Arc<Masker>) -> Result<(), BodyError> {
    let Some((kind, body)) = input.split_first() else { return Ok(()) };
    let response = http::Response::builder()
        .header(header::CONTENT_ENCODING, if kind & 1 == 0 { "identity" } else { "gzip" })
        .header(header::CONTENT_TYPE, if kind & 2 == 0 { "text/plain" } else { "application/grpc" });
    let mut filter = Filter::new(&mut response.body(())?.into_parts().0, true, masker)?;
    for chunk in body.chunks(step) {
        filter.push(Bytes::copy_from_slice(chunk), false)?;
        while filter.inflate()?.is_some() {}
    }
    filter.finish().map(drop)
}
