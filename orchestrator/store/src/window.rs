//! Reads a bounded part of a log, by byte offsets. The log may be huge, and still growing.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use skep_model::{Context, LogEvent, LogLine, Result};

use crate::Colony;

/// How many bytes of the event log one window looks at. An event is far shorter, as its texts are
/// clipped.
const SCAN: u64 = 4 << 20;

/// Where a window lies in its log.
#[derive(Clone, Copy)]
pub enum Cursor {
    /// It starts at this offset, and is read forwards.
    After(u64),
    /// It ends at this offset, or at the log's end if that comes first, and is read backwards.
    Before(u64),
}

/// A part of a log.
#[derive(Default)]
pub struct Window<T> {
    /// What that part holds.
    pub content: T,
    /// The offset at which it starts. The previous window is [`Cursor::Before`] this.
    pub start: u64,
    /// The offset at which it ends. The next window is [`Cursor::After`] this.
    pub end: u64,
    /// Whether the log goes on past what was looked at.
    pub more: bool,
}

impl Window<Vec<u8>> {
    /// Up to `most` bytes at the cursor. A missing file reads as empty, since a colony in the queue
    /// has no logs yet.
    fn bytes(path: &Path, cursor: Cursor, most: u64) -> Result<Self> {
        match Self::read_file(path, cursor, most) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            read => read.cannot(format_args!("read {}", path.display())),
        }
    }

    fn read_file(path: &Path, cursor: Cursor, most: u64) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        let range = match cursor {
            Cursor::After(start) => start.min(length)..start.saturating_add(most).min(length),
            Cursor::Before(end) => end.min(length).saturating_sub(most)..end.min(length),
        };

        // On a lab's shared folder, a file's length can be ahead of what can be read from it.
        let wanted = range.end - range.start;
        let mut content = Vec::with_capacity(wanted as usize);
        file.seek(SeekFrom::Start(range.start))?;
        file.take(wanted).read_to_end(&mut content)?;
        let end = range.start + content.len() as u64;
        Ok(Self {
            content,
            start: range.start,
            end,
            more: end < length,
        })
    }
}

impl Window<String> {
    /// Up to `most` bytes of text at the cursor. The window shrinks so as to cut no character in
    /// two.
    pub fn text(path: &Path, cursor: Cursor, most: u64) -> Result<Self> {
        let Window {
            content,
            start,
            end,
            more,
        } = Window::bytes(path, cursor, most)?;
        let backwards = matches!(cursor, Cursor::Before(_));

        // Reading backwards may begin in the middle of a character.
        let head = if backwards && start > 0 {
            leading_continuation_bytes(&content)
        } else {
            0
        };
        // An unfinished character at the end is left for the next window.
        let tail = if more || !backwards {
            trailing_unfinished_bytes(&content[head..])
        } else {
            0
        };

        let whole_characters = &content[head..content.len() - tail];
        Ok(Self {
            content: String::from_utf8_lossy(whole_characters).into_owned(),
            start: start + head as u64,
            end: end - tail as u64,
            more,
        })
    }
}

/// How many bytes at the start belong to a UTF-8 character that began earlier.
fn leading_continuation_bytes(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .take(3)
        .take_while(|&&byte| byte & 0xc0 == 0x80)
        .count()
}

/// How many bytes at the end are the beginning of a UTF-8 character whose rest is missing.
fn trailing_unfinished_bytes(bytes: &[u8]) -> usize {
    let Some(last_chunk) = bytes.utf8_chunks().last() else {
        return 0;
    };
    let rest = last_chunk.invalid();
    match str::from_utf8(rest) {
        // An error without a length means that the input ended too early.
        Err(error) if error.error_len().is_none() => rest.len(),
        _ => 0,
    }
}

/// A line of the event log, with its offsets in the file.
struct PlacedLine {
    start: u64,
    end: u64,
    line: LogLine,
}

impl Window<Vec<(u64, LogLine)>> {
    /// Up to `most` of the `wanted` events, those nearest to the cursor. The oldest comes first,
    /// and each has the offset at which its line ends. A line that is still being written is left
    /// for the next window.
    pub fn events(
        colony: &Colony,
        cursor: Cursor,
        most: usize,
        wanted: impl Fn(&LogEvent) -> bool,
    ) -> Result<Self> {
        let Window {
            content: bytes,
            start,
            end,
            more,
        } = Window::bytes(&colony.event_log(), cursor, SCAN)?;
        let backwards = matches!(cursor, Cursor::Before(_));
        let may_start_mid_line = backwards && start > 0;

        // Each line lies between two neighbouring edges.
        let mut edges = vec![0];
        edges.extend(memchr::memchr_iter(b'\n', &bytes).map(|at| at + 1));

        // Only damage makes a line that fills the whole scan. The window steps over it.
        let is_inside_one_line = edges.len() == 1 && end - start == SCAN;
        let is_end_of_one_line = may_start_mid_line && edges[1..] == [bytes.len()];
        if is_inside_one_line || is_end_of_one_line {
            return Ok(Self {
                content: Vec::new(),
                start,
                end,
                more,
            });
        }

        if may_start_mid_line && edges.len() > 1 {
            edges.remove(0);
        }
        let first_edge = start + edges[0] as u64;
        let last_edge = start + edges[edges.len() - 1] as u64;
        let lines = edges.windows(2).filter_map(|pair| {
            let line: LogLine = serde_json::from_slice(&bytes[pair[0]..pair[1]]).ok()?;
            if !wanted(&line.event) {
                return None;
            }
            Some(PlacedLine {
                start: start + pair[0] as u64,
                end: start + pair[1] as u64,
                line,
            })
        });

        // A window that is full stops at its farthest event. Any other covers all scanned lines.
        if backwards {
            let mut found: Vec<_> = lines.rev().take(most).collect();
            found.reverse();
            let start = match found.first() {
                Some(oldest) if found.len() == most => oldest.start,
                _ => first_edge,
            };
            Ok(Self {
                content: with_end_offsets(found),
                start,
                end: last_edge,
                more,
            })
        } else {
            let found: Vec<_> = lines.take(most).collect();
            let end = match found.last() {
                Some(newest) if found.len() == most => newest.end,
                _ => last_edge,
            };
            Ok(Self {
                content: with_end_offsets(found),
                start,
                end,
                more: more || end < last_edge,
            })
        }
    }
}

fn with_end_offsets(lines: Vec<PlacedLine>) -> Vec<(u64, LogLine)> {
    lines
        .into_iter()
        .map(|placed| (placed.end, placed.line))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_in_either_direction_hold_each_whole_event_once() {
        let folder = tempfile::tempdir().unwrap();
        let colony = Colony {
            id: String::new(),
            folder: folder.path().into(),
        };
        let line = |time| {
            format!(
                r#"{{"version":1,"time":{time},"event":{{"redacted":"{}"}}}}"#,
                "x".repeat(99_999)
            ) + "\n"
        };
        let damage = "\0".repeat(SCAN as usize * 2) + "\n";
        let log = [
            (0..50).map(line).collect(),
            damage,
            (50..99).map(line).collect(),
            line(99)[..500].to_owned(),
        ];
        std::fs::write(colony.event_log(), log.concat()).unwrap();
        for most in [20, 1000] {
            let read = |cursor| Window::events(&colony, cursor, most, |_| true).unwrap();
            let mut forwards = vec![read(Cursor::After(0))];
            while let Some(last) = forwards.last()
                && last.more
            {
                let next = read(Cursor::After(last.end));
                forwards.push(next);
            }

            let mut backwards = vec![read(Cursor::Before(u64::MAX))];
            while let Some(last) = backwards.last()
                && last.start > 0
            {
                let previous = read(Cursor::Before(last.start));
                backwards.push(previous);
            }
            backwards.reverse();

            for windows in [forwards, backwards] {
                assert_eq!(
                    windows.last().unwrap().end as usize,
                    log[..3].concat().len()
                );
                let times = windows
                    .iter()
                    .flat_map(|window| &window.content)
                    .map(|(_, line)| line.time);
                assert_eq!(times.collect::<Vec<_>>(), Vec::from_iter(0..99));
            }
        }
    }

    #[test]
    fn no_character_of_the_output_is_cut_in_two() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a世界").unwrap();
        let read = |cursor| {
            Window::text(file.path(), cursor, 5)
                .map(|one| (one.content, one.start, one.end))
                .unwrap()
        };
        assert_eq!(read(Cursor::After(0)), ("a世".into(), 0, 4));
        assert_eq!(read(Cursor::Before(u64::MAX)), ("界".into(), 4, 7));
    }
}
