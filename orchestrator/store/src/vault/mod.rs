//! The key in the state folder, and the three things that it seals: stored secrets, the ledger's
//! keys and specs.

mod older;
mod upgrade;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use skep_ledger::Keys;
use skep_model::{Error, Folders, Result};
use skep_secrets::{KeyForm, Store, UNWRAPPED_VARIABLE, Vault};

pub use self::older::mark_server;
pub use self::upgrade::{note_plain_spec, upgrade};
use crate::{Colony, spec_file};

/// The vault of a state folder, for opening what is sealed. A process keeps one for each folder, so
/// that it unwraps the key only once.
pub fn at(state: &Path) -> Vault {
    static VAULTS: Mutex<BTreeMap<PathBuf, Vault>> = Mutex::new(BTreeMap::new());
    let mut vaults = VAULTS.lock().unwrap_or_else(PoisonError::into_inner);
    vaults
        .entry(state.to_owned())
        .or_insert_with(|| Vault::at(state))
        .clone()
}

/// The vault, for sealing too. It makes a key if there is none, but never while a file exists that
/// a lost key has sealed.
pub fn of(folders: &Folders) -> Vault {
    let folders = folders.clone();
    at(&folders.state).guarding(move || find_sealed(&folders))
}

/// The secret store, which `skep secret` manages.
pub fn secrets(folders: &Folders) -> Store {
    Store::open(&folders.config, of(folders))
}

/// The ledger's keys. They are made if there are none and the ledger `is_empty`. While skep 0.1 is
/// at work they are made unsealed, so that it can sign with them too.
pub fn ledger_keys(folders: &Folders, is_empty: bool) -> Result<Keys> {
    if is_empty && !Keys::exist(&folders.config) && older::is_at_work(folders) {
        Keys::make_plain(&folders.config).map_err(Error::failed)?;
    }
    Keys::open(&folders.config, of(folders), is_empty).map_err(Error::failed)
}

/// The variables that tell a lab what only its host can find out.
pub fn lab_variables(folders: &Folders) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    // An error is left for the command that needs the key to report.
    if let Ok(Some(key)) = of(folders).unwrapped_for_lab() {
        variables.push((UNWRAPPED_VARIABLE, key.expose().to_owned()));
    }
    if older::is_at_work(folders) {
        variables.push((older::ON_HOST_VARIABLE, "1".to_owned()));
    }
    variables
}

/// For `skep doctor`: says how secrets are kept. An error says what is wrong and, after a
/// semicolon, how to fix it.
pub fn examine(folders: &Folders) -> Result<String> {
    let vault = of(folders);
    let form = vault.check()?;
    let store = secrets(folders);
    store.check()?;
    if Keys::sealed_file(&folders.config).is_some() {
        ledger_keys(folders, false)?
            .check_private()
            .map_err(Error::failed)?;
    }
    upgrade(folders)?;

    let key_file = vault.key_file().display();
    match form {
        KeyForm::Wrapped => Ok(format!(
            "stored in {store}, and the key {key_file} is wrapped by systemd-creds"
        )),
        KeyForm::Plain
            if folders.state.starts_with(&folders.config) && store.sealed_file().is_some() =>
        {
            Err(Error::usage(format_args!(
                "the key {key_file} lies beside the secrets that it encrypts; run `skep secret key wrap`, or set \
                 XDG_CONFIG_HOME and XDG_STATE_HOME in place of SKEP_HOME"
            )))
        }
        KeyForm::Plain | KeyForm::Missing => {
            Ok(format!("stored in {store}, and the key is {key_file}"))
        }
    }
}

/// The files in the state folder that hold the fleet's keys and the account for a certificate.
const ALWAYS_SEALED: [&str; 2] = ["fleet/fleet.json", "remote/settings.json"];

/// Any one file that only the key can open.
fn find_sealed(folders: &Folders) -> Option<PathBuf> {
    let secrets = Store::open(&folders.config, at(&folders.state));
    if let Some(file) = secrets.sealed_file() {
        return Some(file.to_owned());
    }
    if let Some(file) = Keys::sealed_file(&folders.config) {
        return Some(file);
    }
    let mut always_sealed = ALWAYS_SEALED.iter().map(|name| folders.state.join(name));
    if let Some(file) = always_sealed.find(|file| file.exists()) {
        return Some(file);
    }
    Colony::all(folders)
        .map(|colony| colony.spec_file())
        .find(|file| spec_file::is_sealed(file))
}
