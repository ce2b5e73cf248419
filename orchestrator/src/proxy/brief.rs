//! What the keeper gives the proxy process to start with.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::colony::Terminal;
use crate::link;
use crate::settings::Settings;

/// It holds no secret.
#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
    pub(crate) settings: Settings,
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Vec<(String, OsString)>,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) hostile_guest: bool,
    pub(crate) agent: Option<Agent>,
    /// The only user whose calls are taken.
    pub(crate) user: u32,
}

/// Where in the guest a share goes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) share: String,
    pub(crate) path: String,
    pub(crate) writable: bool,
}

/// They follow the brief.
pub(crate) struct Descriptors {
    /// The listener on which the guest's init asks for its boot message.
    pub(crate) boot: OwnedFd,
    /// The listener for the guest's connections.
    pub(crate) egress: OwnedFd,
    pub(crate) connector: OwnedFd,
    pub(crate) output_log: OwnedFd,
    /// The streams of the CLI that started the colony.
    pub(crate) attachment: OwnedFd,
    /// The listener for later commands.
    pub(crate) calls: OwnedFd,
    /// Brings the secrets' values, and new ones later.
    pub(crate) supply: OwnedFd,
    pub(crate) gateway: OwnedFd,
    /// One for each port of the brief's settings.
    pub(crate) ports: Vec<TcpListener>,
}

impl Brief {
    pub(crate) fn send(&self, socket: &UnixStream, descriptors: Descriptors) -> io::Result<()> {
        let Descriptors { boot, egress, connector, output_log, attachment, calls, supply, gateway, ports } =
            descriptors;
        link::send(socket, self)?;
        link::send_descriptors(socket, [boot, egress, connector, output_log, attachment, calls, supply, gateway])?;
        ports.into_iter().try_for_each(|port| link::send_descriptors(socket, [port.into()]))
    }

    pub(super) fn receive(socket: &UnixStream) -> io::Result<(Self, Descriptors)> {
        let brief: Self = link::receive(socket)?;
        let [boot, egress, connector, output_log, attachment, calls, supply, gateway] =
            link::receive_descriptors(socket)?;
        let port = |_| link::receive_descriptors(socket).map(|[listener]| listener.into());
        let ports = brief.settings.ports.iter().map(port).collect::<io::Result<_>>()?;
        Ok((brief, Descriptors { boot, egress, connector, output_log, attachment, calls, supply, gateway, ports }))
    }
}
