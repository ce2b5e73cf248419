//! Reads a request's body, within limits.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use hyper::body::Body;
use skep_proxy::Content;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Code;
use crate::record::Denial;

/// The largest request that Anthropic takes.
const MAX_BYTES: usize = 32 << 20;
/// What all requests together may hold until their answers begin. Further ones wait.
pub(crate) const MAX_HELD: usize = 4 * MAX_BYTES;

/// The body, inflated, and its share of `memory`.
pub(crate) async fn read(
    headers: &HeaderMap,
    body: &mut Content,
    memory: &Arc<Semaphore>,
) -> Result<(Bytes, OwnedSemaphorePermit), Denial> {
    let too_large = || Denial(Code::TooLarge, "a request has at most 32 MiB".to_owned());
    let codings: Vec<_> =
        headers.get_all(header::CONTENT_ENCODING).iter().map(|c| c.as_bytes().to_ascii_lowercase()).collect();
    let is_gzip = match &codings.concat()[..] {
        b"" | b"identity" => false,
        b"gzip" => true,
        _ => return Err(Denial(Code::Encoding, "send the body uncompressed, or with gzip".to_owned())),
    };
    let stated = body.size_hint().exact();
    if stated > Some(MAX_BYTES as u64) {
        return Err(too_large());
    }
    let needed = stated.filter(|_| !is_gzip).unwrap_or(MAX_BYTES as u64) as u32;
    let mut share = memory.clone().acquire_many_owned(needed).await.map_err(|_| too_large())?;
    let mut bytes = Vec::with_capacity(stated.unwrap_or(0) as usize);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Denial::malformed("the request's body broke off"))?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if bytes.len() > MAX_BYTES {
            return Err(too_large());
        }
    }
    if is_gzip {
        let packed = std::mem::take(&mut bytes);
        let inflated = MultiGzDecoder::new(&packed[..]).take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        if inflated.map_err(|_| Denial::malformed("the request's gzip stream is damaged"))? > MAX_BYTES {
            return Err(too_large());
        }
    }
    drop(share.split(share.num_permits().saturating_sub(bytes.len())));
    Ok((bytes.into(), share))
}

/// Reads what is left of a refused request. A client that cannot finish sending reports that, and not the refusal.
pub(crate) async fn discard(body: &mut Content) {
    let mut room = 2 * MAX_BYTES;
    while room > 0
        && !body.is_end_stream()
        && let Some(Ok(frame)) = body.frame().await
    {
        room = room.saturating_sub(frame.data_ref().map_or(1, Bytes::len));
    }
}
