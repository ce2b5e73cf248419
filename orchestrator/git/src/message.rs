//! A commit's message, from the colony's `pr.md` or from the caller.

use std::path::Path;

use crate::error::{Context, ErrorKind, Result};
use crate::folder::{Folder, Found};
use crate::tree::LINK;

/// GitHub's limit for a pull request's body is 65,536 characters.
const MAX_BYTES: u64 = 64 << 10;
/// Gitea cuts a title at 255 bytes, a draft's `WIP: ` included, and it would then not be the one that was granted.
const MAX_TITLE_BYTES: usize = 240;

/// A title and a body, as plain text with no control code but line feed and tab.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    title: String,
    body: String,
}

impl Message {
    /// The first line that has text is the title, less the `#` of a Markdown heading. A title that is too long is cut,
    /// and also stays whole in the body.
    pub fn new(text: &str) -> Self {
        Self::parse(text)
            .unwrap_or_else(|| Self { title: "Changes from a skep colony".to_owned(), body: String::new() })
    }

    /// Reads the file `name`, such as `pr.md`, in a colony's out folder. `None` if there is none, or if it has no text.
    pub fn read(out: &Path, name: &str) -> Result<Option<Self>> {
        Ok(read_output(out, name)?.and_then(|text| Self::parse(&text)))
    }

    /// The paths, from `out`, of up to `limit` entries of its folder `folder`. No link is followed.
    pub fn names_in(out: &Path, folder: &str, limit: usize) -> Result<Vec<String>> {
        let found =
            Folder::open(out)?.folder(folder.as_bytes()).and_then(|found| found.map(|at| at.names(limit)).transpose());
        let names = found.cannot("list", out.join(folder))?.unwrap_or_default();
        Ok(names.iter().filter_map(|name| Some(format!("{folder}/{}", str::from_utf8(name).ok()?))).collect())
    }

    fn parse(text: &str) -> Option<Self> {
        let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
        text.retain(|c| c != '\u{feff}' && (!c.is_control() || c == '\n' || c == '\t'));
        let mut lines =
            text.lines().map(str::trim_end).skip_while(|line| line.trim_matches(['#', ' ', '\t']).is_empty());
        let first = lines.next()?.trim_start();
        let first =
            first.trim_start_matches('#').strip_prefix([' ', '\t']).unwrap_or(first).trim_start().replace('\t', " ");
        let body = lines.collect::<Vec<_>>().join("\n").trim_matches('\n').to_owned();
        if first.len() <= MAX_TITLE_BYTES {
            return Some(Self { title: first, body });
        }
        let title = format!("{}…", &first[..first.floor_char_boundary(MAX_TITLE_BYTES - '…'.len_utf8())]);
        Some(Self { title, body: format!("{first}\n\n{body}").trim_end().to_owned() })
    }

    /// One line, never empty.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// All that follows the title; it may be empty.
    pub fn body(&self) -> &str {
        &self.body
    }

    pub(crate) fn text(&self) -> String {
        format!("{}\n\n{}", self.title, self.body).trim_end().to_owned() + "\n"
    }
}

/// The text of the file `name` in a colony's out folder, if there is one. No link is followed.
pub fn read_output(out: &Path, name: &str) -> Result<Option<String>> {
    let why = match Folder::open(out)?.read(name.as_bytes(), MAX_BYTES)? {
        Found::Nothing => return Ok(None),
        Found::Blob(file) if file.mode != LINK => return Ok(Some(crate::text::decode(&file.data))),
        Found::Blob(_) => "a symlink".to_owned(),
        Found::Folder => "a folder".to_owned(),
        Found::Special => "a FIFO, socket or device".to_owned(),
        Found::TooLarge => "too large".to_owned(),
    };
    Err(ErrorKind::Unacceptable.because(format!(
        "the colony's {name} is {why}: it must be a regular file of at most {} KiB. Replace or remove {}, then publish \
         again",
        MAX_BYTES >> 10,
        out.join(name).display()
    )))
}
