//! Where `skep serve` is: its address, the names that it answers to, and how other commands find it.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::colony::{Colony, Spec, Store};
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::folders::{Folders, create_private};

const VERSION: u32 = 1;
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Site {
    version: u32,
    pub(crate) address: SocketAddr,
    hosts: Vec<Listed>,
}

/// A `NAME[:PORT]` at which a proxy or a tunnel shows the server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listed(String);

impl FromStr for Listed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (name, port) = split(&lower);
        let plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        match plain && port.is_none_or(|port| port.parse::<u16>().is_ok()) {
            true => Ok(Self(lower.trim_end_matches(":443").to_owned())),
            false => Err(format!("{text:?} is not a host; write one such as skep.example.com or localhost:9000")),
        }
    }
}

impl Listed {
    /// A session's cookie crosses no network in the clear.
    fn origin(&self) -> String {
        format!("{}://{}", if LOOPBACK_NAMES.contains(&split(&self.0).0) { "http" } else { "https" }, self.0)
    }
}

impl Site {
    pub(crate) fn configured(folders: &Folders) -> Result<Self> {
        let config = Config::general(folders)?;
        Ok(Self { version: VERSION, address: config.one("serve.listen")?, hosts: config.list("serve.hosts")? })
    }

    /// The site of the server that started last.
    pub(crate) fn last(folders: &Folders) -> Option<Self> {
        let site: Self = serde_json::from_slice(&fs::read(folders.state.join("serve.json")).ok()?).ok()?;
        (site.version == VERSION).then_some(site)
    }

    pub(crate) fn running(folders: &Folders) -> Result<Self> {
        let answers = |site: &Self| TcpStream::connect_timeout(&site.address, Duration::from_secs(10)).is_ok();
        Self::last(folders).filter(answers).ok_or_else(|| Error::usage("no server runs; start one with `skep serve`"))
    }

    /// Puts the port out of the reach of later colonies, and fails if an earlier one that still runs may reach it.
    pub(crate) fn announce(&self, folders: &Folders) -> Result<()> {
        let (draft, port) = (folders.state.join("serve.draft"), self.address.port());
        fs::write(&draft, crate::text::json(self))
            .and_then(|()| fs::rename(&draft, folders.state.join("serve.json")))
            .cannot("record the server's address")?;
        for record in Store::open(folders)?.live()? {
            let spec = Spec::load(&Colony::at(folders, &record.id).spec_file());
            if spec.is_ok_and(|spec| spec.settings.egress.may_reach_port(port)) {
                return Err(Error::usage(format_args!(
                    "colony {} is allowed to reach port {port}; stop it, or pick another with --listen",
                    record.id
                )));
            }
        }
        Ok(())
    }

    /// The origin of a request with this `Host` that came in at the address `local`. `None` if that is no name of the
    /// server's, as when a page has pointed its own name at this machine.
    pub(crate) fn origin_of(&self, host: &str, local: IpAddr) -> Option<String> {
        let host = host.to_ascii_lowercase();
        if let Some(listed) = self.hosts.iter().find(|listed| listed.0 == host.trim_end_matches(":443")) {
            return Some(listed.origin());
        }
        let ((name, port), local) = (split(&host), local.to_canonical());
        let is_own =
            local.is_loopback() && LOOPBACK_NAMES.contains(&name) || name.trim_matches(['[', ']']).parse() == Ok(local);
        (is_own && port.unwrap_or("80") == self.address.port().to_string()).then(|| format!("http://{host}"))
    }

    /// WebAuthn takes `localhost`, but no address.
    pub(crate) fn local_origin(&self) -> String {
        let ip = self.address.ip();
        match ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST || ip.is_unspecified() {
            true => format!("http://localhost:{}", self.address.port()),
            false => format!("http://{}", self.address),
        }
    }

    /// Where the links lead that skep gives to people.
    pub(crate) fn public_origin(&self) -> String {
        self.hosts.first().map_or_else(|| self.local_origin(), Listed::origin)
    }
}

/// The ports that no colony may reach: the one in the config, and the one that the server had last.
pub(crate) fn ports(folders: &Folders, configured: SocketAddr) -> Vec<u16> {
    [configured].into_iter().chain(Site::last(folders).map(|site| site.address)).map(|at| at.port()).collect()
}

/// The page on which a person approves, if a server runs.
pub(crate) fn approval_link(folders: &Folders, nonce: &str) -> Option<String> {
    Some(format!("{}/#/approve/{nonce}", Site::running(folders).ok()?.public_origin()))
}

/// Held for as long as the server runs.
pub(crate) fn lock(folders: &Folders) -> Result<File> {
    create_private(&folders.state)?;
    let file = File::create(folders.state.join("serve.lock")).cannot("create the server's lock")?;
    file.try_lock().map(|()| file).map_err(|_| Error::usage("`skep serve` runs already; `skep open` leads to it"))
}

fn split(host: &str) -> (&str, Option<&str>) {
    host.rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or((host, None), |(name, port)| (name, Some(port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bound_address_and_listed_names_have_an_origin() {
        let hosts = ["Skep.Example.com:443", "localhost:9000"].map(|host| host.parse().unwrap()).into();
        let site = Site { version: VERSION, address: "0.0.0.0:7420".parse().unwrap(), hosts };
        for (host, local, origin) in [
            ("LOCALHOST:7420", "127.0.0.1", Some("http://localhost:7420")),
            ("[::1]:7420", "::1", Some("http://[::1]:7420")),
            ("192.0.2.1:7420", "::ffff:192.0.2.1", Some("http://192.0.2.1:7420")),
            ("skep.example.com", "127.0.0.1", Some("https://skep.example.com")),
            ("localhost:9000", "127.0.0.1", Some("http://localhost:9000")),
            ("localhost:7420", "192.0.2.1", None),
            ("192.0.2.2:7420", "192.0.2.1", None),
            ("localhost", "127.0.0.1", None),
            ("localhost.example.com:7420", "127.0.0.1", None),
            ("skep.example.com:7420", "127.0.0.1", None),
        ] {
            assert_eq!(site.origin_of(host, local.parse().unwrap()).as_deref(), origin, "{host}");
        }
        assert!(["", "https://a.test", "a.test/x", "*.test", "a:b"].iter().all(|text| text.parse::<Listed>().is_err()));
    }

    #[test]
    fn a_link_says_localhost_only_where_that_name_leads_to_the_server() {
        let origin =
            |at: &str| Site { version: VERSION, address: at.parse().unwrap(), hosts: Vec::new() }.local_origin();
        assert_eq!(["127.0.0.1:1", "[::1]:1", "0.0.0.0:1"].map(origin), ["http://localhost:1"; 3]);
        assert_eq!(origin("127.0.0.2:1"), "http://127.0.0.2:1");
    }
}
