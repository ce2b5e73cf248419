//! Opens one keeper's connections to its hub.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};

use rustls::pki_types::ServerName;
use skep_model::{Context, Result, text};
use skep_node::link;
use tokio::net::TcpStream;
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

use crate::authority::HUB_NAME;
use crate::protocol::{Hello, Purpose, Refusal, VERSION};
use crate::wire::{self, OPENING};
use crate::{Membership, lock};

/// The kernel repeats a lost first packet ever more slowly. A new try finds a hub that is back sooner.
const CONNECTING: std::time::Duration = std::time::Duration::from_secs(5);

/// One keeper's way to its hub.
pub struct Dialer {
    hub: SocketAddr,
    connector: TlsConnector,
    /// What it says first on each connection, but for the purpose.
    pub hello: Hello,
    connections: Mutex<Vec<AbortHandle>>,
}

/// The one thread that carries this process's connections.
pub(super) fn runtime() -> io::Result<&'static Handle> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
    });
    match runtime {
        Ok(runtime) => Ok(runtime.handle()),
        Err(cause) => Err(cause.kind().into()),
    }
}

impl Dialer {
    /// Draws the keeper's key. `identity` is the one that Nomad has given it.
    pub fn new(member: &Membership, colony: &str, attempt: &str, identity: String) -> Result<Self> {
        runtime().cannot("start a thread")?;
        Ok(Self {
            hub: member.hub,
            connector: member.connector()?,
            hello: Hello {
                version: VERSION.to_owned(),
                colony: colony.to_owned(),
                attempt: attempt.to_owned(),
                identity,
                key: text::random_word()? + &text::random_word()?,
                purpose: serde_json::Value::Null,
            },
            connections: Mutex::default(),
        })
    }

    /// Tries once. A hub that is out of reach counts as one that says [`Refusal::Later`].
    pub fn dial(&self, purpose: Purpose) -> Result<UnixStream, Refusal> {
        let unreachable =
            |cause| Refusal::Later(format!("cannot reach the hub at {}: {cause}", self.hub));
        self.try_dial(purpose).map_err(unreachable)?
    }

    fn try_dial(&self, purpose: Purpose) -> io::Result<Result<UnixStream, Refusal>> {
        let name = ServerName::try_from(HUB_NAME).map_err(io::Error::other)?;
        let connect = async {
            let stream = TcpStream::connect(self.hub).await?;
            wire::tune(&stream)?;
            self.connector.connect(name, stream).await
        };
        let stream =
            runtime()?.block_on(async { tokio::time::timeout(CONNECTING, connect).await })??;
        let (socket, connection) = wire::bridge(runtime()?, stream)?;
        let mut connections = lock(&self.connections);
        connections.retain(|other| !other.is_finished());
        connections.push(connection);
        drop(connections);

        let hello = Hello {
            purpose: serde_json::to_value(purpose)?,
            ..self.hello.clone()
        };
        link::send(&socket, &hello)?;
        socket.set_read_timeout(Some(OPENING))?;
        let answer: Result<(), Refusal> = link::receive(&socket)?;
        socket.set_read_timeout(None)?;
        Ok(answer.map(|()| socket))
    }

    /// Ends every connection that it has opened.
    pub(super) fn cut_all(&self) {
        for connection in lock(&self.connections).drain(..) {
            connection.abort();
        }
    }
}
