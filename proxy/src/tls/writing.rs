//! The half of a TLS connection that sends.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::{ContentType, Error, ProtocolVersion};
use tokio::io::AsyncWrite;

use super::record::{Keys, MAX_OVERHEAD, MAX_PLAINTEXT};
use super::{Tls, invalid};
use crate::wire::MAX_BUFFER;

/// A `KeyUpdate` message that asks for none in return.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
/// The alert `close_notify`.
const CLOSE_NOTIFY: [u8; 2] = [1, 0];
/// A connection at rest keeps a buffer of up to this size.
const KEPT_BUFFER: usize = 4 << 10;

pub(super) struct Writing {
    pub(super) keys: Keys,
    /// More records than this would weaken a key.
    pub(super) records_for_each_key: u64,
    /// The peer has asked for a new key.
    pub(super) owes_key_update: bool,
    /// Records that wait for a flush, and how many of their bytes have left.
    pub(super) sealed: Vec<u8>,
    sent: usize,
    has_closed: bool,
}

impl Writing {
    pub(super) fn new(keys: Keys, records_for_each_key: u64) -> Self {
        Self {
            keys,
            records_for_each_key,
            owes_key_update: false,
            sealed: Vec::new(),
            sent: 0,
            has_closed: false,
        }
    }

    /// Frees the buffer that a large body has left.
    pub(super) fn rest(&mut self) {
        if self.sealed.is_empty() && self.sealed.capacity() > KEPT_BUFFER {
            self.sealed = Vec::new();
        }
    }
}

impl Tls {
    /// Seals the first `length` bytes of `slices`, in records that are as long as they may be.
    fn seal_data(&mut self, slices: &[IoSlice<'_>], mut length: usize) -> Result<(), Error> {
        let overhead = length.div_ceil(MAX_PLAINTEXT) * MAX_OVERHEAD;
        self.writing.sealed.reserve(length + overhead);

        let mut slices = slices.iter();
        let mut slice: &[u8] = &[];
        while length > 0 {
            self.renew_key_if_due()?;
            let mut room = length.min(MAX_PLAINTEXT);
            length -= room;
            let Writing { keys, sealed, .. } = &mut self.writing;
            keys.seal(ContentType::ApplicationData, sealed, |record| {
                loop {
                    let (now, later) = slice.split_at(room.min(slice.len()));
                    record.extend_from_slice(now);
                    room -= now.len();
                    slice = later;
                    if room == 0 {
                        break;
                    }
                    let Some(next) = slices.next() else { break };
                    slice = next;
                }
            })?;
        }
        Ok(())
    }

    fn renew_key_if_due(&mut self) -> Result<(), Error> {
        let writing = &mut self.writing;
        // One record is left for the message that ends the key's use.
        let is_worn = writing.keys.sequence >= writing.records_for_each_key - 1;
        if !is_worn && !writing.owes_key_update {
            return Ok(());
        }
        if self.version != ProtocolVersion::TLSv1_3 {
            return Err(Error::EncryptError);
        }

        let Writing { keys, sealed, .. } = writing;
        keys.seal(ContentType::Handshake, sealed, |record| {
            record.extend(KEY_UPDATE)
        })?;
        *keys = Keys::new(self.secrets.next_for_sealing()?, self.version)?;
        writing.owes_key_update = false;
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Writing { sealed, sent, .. } = &mut self.writing;
        while *sent < sealed.len() {
            match ready!(Pin::new(&mut self.wire).poll_write(cx, &sealed[*sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => *sent += count,
            }
        }
        sealed.clear();
        *sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// What it takes leaves with the next flush, or once a buffer is full.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.writing.has_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if self.writing.sealed.len() >= MAX_BUFFER / 2 {
            ready!(self.poll_send(cx))?;
        }
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        // A full buffer leaves in one write, with whatever frames it.
        let length = offered.min(MAX_BUFFER + MAX_PLAINTEXT);
        self.seal_data(slices, length).map_err(invalid)?;
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.wire).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.writing.has_closed, true) {
            let Writing { keys, sealed, .. } = &mut self.writing;
            keys.seal(ContentType::Alert, sealed, |record| {
                record.extend(CLOSE_NOTIFY)
            })
            .map_err(invalid)?;
        }
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.wire).poll_shutdown(cx)
    }
}
