//! A terminal's screen as rows of styled text, so that a page never has to interpret a colony's
//! escape codes.

use std::num::NonZeroU16;

use serde::Serialize;
use serde::ser::SerializeMap;
use serde_json::json;
use skep_model::Terminal;
use vt100::{Cell, Color, Parser};

use crate::line_drawing::LineDrawing;

/// The parser keeps an escape sequence in memory until it ends, so a longer one is cancelled.
const MAX_SEQUENCE: usize = 64 << 10;
const ESCAPE: u8 = 0x1b;
const CANCEL: u8 = 0x18;

/// A terminal emulator that remembers what its client has been sent.
pub(super) struct Screen {
    parser: Parser,
    line_drawing: LineDrawing,
    /// The rows that the client has.
    sent: Vec<Vec<Run>>,
    /// Whether anything has happened since the last message.
    changed: bool,
    /// How many bytes ago the last escape character was, unless it has been cancelled since.
    since_escape: Option<usize>,
}

/// Neighbouring cells of one row that have the same style.
#[derive(Clone, PartialEq, Serialize)]
struct Run {
    text: String,
    #[serde(flatten)]
    style: Style,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    foreground: Color,
    background: Color,
    bold: bool,
    dim: bool,
    italic: bool,
    underline: bool,
    inverse: bool,
}

impl Style {
    fn of(cell: &Cell) -> Self {
        Self {
            foreground: cell.fgcolor(),
            background: cell.bgcolor(),
            bold: cell.bold(),
            dim: cell.dim(),
            italic: cell.italic(),
            underline: cell.underline(),
            inverse: cell.inverse(),
        }
    }
}

/// Writes only what differs from the default style.
impl Serialize for Style {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;

        for (name, colour) in [("fg", self.foreground), ("bg", self.background)] {
            match colour {
                Color::Default => {}
                Color::Idx(number) => map.serialize_entry(name, &number)?,
                Color::Rgb(red, green, blue) => {
                    map.serialize_entry(name, &format!("#{red:02x}{green:02x}{blue:02x}"))?;
                }
            }
        }

        let flags = [
            ("bold", self.bold),
            ("dim", self.dim),
            ("italic", self.italic),
            ("underline", self.underline),
            ("inverse", self.inverse),
        ];
        for (name, is_set) in flags {
            if is_set {
                map.serialize_entry(name, &true)?;
            }
        }
        map.end()
    }
}

/// The rows and columns, as the parser takes them.
fn sides(size: Terminal) -> [NonZeroU16; 2] {
    [size.rows, size.columns].map(|side| NonZeroU16::new(side).unwrap_or(NonZeroU16::MIN))
}

impl Screen {
    pub(super) fn new(size: Terminal) -> Self {
        let [rows, columns] = sides(size);
        Self {
            parser: Parser::new(rows, columns, 0),
            line_drawing: LineDrawing::default(),
            sent: Vec::new(),
            changed: true,
            since_escape: None,
        }
    }

    pub(super) fn resize(&mut self, size: Terminal) {
        let [rows, columns] = sides(size);
        self.parser.set_size(rows, columns);
        self.sent = Vec::new();
        self.changed = true;
    }

    /// Interprets some of the command's output.
    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.parser.process(&self.line_drawing.translate(bytes));
        self.changed = true;

        if let Some(at) = memchr::memrchr(ESCAPE, bytes) {
            self.since_escape = Some(bytes.len() - at);
        } else if let Some(count) = &mut self.since_escape {
            *count += bytes.len();
        }
        if self.since_escape.is_some_and(|count| count > MAX_SEQUENCE) {
            self.since_escape = None;
            self.parser.process(&self.line_drawing.translate(&[CANCEL]));
        }
    }

    /// The message that brings the client up to date. `None` if nothing has happened since the
    /// last one.
    pub(super) fn changes(&mut self) -> Option<String> {
        if !self.changed {
            return None;
        }
        self.changed = false;

        let screen = self.parser.screen();
        let (rows, columns) = screen.size();
        let now: Vec<_> = (0..rows.get())
            .map(|row| runs((0..columns.get()).filter_map(|at| screen.cell(row, at))))
            .collect();
        let lines: Vec<_> = now
            .iter()
            .enumerate()
            .filter(|(row, runs)| self.sent.get(*row) != Some(runs))
            .collect();
        let cursor = if screen.hide_cursor() {
            None
        } else {
            Some(screen.cursor_position())
        };

        let message = json!({
            "type": "screen",
            "rows": rows,
            "columns": columns,
            "cursor": cursor,
            "application_cursor": screen.application_cursor(),
            "bracketed_paste": screen.bracketed_paste(),
            "lines": lines,
        });
        self.sent = now;
        Some(message.to_string())
    }
}

/// Groups a row's cells by style. Unstyled spaces at the end of the row are left out.
fn runs<'a>(cells: impl Iterator<Item = &'a Cell>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for cell in cells.filter(|cell| !cell.is_wide_continuation()) {
        let text = if cell.has_contents() {
            cell.contents()
        } else {
            " "
        };
        let style = Style::of(cell);
        match runs.last_mut() {
            Some(run) if run.style == style => run.text += text,
            _ => runs.push(Run {
                text: text.to_owned(),
                style,
            }),
        }
    }

    if let Some(last) = runs.last_mut()
        && last.style == Style::default()
    {
        last.text.truncate(last.text.trim_end_matches(' ').len());
    }
    runs.retain(|run| !run.text.is_empty());
    runs
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn small_screen() -> Screen {
        Screen::new(Terminal {
            rows: 2,
            columns: 10,
        })
    }

    fn changed_lines(screen: &mut Screen) -> Value {
        let mut message: Value = serde_json::from_str(&screen.changes().unwrap()).unwrap();
        message["lines"].take()
    }

    #[test]
    fn a_row_is_sent_as_runs_of_styled_text() {
        let mut screen = small_screen();
        screen.write("a\x1b[1;31m世\x1b[0m\x1b]0;title\x07".as_bytes());
        assert_eq!(
            changed_lines(&mut screen),
            json!([[0, [{ "text": "a" }, { "text": "世", "fg": 1, "bold": true }]], [1, []]])
        );
    }

    #[test]
    fn only_changed_rows_are_sent() {
        let mut screen = small_screen();
        screen.write(b"a");
        changed_lines(&mut screen);
        assert_eq!(screen.changes(), None);

        screen.write(b"\r\non");
        assert_eq!(changed_lines(&mut screen), json!([[1, [{ "text": "on" }]]]));
    }

    #[test]
    fn an_endless_sequence_is_cancelled() {
        let mut screen = small_screen();
        changed_lines(&mut screen);

        screen.write(b"\r\n\x1b]0;");
        screen.write(&[b'x'; MAX_SEQUENCE]);
        screen.write(b"on");
        assert_eq!(changed_lines(&mut screen), json!([[1, [{ "text": "on" }]]]));
    }
}
