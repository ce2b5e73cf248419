//! A colony's terminal over WebSocket.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use hyper::header::{CONNECTION, HeaderValue, SEC_WEBSOCKET_ACCEPT, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use super::colonies::reach;
use super::http::Body;
use super::problem::{Code, Outcome};
use super::route::{Call, RECHECK, Reply};
use super::screen::Screen;
use crate::call;
use crate::colony::{Ending, Terminal};
use crate::config::Config;
use crate::link::{self, Request};

/// A long paste.
const MAX_MESSAGE: usize = 256 << 10;
/// The most rows and columns; a screen's memory grows with both.
const MAX_SIZE: Terminal = Terminal { rows: 200, columns: 500 };
/// A screen is sent at most this often.
const FRAME: Duration = Duration::from_millis(30);
/// A client that takes nothing for this long is dropped, as it would hold up the command that it is attached to.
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

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Typed {
    Input { text: String },
    Resize { rows: u16, columns: u16 },
}

fn size(rows: u16, columns: u16) -> Terminal {
    Terminal { rows: rows.clamp(2, MAX_SIZE.rows), columns: columns.clamp(2, MAX_SIZE.columns) }
}

pub(super) struct Switching(String);

impl Reply for Switching {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "101": { "description": "A WebSocket" } })
    }

    fn into_response(self) -> Response<Body> {
        let mut response = Response::new(Body::Whole(None));
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let fixed = [(CONNECTION, "upgrade"), (UPGRADE, "websocket")];
        response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.headers_mut().extend(self.0.parse().ok().map(|key| (SEC_WEBSOCKET_ACCEPT, key)));
        response
    }
}

pub(super) fn open(call: &Call, opening: Opening) -> Outcome<Switching> {
    call.caller.check_may_set_to_work(&call.record()?)?;
    let is_websocket = call.header("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
        && call.header("sec-websocket-version") == Some("13");
    let asked = call.header("sec-websocket-key").zip(call.upgrade.clone()).filter(|_| is_websocket);
    let (key, upgrade) = asked.ok_or_else(|| Code::BadRequest.because("this route takes a WebSocket client"))?;
    let (room, own, runtime) = (call.room_for_stream()?, call.clone(), tokio::runtime::Handle::current());
    thread::spawn(move || {
        let Some(mut socket) = runtime.block_on(accept(upgrade)) else { return };
        // A browser shows a page nothing of a refused handshake, so a refusal from here on is a message.
        let (code, reason) = match join(&own, &opening) {
            Ok((colony, size)) => {
                let screen = (opening.mode == Mode::Screen).then(|| Screen::new(size));
                relay(&own, &mut socket, &colony, screen).map_or((None, None), |end| (Some(end.code), end.reason))
            }
            Err(problem) => (None, Some(problem.error.message)),
        };
        let farewell = json!({ "type": "exit", "code": code, "reason": reason });
        // The client may be gone. If it is not, what it still sends must not reset the connection under these.
        let _ = socket.send(Message::text(farewell.to_string())).and_then(|()| socket.close(None));
        let Wire(stream) = socket.into_inner();
        let _ = (stream.shutdown(std::net::Shutdown::Write), stream.set_read_timeout(Some(STALL)));
        let _ = io::copy(&mut stream.take(MAX_MESSAGE as u64), &mut io::sink());
        drop(room);
    });
    Ok(Switching(tungstenite::handshake::derive_accept_key(key.as_bytes())))
}

/// A connection whose reads never wait, and whose writes do.
struct Wire(TcpStream);

impl Read for Wire {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, bytes, RecvFlags::DONTWAIT)?.0)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn accept(upgrade: OnUpgrade) -> Option<WebSocket<Wire>> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<tokio::net::TcpStream>>().ok()?;
    let stream = parts.io.into_inner().into_std().ok()?;
    stream.set_nonblocking(false).and_then(|()| stream.set_write_timeout(Some(STALL))).ok()?;
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
    Some(WebSocket::from_partially_read(Wire(stream), parts.read_buf.into(), Role::Server, Some(limits)))
}

fn join(call: &Call, opening: &Opening) -> Outcome<(UnixStream, Terminal)> {
    let size = size(opening.rows.unwrap_or(Terminal::USUAL.rows), opening.columns.unwrap_or(Terminal::USUAL.columns));
    let wanted = if opening.attach {
        call::Call::Attach
    } else {
        // In a shell a token could run any command. The operator has `skep exec` anyway.
        if call.caller.token().is_some() {
            Config::for_colony(&call.spec()?)?.check_command(&["sh".to_owned()])?;
        }
        call::Call::Exec { command: call::shell(), terminal: Some(size) }
    };
    let colony =
        reach(call, &wanted)?.ok_or_else(|| Code::Conflict.because("the colony has ended; resume it first"))?;
    let _ = colony.set_write_timeout(Some(STALL));
    if opening.attach {
        call::redraw(size, |request| drop(link::send(&colony, &request)));
    }
    Ok((colony, size))
}

/// Returns how the command ended, or `None` if either side went away first, or the caller lost their right.
fn relay(call: &Call, socket: &mut WebSocket<Wire>, colony: &UnixStream, mut screen: Option<Screen>) -> Option<Ending> {
    let (mut bytes, mut drawn, mut checked) = (Vec::new(), Instant::now(), Instant::now());
    let draw = |screen: &mut Option<Screen>, socket: &mut WebSocket<Wire>| {
        screen.as_mut().and_then(Screen::changes).map_or(Some(()), |json| socket.send(Message::text(json)).ok())
    };
    loop {
        if checked.elapsed() >= RECHECK {
            call.is_still_allowed().then_some(())?;
            // It keeps proxies from closing the connection.
            socket.send(Message::Ping(Default::default())).ok()?;
            checked = Instant::now();
        }
        let typed = match socket.read() {
            Err(tungstenite::Error::Io(cause)) if cause.kind() == io::ErrorKind::WouldBlock => None,
            message => Some(message.ok()?),
        };
        let pause = if typed.is_some() { Duration::ZERO } else { FRAME };
        typed.map_or(Some(()), |message| pass_on(message, colony, screen.as_mut()))?;

        let mut ready = [PollFd::new(colony, PollFlags::IN), PollFd::new(&socket.get_ref().0, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, Timespec::try_from(pause).ok().as_ref())).ok()?;
        if !ready[0].revents().is_empty() {
            match (link::receive_frame(colony, &mut bytes), &mut screen) {
                (Ok(link::STDOUT | link::STDERR), Some(screen)) => screen.write(&bytes),
                (Ok(link::STDOUT | link::STDERR), None) => socket.send(Message::binary(bytes.clone())).ok()?,
                (last, screen) => return draw(screen, socket).and(last.ok()).and(serde_json::from_slice(&bytes).ok()),
            }
        }
        if drawn.elapsed() >= FRAME {
            draw(&mut screen, socket)?;
            drawn = Instant::now();
        }
    }
}

fn pass_on(message: Message, colony: &UnixStream, screen: Option<&mut Screen>) -> Option<()> {
    let keys = match message {
        Message::Binary(keys) => keys,
        Message::Text(json) => match serde_json::from_str(&json).ok()? {
            Typed::Input { text } => text.into(),
            Typed::Resize { rows, columns } => {
                screen.into_iter().for_each(|screen| screen.resize(size(rows, columns)));
                return link::send(colony, &Request::Resize(size(rows, columns))).ok();
            }
        },
        _ => return Some(()),
    };
    // An empty frame would end the command's input.
    if keys.is_empty() { Some(()) } else { link::send_frame(colony, link::STDIN, &keys).ok() }
}
