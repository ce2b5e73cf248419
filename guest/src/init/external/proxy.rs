//! An external guest's way to the host's proxy: a port on loopback, whose connections go to the host
//! as they are.

use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{fs, thread};

use rustix::net::{Shutdown, SocketFlags};

use crate::EGRESS_PORT;
use crate::init::{Context, vsock};

pub(super) fn listen() -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("listen on the platform's loopback")
}

/// The variables that send programs to `listener`. Some read only one spelling of each.
pub(super) fn variables(listener: &TcpListener) -> io::Result<Vec<(&'static str, String)>> {
    let url = format!("http://{}", listener.local_addr()?);
    let mut variables = Vec::new();
    for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
        variables.push((name, url.clone()));
    }
    for name in ["NO_PROXY", "no_proxy"] {
        variables.push((name, "localhost,127.0.0.1,::1".to_owned()));
    }
    variables.push(("NODE_USE_ENV_PROXY", "1".to_owned()));
    Ok(variables)
}

pub(super) fn serve(listener: TcpListener) {
    for client in listener.incoming().flatten() {
        // An error costs one connection, and its client sees that.
        let _ = thread::Builder::new().spawn(move || relay(&client));
    }
}

fn relay(client: &TcpStream) -> io::Result<()> {
    if !is_from_own_user(client)? {
        return Ok(());
    }
    client.set_nodelay(true)?;
    let host = UnixStream::from(vsock::dial(EGRESS_PORT, SocketFlags::empty())?);
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pass_on(&host, client))?;
        pass_on(client, &host);
        Ok(())
    })
}

fn pass_on(mut from: impl Read, mut to: impl io::Write + AsFd) {
    let _ = io::copy(&mut from, &mut to);
    let _ = rustix::net::shutdown(to, Shutdown::Write);
}

/// Other users may share this loopback, and have no claim to what the colony may reach. Root's
/// commands may change their user, as apt does.
fn is_from_own_user(client: &TcpStream) -> io::Result<bool> {
    let own = rustix::process::geteuid();
    if own.is_root() {
        return Ok(true);
    }
    let own = own.as_raw().to_string();
    // An address ends so in these tables, also where it is mapped to IPv6.
    let end_of = |port: u16| format!("0100007F:{port:04X}");
    let from = end_of(client.peer_addr()?.port());
    let to = end_of(client.local_addr()?.port());

    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        for line in fs::read_to_string(table).unwrap_or_default().lines() {
            let columns = Vec::from_iter(line.split_whitespace());
            if let [_, local, remote, _, _, _, _, user, ..] = columns[..]
                && local.ends_with(&from)
                && remote.ends_with(&to)
                && user == own
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
