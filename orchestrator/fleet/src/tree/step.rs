//! The steps that describe a tree of files. Each is a [frame](link) of JSON, and a piece's bytes
//! follow its step as a frame of their own.

use std::io::{self, ErrorKind, Read, Write};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use skep_node::link;

use super::Usage;
use super::pieces::PIECE;

/// Linux's `PATH_MAX`, without the NUL.
const MAX_PATH: usize = 4095;
/// Each level of a walk holds a descriptor. `node_modules` of old npm versions reach about 50.
const MAX_DEPTH: usize = 256;
/// The largest scratch disk.
pub(super) const MAX_FILE: u64 = 1 << 40;
/// What a file system takes for the smallest piece.
const BLOCK: u64 = 4096;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A path that stays beneath its root. It need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TreePath(Vec<u8>);

impl TreePath {
    /// `None` if it is too long or too deep, or could lead elsewhere.
    pub fn new(path: Vec<u8>) -> Option<Self> {
        let names = || path.split(|&byte| byte == b'/');
        let is_plain = names().all(|name| !matches!(name, b"" | b"." | b".."));
        if !is_plain || path.contains(&0) || path.len() > MAX_PATH || names().count() > MAX_DEPTH {
            return None;
        }
        Some(Self(path))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The folder that holds it, unless that is the root.
    pub(super) fn parent(&self) -> Option<Self> {
        let slash = self.0.iter().rposition(|&byte| byte == b'/')?;
        Some(Self(self.0[..slash].to_vec()))
    }

    pub(super) fn name(&self) -> &[u8] {
        self.0
            .rsplit(|&byte| byte == b'/')
            .next()
            .unwrap_or_default()
    }
}

impl TryFrom<String> for TreePath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::new(decode(&text)).ok_or("a path is too long, or leads out of its folder")
    }
}

impl From<TreePath> for String {
    fn from(path: TreePath) -> Self {
        encode(&path.0)
    }
}

pub(super) fn encode(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

pub(super) fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

/// What is kept of a file or a folder beside its content. Build tools go by the time, and so does
/// skep to tell whether git has stored an object.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attributes {
    /// Its permissions.
    pub mode: u32,
    /// The seconds and nanoseconds of its last modification.
    pub modified: (i64, u32),
}

/// One change to a tree. Whatever is in the way of a new entry is removed.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    /// The steps from here on are for the root of this name.
    Root(String),
    /// There is a folder at this path.
    Folder(TreePath),
    /// There is a symbolic link at the path, with this percent-encoded target.
    Link(TreePath, String),
    /// The first path is a hard link to the file at the second.
    Alias(TreePath, TreePath),
    /// There is a file of this size at the path. Its pieces follow, and all else in it is a hole.
    File(TreePath, u64, Attributes),
    /// The piece with this index, of the last file.
    Piece(u64, Source),
    /// There is nothing at this path.
    Remove(TreePath),
    /// All that is in this folder has been written.
    Settle(TreePath, Attributes),
    /// The list is whole.
    End,
}

/// Where the receiver finds a piece's bytes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    /// In the next frame.
    Follows,
    /// At the same place in the file that it has.
    Unchanged,
    /// In its cache, under this SHA-256.
    Digest(String),
}

pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

/// Reads the bytes that follow a piece's step.
pub(super) fn receive_piece(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    link::receive_frame(from, &mut bytes)?;
    if bytes.len() as u64 > PIECE {
        return Err(invalid("a piece is too large"));
    }
    Ok(bytes)
}

/// Copies one whole list of steps, and shows each to `visit`. It fails with
/// [`ErrorKind::InvalidData`] if the list is malformed, or would add more than `room`.
pub fn spool(
    mut from: impl Read,
    mut to: impl Write,
    room: Usage,
    mut visit: impl FnMut(&Step),
) -> io::Result<()> {
    let mut used = Usage::default();
    loop {
        let step = link::receive(&mut from)?;
        visit(&step);
        let json = serde_json::to_vec(&step)?;
        link::send_frame(&mut to, link::MESSAGE, &json)?;
        used.bytes += json.len() as u64;
        match step {
            Step::End => return to.flush(),
            Step::Piece(_, Source::Follows) => {
                let bytes = receive_piece(&mut from)?;
                link::send_frame(&mut to, link::BYTES, &bytes)?;
                used.bytes += (bytes.len() as u64).next_multiple_of(BLOCK);
            }
            Step::Folder(_) | Step::Link(..) | Step::Alias(..) | Step::File(..) => used.files += 1,
            Step::Root(_) | Step::Piece(..) | Step::Remove(_) | Step::Settle(..) => {}
        }
        if !used.fits(room) {
            return Err(invalid(
                "it is more than `limits.disk` and `limits.files` allow",
            ));
        }
    }
}
