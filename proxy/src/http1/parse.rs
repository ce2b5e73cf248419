//! Turns the bytes of a head into `http`'s types, which hold only what is valid.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use http::{Request, Response, request, response};
use httparse::{Header, ParserConfig, Status};

use super::{HeadError, MAX_HEADERS, Spelling, title_case};

/// Room for the headers that the proxy adds.
const ADDED_HEADERS: usize = 2;

/// The head at the start of `bytes` with its length, or `None` if it is not whole yet.
pub(crate) fn parse_request(bytes: &[u8]) -> Result<Option<(request::Parts, usize)>, HeadError> {
    let mut room = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut []);
    let Status::Complete(length) = parsed.parse_with_uninit_headers(bytes, &mut room)? else {
        return Ok(None);
    };
    let raw = Raw::copy_of(&bytes[..length]);

    let (mut head, ()) = Request::new(()).into_parts();
    let method = parsed.method.unwrap_or_default().as_bytes();
    head.method = Method::from_bytes(method).map_err(HeadError::malformed)?;
    let target = raw.part(parsed.path.unwrap_or_default().as_bytes());
    head.uri = Uri::from_maybe_shared(target).map_err(HeadError::malformed)?;
    head.version = version(parsed.version);
    head.headers = raw.headers(parsed.headers)?;

    let names = raw.odd_names(parsed.headers);
    if !names.is_empty() {
        let reason = None;
        head.extensions.insert(Spelling { names, reason });
    }
    Ok(Some((head, length)))
}

/// The same for a response.
pub(crate) fn parse_response(bytes: &[u8]) -> Result<Option<(response::Parts, usize)>, HeadError> {
    let mut room = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let status = ParserConfig::default().parse_response_with_uninit_headers(
        &mut parsed,
        bytes,
        &mut room,
    )?;
    let Status::Complete(length) = status else {
        return Ok(None);
    };
    let raw = Raw::copy_of(&bytes[..length]);

    let (mut head, ()) = Response::new(()).into_parts();
    let code = parsed.code.unwrap_or_default();
    head.status = StatusCode::from_u16(code).map_err(HeadError::malformed)?;
    head.version = version(parsed.version);
    head.headers = raw.headers(parsed.headers)?;

    let names = raw.odd_names(parsed.headers);
    let mut reason = None;
    if parsed.reason != head.status.canonical_reason() {
        reason = Some(raw.part(parsed.reason.unwrap_or_default().as_bytes()));
    }
    if !names.is_empty() || reason.is_some() {
        head.extensions.insert(Spelling { names, reason });
    }
    Ok(Some((head, length)))
}

/// The trailers at the start of `bytes`, which must be whole.
pub(super) fn parse_trailers(bytes: &[u8]) -> Result<HeaderMap, HeadError> {
    let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
    match httparse::parse_headers(bytes, &mut room)? {
        Status::Complete((_, trailers)) => Raw::copy_of(bytes).headers(trailers),
        Status::Partial => Err(HeadError::Closed),
    }
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) {
        Version::HTTP_10
    } else {
        Version::HTTP_11
    }
}

impl From<httparse::Error> for HeadError {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooLarge,
            other => Self::malformed(other),
        }
    }
}

/// A head's bytes, and one copy of them that its target and all its values share.
struct Raw<'a> {
    bytes: &'a [u8],
    copy: Bytes,
}

impl<'a> Raw<'a> {
    fn copy_of(bytes: &'a [u8]) -> Self {
        let copy = Bytes::copy_from_slice(bytes);
        Self { bytes, copy }
    }

    /// The copy of `part`, which is empty or lies in the head's bytes.
    fn part(&self, part: &[u8]) -> Bytes {
        if part.is_empty() {
            return Bytes::new();
        }
        let start = part.as_ptr().addr() - self.bytes.as_ptr().addr();
        self.copy.slice(start..start + part.len())
    }

    fn headers(&self, parsed: &[Header]) -> Result<HeaderMap, HeadError> {
        let mut headers = HeaderMap::with_capacity(parsed.len() + ADDED_HEADERS);
        for Header { name, value } in parsed {
            let name = HeaderName::from_bytes(name.as_bytes()).map_err(HeadError::malformed)?;
            let value = HeaderValue::from_maybe_shared(self.part(value));
            headers.append(name, value.map_err(HeadError::malformed)?);
        }
        Ok(headers)
    }

    /// The names that are not in title case.
    fn odd_names(&self, parsed: &[Header]) -> Vec<Bytes> {
        let names = parsed.iter().map(|header| header.name.as_bytes());
        names
            .filter(|name| !title_case(name).eq(name.iter().copied()))
            .map(|name| self.part(name))
            .collect()
    }
}
