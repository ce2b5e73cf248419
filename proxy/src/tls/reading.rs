//! The half of a TLS connection that receives.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use rustls::{AlertDescription, ContentType, Error, HandshakeType, ProtocolVersion};
use tokio::io::{AsyncRead, ReadBuf};

use super::handshake::Secrets;
use super::record::{self, Keys, MAX_RECORD};
use super::{Tls, invalid};

/// A handshake message's type, and the length of the rest.
const MESSAGE_HEADER: usize = 4;
/// The longest session ticket that is taken, which is what rustls takes in a handshake.
const MAX_MESSAGE: usize = 64 << 10;
/// The level of an alert that TLS 1.2 can go on after.
const WARNING: u8 = 1;

pub(super) struct Reading {
    keys: Keys,
    /// The start of a record whose rest has not arrived. It is shorter than [`MAX_RECORD`].
    partial: Vec<u8>,
    /// Plaintext that the last read had no room for.
    left_over: Bytes,
    /// The start of a handshake message that goes on in the next record.
    message: Vec<u8>,
    /// Set once the peer has said that it is done, or has broken the protocol.
    end: Option<Result<(), Error>>,
}

impl Reading {
    pub(super) fn new(keys: Keys) -> Self {
        Self {
            keys,
            partial: Vec::new(),
            left_over: Bytes::new(),
            message: Vec::new(),
            end: None,
        }
    }
}

impl AsyncRead for Tls {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let left_over = &mut self.reading.left_over;
        if !left_over.is_empty() {
            let count = left_over.len().min(out.remaining());
            out.put_slice(&left_over[..count]);
            left_over.advance(count);
            return Poll::Ready(Ok(()));
        }
        if out.remaining() >= MAX_RECORD {
            return self.poll_plaintext(cx, out);
        }

        let mut room = [MaybeUninit::uninit(); MAX_RECORD];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(self.poll_plaintext(cx, &mut room))?;
        let plaintext = room.filled();
        let (now, later) = plaintext.split_at(plaintext.len().min(out.remaining()));
        out.put_slice(now);
        self.reading.left_over = Bytes::copy_from_slice(later);
        Poll::Ready(Ok(()))
    }
}

impl Tls {
    /// Reads records into `out`, which has room for a whole one, and leaves their plaintext there.
    fn poll_plaintext(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        while out.filled().len() == start {
            if let Some(end) = &self.reading.end {
                return Poll::Ready(end.clone().map_err(invalid));
            }

            out.put_slice(&self.reading.partial);
            let before_read = out.filled().len();
            let read = Pin::new(&mut self.wire).poll_read(cx, out);
            if out.filled().len() == before_read {
                out.set_filled(start);
                self.writing.rest();
                ready!(read)?;
                let cause = "the connection ended without TLS's close_notify";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause)));
            }

            let length = self.open_records(&mut out.filled_mut()[start..]);
            out.set_filled(start + length);
        }
        Poll::Ready(Ok(()))
    }

    /// Replaces the whole records in `bytes` by their data, and returns its length.
    fn open_records(&mut self, bytes: &mut [u8]) -> usize {
        let mut data_end = 0;
        let mut next = 0;
        while self.reading.end.is_none()
            && let Some(length) = record::length_of(&bytes[next..])
        {
            if length > MAX_RECORD {
                self.reading.end = Some(Err(Error::PeerSentOversizedRecord));
                break;
            }
            let Some(buffer) = bytes.get_mut(data_end..next + length) else {
                break;
            };
            match self.open_record(buffer, next - data_end) {
                Ok(data) => data_end += data,
                Err(error) => self.reading.end = Some(Err(error)),
            }
            next += length;
        }

        self.reading.partial = bytes[next..].to_vec();
        data_end
    }

    /// Opens a record as [`Keys::open`] does, and returns how many bytes of data it had.
    fn open_record(&mut self, buffer: &mut [u8], start: usize) -> Result<usize, Error> {
        let (kind, plaintext) = self.reading.keys.open(buffer, start)?;
        let is_tls13 = self.version == ProtocolVersion::TLSv1_3;
        let is_inside_message = !self.reading.message.is_empty();
        match (kind, plaintext) {
            // In TLS 1.2 it would start a renegotiation.
            (ContentType::Handshake, [_, ..]) if is_tls13 => self.take_messages(plaintext)?,
            (ContentType::ApplicationData, _) if !is_inside_message => return Ok(plaintext.len()),
            (ContentType::Alert, &[level, description]) => match description.into() {
                AlertDescription::CloseNotify => self.reading.end = Some(Ok(())),
                AlertDescription::UserCanceled => {}
                _ if level == WARNING && !is_tls13 => {}
                fatal => return Err(Error::AlertReceived(fatal)),
            },
            _ => return Err(unexpected()),
        }
        Ok(0)
    }

    /// Takes the messages that TLS 1.3 has after its handshake: session tickets and key updates.
    fn take_messages(&mut self, fragment: &[u8]) -> Result<(), Error> {
        let mut messages = std::mem::take(&mut self.reading.message);
        messages.extend_from_slice(fragment);

        let mut taken = 0;
        while let Some((&[kind, high, middle, low], rest)) =
            messages[taken..].split_first_chunk::<MESSAGE_HEADER>()
        {
            let length = u32::from_be_bytes([0, high, middle, low]) as usize;
            if length > MAX_MESSAGE {
                return Err(unexpected());
            }
            let Some(content) = rest.get(..length) else {
                break;
            };
            taken += MESSAGE_HEADER + length;

            match (kind.into(), content, &mut self.secrets) {
                (HandshakeType::NewSessionTicket, _, Secrets::Client(secrets)) => {
                    secrets.handle_new_session_ticket(content)?;
                }
                // Nothing may follow it under the old key.
                (HandshakeType::KeyUpdate, &[wants_ours @ (0 | 1)], secrets)
                    if taken == messages.len() =>
                {
                    self.reading.keys = Keys::new(secrets.next_for_opening()?, self.version)?;
                    self.writing.owes_key_update |= wants_ours == 1;
                }
                _ => return Err(unexpected()),
            }
        }

        if taken < messages.len() {
            messages.drain(..taken);
            self.reading.message = messages;
        }
        Ok(())
    }
}

fn unexpected() -> Error {
    Error::General("the peer sent a TLS message that has no place after the handshake".into())
}
