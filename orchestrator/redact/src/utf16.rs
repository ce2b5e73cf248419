//! A whole file or pipe, which may be UTF-16.
//!
//! Each code unit is spelled as UTF-8 would spell it, lone surrogates too, and is turned back afterwards. So a binary
//! file that merely starts like UTF-16 loses nothing. The bytes are then read as they are as well, in case it was a log
//! that began with such a file.

use std::mem;

use crate::Finding;
use crate::line::Rules;
use crate::stream::Stream;

pub(crate) struct Document {
    rules: Rules,
    bytes: Stream,
    /// The first bytes, until they show whether they are a byte order mark.
    start: Option<Vec<u8>>,
    wide: Option<Wide>,
}

impl Document {
    pub fn new(rules: Rules) -> Self {
        Self { bytes: Stream::new(rules.clone()), rules, start: Some(Vec::new()), wide: None }
    }

    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        if let Some(mut start) = self.start.take() {
            start.extend_from_slice(chunk);
            match start[..] {
                [] | [0xfe | 0xff] => return self.start = Some(start),
                [0xfe, 0xff, ..] | [0xff, 0xfe, ..] => {
                    let stream = Stream::new(self.rules.clone());
                    self.wide = Some(Wide { stream, big_endian: start[0] == 0xfe, half: None, narrow: Vec::new() });
                }
                _ => {}
            }
            return self.push(&start, out);
        }
        match &mut self.wide {
            Some(wide) => self.bytes.push(&wide.push(chunk), out),
            None => self.bytes.push(chunk, out),
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let rest = self.wide.as_mut().map(Wide::finish).or(self.start.take());
        self.bytes.push(&rest.unwrap_or_default(), out);
        self.bytes.finish(out);
    }

    /// Takes those so far.
    pub fn findings(&mut self) -> impl Iterator<Item = Finding> {
        self.wide.iter_mut().flat_map(|wide| wide.stream.findings.drain(..)).chain(self.bytes.findings.drain(..))
    }
}

struct Wide {
    stream: Stream,
    big_endian: bool,
    /// The first byte of a unit.
    half: Option<u8>,
    /// Output that is not turned back yet.
    narrow: Vec<u8>,
}

impl Wide {
    fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(chunk.len());
        for &byte in chunk {
            let Some(first) = self.half.take() else {
                self.half = Some(byte);
                continue;
            };
            let unit = u16::from_be_bytes(if self.big_endian { [first, byte] } else { [byte, first] });
            let six = |shift: u16| 0x80 | (unit >> shift) as u8 & 0x3f;
            match unit {
                ..0x80 => text.push(unit as u8),
                0x80..0x800 => text.extend([0xc0 | (unit >> 6) as u8, six(0)]),
                _ => text.extend([0xe0 | (unit >> 12) as u8, six(6), six(0)]),
            }
        }
        self.stream.push(&text, &mut self.narrow);
        self.widen()
    }

    fn finish(&mut self) -> Vec<u8> {
        self.stream.finish(&mut self.narrow);
        self.widen().into_iter().chain(self.half.take()).collect()
    }

    fn widen(&mut self) -> Vec<u8> {
        let (narrow, mut out) = (mem::take(&mut self.narrow), Vec::new());
        let mut rest = &narrow[..];
        while let Some(&first) = rest.first() {
            let Some((spelled, after)) = rest.split_at_checked(first.leading_ones().max(1) as usize) else { break };
            let high = u16::from(first & (0xff >> first.leading_ones().min(7)));
            let unit = spelled[1..].iter().fold(high, |unit, byte| unit << 6 | u16::from(byte & 0x3f));
            out.extend(if self.big_endian { unit.to_be_bytes() } else { unit.to_le_bytes() });
            rest = after;
        }
        self.narrow = rest.to_vec();
        out
    }
}
