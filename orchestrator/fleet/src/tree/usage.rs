//! How much room a tree takes.

use std::io;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::Root;
use super::folder::Folder;

/// An amount of disk.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Without holes.
    pub bytes: u64,
    /// Files, folders and links.
    pub files: u64,
}

impl Usage {
    /// For a sender that is trusted.
    pub const ANY: Self = Self {
        bytes: u64::MAX,
        files: u64::MAX,
    };

    /// Adds up `roots`, of which any may be missing. Nothing may change them meanwhile.
    pub fn of(roots: &[Root]) -> io::Result<Self> {
        let mut usage = Self::default();
        for root in roots.iter().filter(|root| root.exists()) {
            let folder = Folder::open(&root.folder)?;
            usage.add(&folder, root.names_in(&folder)?)?;
        }
        Ok(usage)
    }

    fn add(&mut self, folder: &Folder, names: Vec<Vec<u8>>) -> io::Result<()> {
        for name in names {
            let stat = folder.stat(&name)?;
            self.files += 1;
            if FileType::from_raw_mode(stat.st_mode).is_dir() {
                let inner = folder.folder(&name)?;
                self.add(&inner, inner.names()?)?;
            } else {
                // Each name of a file bears its share.
                self.bytes += stat.st_blocks.unsigned_abs() * 512 / stat.st_nlink.max(1);
            }
        }
        Ok(())
    }

    /// Whether it is within `limit`.
    pub fn fits(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.files <= limit.files
    }
}
