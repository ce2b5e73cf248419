//! A colony's terminal over WebSocket.
//!
//! After the handshake, a thread relays between the client and a socket to the colony. Its last
//! message says how the command ended.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use skep_core::IfQueued;
use skep_model::{Ending, Terminal};
use skep_node::{call, link};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::extract::VisibleColony;
use crate::problem::{Code, Outcome};
use crate::reply::Reply;
use crate::request::{RECHECK, Request};
use crate::screen::Screen;
use crate::shell;

/// A browser that offers its session as a subprotocol offers this one too, since the server has to
/// pick one of those on offer.
const PROTOCOL: &str = "skep";
/// The longest message from a client. It has room for a long paste.
const MAX_MESSAGE: usize = 256 << 10;
/// The most rows and columns; a screen's memory grows with both.
const MAX_SIZE: Terminal = Terminal {
    rows: 200,
    columns: 500,
};
/// A screen is sent at most this often.
const FRAME_INTERVAL: Duration = Duration::from_millis(30);
/// A client that takes nothing for this long is dropped, as it would hold up the command that it is
/// attached to.
const STALL: Duration = Duration::from_secs(30);

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    /// The terminal's own bytes, in binary messages.
    #[default]
    Raw,
    /// Rows of styled text, as JSON.
    Screen,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Opening {
    #[serde(default)]
    mode: Mode,
    /// Joins the colony's own command, in place of a new shell.
    #[serde(default)]
    attach: bool,
    rows: Option<u16>,
    columns: Option<u16>,
}

/// A text message from the client.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum ClientMessage {
    Input { text: String },
    Resize { rows: u16, columns: u16 },
}

/// The nearest size that is allowed.
fn clamped_size(rows: u16, columns: u16) -> Terminal {
    Terminal {
        rows: rows.clamp(2, MAX_SIZE.rows),
        columns: columns.clamp(2, MAX_SIZE.columns),
    }
}

/// The reply that accepts a WebSocket handshake.
pub(super) struct Switching(Response);

impl Reply for Switching {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "101": { "description": "A WebSocket" } })
    }

    fn respond(self) -> Response {
        self.0
    }
}

/// Accepts the handshake, and then runs the terminal on a thread of its own: it blocks on the
/// colony and the store, and emulating a screen takes too long for the runtime's thread.
pub(super) fn open(
    request: &Request,
    colony: VisibleColony,
    handshake: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
    opening: Opening,
) -> Outcome<Switching> {
    request.caller.check_may_set_to_work(&colony)?;
    let Ok(handshake) = handshake else {
        return Err(Code::BadRequest.because("this route takes a WebSocket client"));
    };

    let permit = request.stream_permit()?;
    let request = request.clone();
    let runtime = Handle::current();
    let response = handshake
        .protocols([PROTOCOL])
        .max_message_size(MAX_MESSAGE)
        .max_frame_size(MAX_MESSAGE)
        .on_upgrade(move |socket| async move {
            thread::spawn(move || {
                let mut client = Client { socket, runtime };
                let exit_message = run_terminal(&request, &colony, &opening, &mut client);
                client.close(&exit_message);
                drop(permit);
            });
        });
    Ok(Switching(response))
}

/// Runs the terminal to its end, and returns the last message for the client.
fn run_terminal(
    request: &Request,
    colony: &VisibleColony,
    opening: &Opening,
    client: &mut Client,
) -> Value {
    let (code, reason) = match connect(request, colony, opening) {
        Ok((socket, size)) => {
            let screen = match opening.mode {
                Mode::Raw => None,
                Mode::Screen => Some(Screen::new(size)),
            };
            match relay(request, client, ColonySocket::new(socket), screen) {
                Some(ending) => (Some(ending.code), ending.message().map(crate::wording::of)),
                None => (None, None),
            }
        }
        // A browser tells a page nothing about a refused handshake, so this refusal is a message.
        Err(problem) => (None, Some(problem.error.message)),
    };
    json!({ "type": "exit", "code": code, "reason": reason })
}

/// The client's WebSocket, for a thread that blocks on it.
struct Client {
    socket: WebSocket,
    runtime: Handle,
}

/// What the relay wakes up for.
enum Arrival {
    Message(Message),
    Frame(Frame),
    /// Neither side has sent anything for a [`FRAME_INTERVAL`].
    Nothing,
    ClientGone,
    ColonyGone,
}

impl Client {
    /// `None` if the client is gone, or has stalled.
    fn send(&mut self, message: Message) -> Option<()> {
        let sending = async { timeout(STALL, self.socket.send(message)).await };
        self.runtime.block_on(sending).ok()?.ok()
    }

    /// Waits until this client or the `colony` sends something.
    fn wait_with(&mut self, colony: &mut ColonySocket) -> Arrival {
        self.runtime.block_on(async {
            tokio::select! {
                message = self.socket.recv() => match message {
                    Some(Ok(message)) => Arrival::Message(message),
                    Some(Err(_)) | None => Arrival::ClientGone,
                },
                frame = colony.frames.recv() => frame.map_or(Arrival::ColonyGone, Arrival::Frame),
                () = sleep(FRAME_INTERVAL) => Arrival::Nothing,
            }
        })
    }

    /// Sends the last message, and closes the connection. The client may be gone already.
    fn close(mut self, exit_message: &Value) {
        if self.send(Message::text(exit_message.to_string())).is_none() {
            return;
        }
        self.send(Message::Close(None));

        // Closing a socket that has unread input resets the connection, and the client could then
        // lose the last messages. So what it still sends is read and thrown away.
        let draining = async { while let Some(Ok(_)) = self.socket.recv().await {} };
        let _ = self
            .runtime
            .block_on(async { timeout(STALL, draining).await });
    }
}

/// One frame from the colony.
struct Frame {
    tag: u8,
    bytes: Vec<u8>,
}

/// The socket to the colony. Reading a frame blocks, so a thread does that until this is dropped.
struct ColonySocket {
    stream: Arc<UnixStream>,
    frames: mpsc::Receiver<Frame>,
}

impl ColonySocket {
    fn new(stream: UnixStream) -> Self {
        let stream = Arc::new(stream);
        let reader = stream.clone();
        let (sender, frames) = mpsc::channel(1);
        thread::spawn(move || {
            let mut bytes = Vec::new();
            while let Ok(tag) = link::receive_frame(&*reader, &mut bytes) {
                let bytes = std::mem::take(&mut bytes);
                if sender.blocking_send(Frame { tag, bytes }).is_err() {
                    return;
                }
            }
        });
        Self { stream, frames }
    }
}

impl Drop for ColonySocket {
    /// Hangs up on the colony, which also ends the thread's read.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// Opens a shell in the colony, or attaches to its command. Returns the socket to the colony, and
/// the terminal's size.
fn connect(
    request: &Request,
    colony: &VisibleColony,
    opening: &Opening,
) -> Outcome<(UnixStream, Terminal)> {
    let size = clamped_size(
        opening.rows.unwrap_or(Terminal::USUAL.rows),
        opening.columns.unwrap_or(Terminal::USUAL.columns),
    );
    let wanted = if opening.attach {
        call::Call::Attach
    } else {
        shell::check_allowed(request, colony)?;
        call::Call::Exec {
            command: call::shell(),
            terminal: Some(size),
        }
    };

    let Some(socket) = request
        .skep()
        .call(colony.id(), &wanted, IfQueued::Refuse, &mut drop)?
    else {
        return Err(Code::Conflict.because("the colony has ended; resume it first"));
    };
    let _ = socket.set_write_timeout(Some(STALL));
    if opening.attach {
        call::redraw(size, |resize| {
            let _ = link::send(&socket, &resize);
        });
    }
    Ok((socket, size))
}

/// Passes keys to the colony, and its output to the client. Returns how the command ended, or
/// `None` if either side went away first or the caller's credential is no longer valid.
fn relay(
    request: &Request,
    client: &mut Client,
    mut colony: ColonySocket,
    mut screen: Option<Screen>,
) -> Option<Ending> {
    let mut last_drawn = Instant::now();
    let mut last_checked = Instant::now();

    loop {
        if last_checked.elapsed() >= RECHECK {
            if !request.is_still_allowed() {
                return None;
            }
            // The ping keeps reverse proxies from closing an idle connection.
            client.send(Message::Ping(Default::default()))?;
            last_checked = Instant::now();
        }

        match client.wait_with(&mut colony) {
            Arrival::Message(message) => pass_on(message, &colony.stream, screen.as_mut())?,
            Arrival::Frame(Frame {
                tag: link::STDOUT | link::STDERR,
                bytes,
            }) => match &mut screen {
                Some(screen) => screen.write(&bytes),
                None => client.send(Message::binary(bytes))?,
            },
            // Any other frame is the last, and says how the command ended.
            Arrival::Frame(last) => {
                send_changes(screen.as_mut(), client)?;
                return serde_json::from_slice(&last.bytes).ok();
            }
            Arrival::ColonyGone => {
                send_changes(screen.as_mut(), client)?;
                return None;
            }
            Arrival::ClientGone => return None,
            Arrival::Nothing => {}
        }

        if last_drawn.elapsed() >= FRAME_INTERVAL {
            send_changes(screen.as_mut(), client)?;
            last_drawn = Instant::now();
        }
    }
}

/// Brings the client's screen up to date, if it has one. `None` if the client cannot be written to.
fn send_changes(screen: Option<&mut Screen>, client: &mut Client) -> Option<()> {
    if let Some(screen) = screen
        && let Some(json) = screen.changes()
    {
        client.send(Message::text(json))?;
    }
    Some(())
}

/// Hands a client's message to the colony. `None` if it is malformed, or cannot be delivered.
fn pass_on(message: Message, colony: &UnixStream, screen: Option<&mut Screen>) -> Option<()> {
    let keys = match message {
        Message::Binary(keys) => keys,
        Message::Text(json) => match serde_json::from_str(&json).ok()? {
            ClientMessage::Input { text } => text.into(),
            ClientMessage::Resize { rows, columns } => {
                let size = clamped_size(rows, columns);
                if let Some(screen) = screen {
                    screen.resize(size);
                }
                return link::send(colony, &link::Request::Resize(size)).ok();
            }
        },
        _ => return Some(()),
    };
    // An empty frame would end the command's input.
    if keys.is_empty() {
        Some(())
    } else {
        link::send_frame(colony, link::STDIN, &keys).ok()
    }
}
