//! A terminal's screen as rows of styled text, so that a page never has to interpret a colony's escape codes.

use std::num::NonZeroU16;

use serde::Serialize;
use serde_json::{Value, json};
use vt100::{Cell, Color, Parser};

use crate::colony::Terminal;

/// The parser keeps an escape sequence whole until it ends, so one that is longer than this is cancelled.
const MAX_SEQUENCE: usize = 64 << 10;
const ESCAPE: u8 = 0x1b;
const CANCEL: u8 = 0x18;

pub(super) struct Screen {
    parser: Parser,
    /// The rows that the client has.
    sent: Vec<Vec<Run>>,
    changed: bool,
    since_escape: Option<usize>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Run {
    text: String,
    #[serde(flatten)]
    style: Style,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    colours: [Color; 2],
    flags: [bool; 5],
}

impl Style {
    fn of(cell: &Cell) -> Self {
        let flags = [cell.bold(), cell.dim(), cell.italic(), cell.underline(), cell.inverse()];
        Self { colours: [cell.fgcolor(), cell.bgcolor()], flags }
    }
}

impl Serialize for Style {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let colours = ["fg", "bg"].into_iter().zip(self.colours).filter_map(|(name, colour)| match colour {
            Color::Default => None,
            Color::Idx(number) => Some((name, json!(number))),
            Color::Rgb(red, green, blue) => Some((name, json!(format!("#{red:02x}{green:02x}{blue:02x}")))),
        });
        let flags = ["bold", "dim", "italic", "underline", "inverse"].into_iter().zip(self.flags);
        serializer.collect_map(colours.chain(flags.filter(|(_, set)| *set).map(|(name, _)| (name, Value::Bool(true)))))
    }
}

fn sides(size: Terminal) -> [NonZeroU16; 2] {
    [size.rows, size.columns].map(|side| NonZeroU16::new(side).unwrap_or(NonZeroU16::MIN))
}

impl Screen {
    pub(super) fn new(size: Terminal) -> Self {
        let [rows, columns] = sides(size);
        Self { parser: Parser::new(rows, columns, 0), sent: Vec::new(), changed: true, since_escape: None }
    }

    pub(super) fn resize(&mut self, size: Terminal) {
        let [rows, columns] = sides(size);
        self.parser.set_size(rows, columns);
        (self.sent, self.changed) = (Vec::new(), true);
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.parser.process(bytes);
        self.changed = true;
        let in_these = memchr::memrchr(ESCAPE, bytes).map(|at| bytes.len() - at);
        self.since_escape = in_these.or(self.since_escape.map(|count| count + bytes.len()));
        if self.since_escape.take_if(|count| *count > MAX_SEQUENCE).is_some() {
            self.parser.process(&[CANCEL]);
        }
    }

    /// The message that brings the client up to date, unless it is.
    pub(super) fn changes(&mut self) -> Option<String> {
        std::mem::take(&mut self.changed).then_some(())?;
        let screen = self.parser.screen();
        let (rows, columns) = screen.size();
        let now: Vec<_> =
            (0..rows.get()).map(|row| runs((0..columns.get()).filter_map(|at| screen.cell(row, at)))).collect();
        let lines: Vec<_> = now.iter().enumerate().filter(|(row, runs)| self.sent.get(*row) != Some(runs)).collect();
        let message = json!({
            "type": "screen",
            "rows": rows,
            "columns": columns,
            "cursor": (!screen.hide_cursor()).then(|| screen.cursor_position()),
            "application_cursor": screen.application_cursor(),
            "bracketed_paste": screen.bracketed_paste(),
            "lines": lines,
        });
        self.sent = now;
        Some(message.to_string())
    }
}

fn runs<'a>(cells: impl Iterator<Item = &'a Cell>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for cell in cells.filter(|cell| !cell.is_wide_continuation()) {
        let (text, style) = (if cell.has_contents() { cell.contents() } else { " " }, Style::of(cell));
        match runs.last_mut().filter(|run| run.style == style) {
            Some(run) => run.text += text,
            None => runs.push(Run { text: text.to_owned(), style }),
        }
    }
    if let Some(last) = runs.last_mut().filter(|run| run.style == Style::default()) {
        last.text.truncate(last.text.trim_end_matches(' ').len());
    }
    runs.retain(|run| !run.text.is_empty());
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_rows_are_sent_and_an_endless_sequence_is_cancelled() {
        let mut screen = Screen::new(Terminal { rows: 2, columns: 10 });
        let lines =
            |screen: &mut Screen| serde_json::from_str::<Value>(&screen.changes().unwrap()).unwrap()["lines"].take();
        screen.write("a\x1b[1;31m世\x1b[0m\x1b]0;title\x07".as_bytes());
        assert_eq!(
            lines(&mut screen),
            json!([[0, [{ "text": "a" }, { "text": "世", "fg": 1, "bold": true }]], [1, []]])
        );
        assert_eq!(screen.changes(), None);
        [b"\r\n\x1b]0;", &[b'x'; MAX_SEQUENCE][..], b"on"].iter().for_each(|bytes| screen.write(bytes));
        assert_eq!(lines(&mut screen), json!([[1, [{ "text": "on" }]]]));
    }
}
