//! Signs a request again with the real AWS keys (Signature Version 4).

use std::collections::BTreeSet;

use http::request::Parts;
use http::{HeaderName, HeaderValue, header};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Body;
use percent_encoding::{percent_decode_str, percent_encode};
use ring::{digest, hmac};
use time::OffsetDateTime;
use tokio::sync::SemaphorePermit;
use zeroize::Zeroizing;

use super::swap::{RESERVED, SESSION_HEADER, sensitive};
use super::value::AwsKeys;
use super::vault::{Entry, Vault};
use crate::Refusal;
use crate::upstream::RequestBody;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE_HEADER: HeaderName = HeaderName::from_static("x-amz-date");
/// A body whose hash the client does not state is held to be hashed. Bedrock, which takes the largest, stops at 25 MB.
const MAX_BODY: usize = 32 << 20;
/// All such bodies together.
pub(super) const BUFFER_BYTES: usize = 4 * MAX_BODY;

/// What the client's signature asked for.
pub(crate) struct Signing<'a> {
    key_id: &'a str,
    keys: &'a AwsKeys,
    region: String,
    service: String,
    headers: BTreeSet<String>,
}

impl<'a> Signing<'a> {
    /// `None` unless `authorization` is a signature by the placeholder of `entry`.
    pub(super) fn parse(authorization: &HeaderValue, entry: &'a Entry) -> Option<Self> {
        let fields = authorization.to_str().ok()?.strip_prefix(ALGORITHM)?;
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let [key_id, _date, region, service, "aws4_request"] = field("Credential=")?.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let is_word = |word: &str| word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        (key_id == entry.placeholder && is_word(region) && is_word(service)).then_some(Self {
            key_id: entry.credential.token.expose(),
            keys: entry.credential.aws.as_ref()?,
            region: region.to_owned(),
            service: service.to_owned(),
            headers: field("SignedHeaders=")?.split(';').map(str::to_ascii_lowercase).collect(),
        })
    }

    fn apply(mut self, head: &mut Parts, payload_hash: &str, now: OffsetDateTime) -> Option<()> {
        let date = format!("{:04}{:02}{:02}", now.year(), u8::from(now.month()), now.day());
        let moment = format!("{date}T{:02}{:02}{:02}Z", now.hour(), now.minute(), now.second());
        head.headers.remove(header::AUTHORIZATION);
        head.headers.insert(DATE_HEADER, moment.parse().ok()?);
        if let Some(session) = &self.keys.session {
            head.headers.insert(SESSION_HEADER, sensitive(&[session.expose().as_bytes()])?);
        }
        self.headers.extend([header::HOST, DATE_HEADER, SESSION_HEADER].map(|name| name.to_string()));
        self.headers.retain(|name| head.headers.contains_key(name));

        let mut canonical =
            Zeroizing::new(Vec::from(format!("{}\n{}\n{}\n", head.method, self.path(head), query(head))));
        for name in &self.headers {
            let values = head.headers.get_all(name).into_iter().map(|value| {
                value
                    .as_bytes()
                    .split(u8::is_ascii_whitespace)
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>()
                    .join(&b' ')
            });
            canonical.extend([name.as_bytes(), b":", &values.collect::<Vec<_>>().join(&b','), b"\n"].concat());
        }
        let names = Vec::from_iter(self.headers).join(";");
        canonical.extend(format!("\n{names}\n{payload_hash}").bytes());

        let scope = format!("{date}/{}/{}/aws4_request", self.region, self.service);
        let to_sign = format!("{ALGORITHM}\n{moment}\n{scope}\n{}", sha256(&canonical));
        let secret = Zeroizing::new([b"AWS4", self.keys.secret_key.expose().as_bytes()].concat());
        let signature = scope.split('/').chain([&*to_sign]).fold(secret, |key, step| {
            Zeroizing::new(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes()).as_ref().to_vec())
        });
        let rest = format!("/{scope}, SignedHeaders={names}, Signature={}", hex(&signature));
        let value = sensitive(&[ALGORITHM.as_bytes(), b" Credential=", self.key_id.as_bytes(), rest.as_bytes()])?;
        head.headers.insert(header::AUTHORIZATION, value);
        Some(())
    }

    /// S3 signs a path encoded once and as it is; every other service, normalised and encoded once more.
    fn path(&self, head: &Parts) -> String {
        let path = head.uri.path();
        if self.service == "s3" || self.service.starts_with("s3-") || self.service == "s3express" {
            return path.split('/').map(encode_again).collect::<Vec<_>>().join("/");
        }
        let mut segments = Vec::new();
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(segments.pop()),
                _ => segments.push(percent_encode(segment.as_bytes(), RESERVED).to_string()),
            }
        }
        format!("/{}{}", segments.join("/"), if path.ends_with('/') && !segments.is_empty() { "/" } else { "" })
    }
}

/// Signs `head`, reading `body` first if its hash is needed. The permit accounts for a body held in memory.
pub(crate) async fn sign<'v>(
    signing: Signing<'_>,
    head: &mut Parts,
    body: RequestBody,
    vault: &'v Vault,
) -> Result<(RequestBody, Option<SemaphorePermit<'v>>), Refusal> {
    let stated = head.headers.get("x-amz-content-sha256").and_then(|value| value.to_str().ok());
    let (hash, body, permit) = match stated {
        Some(hash) if hash.starts_with("STREAMING-AWS4") => {
            return Err(Refusal::malformed(
                "a body with a signature on each chunk cannot be signed again; turn chunk signing off",
            ));
        }
        Some(hash) => (hash.to_owned(), body, None),
        None => {
            let too_large = || Refusal::limit("the size of a body to sign (32 MiB)");
            let size = body.size_hint().upper().unwrap_or(MAX_BODY as u64);
            let size = u32::try_from(size).ok().filter(|&size| size as usize <= MAX_BODY).ok_or_else(too_large)?;
            let permit = vault.signing_buffer.acquire_many(size).await.ok();
            let (mut body, mut bytes) = (Limited::new(body, MAX_BODY), Vec::new());
            // Copied as it arrives: a chunk of one byte may keep a whole read buffer alive.
            while let Some(frame) = body.frame().await {
                let frame =
                    frame.map_err(|_| Refusal::malformed("the body to sign was cut short, or is over 32 MiB"))?;
                bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            }
            (sha256(&bytes), Either::Right(Full::from(bytes)), permit)
        }
    };
    signing
        .apply(head, &hash, OffsetDateTime::now_utc())
        .ok_or_else(|| Refusal::malformed("the request cannot be signed"))?;
    Ok((body, permit))
}

fn query(head: &Parts) -> String {
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let mut pairs: Vec<_> = pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(name, value)| [name, value].map(|text| encode_again(&text.replace('+', " "))))
        .collect();
    pairs.sort();
    pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
}

fn encode_again(text: &str) -> String {
    percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string()
}

fn sha256(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
