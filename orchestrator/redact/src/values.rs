//! What a value looks like: random, a word, code, a stand-in, an example.

use crate::bytes::{Set, head, holds, is_one_of, starts_with_any};
use crate::line::Aim;

/// How much of a value is looked at. That bounds the work for each name, however long the line is.
pub(crate) const JUDGED: usize = 96;
/// Less than this does not hold 80 bits.
const MIN_GENERATED: usize = 16;
const IDENTIFIER: Set = Set::alphanumeric_and(b"_");

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "true", "false", "null", "none", "nil", "undefined", "yes", "no", "on", "off", "required", "optional", "string",
    "str", "bytes", "any", "read", "write", "inherit", "hidden", "redacted", "[redacted]", "[filtered]", "[masked]",
    "(null)",
];
#[rustfmt::skip]
const EXAMPLES: &[&str] = &[
    "example", "sample", "dummy", "fake", "test", "changeme", "placeholder", "your", "redacted", "password", "passw0rd",
    "secret", "xxxx", "123456", "abcdef", "foobar", "...", "\\x",
];

/// Evidence that a string is random rather than words, in tenths of a bit: roughly, the logarithm of how much likelier
/// each step from one class of character to the next is, and each letter.
fn randomness(text: &[u8]) -> i32 {
    /// From and to: lower case, upper case, digit, separator, other.
    const STEPS: [[i8; 5]; 5] =
        [[-10, 24, 24, -16, 10], [-4, 2, 24, -12, 10], [13, 20, -16, -25, 10], [-5, 7, 7, -5, 0], [5, 10, 10, 0, 0]];
    /// A step to the next character, as in a codec's table.
    const ALPHABET: i8 = -15;
    const LETTERS: [i8; 26] =
        [-10, 10, 0, -1, -17, 6, 9, 3, -9, 35, 18, -2, 4, -8, -9, 4, 38, -8, -8, -12, 3, 16, 14, 22, 11, 35];
    let class = |byte: u8| match byte {
        b'a'..=b'z' => 0,
        b'A'..=b'Z' => 1,
        b'0'..=b'9' => 2,
        b'_' | b'-' | b'.' | b'/' | b' ' | b':' | 0x80.. => 3,
        _ => 4,
    };
    let steps = text.windows(2).map(|pair| match pair[1].wrapping_sub(pair[0]) {
        1 => ALPHABET,
        _ => STEPS[class(pair[0])][class(pair[1])],
    });
    let letters = text.iter().filter(|byte| byte.is_ascii_alphabetic());
    steps.chain(letters.map(|byte| LETTERS[usize::from((byte | 0x20) - b'a')])).map(i32::from).sum()
}

fn variety(text: &[u8]) -> usize {
    text.iter().fold(0_u128, |seen, byte| seen | 1 << (byte & 0x7f)).count_ones() as usize
}

/// Random letters and digits score about 13 a character, and identifiers about -5.
pub(crate) fn is_random(text: &[u8]) -> bool {
    randomness(text) >= 4 * text.len() as i32 && variety(text) >= (text.len() * 3 / 8).min(14)
}

/// Whether it holds 24 hexadecimal digits in a row, or is a UUID.
pub(crate) fn has_hash(text: &[u8]) -> bool {
    is_uuid(text) || text.split(|byte| !byte.is_ascii_hexdigit()).any(|digits| digits.len() >= 24)
}

pub(crate) fn is_uuid(text: &[u8]) -> bool {
    let fits =
        |(at, byte): (usize, &u8)| if [8, 13, 18, 23].contains(&at) { *byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.iter().enumerate().all(fits)
}

/// Whether a machine made it up: long enough, and random or hexadecimal.
pub(crate) fn is_generated(text: &[u8]) -> bool {
    let is_hex = || text.iter().all(u8::is_ascii_hexdigit) && !text.iter().all(u8::is_ascii_digit) || has_hash(text);
    text.len() >= MIN_GENERATED && text.is_ascii() && (is_hex() && variety(text) >= 8 || is_random(text))
}

/// `word`, `Word`, or a number.
pub(crate) fn is_word(text: &[u8]) -> bool {
    let [first, rest @ ..] = text else { return true };
    first.is_ascii_alphabetic() && rest.iter().all(u8::is_ascii_lowercase) || text.iter().all(u8::is_ascii_digit)
}

/// Several words, as in `sk-ant-your-key-goes-here` or `ghs_SomeVariableName`.
pub(crate) fn is_phrase(text: &[u8]) -> bool {
    let is_separator = |byte: &u8| b"_-./".contains(byte);
    let longest = text.split(is_separator).map(<[u8]>::len).max().unwrap_or(0);
    let has_no_digits = || text.iter().filter(|byte| byte.is_ascii_digit()).count() <= 2;
    (longest < 16 || variety(text) > 12) && has_no_digits() && randomness(text) < -3 * text.len() as i32
}

/// Letters and separators that read as words: a variable, a type or prose.
pub(crate) fn is_name(text: &[u8]) -> bool {
    let stem = &text[..text.iter().rposition(|byte| !b",;:?!.".contains(byte)).map_or(0, |last| last + 1)];
    let is_path = stem.contains(&b'.') && stem.iter().all(|&byte| IDENTIFIER.has(byte) || byte == b'.');
    let is_letters = stem.iter().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(byte));
    (is_letters || is_path && !stem[0].is_ascii_digit()) && !(stem.len() >= 10 && is_random(stem))
}

/// An expression: a call, an index, a generic type, a reference, a list.
pub(crate) fn is_code(text: &[u8]) -> bool {
    let name = text.iter().take_while(|&&byte| IDENTIFIER.has(byte) || b".&*$@".contains(&byte)).count();
    let is_expression = match text[name..] {
        [b'[' | b'{' | b'(' | b'|' | b'<', ..] if name == 0 => true,
        [b'(' | b'[' | b'<' | b'{', ..] | [b':', b':', ..] | [b'-', b'>', ..] | [b'!', b'(' | b'[', ..] => true,
        [b'?', b'.', ..] => true,
        _ => b"&*".contains(&text[0]) && is_name(&text[1..]) || !text.iter().any(u8::is_ascii_alphanumeric),
    };
    // A generated password may hold the same signs.
    is_expression && !(text.len() >= 12 && randomness(text) >= 8 * text.len() as i32 && !text.starts_with(b"["))
}

/// What stands where a secret could: nothing, a keyword, a variable, a template's slot, a mask, a path or a version.
pub(crate) fn is_stand_in(text: &[u8]) -> bool {
    let is_variable =
        |name: &[u8]| name.iter().all(|&byte| IDENTIFIER.has(byte) || byte == b':') && !is_generated(name);
    let is_shaped = match text {
        [] | [b'$' | b'#' | b'%', b'{' | b'(', ..] | [b'{', b'{', ..] | [b'<', b'%', ..] | [b'%', _] => true,
        [b'{', .., b'}'] | [b'<', .., b'>'] => !is_generated(text),
        [b'$', name @ ..] | [b'%', name @ .., b'%'] => is_variable(name),
        [b'/', ..] | [b'.' | b'~', b'/', ..] | [b'.', b'.', b'/', ..] => !is_random(text),
        _ => false,
    };
    let number = &text[text.iter().take_while(|byte| b"^~<>=v ".contains(byte)).count()..];
    let is_version =
        matches!(number, [b'0'..=b'9', b'.', b'0'..=b'9', ..] | [b'0'..=b'9', b'0'..=b'9', b'.', b'0'..=b'9', ..]);
    is_shaped
        || is_version && !is_generated(text)
        || is_one_of(text, KEYWORDS)
        || text.iter().all(|byte| b"*xX.#-_ ".contains(byte))
        || starts_with_any(text, &["-----BEGIN", "http://", "https://", "file:"])
}

/// Whether it reads as made up for a manual or a test.
pub(crate) fn is_example(text: &[u8]) -> bool {
    EXAMPLES.iter().any(|word| holds(text, word)) || is_sample_token(text)
}

/// The same for what follows a provider's prefix, which is evidence enough that only a plain sample is let go.
/// `SKEP` starts a colony's placeholder.
pub(crate) fn is_sample_token(body: &[u8]) -> bool {
    let is_placeholder = head(body, 24).windows(4).any(|part| part == b"SKEP");
    is_placeholder || variety(body) < 4 || ["example", "xxxxxx", "00000000"].iter().any(|word| holds(body, word))
}

/// For a value that its place shows to be a password. A scan lets go of those that nobody would rely on.
pub(crate) fn is_secret_password(text: &[u8], aim: Aim) -> bool {
    let text = head(text, JUDGED);
    let is_mixed = || text.iter().any(u8::is_ascii_digit) && text.iter().any(u8::is_ascii_alphabetic);
    let is_strong = || text.len() >= 8 && !text.contains(&b' ') && (is_mixed() || text.len() >= 12 && is_random(text));
    !is_stand_in(text) && (aim == Aim::Redact || is_strong() && !is_example(text))
}
