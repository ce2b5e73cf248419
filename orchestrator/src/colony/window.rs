//! A bounded part of a log that may be huge and still growing, found by byte offsets.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{Colony, Entry, Line, Record, Status};
use crate::agent::{Event, Question};
use crate::error::{Context, Result};

/// How much of the event log one window looks at. An event is far shorter, as its texts are clipped.
const SCAN: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Cursor {
    After(u64),
    Before(u64),
}

#[derive(Default)]
pub(crate) struct Window<T> {
    pub(crate) content: T,
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Whether the log goes on past what was looked at.
    pub(crate) more: bool,
}

impl Window<Vec<u8>> {
    /// A colony in the queue has no logs yet, and they read as empty.
    fn bytes(path: &Path, cursor: Cursor, most: u64) -> Result<Self> {
        let read = File::open(path).and_then(|file| {
            let length = file.metadata()?.len();
            let (start, end) = match cursor {
                Cursor::After(start) => (start.min(length), start.saturating_add(most).min(length)),
                Cursor::Before(end) => (end.min(length).saturating_sub(most), end.min(length)),
            };
            let mut content = vec![0; (end - start) as usize];
            file.read_exact_at(&mut content, start).map(|()| Self { content, start, end, more: end < length })
        });
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            read => read.cannot(format_args!("read {}", path.display())),
        }
    }
}

impl Window<String> {
    /// No character is cut in two.
    pub(crate) fn text(path: &Path, cursor: Cursor, most: u64) -> Result<Self> {
        let Window { content, start, end, more } = Window::bytes(path, cursor, most)?;
        let goes_on = |byte: &&u8| **byte & 0xc0 == 0x80;
        let head = if matches!(cursor, Cursor::Before(_)) && start > 0 {
            content.iter().take(3).take_while(goes_on).count()
        } else {
            0
        };
        let unfinished = |rest: &[u8]| str::from_utf8(rest).is_err_and(|error| error.error_len().is_none());
        let last = content[head..].utf8_chunks().last().map(|chunk| chunk.invalid());
        let tail =
            last.filter(|rest| unfinished(rest) && (more || matches!(cursor, Cursor::After(_)))).map_or(0, <[u8]>::len);
        let content = String::from_utf8_lossy(&content[head..content.len() - tail]).into_owned();
        Ok(Self { content, start: start + head as u64, end: end - tail as u64, more })
    }
}

impl Window<Vec<(u64, Line)>> {
    /// The `most` wanted events nearest to the cursor, the oldest first, each with the offset after it. A line that is
    /// still being written is left for the next window.
    pub(crate) fn events(
        colony: &Colony,
        cursor: Cursor,
        most: usize,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Self> {
        let Window { content: bytes, start, end, more } = Window::bytes(&colony.journal(), cursor, SCAN)?;
        let mut edges = vec![0];
        edges.extend(memchr::memchr_iter(b'\n', &bytes).map(|at| at + 1));
        let backwards = matches!(cursor, Cursor::Before(_));
        if edges.len() == 1 && end - start == SCAN || backwards && start > 0 && edges[1..] == [bytes.len()] {
            // Only damage makes so long a line.
            return Ok(Self { content: Vec::new(), start, end, more });
        }
        // Reading back may begin in the middle of a line.
        let edges = &edges[usize::from(backwards && start > 0).min(edges.len() - 1)..];
        let event = |edge: &[usize]| {
            let line = serde_json::from_slice(&bytes[edge[0]..edge[1]]).ok().filter(|line: &Line| wanted(&line.event));
            line.map(|line| (start + edge[0] as u64, (start + edge[1] as u64, line)))
        };
        let [first, last] = [edges[0], edges[edges.len() - 1]].map(|edge| start + edge as u64);
        if backwards {
            let found: Vec<_> = edges.windows(2).rev().filter_map(event).take(most).collect();
            let start = found.last().filter(|_| found.len() == most).map_or(first, |(begins, _)| *begins);
            return Ok(Self { content: found.into_iter().rev().map(|(_, one)| one).collect(), start, end: last, more });
        }
        let content: Vec<_> = edges.windows(2).filter_map(event).take(most).map(|(_, one)| one).collect();
        let end = content.last().filter(|_| content.len() == most).map_or(last, |(ends, _)| *ends);
        Ok(Self { content, start, end, more: more || end < last })
    }
}

/// What the colony's agent waits to be told.
pub(crate) fn open_question(colony: &Colony, record: &Record) -> Result<Option<Question>> {
    let mut before = if record.status == Status::Waiting { u64::MAX } else { 0 };
    while before > 0 {
        let is_turn = |entry: &Entry| matches!(entry, Entry::Agent(Event::Question(_) | Event::Answer { .. }));
        let mut window = Window::events(colony, Cursor::Before(before), 1, is_turn)?;
        match window.content.pop().map(|(_, line)| line.event) {
            Some(Entry::Agent(Event::Question(question))) => return Ok(Some(question)),
            Some(_) => break,
            None => before = window.start,
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_in_either_direction_hold_each_whole_event_once() {
        let folder = tempfile::tempdir().unwrap();
        let colony = Colony { id: String::new(), folder: folder.path().into() };
        let line =
            |time| format!(r#"{{"version":1,"time":{time},"event":{{"redacted":"{}"}}}}"#, "x".repeat(99_999)) + "\n";
        let damage = "\0".repeat(SCAN as usize * 2) + "\n";
        let log = [(0..50).map(line).collect(), damage, (50..99).map(line).collect(), line(99)[..500].to_owned()];
        std::fs::write(colony.journal(), log.concat()).unwrap();
        for most in [20, 1000] {
            let read = |cursor| Window::events(&colony, cursor, most, |_| true).unwrap();
            let on = std::iter::successors(Some(read(Cursor::After(0))), |last| {
                last.more.then(|| read(Cursor::After(last.end)))
            });
            let tail = Some(read(Cursor::Before(u64::MAX)));
            let back = std::iter::successors(tail, |last| (last.start > 0).then(|| read(Cursor::Before(last.start))));
            for windows in [on.collect::<Vec<_>>(), back.collect::<Vec<_>>().into_iter().rev().collect()] {
                assert_eq!(windows.last().unwrap().end as usize, log[..3].concat().len());
                let times = windows.iter().flat_map(|window| &window.content).map(|(_, line)| line.time);
                assert_eq!(times.collect::<Vec<_>>(), Vec::from_iter(0..99));
            }
        }
    }

    #[test]
    fn no_character_of_the_output_is_cut_in_two() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a世界").unwrap();
        let read = |cursor| Window::text(file.path(), cursor, 5).map(|one| (one.content, one.start, one.end)).unwrap();
        assert_eq!(read(Cursor::After(0)), ("a世".into(), 0, 4));
        assert_eq!(read(Cursor::Before(u64::MAX)), ("界".into(), 4, 7));
    }
}
