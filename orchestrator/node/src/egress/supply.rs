//! Fetches the values of secrets, and fetches them again before they expire. This runs in the
//! keeper, which sends the [`Values`] to the broker.

use std::time::{Duration, Instant, SystemTime};

use skep_model::network::{NetworkPolicy, SecretSetting};
use skep_model::{Error, Folders, Result};
use skep_proxy::Secret;
use skep_secrets::{Source, Store};

use super::about_secret;
use super::values::{Values, credential};

/// A credential with an expiry is fetched again this long before it, so that a few attempts fit.
const BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
/// The wait after a fetch that failed, or that gave a credential that is about to expire.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Gives a running colony new values of its secrets.
pub trait Renewal: Send {
    /// When to call [`Self::refresh`], if ever.
    fn due(&self) -> Option<Instant>;

    /// Returns all values, of which at least one is new. If it fails, the old values stay, and it is
    /// soon due again.
    fn refresh(&mut self) -> Result<Values>;
}

/// The current values of a colony's secrets, and the schedule for fetching them again.
pub struct Supply {
    store: Store,
    secrets: Vec<Scheduled>,
    values: Values,
}

struct Scheduled {
    setting: SecretSetting,
    /// When to fetch it again, if ever.
    due: Option<Instant>,
}

impl Supply {
    /// Fetches every secret, and reads the parent proxy's settings from this process's environment.
    pub fn start(network: &NetworkPolicy, folders: &Folders) -> Result<(Self, Values)> {
        let store = skep_store::vault::secrets(folders);
        // A malformed parent proxy is reported before any secret is fetched.
        let mut values = Values::none().with_own_parent()?;

        let mut secrets = Vec::new();
        for setting in SecretSetting::one_for_each_name(&network.secrets)? {
            let due = fetch(&setting, &store, &mut values)?;
            secrets.push(Scheduled { setting, due });
        }
        let supply = Self {
            store,
            secrets,
            values: values.clone(),
        };
        Ok((supply, values))
    }

    /// An error for each secret that cannot be fetched. Secrets that come `from=command:` are
    /// skipped, so that no command is run.
    pub fn missing(network: &NetworkPolicy, folders: &Folders) -> Result<Vec<Error>> {
        let store = skep_store::vault::secrets(folders);
        let mut values = Values::none();
        let mut errors = Vec::new();
        for setting in SecretSetting::one_for_each_name(&network.secrets)? {
            if matches!(setting.source, Source::Command(_)) {
                continue;
            }
            if let Err(error) = fetch(&setting, &store, &mut values) {
                errors.push(error);
            }
        }
        Ok(errors)
    }
}

impl Renewal for Supply {
    fn due(&self) -> Option<Instant> {
        self.secrets.iter().filter_map(|secret| secret.due).min()
    }

    /// Fetches the secret that is due first.
    fn refresh(&mut self) -> Result<Values> {
        let first_due = self
            .secrets
            .iter_mut()
            .filter(|secret| secret.due.is_some())
            .min_by_key(|secret| secret.due);
        if let Some(secret) = first_due {
            match fetch(&secret.setting, &self.store, &mut self.values) {
                Ok(due) => secret.due = due,
                Err(error) => {
                    let wait = secret.setting.ttl().unwrap_or(RETRY_AFTER).min(RETRY_AFTER);
                    secret.due = Some(Instant::now() + wait);
                    return Err(error);
                }
            }
        }
        Ok(self.values.clone())
    }
}

/// Puts the secret's value into `values`, and returns when to fetch it again, if ever.
fn fetch(setting: &SecretSetting, store: &Store, values: &mut Values) -> Result<Option<Instant>> {
    let name = setting.binding.name();
    let Fetched { parts, expires } =
        read_source(setting, store).map_err(|cause| about_secret(name, cause))?;
    // Refuse here what the proxy could not use.
    credential(name, &parts)?;

    let mut until_renewal = None;
    if let Some(expires) = expires {
        let left = expires
            .duration_since(SystemTime::now())
            .map_err(|_| Error::usage(format_args!("the secret {name} has expired; renew it")))?;
        until_renewal = Some(renewal_wait(left));
    }
    values.secrets.insert(name.to_owned(), parts);

    let wait = [setting.ttl(), until_renewal].into_iter().flatten().min();
    Ok(wait.and_then(|wait| Instant::now().checked_add(wait)))
}

/// What a secret's source gave.
struct Fetched {
    /// A token, or the two or three parts of AWS keys.
    parts: Vec<Secret>,
    expires: Option<SystemTime>,
}

fn read_source(setting: &SecretSetting, store: &Store) -> Result<Fetched, skep_secrets::Error> {
    let name = setting.binding.name();
    if !setting.binding.signs_aws() {
        let token = setting.source.token(name, store)?;
        return Ok(Fetched {
            parts: vec![token],
            expires: None,
        });
    }
    let keys = setting.source.aws_keys(name, store)?;
    Ok(Fetched {
        parts: [keys.id, keys.key]
            .into_iter()
            .chain(keys.session)
            .collect(),
        expires: keys.expires,
    })
}

/// How long to wait before renewing a credential that has `left` to live. One that is already near
/// its expiry is tried again after [`RETRY_AFTER`], or after half of its life if that is sooner.
fn renewal_wait(left: Duration) -> Duration {
    let shortest = RETRY_AFTER.min(left / 2);
    left.saturating_sub(BEFORE_EXPIRY).max(shortest)
}
