//! What `skep secret` keeps.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::file::SecretsFile;
use crate::service::Service;
use crate::{Error, Secret, check_name};

/// The Secret Service where one answers, else a file of mode 0600. It prints as the place where a new secret would go.
///
/// The file is read first. A value stored in the service leaves the file, so where both have a name, as after a login
/// without a desktop, the file's is the newer.
pub struct Store {
    folder: PathBuf,
    file: SecretsFile,
    service: OnceLock<Option<Service>>,
}

impl Store {
    /// The store of a config folder. The Secret Service is probed when it is first needed.
    pub fn open(config_folder: &Path) -> Self {
        Self { folder: config_folder.to_owned(), file: SecretsFile::new(config_folder), service: OnceLock::new() }
    }

    /// The same store without the Secret Service.
    pub fn file_only(self) -> Self {
        Self { service: OnceLock::from(None), ..self }
    }

    /// Whether a new secret would be kept in plain text.
    pub fn is_plain_text(&self) -> bool {
        self.service().is_none()
    }

    /// The value of `name`, if it is stored.
    pub fn get(&self, name: &str) -> Result<Option<Secret>, Error> {
        check_name(name)?;
        match self.file.read()?.remove(name) {
            Some(value) => Ok(Some(value)),
            None => self.service().map_or(Ok(None), |service| service.get(name)),
        }
    }

    /// Stores what `ask` gives under `name`, which is checked first. If the Secret Service answers the probe and then
    /// fails, so does this: a secret is never put in plain text in its place.
    pub fn set(&self, name: &str, ask: impl FnOnce() -> Result<Secret, Error>) -> Result<(), Error> {
        check_name(name)?;
        let value = ask()?;
        let in_file = match self.service() {
            Some(service) => service.set(name, &value).map(|()| None).map_err(|cause| {
                Error::Failed(format!(
                    "{cause}\nunlock its default keyring, or keep the secret in a file with --plain-text"
                ))
            })?,
            None => Some(&value),
        };
        self.file.write(name, in_file).map(drop)
    }

    /// Removes `name` from both places, and tells whether it was in either.
    pub fn remove(&self, name: &str) -> Result<bool, Error> {
        check_name(name)?;
        Ok(self.service().map_or(Ok(false), |service| service.remove(name))? | self.file.write(name, None)?)
    }

    /// The names of all stored secrets.
    pub fn names(&self) -> Result<BTreeSet<String>, Error> {
        let in_service = self.service().map(Service::names).transpose()?;
        Ok(self.file.read()?.into_keys().chain(in_service.into_iter().flatten()).collect())
    }

    fn service(&self) -> Option<&Service> {
        self.service.get_or_init(|| Service::probe(&self.folder)).as_ref()
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.service() {
            Some(_) => f.write_str("the Secret Service"),
            None => write!(f, "the plain-text file {} (mode 0600)", self.file.path.display()),
        }
    }
}
