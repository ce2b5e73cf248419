//! How a later command, such as `skep exec`, reaches a running colony. It calls a socket that the
//! colony's keeper opens and its broker answers.
//!
//! The socket is in the abstract namespace, so it leaves no file behind. It has no file permissions
//! either, so each end checks who the other is.

use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::sockopt::socket_peercred;
use serde::{Deserialize, Serialize};
use skep_model::network::Amendments;
use skep_model::{Context, Error, Fault, Fix, Message, Result, Terminal};
use skep_store::Lease;

use crate::link;

/// The version of this protocol, including the frames and requests of [`link`]. It is needed
/// because the caller may be a later release of skep than the one that runs the colony.
const VERSION: u32 = 1;

/// What a caller wants. It is the first message on a connection.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Run another command. Its streams follow, and then its [`Ending`](skep_model::Ending).
    Exec {
        /// The program and its arguments.
        command: Vec<OsString>,
        /// The terminal to run it on. Without one, its streams are pipes.
        terminal: Option<Terminal>,
    },
    /// Join the colony's own command. Its streams follow.
    Attach,
    /// Copy files. The connection then leads to the guest's [file service](skep_guest::files).
    Files,
    /// Enforce these rules beside those of the launch, in place of any that were added before.
    Amend(Amendments),
    /// Reach the server at this port of the guest's loopback. The connection then leads to it.
    Dial(u16),
    /// Give the agent a follow-up for its next turn.
    Ask(String),
    /// Answer whichever question is open. This is used when the question has no id, or is not in
    /// the event log.
    Answer(String),
    /// Answer the question with this id. The answer is refused unless that question is open.
    AnswerTo {
        /// The id of the question.
        question: u64,
        /// The answer, as the user gave it.
        text: String,
    },
    /// Like `AnswerTo`, with the options apart from the words.
    Choose {
        /// The id of the question.
        question: u64,
        /// The numbers of the options, from 1.
        choices: Vec<usize>,
        /// The user's own words, which are passed on as they are.
        words: String,
    },
}

impl Call {
    /// What it hands to the colony: a name for that, such as "the answer", and its text.
    pub fn text(&self) -> Option<(&'static str, Vec<u8>)> {
        match self {
            Self::Exec { command, .. } => Some((
                "the command line",
                command.join(" ".as_ref()).into_encoded_bytes(),
            )),
            Self::Ask(text) => Some(("the follow-up", text.clone().into_bytes())),
            Self::Answer(text) | Self::AnswerTo { text, .. } | Self::Choose { words: text, .. } => {
                Some(("the answer", text.clone().into_bytes()))
            }
            Self::Amend(_) | Self::Attach | Self::Files | Self::Dial(_) => None,
        }
    }
}

/// The command to run when the user names none: bash if the guest has it, and otherwise sh.
pub fn shell() -> Vec<OsString> {
    ["sh", "-c", "exec $(command -v bash || echo sh)"]
        .map(OsString::from)
        .into()
}

/// Makes the program on the colony's terminal draw its screen again. Only a change of size does
/// that, so this shrinks the terminal by one row and then restores it.
pub fn redraw(size: Terminal, ask: impl Fn(link::Request)) {
    for rows in [size.rows.saturating_sub(1), size.rows] {
        ask(link::Request::Resize(Terminal { rows, ..size }));
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// Opens a colony's socket under a random name, and returns it with that name.
pub fn listen() -> Result<(UnixListener, String)> {
    let name = format!("skep-{}", skep_model::text::random_word()?);
    let listener = SocketAddr::from_abstract_name(&name)
        .and_then(|address| UnixListener::bind_addr(&address))
        .cannot("open the colony's socket")?;
    Ok((listener, name))
}

/// Whether the other end of `stream` is the user `uid`.
pub fn is_from(stream: &UnixStream, uid: u32) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid.as_raw() == uid)
}

/// Reads the call that a new connection makes. The inner error means that the caller is another
/// version of skep.
///
/// The caller then waits for a [`reply`].
pub fn receive(stream: &UnixStream) -> io::Result<Result<Call>> {
    let (version, call): (u32, serde_json::Value) = link::receive(stream)?;
    let call = match serde_json::from_value(call) {
        Ok(call) if version == VERSION => Ok(call),
        _ => Err(Error::usage(
            "this colony was started by another version of skep; stop it, then resume it",
        )),
    };
    Ok(call)
}

/// Why a colony does not take a call. Keepers of skep 0.1 send it in this form too, with no `fix`.
#[derive(Serialize, Deserialize)]
struct Refusal {
    fault: Fault,
    message: String,
    #[serde(default)]
    fix: Option<Fix>,
}

/// Tells the caller whether its call was taken. `Ok(false)` means that it came too late.
pub fn reply(caller: &UnixStream, taken: Result<bool>) -> io::Result<()> {
    let taken = taken.map_err(|error| Refusal {
        fault: error.fault(),
        message: error.cause(),
        fix: error.fix(),
    });
    link::send(caller, &taken)
}

/// Calls a colony, and returns the connection once the colony has taken the call. Returns `None` if
/// the colony has ended or the call came too late.
pub(crate) fn make(lease: &Lease, call: &Call) -> Result<Option<UnixStream>> {
    match connect(lease) {
        Some(stream) => make_on(stream, call),
        None => Ok(None),
    }
}

/// The same on a connection that leads to the colony already.
pub fn make_on(stream: UnixStream, call: &Call) -> Result<Option<UnixStream>> {
    if link::send(&stream, &(VERSION, call)).is_err() {
        return Ok(None);
    }
    match link::receive::<Result<bool, Refusal>>(&stream) {
        Ok(Ok(true)) => Ok(Some(stream)),
        Ok(Err(Refusal {
            fault,
            message: text,
            fix,
        })) => Err(Error::from_message(fault, Message { text, fix })),
        Ok(Ok(false)) | Err(_) => Ok(None),
    }
}

/// Connects to a colony's socket, if it is still the one that the holder of `lease` opened.
pub fn connect(lease: &Lease) -> Option<UnixStream> {
    let name = lease.socket.as_deref()?;
    let address = SocketAddr::from_abstract_name(name).ok()?;
    let stream = UnixStream::connect_addr(&address).ok()?;

    // Anyone may take the name once the keeper has given it up.
    let peer = socket_peercred(&stream).ok()?;
    if peer.pid.as_raw_pid() as u32 != lease.process.pid {
        return None;
    }
    Some(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_taken_only_from_the_colonys_user_and_made_only_to_its_keeper() {
        let (listener, name) = listen().unwrap();
        let user = rustix::process::geteuid().as_raw();
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let taken = is_from(&caller, user) && !is_from(&caller, user + 1);
                if let Ok(call) = receive(&caller) {
                    let _ = reply(&caller, call.map(|_| taken));
                }
            }
        });

        let mut lease = Lease::of_this_process(skep_store::Holder::Keeper).unwrap();
        lease.socket = Some(name);
        assert!(make(&lease, &Call::Attach).unwrap().is_some());

        lease.process.pid += 1;
        assert!(make(&lease, &Call::Attach).unwrap().is_none());
    }
}
