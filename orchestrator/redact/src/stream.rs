//! Turns chunks into lines, in bounded memory.
//!
//! A line is redacted as a whole when it ends. A longer one than [`WINDOW`] is redacted window by window, at places
//! that depend on the line alone. So the output never depends on where the chunks were cut.

use std::mem;

use memchr::{memchr, memchr2, memchr2_iter, memrchr2};

use crate::Finding;
use crate::bytes::head;
use crate::json::Cursor;
use crate::kind::Kind;
use crate::line::{Aim, Frame, Leads, Redacted, Rules};

/// The most of a line that is held.
const WINDOW: usize = 128 << 10;
/// How much of the line each side of a secret is in sight. The largest RSA keys take 13 KiB.
const CONTEXT: usize = 16 << 10;
/// What is kept of each end of a secret that outgrows its window: more than any rule judges by.
const KEPT: usize = 2 << 10;

pub(crate) struct Stream {
    rules: Rules,
    frame: Frame,
    /// The line so far.
    held: Vec<u8>,
    /// How much of `held` is out already.
    sent: usize,
    /// How much of `held` has been searched for words to send early; `None` once a word has to wait.
    searched: Option<usize>,
    line: u64,
    after_return: bool,
    /// Filled only by a scan.
    pub findings: Vec<Finding>,
}

impl Stream {
    pub fn new(rules: Rules) -> Self {
        let (frame, held, findings) = Default::default();
        Self { rules, frame, held, sent: 0, searched: Some(0), line: 1, after_return: false, findings }
    }

    pub fn push(&mut self, mut chunk: &[u8], out: &mut Vec<u8>) {
        // The searches run over the chunk rather than each line, and lines in which they find nothing pass in bulk.
        let mut leads = Leads::default();
        while !chunk.is_empty() {
            let mut taken = 0;
            if self.held.is_empty() && self.frame.carry.is_idle() {
                leads = self.rules.follow(chunk, leads);
                taken = memrchr2(b'\n', b'\r', &chunk[..leads.first()]).map_or(0, |end| end + 1);
                out.extend_from_slice(&chunk[..taken]);
                self.count_lines(&chunk[..taken]);
            }
            taken += self.take_line(&chunk[taken..], leads.after(taken), out);
            (chunk, leads) = (&chunk[taken..], leads.after(taken));
        }
        self.send_inert_words(out);
    }

    /// Takes `text` to the end of a line or window, and returns how much that was.
    fn take_line(&mut self, text: &[u8], leads: Leads, out: &mut Vec<u8>) -> usize {
        let text = head(text, WINDOW - self.held.len());
        let Some(end) = memchr2(b'\n', b'\r', text) else {
            self.held.extend_from_slice(text);
            if self.held.len() == WINDOW {
                self.move_window(out);
            }
            self.count_lines(text);
            return text.len();
        };
        if self.held.is_empty() {
            self.end_line(&text[..end], leads, out);
        } else {
            self.held.extend_from_slice(&text[..end]);
            self.finish(out);
        }
        out.push(text[end]);
        self.count_lines(&text[..=end]);
        end + 1
    }

    fn count_lines(&mut self, text: &[u8]) {
        if let (Aim::Scan, Some(&last)) = (self.rules.aim, text.last()) {
            let after_return = |at: usize| at.checked_sub(1).map_or(self.after_return, |before| text[before] == b'\r');
            let ends = memchr2_iter(b'\n', b'\r', text).filter(|&at| text[at] == b'\r' || !after_return(at));
            (self.line, self.after_return) = (self.line + ends.count() as u64, last == b'\r');
        }
    }

    /// Ends the line that is held.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let mut held = mem::take(&mut self.held);
        self.end_line(&held, Leads::default(), out);
        held.clear();
        self.held = held;
    }

    fn end_line(&mut self, text: &[u8], leads: Leads, out: &mut Vec<u8>) {
        let line = self.redact(text, self.frame, leads);
        out.extend_from_slice(&line.text[self.sent..]);
        (self.frame, self.sent, self.searched) = (Frame { carry: line.carry, ..Frame::default() }, 0, Some(0));
    }

    fn move_window(&mut self, out: &mut Vec<u8>) {
        let (held, frame) = (mem::take(&mut self.held), Frame { ahead: CONTEXT, ..self.frame });
        let line = self.redact(&held, frame, Leads::default());
        let (text, decided) = (&*line.text, line.text.len() - line.ahead);

        let mut cursor = Cursor::new(text, frame.in_string);
        let cut = cursor.seek(decided.saturating_sub(CONTEXT));
        out.extend_from_slice(&text[self.sent.min(cut)..cut]);
        let carry = self.rules.find(&text[..cut], frame, Leads::default()).1;
        // The nearer half of the context is read again, as the markers after it may change what it looks like.
        self.frame = Frame { carry, in_string: cursor.in_string, behind: (decided - cut) / 2, ahead: 0 };
        (self.sent, self.searched) = (self.sent.saturating_sub(cut), None);
        self.held = match line.unfinished {
            true => [&text[cut..cursor.seek(decided + KEPT)], &text[cursor.seek(text.len() - KEPT)..]].concat(),
            false => text[cut..].to_vec(),
        };
    }

    fn redact<'a>(&mut self, text: &'a [u8], frame: Frame, leads: Leads) -> Redacted<'a> {
        // A key is one finding, however many lines it has.
        let mut in_key = frame.carry.key.has_body();
        self.rules.redact(text, frame, leads, |kind| {
            let is_news = kind != Kind::PRIVATE_KEY || !mem::replace(&mut in_key, true);
            if is_news && self.rules.aim == Aim::Scan {
                self.findings.push(Finding { line: self.line, kind });
            }
        })
    }

    /// Lets a prompt or a progress message out before its line ends.
    fn send_inert_words(&mut self, out: &mut Vec<u8>) {
        let Some(mut searched) = self.searched.take().filter(|_| !self.frame.carry.key.is_open()) else { return };
        while let Some(space) = memchr(b' ', &self.held[searched..]) {
            searched += space + 1;
            let word = &self.held[self.sent..searched];
            if !self.rules.is_inert(word) {
                return;
            }
            out.extend_from_slice(word);
            self.sent = searched;
        }
        self.searched = Some(self.held.len());
    }
}
