//! The lock file, which holds each tag to the digest that it had when it was first used.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Digest, Result, cannot, invalid};

const VERSION: u32 = 1;

/// A lock file, which need not exist yet.
pub struct Pins(PathBuf);

#[derive(Serialize, Deserialize)]
struct Content<T> {
    version: u32,
    images: T,
}

impl Pins {
    /// The lock in `file`.
    pub fn at(file: impl Into<PathBuf>) -> Self {
        Self(file.into())
    }

    /// The digest of each full name.
    pub fn read(&self) -> Result<BTreeMap<String, Digest>> {
        let text = match fs::read_to_string(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            read => read.map_err(cannot("read", &self.0))?,
        };
        let path = self.0.display();
        let damaged = |cause| invalid(format_args!("{path} is damaged ({cause}); mend it, or remove it to pin anew"));
        let content: Content<serde_json::Value> =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
        if content.version > VERSION {
            return Err(invalid(format_args!("{path} is from a newer skep; upgrade this one")));
        }
        serde_json::from_value(content.images).map_err(damaged)
    }

    /// Changes the pins, while other processes that want to wait.
    pub fn edit<T>(&self, change: impl FnOnce(&mut BTreeMap<String, Digest>) -> T) -> Result<T> {
        let folder = self.0.parent().unwrap_or(Path::new("."));
        let _turn = File::open(folder).and_then(|turn| turn.lock().map(|()| turn)).map_err(cannot("lock", folder))?;
        let mut images = self.read()?;
        let outcome = change(&mut images);
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{}", serde_json::to_string_pretty(&Content { version: VERSION, images })?)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&self.0).map(drop)?)
        };
        write().map_err(cannot("write", &self.0))?;
        Ok(outcome)
    }
}
