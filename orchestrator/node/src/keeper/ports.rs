//! Opens the ports on the node's loopback address that lead into a colony.

use std::net::{Ipv4Addr, TcpListener};

use skep_model::port::Port;
use skep_model::{Error, Fix, Result};

/// Listens on the host's port, unless it is one of the `cockpit_ports`. A page that a colony
/// served there could read the session that the browser keeps for that origin.
pub fn listen(port: Port, cockpit_ports: &[u16]) -> Result<TcpListener> {
    let Port { host, guest } = port;
    if cockpit_ports.contains(&host) {
        return Err(Error::usage(format_args!("port {host} is the cockpit's"))
            .with_fix(Fix::PickPort(guest)));
    }
    TcpListener::bind((Ipv4Addr::LOCALHOST, host)).map_err(|cause| {
        Error::usage(format_args!("cannot listen on 127.0.0.1:{host}: {cause}"))
            .with_fix(Fix::PickPort(guest))
    })
}
