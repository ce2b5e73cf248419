//! Finds out what a connection carries, and tunnels it, intercepts it or refuses it.

use std::io;
use std::sync::Arc;

use rustls::server::Acceptor;
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::session::{HttpVersion, Session, Target};
use crate::error::Stop;
use crate::live_policy::unless;
use crate::policy::split_port;
use crate::proxy::Shared;
use crate::upstream::dial;
use crate::wire::Wire;
use crate::{Event, Host, Origin, Reach, Refusal, Scheme, Verdict, tls, tunnel};

/// The first byte of a TLS handshake record.
const TLS_HANDSHAKE: u8 = 0x16;
/// How a client starts that speaks HTTP/2 without TLS.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
/// The longest method that marks a stream as HTTP. The longest registered one has 17 letters.
const MAX_METHOD: usize = 20;
/// The ports on which the server speaks first: FTP, SSH, Telnet, SMTP, POP3, NNTP, IMAP, mail
/// submission, MySQL, NATS and VNC.
const GREETING_PORTS: [u16; 11] = [21, 22, 23, 25, 110, 119, 143, 587, 3306, 4222, 5900];
/// The ports on which the client does, however long it takes.
const WEB_PORTS: [u16; 2] = [80, 443];

/// A client's connection, from when it is admitted until it is known what it carries.
struct NewConnection<'a> {
    shared: &'a Arc<Shared>,
    wire: Wire,
    /// When the client must have said what it wants, and have finished its TLS handshake.
    deadline: Instant,
    /// Counts the connection against the limit.
    permit: OwnedSemaphorePermit,
}

/// Serves a connection whose destination is known already.
pub(crate) async fn serve(shared: &Arc<Shared>, host: &str, port: u16, wire: Wire) {
    let Ok(connection) = NewConnection::admit(shared, wire) else {
        return;
    };
    match host.parse() {
        Ok(host) if port != 0 => connection.route(host, port).await,
        _ => shared.journal.stopped(Refusal::BadDestination, None, None),
    }
}

/// Serves plain HTTP as requests to `origin`, if the service claims that.
pub(crate) async fn serve_relayed(shared: &Arc<Shared>, origin: Origin, wire: Wire) {
    let Ok(connection) = NewConnection::admit(shared, wire) else {
        return;
    };
    if shared.service_for(&origin).is_none() {
        shared.journal.stopped(Refusal::BadDestination, None, None);
        return;
    }
    connection.intercept_plain(Target::new(origin, None)).await;
}

/// Serves the client of an HTTP proxy, which names its destination in a request.
pub(crate) async fn serve_proxy_client(shared: &Arc<Shared>, wire: Wire) {
    let mut connection = match NewConnection::admit(shared, wire) {
        Ok(connection) => connection,
        Err(mut wire) => {
            let refusal = Refusal::limit("connections");
            decline(&mut wire, "503 Service Unavailable", &refusal).await;
            return;
        }
    };

    let reading = read_opening(&mut connection.wire, shared.limits.header_bytes);
    let opening = match timeout_at(connection.deadline, reading).await {
        Ok(Ok(opening)) => opening,
        Ok(Err(_closed)) => return,
        Err(_elapsed) => {
            shared.journal.stopped(too_slow(), None, None);
            return;
        }
    };

    match opening {
        Opening::Request => connection.intercept_plain(Target::InEachRequest).await,
        Opening::Connect(host, port) => {
            // Even a denied origin gets a 200 here. Clients show the body of a 403 only when it
            // comes from inside the tunnel.
            let written = connection.wire.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
            let flushed = connection.wire.flush().await;
            if written.is_ok() && flushed.is_ok() {
                connection.route(host, port).await;
            }
        }
        Opening::Refused(refusal) => {
            shared.journal.stopped(refusal.clone(), None, None);
            let status = if refusal == Refusal::BadDestination {
                "403 Forbidden"
            } else {
                "400 Bad Request"
            };
            decline(&mut connection.wire, status, &refusal).await;
        }
    }
}

fn too_slow() -> Refusal {
    Refusal::limit("handshake time")
}

/// Answers with `status` and the reason, and closes the connection.
async fn decline(wire: &mut Wire, status: &str, refusal: &Refusal) {
    let text = format!("skep: refused a connection: {refusal}\n");
    let answer = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}",
        text.len()
    );
    // The client may have left.
    let _ = wire.write_all(answer.as_bytes()).await;
    let _ = wire.shutdown().await;
}

/// What the client of an HTTP proxy says first.
enum Opening {
    /// `CONNECT`, which has been taken off the wire.
    Connect(Host, u16),
    /// Any other request, which is left where it is.
    Request,
    Refused(Refusal),
}

/// Reads what the client of an HTTP proxy says first. The head of a `CONNECT` may have up to
/// `limit` bytes.
async fn read_opening(wire: &mut Wire, limit: usize) -> io::Result<Opening> {
    if sniff(wire).await? != Scheme::Http {
        return Ok(Opening::Refused(Refusal::malformed(
            "this is an HTTP proxy, and that was not HTTP",
        )));
    }
    if !wire.peeked().starts_with(b"CONNECT ") {
        return Ok(Opening::Request);
    }
    let Some(length) = wire.peek_head(limit).await? else {
        return Ok(Opening::Refused(Refusal::limit("header size")));
    };
    let opening = match connect_target(wire.peeked()) {
        Some((host, port)) => Opening::Connect(host, port),
        None => Opening::Refused(Refusal::BadDestination),
    };
    wire.skip(length);
    Ok(opening)
}

/// The host and port that the head of a `CONNECT` request names, if they are well-formed.
fn connect_target(head: &[u8]) -> Option<(Host, u16)> {
    let mut request = httparse::Request::new(&mut []);
    // Only the request line matters, and that is parsed before the parser finds no room for
    // headers.
    let _ = request.parse(head);
    // The version comes last, so without it the line is incomplete.
    request.version?;
    let (host, port) = split_port(request.path?).ok()?;
    Some((host.parse().ok()?, port?))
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

/// The server name in the ClientHello at the start of `wire`, which stays unread. rustls bounds the
/// hello's size.
async fn server_name(wire: &mut Wire) -> Result<Option<Host>, Refusal> {
    let malformed = || Refusal::malformed("the TLS ClientHello is malformed");
    let mut acceptor = Acceptor::default();
    let mut fed = 0;
    loop {
        if fed == wire.peeked().len() {
            wire.peek_more().await.map_err(|_| malformed())?;
        }
        match acceptor.read_tls(&mut &wire.peeked()[fed..]) {
            Ok(0) | Err(_) => return Err(malformed()),
            Ok(count) => fed += count,
        }
        let Some(accepted) = acceptor.accept().map_err(|_| malformed())? else {
            continue;
        };
        return match accepted.client_hello().server_name() {
            Some(name) => name.parse().map(Some).map_err(|_| malformed()),
            None => Ok(None),
        };
    }
}

impl<'a> NewConnection<'a> {
    /// Counts the connection against the limit. If there is no room, it records a refusal and gives
    /// the wire back.
    fn admit(shared: &'a Arc<Shared>, wire: Wire) -> Result<Self, Wire> {
        let Ok(permit) = shared.connections.clone().try_acquire_owned() else {
            shared
                .journal
                .stopped(Refusal::limit("connections"), None, None);
            return Err(wire);
        };
        Ok(Self {
            shared,
            wire,
            deadline: Instant::now() + shared.limits.handshake,
            permit,
        })
    }

    /// Tunnels the connection if a `tcp://` rule opens its destination, and else goes by its first
    /// bytes.
    async fn route(mut self, host: Host, port: u16) {
        let journal = &self.shared.journal;
        let mut origin = Origin {
            scheme: Scheme::Tcp,
            host,
            port,
        };

        // The refusal applies only if the connection turns out to be neither TLS nor HTTP.
        let raw_refusal = match self.shared.decide(&origin) {
            // The server may speak first, so the client's first bytes are not waited for.
            Verdict::Tunnel(reach) => {
                if let Err((_, stop)) = Box::pin(self.tunnel(&origin, reach)).await {
                    journal.stopped(stop, Some(&origin), None);
                }
                return;
            }
            Verdict::Intercept => {
                Refusal::malformed("this port has a secret, so it carries only HTTPS")
            }
            Verdict::Deny(refusal) => refusal,
        };

        let is_open = self.is_open_for_web(&origin);
        let server_greets = GREETING_PORTS.contains(&port);
        if server_greets && !is_open {
            journal.stopped(raw_refusal, Some(&origin), None);
            return;
        }

        // Where nothing says that the client speaks first, a silent one is waiting for the server.
        let expects_web = !server_greets && (is_open || WEB_PORTS.contains(&port));
        let deadline = if expects_web {
            self.deadline
        } else {
            self.deadline
                .min(Instant::now() + self.shared.limits.silence)
        };
        origin.scheme = match timeout_at(deadline, sniff(&mut self.wire)).await {
            Ok(Ok(scheme)) => scheme,
            // A client that sent nothing opened the connection ahead of need, or to probe the port.
            // On a port that is open, that is not worth a refusal.
            _ if is_open && expects_web => return,
            _ => Scheme::Tcp,
        };
        match origin.scheme {
            Scheme::Tcp => journal.stopped(raw_refusal, Some(&origin), None),
            Scheme::Http => self.intercept_plain(Target::new(origin, None)).await,
            Scheme::Https => self.route_tls(origin).await,
        }
    }

    /// Whether HTTPS or plain HTTP is allowed to the host and port of `origin`.
    fn is_open_for_web(&self, origin: &Origin) -> bool {
        [Scheme::Https, Scheme::Http].into_iter().any(|scheme| {
            let verdict = self.shared.decide(&origin.with_scheme(scheme));
            !matches!(verdict, Verdict::Deny(_))
        })
    }

    /// Tunnels or intercepts a connection that starts with a TLS handshake. One that is refused is
    /// intercepted too, so that its client can be told why.
    async fn route_tls(mut self, origin: Origin) {
        let shared = self.shared;
        let name = timeout_at(self.deadline, server_name(&mut self.wire))
            .await
            .unwrap_or_else(|_| Err(too_slow()));
        let name = match name {
            Ok(name) => name,
            Err(refusal) => {
                shared.journal.stopped(refusal, Some(&origin), None);
                return;
            }
        };

        let names_other_host = name.as_ref().is_some_and(|name| *name != origin.host);
        let verdict = shared.decide(&origin);
        let may_be_allowed_later = matches!(verdict, Verdict::Deny(_)) && !names_other_host;
        let stop = match verdict {
            Verdict::Deny(refusal) => Some(refusal.into()),
            _ if names_other_host => Some(Refusal::HostMismatch.into()),
            Verdict::Intercept => None,
            // With no name, a server that many sites share would pick one itself.
            Verdict::Tunnel(_) if name.is_none() && origin.host.name().is_some() => {
                Some(Refusal::HostMismatch.into())
            }
            Verdict::Tunnel(reach) => {
                let Err((connection, stop)) = Box::pin(self.tunnel(&origin, reach)).await else {
                    return;
                };
                // The failed dial may have used up the client's time.
                self = connection;
                self.deadline = Instant::now() + shared.limits.handshake;
                Some(stop)
            }
        };
        // It is recorded now, as a client that does not trust the proxy's CA will never send a
        // request.
        if let Some(stop) = &stop {
            shared.journal.stopped(stop.clone(), Some(&origin), None);
        }

        let certified_host = name.as_ref().unwrap_or(&origin.host);
        let Ok(config) = shared
            .authority
            .config_for(certified_host, shared.limits.certificates)
        else {
            return;
        };
        let handshake = Box::pin(timeout_at(self.deadline, tls::accept(self.wire, config)));
        let refusal = match handshake.await {
            Ok(Ok(tls)) => {
                let version = if tls.is_http2 {
                    HttpVersion::Http2
                } else {
                    HttpVersion::Http1
                };
                let target = if may_be_allowed_later {
                    Target::Refused { origin }
                } else {
                    Target::new(origin, stop)
                };
                Session::serve(shared, target, self.permit, Box::new(tls), version).await;
                return;
            }
            Ok(Err(cause)) => {
                let needs = "it must speak HTTP, trust the proxy's CA (which $SSL_CERT_FILE holds) \
                             and pin no certificate";
                shared.needs_tunnel(
                    &origin,
                    format_args!("the client broke off TLS ({cause}): {needs}"),
                )
            }
            Err(_elapsed) => too_slow(),
        };
        if stop.is_none() {
            shared.journal.stopped(refusal, Some(&origin), None);
        }
    }

    /// Serves HTTP without TLS.
    async fn intercept_plain(self, target: Target) {
        let version = if self.wire.peeked().starts_with(HTTP2_PREFACE) {
            HttpVersion::Http2
        } else {
            HttpVersion::Http1
        };
        let stream = Box::new(self.wire);
        Session::serve(self.shared, target, self.permit, stream, version).await;
    }

    /// Dials `origin` and passes bytes both ways until they end, or a new policy refuses them. If
    /// the dial fails it gives the connection back, so that the client can be told why.
    async fn tunnel(self, origin: &Origin, reach: Reach) -> Result<(), (Self, Stop)> {
        match dial(self.shared, origin, reach).await {
            Ok(upstream) => {
                self.shared.journal.reached(origin, || Event::Tunnelled {
                    origin: origin.clone(),
                });
                let refused = self.shared.policy.refuses(|policy| {
                    policy.check_tunnel(origin, reach)?;
                    upstream.peer.check(policy)
                });
                let joined = tunnel::join(self.wire, upstream.wire);
                if let Err(refusal) = unless(refused, joined).await {
                    self.shared.journal.stopped(refusal, Some(origin), None);
                }
                Ok(())
            }
            Err(stop) => Err((self, stop)),
        }
    }
}
