//! Serves a client's HTTP/1 requests, one after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Body;
use tokio::io::AsyncWriteExt;

use super::headers::has_item;
use super::service::answer;
use super::session::Session;
use super::websocket::Switch;
use super::{BodyError, exchange};
use crate::http1::{self, Connection, Decoder, Framing, HeadError, Outgoing, SendError};
use crate::wire::Stream;

/// This much of a body that nobody wanted is read and dropped, to keep the connection. A client
/// that is cut off while it sends may never see its answer.
const MAX_DRAINED: usize = 1 << 20;

/// What a response must know of its request.
struct Asked {
    method: Method,
    version: Version,
    keeps_alive: bool,
    takes_trailers: bool,
}

/// What becomes of a connection after a response.
enum Next {
    Request,
    Close,
    WebSocket(Switch),
}

/// Returns once the connection has ended. The error is that of a head which was refused.
pub(super) async fn serve(
    session: &Arc<Session>,
    stream: Box<dyn Stream>,
) -> Result<(), HeadError> {
    let mut client = Connection::new(stream);
    let outcome = loop {
        let (head, framing) = match read_request(session, &client).await {
            Ok(request) => request,
            Err(HeadError::Closed | HeadError::Io(_)) => break Ok(()),
            Err(error) => {
                let _ = Box::pin(refuse(&client, &error)).await;
                break Err(error);
            }
        };
        match serve_one(session, &client, head, framing).await {
            Ok(Next::Request) => {}
            Ok(Next::Close) => break Ok(()),
            Ok(Next::WebSocket(switch)) => {
                Box::pin(switch.join(client, session.shared.limits.idle)).await;
                return Ok(());
            }
            // An orderly end would pass a response that broke off for a whole one.
            Err(_) => return Ok(()),
        }
    };
    let _ = client.shutdown().await;
    outcome
}

async fn read_request(
    session: &Session,
    client: &Connection,
) -> Result<(Parts, Framing), HeadError> {
    let limit = session.shared.limits.header_bytes;
    let mut head = client.read_head(limit, http1::parse_request).await?;
    session.has_had_request.store(true, Ordering::Relaxed);
    let framing = Framing::of_request(&mut head)?;
    Ok((head, framing))
}

async fn serve_one(
    session: &Arc<Session>,
    client: &Connection,
    head: Parts,
    framing: Framing,
) -> Result<Next, SendError> {
    let mut asked = Asked {
        method: head.method.clone(),
        version: head.version,
        keeps_alive: http1::keeps_alive(head.version, &head.headers),
        takes_trailers: has_item(&head.headers, header::TE, "trailers"),
    };
    let mut body = http1::Body::new(client.clone(), Decoder::new(framing));
    let mut body_dropped = None;
    if !body.is_end_stream() {
        body_dropped = Some(body.when_dropped());
        if head.version == Version::HTTP_11
            && has_item(&head.headers, header::EXPECT, "100-continue")
        {
            client.invite_body();
        }
    }

    let response = answer(session, Request::from_parts(head, Either::Left(body))).await;
    // A client that was never asked for its body may or may not send it.
    if body_dropped.is_some() && client.withdraw_invitation().await? {
        asked.keeps_alive = false;
    }
    let next = respond(client, &asked, response).await?;

    // An upstream may answer before it has the whole body.
    if let Some(dropped) = body_dropped
        && let Ok(rest) = dropped.await
        && rest != Decoder::Done
    {
        let may_drain = matches!(next, Next::Request);
        if !may_drain || !drain(http1::Body::new(client.clone(), rest)).await {
            return Ok(Next::Close);
        }
    }
    Ok(next)
}

async fn respond<B>(
    client: &Connection,
    asked: &Asked,
    response: Response<B>,
) -> Result<Next, SendError>
where
    B: Body<Data = Bytes, Error: Into<BodyError>> + Unpin,
{
    let (mut head, body) = response.into_parts();
    head.version = asked.version;
    let is_http10 = asked.version == Version::HTTP_10;
    // HTTP/1.0 has no chunks, so only the end of the connection ends a body of unknown length.
    let ends_by_close = is_http10 && !head.headers.contains_key(header::CONTENT_LENGTH);

    let next = if let Some(switch) = head.extensions.remove() {
        Next::WebSocket(switch)
    } else if !asked.keeps_alive
        || ends_by_close
        || has_item(&head.headers, header::CONNECTION, "close")
    {
        Next::Close
    } else {
        Next::Request
    };
    let said = match next {
        Next::Close if !is_http10 => Some("close"),
        Next::Request if is_http10 => Some("keep-alive"),
        _ => None,
    };
    if let Some(said) = said {
        let value = HeaderValue::from_static(said);
        head.headers.insert(header::CONNECTION, value);
    }

    let mut outgoing = Outgoing::response(&head, &body, &asked.method);
    if !asked.takes_trailers {
        outgoing.drop_trailers();
    }
    drop(head);
    outgoing.send(client.clone(), body).await?;
    Ok(next)
}

/// Reads the rest of `body`, and returns whether it has ended well within [`MAX_DRAINED`].
async fn drain(body: http1::Body) -> bool {
    let mut body = http_body_util::Limited::new(body, MAX_DRAINED);
    while let Some(frame) = body.frame().await {
        if frame.is_err() {
            return false;
        }
    }
    true
}

/// Tells the client why its head was refused.
async fn refuse(client: &Connection, error: &HeadError) -> Result<Next, SendError> {
    let status = match error {
        HeadError::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    };
    let response: Response<Full<Bytes>> =
        exchange::text_response(status, format_args!("refused a request: {error}"));
    let asked = Asked {
        method: Method::GET,
        version: Version::HTTP_11,
        keeps_alive: false,
        takes_trailers: false,
    };
    respond(client, &asked, response).await
}
