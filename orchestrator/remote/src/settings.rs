//! What `skep remote enable` was told and found out, and the checks on the names in it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_model::Error;

use crate::acme::Account;
use crate::files::Stored;
use crate::ssh_keys::PublicKey;

/// DNS's limits on a name, and on each part between its dots.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) host: HostName,
    pub(crate) relay: Relay,
    pub(crate) account: Account,
}

impl Settings {
    /// The error for a switch that is on while there are no settings.
    pub(crate) fn lost() -> Error {
        Error::failed("remote access is on, but its settings are gone; run `skep remote reset`")
    }
}

impl Stored for Settings {
    const FILE: &str = "settings.json";
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Relay {
    pub(crate) destination: Destination,
    pub(crate) ssh_port: u16,
    /// The port on the relay's loopback that leads to this install.
    pub(crate) tunnel_port: u16,
    pub(crate) key: PublicKey,
}

/// The public DNS name of an install, in lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostName(String);

impl HostName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn url(&self) -> String {
        format!("https://{self}")
    }
}

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if name.parse::<IpAddr>().is_ok() {
            return Err(
                "a passkey does not work at an address; give a DNS name, such as skep.example.com",
            );
        }
        if !name.contains('.') || !is_dns_name(&name) {
            return Err("give a public DNS name with no scheme or port, such as skep.example.com");
        }
        Ok(Self(name))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The `USER@HOST` as which ssh signs in to the relay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub(crate) user: String,
    pub(crate) host: String,
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (user, host) = text.split_once('@').unwrap_or_default();
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_host = is_dns_name(&host) || host.parse::<IpAddr>().is_ok();
        if !is_word(user, "._-") || !is_host {
            return Err(
                "write USER@HOST, such as tunnel@relay.example.com; a port goes in --ssh-port",
            );
        }
        Ok(Self {
            user: user.to_owned(),
            host,
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.user, self.host)
    }
}

pub(crate) fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| label.len() <= MAX_LABEL && is_word(label, "-");
    name.len() <= MAX_NAME && name.split('.').all(is_label)
}

/// Whether `text` has only letters, digits and `marks`, and cannot be taken for an option.
fn is_word(text: &str, marks: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_is_kept_as_a_browser_writes_it() {
        let name: HostName = "Skep.Example.com.".parse().unwrap();
        assert_eq!(name.url(), "https://skep.example.com");
    }

    #[test]
    fn a_host_name_is_a_plain_public_name() {
        let long_label = format!("{}.test", "a".repeat(MAX_LABEL + 1));
        let long_name = "a.".repeat(MAX_NAME / 2) + "test";
        let others = [
            "",
            "localhost",
            "192.0.2.1",
            "a.test:443",
            "*.a.test",
            "a..test",
        ];
        for text in others.into_iter().chain([&*long_label, &*long_name]) {
            assert!(text.parse::<HostName>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_destination_holds_nothing_that_ssh_would_interpret() {
        for text in [
            "relay",
            "-v@relay",
            "a@-v",
            "a b@relay",
            "a@relay:22",
            "%u@relay",
        ] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_relay_may_go_by_its_address() {
        let destination: Destination = "tunnel@[2001:db8::1]".parse().unwrap();
        assert_eq!(destination.host, "2001:db8::1");
    }
}
