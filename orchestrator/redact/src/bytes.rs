//! Small steps over text that need not be UTF-8, and that may be escaped or coloured.

/// A class of bytes.
pub(crate) struct Set([bool; 256]);

impl Set {
    pub const fn of(bytes: &[u8]) -> Self {
        Self([false; 256]).and(bytes)
    }

    pub const fn alphanumeric_and(others: &[u8]) -> Self {
        Self::of(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789").and(others)
    }

    const fn and(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            (self.0[*byte as usize], bytes) = (true, rest);
        }
        self
    }

    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// Where the run of this class that starts at `from` ends.
    pub fn end(&self, text: &[u8], from: usize) -> usize {
        skip(text, from, usize::MAX, |byte| self.has(byte))
    }
}

pub(crate) fn head(text: &[u8], most: usize) -> &[u8] {
    &text[..text.len().min(most)]
}

/// The `most` bytes before `at`.
pub(crate) fn before(text: &[u8], at: usize, most: usize) -> &[u8] {
    &text[at.saturating_sub(most)..at]
}

/// Moves forward over at most `most` bytes of a class.
pub(crate) fn skip(text: &[u8], from: usize, most: usize, class: impl Fn(u8) -> bool) -> usize {
    let rest = head(&text[from..], most);
    from + rest.iter().position(|&byte| !class(byte)).unwrap_or(rest.len())
}

/// Moves back over at most `most` bytes of a class.
pub(crate) fn skip_back(text: &[u8], from: usize, most: usize, class: impl Fn(u8) -> bool) -> usize {
    from - before(text, from, most).iter().rev().take_while(|&&byte| class(byte)).count()
}

/// Whether `text` holds `word`, in any case. For short texts.
pub(crate) fn holds(text: &[u8], word: &str) -> bool {
    let word = word.as_bytes();
    text.windows(word.len()).any(|part| part[0] | 0x20 == word[0] | 0x20 && part.eq_ignore_ascii_case(word))
}

/// Whether `text` is one of `words`, in any case.
pub(crate) fn is_one_of(text: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

pub(crate) fn starts_with_any(text: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start.as_bytes()))
}

/// How a colour code starts: as it is, and inside a JSON string.
const COLOUR: [&[u8]; 2] = [b"\x1b[", b"\\u001b["];

/// Where a word really starts, if the letters at `at` are the rest of `\n`, `\u0009`, `%20` or a colour code.
pub(crate) fn after_escape(text: &[u8], at: usize) -> usize {
    let hex = |from: usize, count| text.get(from..from + count).is_some_and(|x| x.iter().all(u8::is_ascii_hexdigit));
    match (text[..at].last(), text.get(at)) {
        (Some(b'\\'), Some(b'n' | b'r' | b't' | b'b' | b'f')) => at + 1,
        (Some(b'\\'), Some(b'u')) if hex(at + 1, 4) => at + 5,
        (Some(b'\\'), Some(b'x')) if hex(at + 1, 2) => at + 3,
        (Some(b'%'), _) if hex(at, 2) => at + 2,
        (Some(b'[' | b';'), _) => {
            let opening = &text[..skip_back(text, at, 32, is_parameter)];
            if COLOUR.iter().any(|start| opening.ends_with(start)) { colour_end(text, at) } else { at }
        }
        _ => at,
    }
}

/// Whether a word starts at `at`.
pub(crate) fn starts_word(text: &[u8], at: usize) -> bool {
    let letters = skip_back(text, at, 6, |byte| byte.is_ascii_alphanumeric());
    letters == at || after_escape(text, letters) == at
}

/// Moves over spaces, tabs and colour codes, as far as a table is padded. Also tells whether there was a space or tab.
pub(crate) fn skip_blank(text: &[u8], mut at: usize) -> (usize, bool) {
    if !matches!(text.get(at), Some(b' ' | b'\t' | 0x1b | b'\\')) {
        return (at, false);
    }
    let mut spaced = false;
    for _ in 0..4 {
        let end = skip(text, at, 64, |byte| byte == b' ' || byte == b'\t');
        (spaced, at) = (spaced || end > at, end);
        match COLOUR.iter().find(|start| text[at..].starts_with(start)) {
            Some(start) => at = colour_end(text, at + start.len()),
            None => break,
        }
    }
    (at, spaced)
}

fn is_parameter(byte: u8) -> bool {
    byte.is_ascii_digit() || byte == b';'
}

fn colour_end(text: &[u8], parameters: usize) -> usize {
    skip(text, skip(text, parameters, 32, is_parameter), 1, |byte| byte.is_ascii_alphabetic())
}

/// Where a run of `class` ends, if JSON's `\/` and `\u002b` count as part of it.
pub(crate) fn encoded_end(text: &[u8], mut at: usize, class: &Set) -> usize {
    loop {
        at = class.end(text, at);
        match text[at..] {
            [b'\\', b'/', ..] => at += 2,
            [b'\\', b'u', b'0', b'0', b'2', b'b' | b'B', ..] => at += 6,
            _ => return at,
        }
    }
}

/// A quotation mark that opens a value, with the backslashes that it has inside other strings.
#[derive(Clone, Copy)]
pub(crate) struct Quote {
    mark: u8,
    backslashes: usize,
}

impl Quote {
    pub fn at(text: &[u8], at: usize) -> Option<Self> {
        let backslashes = skip(text, at, 8, |byte| byte == b'\\') - at;
        let mark = *text.get(at + backslashes)?;
        (matches!(mark, b'"' | b'\'') && matches!(backslashes, 0 | 1 | 3 | 7)).then_some(Self { mark, backslashes })
    }

    pub fn width(self) -> usize {
        self.backslashes + 1
    }

    /// Where the value that starts at `from` ends: at its closing mark, with the string around it, or with the text.
    pub fn end(self, text: &[u8], from: usize) -> usize {
        for at in memchr::memchr2_iter(self.mark, b'"', &text[from..]).map(|at| from + at) {
            let backslashes = at - from - skip_back(&text[from..], at - from, usize::MAX, |byte| byte == b'\\');
            if text[at] == self.mark {
                if !(backslashes + 1).is_multiple_of(2 * self.width()) {
                    return at - backslashes % self.width();
                }
            } else if backslashes.is_multiple_of(2) && matches!(text[at + 1..], [] | [b',' | b'}' | b']', ..]) {
                return at;
            }
        }
        text.len()
    }
}
