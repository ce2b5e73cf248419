//! WebSocket connections (RFC 6455), whose messages are masked like any other response.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, Response, header};
use http_body_util::Either;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::open_requests::OpenRequest;
use super::{Received, headers, response};
use crate::http1::Connection;
use crate::secrets::{Masker, Masking};
use crate::wire::Wire;
use crate::{Failure, tunnel};

// The bits of a frame's first byte.
const FINAL: u8 = 0x80;
const EXTENSION_BITS: u8 = 0x70;
const OPCODE: u8 = 0x0f;
/// Set in the opcode of a ping, a pong or a close.
const CONTROL: u8 = 0x08;

/// The opcode of each fragment of a message after its first.
const CONTINUATION: u8 = 0;

/// The bit of the second byte that RFC 6455 calls MASK, which has nothing to do with masking
/// secrets. A server never sets it.
const SCRAMBLED: u8 = 0x80;
/// The longest payload whose length fits in the second byte. No control frame is longer.
const MAX_SHORT_LENGTH: u8 = 125;
/// As the second byte, these say that the length follows in 16 or in 64 bits.
const LENGTH_IN_16_BITS: u8 = 126;
const LENGTH_IN_64_BITS: u8 = 127;

/// A longer frame is passed on as several fragments, so that none is held whole.
const MAX_FRAGMENT: u64 = 64 << 10;

/// Adds the two headers that both ask for a WebSocket and agree to one.
pub(super) fn add_upgrade_headers(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Turns the upstream's 101 into the client's, which has a [`Switch`] among its extensions.
pub(super) fn accept(
    request: Arc<OpenRequest>,
    response: Response<Received>,
    masker: Option<&Arc<Masker>>,
) -> Result<Response<()>, Failure> {
    if !headers::has_item(response.headers(), header::UPGRADE, "websocket") {
        return Err(Failure::Answer(
            "it switched to another protocol than WebSocket".into(),
        ));
    }
    let has_extension = response
        .headers()
        .contains_key(header::SEC_WEBSOCKET_EXTENSIONS);
    if masker.is_some() && has_extension {
        return Err(Failure::Unmaskable("it uses a WebSocket extension".into()));
    }

    let (mut head, Either::Left(body)) = response.into_parts() else {
        return Err(Failure::Answer("HTTP/2 cannot switch protocols".into()));
    };
    response::prepare_head(&mut head, masker);
    add_upgrade_headers(&mut head.headers);
    head.extensions.insert(Switch {
        upstream: body.connection().clone(),
        masker: masker.cloned(),
        _request: request,
    });
    Ok(Response::from_parts(head, ()))
}

/// An upstream that has switched to WebSocket, and waits for the client to.
#[derive(Clone)]
pub(super) struct Switch {
    upstream: Connection,
    masker: Option<Arc<Masker>>,
    /// A new policy that refuses this request closes the connection.
    _request: Arc<OpenRequest>,
}

impl Switch {
    /// Passes bytes between the two connections until they end.
    pub(super) async fn join(self, client: Connection, idle: Duration) {
        let upstream = self.upstream.clone();
        if let Some(masker) = &self.masker {
            join_masked(client, upstream, masker).await;
        } else {
            let [client, upstream] = [client, upstream].map(|end| Wire::new(Box::new(end), idle));
            tunnel::join(client, upstream).await;
        }
    }
}

/// Passes the client's bytes on as they are, and the upstream's frames masked.
async fn join_masked(client: Connection, upstream: Connection, masker: &Arc<Masker>) {
    let (mut from_client, mut to_client) = (client.clone(), client);
    let (from_upstream, mut to_upstream) = (upstream.clone(), upstream);
    let up = async {
        tokio::io::copy(&mut from_client, &mut to_upstream).await?;
        to_upstream.shutdown().await
    };
    let down = mask_frames(BufReader::new(from_upstream), &mut to_client, masker);
    let _ = tokio::try_join!(up, down);
    let _ = to_client.shutdown().await;
}

/// What comes before a frame's payload.
struct FrameHead {
    is_final: bool,
    opcode: u8,
    length: u64,
}

impl FrameHead {
    /// Reads the head of a server's frame. Fails if the payload may be compressed or scrambled, as
    /// it could then not be searched, and on a control frame that is too long.
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let [first, second] = from.read_u16().await?.to_be_bytes();
        let is_unreadable = first & EXTENSION_BITS != 0 || second & SCRAMBLED != 0;
        let is_long_control = first & CONTROL != 0 && second > MAX_SHORT_LENGTH;
        if is_unreadable || is_long_control {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let length = match second {
            LENGTH_IN_16_BITS => from.read_u16().await?.into(),
            LENGTH_IN_64_BITS => from.read_u64().await?,
            length => length.into(),
        };
        Ok(Self {
            is_final: first & FINAL != 0,
            opcode: first & OPCODE,
            length,
        })
    }
}

/// Copies a server's frames with their payloads masked. It ends only with an error: the end of the
/// stream, or a frame that cannot be masked.
async fn mask_frames(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    masker: &Arc<Masker>,
) -> io::Result<()> {
    // A secret may be split over the frames of a message, so they share one masking.
    let mut message = Masking::new(masker);
    loop {
        let frame = FrameHead::read(&mut from).await?;
        let is_control = frame.opcode & CONTROL != 0;
        let mut left = frame.length;
        let mut opcode = frame.opcode;
        loop {
            let mut payload = vec![0; left.min(MAX_FRAGMENT) as usize];
            left -= from.read_exact(&mut payload).await? as u64;
            let is_final = left == 0 && frame.is_final;
            let payload = if is_control {
                // A control frame may come in the middle of a message, and must not grow.
                Masking::fitted(masker).push(payload.into(), true)
            } else {
                message.push(payload.into(), is_final)
            };

            let first_byte = if is_final { FINAL | opcode } else { opcode };
            write_frame(to, first_byte, payload).await?;
            if left == 0 {
                break;
            }
            opcode = CONTINUATION;
        }
    }
}

async fn write_frame(
    to: &mut (impl AsyncWrite + Unpin),
    first: u8,
    payload: Bytes,
) -> io::Result<()> {
    let head = match u16::try_from(payload.len()) {
        Ok(length) if length <= MAX_SHORT_LENGTH.into() => vec![first, length as u8],
        Ok(length) => [&[first, LENGTH_IN_16_BITS][..], &length.to_be_bytes()].concat(),
        Err(_) => {
            let length = payload.len() as u64;
            [&[first, LENGTH_IN_64_BITS][..], &length.to_be_bytes()].concat()
        }
    };
    to.write_all_buf(&mut Buf::chain(&head[..], payload))
        .await?;
    to.flush().await
}

/// Whatever comes in, the frames that go out can be read again.
#[cfg(any(test, fuzzing))]
pub(crate) async fn fuzz_frames(frames: &[u8], masker: &Arc<Masker>) {
    let mut once = Vec::new();
    let mut twice = Vec::new();
    let _ = mask_frames(frames, &mut once, masker).await;
    // The lengths may differ, as each pass holds back the end of an unfinished message.
    let end = mask_frames(&once[..], &mut twice, masker)
        .await
        .unwrap_err();
    assert_eq!(end.kind(), io::ErrorKind::UnexpectedEof);
}
