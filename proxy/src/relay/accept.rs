//! Finds out what a connection carries, and tunnels it, intercepts it or refuses it.

use std::io;
use std::sync::Arc;

use rustls::server::{Acceptor, ServerConnection};
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::MAX_BUFFER;
use super::session::{Session, Target};
use crate::error::Stop;
use crate::policy::split_port;
use crate::proxy::Shared;
use crate::upstream::dial;
use crate::wire::{Records, Wire, splice};
use crate::{Event, Host, Origin, Reach, Refusal, Scheme, Verdict};

/// The first byte of a TLS handshake record.
const TLS_HANDSHAKE: u8 = 0x16;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
/// The longest method that marks a stream as HTTP. The longest registered one has 17 letters.
const MAX_METHOD: usize = 20;

/// One client's connection, until it is known what it carries.
struct Arrival<'a> {
    shared: &'a Arc<Shared>,
    wire: Wire,
    deadline: Instant,
    permit: OwnedSemaphorePermit,
}

pub(crate) async fn serve(shared: &Arc<Shared>, host: &str, port: u16, wire: Wire) {
    let Ok(arrival) = Arrival::admit(shared, wire) else { return };
    match host.parse() {
        Ok(host) if port != 0 => arrival.route(host, port).await,
        _ => shared.journal.stopped(Refusal::BadDestination, None, None),
    }
}

pub(crate) async fn serve_proxy_client(shared: &Arc<Shared>, wire: Wire) {
    let mut arrival = match Arrival::admit(shared, wire) {
        Ok(arrival) => arrival,
        Err(mut wire) => return decline(&mut wire, "503 Service Unavailable", &Refusal::limit("connections")).await,
    };
    match timeout_at(arrival.deadline, read_opening(&mut arrival.wire, shared.limits.header_bytes)).await {
        Ok(Ok(Opening::Request)) => arrival.intercept_plain(Target::InEachRequest).await,
        // Even a denied origin gets its tunnel: clients show the body of a 403 only when it comes from inside.
        Ok(Ok(Opening::Connect(host, port))) => {
            if arrival.wire.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.and(arrival.wire.flush().await).is_ok() {
                arrival.route(host, port).await;
            }
        }
        Ok(Ok(Opening::Refused(refusal))) => {
            shared.journal.stopped(refusal.clone(), None, None);
            let status = if refusal == Refusal::BadDestination { "403 Forbidden" } else { "400 Bad Request" };
            decline(&mut arrival.wire, status, &refusal).await;
        }
        Ok(Err(_closed)) => {}
        Err(_) => shared.journal.stopped(too_slow(), None, None),
    }
}

fn too_slow() -> Refusal {
    Refusal::limit("handshake time")
}

async fn decline(wire: &mut Wire, status: &str, refusal: &Refusal) {
    let text = format!("skep: refused a connection: {refusal}\n");
    let answer = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}", text.len());
    // The client may have left.
    let _ = wire.write_all(answer.as_bytes()).await.and(wire.shutdown().await);
}

/// What the client of an HTTP proxy says first.
enum Opening {
    /// `CONNECT`, which has been taken off the wire.
    Connect(Host, u16),
    /// Any other request, which is left where it is.
    Request,
    Refused(Refusal),
}

async fn read_opening(wire: &mut Wire, limit: usize) -> io::Result<Opening> {
    if sniff(wire).await? != Scheme::Http {
        return Ok(Opening::Refused(Refusal::malformed("this is an HTTP proxy, and that was not HTTP")));
    }
    if !wire.peeked().starts_with(b"CONNECT ") {
        return Ok(Opening::Request);
    }
    let Some(length) = wire.peek_head(limit).await? else { return Ok(Opening::Refused(Refusal::limit("header size"))) };
    let mut request = httparse::Request::new(&mut []);
    // Only the request line matters, and that is parsed before the parser finds no room for headers.
    let _ = request.parse(wire.peeked());
    let authority = request.version.and(request.path).and_then(|authority| split_port(authority).ok());
    let opening = authority.and_then(|(host, port)| Some(Opening::Connect(host.parse().ok()?, port?)));
    wire.skip(length);
    Ok(opening.unwrap_or(Opening::Refused(Refusal::BadDestination)))
}

/// Tells TLS and HTTP from everything else by their first bytes.
async fn sniff(wire: &mut Wire) -> io::Result<Scheme> {
    loop {
        let start = wire.peeked();
        let letters = start.iter().take_while(|b| b.is_ascii_alphabetic()).count();
        match start.get(letters) {
            Some(&TLS_HANDSHAKE) if letters == 0 => return Ok(Scheme::Https),
            Some(b' ') if letters > 0 => return Ok(Scheme::Http),
            None if letters <= MAX_METHOD => wire.peek_more().await?,
            _ => return Ok(Scheme::Tcp),
        }
    }
}

/// The server name in the ClientHello at the start of `wire`, which stays unread. rustls bounds the hello's size.
async fn server_name(wire: &mut Wire) -> Result<Option<Host>, Refusal> {
    let malformed = || Refusal::malformed("the TLS ClientHello is malformed");
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        if fed == wire.peeked().len() {
            wire.peek_more().await.map_err(|_| malformed())?;
        }
        fed += acceptor.read_tls(&mut &wire.peeked()[fed..]).ok().filter(|&count| count > 0).ok_or_else(malformed)?;
        if let Some(hello) = acceptor.accept().map_err(|_| malformed())? {
            return hello.client_hello().server_name().map(str::parse).transpose().map_err(|_| malformed());
        }
    }
}

impl<'a> Arrival<'a> {
    fn admit(shared: &'a Arc<Shared>, wire: Wire) -> Result<Self, Wire> {
        let Ok(permit) = shared.connections.clone().try_acquire_owned() else {
            shared.journal.stopped(Refusal::limit("connections"), None, None);
            return Err(wire);
        };
        Ok(Self { shared, wire, deadline: Instant::now() + shared.limits.handshake, permit })
    }

    async fn route(mut self, host: Host, port: u16) {
        let journal = &self.shared.journal;
        let mut origin = Origin { scheme: Scheme::Tcp, host, port };
        let raw = match self.shared.decide(&origin) {
            // The server may speak first, so nothing is waited for.
            Verdict::Tunnel(reach) => {
                if let Err((_, stop)) = Box::pin(self.tunnel(&origin, reach)).await {
                    journal.stopped(stop, Some(&origin), None);
                }
                return;
            }
            Verdict::Intercept => Refusal::malformed("this port has a secret, so it carries only HTTPS"),
            Verdict::Deny(refusal) => refusal,
        };
        origin.scheme = match timeout_at(self.deadline, sniff(&mut self.wire)).await {
            Ok(Ok(scheme)) => scheme,
            // A connection that was opened ahead of need, or to probe the port, asked for nothing.
            _ if self.is_open_for_web(&origin) => return,
            _ => Scheme::Tcp,
        };
        match origin.scheme {
            Scheme::Tcp => journal.stopped(raw, Some(&origin), None),
            Scheme::Http => self.intercept_plain(Target::new(origin, None)).await,
            Scheme::Https => self.route_tls(origin).await,
        }
    }

    fn is_open_for_web(&self, origin: &Origin) -> bool {
        let verdict = |scheme| self.shared.decide(&Origin { scheme, ..origin.clone() });
        [Scheme::Https, Scheme::Http].into_iter().any(|scheme| !matches!(verdict(scheme), Verdict::Deny(_)))
    }

    async fn route_tls(mut self, origin: Origin) {
        let shared = self.shared;
        let name =
            match timeout_at(self.deadline, server_name(&mut self.wire)).await.unwrap_or_else(|_| Err(too_slow())) {
                Ok(name) => name,
                Err(refusal) => return shared.journal.stopped(refusal, Some(&origin), None),
            };
        let stop = match shared.decide(&origin) {
            Verdict::Deny(refusal) => Some(refusal.into()),
            _ if name.as_ref().is_some_and(|name| *name != origin.host) => Some(Refusal::HostMismatch.into()),
            Verdict::Intercept => None,
            // With no name, a server that many sites share would pick one itself.
            Verdict::Tunnel(_) if name.is_none() && origin.host.name().is_some() => Some(Refusal::HostMismatch.into()),
            Verdict::Tunnel(reach) => {
                let Err((arrival, stop)) = Box::pin(self.tunnel(&origin, reach)).await else { return };
                self = Self { deadline: Instant::now() + shared.limits.handshake, ..arrival };
                Some(stop)
            }
        };
        // Recorded now, as a client that does not trust the proxy's CA will never send a request.
        if let Some(stop) = &stop {
            shared.journal.stopped(stop.clone(), Some(&origin), None);
        }
        let Ok(config) = shared.authority.config_for(name.as_ref().unwrap_or(&origin.host)) else { return };
        let accepting = async {
            // With room for a whole buffer and its records' headers, that leaves in one write.
            let widen = |tls: &mut ServerConnection| tls.set_buffer_limit(Some(MAX_BUFFER + MAX_BUFFER / 8));
            let tls = TlsAcceptor::from(config).accept_with(self.wire, widen).await?;
            io::Result::Ok((tls.get_ref().1.alpn_protocol() == Some(b"h2"), Records::boxed(tls)))
        };
        let refusal = match Box::pin(timeout_at(self.deadline, accepting)).await {
            Ok(Ok((is_http2, tls))) => {
                return Session::serve(shared, Target::new(origin, stop), self.permit, tls, is_http2).await;
            }
            Ok(Err(cause)) => {
                Refusal::malformed(format_args!("the client broke off TLS ({cause}); does it trust the proxy's CA?"))
            }
            Err(_) => too_slow(),
        };
        if stop.is_none() {
            shared.journal.stopped(refusal, Some(&origin), None);
        }
    }

    async fn intercept_plain(self, target: Target) {
        let is_http2 = self.wire.peeked().starts_with(HTTP2_PREFACE);
        Session::serve(self.shared, target, self.permit, Box::new(self.wire), is_http2).await;
    }

    /// Gives the connection back if the upstream cannot be dialled, so that the client can be told why.
    async fn tunnel(self, origin: &Origin, reach: Reach) -> Result<(), (Self, Stop)> {
        match dial(self.shared, origin, reach).await {
            Ok(upstream) => {
                self.shared.journal.reached(origin, || Event::Tunnelled { origin: origin.clone() });
                splice(self.wire, upstream.wire).await;
                drop(upstream.permit);
                Ok(())
            }
            Err(stop) => Err((self, stop)),
        }
    }
}
