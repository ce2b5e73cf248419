//! Fetches the values of secrets, and again when they are about to run out. This is the keeper's half.

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant, SystemTime};

use skep_proxy::Secret;
use skep_secrets::Store;

use super::values::{Values, credential};
use super::{SecretSetting, Settings, about_secret};
use crate::error::{Error, Result};
use crate::folders::Folders;

/// A credential that states its end is fetched again this long before it, so that a few attempts fit.
const BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
/// The wait after a fetch that failed, or that gave a credential near its end.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct Supply {
    store: Store,
    /// Each secret, with the time at which to fetch it again.
    secrets: Vec<(SecretSetting, Option<Instant>)>,
    values: Values,
}

impl Supply {
    /// Fetches every value, and the parent proxy's settings, from this process's surroundings.
    pub(crate) fn start(settings: &Settings, folders: &Folders) -> Result<(Self, Values)> {
        let parent = ["https_proxy", "http_proxy", "no_proxy"].map(|name| {
            let values = [name.to_uppercase(), name.to_owned()].into_iter().flat_map(env::var);
            Secret::new(values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty()).unwrap_or_default())
        });
        let (store, mut values) = (Store::open(&folders.config), Values { secrets: BTreeMap::new(), parent });
        values.parent()?;
        let mut secrets = Vec::new();
        for setting in SecretSetting::one_for_each_name(&settings.secrets)? {
            let due = fetch(&setting, &store, &mut values)?;
            secrets.push((setting, due));
        }
        Ok((Self { store, secrets, values: values.clone() }, values))
    }

    /// When to call [`Self::refresh`], if ever.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.secrets.iter().filter_map(|(_, due)| *due).min()
    }

    /// Fetches the secret that is due first. If that fails, its old value stays, and it is soon due again.
    pub(crate) fn refresh(&mut self) -> Result<Values> {
        if let Some((setting, due)) =
            self.secrets.iter_mut().filter(|(_, due)| due.is_some()).min_by_key(|(_, due)| *due)
        {
            let fetched = fetch(setting, &self.store, &mut self.values);
            let retry = Instant::now() + setting.ttl().map_or(RETRY_AFTER, |ttl| ttl.min(RETRY_AFTER));
            *due = *fetched.as_ref().unwrap_or(&Some(retry));
            fetched?;
        }
        Ok(self.values.clone())
    }
}

/// Puts the secret's value into `values`, and tells when to fetch it again.
fn fetch(setting: &SecretSetting, store: &Store, values: &mut Values) -> Result<Option<Instant>> {
    let name = setting.binding.name();
    let fetched = if setting.binding.signs_aws() {
        let keys = setting.source.aws_keys(name, store);
        keys.map(|keys| ([keys.id, keys.key].into_iter().chain(keys.session).collect(), keys.expires))
    } else {
        setting.source.token(name, store).map(|token| (vec![token], None))
    };
    let (parts, expires) = fetched.map_err(|cause| about_secret(name, cause))?;
    credential(name, &parts)?;
    let left = expires.map(|end| end.duration_since(SystemTime::now())).transpose();
    let left = left.map_err(|_| Error::usage(format_args!("the secret {name} has expired; renew it")))?;
    values.secrets.insert(name.to_owned(), parts);
    let until_near_end = left.map(|left| left.saturating_sub(BEFORE_EXPIRY).max(RETRY_AFTER.min(left / 2)));
    Ok(setting.ttl().into_iter().chain(until_near_end).min().and_then(|wait| Instant::now().checked_add(wait)))
}
