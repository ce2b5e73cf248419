//! What the keeper gives the broker to start with.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};
use skep_model::Spec;
use skep_model::network::Amendments;
use skep_vmm::Layer;

use crate::link;

/// The first message from the keeper. The listener on which the guest asks for its boot message
/// follows, once there is a VM.
#[derive(Serialize, Deserialize)]
pub(crate) struct Opening {
    pub jail_without: Vec<Layer>,
    pub purpose: Purpose,
}

/// What a broker is started for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Colony,
    /// It gives the guest its CA at once, and tells the keeper when it has.
    Spare,
}

/// The message that gives the broker its colony. It holds none of skep's secrets, which come on a
/// socket of their own.
#[derive(Serialize, Deserialize)]
pub(crate) struct BrokerSpec {
    /// What the colony runs. Each of its allowed programs has been sought on the image's `PATH`.
    pub colony: Spec,
    /// The network rules that were added between its launch and this run.
    pub amendments: Amendments,
    /// The variables of each command, but for the secrets' placeholders, which the proxy adds.
    pub environment: Vec<(String, OsString)>,
    /// Whether model calls go on to another machine.
    pub relays_models: bool,
    /// In the order in which the guest mounts them.
    pub mounts: Vec<Mount>,
    /// The only user whose calls are taken.
    pub user: u32,
}

/// Where in the guest a share goes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mount {
    /// The share's name.
    pub share: String,
    /// The mount point in the guest.
    pub path: String,
    /// Whether it is mounted for writing.
    pub writable: bool,
}

/// The descriptors that the keeper sends after the spec. The confined process could not open them
/// itself.
pub(crate) struct Descriptors {
    /// For the broker's standard error, which in a spare leads nowhere.
    pub keeper_log: OwnedFd,
    /// The listener for the guest's connections.
    pub egress: OwnedFd,
    /// Opens connections to the guest.
    pub connector: OwnedFd,
    /// The colony's output log, open for appending.
    pub output_log: OwnedFd,
    /// The streams of the CLI that started the colony.
    pub attachment: OwnedFd,
    /// The listener for later commands.
    pub calls: OwnedFd,
    /// Brings the secrets' values, and new ones later.
    pub supply: OwnedFd,
    /// The gateway's socket to the keeper, for the providers' keys and the budgets, or else for
    /// the calls that are relayed.
    pub gateway: OwnedFd,
    /// Where it asks the keeper for a [resolver](super::resolver).
    pub lookups: OwnedFd,
    /// One for each port of the spec.
    pub ports: Vec<TcpListener>,
}

impl BrokerSpec {
    /// In the keeper: sends the spec, and then the descriptors.
    pub(crate) fn send(&self, socket: &UnixStream, descriptors: Descriptors) -> io::Result<()> {
        let Descriptors {
            keeper_log,
            egress,
            connector,
            output_log,
            attachment,
            calls,
            supply,
            gateway,
            lookups,
            ports,
        } = descriptors;
        link::send(socket, self)?;
        link::send_descriptors(
            socket,
            [
                keeper_log, egress, connector, output_log, attachment, calls, supply, gateway,
                lookups,
            ],
        )?;
        for port in ports {
            link::send_descriptors(socket, [port.into()])?;
        }
        Ok(())
    }

    /// In the broker: takes what [`send`](Self::send) sent, in the same order.
    pub(super) fn receive(socket: &UnixStream) -> io::Result<(Self, Descriptors)> {
        let spec: Self = link::receive(socket)?;
        let [
            keeper_log,
            egress,
            connector,
            output_log,
            attachment,
            calls,
            supply,
            gateway,
            lookups,
        ] = link::receive_descriptors(socket)?;
        let mut ports = Vec::new();
        for _ in &spec.colony.ports {
            let [listener] = link::receive_descriptors(socket)?;
            ports.push(listener.into());
        }

        let descriptors = Descriptors {
            keeper_log,
            egress,
            connector,
            output_log,
            attachment,
            calls,
            supply,
            gateway,
            lookups,
            ports,
        };
        Ok((spec, descriptors))
    }
}
