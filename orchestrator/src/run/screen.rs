//! Lets a colony draw on the user's terminal and do nothing else to it.
//!
//! Colours and cursor movement pass. Control strings do not: they set the clipboard and the window's title, transfer
//! files, and make some terminals type their content back. Output to a file or a pipe is not touched.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const ENQUIRY: u8 = 0x05;
/// The first byte of U+0080 to U+009F, the controls that stand for an escape and a letter.
const C1_LEAD: u8 = 0xc2;
/// Two colours of 24 bits and a few attributes take half of this.
const MAX_SEQUENCE: usize = 96;

pub(crate) struct Screen {
    /// Unbuffered. `None` if the stream is closed.
    stream: Option<File>,
    filter: Option<Filter>,
}

impl Screen {
    pub(crate) fn new(stream: impl AsFd) -> Self {
        let stream = stream.as_fd();
        Self {
            stream: stream.try_clone_to_owned().ok().map(File::from),
            filter: stream.is_terminal().then(Filter::default),
        }
    }
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let stream = self.stream.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        match &mut self.filter {
            Some(filter) => stream.write_all(&filter.pass(bytes)).map(|()| bytes.len()),
            None => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Filter {
    /// A sequence is held until it is whole, so that no part of one that is dropped can join what follows.
    held: Vec<u8>,
    in_string: bool,
}

impl Filter {
    fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = Vec::with_capacity(bytes.len());
        bytes.iter().for_each(|&byte| self.step(byte, &mut shown));
        shown
    }

    fn step(&mut self, byte: u8, shown: &mut Vec<u8>) {
        let parameter = self.held.len() < MAX_SEQUENCE;
        match (&self.held[..], byte) {
            (_, ESCAPE | C1_LEAD) if byte == ESCAPE || !self.in_string => {
                (self.held, self.in_string) = (vec![byte], false);
                return;
            }
            // A line break ends a string too, so that one left open cannot hide all that follows.
            _ if self.in_string => self.in_string = byte != BELL && byte != b'\n',
            ([], ENQUIRY) => {}
            ([], _) => shown.push(byte),
            ([C1_LEAD], 0xa0..=0xbf) => shown.extend([C1_LEAD, byte]),
            ([ESCAPE], b']' | b'P' | b'X' | b'^' | b'_' | b'k') => self.in_string = true,
            ([ESCAPE], b'[') | ([ESCAPE, b'[', ..], 0x30..=0x3f) | ([ESCAPE, ..], 0x20..=0x2f) if parameter => {
                return self.held.push(byte);
            }
            // Window operations, printing, the end of a string, and leaving UTF-8 or 7-bit controls.
            ([ESCAPE, b'[', ..], b't' | b'i') | ([ESCAPE], b'\\') | ([ESCAPE, b'%' | b' ', ..], _) => {}
            ([ESCAPE, ..], 0x30..=0x7e) if parameter => shown.extend(self.held.iter().chain([&byte])),
            _ => {}
        }
        self.held.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::Filter;

    #[test]
    fn drawing_passes_and_all_that_reaches_beyond_the_screen_is_dropped_however_it_is_split() {
        let drawing = "a\x1b[1;38;2;1;2;3mé£\x1b[?1049h\x1b(B\x1b7\x1b[2 q\r\n\t\x07";
        let cases = [
            (drawing, drawing),
            ("a\x1b]52;c;c2tlcA==\x07b", "ab"),
            ("a\x1b]0;title\x1b\\b\x1bP$q\"p\x1b\\c\x1b_G\x1b\\d", "abcd"),
            ("a\x1b[21tb\x1b[5ic\x05d\x1b%@e", "abcde"),
            ("a\u{9d}52;c;x\u{9c}b", "a52;c;xb"),
            ("a\x1b\x1b[21t]52;c;x", "a]52;c;x"),
            ("a\x1b\n]52", "a]52"),
            ("a\x1b]left open\nb", "ab"),
        ];
        for (written, expected) in cases {
            for split in 0..written.len() {
                let (mut filter, (front, back)) = (Filter::default(), written.as_bytes().split_at(split));
                assert_eq!([filter.pass(front), filter.pass(back)].concat(), expected.as_bytes(), "{written:?}");
            }
        }
    }
}
