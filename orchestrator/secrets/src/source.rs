//! The places that a secret's value can be fetched from.

use std::env;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use skep_runner::Runner;
use zeroize::Zeroizing;

use crate::{AwsKeys, Error, MAX_VALUE, Secret, Store, check_name, read_value};

/// Time for a command to reach a vault, or for a person to touch a key.
const COMMAND_TIME: Duration = Duration::from_secs(60);

/// Where a value comes from. It parses from `store[:NAME]`, `env[:VARIABLE]`, `systemd[:CREDENTIAL]` or `command:LINE`.
///
/// Where no name is given, it is the secret's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The store, else the environment.
    #[default]
    StoreOrEnv,
    /// The store.
    Store(Option<String>),
    /// A variable of this process.
    Env(Option<String>),
    /// A credential that systemd has decrypted for this service (`LoadCredentialEncrypted=`).
    Systemd(Option<String>),
    /// What a line for `sh -c` prints. It runs on the host, with this process's environment.
    Command(String),
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (kind, detail) =
            text.split_once(':').map_or((text, None), |(kind, detail)| (kind, Some(detail.to_owned())));
        let is_file_name = |name: &String| Path::new(name).file_name() == Some(name.as_ref());
        match (kind, detail) {
            ("store", name) => name.as_deref().map_or(Ok(()), check_name).map(|()| Self::Store(name)),
            ("env", name) => name.as_deref().map_or(Ok(()), check_name).map(|()| Self::Env(name)),
            ("systemd", name) if name.as_ref().is_none_or(is_file_name) => Ok(Self::Systemd(name)),
            ("command", Some(line)) if !line.trim().is_empty() => Ok(Self::Command(line)),
            _ => Err(Error::Usage(
                "from= takes store[:NAME], env[:VARIABLE], systemd[:CREDENTIAL] or command:LINE".into(),
            )),
        }
    }
}

impl Source {
    /// Fetches the value of the secret `name`.
    pub fn token(&self, name: &str, store: &Store) -> Result<Secret, Error> {
        let own = |other: &Option<String>| other.clone().unwrap_or_else(|| name.to_owned());
        let missing = |fix: String| Error::Usage(format!("it has no value; {fix}"));
        match self {
            Self::StoreOrEnv => store
                .get(name)?
                .map_or_else(|| variable(name), |value| Ok(Some(value)))?
                .ok_or_else(|| missing(format!("run `skep secret set {name}`, or export {name}"))),
            Self::Store(other) => {
                store.get(&own(other))?.ok_or_else(|| missing(format!("run `skep secret set {}`", own(other))))
            }
            Self::Env(other) => variable(&own(other))?.ok_or_else(|| missing(format!("export {}", own(other)))),
            Self::Systemd(other) => {
                let credential = own(other);
                let file = env::var_os("CREDENTIALS_DIRECTORY")
                    .and_then(|folder| File::open(Path::new(&folder).join(&credential)).ok());
                read_value(
                    file.ok_or_else(|| {
                        missing(format!("run skep in a unit with LoadCredentialEncrypted={credential}"))
                    })?,
                )
            }
            Self::Command(line) => {
                let runner = Runner::new().allow("sh");
                let command = runner.command("sh").args(["-c", line]).timeout(COMMAND_TIME).stdout_limit(2 * MAX_VALUE);
                let output = env::vars_os().fold(command, |command, (name, value)| command.env(name, value)).output();
                let output = output.map_err(|cause| Error::Failed(format!("its command failed: {cause}")))?;
                // What it printed to stdout stays out of the message, as it may be the value.
                let printed = Zeroizing::new(output.stdout);
                if !output.status.success() {
                    return Err(Error::Failed(format!(
                        "its command failed ({}): {}",
                        output.status,
                        output.stderr.trim()
                    )));
                }
                read_value(&printed[..])
            }
        }
    }

    /// Fetches AWS keys: the value is their JSON or, with no source and no such value, AWS's own variables hold them.
    pub fn aws_keys(&self, name: &str, store: &Store) -> Result<AwsKeys, Error> {
        let uses_variables = match self {
            Self::StoreOrEnv => store.get(name)?.is_none(),
            other => *other == Self::Env(None),
        };
        if uses_variables
            && let Some((id, key)) = variable("AWS_ACCESS_KEY_ID")?.zip(variable("AWS_SECRET_ACCESS_KEY")?)
        {
            return Ok(AwsKeys { id, key, session: variable("AWS_SESSION_TOKEN")?, expires: None });
        }
        AwsKeys::from_json(&self.token(name, store)?)
    }
}

fn variable(name: &str) -> Result<Option<Secret>, Error> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(|value| read_value(&Zeroizing::new(value.into_vec())[..])).transpose()
}
