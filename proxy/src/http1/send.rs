//! Writes a message: its head, and its body in the framing that the head states.

use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::Pin;
use std::task::Poll;

use bytes::{Buf, Bytes};
use http::header::{self, HeaderMap, HeaderName};
use http::{Method, Version, request, response};
use http_body_util::BodyExt;
use hyper::body::Body;

use super::framing::{may_have_body, stated_length};
use super::{Connection, Framing, Spelling, title_case};
use crate::relay::BodyError;
use crate::relay::headers::items;

/// Small pieces of a message are gathered up to this size, and leave in one write.
const GATHERED: usize = 16 << 10;
/// Room for a usual head.
const HEAD_ROOM: usize = 1 << 10;
/// Fields that a trailer must not have, since they would be used before it has come (RFC 9110,
/// section 6.5.1).
const HEAD_ONLY: [HeaderName; 12] = [
    header::AUTHORIZATION,
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::HOST,
    header::MAX_FORWARDS,
    header::SET_COOKIE,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
];

/// Why a message broke off. Its connection must carry no other.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    #[error("the body broke off: {0}")]
    Body(BodyError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A message that has not been sent in full.
pub(crate) struct Outgoing {
    /// What is gathered for the next write. At first it is the head.
    bytes: Vec<u8>,
    /// A length counts down as the body is sent.
    framing: Framing,
    /// The trailers that may follow: those that the head announces.
    trailers: Vec<HeaderName>,
}

impl Outgoing {
    /// A request in HTTP/1.1.
    pub(crate) fn request(head: &request::Parts, body: &impl Body) -> Self {
        let headers = &head.headers;
        let framing = if headers.contains_key(header::TRANSFER_ENCODING) {
            // The header may be among those that are signed.
            Framing::Chunked
        } else if body.is_end_stream() && !headers.contains_key(header::CONTENT_LENGTH) {
            Framing::None
        } else if let Some(length) = body.size_hint().exact() {
            Framing::Length(length)
        } else if matches!(head.method, Method::GET | Method::HEAD) {
            // An HTTP/2 client has not ended its stream yet, and many servers refuse a body here.
            Framing::None
        } else {
            Framing::Chunked
        };

        let mut line = Vec::with_capacity(HEAD_ROOM);
        push(&mut line, [head.method.as_str(), " "]);
        if let (Some(scheme), Some(authority)) = (head.uri.scheme_str(), head.uri.authority()) {
            push(&mut line, [scheme, "://", authority.as_str()]);
        }
        push(&mut line, [head.uri.path()]);
        if let Some(query) = head.uri.query() {
            push(&mut line, ["?", query]);
        }
        push(&mut line, [" HTTP/1.1\r\n"]);
        Self::new(line, headers, head.extensions.get(), framing)
    }

    /// The response to a request with this `method`.
    pub(crate) fn response(head: &response::Parts, body: &impl Body, method: &Method) -> Self {
        let length = stated_length(&head.headers).or_else(|| body.size_hint().exact());
        let framing = match length {
            _ if !may_have_body(head.status, method) => Framing::None,
            Some(length) => Framing::Length(length),
            None if body.is_end_stream() => Framing::Length(0),
            None if head.version == Version::HTTP_10 => Framing::UntilClose,
            None => Framing::Chunked,
        };

        let version = if head.version == Version::HTTP_10 {
            "HTTP/1.0 "
        } else {
            "HTTP/1.1 "
        };
        let spelling: Option<&Spelling> = head.extensions.get();
        let usual_reason = head.status.canonical_reason().unwrap_or_default();
        let mut line = Vec::with_capacity(HEAD_ROOM);
        push(&mut line, [version, head.status.as_str(), " "]);
        match spelling.and_then(|spelling| spelling.reason.as_ref()) {
            Some(reason) => line.extend_from_slice(reason),
            None => push(&mut line, [usual_reason]),
        }
        push(&mut line, ["\r\n"]);

        let mut outgoing = Self::new(line, &head.headers, spelling, framing);
        if let (Framing::None, Some(length)) = (framing, stated_length(&head.headers)) {
            // It is the length that a `GET` would get.
            let bytes = &mut outgoing.bytes;
            bytes.truncate(bytes.len() - b"\r\n".len());
            write_length(bytes, spelling, length);
            push(bytes, ["\r\n"]);
        }
        outgoing
    }

    /// Only `framing` decides what the head says of the body's end.
    fn new(
        mut bytes: Vec<u8>,
        headers: &HeaderMap,
        spelling: Option<&Spelling>,
        framing: Framing,
    ) -> Self {
        for (name, value) in headers {
            if name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING {
                write_field(&mut bytes, spelling, name, value.as_bytes());
            }
        }
        let mut trailers = Vec::new();
        match framing {
            Framing::None | Framing::UntilClose => {}
            Framing::Length(length) => write_length(&mut bytes, spelling, length),
            Framing::Chunked => {
                write_field(&mut bytes, spelling, &header::TRANSFER_ENCODING, b"chunked");
                let announced = items(headers, header::TRAILER).flat_map(HeaderName::from_bytes);
                trailers.extend(announced.filter(|name| !HEAD_ONLY.contains(name)));
            }
        }
        push(&mut bytes, ["\r\n"]);
        Self {
            bytes,
            framing,
            trailers,
        }
    }

    /// Has no trailers follow, for a peer that has not said that it takes them.
    pub(crate) fn drop_trailers(&mut self) {
        self.trailers.clear();
    }

    /// Sends the head and `body`. What has come of the body leaves whenever the rest is not ready.
    pub(crate) async fn send<B>(mut self, mut to: Connection, mut body: B) -> Result<(), SendError>
    where
        B: Body<Data = Bytes, Error: Into<BodyError>> + Unpin,
    {
        let mut trailers = None;
        while self.framing != Framing::None && !body.is_end_stream() {
            let now = poll_fn(|cx| Poll::Ready(Pin::new(&mut body).poll_frame(cx)));
            let frame = match now.await.map_err(Into::into) {
                Poll::Ready(frame) => frame,
                Poll::Pending => {
                    self.flush(&mut to).await?;
                    body.frame().await.map(|frame| frame.map_err(Into::into))
                }
            };
            match frame {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => self.add_data(&mut to, data).await?,
                    Err(frame) => trailers = frame.into_trailers().ok(),
                },
                Some(Err(cause)) => {
                    self.flush(&mut to).await?;
                    return Err(SendError::Body(cause));
                }
                None => break,
            }
        }

        if self.framing == Framing::Chunked {
            self.add_last_chunk(trailers.as_ref());
        }
        self.flush(&mut to).await?;
        if let Framing::Length(1..) = self.framing {
            return Err(SendError::Body("it is shorter than its length".into()));
        }
        Ok(())
    }

    async fn add_data(&mut self, to: &mut Connection, data: Bytes) -> Result<(), SendError> {
        let mut line_end: &[u8] = b"";
        match &mut self.framing {
            Framing::Length(left) => {
                let too_long = || SendError::Body("it is longer than its length".into());
                *left = left.checked_sub(data.len() as u64).ok_or_else(too_long)?;
            }
            // A chunk with no data would end the body.
            Framing::Chunked if !data.is_empty() => {
                write!(self.bytes, "{:x}\r\n", data.len())?;
                line_end = b"\r\n";
            }
            _ => {}
        }

        if self.bytes.len() + data.len() <= GATHERED {
            self.bytes.reserve(data.len() + line_end.len());
            self.bytes.extend_from_slice(&data);
            self.bytes.extend_from_slice(line_end);
            return Ok(());
        }
        let gathered = std::mem::take(&mut self.bytes);
        let all = Buf::chain(&gathered[..], data).chain(line_end);
        Ok(to.send(all).await?)
    }

    fn add_last_chunk(&mut self, trailers: Option<&HeaderMap>) {
        push(&mut self.bytes, ["0\r\n"]);
        for (name, value) in trailers.into_iter().flatten() {
            if self.trailers.contains(name) {
                write_field(&mut self.bytes, None, name, value.as_bytes());
            }
        }
        push(&mut self.bytes, ["\r\n"]);
    }

    async fn flush(&mut self, to: &mut Connection) -> io::Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        to.send(&std::mem::take(&mut self.bytes)[..]).await
    }
}

fn push<const N: usize>(bytes: &mut Vec<u8>, texts: [&str; N]) {
    for text in texts {
        bytes.extend_from_slice(text.as_bytes());
    }
}

fn write_length(bytes: &mut Vec<u8>, spelling: Option<&Spelling>, length: u64) {
    let digits = http::HeaderValue::from(length);
    write_field(bytes, spelling, &header::CONTENT_LENGTH, digits.as_bytes());
}

fn write_field(bytes: &mut Vec<u8>, spelling: Option<&Spelling>, name: &HeaderName, value: &[u8]) {
    let name = name.as_str().as_bytes();
    let mut spelled = spelling.into_iter().flat_map(|spelling| &spelling.names);
    match spelled.find(|spelled| spelled.eq_ignore_ascii_case(name)) {
        Some(spelled) => bytes.extend_from_slice(spelled),
        None => bytes.extend(title_case(name)),
    }
    push(bytes, [": "]);
    bytes.extend_from_slice(value);
    push(bytes, ["\r\n"]);
}
