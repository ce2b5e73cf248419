//! Turns real values back into placeholders, in a stream that may be split anywhere.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::packed::{Config, Searcher};
use bytes::Bytes;

use super::forms::{Form, forms};

/// The end of a chunk is held back if it starts like a secret and goes on in a secret's alphabet. Only this many bytes
/// are compared: else a client that has its guesses echoed could learn the secret byte by byte from what is held back.
const COMPARED_BYTES: usize = 4;

pub(crate) struct Masker {
    /// The longest first.
    forms: Vec<Form>,
    /// Finds the first bytes of any form with SIMD (Teddy). It takes 128 such starts, which is about 20 secrets.
    starts: Option<Searcher>,
    shortest: usize,
    longest: usize,
    in_alphabet: [bool; 256],
    starts_form: [bool; 256],
    /// Whether masking leaves every length as it was.
    pub(crate) keeps_length: bool,
}

impl Masker {
    /// Takes each real value with its placeholder.
    pub(crate) fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut unique = Vec::<Form>::new();
        for form in pairs.flat_map(|(real, placeholder)| forms(real.as_bytes(), placeholder.as_bytes())) {
            if unique.iter().all(|known| known.real != form.real) {
                unique.push(form);
            }
        }
        let (mut in_alphabet, mut starts_form) = ([false; 256], [false; 256]);
        let usual = (0..=u8::MAX).filter(|b| b.is_ascii_alphanumeric() || b"-_.~+/=%".contains(b));
        usual
            .chain(unique.iter().flat_map(|form| form.real.iter().copied()))
            .for_each(|b| in_alphabet[usize::from(b)] = true);
        unique.iter().for_each(|form| starts_form[usize::from(form.real[0])] = true);
        unique.sort_by_key(|form| Reverse(form.real.len()));
        // The searcher cannot be zeroed, so it gets no more of a form than this.
        let starts: BTreeSet<_> = unique.iter().map(|form| &form.real[..COMPARED_BYTES.min(form.real.len())]).collect();
        Self {
            shortest: unique.last().map_or(0, |form| form.real.len()),
            longest: unique.first().map_or(0, |form| form.real.len()),
            starts: Config::new().heuristic_pattern_limits(false).builder().extend(starts).build(),
            in_alphabet,
            starts_form,
            keeps_length: unique.iter().all(|form| form.real.len() == form.masked.len()),
            forms: unique,
        }
    }

    pub(crate) fn finds(&self, text: &[u8]) -> bool {
        text.len() >= self.shortest && self.find(text, 0).is_some()
    }

    /// The first place, from `from` on, where a form stands, and the longest form there.
    fn find(&self, text: &[u8], mut from: usize) -> Option<(usize, &Form)> {
        loop {
            let at = from
                + match &self.starts {
                    Some(starts) => starts.find(&text[from..])?.start(),
                    None => text[from..].iter().position(|&b| self.starts_form[usize::from(b)])?,
                };
            match self.forms.iter().find(|form| form.real[0] == text[at] && text[at..].starts_with(&form.real)) {
                Some(form) => return Some((at, form)),
                None => from = at + 1,
            }
        }
    }

    /// A header's name arrives in lower case, which hides little of a secret.
    pub(crate) fn finds_in_name(&self, name: &str) -> bool {
        let holds =
            |form: &Form| name.as_bytes().windows(form.real.len()).any(|part| part.eq_ignore_ascii_case(&form.real));
        name.len() >= self.shortest && self.forms.iter().any(holds)
    }

    /// Where, from `from` on, the bytes begin that more input could complete into a form.
    fn undecided_from(&self, text: &[u8], from: usize) -> usize {
        let window = from.max(text.len().saturating_sub(self.longest));
        let run = text[window..].iter().rev().take_while(|&&b| self.in_alphabet[usize::from(b)]).count();
        let may_grow = |&at: &usize| {
            let (tail, compared) = (&text[at..], COMPARED_BYTES.min(text.len() - at));
            self.starts_form[usize::from(tail[0])]
                && self
                    .forms
                    .iter()
                    .any(|form| tail.len() < form.real.len() && form.real.starts_with(&tail[..compared]))
        };
        (text.len() - run..text.len()).find(may_grow).unwrap_or(text.len())
    }
}

/// The masking of one stream.
pub(crate) struct Masking {
    masker: Arc<Masker>,
    held: Vec<u8>,
    fit: bool,
}

impl Masking {
    pub(crate) fn new(masker: &Arc<Masker>) -> Self {
        Self { masker: masker.clone(), held: Vec::new(), fit: false }
    }

    /// For data that states its own lengths: a placeholder is cut or padded to the length of what it replaces.
    pub(crate) fn fitted(masker: &Arc<Masker>) -> Self {
        Self { fit: true, ..Self::new(masker) }
    }

    pub(crate) fn masker(&self) -> &Arc<Masker> {
        &self.masker
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Masks the next chunk. Unless it `is_last`, bytes that may begin a secret are kept for the next call.
    /// A chunk with no secret in it, and nothing held before it, is not copied.
    pub(crate) fn push(&mut self, chunk: Bytes, is_last: bool) -> Bytes {
        let mut text =
            if self.held.is_empty() { chunk } else { [&std::mem::take(&mut self.held), &chunk[..]].concat().into() };
        let undecided_from = |from| if is_last { text.len() } else { self.masker.undecided_from(&text, from) };
        let (mut masked, mut done, mut decided) = (Vec::new(), 0, undecided_from(0));
        while let Some((start, form)) = self.masker.find(&text, done).filter(|&(start, _)| start < decided) {
            masked.extend_from_slice(&text[done..start]);
            let fitted = masked.len() + form.real.len();
            masked.extend_from_slice(&form.masked);
            if self.fit {
                masked.resize(fitted, b'A');
            }
            done = start + form.real.len();
            if done > decided {
                decided = undecided_from(done);
            }
        }
        self.held.extend_from_slice(&text[decided..]);
        if done == 0 {
            text.truncate(decided);
            return text;
        }
        masked.extend_from_slice(&text[done..decided]);
        masked.into()
    }

    /// Ends a stream that cannot tell its end from a cut: what may be the start of a secret is blanked.
    pub(crate) fn finish_unsure(&mut self) -> Bytes {
        let mut rest = Vec::from(self.push(Bytes::new(), true));
        let start = self.masker.undecided_from(&rest, 0);
        let is_placeholder = self.masker.forms.iter().any(|form| rest.ends_with(&form.masked));
        if let Some(tail) = rest.get_mut(start + COMPARED_BYTES..).filter(|_| !is_placeholder) {
            tail.fill(b'*');
        }
        rest.into()
    }
}

#[cfg(test)]
mod tests;
