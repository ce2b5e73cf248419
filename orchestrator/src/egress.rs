//! What may leave a colony: the flags, the settings that they make, and the proxy that is built from those.
//!
//! [`Settings`] hold no secret and may be written down. [`Values`] hold the secrets, and only ever cross a socket.

mod supply;
mod values;

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use skep_proxy::{Binding, Builder, Host, Limits, Policy, Proxy, Roots, Rule};
use skep_secrets::Source;

pub(crate) use self::supply::Supply;
pub(crate) use self::values::Values;
use crate::error::{Error, Fault, Result};

/// The largest `--upstream-ca` file: a few times a whole system bundle.
const MAX_CA_FILE: u64 = 1 << 20;
/// How long a command's value is used unless `ttl=` says otherwise: the shortest life of an AWS session.
const DEFAULT_TTL: Duration = Duration::from_secs(15 * 60);
/// A colony's time for a TLS handshake. A client loads its roots in the middle of one, and a busy guest is slow at that.
const COLONY_HANDSHAKE: Duration = Duration::from_secs(5 * 60);

// The values are plain strings because clap repeats one that it rejects, and a mistaken --secret may be the secret.
#[derive(Default, clap::Args)]
#[group(id = "egress")]
pub(crate) struct Flags {
    /// Allow an origin: example.com, '*.example.com', @npm, 'GET example.com/path', http://HOST or tcp://HOST:PORT
    ///
    /// The form is [METHODS ][SCHEME://]HOST[:PORT][/PATH]. '*' is all public HTTPS. A private address is reached only
    /// by a rule with a scheme or a port. The presets are @npm, @pypi, @crates, @go, @debian and @github-read.
    #[arg(long, value_name = "ORIGIN")]
    pub(crate) allow: Vec<String>,
    /// Deny an origin, method or path, whatever allows it; the same form as --allow
    #[arg(long, value_name = "ORIGIN")]
    pub(crate) deny: Vec<String>,
    /// Put a placeholder in the variable NAME, and swap it for the real value in requests to HOST
    ///
    /// The value comes from `skep secret`, else from the variable NAME. More hosts, then options, follow after commas:
    /// header=NAME, query=NAME or sign=aws; user=NAME; method=METHOD; path=/PREFIX; ttl=15m; and last of all
    /// from=store[:NAME], from=env[:VARIABLE], from=systemd[:CREDENTIAL] or from=command:LINE.
    #[arg(long, value_name = "NAME@HOST")]
    pub(crate) secret: Vec<String>,
    /// Trust the certificates in a PEM file for upstreams, beside the system's
    #[arg(long, value_name = "FILE")]
    pub(crate) upstream_ca: Vec<String>,
    /// Dial ADDRESS for NAME, without DNS or a parent proxy; this allows nothing by itself
    #[arg(long, value_name = "NAME=ADDRESS")]
    pub(crate) resolve: Vec<String>,
}

impl Flags {
    pub(crate) fn settings(self) -> Result<Settings> {
        fn each<T: FromStr<Err: std::fmt::Display>>(flag: &str, values: &[String]) -> Result<Vec<T>> {
            values
                .iter()
                .map(|text| text.parse().map_err(|cause| Error::usage(format_args!("{flag}: {cause}"))))
                .collect()
        }
        let settings = Settings {
            allow: each("--allow", &self.allow)?,
            deny: each("--deny", &self.deny)?,
            secrets: each("--secret", &self.secret)?,
            upstream_ca: self.upstream_ca.iter().map(|path| read_roots(path.as_ref())).collect::<Result<_>>()?,
            resolve: self.resolve.iter().map(|text| parse_pin(text)).collect::<Result<_>>()?,
            reserved_ports: Vec::new(),
        };
        settings.policy()?;
        Ok(settings)
    }
}

fn read_roots(path: &Path) -> Result<Roots> {
    let wrong = |cause: &dyn std::fmt::Display| Error::usage(format_args!("--upstream-ca {}: {cause}", path.display()));
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_CA_FILE + 1).read_to_end(&mut pem))
        .map_err(|cause| wrong(&cause))?;
    if pem.len() as u64 > MAX_CA_FILE {
        return Err(wrong(&"it is larger than 1 MiB"));
    }
    String::from_utf8_lossy(&pem).parse().map_err(|cause| wrong(&cause))
}

fn parse_pin(text: &str) -> Result<(Host, IpAddr)> {
    let pin = text.split_once('=').and_then(|(name, address)| {
        Some((name.parse().ok().filter(|host: &Host| host.name().is_some())?, address.parse::<Host>().ok()?.address()?))
    });
    pin.ok_or_else(|| Error::usage(format_args!("--resolve {text:?}: expected NAME=ADDRESS, as in api.test=127.0.0.1")))
}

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

/// One `--secret`: the proxy's binding, and where the keeper finds the value. It serialises as the flag's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct SecretSetting {
    text: String,
    binding: Binding,
    source: Source,
    /// How long a value is used before it is fetched again.
    ttl: Option<Duration>,
}

impl FromStr for SecretSetting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A command may hold commas, so `from=` takes all the rest.
        let (options, source) = match text.split_once(",from=") {
            Some((options, source)) => (options, source.parse().map_err(Error::usage)?),
            None => (text, Source::default()),
        };
        let (ttls, rest): (Vec<_>, Vec<_>) = options.split(',').partition(|option| option.starts_with("ttl="));
        let ttl = ttls.last().map(|option| parse_ttl(&option["ttl=".len()..])).transpose()?;
        let ttl = ttl.or(matches!(source, Source::Command(_)).then_some(DEFAULT_TTL));
        Ok(Self { text: text.to_owned(), binding: rest.join(",").parse().map_err(Error::usage)?, source, ttl })
    }
}

fn parse_ttl(text: &str) -> Result<Duration> {
    let seconds = [("s", 1), ("m", 60), ("h", 3600)]
        .into_iter()
        .find_map(|(unit, seconds)| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds));
    seconds
        .filter(|&seconds| seconds > 0)
        .map(Duration::from_secs)
        .ok_or_else(|| Error::usage("ttl= takes a time such as 90s, 15m or 1h"))
}

impl TryFrom<String> for SecretSetting {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<SecretSetting> for String {
    fn from(setting: SecretSetting) -> Self {
        setting.text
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

/// A proxy at its limits holds about 3,100 descriptors, and the usual soft limit is 1,024.
pub(crate) fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // With fewer descriptors, a dial that fails for the lack of one says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
