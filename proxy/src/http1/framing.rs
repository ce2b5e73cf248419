//! Where a message's body ends (RFC 9112, section 6).

use http::{HeaderMap, Method, StatusCode, Version, header, request, response};

use super::HeadError;
use crate::relay::headers::{has_item, items};

/// How the end of a body is marked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Framing {
    /// There is no body, whatever the headers say.
    None,
    Length(u64),
    Chunked,
    /// By the end of the connection. Only a response can be framed so.
    UntilClose,
}

impl Framing {
    /// Refuses all that two readers might frame differently.
    pub(crate) fn of_request(head: &mut request::Parts) -> Result<Self, HeadError> {
        Ok(Self::stated(&mut head.headers, head.version)?.unwrap_or(Self::None))
    }

    /// The same for the response to a request with this `method`.
    pub(crate) fn of_response(
        head: &mut response::Parts,
        method: &Method,
    ) -> Result<Self, HeadError> {
        // Some servers send both, and then the coding counts.
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        if !may_have_body(head.status, method) {
            return Ok(Self::None);
        }
        Ok(Self::stated(&mut head.headers, head.version)?.unwrap_or(Self::UntilClose))
    }

    /// What the headers say, if anything. A length that is repeated is left once.
    fn stated(headers: &mut HeaderMap, version: Version) -> Result<Option<Self>, HeadError> {
        let has_length = headers.contains_key(header::CONTENT_LENGTH);
        if headers.contains_key(header::TRANSFER_ENCODING) {
            let mut codings = items(headers, header::TRANSFER_ENCODING);
            let is_chunked = codings
                .next()
                .is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked"));
            if !is_chunked || codings.next().is_some() || has_length || version != Version::HTTP_11
            {
                return Err(HeadError::malformed(
                    "a body is framed by Content-Length or by Transfer-Encoding: chunked, alone",
                ));
            }
            return Ok(Some(Self::Chunked));
        }
        if !has_length {
            return Ok(None);
        }

        let Some(length) = stated_length(headers) else {
            return Err(HeadError::malformed("Content-Length is not one number"));
        };
        if items(headers, header::CONTENT_LENGTH).count() > 1 {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }
        Ok(Some(Self::Length(length)))
    }
}

/// The number in `Content-Length`, if it has one and no other.
pub(super) fn stated_length(headers: &HeaderMap) -> Option<u64> {
    let mut lengths = items(headers, header::CONTENT_LENGTH);
    let digits = lengths.next()?;
    if !digits.iter().all(u8::is_ascii_digit) || lengths.any(|other| other != digits) {
        return None;
    }
    str::from_utf8(digits).ok()?.parse().ok()
}

pub(super) fn may_have_body(status: StatusCode, method: &Method) -> bool {
    let has_none = status.is_informational()
        || status == StatusCode::NO_CONTENT
        || status == StatusCode::NOT_MODIFIED;
    !has_none && method != Method::HEAD
}

/// Whether the sender of a head means to keep the connection open after its message.
pub(crate) fn keeps_alive(version: Version, headers: &HeaderMap) -> bool {
    if has_item(headers, header::CONNECTION, "close") {
        return false;
    }
    version == Version::HTTP_11 || has_item(headers, header::CONNECTION, "keep-alive")
}
