//! Takes secrets out of text, and finds them in files.
//!
//! ```
//! use std::io::Write;
//! use skep_redact::Redactor;
//!
//! let redactor = Redactor::knowing(["open sesame"]);
//! assert_eq!(redactor.redact_str(r#"{"password": 1234}"#), r#"{"password": "[REDACTED:password]"}"#);
//!
//! let mut writer = redactor.writer(Vec::new());
//! writer.write_all(b"say open ses")?;
//! writer.write_all(b"ame\n")?;
//! assert_eq!(writer.finish()?, b"say [REDACTED:known]\n");
//!
//! let mut found = Vec::new();
//! redactor.scan(&b"one\nopen sesame\n"[..], |finding| found.push((finding.line, finding.kind.name())))?;
//! assert_eq!(found, [(2, "known")]);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The output does not depend on how the input is split, valid JSON stays valid, and a second pass changes nothing.
//! The page `docs/redaction.md` of skep's repository has the rules and their limits.

#![forbid(unsafe_code)]

mod bytes;
mod entropy;
mod json;
mod keys;
mod kind;
mod known;
mod line;
mod names;
mod pairs;
mod stream;
mod tokens;
mod urls;
mod utf16;
mod values;

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};

pub use kind::Kind;
use known::Known;
pub use known::MIN_KNOWN;
use line::{Aim, Rules};
use stream::Stream;
use utf16::Document;

/// How much is read, or taken from one write, before its output is passed on.
const CHUNK: usize = 64 << 10;

/// The rules, and the values of known secrets. A clone is cheap.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Known,
}

/// A secret that [`Redactor::scan`] found. It does not hold the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// From 1. A line ends with LF, CRLF or CR.
    pub line: u64,
    /// What it is.
    pub kind: Kind,
}

impl Redactor {
    /// A redactor that goes by shapes and names alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// A redactor that also takes out these exact values, as they are, JSON-escaped and percent-encoded.
    /// One that is shorter than [`MIN_KNOWN`] is not looked for.
    pub fn knowing(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { known: Known::new(values) }
    }

    /// Whether `text` holds one of the values given to [`Self::knowing`]. No other rule is applied.
    ///
    /// ```
    /// let redactor = skep_redact::Redactor::knowing(["open sesame"]);
    /// assert!(redactor.finds_known(b"?say=open%20sesame") && !redactor.finds_known(b"password=other"));
    /// ```
    pub fn finds_known(&self, text: &[u8]) -> bool {
        self.known.find(text, 0).next().is_some()
    }

    /// `text` with `[REDACTED:<kind>]` in place of each secret. Every other byte is kept.
    pub fn redact(&self, text: &[u8]) -> Vec<u8> {
        let (mut stream, mut out) = (Stream::new(self.rules(Aim::Redact)), Vec::with_capacity(text.len()));
        stream.push(text, &mut out);
        stream.finish(&mut out);
        out
    }

    /// [`Self::redact`] for a string.
    pub fn redact_str(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact(text.as_bytes())).into_owned()
    }

    /// Redacts all that is written on its way to `sink`. Give each source its own, so that none splits another's line.
    pub fn writer<W: Write>(&self, sink: W) -> Writer<W> {
        Writer { stream: Stream::new(self.rules(Aim::Redact)), out: Vec::new(), sink: Some(sink) }
    }

    /// Redacts a whole file or pipe, and flushes after each read. UTF-16 with a byte order mark stays UTF-16.
    pub fn copy(&self, source: impl Read, mut sink: impl Write) -> io::Result<()> {
        self.read(Aim::Redact, source, |out, _| sink.write_all(out).and_then(|()| sink.flush()))
    }

    /// Reports the secrets in a whole file or pipe, which may be UTF-16 with a byte order mark.
    ///
    /// It asks for more evidence than redaction does: a random string with no prefix and no name is not reported, nor
    /// is a value that reads as an example.
    pub fn scan(&self, source: impl Read, mut found: impl FnMut(Finding)) -> io::Result<()> {
        self.read(Aim::Scan, source, |_, document| {
            document.findings().for_each(&mut found);
            Ok(())
        })
    }

    fn read(
        &self,
        aim: Aim,
        mut source: impl Read,
        mut take: impl FnMut(&[u8], &mut Document) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut document, mut chunk, mut out) = (Document::new(self.rules(aim)), vec![0; CHUNK], Vec::new());
        loop {
            out.clear();
            match source.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => document.push(&chunk[..length], &mut out),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            }
            take(&out, &mut document)?;
        }
        document.finish(&mut out);
        take(&out, &mut document)
    }

    fn rules(&self, aim: Aim) -> Rules {
        Rules { known: self.known.clone(), aim }
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// A writer that redacts. It holds back only the part of the last line that may yet turn out to be a secret; `flush`
/// does not release that, while [`Writer::finish`] and dropping do.
pub struct Writer<W: Write> {
    stream: Stream,
    out: Vec<u8>,
    /// Present until the input has ended.
    sink: Option<W>,
}

impl<W: Write> Writer<W> {
    /// Ends the input and gives the sink back, or the error that dropping would hide.
    pub fn finish(mut self) -> io::Result<W> {
        self.end().expect("only the end takes the sink")
    }

    /// `None` if the input has ended already.
    fn end(&mut self) -> Option<io::Result<W>> {
        let mut sink = self.sink.take()?;
        self.out.clear();
        self.stream.finish(&mut self.out);
        Some(sink.write_all(&self.out).and_then(|()| sink.flush()).map(|()| sink))
    }
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes::head(bytes, CHUNK);
        self.out.clear();
        self.stream.push(taken, &mut self.out);
        self.sink.iter_mut().try_for_each(|sink| sink.write_all(&self.out)).map(|()| taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.iter_mut().try_for_each(W::flush)
    }
}

impl<W: Write> Drop for Writer<W> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl<W: Write> fmt::Debug for Writer<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}
