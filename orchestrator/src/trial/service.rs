//! An HTTPS service on loopback that answers only to its key, and notes each request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::error::{Context, Result};

/// The most of a request that is read.
const MAX_HEAD: u64 = 64 << 10;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) port: u16,
    pub(crate) key: String,
    /// Its self-signed certificate, as PEM.
    pub(crate) certificate: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Service {
    /// Serves `names` for as long as this process lives. With the key, `/echo` gets the request back and any other path
    /// gets `answer`.
    pub(crate) fn start(names: &[&str], answer: &'static str) -> Result<Self> {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let identity = rcgen::generate_simple_self_signed(names).cannot("make the service's certificate")?;
        let private_key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "the proxy uses this provider too, so skep links only one")]
        let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|tls| tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], private_key));
        let tls = Arc::new(tls.cannot("set up the service's TLS")?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot("listen on loopback")?;
        let port = listener.local_addr().cannot("listen on loopback")?.port();

        let key = format!("demo_{}", crate::text::random_word()?);
        let service = Self { port, key, certificate: identity.cert.pem(), requests: Arc::default() };
        let serving = service.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (service, tls) = (serving.clone(), tls.clone());
                thread::spawn(move || service.serve(client, tls, answer));
            }
        });
        Ok(service)
    }

    /// The head of each request so far.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().map(|requests| requests.clone()).unwrap_or_default()
    }

    fn serve(&self, client: TcpStream, tls: Arc<ServerConfig>, answer: &str) -> io::Result<()> {
        let mut stream = StreamOwned::new(ServerConnection::new(tls).map_err(io::Error::other)?, client);
        let lines = BufReader::new((&mut stream).take(MAX_HEAD)).lines();
        let lines: Vec<_> =
            lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<Result<_, _>>()?;
        let head = lines.join("\n");
        let authorised =
            lines.iter().any(|line| line.eq_ignore_ascii_case(&format!("authorization: bearer {}", self.key)));
        let (status, body) = match authorised {
            true if head.starts_with("GET /echo") => ("200 OK", &*head),
            true => ("200 OK", answer),
            false => ("401 Unauthorized", "this service answers only to its real key\n"),
        };
        self.requests.lock().into_iter().for_each(|mut requests| requests.push(head.clone()));
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())?;
        stream.conn.send_close_notify();
        stream.flush()
    }
}
