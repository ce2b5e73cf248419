//! Writes git's index, version 2, as `gitformat-index` lays it out (version 3 where an entry needs extended flags).

use crate::manifest::Stamp;
use crate::tree::{Entry, Format};

/// How an index entry relates to the worktree.
#[derive(Clone, Copy)]
pub(crate) enum State {
    /// git has to read the file to tell whether it changed.
    Unknown,
    /// The file is unchanged for as long as it has this size and modification time.
    Clean(Stamp),
    /// git does not look at the file.
    Skipped,
}

const EXTENDED: u16 = 0x4000;
const SKIP_WORKTREE: u16 = 0x4000;
const LONGEST_COUNTED_NAME: usize = 0xfff;

/// `entries` must be in the order of their paths.
pub(crate) fn encode<'a>(format: Format, entries: impl Iterator<Item = (&'a Vec<u8>, &'a Entry, State)>) -> Vec<u8> {
    let (mut body, mut count, mut version) = (Vec::new(), 0_u32, 2_u32);
    for (path, entry, state) in entries {
        let start = body.len();
        let (modified, size) = match state {
            State::Clean(stamp) => (stamp.modified / 1_000_000_000, stamp.size),
            State::Unknown | State::Skipped => (0, 0),
        };
        // ctime, mtime (seconds and nanoseconds each), device, inode, mode, owner, group, size; all cut to 32 bits.
        body.extend(
            [0, 0, modified as u32, 0, 0, 0, entry.mode, 0, 0, size as u32].map(u32::to_be_bytes).as_flattened(),
        );
        let digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or(0) as u8;
        body.extend(entry.id.as_bytes().as_chunks().0.iter().map(|&[high, low]| digit(high) << 4 | digit(low)));
        let flags = path.len().min(LONGEST_COUNTED_NAME) as u16;
        if let State::Skipped = state {
            body.extend([flags | EXTENDED, SKIP_WORKTREE].map(u16::to_be_bytes).as_flattened());
            version = 3;
        } else {
            body.extend(flags.to_be_bytes());
        }
        body.extend(path);
        body.resize(start + (body.len() - start + 1).next_multiple_of(8), 0);
        count += 1;
    }
    let header = [*b"DIRC", version.to_be_bytes(), count.to_be_bytes()];
    [header.as_flattened(), &body, &format.hash(&[header.as_flattened(), &body])].concat()
}
