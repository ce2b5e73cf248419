//! One request and its response on an HTTP/1 connection to an upstream.

use http::request::Parts;
use http::{Method, Response, StatusCode, response};
use hyper::body::Body;

use super::lease::RequestBody;
use super::parent::Hop;
use crate::http1::{self, Connection, Decoder, Framing, HeadError, Outgoing, SendError};

/// A connection to an upstream, or to a parent proxy that takes plain requests.
pub(super) struct Http1Client {
    pub(super) connection: Connection,
    /// The parent proxy, if it is one.
    pub(super) forwarder: Option<Hop>,
    /// Whether another request may follow, once the last response has been read to its end.
    pub(super) is_reusable: bool,
}

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoResponse {
    #[error(transparent)]
    Request(#[from] SendError),
    #[error(transparent)]
    Response(#[from] HeadError),
}

impl NoResponse {
    /// Whether the upstream may just have closed a kept connection.
    pub(super) fn is_lost_connection(&self) -> bool {
        matches!(
            self,
            Self::Request(SendError::Io(_)) | Self::Response(HeadError::Closed | HeadError::Io(_))
        )
    }
}

impl Http1Client {
    /// Sends a request, and reads the head of its response, of at most `limit` bytes.
    pub(super) async fn send(
        &mut self,
        head: &Parts,
        body: RequestBody,
        limit: usize,
    ) -> Result<Response<http1::Body>, NoResponse> {
        let asks_to_keep = http1::keeps_alive(head.version, &head.headers);
        let has_body = !body.is_end_stream();
        let sending = Outgoing::request(head, &body).send(self.connection.clone(), body);
        let receiving = read_response(&self.connection, &head.method, limit);
        let ((head, framing), is_sent) = if has_body {
            send_while_receiving(sending, receiving).await?
        } else {
            sending.await?;
            (receiving.await?, true)
        };

        self.is_reusable = is_sent
            && asks_to_keep
            && framing != Framing::UntilClose
            && http1::keeps_alive(head.version, &head.headers);
        let body = http1::Body::new(self.connection.clone(), Decoder::new(framing));
        Ok(Response::from_parts(head, body))
    }
}

/// An upstream may answer before it has the whole body, to refuse it or to stream both ways. The
/// rest is then sent by a task of its own. Also returns whether all had been sent before the answer.
async fn send_while_receiving<T>(
    sending: impl Future<Output = Result<(), SendError>> + Send + 'static,
    receiving: impl Future<Output = Result<T, HeadError>>,
) -> Result<(T, bool), NoResponse> {
    let mut sending = Box::pin(sending);
    let mut receiving = std::pin::pin!(receiving);
    tokio::select! {
        biased;
        sent = &mut sending => {
            drop(sending);
            match sent {
                Ok(()) => Ok((receiving.await?, true)),
                // It may have answered, and closed.
                Err(SendError::Io(_)) => Ok((receiving.await?, false)),
                Err(broken_body) => Err(broken_body.into()),
            }
        }
        response = &mut receiving => {
            let response = response?;
            tokio::spawn(sending);
            Ok((response, false))
        }
    }
}

/// Reads the head of the final response, passing over interim ones.
async fn read_response(
    connection: &Connection,
    method: &Method,
    limit: usize,
) -> Result<(response::Parts, Framing), HeadError> {
    loop {
        let mut head = connection.read_head(limit, http1::parse_response).await?;
        if !head.status.is_informational() || head.status == StatusCode::SWITCHING_PROTOCOLS {
            let framing = Framing::of_response(&mut head, method)?;
            return Ok((head, framing));
        }
    }
}
