//! Runs the layers over one line.
//!
//! Two quick searches decide what is looked at: one for cues, such as `://` or a word of a secret's name, and one for
//! long runs of the characters that tokens are made of. Most lines have neither.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use crate::bytes::Set;
use crate::json::{Cursor, Edit};
use crate::kind::{Kind, MARKER_START, Span};
use crate::known::Known;
use crate::{entropy, keys, names, pairs, tokens, urls};

/// A marker changes what its neighbours look like, so a line is read again until it stays as it is. That takes two
/// readings, and three where secrets touch.
const MAX_READINGS: usize = 8;
/// A secret that ends this near to a cut may go on after it.
const NEAR_CUT: usize = 32;
/// The length of the shortest token.
const MIN_RUN: usize = 20;
const RUN: Set = Set::alphanumeric_and(b"+/_-.\\");
const HASH: Set = Set::of(b"0123456789abcdef-.");

/// Why a text is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aim {
    /// A miss leaks a secret, and a false alarm costs a word of a log.
    Redact,
    /// A false alarm stops someone's work.
    Scan,
}

#[derive(Clone, Copy)]
enum Cue {
    Marker,
    Armour,
    Url,
    Dsn,
    Login,
    Name,
}

const CUES: [(&str, Cue); 7] = [
    (MARKER_START, Cue::Marker),
    (keys::BEGIN, Cue::Armour),
    ("://", Cue::Url),
    (":\\/\\/", Cue::Url),
    ("@tcp(", Cue::Dsn),
    ("-u ", Cue::Login),
    ("--user ", Cue::Login),
];

/// Names are listed in three spellings, because a search that ignores case cannot use SIMD.
static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let spellings = |cue: &&str| [cue.to_string(), cue[..1].to_uppercase() + &cue[1..], cue.to_uppercase()];
    let cues = CUES.iter().map(|cue| cue.0.to_owned()).chain(names::CUES.iter().flat_map(spellings));
    let searcher =
        AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).kind(Some(AhoCorasickKind::DFA)).build(cues);
    searcher.expect("a few short words")
});

/// What a line takes over from those before it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Carry {
    pub key: keys::Open,
    /// Whether this may be one more line of a wrapped image or certificate.
    pub public: bool,
}

impl Carry {
    pub fn is_idle(self) -> bool {
        !self.key.is_open() && !self.public
    }
}

/// A line, or the part of a long one that is in memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Frame {
    pub carry: Carry,
    /// Whether it starts inside a JSON string.
    pub in_string: bool,
    /// How many bytes at its start are only context, as their secrets are out already.
    pub behind: usize,
    /// How many bytes at its end are only context. Not zero if the line goes on.
    pub ahead: usize,
}

/// For each of the searches, a place before which it finds nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leads {
    known: usize,
    cue: usize,
    run: usize,
}

impl Leads {
    pub fn first(self) -> usize {
        self.known.min(self.cue).min(self.run)
    }

    /// The same places, counted from `start`.
    pub fn after(self, start: usize) -> Self {
        let [known, cue, run] = [self.known, self.cue, self.run].map(|at| at.saturating_sub(start));
        Self { known, cue, run }
    }
}

pub(crate) struct Redacted<'a> {
    pub text: Cow<'a, [u8]>,
    pub carry: Carry,
    /// How many bytes at the end are still to be looked at.
    pub ahead: usize,
    /// Whether all of those are one secret, which may go on.
    pub unfinished: bool,
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub known: Known,
    pub aim: Aim,
}

impl Rules {
    /// Moves each lead that is at the start of `text` on to what its search finds there, or to the end.
    pub fn follow(&self, text: &[u8], Leads { known, cue, run }: Leads) -> Leads {
        let renew =
            |lead, search: &dyn Fn() -> Option<usize>| if lead > 0 { lead } else { search().unwrap_or(text.len()) };
        Leads {
            known: renew(known, &|| self.known.find(text, 0).next().map(|span| span.range.start)),
            cue: renew(cue, &|| SEARCHER.find(text).map(|found| found.start())),
            run: renew(run, &|| long_runs(text, 0).next().map(|run| run.start)),
        }
    }

    pub fn redact<'a>(
        &self,
        text: &'a [u8],
        frame: Frame,
        mut leads: Leads,
        mut found: impl FnMut(Kind),
    ) -> Redacted<'a> {
        let is_cut = frame.ahead > 0;
        let mut line = Redacted { text: text.into(), carry: frame.carry, ahead: frame.ahead, unfinished: false };
        for reading in 0..MAX_READINGS {
            let (spans, carry) = self.find(&line.text, frame, std::mem::take(&mut leads));
            // The next line is read with no less suspicion than a second pass would have.
            line.carry = match reading {
                0 => carry,
                _ => Carry { key: line.carry.key.or(carry.key), public: line.carry.public && carry.public },
            };
            if spans.is_empty() {
                break;
            }
            let length = line.text.len();
            let mut edits = Cursor::new(&line.text, frame.in_string).fit(spans);
            edits.retain(|edit| edit.span.range.start + line.ahead < length);
            if let Some(edit) = edits.pop_if(|edit| is_cut && edit.span.range.end + NEAR_CUT > length) {
                (line.ahead, line.unfinished) = (length - edit.span.range.start, true);
            }
            let Some(last) = edits.last() else { break };
            line.ahead = line.ahead.min(length - last.span.range.end);
            edits.iter().for_each(|edit| found(edit.span.kind));
            line.text = apply(&line.text, &edits).into();
        }
        line
    }

    /// Whether no secret can start in `word`, or because of it, whatever follows the space that ends it.
    pub fn is_inert(&self, word: &[u8]) -> bool {
        !self.known.spans_words && self.follow(word, Leads::default()).first() == word.len()
    }

    /// The secrets in order, apart from each other and from markers.
    pub fn find(&self, text: &[u8], frame: Frame, leads: Leads) -> (Vec<Span>, Carry) {
        let (mut spans, mut markers, mut carry) = (Vec::new(), Vec::new(), frame.carry);
        if text.is_empty() {
            return (spans, carry);
        }
        spans.extend(self.known.find(text, leads.known));
        let (mut armoured, mut names_from) = (false, 0);
        for found in (leads.cue < text.len())
            .then(|| SEARCHER.find_iter(Input::new(text).range(leads.cue..)))
            .into_iter()
            .flatten()
        {
            match CUES.get(found.pattern().as_usize()).map_or(Cue::Name, |cue| cue.1) {
                Cue::Marker => {
                    markers.extend(Kind::marker(text, found.start()).map(|marker| marker.range));
                    names_from = names_from.max(markers.last().map_or(0, |marker| marker.end));
                }
                Cue::Armour => armoured = true,
                Cue::Url => urls::find(text, found.end(), self.aim, &mut spans),
                Cue::Dsn => spans.extend(urls::dsn_password(text, found.start(), self.aim)),
                Cue::Login => spans.extend(urls::curl_password(text, found.range(), self.aim)),
                Cue::Name if found.start() < names_from => {}
                Cue::Name => names_from = pairs::find(text, found.range(), self.aim, &mut spans),
            }
        }
        if armoured || carry.key.is_open() {
            carry.key = keys::find(text, carry.key, self.aim, &mut spans);
        }
        let mut random = entropy::Search::new(text, carry.public);
        for run in long_runs(text, leads.run) {
            tokens::find(text, run.clone(), self.aim, &mut spans);
            if self.aim == Aim::Redact {
                random.find(run, &mut spans);
            }
        }
        carry.public = random.public_goes_on(frame.ahead > 0) || armoured && keys::opens_public_block(text);
        if !spans.is_empty() {
            spans.retain(|span| span.range.start >= frame.behind);
            spans = without(merged(spans), &markers);
        }
        (spans, carry)
    }
}

/// Leaves out numbers, hashes and UUIDs. Each probe starts at its far end, so that ordinary words are mostly jumped
/// over.
fn long_runs(text: &[u8], mut start: usize) -> impl Iterator<Item = Range<usize>> {
    let runs = std::iter::from_fn(move || {
        while let Some(gap) = text.get(start..start + MIN_RUN)?.iter().rposition(|&byte| !RUN.has(byte)) {
            start += gap + 1;
        }
        let run = start..RUN.end(text, start + MIN_RUN);
        start = run.end;
        Some(run)
    });
    runs.filter(|run| HASH.end(text, run.start) < run.end)
}

fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| span.range.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
            kept.kind = std::cmp::min_by_key(kept.kind, next.kind, |kind| kind.layer);
        }
        overlaps
    });
    spans
}

fn without(spans: Vec<Span>, mut markers: &[Range<usize>]) -> Vec<Span> {
    let mut rest = Vec::with_capacity(spans.len());
    for Span { mut range, kind } in spans {
        markers = &markers[markers.iter().take_while(|marker| marker.end <= range.start).count()..];
        for marker in markers.iter().take_while(|marker| marker.start < range.end) {
            rest.push(kind.at(range.start..marker.start));
            range.start = marker.end;
        }
        rest.push(kind.at(range));
    }
    rest.retain(|span| !span.range.is_empty());
    rest
}

fn apply(text: &[u8], edits: &[Edit]) -> Vec<u8> {
    let (mut out, mut done) = (Vec::with_capacity(text.len()), 0);
    for Edit { span, quoted } in edits {
        out.extend_from_slice(&text[done..span.range.start]);
        let quote = if *quoted { "\"" } else { "" };
        for part in [quote, MARKER_START, span.kind.name(), "]", quote] {
            out.extend_from_slice(part.as_bytes());
        }
        done = span.range.end;
    }
    out.extend_from_slice(&text[done..]);
    out
}
