//! What a member keeps about its fleet, in `member/` of its state folder.

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, Place, Result, text};
use skep_store::create_private;

use crate::fleet::{CA, IDENTITY, load, read, save, write};
use crate::nomad::agent::NomadAgent;
use crate::{protocol, wire};

const RECORD: &str = "member.json";
/// How an invitation begins.
const INVITATION: &str = "skep-invitation-1:";
/// An invitation has about 2 KiB.
const MAX_INVITATION: u64 = 64 << 10;

/// All that a machine needs to become a member. It holds that member's key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) name: String,
    pub(crate) hub: SocketAddr,
    pub(crate) hub_version: String,
    pub(crate) ca: String,
    pub(crate) identity: String,
}

impl Invitation {
    pub(crate) fn to_line(&self) -> String {
        format!("{INVITATION}{}", URL_SAFE_NO_PAD.encode(text::json(self)))
    }

    /// A mail or a terminal may have folded the line.
    fn read(from: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        from.take(MAX_INVITATION)
            .read_to_end(&mut bytes)
            .cannot("read the invitation")?;
        let line: String = skep_text::decode_lossy(&bytes).split_whitespace().collect();
        let parse = || {
            let json = URL_SAFE_NO_PAD
                .decode(line.strip_prefix(INVITATION)?)
                .ok()?;
            serde_json::from_slice(&json).ok()
        };
        parse().ok_or_else(|| {
            Error::usage(
                "that is not a whole invitation; `skep fleet invite NAME` on the hub prints one",
            )
        })
    }
}

/// This machine's place in a fleet.
#[derive(Serialize, Deserialize)]
pub struct Membership {
    /// What the hub calls it.
    pub name: String,
    /// Where its keepers reach the hub.
    pub hub: SocketAddr,
    /// Its own folders, since Nomad starts a keeper with none of the user's variables.
    pub(crate) folders: Folders,
}

impl Membership {
    /// Makes this install the member that `invitation` is for, and writes the config of its Nomad
    /// client.
    pub fn join(folders: &Folders, invitation: impl Read) -> Result<(Self, NomadAgent)> {
        let nomad = NomadAgent::find_program()?;
        let invitation = Invitation::read(invitation)?;
        if invitation.hub_version != protocol::VERSION {
            return Err(Error::usage(format_args!(
                "the hub runs skep {}, and this is {}; install the same on both",
                invitation.hub_version,
                protocol::VERSION
            )));
        }
        wire::connector(invitation.ca.as_bytes(), invitation.identity.as_bytes())?;
        let membership = Self {
            name: Place::member_name(&invitation.name).map_err(Error::usage)?,
            hub: invitation.hub,
            folders: folders.clone(),
        };

        let folder = membership.folder();
        if let Some(old) = Self::find(folders)?
            && read(&folder.join(CA))? != invitation.ca.as_bytes()
        {
            return Err(Error::usage(format_args!(
                "this is the member {} of another fleet; to leave that, stop its Nomad client and remove {}",
                old.name,
                folder.display()
            )));
        }
        create_private(&folder)?;
        write(&folder.join(CA), &invitation.ca)?;
        write(&folder.join(IDENTITY), &invitation.identity)?;
        save(&folder.join(RECORD), &membership)?;
        let agent = NomadAgent::write_client(&nomad, &membership)?;
        Ok((membership, agent))
    }

    /// Writes the config of the Nomad client again, as after skep or Nomad has moved.
    pub fn refresh(&self) -> Result<NomadAgent> {
        NomadAgent::write_client(&NomadAgent::find_program()?, self)
    }

    /// `None` unless this install is a member.
    pub fn find(folders: &Folders) -> Result<Option<Self>> {
        load(&folders.state.join("member").join(RECORD))
    }

    /// The membership that is kept in `folder`.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        load(&folder.join(RECORD))?.ok_or_else(|| {
            Error::usage("this machine is no longer a member; `skep fleet join` makes it one")
        })
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.folders.state.join("member")
    }

    pub(crate) fn connector(&self) -> Result<tokio_rustls::TlsConnector> {
        wire::connector(
            &read(&self.folder().join(CA))?,
            &read(&self.folder().join(IDENTITY))?,
        )
    }
}
