//! Carries connections from the host's loopback to servers in the guest. No byte of theirs is parsed.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::session::Shell;
use super::{Report, Reporter};
use crate::colony::Status;

/// For each port. A connection takes two threads here and two in the guest, and a browser opens six to a server.
const MAX_CONNECTIONS: usize = 256;

pub(super) fn forward(listener: TcpListener, guest_port: u16, shell: Arc<Shell>, reporter: Reporter) {
    thread::spawn(move || {
        // Out of descriptors, `accept` fails at once and keeps the client waiting.
        let pause = |_| thread::sleep(Duration::from_secs(1));
        let shared = Arc::new((shell, reporter));
        for client in listener.incoming().filter_map(|client| client.map_err(pause).ok()) {
            if Arc::strong_count(&shared) <= MAX_CONNECTIONS {
                let shared = shared.clone();
                thread::spawn(move || serve(&client, guest_port, &shared.0, &shared.1));
            }
        }
    });
}

/// Where nothing listens in the guest, the client sees its connection close.
fn serve(mut client: &TcpStream, guest_port: u16, shell: &Shell, reporter: &Reporter) -> io::Result<()> {
    let server = match shell.dial(guest_port) {
        Ok(server) => server,
        Err(ending) => {
            (ending.status == Status::Flagged).then(|| reporter.send(&Report::Ended(ending)));
            return Ok(());
        }
    };
    client.set_nodelay(true)?;
    let mut server = &server;
    thread::scope(|scope| {
        scope.spawn(move || server.shutdown(pass(&mut client, &mut server)));
        client.shutdown(pass(&mut server, &mut client))
    })
}

/// Returns how to shut `to` down: the end of one direction is passed on, and a failure ends both.
fn pass(from: &mut dyn io::Read, to: &mut dyn io::Write) -> Shutdown {
    if io::copy(from, to).is_ok() { Shutdown::Write } else { Shutdown::Both }
}
