//! The switch of remote access: a file that names the public host while it is on.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_model::{Context, Folders, Result, text};

/// The version of the file's format.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct On {
    version: u32,
    host: String,
}

/// Whether requests may come through a relay, and for which name.
pub struct RemoteSwitch(PathBuf);

impl RemoteSwitch {
    /// The folder that has all the files of remote access.
    pub fn folder(folders: &Folders) -> PathBuf {
        folders.state.join("remote")
    }

    /// The switch of an install.
    pub fn of(folders: &Folders) -> Self {
        Self(Self::folder(folders).join("on.json"))
    }

    /// The public name, if it is on at this moment. A file that cannot be read counts as off.
    pub fn host(&self) -> Option<String> {
        let on: On = serde_json::from_slice(&fs::read(&self.0).ok()?).ok()?;
        if on.version != VERSION {
            return None;
        }
        Some(on.host)
    }

    /// The origin of that name.
    pub fn origin(&self) -> Option<String> {
        Some(format!("https://{}", self.host()?))
    }

    /// Admits requests for `host`.
    pub fn turn_on(&self, host: &str) -> Result<()> {
        let on = On {
            version: VERSION,
            host: host.to_owned(),
        };
        skep_secrets::replace_file(&self.0, text::json(&on).as_bytes())
            .cannot(format_args!("write {}", self.0.display()))
    }

    /// Admits none from now on.
    pub fn turn_off(&self) -> Result<()> {
        match fs::remove_file(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot(format_args!("remove {}", self.0.display())),
        }
    }
}
