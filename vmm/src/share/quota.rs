//! How much more a share may grow. No I/O.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Space {
    /// File sizes, holes included, since whoever reads the share later reads the holes too.
    pub bytes: u64,
    /// Entries of any kind.
    pub files: u64,
}

pub(super) struct Quota(Option<Room>);

/// Signed, as a write that the guest misdescribes can overdraw it by one request.
#[derive(Clone, Copy)]
struct Room {
    bytes: i128,
    files: i128,
}

impl Quota {
    pub fn new(limits: Option<Space>) -> Self {
        Self(limits.map(|Space { bytes, files }| Room { bytes: bytes.into(), files: files.into() }))
    }

    /// What is left, if there is a quota.
    pub fn left(&self) -> Option<Space> {
        let clamp = |room: i128| room.clamp(0, u64::MAX.into()) as u64;
        self.0.map(|room| Space { bytes: clamp(room.bytes), files: clamp(room.files) })
    }

    pub fn is_overdrawn(&self) -> bool {
        self.0.is_some_and(|room| room.bytes < 0)
    }

    /// Records growth, or with negative numbers, shrinkage.
    pub fn charge(&mut self, bytes: i64, files: i64) {
        if let Some(room) = &mut self.0 {
            room.bytes -= i128::from(bytes);
            room.files -= i128::from(files);
        }
    }
}
