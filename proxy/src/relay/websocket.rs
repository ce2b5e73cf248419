//! WebSocket connections (RFC 6455), whose messages are masked like any other response.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, Response, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::session::Session;
use super::{headers, response};
use crate::Failure;
use crate::secrets::{Masker, Masking};
use crate::wire::{Wire, splice};

const FINAL: u8 = 0x80;
const EXTENSION_BITS: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
/// In the second byte. A server never sets it.
const SCRAMBLED: u8 = 0x80;
/// A longer frame is passed on as several fragments, so that none is held whole.
const MAX_FRAGMENT: u64 = 64 << 10;

pub(super) fn mark(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Turns the upstream's 101 into the client's, and joins the two connections once that has been sent.
pub(super) fn accept(
    session: &Arc<Session>,
    client: OnUpgrade,
    mut response: Response<Incoming>,
    masker: Option<&Arc<Masker>>,
) -> Result<Response<()>, Failure> {
    if !headers::has_item(response.headers(), header::UPGRADE, "websocket") {
        return Err(Failure::Answer("it switched to another protocol than WebSocket".into()));
    }
    if masker.is_some() && response.headers().contains_key(header::SEC_WEBSOCKET_EXTENSIONS) {
        return Err(Failure::Unmaskable("it uses a WebSocket extension".into()));
    }
    let upstream = hyper::upgrade::on(&mut response);
    let (mut head, _) = response.into_parts();
    response::prepare_head(&mut head, masker);
    mark(&mut head.headers);

    let (session, masker) = (session.clone(), masker.cloned());
    tokio::spawn(async move {
        // This task holds the session, so the connection still counts against the limit.
        let wire = |stream| Wire::new(Box::new(stream), session.shared.limits.idle);
        let (Ok(client), Ok(upstream)) = (client.await, upstream.await) else { return };
        let (client, upstream) = (TokioIo::new(client), TokioIo::new(upstream));
        let Some(masker) = masker else { return splice(wire(client), wire(upstream)).await };
        let (mut from_client, mut to_client) = tokio::io::split(client);
        let (from_upstream, mut to_upstream) = tokio::io::split(upstream);
        let up = async {
            tokio::io::copy(&mut from_client, &mut to_upstream).await?;
            to_upstream.shutdown().await
        };
        // The frames end only with an error: the end of the stream, or one that cannot be masked.
        let _ = tokio::try_join!(up, mask_frames(BufReader::new(from_upstream), &mut to_client, &masker));
        let _ = to_client.shutdown().await;
    });
    Ok(Response::from_parts(head, ()))
}

async fn mask_frames(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    masker: &Arc<Masker>,
) -> io::Result<()> {
    let mut message = Masking::new(masker);
    loop {
        let [first, second] = from.read_u16().await?.to_be_bytes();
        let is_control = first & CONTROL != 0;
        if first & EXTENSION_BITS != 0 || second & SCRAMBLED != 0 || is_control && second > 125 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut left = match second {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            length => length.into(),
        };
        let mut opcode = first & OPCODE;
        loop {
            let mut payload = vec![0; left.min(MAX_FRAGMENT) as usize];
            left -= from.read_exact(&mut payload).await? as u64;
            let is_final = left == 0 && first & FINAL != 0;
            let payload = if is_control {
                Masking::fitted(masker).push(payload.into(), true)
            } else {
                message.push(payload.into(), is_final)
            };
            write_frame(to, if is_final { FINAL | opcode } else { opcode }, payload).await?;
            // What follows continues this message.
            opcode = 0;
            if left == 0 {
                break;
            }
        }
    }
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), first: u8, payload: Bytes) -> io::Result<()> {
    let head = match u16::try_from(payload.len()) {
        Ok(length @ ..126) => vec![first, length as u8],
        Ok(length) => [&[first, 126][..], &length.to_be_bytes()].concat(),
        Err(_) => [&[first, 127][..], &(payload.len() as u64).to_be_bytes()].concat(),
    };
    to.write_all_buf(&mut Buf::chain(&head[..], payload)).await?;
    to.flush().await
}

/// Whatever comes in, the frames that go out can be read again.
#[cfg(any(test, fuzzing))]
pub(crate) async fn fuzz_frames(frames: &[u8], masker: &Arc<Masker>) {
    let (mut once, mut twice) = (Vec::new(), Vec::new());
    let _ = mask_frames(frames, &mut once, masker).await;
    // The lengths may differ, as each pass holds back the end of an unfinished message.
    let end = mask_frames(&once[..], &mut twice, masker).await.unwrap_err();
    assert_eq!(end.kind(), io::ErrorKind::UnexpectedEof);
}
