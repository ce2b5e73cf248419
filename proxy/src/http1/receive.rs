//! The body of a message that arrives.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper::body::{Frame, SizeHint};
use tokio::sync::oneshot;

use super::parse::parse_trailers;
use super::{Connection, Framing};
use crate::wire::end_of_head;

/// The longest line before a chunk. Its extensions are dropped.
const MAX_CHUNK_LINE: usize = 4 << 10;
/// The most bytes of trailers.
const MAX_TRAILERS: usize = 16 << 10;
/// Data up to this length is copied. Else each few bytes could keep a whole buffer alive.
const COPIED_DATA: usize = 4 << 10;

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decoder {
    /// This many bytes, at least one, and then the end.
    Counted(u64),
    UntilClose,
    ChunkLine,
    /// This many bytes of a chunk, at least one.
    Chunk(u64),
    ChunkEnd,
    Trailers {
        searched: usize,
    },
    Done,
}

/// What a decoder has taken from a buffer.
pub(super) enum Piece {
    Frame(Frame<Bytes>),
    End,
}

impl Decoder {
    pub(crate) fn new(framing: Framing) -> Self {
        match framing {
            Framing::None | Framing::Length(0) => Self::Done,
            Framing::Length(length) => Self::Counted(length),
            Framing::Chunked => Self::ChunkLine,
            Framing::UntilClose => Self::UntilClose,
        }
    }

    /// Takes the body's next piece from `buffer`, or returns `None` if that has too few bytes.
    pub(super) fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Piece>> {
        loop {
            match *self {
                Self::Done => return Ok(Some(Piece::End)),
                _ if buffer.is_empty() => return Ok(None),
                Self::UntilClose => return Ok(Some(take_data(buffer, u64::MAX).0)),
                Self::Counted(left) => {
                    let (data, left) = take_data(buffer, left);
                    *self = Self::new(Framing::Length(left));
                    return Ok(Some(data));
                }
                Self::Chunk(left) => {
                    let (data, left) = take_data(buffer, left);
                    *self = match left {
                        0 => Self::ChunkEnd,
                        left => Self::Chunk(left),
                    };
                    return Ok(Some(data));
                }
                Self::ChunkLine => {
                    *self = match take_chunk_line(buffer)? {
                        None => return Ok(None),
                        Some(0) => Self::Trailers { searched: 0 },
                        Some(size) => Self::Chunk(size),
                    };
                }
                Self::ChunkEnd => match buffer[..] {
                    [b'\r'] => return Ok(None),
                    [b'\r', b'\n', ..] => {
                        buffer.advance(2);
                        *self = Self::ChunkLine;
                    }
                    _ => return Err(broken("a chunk is longer than its size")),
                },
                Self::Trailers { searched } => return self.take_trailers(buffer, searched),
            }
        }
    }

    fn take_trailers(
        &mut self,
        buffer: &mut BytesMut,
        searched: usize,
    ) -> io::Result<Option<Piece>> {
        if buffer.starts_with(b"\r\n") {
            buffer.advance(2);
            *self = Self::Done;
            return Ok(Some(Piece::End));
        }
        if buffer.starts_with(b"\n") {
            return Err(broken("a line of the body's framing does not end in CRLF"));
        }

        let bytes = &buffer[..buffer.len().min(MAX_TRAILERS)];
        let Some(length) = end_of_head(bytes, searched) else {
            if bytes.len() == MAX_TRAILERS {
                return Err(broken("the trailers are too large"));
            }
            let searched = bytes.len();
            *self = Self::Trailers { searched };
            return Ok(None);
        };
        let trailers = parse_trailers(&bytes[..length]);
        let trailers = trailers.map_err(|_| broken("the trailers are malformed"))?;
        buffer.advance(length);
        *self = Self::Done;
        Ok(Some(Piece::Frame(Frame::trailers(trailers))))
    }
}

/// Takes up to `wanted` bytes, and also returns how many are still wanted.
fn take_data(buffer: &mut BytesMut, wanted: u64) -> (Piece, u64) {
    let length = wanted.min(buffer.len() as u64) as usize;
    let data = if length <= COPIED_DATA {
        let copy = Bytes::copy_from_slice(&buffer[..length]);
        buffer.advance(length);
        copy
    } else {
        buffer.split_to(length).freeze()
    };
    (Piece::Frame(Frame::data(data)), wanted - length as u64)
}

/// Takes the line before a chunk if it is whole, and returns the chunk's size.
fn take_chunk_line(buffer: &mut BytesMut) -> io::Result<Option<u64>> {
    let bytes = &buffer[..buffer.len().min(MAX_CHUNK_LINE)];
    let Some(end) = memchr::memchr(b'\n', bytes) else {
        if bytes.len() == MAX_CHUNK_LINE {
            return Err(broken("the line before a chunk is too long"));
        }
        return Ok(None);
    };
    match httparse::parse_chunk_size(&bytes[..=end]) {
        // The parser takes a line with no digit for the size 0.
        Ok(httparse::Status::Complete((length, size))) if bytes[0].is_ascii_hexdigit() => {
            buffer.advance(length);
            Ok(Some(size))
        }
        _ => Err(broken("a chunk's size is malformed")),
    }
}

fn broken(cause: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// A body that is read from its connection as it is polled.
pub(crate) struct Body {
    connection: Connection,
    decoder: Decoder,
    on_drop: Option<oneshot::Sender<Decoder>>,
}

impl Body {
    pub(crate) fn new(connection: Connection, decoder: Decoder) -> Self {
        Self {
            connection,
            decoder,
            on_drop: None,
        }
    }

    /// Tells how far the body was read, once it is dropped.
    pub(crate) fn when_dropped(&mut self) -> oneshot::Receiver<Decoder> {
        let (sender, receiver) = oneshot::channel();
        self.on_drop = Some(sender);
        receiver
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some(sender) = self.on_drop.take() {
            let _ = sender.send(self.decoder);
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self {
            connection,
            decoder,
            ..
        } = &mut *self;
        let piece = ready!(connection.poll_take(cx, |buffer| decoder.decode(buffer)))?;
        Poll::Ready(match piece {
            Some(Piece::Frame(frame)) => Some(Ok(frame)),
            Some(Piece::End) => None,
            None if *decoder == Decoder::UntilClose => {
                *decoder = Decoder::Done;
                None
            }
            None => Some(Err(broken("the connection closed before the body's end"))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.decoder == Decoder::Done
    }

    fn size_hint(&self) -> SizeHint {
        match self.decoder {
            Decoder::Done => SizeHint::with_exact(0),
            Decoder::Counted(left) => SizeHint::with_exact(left),
            _ => SizeHint::default(),
        }
    }
}
