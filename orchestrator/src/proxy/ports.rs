//! Carries connections from the host's loopback to servers in the guest. No byte from the guest is parsed.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use super::session::Shell;
use super::{Report, Reporter, accepted};
use crate::colony::Status;

/// For each port. A connection takes two threads here and two in the guest, and a browser opens six to a server.
const MAX_CONNECTIONS: usize = 256;

const COOKIES: &[u8] = b"cookie:";
/// Longer than that header's name, and than a session cookie's.
const MAX_WORD: usize = 32;

pub(super) fn forward(listener: TcpListener, guest_port: u16, shell: Arc<Shell>, reporter: Reporter) {
    thread::spawn(move || {
        let shared = Arc::new((shell, reporter));
        for client in accepted(listener.incoming()) {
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
        scope.spawn(move || server.shutdown(pass(&mut Screened::new(client), &mut server)));
        client.shutdown(pass(&mut server, &mut client))
    })
}

/// Returns how to shut `to` down: the end of one direction is passed on, and a failure ends both.
fn pass(from: &mut dyn Read, to: &mut dyn io::Write) -> Shutdown {
    if io::copy(from, to).is_ok() { Shutdown::Write } else { Shutdown::Both }
}

/// What a client sends, with the value of the cockpit's cookie struck out: a browser sends a host's cookies to all of its
/// ports. No byte is added or held back, so any protocol passes.
struct Screened<R> {
    client: R,
    /// The start of this line; in a `Cookie` header, that of this cookie.
    word: Vec<u8>,
    in_cookies: bool,
    striking: bool,
}

impl<R> Screened<R> {
    fn new(client: R) -> Self {
        Self { client, word: Vec::new(), in_cookies: false, striking: false }
    }

    fn screen(&mut self, byte: &mut u8) {
        match *byte {
            b'\r' | b'\n' | b';' if *byte != b';' || self.in_cookies => {
                (self.in_cookies, self.striking) = (*byte == b';', false);
                self.word.clear();
            }
            _ if self.striking => *byte = b'x',
            b'=' if self.in_cookies && is_session_cookie(self.word.trim_ascii()) => self.striking = true,
            _ if self.word.len() < MAX_WORD => {
                self.word.push(*byte);
                if !self.in_cookies && self.word.eq_ignore_ascii_case(COOKIES) {
                    self.in_cookies = true;
                    self.word.clear();
                }
            }
            _ => {}
        }
    }
}

impl<R: Read> Read for Screened<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.client.read(buffer)?;
        buffer[..length].iter_mut().for_each(|byte| self.screen(byte));
        Ok(length)
    }
}

/// `skep serve` names it after its port.
fn is_session_cookie(name: &[u8]) -> bool {
    name.strip_prefix(b"skep-").is_some_and(|port| port.iter().all(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cockpits_cookie_and_nothing_else_is_struck_out_however_it_is_split() {
        let sent = "GET /?skep-1=a HTTP/1.1\r\nCookie: skep-80=a=c; skep-x=b; own=skep-1=c; skep-1=de\r\n\r\nskep-1=f";
        let expected = sent.replace("=a=c", "=xxx").replace("=de", "=xx");
        for cut in 0..sent.len() {
            let (first, second) = sent.as_bytes().split_at(cut);
            assert_eq!(io::read_to_string(Screened::new(first.chain(second))).unwrap(), expected);
        }
    }
}
