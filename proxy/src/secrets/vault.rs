//! The secrets of one proxy: placeholders that never change, and values that may.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Semaphore;

use super::sigv4::BUFFER_BYTES;
use super::{Credential, Masker};
use crate::proxy::lock;
use crate::{Binding, Error};

/// Prefixes that clients look at, the longer first. Only a listed prefix is copied, so nothing secret can be.
const PREFIXES: &str = "sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-ant-api sk-ant-oat sk-ant- sk-proj- sk-svcacct- \
    sk-admin- sk-or-v1- sk- sk_live_ sk_test_ rk_live_ rk_test_ github_pat_ ghp_ gho_ ghu_ ghs_ ghr_ glpat- npm_ pypi- \
    hf_ gsk_ xai- pplx- r8_ xoxb- xoxp- xapp- dop_v1_ dckr_pat_ lin_api_ SG. AIza ya29. AKIA ASIA";
/// Lets a person tell a placeholder from a leak.
const MARK: &str = "SKEP";
/// Random characters in a placeholder, at least: 80 bits.
const MIN_RANDOM: usize = 16;
/// Earlier values of a secret that are still masked, since they outlive their replacement for a while.
const RETIRED_VALUES: usize = 2;

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new("the system gives no random bytes"))?;
    Ok(bytes)
}

/// A stand-in with the prefix of `real` and, unless that is very short, its length, so that masking moves no byte.
fn placeholder(real: &str) -> Result<String, Error> {
    let mut text = PREFIXES.split(' ').find(|prefix| real.starts_with(prefix)).unwrap_or_default().to_owned() + MARK;
    // Growing in threes keeps the base64 of both aligned.
    let length = real.len() + (text.len() + MIN_RANDOM).saturating_sub(real.len()).next_multiple_of(3);
    while text.len() < length {
        text.extend(
            random::<64>()?.map(|byte| char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[usize::from(byte % 32)])),
        );
    }
    text.truncate(length);
    Ok(text)
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) placeholder: String,
    /// What stands for the second and third parts of AWS keys.
    key_placeholder: String,
    pub(super) credential: Credential,
    retired: Vec<Credential>,
}

/// The values at one moment. A response is masked by the same set that its request was served from.
pub(crate) struct Secrets {
    pub(super) entries: BTreeMap<String, Entry>,
    masker: OnceLock<Arc<Masker>>,
}

impl Secrets {
    /// Built at the first response, which keeps it off the path of a start.
    pub(crate) fn masker(&self) -> &Arc<Masker> {
        self.masker.get_or_init(|| {
            let pairs = self.entries.values().flat_map(|entry| {
                let placeholders = [&*entry.placeholder, &entry.key_placeholder, &entry.key_placeholder];
                [&entry.credential]
                    .into_iter()
                    .chain(&entry.retired)
                    .flat_map(move |value| value.parts().zip(placeholders))
            });
            Arc::new(Masker::new(pairs))
        })
    }
}

pub(crate) struct Vault {
    variables: BTreeMap<String, String>,
    current: Mutex<Arc<Secrets>>,
    /// Bytes of request bodies that may be held for signing.
    pub(super) signing_buffer: Semaphore,
}

impl Vault {
    pub(crate) fn new(bindings: &[Binding], credentials: BTreeMap<String, Credential>) -> Result<Self, Error> {
        for binding in bindings {
            let name = binding.name();
            let credential =
                credentials.get(name).ok_or_else(|| Error::new(format_args!("the secret {name} has no value")))?;
            check_kind(name, credential, binding.signs_aws())?;
        }
        let (mut variables, mut entries) = (BTreeMap::new(), BTreeMap::new());
        for (name, credential) in credentials {
            if !bindings.iter().any(|binding| binding.name() == name) {
                return Err(Error::new(format_args!("the secret {name} is bound to no host")));
            }
            let key_placeholder = credential.parts().nth(1).map(placeholder).transpose()?.unwrap_or_default();
            let placeholder = placeholder(credential.token.expose())?;
            let exported = match credential.aws {
                Some(_) => vec![("AWS_ACCESS_KEY_ID", &placeholder), ("AWS_SECRET_ACCESS_KEY", &key_placeholder)],
                None => vec![(&*name, &placeholder)],
            };
            for (variable, value) in exported {
                if variables.insert(variable.to_owned(), value.clone()).is_some() {
                    return Err(Error::new(format_args!("two secrets need the variable {variable}; keep one")));
                }
            }
            entries.insert(name, Entry { placeholder, key_placeholder, credential, retired: Vec::new() });
        }
        let current = Mutex::new(Arc::new(Secrets { entries, masker: OnceLock::new() }));
        Ok(Self { variables, current, signing_buffer: Semaphore::new(BUFFER_BYTES) })
    }

    pub(crate) fn placeholders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(variable, placeholder)| (&**variable, &**placeholder))
    }

    pub(crate) fn current(&self) -> Arc<Secrets> {
        lock(&self.current).clone()
    }

    pub(crate) fn replace(&self, name: &str, credential: Credential) -> Result<(), Error> {
        let mut current = lock(&self.current);
        let mut entries = current.entries.clone();
        let entry = entries.get_mut(name).ok_or_else(|| Error::new(format_args!("there is no secret {name}")))?;
        check_kind(name, &credential, entry.credential.aws.is_some())?;
        if !entry.credential.parts().eq(credential.parts()) {
            entry.retired.insert(0, std::mem::replace(&mut entry.credential, credential));
            entry.retired.truncate(RETIRED_VALUES);
            *current = Arc::new(Secrets { entries, masker: OnceLock::new() });
        }
        Ok(())
    }
}

fn check_kind(name: &str, credential: &Credential, signs_aws: bool) -> Result<(), Error> {
    if credential.aws.is_some() == signs_aws {
        return Ok(());
    }
    Err(Error::new(format_args!("the secret {name} must be AWS keys where it has sign=aws, and a token elsewhere")))
}
