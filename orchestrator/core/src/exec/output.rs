//! Turns a command's bytes into pieces of text, up to a bound.

use std::io::{self, Write};

/// A writer that hands whole characters to `take`, and discards what is over its bound. Bytes that
/// are not UTF-8 become U+FFFD.
pub(super) struct BoundedText<F> {
    take: F,
    /// How many more bytes may pass.
    room: usize,
    /// The start of a character whose end has not come yet.
    pending: Vec<u8>,
    has_discarded: bool,
}

impl<F: Fn(&str)> BoundedText<F> {
    pub(super) fn new(room: usize, take: F) -> Self {
        Self {
            take,
            room,
            pending: Vec::new(),
            has_discarded: false,
        }
    }

    /// Ends the text, and returns whether any was discarded.
    pub(super) fn finish(mut self) -> bool {
        self.pass_on(self.pending.len());
        self.has_discarded
    }

    fn pass_on(&mut self, length: usize) {
        if length > 0 {
            (self.take)(&String::from_utf8_lossy(&self.pending[..length]));
            self.pending.drain(..length);
        }
    }
}

impl<F: Fn(&str)> Write for BoundedText<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let kept = bytes.len().min(self.room);
        self.room -= kept;
        self.has_discarded |= kept < bytes.len();
        self.pending.extend(&bytes[..kept]);

        let last_chunk = self.pending.utf8_chunks().last();
        let unfinished = last_chunk.map_or(0, |chunk| chunk.invalid().len());
        self.pass_on(self.pending.len() - unfinished);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
