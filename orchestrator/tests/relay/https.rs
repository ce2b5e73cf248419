//! A client that goes through the relay, checks the certificate, and sends exactly the headers
//! that it is given.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use super::PATIENCE;
use crate::user::User;

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

#[derive(Clone)]
pub struct Https {
    /// The name that it asks for in the handshake.
    pub name: String,
    /// The address of the relay that it dials, which is also the one that it comes from.
    pub address: IpAddr,
    pub headers: BTreeMap<String, String>,
    config: Arc<ClientConfig>,
}

impl Https {
    pub(super) fn new(name: &str, root_pem: &[u8]) -> Self {
        let root = CertificateDer::from_pem_slice(root_pem).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(root).unwrap();
        let mut config = ClientConfig::builder_with_provider(skep_http::crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        // Each handshake then shows the certificate of the moment.
        config.resumption = rustls::client::Resumption::disabled();
        let client = Self {
            name: name.to_owned(),
            address: Ipv4Addr::LOCALHOST.into(),
            headers: BTreeMap::new(),
            config: Arc::new(config),
        };
        client.with("Host", name).with("Origin", &client.origin())
    }

    pub fn origin(&self) -> String {
        format!("https://{}", self.name)
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name.to_owned(), value.to_owned());
        client
    }

    pub fn without(&self, name: &str) -> Self {
        let mut client = self.clone();
        client.headers.remove(name);
        client
    }

    /// This client with the token of `user`'s install.
    pub fn operator(&self, user: &User) -> Self {
        let token = std::fs::read_to_string(user.path(".config/skep/api-token")).unwrap();
        self.with("Authorization", &format!("Bearer {}", token.trim()))
    }

    /// This client once it has followed the link of `skep open --remote`.
    pub fn signed_in(&self, user: &User) -> Self {
        let code = self.code_of_link(user, &["open", "--remote", "--print"]);
        let reply = self.post("/api/session", json!({ "code": code }));
        self.with_session(&reply.is(200, "").json())
    }

    /// This client with the session that a sign-in has returned.
    pub fn with_session(&self, signed_in: &Value) -> Self {
        self.with("Skep-Session", signed_in["secret"].as_str().unwrap())
    }

    /// The last part of the link that `skep ARGS` prints, which must lead to this client's origin.
    pub fn code_of_link(&self, user: &User, args: &[&str]) -> String {
        let link = user.skep(args).ok().stdout;
        assert!(link.starts_with(&format!("{}/#/", self.origin())), "{link}");
        link.trim().rsplit('/').next().unwrap().to_owned()
    }

    /// Connects, and shakes hands.
    pub fn connect(&self) -> io::Result<Stream> {
        self.shake_hands(TcpStream::connect((self.address, 443))?)
    }

    pub fn shake_hands(&self, mut socket: TcpStream) -> io::Result<Stream> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        let name = self.name.clone().try_into().unwrap();
        let mut tls = ClientConnection::new(self.config.clone(), name).unwrap();
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        Ok(StreamOwned::new(tls, socket))
    }

    /// Sends a request and reads the reply; of an event stream, only its head. It speaks HTTP/1.0,
    /// so that a stream comes without chunked encoding.
    pub fn send_on(
        &self,
        mut stream: Stream,
        method: &str,
        path: &str,
        body: &str,
    ) -> io::Result<Reply> {
        let mut request = format!("{method} {path} HTTP/1.0\r\n");
        for (name, value) in &self.headers {
            request += &format!("{name}: {value}\r\n");
        }
        request += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes())?;

        let mut rest = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if rest.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut bytes = Vec::new();
        if !head.contains("text/event-stream") {
            rest.read_to_end(&mut bytes)?;
        }
        Ok(Reply {
            status: head[9..12].parse().unwrap(),
            text: String::from_utf8_lossy(&bytes).into_owned(),
            head,
            rest,
        })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        let stream = self.connect().unwrap();
        self.send_on(stream, method, path, body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &body.to_string())
    }

    /// Gets `path`, which must succeed, and returns its JSON.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.get(path).is(200, "").json()
    }
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub text: String,
    /// The body of an event stream.
    pub rest: BufReader<Stream>,
}

impl Reply {
    /// Asserts that the reply has this status, and that its body contains `text`.
    #[track_caller]
    pub fn is(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.text.contains(text),
            "{} {}",
            self.status,
            self.text
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect(&self.text)
    }
}
