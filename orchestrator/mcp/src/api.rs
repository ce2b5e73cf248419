//! Calls skep's API with one token.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_http::{Client, Response, Url};
use skep_model::{Error, Result};

/// The largest reply is a diff of 4 MiB, and JSON takes up to six bytes for each.
pub(crate) const MAX_REPLY: u64 = 32 << 20;

/// The scopes that a named token can have. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scope {
    Read,
    Operate,
    Launch,
}

pub(crate) struct Api {
    client: Client,
    origin: String,
    authorization: String,
}

impl Api {
    pub(crate) fn new(url: &str, token: &str) -> Result<Self> {
        let url = Url::parse(url).map_err(Error::usage)?;
        if !url.is_confidential() {
            return Err(Error::usage(
                "the token would travel in the clear; give a URL that is HTTPS or on loopback",
            ));
        }
        Ok(Self {
            client: Client::new(None).map_err(Error::failed)?,
            origin: url.origin(),
            authorization: format!("Bearer {token}"),
        })
    }

    /// The token's scope. The install's own token is refused, as nothing bounds it.
    pub(crate) fn scope(&self) -> Result<Scope> {
        let caller: Value = self.get("/session")?;
        Scope::deserialize(&caller["scope"]).map_err(|_| {
            Error::usage(
                "that is the install's token, which may do everything; make one for the agent with `skep token create`",
            )
        })
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read(self.send("GET", path, &[])?)
    }

    pub(crate) fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        read(self.send("POST", path, body.to_string().as_bytes())?)
    }

    /// Makes a request to `path`, which is below `/api`. A refusal is an error in the server's words.
    pub(crate) fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<Response> {
        // Through a relay, every write needs the `Origin`.
        let headers = [
            ("authorization", &*self.authorization),
            ("origin", &*self.origin),
        ];
        let url = format!("{}/api{path}", self.origin);
        let response = match self.client.send(method, &url, &headers, body) {
            Ok(response) => response,
            Err(cause @ skep_http::Error::Unreachable(..)) => {
                return Err(Error::failed(format_args!(
                    "{cause}; start `skep serve` there"
                )));
            }
            Err(cause) => return Err(Error::failed(cause)),
        };
        let status = response.status;
        if status == 200 {
            return Ok(response);
        }
        let problem: Value = read(response).unwrap_or_default();
        Err(match problem["error"]["message"].as_str() {
            Some(message) => Error::usage(message),
            None => Error::failed(format_args!(
                "{} answers with status {status}, and not as skep does; check the URL",
                self.origin
            )),
        })
    }
}

fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    parse(&response.bytes(MAX_REPLY).map_err(Error::failed)?)
}

pub(crate) fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    serde_json::from_slice(reply)
        .map_err(|cause| Error::failed(format_args!("cannot read the server's reply: {cause}")))
}

/// The path of the colony `id`, followed by `rest`.
pub(crate) fn of_colony(id: &str, rest: &str) -> Result<String> {
    // Anything else could lead to another route.
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::usage(
            "`colony` is a colony's id, as list_colonies gives it",
        ));
    }
    Ok(format!("/colonies/{id}{rest}"))
}

/// The path of the file `path` in the colony `id`. More of the query may follow it.
pub(crate) fn of_file(id: &str, path: &str) -> Result<String> {
    let path = utf8_percent_encode(path, NON_ALPHANUMERIC);
    of_colony(id, &format!("/file?path={path}"))
}
