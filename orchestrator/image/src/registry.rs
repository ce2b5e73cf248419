//! Pulls from a registry, by the OCI distribution protocol, with basic or token authentication.

use std::cell::{OnceCell, RefCell};
use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use skep_http::{Client, Response, Url};

use crate::manifest::{Blob, Contents, Document, Origin, parse, read_document};
use crate::{Digest, Error, Login, Reference, Result, invalid, token};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// How often a request is repeated for a registry that is busy, and a download taken up again that broke off.
const RETRIES: u32 = 3;
/// A registry that asks for a longer pause has a quota that will not be back soon.
const MAX_PAUSE_SECONDS: u64 = 20;

/// An image in a registry, of which only the top manifest has been read.
pub struct Registry<'a> {
    session: Session<'a>,
    digest: Digest,
    top: Vec<u8>,
}

struct Session<'a> {
    client: Client,
    reference: Reference,
    scheme: &'static str,
    find_login: Box<dyn Fn() -> Result<Option<Login>> + 'a>,
    login: OnceCell<Option<Login>>,
    authorization: RefCell<Option<String>>,
}

impl<'a> Registry<'a> {
    /// Asks the registry what `reference` is now. `login` is called only if the registry wants to know who asks.
    pub fn new(reference: &Reference, login: impl Fn() -> Result<Option<Login>> + 'a) -> Result<Self> {
        let mut session = Session {
            client: Client::new(None).map_err(|cause| Error::Failed(cause.to_string()))?,
            reference: reference.clone(),
            scheme: "https",
            find_login: Box::new(login),
            login: OnceCell::new(),
            authorization: RefCell::new(None),
        };
        // A server that wants TLS answers plain HTTP with 400, or hangs up.
        let probe = format!("http://{}/v2/", reference.registry());
        if is_loopback(reference.registry()) && session.send(&probe, &[]).is_ok_and(|answer| answer.status != 400) {
            session.scheme = "http";
        }
        let top = read_document(session.get("manifests", &reference.version(), 0)?.reader())?;
        let digest = Digest::of(&top);
        reference.digest().map_or(Ok(()), |wanted| wanted.check(&digest))?;
        Ok(Self { session, digest, top })
    }
}

impl Origin for Registry<'_> {
    fn digest(&self) -> &Digest {
        &self.digest
    }

    fn contents(&self) -> Result<Contents> {
        let manifest = |blob: &Blob| self.session.get("manifests", &blob.digest.to_string(), 0);
        parse::<Document>(&self.top, "manifest")?.contents(self, |blob| Ok(Box::new(manifest(blob)?.reader())))
    }

    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let body = Box::new(self.session.get("blobs", &blob.digest.to_string(), 0)?.reader());
        Ok(Box::new(Download { session: &self.session, blob: blob.clone(), body, done: 0, breaks: 0 }))
    }
}

impl Session<'_> {
    /// Gets one of the repository's manifests or blobs, from the byte `offset` on.
    fn get(&self, kind: &str, version: &str, offset: u64) -> Result<Response> {
        let (host, repository) = (self.reference.api_host(), &self.reference.repository);
        let url = format!("{}://{host}/v2/{repository}/{kind}/{version}", self.scheme);
        let origin = Url::parse(&url).map_err(invalid)?.origin();
        let range = format!("bytes={offset}-");
        let ask = || {
            let authorization = self.authorization.borrow();
            let mut headers = vec![("Accept", if kind == "manifests" { MANIFEST_TYPES } else { "*/*" })];
            headers.extend(authorization.as_deref().map(|value| ("Authorization", value)));
            headers.extend((offset > 0).then_some(("Range", &*range)));
            let answer = self.send(&url, &headers)?;
            // The storage that a registry redirects to has no say in where the login goes.
            match (answer.url().origin(), answer.status) {
                (storage, status @ (401 | 403)) if storage != origin => Err(Error::Failed(format!(
                    "the registry keeps it at {storage}, which answered with status {status}; try later"
                ))),
                _ => Ok(answer),
            }
        };
        let mut answer = ask()?;
        // Tokens last minutes, so this can come at any point of a pull.
        if answer.status == 401 {
            let authorization = self.authorize(answer.header("www-authenticate").unwrap_or_default())?;
            self.authorization.replace(Some(authorization));
            answer = ask()?;
        }
        self.accept(answer)
    }

    /// The header that meets a challenge.
    fn authorize(&self, challenge: &str) -> Result<String> {
        if self.login.get().is_none() {
            let found = (self.find_login)()?;
            self.login.get_or_init(|| found);
        }
        let login = self.login.get().and_then(Option::as_ref).map(Login::header);
        let Some(service) = token::Service::named_in(challenge) else { return login.ok_or_else(|| self.denied()) };
        let url = service.url(&self.reference.repository, is_loopback(self.reference.registry()))?;
        let headers: Vec<_> = login.iter().map(|login| ("Authorization", &**login)).collect();
        token::header(&read_document(self.accept(self.send(&url, &headers)?)?.reader())?)
    }

    fn send(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response> {
        let mut retries = 0;
        loop {
            let answer =
                self.client.get_following(url, headers).map_err(|cause| Error::Unreachable(cause.to_string()))?;
            let pause = answer.header("retry-after").and_then(|seconds| seconds.parse().ok()).unwrap_or(1 << retries);
            if !matches!(answer.status, 429 | 500 | 502..=504) || retries == RETRIES || pause > MAX_PAUSE_SECONDS {
                return Ok(answer);
            }
            thread::sleep(Duration::from_secs(pause));
            retries += 1;
        }
    }

    /// The body of a refusal is not shown: it may repeat the login.
    fn accept(&self, answer: Response) -> Result<Response> {
        match answer.status {
            200 | 206 => Ok(answer),
            401 | 403 => Err(self.denied()),
            404 => Err(invalid("the registry does not have it; check the name and the tag")),
            429 => Err(Error::Failed("the registry's rate limit is reached; log in to it, or try later".into())),
            status => Err(Error::Failed(format!("the registry answered with status {status}; try later"))),
        }
    }

    fn denied(&self) -> Error {
        let registry = self.reference.registry();
        let cause = match self.login.get() {
            Some(Some(_)) => "refused the login, or has no such image",
            _ => "has no such image, or wants a login",
        };
        invalid(format_args!(
            "the registry {cause}; run `docker login {registry}`, or put USER:PASSWORD in a secret and its name in \
             the setting registry.\"{registry}\".secret"
        ))
    }
}

fn is_loopback(registry: &str) -> bool {
    Url::parse(&format!("http://{registry}")).is_ok_and(|url| url.is_confidential())
}

/// A blob that is asked for again, from where it broke off.
struct Download<'a> {
    session: &'a Session<'a>,
    blob: Blob,
    body: Box<dyn Read>,
    done: u64,
    breaks: u32,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.done < self.blob.size && !buffer.is_empty() {
            if let Ok(length @ 1..) = self.body.read(buffer) {
                self.done += length as u64;
                return Ok(length);
            }
            self.breaks += 1;
            if self.breaks > RETRIES {
                return Err(io::Error::other(Error::Failed("the download keeps breaking off; try later".into())));
            }
            let answer =
                self.session.get("blobs", &self.blob.digest.to_string(), self.done).map_err(io::Error::other)?;
            let repeated = if answer.status == 206 { 0 } else { self.done };
            self.body = Box::new(answer.reader());
            // A failure here shows in the next read.
            let _ = io::copy(&mut self.body.by_ref().take(repeated), &mut io::sink());
        }
        Ok(0)
    }
}
