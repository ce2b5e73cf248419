//! The end of a CI job's log.

use std::io::{self, Read};

use crate::api::Api;
use crate::{Check, Error, ErrorKind, Result};

/// How many bytes of a log are kept. Its end says why a job failed, and this much of it fits a
/// model's prompt.
const LOG_TAIL: usize = 64 << 10;
/// A log is read no further than this.
const MAX_LOG: u64 = 256 << 20;

/// The end of the log at `url`, or the check's description if the forge gives no log.
pub(crate) fn of(api: &Api, check: &Check, url: Result<Option<String>>) -> Result<String> {
    let log = url.and_then(|url| url.map(|url| download(api, &url)).transpose());
    match log {
        Ok(Some(log)) => Ok(log),
        Err(cause) if cause.kind() == ErrorKind::Unavailable => Err(cause),
        // There is no log, or it has expired, or the credential may not read it.
        Ok(None) | Err(_) => Ok(tail(check.description.as_bytes()).unwrap_or_default()),
    }
}

fn download(api: &Api, url: &str) -> Result<String> {
    tail(api.download(url)?.reader()).map_err(|cause| {
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot read {url}: {cause}"),
        )
    })
}

/// The last [`LOG_TAIL`] bytes of `log`, which is read in pieces so that it is never held whole.
fn tail(log: impl Read) -> io::Result<String> {
    let mut log = log.take(MAX_LOG);
    let mut kept = Vec::new();
    while log.by_ref().take(LOG_TAIL as u64).read_to_end(&mut kept)? > 0 {
        kept.drain(..kept.len().saturating_sub(LOG_TAIL));
    }

    // Replacing bytes that are not UTF-8 can make the text longer, so it is cut once more.
    let text = String::from_utf8_lossy(&kept);
    let start = text.ceil_char_boundary(text.len().saturating_sub(LOG_TAIL));
    Ok(text[start..].into())
}
