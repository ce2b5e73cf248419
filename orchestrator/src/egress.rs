//! What may leave a colony: the flags, the settings that they make, and the proxy that is built from those.
//!
//! [`Settings`] hold no secret and may be written down. [`Values`] hold the secrets, and only ever cross a socket.

mod flags;
mod secret;
mod supply;
mod values;
mod withheld;

use std::net::IpAddr;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use skep_proxy::{Builder, Host, Limits, Policy, Proxy, Roots, Rule};

pub(crate) use self::flags::Flags;
use self::secret::SecretSetting;
pub(crate) use self::supply::Supply;
pub(crate) use self::values::Values;
pub(crate) use self::withheld::{Role, Withheld};
use crate::error::{Error, Fault, Result};

/// A colony's time for a TLS handshake. A client loads its roots in the middle of one, and a busy guest is slow at that.
const COLONY_HANDSHAKE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Settings {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
    secrets: Vec<SecretSetting>,
    /// The certificates alone: the file that they came from may hold a key too.
    upstream_ca: Vec<Roots>,
    resolve: Vec<(Host, IpAddr)>,
    /// Ports of this host on which skep itself listens. No rule reaches them.
    pub(crate) reserved_ports: Vec<u16>,
}

impl Settings {
    /// What these settings permit, one plain line each.
    pub(crate) fn authority(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.allow.iter().map(|rule| format!("may reach {rule}")).collect();
        lines.extend(self.secrets.iter().map(|secret| format!("may use the secret {}", secret.binding)));
        if lines.is_empty() {
            lines.push("may reach nothing".to_owned());
        }
        lines.extend(self.deny.iter().map(|rule| format!("may never reach {rule}")));
        lines.extend(self.resolve.iter().map(|(name, address)| format!("finds {name} at {address}")));
        lines
    }

    pub(crate) fn reserving(self, reserved_ports: Vec<u16>) -> Self {
        Self { reserved_ports, ..self }
    }

    /// Whether a rule may open `port` on this host. Only HTTP's and HTTPS's own are open without being named.
    pub(crate) fn may_reach_port(&self, port: u16) -> bool {
        let bindings = self.secrets.iter().map(|secret| secret.binding.to_string());
        let mut rules = self.allow.iter().map(Rule::to_string).chain(bindings);
        !self.reserved_ports.contains(&port)
            && rules.any(|rule| [80, 443].contains(&port) || rule.contains(&port.to_string()))
    }

    /// The same roots and addresses, with nothing allowed and no secret.
    pub(crate) fn closed(&self) -> Self {
        Self { allow: Vec::new(), secrets: Vec::new(), ..self.clone() }
    }

    fn policy(&self) -> Result<Policy> {
        let allowing = self.allow.iter().cloned().try_fold(Policy::default(), Policy::allow);
        let policy = allowing.map_err(|cause| Error::usage(format_args!("--allow: {cause}")))?;
        let policy = self.deny.iter().cloned().fold(policy, Policy::deny);
        let policy = self.secrets.iter().map(|secret| secret.binding.clone()).fold(policy, Policy::bind);
        Ok(self.reserved_ports.iter().copied().fold(policy, Policy::reserve_port))
    }
}

/// Starts to build a proxy, with a colony's limits. It reads no file and no environment variable.
pub(crate) fn builder(settings: &Settings, values: &Values) -> Result<Builder> {
    let builder = settings.upstream_ca.iter().cloned().fold(Proxy::builder(settings.policy()?), Builder::roots);
    let builder = settings.resolve.iter().fold(builder, |builder, (host, address)| builder.pin(host.clone(), *address));
    let builder = values.credentials()?.into_iter().fold(builder, |builder, (name, value)| builder.secret(name, value));
    let mut limits = Limits::default();
    limits.handshake = COLONY_HANDSHAKE;
    Ok(builder.parent(values.parent()?).limits(limits))
}

impl From<skep_secrets::Error> for Error {
    fn from(cause: skep_secrets::Error) -> Self {
        Self::new(if matches!(cause, skep_secrets::Error::Usage(_)) { Fault::Usage } else { Fault::Failed }, cause)
    }
}

/// Says which secret `cause` is about.
pub(crate) fn about_secret(name: &str, cause: skep_secrets::Error) -> Error {
    let Error { fault, message } = cause.into();
    Error::new(fault, format_args!("the secret {name}: {message}"))
}

/// A proxy at its limits holds about 3,100 descriptors, and the usual soft limit is 1,024.
pub(crate) fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // With fewer descriptors, a dial that fails for the lack of one says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
