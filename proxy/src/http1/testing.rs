//! A relay in memory, for the tests and the fuzzer.

use http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Body, Connection, Decoder, Framing, Outgoing, parse_request, parse_response};
use crate::relay::BodyError;

const HEAD_LIMIT: usize = 4 << 10;

/// Which messages a stream has.
#[derive(Clone, Copy)]
pub(super) enum Messages {
    Requests,
    Responses,
}

/// Reads `input` in pieces of `step` bytes, and writes each message anew. Returns those that were
/// whole, and what ended the stream.
pub(super) async fn relay(messages: Messages, input: &[u8], step: usize) -> (Vec<u8>, String) {
    let (mut peer, stream) = tokio::io::duplex(step);
    let sending = async move {
        let _ = peer.write_all(input).await;
    };
    let relaying = async move {
        let from = Connection::new(Box::new(stream));
        let mut output = Vec::new();
        loop {
            match relay_one(messages, &from).await {
                Ok(message) => output.extend(message),
                Err(end) => return (output, end.to_string()),
            }
        }
    };
    tokio::join!(sending, relaying).1
}

async fn relay_one(messages: Messages, from: &Connection) -> Result<Vec<u8>, BodyError> {
    let body_of = |framing| Body::new(from.clone(), Decoder::new(framing));
    let (outgoing, body) = match messages {
        Messages::Requests => {
            let mut head = from.read_head(HEAD_LIMIT, parse_request).await?;
            if head.uri.path().is_empty() {
                return Err("the proxy passes no such target on".into());
            }
            let body = body_of(Framing::of_request(&mut head)?);
            (Outgoing::request(&head, &body), body)
        }
        Messages::Responses => {
            let mut head = from.read_head(HEAD_LIMIT, parse_response).await?;
            let body = body_of(Framing::of_response(&mut head, &Method::GET)?);
            (Outgoing::response(&head, &body, &Method::GET), body)
        }
    };

    let (to, mut written) = tokio::io::duplex(usize::MAX);
    outgoing.send(Connection::new(Box::new(to)), body).await?;
    let mut message = Vec::new();
    written.read_to_end(&mut message).await?;
    Ok(message)
}

/// Whatever comes in, what goes out is whole messages, which a second relay leaves as they are.
pub(crate) async fn fuzz_messages(input: &[u8], step: usize) {
    // What goes out may be a little longer than what came, and must still fit the limit.
    let input = &input[..input.len().min(HEAD_LIMIT / 2)];
    for messages in [Messages::Requests, Messages::Responses] {
        let (once, _) = relay(messages, input, step).await;
        let (twice, end) = relay(messages, &once, usize::MAX).await;
        let is_at_limit = end == super::HeadError::TooLarge.to_string();
        assert!(
            is_at_limit || once == twice,
            "{end}: {}",
            once.escape_ascii()
        );
    }
}
