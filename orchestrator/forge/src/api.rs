//! Calls to a forge's API: the token, retries, redirects and paging.

mod cache;
mod failure;

use std::time::{SystemTime, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_http::{Client, Response, Url};
use skep_proxy::Secret;
use time::OffsetDateTime;

use self::cache::{Cache, Page};
use self::failure::Failure;
pub(crate) use self::failure::error_message;
use crate::app::App;
use crate::retry::Tries;
use crate::{Error, ErrorKind, Kind, PushRight, Result, Settings};

/// The largest reply. A page of 100 pull requests with the longest descriptions that GitHub takes
/// is about 30 MB.
const MAX_REPLY: u64 = 32 << 20;
/// The most pages of one list, which hold 50,000 items or more. This ends a list that leads in a
/// circle.
const MAX_PAGES: usize = 1000;
const NOT_MODIFIED: u16 = 304;
/// All but the characters that mean nothing special anywhere in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Where the token for a call comes from.
pub(crate) enum Login {
    Token(Secret),
    App(Box<App>),
}

impl Login {
    /// A fixed token, without any white space around it.
    pub(crate) fn token(token: &Secret) -> Result<Self> {
        let token = token.expose().trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::setup(
                "the forge's token is empty, or more than one word; give the token alone",
            ));
        }
        Ok(Self::Token(Secret::new(token.into())))
    }
}

/// One request.
pub(crate) struct Call<'a> {
    pub(crate) method: &'a str,
    pub(crate) url: &'a str,
    pub(crate) body: Option<&'a Value>,
    /// Whether doing it twice is as good as doing it once. Only then is it sent again when its
    /// outcome is not known.
    pub(crate) repeatable: bool,
    /// The ETag of an earlier reply, which makes a read conditional.
    pub(crate) etag: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub(crate) fn get(url: &'a str) -> Self {
        Self {
            method: "GET",
            url,
            body: None,
            repeatable: true,
            etag: None,
        }
    }

    pub(crate) fn write(method: &'a str, url: &'a str, body: &'a Value) -> Self {
        Self {
            method,
            url,
            body: Some(body),
            repeatable: false,
            etag: None,
        }
    }
}

/// The API of one repository.
pub(crate) struct Api {
    pub(crate) kind: Kind,
    /// Such as `https://api.github.com`.
    pub(crate) root: String,
    /// `owner/name`.
    pub(crate) repository: String,
    /// The fork that pull requests come from, if they do.
    pub(crate) fork: Option<String>,
    login: Login,
    client: Client,
    cache: Option<Cache>,
}

impl Api {
    pub(crate) fn new(
        kind: Kind,
        web: &Url,
        repository: &str,
        login: Login,
        client: Client,
        settings: Settings,
    ) -> Self {
        Self {
            kind,
            root: root(kind, web),
            repository: repository.into(),
            fork: settings.fork,
            login,
            client,
            cache: settings.cache.map(Cache),
        }
    }

    /// The token for the next call. An App may have to get a new one first.
    pub(crate) fn token(&self) -> Result<Secret> {
        self.token_with(PushRight::Contents)
    }

    pub(crate) fn token_with(&self, right: PushRight) -> Result<Secret> {
        match (&self.login, right) {
            (Login::Token(token), _) => Ok(token.clone()),
            (Login::App(app), PushRight::Contents) => app.token(self),
            (Login::App(app), PushRight::Workflows) => app.token_for_workflows(self),
        }
    }

    /// The URL of `path` under the repository. On GitLab, `path` starts with the project.
    pub(crate) fn url(&self, path: &str) -> String {
        match self.kind {
            Kind::GitHub | Kind::Gitea => format!("{}/repos/{}{path}", self.root, self.repository),
            Kind::GitLab => format!("{}/projects{path}", self.root),
        }
    }

    /// Reads the JSON at `path` under the repository.
    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.decode(self.read(&self.url(path))?.body.as_bytes())
    }

    /// Starts to read what may be too large to hold.
    pub(crate) fn download(&self, url: &str) -> Result<Response> {
        self.call(&Call::get(url), &self.token()?)
    }

    /// Reads one page, or has the forge confirm the one in the cache.
    fn read(&self, url: &str) -> Result<Page> {
        self.fetch(url, self.cache.as_ref().and_then(|cache| cache.get(url)))
    }

    fn fetch(&self, url: &str, known: Option<Page>) -> Result<Page> {
        let call = Call {
            etag: known.as_ref().and_then(|page| page.etag.as_deref()),
            ..Call::get(url)
        };
        let response = self.call(&call, &self.token()?)?;
        if response.status == NOT_MODIFIED
            && let Some(known) = known
        {
            return Ok(Page {
                is_confirmed: true,
                ..known
            });
        }

        let page = Page {
            etag: response.header("etag").map(str::to_owned),
            next: response
                .header("link")
                .and_then(next_link)
                .map(str::to_owned),
            is_confirmed: false,
            body: String::from_utf8_lossy(&response.bytes(MAX_REPLY)?).into_owned(),
        };
        if let Some(cache) = &self.cache
            && page.etag.is_some()
        {
            // Without the copy, the next read only costs more.
            let _ = cache.put(url, &page);
        }
        Ok(page)
    }

    /// Sends a change to `path` under the repository. It is not repeated if it may have happened.
    pub(crate) fn write(&self, method: &str, path: &str, body: &Value) -> Result<Response> {
        self.call(&Call::write(method, &self.url(path), body), &self.token()?)
    }

    /// Every item of a list whose pages are arrays.
    pub(crate) fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.list_in(path, |page: Option<Vec<T>>| page.unwrap_or_default())
    }

    /// Every item that `items` takes from the pages of a list.
    pub(crate) fn list_in<P: DeserializeOwned, T>(
        &self,
        path: &str,
        items: impl Fn(P) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let first = self.first_page(path)?;
        let mut url = first.clone();
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let address = url.to_string();
            let mut page = self.read(&address)?;
            let mut found = items(self.decode(page.body.as_bytes())?);
            // A full page keeps its ETag while the list grows behind it, so it is read anew.
            if page.next.is_none() && found.len() >= self.page_size() && page.is_confirmed {
                page = self.fetch(&address, None)?;
                found = items(self.decode(page.body.as_bytes())?);
            }
            all.extend(found);

            let Some(link) = page.next else {
                return Ok(all);
            };
            url = self.next_page(&first, &url, &link)?;
        }
        let message = format!("{first} has more than {MAX_PAGES} pages");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// The most items that the forge gives on one page.
    fn page_size(&self) -> usize {
        match self.kind {
            Kind::GitHub | Kind::GitLab => 100,
            Kind::Gitea => 50,
        }
    }

    fn first_page(&self, path: &str) -> Result<Url> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let parameter = match self.kind {
            Kind::GitHub | Kind::GitLab => "per_page",
            Kind::Gitea => "limit",
        };
        let url = self.url(&format!(
            "{path}{separator}{parameter}={}",
            self.page_size()
        ));
        Ok(Url::parse(&url)?)
    }

    /// Resolves the `link` that the page `current` gives. It must stay at the origin of the first
    /// page, since the token is sent there.
    fn next_page(&self, first: &Url, current: &Url, link: &str) -> Result<Url> {
        let next = match self.kind {
            Kind::GitHub => current.join(link)?,
            // These link to the name that they are configured with, which need not be the one that
            // reaches them. So only the link's query is used.
            Kind::Gitea | Kind::GitLab => {
                let query_start = link.find('?').unwrap_or_default();
                first.join(&link[query_start..])?
            }
        };

        let here = first.origin();
        let there = next.origin();
        if there != here {
            return Err(Error::setup(format!(
                "{here} continues a list at {there}, which does not get its token"
            )));
        }
        Ok(next)
    }

    /// Reads a reply's JSON. The error gives only a column, and none of the reply's text.
    pub(crate) fn parse<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        self.decode(&response.bytes(MAX_REPLY)?)
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(|cause| {
            let Self { root, kind, .. } = self;
            let column = cause.column();
            Error::setup(format!(
                "{root} does not answer as {kind:?} does (column {column}); check its URL and kind"
            ))
        })
    }

    /// Makes `call` until it succeeds or asking again is of no use.
    pub(crate) fn call(&self, call: &Call, token: &Secret) -> Result<Response> {
        let mut tries = Tries::default();
        loop {
            let failure = match self.send(call, token) {
                Ok(response) if (200..300).contains(&response.status) => return Ok(response),
                Ok(response) if response.status == NOT_MODIFIED && call.etag.is_some() => {
                    return Ok(response);
                }
                Ok(response) => Failure::from_reply(self, call, response, token),
                Err(cause) => Failure::from_transport(cause),
            };
            let pause = failure
                .setback
                .and_then(|setback| tries.after(setback, call.repeatable));
            match pause {
                Some(pause) => std::thread::sleep(pause),
                None => return Err(failure.error),
            }
        }
    }

    /// Makes one try.
    fn send(&self, call: &Call, token: &Secret) -> skep_http::Result<Response> {
        let authorization = Secret::new(format!("Bearer {}", token.expose()));
        let mut headers = vec![("authorization", authorization.expose())];
        match self.kind {
            Kind::GitHub => {
                headers.push(("accept", "application/vnd.github+json"));
                headers.push(("x-github-api-version", "2022-11-28"));
            }
            Kind::Gitea | Kind::GitLab => headers.push(("accept", "application/json")),
        }
        headers.extend(call.etag.map(|etag| ("if-none-match", etag)));

        let Some(body) = call.body else {
            return self.client.get_following(call.url, &headers);
        };
        headers.push(("content-type", "application/json"));
        let body = body.to_string();
        let send_to = |url: &str| {
            self.client
                .send(call.method, url, &headers, body.as_bytes())
        };
        let response = send_to(call.url)?;
        match new_place(&response) {
            Some(url) => send_to(&url.to_string()),
            None => Ok(response),
        }
    }
}

/// Where to send a write again, as the repository has moved. Only the same forge gets the token.
fn new_place(response: &Response) -> Option<Url> {
    if !matches!(response.status, 301 | 307 | 308) {
        return None;
    }
    let url = response.url().join(response.header("location")?).ok()?;
    (url.origin() == response.url().origin()).then_some(url)
}

/// A time as every forge takes it, such as `2026-01-31T12:00:00Z`.
pub(crate) fn timestamp(unix_time: i64) -> Result<String> {
    let time = OffsetDateTime::from_unix_timestamp(unix_time.max(1))
        .map_err(|cause| Error::setup(format!("{unix_time} is no time: {cause}")))?;
    let (hour, minute, second) = time.time().as_hms();
    Ok(format!(
        "{}T{hour:02}:{minute:02}:{second:02}Z",
        time.date()
    ))
}

/// `text` as one segment of a path or one value of a query.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Seconds since the Unix epoch.
pub(crate) fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

/// The root of the API of the forge whose front page is `web`.
fn root(kind: Kind, web: &Url) -> String {
    let origin = web.origin();
    let path = web.path().trim_end_matches('/');
    match (kind, origin.strip_prefix("https://")) {
        (Kind::Gitea, _) => format!("{origin}{path}/api/v1"),
        (Kind::GitLab, _) => format!("{origin}{path}/api/v4"),
        (Kind::GitHub, Some("github.com" | "www.github.com")) => "https://api.github.com".into(),
        (Kind::GitHub, Some(host)) if host.ends_with(".ghe.com") => format!("https://api.{host}"),
        (Kind::GitHub, _) => format!("{origin}{path}/api/v3"),
    }
}

/// The URL of the next page, from a header such as `<URL>; rel="next", <URL>; rel="last"`.
fn next_link(header: &str) -> Option<&str> {
    header
        .split('<')
        .filter_map(|link| link.split_once('>'))
        .find(|(_, parameters)| parameters.contains("rel=\"next\""))
        .map(|(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_found_from_the_front_page() {
        for (kind, web, wanted) in [
            (
                Kind::GitHub,
                "https://GitHub.com/",
                "https://api.github.com",
            ),
            (
                Kind::GitHub,
                "https://acme.ghe.com",
                "https://api.acme.ghe.com",
            ),
            (
                Kind::GitHub,
                "https://git.example:8443",
                "https://git.example:8443/api/v3",
            ),
            (
                Kind::Gitea,
                "https://example.com/git/",
                "https://example.com/git/api/v1",
            ),
        ] {
            assert_eq!(root(kind, &Url::parse(web).unwrap()), wanted);
        }
    }
}
