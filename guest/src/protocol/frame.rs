//! Frames (a version, a kind, a 32-bit length, a payload) and the fields of a payload. Numbers are little-endian.

use std::io::Read;

use crate::{Error, Violation};

const VERSION: u8 = 1;
const HEADER_LEN: usize = 6;

/// The most stream data in one frame, and so the largest payload that a guest may send: one pipe buffer.
pub const MAX_CHUNK: usize = 64 << 10;
/// The largest payload that the host may send: twice what Linux takes as arguments and environment by default.
pub const MAX_REQUEST: usize = 4 << 20;
/// The most bytes of a guest's message that are kept: a path and a cause fit.
const MAX_TEXT: usize = 1024;

/// A buffer that holds the last frame read.
#[derive(Default)]
pub struct Frame {
    pub(super) kind: u8,
    buffer: Vec<u8>,
    len: usize,
}

impl Frame {
    /// Reads exactly one frame, refusing a payload above `limit` before any of it is read.
    pub fn read(&mut self, mut from: impl Read, limit: usize) -> Result<&Self, Error> {
        let mut header = [0; HEADER_LEN];
        from.read_exact(&mut header)?;
        let [version, kind, len @ ..] = header;
        let len = u32::from_le_bytes(len) as usize;
        if version != VERSION {
            return Err(Violation("a frame of an unknown version").into());
        }
        if len > limit {
            return Err(Violation("an oversized frame").into());
        }
        if self.buffer.len() < len {
            self.buffer.resize(len, 0);
        }
        (self.kind, self.len) = (kind, len);
        from.read_exact(&mut self.buffer[..len])?;
        Ok(self)
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// Runs `parse` on the payload, which it must use up.
    pub(super) fn parse<'a, T>(
        &'a self,
        parse: impl FnOnce(&mut Fields<'a>) -> Result<T, Violation>,
    ) -> Result<T, Violation> {
        let mut fields = Fields(self.payload());
        let value = parse(&mut fields)?;
        if fields.0.is_empty() { Ok(value) } else { Err(Violation("a frame with bytes left over")) }
    }
}

/// Builds one frame.
pub(super) struct Builder(Vec<u8>);

impl Builder {
    pub fn new(kind: u8) -> Self {
        Self(vec![VERSION, kind, 0, 0, 0, 0])
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn number(self, number: u64) -> Self {
        self.raw(&number.to_le_bytes())
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.number(bytes.len() as u64).raw(bytes)
    }

    pub fn list<T>(self, items: &[T], add: impl FnMut(Self, &T) -> Self) -> Self {
        items.iter().fold(self.number(items.len() as u64), add)
    }

    /// Ends the frame with a message for a person.
    pub fn text(self, text: &str) -> Self {
        self.raw(&text.as_bytes()[..text.len().min(MAX_TEXT)])
    }

    pub fn finish(mut self) -> Vec<u8> {
        let len = u32::try_from(self.0.len() - HEADER_LEN).unwrap_or(u32::MAX);
        self.0[2..HEADER_LEN].copy_from_slice(&len.to_le_bytes());
        self.0
    }
}

/// The unread part of a payload.
pub(super) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    const SHORT: Violation = Violation("a frame that ends inside a field");

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Violation> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Self::SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Violation> {
        u64::from_le_bytes(self.array()?).try_into().map_err(|_| Violation("a number out of range"))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Violation> {
        let len = self.number()?;
        self.0.split_off(..len).ok_or(Self::SHORT)
    }

    pub fn string(&mut self) -> Result<String, Violation> {
        String::from_utf8(self.bytes()?.to_vec()).map_err(|_| Violation("a string that is not UTF-8"))
    }

    /// Each item uses up bytes, so the frame's size bounds the list whatever count it claims.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Violation>) -> Result<Vec<T>, Violation> {
        (0..self.number::<u64>()?).map(|_| item(self)).collect()
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    /// The rest, as a message that is safe to show on a terminal.
    pub fn text(&mut self) -> Result<String, Violation> {
        let text = self.rest();
        if text.len() > MAX_TEXT {
            return Err(Violation("an overlong message"));
        }
        let shown = |&byte: &u8| match byte {
            b' '..=b'~' => char::from(byte).to_string(),
            _ => byte.escape_ascii().to_string(),
        };
        Ok(text.iter().map(shown).collect())
    }
}
