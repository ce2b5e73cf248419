//! The spellings in which a response may repeat a secret, each with the same spelling of its placeholder.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use zeroize::Zeroizing;

/// The punctuation that common URL encoders leave alone: RFC 3986, Python's `quote`, JavaScript's
/// `encodeURIComponent`, HTML forms, and PHP's `urlencode`.
const UNESCAPED: [&[u8]; 5] = [b"-._~", b"-._~/", b"-._~!*'()", b"-._*", b"-._"];

pub(super) struct Form {
    pub(super) real: Zeroizing<Vec<u8>>,
    pub(super) masked: Vec<u8>,
}

pub(super) fn forms(real: &[u8], placeholder: &[u8]) -> Vec<Form> {
    let mut forms = Vec::new();
    let mut add = |spell: &dyn Fn(&[u8]) -> Vec<u8>| {
        forms.push(Form { real: Zeroizing::new(spell(real)), masked: spell(placeholder) });
    };
    add(&<[u8]>::to_vec);
    for escaped in [&b"\"\\"[..], b"\"\\/"] {
        add(&|text| text.iter().flat_map(|&b| escaped.contains(&b).then_some(b'\\').into_iter().chain([b])).collect());
    }
    for kept in UNESCAPED {
        for (digits, space_is_plus) in [(UPPER, false), (UPPER, true), (LOWER, false), (LOWER, true)] {
            add(&|text| percent(text, digits, space_is_plus, |_, b| b.is_ascii_alphanumeric() || kept.contains(&b)));
        }
    }
    // The characters at each end of base64 also depend on the neighbouring bytes. The first form of each alignment
    // leaves them out and matches anywhere; the others keep them right at the end of a text and in `user:password`.
    for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            for (after_colon, at_end) in [(false, false), (false, true), (true, false), (true, true)] {
                add(&|text| {
                    let encoded = engine.encode(Zeroizing::new([&b"::"[..offset], text].concat()));
                    let start = if after_colon { offset } else { (offset * 8).div_ceil(6) };
                    let end = if at_end { encoded.len() } else { (offset + text.len()) * 8 / 6 };
                    Zeroizing::new(encoded).as_bytes()[start..end].to_vec()
                });
            }
        }
        add(&|text| {
            let encoded = Zeroizing::new(engine.encode(Zeroizing::new([text, b":"].concat())));
            encoded.as_bytes()[..(text.len() * 8).div_ceil(6)].to_vec()
        });
    }
    // Some encoders escape all punctuation. Escaping the same positions of the placeholder keeps the length.
    let plain_at = |at: usize, _| real.get(at).is_none_or(u8::is_ascii_alphanumeric);
    add(&|text| percent(text, UPPER, false, plain_at));
    forms
}

const UPPER: &[u8; 16] = b"0123456789ABCDEF";
const LOWER: &[u8; 16] = b"0123456789abcdef";

fn percent(text: &[u8], digits: &[u8; 16], space_is_plus: bool, is_plain: impl Fn(usize, u8) -> bool) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(3 * text.len());
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b' ' if space_is_plus => encoded.push(b'+'),
            _ if is_plain(at, byte) => encoded.push(byte),
            _ => encoded.extend([b'%', digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]]),
        }
    }
    encoded
}
