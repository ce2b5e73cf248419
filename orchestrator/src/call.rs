//! How a later command reaches a colony that runs: through a socket that its keeper opens and its proxy process answers.
//!
//! The socket has no file, so none is ever left behind. Each end checks who the other is.

use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::sockopt::socket_peercred;
use serde::{Deserialize, Serialize};

use crate::colony::{Record, Terminal};
use crate::error::{Context, Error, Result};
use crate::link;

/// The caller may be a later skep than the colony's. This covers the frames and requests of [`link`] too.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// The streams of a new command follow, and then its [`Ending`](crate::colony::Ending).
    Exec {
        command: Vec<OsString>,
        terminal: Option<Terminal>,
    },
    /// The streams of the colony's own command follow.
    Attach,
    /// Words for the agent's next turn.
    Ask(String),
    Answer(String),
}

/// The command for a person who names none.
pub(crate) fn shell() -> Vec<OsString> {
    ["sh", "-c", "exec $(command -v bash || echo sh)"].map(OsString::from).into()
}

/// Only a change of size makes a program draw its screen again.
pub(crate) fn redraw(size: Terminal, ask: impl Fn(link::Request)) {
    for rows in [size.rows.saturating_sub(1), size.rows] {
        ask(link::Request::Resize(Terminal { rows, ..size }));
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// Opens the socket, and returns its name.
pub(crate) fn listen() -> Result<(UnixListener, String)> {
    let name = format!("skep-{}", crate::text::random_word()?);
    let listener = SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
    Ok((listener.cannot("open the colony's socket")?, name))
}

/// Whether the other end of `stream` is the user `uid`.
pub(crate) fn is_from(stream: &UnixStream, uid: u32) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid.as_raw() == uid)
}

/// Reads the call that a new connection makes. The reply is `Ok(true)`, `Ok(false)` if the colony is ending, or an error.
pub(crate) fn receive(stream: &UnixStream) -> io::Result<Result<Call>> {
    let (version, call): (u32, serde_json::Value) = link::receive(stream)?;
    let call = serde_json::from_value(call).ok().filter(|_| version == VERSION);
    Ok(call.ok_or_else(|| Error::usage("this colony was started by another version of skep; stop it, then resume it")))
}

/// Returns the connection once the colony has taken the call, or `None` if it has ended.
pub(crate) fn make(record: &Record, call: &Call) -> Result<Option<UnixStream>> {
    record.check_not_in_lab()?;
    let Some(keeper) = record.keeper.as_ref().filter(|_| record.status.is_live()) else { return Ok(None) };
    let address = SocketAddr::from_abstract_name(keeper.socket.as_deref().unwrap_or_default());
    let stream = address.and_then(|address| UnixStream::connect_addr(&address)).ok();
    // Anyone may take the name once the keeper has given it up.
    let is_keepers = |peer: rustix::net::UCred| peer.pid.as_raw_pid() as u32 == keeper.process.pid;
    let Some(stream) = stream.filter(|stream| socket_peercred(stream).is_ok_and(is_keepers)) else { return Ok(None) };
    match link::send(&stream, &(VERSION, call)).and_then(|()| link::receive::<Result<bool>>(&stream)) {
        Ok(taken) => Ok(taken?.then_some(stream)),
        Err(_) => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::colony::Keeper;

    #[test]
    fn a_call_is_taken_only_from_the_colonys_user_and_made_only_to_its_keeper() {
        let ((listener, name), user) = (listen().unwrap(), rustix::process::geteuid().as_raw());
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let taken = is_from(&caller, user) && !is_from(&caller, user + 1);
                let _ = receive(&caller).map(|call| link::send(&caller, &call.map(|_| taken)));
            }
        });
        let fields = r#"{"id": "01", "created": 0, "task": "", "status": "running", "synced": false}"#;
        let (mut record, mut keeper): (Record, _) =
            (serde_json::from_str(fields).unwrap(), Keeper::this_process(Some(&name)).unwrap());
        record.keeper = Some(keeper.clone());
        assert!(make(&record, &Call::Attach).unwrap().is_some());
        keeper.process.pid += 1;
        record.keeper = Some(keeper);
        assert!(make(&record, &Call::Attach).unwrap().is_none());
    }
}
