//! Copies a colony's files between a hub and a member.
//!
//! A [`Sender`] describes some folders as a list of [`Step`]s: all of them the first time, and from
//! then on what has changed. [`spool`] checks such a list, and [`apply`] carries it out. A list can be
//! applied twice, so one that a crash has cut short is simply applied again.
//!
//! A guest writes these folders, and a member may lie about them. No link is followed on either
//! side, and a step can name only a path beneath a [`Root`] that the receiver has chosen.

mod apply;
mod folder;
mod pieces;
mod send;
mod step;
#[cfg(test)]
mod tests;
mod usage;

use std::path::PathBuf;

pub use self::apply::{Drafts, apply};
pub(crate) use self::pieces::{PieceCache, read_piece};
pub use self::send::{Content, Sender};
pub use self::step::{Source, Step, TreePath, spool};
pub use self::usage::Usage;

/// A folder that travels.
#[derive(Clone)]
pub struct Root {
    /// What both ends call it.
    pub name: String,
    /// Where it is on this machine. This path is trusted.
    pub folder: PathBuf,
    /// If there is one, only the regular file of this name travels.
    pub only: Option<&'static str>,
    /// How its files' content is sent.
    pub content: Content,
}

impl Root {
    fn exists(&self) -> bool {
        self.folder.join(self.only.unwrap_or_default()).exists()
    }

    fn may_have(&self, path: &TreePath) -> bool {
        self.only.is_none_or(|only| only.as_bytes() == path.bytes())
    }

    /// The names that travel, in its own open `folder`.
    fn names_in(&self, folder: &folder::Folder) -> std::io::Result<Vec<Vec<u8>>> {
        match self.only {
            Some(name) => Ok(vec![name.into()]),
            None => folder.names(),
        }
    }
}
