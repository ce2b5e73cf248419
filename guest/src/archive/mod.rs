//! A tree of files as one stream. A guest on the host's kernel keeps its scratch files so between
//! two runs, and an external one gets and returns its shares so.
//!
//! After [`MAGIC`] come the entries, each folder before what it holds, and then an empty path. An
//! entry is a path, a mode, a time, and what its kind needs. Holes and further links to a file take
//! no room, so the stream holds no more data than the tree did.
//!
//! The reader trusts no stream. It makes each entry anew, in a folder that the same stream has made,
//! so it replaces nothing and follows no link.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use self::read::{Origin, read};
pub use self::write::{names_in, write};

const MAGIC: &[u8; 16] = b"skep scratch v1\n";
/// Marks a folder of an overlay that hides the lower folder of the same name.
const OPAQUE: &str = "user.overlay.opaque";
/// Stands in place of a path, before a text that says what the writer could not read.
const LEFT_OUT: &str = "/";
/// Linux takes no longer path, or target of a symlink.
const MAX_PATH: u64 = 4095;
/// Stands in place of the mode, for another name of an earlier file.
const HARD_LINK: u64 = 0;
