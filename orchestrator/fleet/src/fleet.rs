//! What a hub keeps about its fleet, in `fleet/` of its state folder.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, Result, text};
use skep_secrets::Sealed;
use skep_store::{create_private, vault};

use crate::authority::Authority;
use crate::membership::Invitation;
use crate::nomad::Nomad;
use crate::nomad::agent::{NomadAgent, Ports};
use crate::wire;

/// The version of each file here.
const VERSION: u32 = 1;
const RECORD: &str = "fleet.json";
pub(crate) const CA: &str = "ca.pem";
pub(crate) const IDENTITY: &str = "identity.pem";
/// What the vault is told that it seals.
const PURPOSE: &str = "the fleet's keys";

/// The content of `fleet.json`.
#[derive(Serialize, Deserialize)]
struct Record {
    address: SocketAddr,
    keys: Sealed,
}

#[derive(Serialize, Deserialize)]
struct Keys {
    authority: String,
    /// Nomad's management token.
    token: String,
}

/// A fleet, as its hub sees it.
pub struct Fleet {
    pub(crate) folders: Folders,
    record: Record,
}

impl Fleet {
    /// The port on which keepers reach a hub, unless its operator picks another.
    pub const PORT: u16 = 7430;

    /// Makes this install the hub of a fleet, and writes the config of its Nomad server. If it is
    /// one already, its keys and its members stay.
    pub fn init(
        folders: &Folders,
        ip: Option<IpAddr>,
        port: Option<u16>,
    ) -> Result<(Self, NomadAgent)> {
        let nomad = NomadAgent::find_program()?;
        let folder = Self::folder_in(folders);
        create_private(&folder)?;
        let turn = File::open(&folder).cannot("lock the fleet")?;
        turn.lock().cannot("lock the fleet")?;

        let fleet = match Self::find(folders)? {
            Some(fleet) => fleet.unless_moved(ip, port)?,
            None => Self::create(folders, ip, port.unwrap_or(Self::PORT))?,
        };
        let agent = NomadAgent::write_server(&nomad, &folder, fleet.address())?;
        Ok((fleet, agent))
    }

    fn unless_moved(self, ip: Option<IpAddr>, port: Option<u16>) -> Result<Self> {
        let address = self.address();
        if ip.is_some_and(|ip| ip != address.ip())
            || port.is_some_and(|port| port != address.port())
        {
            return Err(Error::usage(format_args!(
                "this is the hub of a fleet at {address} already; to move it, stop its colonies and its Nomad server, \
                 remove {}, and invite each member again",
                self.folder().display()
            )));
        }
        Ok(self)
    }

    fn create(folders: &Folders, ip: Option<IpAddr>, port: u16) -> Result<Self> {
        let Some(ip) = ip.filter(|ip| !ip.is_unspecified()) else {
            return Err(Error::usage(
                "say at which of this machine's IP addresses its members reach it: skep fleet init --address IP",
            ));
        };
        let address = SocketAddr::new(ip, port);
        Ports::after(port)?;
        std::net::TcpListener::bind(address).map_err(|cause| {
            Error::usage(format_args!(
                "cannot listen on {address}: {cause}; give an address of this machine, and a free --port"
            ))
        })?;

        let folder = Self::folder_in(folders);
        let authority = Authority::new()?;
        write(&folder.join(CA), &authority.certificate()?)?;
        write(&folder.join(IDENTITY), &authority.issue_for_hub()?.pem())?;
        let keys = Keys {
            authority: authority.key(),
            token: as_uuid(&text::random_word()?),
        };
        let keys = vault::of(folders).seal(PURPOSE, text::json(&keys).as_bytes())?;

        // This file comes last, as it says that the others are whole.
        let record = Record { address, keys };
        save(&folder.join(RECORD), &record)?;
        Ok(Self {
            folders: folders.clone(),
            record,
        })
    }

    /// `None` unless this install is a hub.
    pub fn find(folders: &Folders) -> Result<Option<Self>> {
        let record = load(&Self::folder_in(folders).join(RECORD))?;
        Ok(record.map(|record| Self {
            folders: folders.clone(),
            record,
        }))
    }

    /// Like [`Self::find`], but fails if there is none.
    pub fn open(folders: &Folders) -> Result<Self> {
        Self::find(folders)?.ok_or_else(|| {
            Error::usage("this install is not the hub of a fleet; `skep fleet init` makes it one")
        })
    }

    pub(crate) fn folder_in(folders: &Folders) -> PathBuf {
        folders.state.join("fleet")
    }

    pub(crate) fn folder(&self) -> PathBuf {
        Self::folder_in(&self.folders)
    }

    /// Where keepers reach the hub.
    pub fn address(&self) -> SocketAddr {
        self.record.address
    }

    fn keys(&self) -> Result<Keys> {
        let json = vault::at(&self.folders.state).open(PURPOSE, &self.record.keys)?;
        serde_json::from_slice(&json).cannot("read the fleet's keys")
    }

    pub(crate) fn acceptor(&self) -> Result<tokio_rustls::TlsAcceptor> {
        wire::acceptor(
            &read(&self.folder().join(CA))?,
            &read(&self.folder().join(IDENTITY))?,
        )
    }

    pub(crate) fn nomad(&self) -> Result<Nomad> {
        let client = skep_http::Client::private(
            &read(&self.folder().join(CA))?,
            &read(&self.folder().join(IDENTITY))?,
        );
        let port = Ports::after(self.address().port())?.api;
        Ok(Nomad::new(
            client.map_err(Error::failed)?,
            port,
            self.keys()?.token,
        ))
    }

    /// Makes a new member's key, and returns the one line that `skep fleet join` takes.
    pub fn invite(&self, name: &str) -> Result<String> {
        let file = self.member_file(name);
        if file.exists() {
            return Err(Error::usage(format_args!(
                "{name} has been invited already; to give it a new key, `skep fleet remove {name}` first"
            )));
        }
        // No member may reach a Nomad server whose first token is still to be had.
        self.nomad()?.nodes()?;

        let identity = Authority::from_key(&self.keys()?.authority)?.issue_for_member(name)?;
        let invitation = Invitation {
            name: name.to_owned(),
            hub: self.address(),
            hub_version: crate::protocol::VERSION.to_owned(),
            ca: String::from_utf8_lossy(&read(&self.folder().join(CA))?).into_owned(),
            identity: identity.pem(),
        };
        create_private(&self.folder().join("members"))?;
        write(&file, &identity.certificate)?;
        Ok(invitation.to_line())
    }

    /// A member's certificate. Without that file, it is no member.
    pub(crate) fn member_file(&self, name: &str) -> PathBuf {
        self.folder().join("members").join(format!("{name}.pem"))
    }

    /// A file that says why the member last turned a colony down, until it next runs one.
    pub(crate) fn trouble_file(&self, name: &str) -> PathBuf {
        self.member_file(name).with_extension("trouble")
    }

    /// The names of all who were invited, sorted.
    pub(crate) fn member_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder().join("members"))
            .into_iter()
            .flatten();
        let mut names: Vec<_> = entries
            .flatten()
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".pem")?.to_owned()))
            .collect();
        names.sort();
        names
    }

    /// The member who was given this very certificate.
    pub(crate) fn member_with(&self, certificate: &CertificateDer) -> Option<String> {
        self.member_names().into_iter().find(|name| {
            let pem = fs::read(self.member_file(name)).unwrap_or_default();
            wire::certificate(&pem).is_ok_and(|own| own == *certificate)
        })
    }
}

/// Nomad takes a token only in this form.
fn as_uuid(hex: &str) -> String {
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).cannot(format_args!("read {}", path.display()))
}

/// Replaces a private file in one step.
pub(crate) fn write(path: &Path, content: &str) -> Result<()> {
    skep_secrets::replace_file(path, content.as_bytes())
        .cannot(format_args!("write {}", path.display()))
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Writes a record as JSON, with its format's version.
pub(crate) fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    let version = VERSION;
    write(path, &text::json(&Versioned { version, content }))
}

/// Reads what [`save`] wrote. `None` if there is no such file.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let reading = format!("read {}", path.display());
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.cannot(&reading)?,
    };
    let file: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).cannot(&reading)?;
    if file.version > VERSION {
        return Err(Error::usage(format_args!(
            "{} is from a newer skep; upgrade this one",
            path.display()
        )));
    }
    serde_json::from_value(file.content).cannot(&reading)
}
