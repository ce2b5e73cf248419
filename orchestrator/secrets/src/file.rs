//! The store of last resort: one JSON file that only its owner can read.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Error, Secret};

const VERSION: u32 = 1;
/// Room for a hundred values of the greatest length.
const MAX_FILE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    secrets: T,
}

pub(crate) struct SecretsFile {
    folder: PathBuf,
    pub(crate) path: PathBuf,
}

impl SecretsFile {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), path: folder.join("secrets.json") }
    }

    pub(crate) fn read(&self) -> Result<BTreeMap<String, Secret>, Error> {
        let path = self.path.display();
        let unreadable = |cause: io::Error| Error::Failed(format!("cannot read {path}: {cause}"));
        let file = match File::open(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
            opened => opened.map_err(unreadable)?,
        };
        let metadata = file.metadata().map_err(unreadable)?;
        if metadata.permissions().mode() & 0o077 != 0 {
            return Err(Error::Usage(format!("other users can open {path}; run `chmod 600` on it")));
        }
        let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len().min(MAX_FILE) as usize + 1));
        file.take(MAX_FILE).read_to_end(&mut bytes).map_err(unreadable)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // The parser's own message may quote a value.
        let damaged =
            |at: serde_json::Error| Error::Usage(format!("{path} is damaged at line {}; mend or remove it", at.line()));
        let Stored::<Option<serde::de::IgnoredAny>> { version, .. } = serde_json::from_slice(json).map_err(damaged)?;
        if version != VERSION {
            return Err(Error::Usage(format!(
                "{path} has version {version}, and this skep reads {VERSION}; upgrade skep"
            )));
        }
        let Stored::<BTreeMap<String, String>> { secrets, .. } = serde_json::from_slice(json).map_err(damaged)?;
        Ok(secrets.into_iter().map(|(name, value)| (name, Secret::new(value))).collect())
    }

    /// Sets or removes `name`, whole or not at all. Tells whether it was there.
    pub(crate) fn write(&self, name: &str, value: Option<&Secret>) -> Result<bool, Error> {
        let unwritable = |cause: io::Error| Error::Failed(format!("cannot write {}: {cause}", self.path.display()));
        if value.is_none() && !self.read()?.contains_key(name) {
            return Ok(false);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).map_err(unwritable)?;
        // The file is replaced, so it is the folder that two writers lock.
        let folder = File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder)).map_err(unwritable)?;
        let mut secrets = self.read()?;
        let before = match value {
            Some(value) => secrets.insert(name.to_owned(), value.clone()),
            None => secrets.remove(name),
        };
        let secrets: BTreeMap<_, _> = secrets.iter().map(|(name, value)| (name, value.expose())).collect();
        let replace = || {
            let mut file = tempfile::Builder::new().prefix("secrets.").tempfile_in(&self.folder)?;
            serde_json::to_writer_pretty(&mut file, &Stored { version: VERSION, secrets })?;
            if file.as_file().metadata()?.len() > MAX_FILE {
                return Err(io::Error::other("it would be over 1 MiB; remove some secrets"));
            }
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            folder.sync_all()
        };
        replace().map(|()| before.is_some()).map_err(unwritable)
    }
}
