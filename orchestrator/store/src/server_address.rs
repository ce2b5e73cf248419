//! Where `skep serve` is: its address, the names that it answers to, and how other commands find
//! it.
//!
//! A server records these in `serve.json`, in the state folder, when it starts. The file stays
//! after it has ended.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_model::server::{LOOPBACK_NAMES, Listed, split_port};
use skep_model::{Context, Error, Fix, Folders, Result};

use crate::access::RemoteSwitch;
use crate::{Colony, Store, StoredSpec, create_private};

/// The version of the format of `serve.json`.
const VERSION: u32 = 1;

/// A server's socket address, and its other names.
#[derive(Serialize, Deserialize)]
pub struct ServerAddress {
    version: u32,
    /// Where it listens.
    pub address: SocketAddr,
    /// The names in the setting `serve.hosts`.
    hosts: Vec<Listed>,
    /// Its origin at a relay, if remote access was on when this was read.
    #[serde(skip)]
    remote_origin: Option<String>,
}

impl ServerAddress {
    /// A server that listens at `address`, and that a proxy or a tunnel shows at `hosts`.
    pub fn new(address: SocketAddr, hosts: Vec<Listed>) -> Self {
        Self {
            version: VERSION,
            address,
            hosts,
            remote_origin: None,
        }
    }

    /// The address of the server that started last, which may have ended since.
    pub fn last(folders: &Folders) -> Option<Self> {
        let json = fs::read(folders.state.join("serve.json")).ok()?;
        let server: Self = serde_json::from_slice(&json).ok()?;
        if server.version != VERSION {
            return None;
        }
        Some(Self {
            remote_origin: RemoteSwitch::of(folders).origin(),
            ..server
        })
    }

    /// Like [`Self::last`], but fails unless something accepts a connection there.
    pub fn running(folders: &Folders) -> Result<Self> {
        if let Some(server) = Self::last(folders)
            && TcpStream::connect_timeout(&server.address, Duration::from_secs(10)).is_ok()
        {
            return Ok(server);
        }
        Err(Error::usage("no server runs; start one with `skep serve`"))
    }

    /// Records this address, which puts its port out of the reach of colonies that start later.
    /// Fails if a colony that is running already may reach that port.
    pub fn announce(&self, folders: &Folders) -> Result<()> {
        let draft = folders.state.join("serve.draft");
        fs::write(&draft, skep_model::text::json(self))
            .and_then(|()| fs::rename(&draft, folders.state.join("serve.json")))
            .cannot("record the server's address")?;

        let port = self.address.port();
        for record in Store::open(folders)?.live()? {
            let spec = StoredSpec::load(&Colony::at(folders, &record.id).spec_file());
            let network = spec.and_then(|spec| spec.network());
            if network.is_ok_and(|network| network.may_reach_port(port)) {
                return Err(Error::usage(format_args!(
                    "colony {} is allowed to reach port {port}",
                    record.id
                ))
                .with_fix(Fix::StopOrListenElsewhere));
            }
        }
        Ok(())
    }

    /// The origin of a request with this `Host` that came in at the address `local`. `None` if that
    /// is not one of the server's names, as when a page has pointed its own name at this machine.
    pub fn origin_of(&self, host: &str, local: IpAddr) -> Option<String> {
        let host = host.to_ascii_lowercase();
        if let Some(listed) = self.hosts.iter().find(|listed| listed.is(&host)) {
            return Some(listed.origin());
        }

        let (name, port) = split_port(&host);
        let local = local.to_canonical();
        let is_loopback_name = local.is_loopback() && LOOPBACK_NAMES.contains(&name);
        let is_local_address = name.trim_matches(['[', ']']).parse() == Ok(local);
        let is_own_port = port.unwrap_or("80") == self.address.port().to_string();
        if (is_loopback_name || is_local_address) && is_own_port {
            Some(format!("http://{host}"))
        } else {
            None
        }
    }

    /// The origin at which a browser on this machine reaches the server. It says `localhost` where
    /// it can, since WebAuthn accepts that name but no IP address.
    pub fn local_origin(&self) -> String {
        let ip = self.address.ip();
        if ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST || ip.is_unspecified() {
            format!("http://localhost:{}", self.address.port())
        } else {
            format!("http://{}", self.address)
        }
    }

    /// The origin at which the server is reached through a relay, if remote access is on.
    pub fn remote_origin(&self) -> Option<&str> {
        self.remote_origin.as_deref()
    }

    /// The origin of the links that skep gives to people: the remote one, or else the first listed
    /// name, if there is one.
    pub fn public_origin(&self) -> String {
        if let Some(origin) = &self.remote_origin {
            return origin.clone();
        }
        match self.hosts.first() {
            Some(listed) => listed.origin(),
            None => self.local_origin(),
        }
    }
}

/// The page on which a person approves, if a server runs.
pub fn approval_link(folders: &Folders, nonce: &str) -> Option<String> {
    let origin = ServerAddress::running(folders).ok()?.public_origin();
    Some(format!("{origin}/#/approve/{nonce}"))
}

/// Takes the lock that allows only one server at a time. It is held until the file is dropped.
pub fn lock(folders: &Folders) -> Result<File> {
    create_private(&folders.state)?;
    let file = File::create(folders.state.join("serve.lock")).cannot("create the server's lock")?;
    if file.try_lock().is_err() {
        return Err(Error::usage(
            "`skep serve` runs already; `skep open` leads to it",
        ));
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bound_address_and_listed_names_have_an_origin() {
        let hosts = ["Skep.Example.com:443", "localhost:9000"]
            .map(|host| host.parse().unwrap())
            .into();
        let server = ServerAddress::new("0.0.0.0:7420".parse().unwrap(), hosts);
        for (host, local, origin) in [
            ("LOCALHOST:7420", "127.0.0.1", Some("http://localhost:7420")),
            ("[::1]:7420", "::1", Some("http://[::1]:7420")),
            (
                "192.0.2.1:7420",
                "::ffff:192.0.2.1",
                Some("http://192.0.2.1:7420"),
            ),
            (
                "skep.example.com",
                "127.0.0.1",
                Some("https://skep.example.com"),
            ),
            ("localhost:9000", "127.0.0.1", Some("http://localhost:9000")),
            ("localhost:7420", "192.0.2.1", None),
            ("192.0.2.2:7420", "192.0.2.1", None),
            ("localhost", "127.0.0.1", None),
            ("localhost.example.com:7420", "127.0.0.1", None),
            ("skep.example.com:7420", "127.0.0.1", None),
        ] {
            assert_eq!(
                server.origin_of(host, local.parse().unwrap()).as_deref(),
                origin,
                "{host}"
            );
        }
    }

    #[test]
    fn a_listed_host_is_a_plain_name_with_at_most_a_port() {
        for text in ["", "https://a.test", "a.test/x", "*.test", "a:b"] {
            assert!(text.parse::<Listed>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_link_says_localhost_only_where_that_name_leads_to_the_server() {
        let origin = |at: &str| ServerAddress::new(at.parse().unwrap(), Vec::new()).local_origin();
        assert_eq!(
            ["127.0.0.1:1", "[::1]:1", "0.0.0.0:1"].map(origin),
            ["http://localhost:1"; 3]
        );
        assert_eq!(origin("127.0.0.2:1"), "http://127.0.0.2:1");
    }
}
