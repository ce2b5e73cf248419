//! Carries instant-acme's requests over skep's one HTTP client.

use std::error::Error;
use std::pin::Pin;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};

/// The longest answer from a CA. A chain of certificates has a few KiB.
pub(crate) const MAX_ANSWER: u64 = 1 << 20;

/// The headers of an answer that ACME gives a meaning.
const HEADERS: [&str; 3] = ["location", "replay-nonce", "retry-after"];

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(crate) struct AcmeHttp(pub(crate) skep_http::Client);

impl HttpClient for AcmeHttp {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let client = self.0.clone();
        Box::pin(async move {
            let response = send_on_thread(client, request).await;
            response
                .map(BytesResponse::from)
                .map_err(instant_acme::Error::Other)
        })
    }
}

async fn send_on_thread(
    client: skep_http::Client,
    request: Request<BodyWrapper<Bytes>>,
) -> Outcome<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    tokio::task::spawn_blocking(move || send(&client, &head, &body)).await?
}

fn send(client: &skep_http::Client, head: &Parts, body: &[u8]) -> Outcome<Response<Full<Bytes>>> {
    let mut headers = Vec::new();
    for (name, value) in &head.headers {
        headers.push((name.as_str(), value.to_str()?));
    }
    let answer = client.send(head.method.as_str(), &head.uri.to_string(), &headers, body)?;

    let mut response = Response::builder().status(answer.status);
    for name in HEADERS {
        if let Some(value) = answer.header(name) {
            response = response.header(name, value);
        }
    }
    Ok(response.body(Full::from(answer.bytes(MAX_ANSWER)?))?)
}
