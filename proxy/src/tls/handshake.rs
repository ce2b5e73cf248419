//! Has rustls do a handshake on a wire, and takes the keys that come of it.

use std::io;
use std::sync::Arc;

use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::kernel::KernelConnection;
use rustls::pki_types::ServerName;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, UnbufferedConnectionCommon, UnbufferedStatus,
};
use rustls::{ClientConfig, ConnectionTrafficSecrets, Error, ServerConfig};
use tokio::io::AsyncWriteExt;

use super::{Tls, invalid, record};
use crate::wire::Wire;

/// What rustls keeps of a connection once it has handed the keys over.
pub(super) enum Secrets {
    Client(KernelConnection<ClientConnectionData>),
    Server(KernelConnection<ServerConnectionData>),
}

impl Secrets {
    pub(super) fn next_for_opening(&mut self) -> Result<(u64, ConnectionTrafficSecrets), Error> {
        match self {
            Self::Client(secrets) => secrets.update_rx_secret(),
            Self::Server(secrets) => secrets.update_rx_secret(),
        }
    }

    pub(super) fn next_for_sealing(&mut self) -> Result<(u64, ConnectionTrafficSecrets), Error> {
        match self {
            Self::Client(secrets) => secrets.update_tx_secret(),
            Self::Server(secrets) => secrets.update_tx_secret(),
        }
    }

    pub(super) fn suite(&self) -> rustls::SupportedCipherSuite {
        match self {
            Self::Client(secrets) => secrets.negotiated_cipher_suite(),
            Self::Server(secrets) => secrets.negotiated_cipher_suite(),
        }
    }
}

/// Does the server's part. `config` must have `enable_secret_extraction`.
pub(crate) async fn accept(mut wire: Wire, config: Arc<ServerConfig>) -> io::Result<Tls> {
    let mut connection = UnbufferedServerConnection::new(config).map_err(invalid)?;
    let process = UnbufferedConnectionCommon::<ServerConnectionData>::process_tls_records;
    run(&mut wire, &mut connection, process).await?;

    let is_http2 = connection.alpn_protocol() == Some(b"h2");
    let extracted = connection.dangerous_into_kernel_connection();
    let (keys, secrets) = extracted.map_err(invalid)?;
    Tls::new(wire, keys, Secrets::Server(secrets), is_http2).map_err(invalid)
}

/// Does the client's part. `config` must have `enable_secret_extraction`.
pub(crate) async fn connect(
    mut wire: Wire,
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
) -> io::Result<Tls> {
    let mut connection = UnbufferedClientConnection::new(config, name).map_err(invalid)?;
    let process = UnbufferedConnectionCommon::<ClientConnectionData>::process_tls_records;
    run(&mut wire, &mut connection, process).await?;

    let is_http2 = connection.alpn_protocol() == Some(b"h2");
    let extracted = connection.dangerous_into_kernel_connection();
    let (keys, secrets) = extracted.map_err(invalid)?;
    Tls::new(wire, keys, Secrets::Client(secrets), is_http2).map_err(invalid)
}

/// rustls has one such function for clients and one for servers.
type Process<Side> = for<'c, 'i> fn(
    &'c mut UnbufferedConnectionCommon<Side>,
    &'i mut [u8],
) -> UnbufferedStatus<'c, 'i, Side>;

/// Returns once the handshake is over. All that follows its last record is still on the wire.
async fn run<Side>(
    wire: &mut Wire,
    connection: &mut UnbufferedConnectionCommon<Side>,
    process: Process<Side>,
) -> io::Result<()> {
    let mut incoming = Incoming::default();
    let mut outgoing = Vec::new();
    loop {
        let UnbufferedStatus { discard, state } = process(connection, &mut incoming.bytes);
        let is_waiting = match state {
            Ok(ConnectionState::EncodeTlsData(record)) => {
                encode(record, &mut outgoing)?;
                false
            }
            Ok(ConnectionState::TransmitTlsData(flight)) => {
                wire.write_all(&std::mem::take(&mut outgoing)).await?;
                wire.flush().await?;
                flight.done();
                false
            }
            Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => true,
            Ok(_closed) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) => {
                // The alert tells the peer why, if that is still there.
                while let Ok(ConnectionState::EncodeTlsData(alert)) =
                    process(connection, &mut incoming.bytes).state
                {
                    encode(alert, &mut outgoing)?;
                    if !connection.wants_write() {
                        break;
                    }
                }
                let _ = wire.write_all(&outgoing).await;
                let _ = wire.flush().await;
                return Err(invalid(error));
            }
        };
        incoming.bytes.drain(..discard);

        if is_waiting {
            if !connection.is_handshaking() {
                return Ok(());
            }
            incoming.take_more(wire).await?;
        }
    }
}

fn encode<Side>(mut record: EncodeTlsData<'_, Side>, outgoing: &mut Vec<u8>) -> io::Result<()> {
    let start = outgoing.len();
    if let Err(EncodeError::InsufficientSize(needs)) = record.encode(&mut []) {
        outgoing.resize(start + needs.required_size, 0);
        let encoded = record.encode(&mut outgoing[start..]);
        encoded.map_err(io::Error::other)?;
    }
    Ok(())
}

/// What rustls has been given, and has not finished with. It limits that to a message of 64 KiB.
#[derive(Default)]
struct Incoming {
    bytes: Vec<u8>,
    left_of_record: usize,
}

impl Incoming {
    /// Takes bytes of one record only, since the next may be for the new keys.
    async fn take_more(&mut self, wire: &mut Wire) -> io::Result<()> {
        while self.left_of_record == 0 {
            match record::length_of(wire.peeked()) {
                Some(length) => self.left_of_record = length,
                None => wire.peek_more().await?,
            }
        }
        if wire.peeked().is_empty() {
            wire.peek_more().await?;
        }

        let count = self.left_of_record.min(wire.peeked().len());
        self.bytes.extend_from_slice(&wire.peeked()[..count]);
        wire.skip(count);
        self.left_of_record -= count;
        Ok(())
    }
}
