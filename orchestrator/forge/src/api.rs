//! Calls to a forge's API: the token, retries, paging, and what a failure says.

use std::time::{SystemTime, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_http::{Client, Response, Url};
use skep_proxy::Secret;

use crate::app::App;
use crate::retry::{Setback, Tries};
use crate::{Error, ErrorKind, Kind, Result};

/// A page of 100 pull requests with the longest descriptions that GitHub takes is about 30 MB.
const MAX_REPLY: u64 = 32 << 20;
/// 50,000 items or more. It ends a list that leads in a circle.
const MAX_PAGES: usize = 1000;
/// How much of a forge's complaint is passed on, in characters.
const MAX_COMPLAINT: usize = 400;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) enum Login {
    Token(Secret),
    App(Box<App>),
}

impl Login {
    pub(crate) fn token(token: &Secret) -> Result<Self> {
        let token = token.expose().trim_start_matches('\u{feff}').trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::setup("the forge's token is empty, or more than one word; give the token alone"));
        }
        Ok(Self::Token(Secret::new(token.into())))
    }
}

/// One request.
pub(crate) struct Call<'a> {
    pub(crate) method: &'a str,
    pub(crate) url: &'a str,
    pub(crate) body: Option<&'a Value>,
    /// Whether doing it twice is as good as doing it once.
    pub(crate) repeatable: bool,
}

impl<'a> Call<'a> {
    pub(crate) fn get(url: &'a str) -> Self {
        Self { method: "GET", url, body: None, repeatable: true }
    }
}

pub(crate) struct Api {
    pub(crate) kind: Kind,
    /// Such as `https://api.github.com`.
    pub(crate) root: String,
    /// `owner/name`.
    pub(crate) repository: String,
    login: Login,
    client: Client,
}

impl Api {
    pub(crate) fn new(kind: Kind, web: &Url, repository: &str, login: Login, client: Client) -> Self {
        Self { kind, root: root(kind, web), repository: repository.into(), login, client }
    }

    pub(crate) fn token(&self) -> Result<Secret> {
        match &self.login {
            Login::Token(token) => Ok(token.clone()),
            Login::App(app) => app.token(self),
        }
    }

    /// The URL of `path` under the repository.
    pub(crate) fn url(&self, path: &str) -> String {
        format!("{}/repos/{}{path}", self.root, self.repository)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(self.call(&Call::get(&self.url(path)), &self.token()?)?)
    }

    pub(crate) fn write(&self, method: &str, path: &str, body: &Value) -> Result<Response> {
        self.call(&Call { method, url: &self.url(path), body: Some(body), repeatable: false }, &self.token()?)
    }

    /// Every item of a list whose pages are arrays.
    pub(crate) fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.list_in(path, |page: Option<Vec<T>>| page.unwrap_or_default())
    }

    /// Every item that `items` takes from the pages of a list.
    pub(crate) fn list_in<P: DeserializeOwned, T>(&self, path: &str, items: impl Fn(P) -> Vec<T>) -> Result<Vec<T>> {
        let size = if self.kind == Kind::GitHub { "per_page=100" } else { "limit=50" };
        let first = Url::parse(&self.url(&format!("{path}{}{size}", if path.contains('?') { '&' } else { '?' })))?;
        let (mut url, mut all) = (first.clone(), Vec::new());
        for _ in 0..MAX_PAGES {
            let response = self.call(&Call::get(&url.to_string()), &self.token()?)?;
            let next = response.header("link").and_then(next_link).map(str::to_owned);
            all.extend(items(self.parse(response)?));
            url = match (next, self.kind) {
                (None, _) => return Ok(all),
                // Gitea links to the name that it is configured with, which need not be the one that reaches it.
                (Some(next), Kind::Gitea) => first.join(&next[next.find('?').unwrap_or_default()..])?,
                (Some(next), Kind::GitHub) => url.join(&next)?,
            };
            if url.origin() != first.origin() {
                let (here, there) = (first.origin(), url.origin());
                return Err(Error::setup(format!("{here} continues a list at {there}, which does not get its token")));
            }
        }
        Err(Error::new(ErrorKind::Unavailable, format!("{first} has more than {MAX_PAGES} pages")))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        serde_json::from_slice(&response.bytes(MAX_REPLY)?).map_err(|cause| {
            let (root, kind, column) = (&self.root, self.kind, cause.column());
            Error::setup(format!("{root} does not answer as {kind:?} does (column {column}); check its URL and kind"))
        })
    }

    /// Makes `call` until it succeeds or asking again is of no use.
    pub(crate) fn call(&self, call: &Call, token: &Secret) -> Result<Response> {
        let mut tries = Tries::default();
        loop {
            let (error, setback) = match self.send(call, token) {
                Ok(response) if (200..300).contains(&response.status) => return Ok(response),
                Ok(response) => self.failure(call, response, token),
                Err(cause @ skep_http::Error::Unreachable(..)) => (cause.into(), Some(Setback::Unsent)),
                Err(cause @ skep_http::Error::Broken(..)) => (cause.into(), Some(Setback::Unknown)),
                Err(cause) => (cause.into(), None),
            };
            std::thread::sleep(setback.and_then(|setback| tries.after(setback, call.repeatable)).ok_or(error)?);
        }
    }

    fn send(&self, call: &Call, token: &Secret) -> skep_http::Result<Response> {
        let authorization = Secret::new(format!("Bearer {}", token.expose()));
        let mut headers = vec![("authorization", authorization.expose())];
        match self.kind {
            Kind::GitHub => {
                headers.extend([("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")]);
            }
            Kind::Gitea => headers.push(("accept", "application/json")),
        }
        let Some(body) = call.body else { return self.client.get_following(call.url, &headers) };
        headers.push(("content-type", "application/json"));
        self.client.send(call.method, call.url, &headers, body.to_string().as_bytes())
    }

    fn failure(&self, call: &Call, response: Response, token: &Secret) -> (Error, Option<Setback>) {
        let status = response.status;
        let numbers = ["retry-after", "x-ratelimit-remaining", "x-ratelimit-reset"]
            .map(|name| (name, response.header(name).and_then(|value| value.trim().parse().ok())));
        let said = complaint(&self.parse(response).unwrap_or_default(), token);
        let setback = Setback::of(status, |name| numbers.iter().find(|number| number.0 == name)?.1, &said, now());
        let repository = &self.repository;
        let (kind, fix) = match (status, setback) {
            (_, Some(Setback::Limited(pause))) => {
                (ErrorKind::Unavailable, format!("; the rate limit ends in {} s, try again then", pause.as_secs()))
            }
            (300..400, _) => (ErrorKind::Setup, format!("; {repository} has moved, so correct the remote's URL")),
            (401, _) => (ErrorKind::Setup, "; the credential is wrong or has expired, so replace it".into()),
            (403, _) => (ErrorKind::Setup, format!("; give the credential that permission on {repository}")),
            (404 | 410, _) => {
                (ErrorKind::Setup, format!("; check that it exists and that the credential may see {repository}"))
            }
            (400..500, None) => (ErrorKind::Refused, String::new()),
            _ => (ErrorKind::Unavailable, "; try again later".into()),
        };
        let (method, place) = (call.method, call.url.split('?').next().unwrap_or_default());
        let said = if said.is_empty() { said } else { format!(" ({said})") };
        (Error::new(kind, format!("{method} {place} was answered with {status}{said}{fix}")), setback)
    }
}

/// The messages in a REST or GraphQL error, as one short line that is safe to print.
pub(crate) fn complaint(reply: &Value, token: &Secret) -> String {
    let details = reply["errors"].as_array().into_iter().flatten();
    let parts = [reply].into_iter().chain(details).filter_map(|part| part["message"].as_str().or(part.as_str()));
    let said = parts.collect::<Vec<_>>().join(": ").replace(token.expose(), "[token]");
    said.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_COMPLAINT).collect()
}

/// `text` as one segment of a path or one value of a query.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn root(kind: Kind, web: &Url) -> String {
    let (origin, path) = (web.origin(), web.path().trim_end_matches('/'));
    match (kind, origin.strip_prefix("https://")) {
        (Kind::Gitea, _) => format!("{origin}{path}/api/v1"),
        (Kind::GitHub, Some("github.com" | "www.github.com")) => "https://api.github.com".into(),
        (Kind::GitHub, Some(host)) if host.ends_with(".ghe.com") => format!("https://api.{host}"),
        (Kind::GitHub, _) => format!("{origin}{path}/api/v3"),
    }
}

fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, rest)| rest.contains("rel=\"next\"")).map(|(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_found_from_the_front_page() {
        for (kind, web, wanted) in [
            (Kind::GitHub, "https://GitHub.com/", "https://api.github.com"),
            (Kind::GitHub, "https://acme.ghe.com", "https://api.acme.ghe.com"),
            (Kind::GitHub, "https://git.example:8443", "https://git.example:8443/api/v3"),
            (Kind::Gitea, "https://example.com/git/", "https://example.com/git/api/v1"),
        ] {
            assert_eq!(root(kind, &Url::parse(web).unwrap()), wanted);
        }
    }

    #[test]
    fn a_complaint_is_one_short_line_without_the_token() {
        let reply = serde_json::json!({"message": "no\n\u{1b}[2Jhush", "errors": [{"message": "x".repeat(999)}]});
        let said = complaint(&reply, &Secret::new("hush".into()));
        assert!(said.starts_with("no  [2J[token]: xx") && said.len() == MAX_COMPLAINT, "{said}");
    }
}
