//! Sends a file as the body of a reply.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::thread;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use futures_util::stream;
use schemars::SchemaGenerator;
use serde_json::{Value, json};
use skep_model::Context;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::problem::Outcome;
use crate::reply::{Reply, described, response};
use crate::request::Request;

const TAR: &str = "application/x-tar";
/// A browser saves this, and never shows or runs it.
const BYTES: &str = "application/octet-stream";
/// How much of a file is sent at a time.
const CHUNK: u64 = 256 << 10;

/// A reply whose body is a file, sent in chunks.
pub(super) struct Attachment {
    media_type: &'static str,
    length: u64,
    chunks: mpsc::Receiver<io::Result<Bytes>>,
}

impl Attachment {
    pub(super) fn of_bytes(request: &Request, bytes: Vec<u8>) -> Outcome<Self> {
        let length = bytes.len() as u64;
        Ok(Self::read(
            io::Cursor::new(bytes),
            length,
            request.stream_permit()?,
        ))
    }

    /// All of `file`, from its start.
    pub(super) fn of_file(mut file: File, permit: OwnedSemaphorePermit) -> Outcome<Self> {
        file.rewind().cannot("read the download")?;
        let length = file.metadata().cannot("read the download")?.len();
        Ok(Self::read(file, length, permit))
    }

    /// The same bytes, said to be a tar archive.
    pub(super) fn into_archive(self) -> Self {
        Self {
            media_type: TAR,
            ..self
        }
    }

    /// Reads the `length` bytes of `file` on a thread, as fast as the client takes them. The thread
    /// holds `permit`.
    fn read(file: impl Read + Send + 'static, length: u64, permit: OwnedSemaphorePermit) -> Self {
        let (sender, chunks) = mpsc::channel(1);
        thread::spawn(move || {
            if let Err(cause) = send_chunks(file, &sender) {
                tracing::warn!("cannot read the download: {cause}");
                // An error in a body breaks the connection off.
                let _ = sender.blocking_send(Err(cause));
            }
            drop(permit);
        });
        Self {
            media_type: BYTES,
            length,
            chunks,
        }
    }
}

/// Sends `file` until it ends or the client goes away.
fn send_chunks(mut file: impl Read, sender: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<()> {
    loop {
        let mut chunk = Vec::new();
        file.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
        if chunk.is_empty() || sender.blocking_send(Ok(chunk.into())).is_err() {
            return Ok(());
        }
    }
}

impl Reply for Attachment {
    fn describe(_: &mut SchemaGenerator) -> Value {
        let mut responses = described(BYTES, json!({}));
        responses["200"]["content"][TAR] = json!({ "schema": {} });
        responses
    }

    fn respond(self) -> Response {
        let Self {
            media_type,
            length,
            mut chunks,
        } = self;
        let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
        let mut response = response(media_type, Body::from_stream(chunks));
        // In HTTP/1.0, which some reverse proxies speak, only this shows that a body was cut short.
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        response
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;

    /// Two and a half chunks.
    const LENGTH: u64 = CHUNK * 5 / 2;

    struct FailingDisk;

    impl Read for FailingDisk {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk failed"))
        }
    }

    fn download(file: impl Read + Send + 'static) -> Response {
        let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        Attachment::read(file, LENGTH, permit).respond()
    }

    #[tokio::test]
    async fn a_download_comes_whole_and_with_its_length() {
        let response = download(io::repeat(7).take(LENGTH));
        assert_eq!(response.headers()[CONTENT_LENGTH], LENGTH.to_string());
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        assert!(body.unwrap() == vec![7; LENGTH as usize]);
    }

    #[tokio::test]
    async fn a_download_whose_read_fails_part_way_ends_in_an_error() {
        let response = download(io::repeat(7).take(CHUNK).chain(FailingDisk));
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        assert_eq!(body.err().unwrap().to_string(), "the disk failed");
    }
}
