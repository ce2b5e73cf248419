//! One request. `skep telemetry show` prints the same value that is sent.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use skep_http::{Client, Url};
use skep_model::{Error, Result, text};
use skep_redact::Redactor;

/// How long a receiver may take to answer.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A POST that is ready to be sent.
pub struct Post {
    /// `None` while no address is named.
    pub(crate) url: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    content: Value,
    /// The same content, if it goes as protobuf.
    pub(crate) protobuf: Option<Vec<u8>>,
    pub(crate) timeout: Duration,
    pub(crate) roots: Option<String>,
}

/// A [`Post`] without its headers' values.
#[derive(Serialize)]
pub struct Shown {
    /// Where it goes. `None` while no address is named.
    pub url: Option<String>,
    /// How the body is encoded.
    pub content_type: &'static str,
    /// The names of the operator's headers.
    pub headers: Vec<String>,
    /// The body, as JSON.
    pub body: Value,
}

/// Why a request was not taken.
#[derive(Debug)]
pub enum Failure {
    /// Another try may succeed.
    Passing {
        /// What happened.
        cause: String,
        /// How long the server asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// The server has refused it.
    Lasting(String),
}

impl Failure {
    fn passing(cause: impl ToString) -> Self {
        Self::Passing {
            cause: cause.to_string(),
            retry_after: None,
        }
    }

    /// What happened. Of the URL it names only the origin.
    pub fn cause(&self) -> &str {
        match self {
            Self::Passing { cause, .. } | Self::Lasting(cause) => cause,
        }
    }
}

impl Post {
    pub(crate) fn json(url: Option<String>, content: Value) -> Self {
        Self {
            url,
            headers: Vec::new(),
            content,
            protobuf: None,
            timeout: TIMEOUT,
            roots: None,
        }
    }

    fn content_type(&self) -> &'static str {
        match self.protobuf {
            Some(_) => "application/x-protobuf",
            None => "application/json",
        }
    }

    /// What a person is shown of it.
    pub fn shown(self) -> Shown {
        Shown {
            content_type: self.content_type(),
            url: self.url.map(|url| Redactor::new().redact_str(&url)),
            headers: self.headers.into_iter().map(|(name, _)| name).collect(),
            body: self.content,
        }
    }

    /// Makes one try.
    pub fn send(self) -> Result<(), Failure> {
        let url = self.url.as_deref().unwrap_or_default();
        let url = Url::parse(url).map_err(|_| Failure::Lasting("it has no address".to_owned()))?;
        let origin = url.origin();
        let timeout = self.timeout;

        // The request has its own thread, so that the wait for it can be given up.
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(self.exchange(&url)));
        receiver
            .recv_timeout(timeout)
            .unwrap_or_else(|_| Err(Failure::passing(format!("{origin} did not answer"))))
    }

    fn exchange(self, url: &Url) -> Result<(), Failure> {
        let mut headers = vec![("content-type", self.content_type())];
        for (name, value) in &self.headers {
            headers.push((name, value));
        }
        let body = self.protobuf;
        let body = body.unwrap_or_else(|| text::json(&self.content).into_bytes());
        let response = Client::new(self.roots.as_deref().map(str::as_bytes))
            .and_then(|client| client.send("POST", &url.to_string(), &headers, &body))
            .map_err(Failure::passing)?;

        let cause = format!("{} answered {}", url.origin(), response.status);
        match response.status {
            200..300 => Ok(()),
            // OTLP has a client try these again, and no others.
            429 | 502..=504 => {
                let seconds = response.header("retry-after");
                let seconds = seconds.and_then(|seconds| seconds.parse().ok());
                Err(Failure::Passing {
                    cause,
                    retry_after: seconds.map(Duration::from_secs),
                })
            }
            300..400 => Err(Failure::Lasting(format!(
                "{cause}, and skep follows no redirect"
            ))),
            _ => Err(Failure::Lasting(cause)),
        }
    }
}

/// Fails unless `url` can be posted to. `source` is the flag or the variable that gave it.
pub(crate) fn check_url(url: &str, source: &str) -> Result<()> {
    match Url::parse(url) {
        Ok(_) => Ok(()),
        Err(cause) => Err(Error::usage(format_args!("{source} is wrong: {cause}"))),
    }
}

/// `url`, ready to have a path added.
pub(crate) fn base_url(url: &str, source: &str) -> Result<String> {
    check_url(url, source)?;
    let url = url.trim().trim_end_matches('/');
    let has_own_path = ["/v1/traces", "/v1/metrics", "/v1/logs"]
        .iter()
        .any(|path| url.ends_with(path));
    if url.contains(['?', '#']) || has_own_path {
        return Err(Error::usage(format_args!(
            "{source} is a base address, to which skep adds a path such as /v1/traces; leave out that path, and any \
             `?` or `#`"
        )));
    }
    Ok(url.to_owned())
}
