//! Admits the connections of members' keepers.
//!
//! A connection must show a member's certificate, and name a colony's present attempt. The first
//! one must also bring Nomad's word that it is that attempt's allocation, on that member. Later ones
//! must have the same key. All that a connection can then reach is that one colony's.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skep_model::{Context, Error, Result, Status};
use skep_node::link;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio_rustls::TlsAcceptor;

use super::Shared;
use super::ending::Departure;
use super::placement::Keeper;
use super::tenant::Tenant;
use crate::nomad::job;
use crate::protocol::{Hello, Purpose, Refusal, VERSION};
use crate::sha256;
use crate::wire::{self, OPENING};

/// The most connections that have not shown a member's certificate yet.
const MAX_HANDSHAKES: usize = 512;
/// A hello has about 2 KiB.
const MAX_HELLO: usize = 16 << 10;
/// The most connections of one keeper: one for each model call, `skep exec` and client of a port.
const MAX_CONNECTIONS: usize = 1024;
/// With no descriptors left, `accept` fails at once.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn open(hub: &Arc<Shared>, listener: TcpListener, acceptor: TlsAcceptor) -> Result<()> {
    let _inside = hub.runtime.enter();
    let listener = listener
        .set_nonblocking(true)
        .and_then(|()| tokio::net::TcpListener::from_std(listener))
        .cannot("start the fleet's hub")?;
    hub.runtime.spawn(accept(hub.clone(), listener, acceptor));
    Ok(())
}

async fn accept(hub: Arc<Shared>, listener: tokio::net::TcpListener, acceptor: TlsAcceptor) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let greeting = greet(hub.clone(), stream, acceptor.clone());
        tokio::spawn(async move {
            // A stranger's failure is of no interest.
            let _ = tokio::time::timeout(OPENING, greeting).await;
            drop(permit);
        });
    }
}

async fn greet(hub: Arc<Shared>, stream: TcpStream, acceptor: TlsAcceptor) -> io::Result<()> {
    wire::tune(&stream)?;
    let stream = acceptor.accept(stream).await?;
    let (_, session) = stream.get_ref();
    let certificates = session.peer_certificates().unwrap_or_default();
    let certificate = certificates
        .first()
        .cloned()
        .ok_or(io::ErrorKind::PermissionDenied)?;
    let (socket, connection) = wire::bridge(hub.runtime.handle(), stream)?;

    std::thread::Builder::new().spawn(move || {
        let member = hub.fleet.member_with(&certificate);
        if let Err(cause) = serve(&hub, member, socket, connection) {
            tracing::debug!("a keeper's connection ends: {cause}");
        }
    })?;
    Ok(())
}

fn serve(
    hub: &Shared,
    member: Option<String>,
    socket: UnixStream,
    connection: AbortHandle,
) -> Result<()> {
    const READING: &str = "read a keeper's hello";
    socket.set_read_timeout(Some(OPENING)).cannot(READING)?;
    let hello: Hello = link::receive_at_most(&socket, MAX_HELLO).cannot(READING)?;

    let admitted = match member {
        Some(member) => admit(hub, member, &hello, connection),
        None => Err(Refusal::Final(
            "this member has been removed from the fleet".to_owned(),
        )),
    };
    let answer = admitted.as_ref().map(drop);
    link::send(&socket, &answer).cannot("answer a keeper")?;
    let Ok((tenant, purpose)) = admitted else {
        return Ok(());
    };

    // From here on, the watch cuts the connections of a keeper that is silent.
    socket.set_read_timeout(None).cannot(READING)?;
    let attempt = &hello.attempt;
    match purpose {
        // This one lasts as long as the colony, and a new thread has touched less of its stack.
        Purpose::Control => {
            let serve = move || tenant.serve_control(&hello.attempt, socket);
            let spawned = std::thread::Builder::new().spawn(serve);
            spawned.map(drop).cannot("serve a keeper")
        }
        Purpose::Brief => tenant.send_brief(attempt, &socket),
        Purpose::Asset(index) => tenant.send_asset(index, &socket),
        Purpose::Files => tenant.send_files(&socket),
        Purpose::Provisions => tenant.send_provisions(attempt, &socket),
        Purpose::Secrets => tenant.send_secrets(&socket),
        Purpose::Upload { number, turns } => tenant.take_upload(attempt, number, turns, &socket),
        Purpose::Models => tenant.serve_model_call(attempt, socket),
        Purpose::Recall => tenant.serve_recall(attempt, socket),
        Purpose::Opened(number) => tenant.take_opened(attempt, number, socket),
    }
}

fn admit(
    hub: &Shared,
    member: String,
    hello: &Hello,
    connection: AbortHandle,
) -> Result<(Arc<Tenant>, Purpose), Refusal> {
    // The answer is the same whether or not there is such a colony.
    let over = || Refusal::Final("this attempt is over, or is not this keeper's".to_owned());
    let later = |error: Error| Refusal::Later(error.to_string());
    let tenant = hub.tenant(&hello.colony).ok_or_else(over)?;
    let keeper = Keeper {
        member,
        key: sha256(hello.key.as_bytes()),
    };

    let is_first = tenant
        .state_of(&hello.attempt)
        .map_err(|_| over())?
        .placement
        .attempt
        .keeper
        .is_none();
    if is_first {
        let job = job::name(&hello.colony, &hello.attempt);
        let allocation = hub.nomad.identify(&hello.identity).map_err(later)?;
        if !allocation.is_some_and(|it| it.job == job && it.node_name == keeper.member) {
            return Err(over());
        }
        tenant.bind(&hello.attempt, &keeper).map_err(later)?;
    }

    let mut state = tenant.state_of(&hello.attempt).map_err(|_| over())?;
    if state.placement.attempt.keeper.as_ref() != Some(&keeper) {
        return Err(over());
    }
    if hello.version != VERSION {
        drop(state);
        return Err(refuse_version(&tenant, keeper.member, hello));
    }
    let purpose = serde_json::from_value(hello.purpose.clone())
        .map_err(|_| Refusal::Final("the hub knows no such purpose".to_owned()))?;

    if matches!(purpose, Purpose::Control) {
        state.line.cut();
    }
    state.line.connections.retain(|other| !other.is_finished());
    if state.line.connections.len() >= MAX_CONNECTIONS {
        return Err(Refusal::Later(
            "this keeper has too many connections".to_owned(),
        ));
    }
    state.line.connections.push(connection);
    drop(state);
    Ok((tenant, purpose))
}

fn refuse_version(tenant: &Arc<Tenant>, member: String, hello: &Hello) -> Refusal {
    let theirs = skep_model::text::shortened(&hello.version, 60);
    let cause = format!(
        "it runs skep {theirs}, and the hub runs {VERSION}; install the same on both, and restart `skep serve`"
    );
    let error = Error::failed(&cause);
    tenant.depart(&hello.attempt, Departure::Unfit { member, error });
    Refusal::Final(cause)
}

impl Tenant {
    /// Makes `keeper` the attempt's one keeper, unless another has come first.
    fn bind(&self, attempt: &str, keeper: &Keeper) -> Result<()> {
        let mut state = self.state_of(attempt)?;
        if state.placement.attempt.keeper.is_some() {
            return Ok(());
        }
        state.placement.attempt.keeper = Some(keeper.clone());
        state.line.heard = Instant::now();
        let saved = self
            .take_lease(&state, Some(Status::Starting))
            .and_then(|()| self.save(&state));
        if saved.is_err() {
            state.placement.attempt.keeper = None;
        }
        tracing::info!(
            colony = self.id(),
            member = keeper.member,
            "a keeper has come"
        );
        saved
    }
}
