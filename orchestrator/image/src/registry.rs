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
/// How often a request to a busy registry is repeated, and how often a download that broke off is
/// resumed.
const RETRIES: u32 = 3;
/// A registry that asks for a longer pause has a quota that will not be back soon.
const MAX_PAUSE_SECONDS: u64 = 20;

/// An image in a registry, of which only the top manifest has been read.
pub struct Registry<'a> {
    session: Session<'a>,
    digest: Digest,
    /// The index or manifest that the reference led to.
    top: Vec<u8>,
}

/// The two kinds of thing that a registry serves, each under a path of its own.
#[derive(Clone, Copy)]
enum Resource {
    /// A manifest or an index.
    Manifest,
    /// A layer or a config.
    Blob,
}

impl Resource {
    fn path(self) -> &'static str {
        match self {
            Self::Manifest => "manifests",
            Self::Blob => "blobs",
        }
    }

    fn media_types(self) -> &'static str {
        match self {
            Self::Manifest => MANIFEST_TYPES,
            Self::Blob => "*/*",
        }
    }
}

/// The requests for one repository, and the authorization that they share.
struct Session<'a> {
    client: Client,
    reference: Reference,
    scheme: &'static str,
    find_login: Box<dyn Fn() -> Result<Option<Login>> + 'a>,
    /// What `find_login` gave, once the registry has asked.
    login: OnceCell<Option<Login>>,
    /// The header that answered the registry's latest challenge.
    authorization: RefCell<Option<String>>,
}

impl<'a> Registry<'a> {
    /// Asks the registry what `reference` is now. `login` is called only if the registry wants to
    /// know who asks.
    pub fn new(
        reference: &Reference,
        login: impl Fn() -> Result<Option<Login>> + 'a,
    ) -> Result<Self> {
        let mut session = Session {
            client: Client::new(None).map_err(|cause| Error::Failed(cause.to_string()))?,
            reference: reference.clone(),
            scheme: "https",
            find_login: Box::new(login),
            login: OnceCell::new(),
            authorization: RefCell::new(None),
        };
        if is_loopback(reference.registry()) && session.speaks_plain_http() {
            session.scheme = "http";
        }

        let answer = session.get(Resource::Manifest, &reference.version(), 0)?;
        let top = read_document(answer.reader())?;
        let digest = Digest::of(&top);
        if let Some(wanted) = reference.digest() {
            wanted.check(&digest)?;
        }
        Ok(Self {
            session,
            digest,
            top,
        })
    }
}

impl Origin for Registry<'_> {
    fn digest(&self) -> &Digest {
        &self.digest
    }

    fn contents(&self) -> Result<Contents> {
        let top: Document = parse(&self.top, "manifest")?;
        top.contents(self, |blob| {
            let digest = blob.digest.to_string();
            let answer = self.session.get(Resource::Manifest, &digest, 0)?;
            Ok(Box::new(answer.reader()))
        })
    }

    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let answer = self.session.get_blob(blob, 0)?;
        Ok(Box::new(Download {
            session: &self.session,
            blob: blob.clone(),
            body: Box::new(answer.reader()),
            done: 0,
            breaks: 0,
        }))
    }
}

impl Session<'_> {
    /// A server that wants TLS answers plain HTTP with 400, or hangs up.
    fn speaks_plain_http(&self) -> bool {
        let probe = format!("http://{}/v2/", self.reference.registry());
        self.send(&probe, &[])
            .is_ok_and(|answer| answer.status != 400)
    }

    fn get_blob(&self, blob: &Blob, offset: u64) -> Result<Response> {
        self.get(Resource::Blob, &blob.digest.to_string(), offset)
    }

    /// Gets one of the repository's manifests or blobs by its tag or digest, from the byte `offset`
    /// on. It logs in if the registry asks.
    fn get(&self, resource: Resource, version: &str, offset: u64) -> Result<Response> {
        let url = format!(
            "{}://{}/v2/{}/{}/{version}",
            self.scheme,
            self.reference.api_host(),
            self.reference.repository,
            resource.path(),
        );
        let mut answer = self.request(&url, resource, offset)?;

        // Tokens last minutes, so this can come at any point of a pull.
        if answer.status == 401 {
            let challenge = answer.header("www-authenticate").unwrap_or_default();
            let authorization = self.authorize(challenge)?;
            self.authorization.replace(Some(authorization));
            answer = self.request(&url, resource, offset)?;
        }
        self.check_status(answer)
    }

    /// Asks for `url` with the authorization that the session has now.
    fn request(&self, url: &str, resource: Resource, offset: u64) -> Result<Response> {
        let registry = Url::parse(url).map_err(invalid)?.origin();
        let authorization = self.authorization.borrow();
        let range = format!("bytes={offset}-");

        let mut headers = vec![("Accept", resource.media_types())];
        if let Some(authorization) = authorization.as_deref() {
            headers.push(("Authorization", authorization));
        }
        if offset > 0 {
            headers.push(("Range", &range));
        }
        let answer = self.send(url, &headers)?;

        // A registry may redirect to storage elsewhere. A challenge from there is never answered,
        // because it could name any place to send the login to.
        let storage = answer.url().origin();
        let status = answer.status;
        if storage != registry && matches!(status, 401 | 403) {
            return Err(Error::Failed(format!(
                "the registry keeps it at {storage}, which answered with status {status}; try later"
            )));
        }
        Ok(answer)
    }

    /// The `Authorization` header that meets a challenge: a token if the challenge names a service
    /// that gives them, or else the login itself.
    fn authorize(&self, challenge: &str) -> Result<String> {
        let login = self.login()?.and_then(Login::header);
        let Some(service) = token::Service::named_in(challenge) else {
            return login.ok_or_else(|| self.denied());
        };

        let registry_is_local = is_loopback(self.reference.registry());
        let repository = &self.reference.repository;
        if let Some(identity) = self.login()?.and_then(Login::identity_token) {
            let headers = [("Content-Type", "application/x-www-form-urlencoded")];
            let form = service.refresh_form(repository, identity);
            let answer = self
                .client
                .send(
                    "POST",
                    service.realm(registry_is_local)?,
                    &headers,
                    form.as_bytes(),
                )
                .map_err(|cause| Error::Unreachable(cause.to_string()))?;
            return token::header(&read_document(self.check_status(answer)?.reader())?);
        }

        let url = service.url(repository, registry_is_local)?;
        let mut headers = Vec::new();
        if let Some(login) = login.as_deref() {
            headers.push(("Authorization", login));
        }
        let answer = self.check_status(self.send(&url, &headers)?)?;
        token::header(&read_document(answer.reader())?)
    }

    /// The user's login, which is looked for only once.
    fn login(&self) -> Result<Option<&Login>> {
        if let Some(login) = self.login.get() {
            return Ok(login.as_ref());
        }
        let found = (self.find_login)()?;
        Ok(self.login.get_or_init(|| found).as_ref())
    }

    /// Makes one request, and repeats it while the server is busy.
    fn send(&self, url: &str, headers: &[(&str, &str)]) -> Result<Response> {
        let mut retries = 0;
        loop {
            let answer = self
                .client
                .get_following(url, headers)
                .map_err(|cause| Error::Unreachable(cause.to_string()))?;
            let is_busy = matches!(answer.status, 429 | 500 | 502..=504);
            if !is_busy || retries == RETRIES {
                return Ok(answer);
            }

            // Unless the server names a pause, it doubles each time.
            let pause = answer
                .header("retry-after")
                .and_then(|seconds| seconds.parse().ok())
                .unwrap_or(1 << retries);
            if pause > MAX_PAUSE_SECONDS {
                return Ok(answer);
            }
            thread::sleep(Duration::from_secs(pause));
            retries += 1;
        }
    }

    /// Turns a refusal into an error. Its body is not shown, because that may repeat the login.
    fn check_status(&self, answer: Response) -> Result<Response> {
        match answer.status {
            200 | 206 => Ok(answer),
            401 | 403 => Err(self.denied()),
            404 => Err(invalid(
                "the registry does not have it; check the name and the tag",
            )),
            429 => Err(Error::Failed(
                "the registry's rate limit is reached; log in to it, or try later".into(),
            )),
            status => Err(Error::Failed(format!(
                "the registry answered with status {status}; try later"
            ))),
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

/// Whether `registry` is on this host: only there does plain HTTP count as confidential.
fn is_loopback(registry: &str) -> bool {
    Url::parse(&format!("http://{registry}")).is_ok_and(|url| url.is_confidential())
}

/// The bytes of a blob. If the connection breaks, the download is resumed from where it was.
struct Download<'a> {
    session: &'a Session<'a>,
    blob: Blob,
    body: Box<dyn Read>,
    /// How many bytes have been read.
    done: u64,
    /// How often the connection has broken.
    breaks: u32,
}

impl Download<'_> {
    fn resume(&mut self) -> Result<()> {
        self.breaks += 1;
        if self.breaks > RETRIES {
            return Err(Error::Failed(
                "the download keeps breaking off; try later".into(),
            ));
        }

        let answer = self.session.get_blob(&self.blob, self.done)?;
        // A server that ignores the range sends the blob from its start.
        let repeated = if answer.status == 206 { 0 } else { self.done };
        self.body = Box::new(answer.reader());
        // A failure here shows in the next read.
        let _ = io::copy(&mut self.body.by_ref().take(repeated), &mut io::sink());
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.done < self.blob.size && !buffer.is_empty() {
            match self.body.read(buffer) {
                Ok(0) | Err(_) => self.resume().map_err(io::Error::other)?,
                Ok(length) => {
                    self.done += length as u64;
                    return Ok(length);
                }
            }
        }
        Ok(0)
    }
}
