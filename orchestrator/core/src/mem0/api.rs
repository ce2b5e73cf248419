//! The REST API of a self-hosted mem0 server.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_config::Config;
use skep_http::Client;
use skep_model::gateway::sensitivity::Class;
use skep_model::{Context, Error, Folders, Result, text};
use skep_node::egress::about_secret;
use skep_secrets::{Secret, Source};

/// The most memories that the server lists at once. It has no paging.
pub(super) const MAX_LISTED: usize = 1000;
/// Room for that many notes of the largest size.
const MAX_ANSWER: u64 = 32 << 20;

pub(super) struct Server {
    client: Client,
    url: String,
    key: Option<Secret>,
}

/// One memory, which anyone with a key may have written.
#[derive(Deserialize)]
pub(super) struct Memory {
    pub(super) id: String,
    #[serde(rename = "memory")]
    pub(super) text: String,
    pub(super) run_id: Option<String>,
    pub(super) metadata: Option<Metadata>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Metadata {
    /// The classes of files that the note's colony could see.
    pub(super) skep_classes: Option<Vec<Class>>,
}

#[derive(Deserialize)]
struct Listing {
    results: Vec<Memory>,
}

impl Server {
    /// `None` unless the config names one.
    pub(super) fn of(config: &Config, folders: &Folders) -> Result<Option<Self>> {
        let Some(url) = &config.mem0.url else {
            return Ok(None);
        };
        let read_key = |name: &String| {
            let key = Source::default().token(name, &skep_store::vault::secrets(folders));
            key.map_err(|cause| about_secret(name, cause))
        };
        Ok(Some(Self {
            client: Client::new(None).map_err(Error::failed)?,
            url: url.trim_end_matches('/').to_owned(),
            key: config.mem0.secret.as_ref().map(read_key).transpose()?,
        }))
    }

    /// The memories with this value of `field`, which is `user_id` or `run_id`.
    pub(super) fn list(&self, field: &str, value: &str) -> Result<Vec<Memory>> {
        let query = [(field, value), ("top_k", &MAX_LISTED.to_string())];
        let query = serde_urlencoded::to_string(query).cannot("ask mem0")?;
        let listing: Listing = self.call("GET", &format!("/memories?{query}"), None)?;
        Ok(listing.results)
    }

    pub(super) fn add(
        &self,
        user_id: &str,
        run_id: &str,
        text: &str,
        metadata: &Metadata,
    ) -> Result<()> {
        let body = json!({
            "messages": [{ "role": "user", "content": text }],
            "user_id": user_id,
            "run_id": run_id,
            "metadata": metadata,
            // Else a model rewrites the text, which is then not what a person has approved.
            "infer": false,
        });
        self.call::<IgnoredAny>("POST", "/memories", Some(body))
            .map(drop)
    }

    pub(super) fn delete(&self, memory: &Memory) -> Result<()> {
        let id = &memory.id;
        if id.is_empty()
            || !id
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(Error::failed(
                "mem0 has given a memory an id that is no UUID",
            ));
        }
        self.call::<IgnoredAny>("DELETE", &format!("/memories/{id}"), None)
            .map(drop)
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let mut headers = vec![("Content-Type", "application/json")];
        headers.extend(self.key.as_ref().map(|key| ("X-API-Key", key.expose())));
        let body = body.as_ref().map(text::json).unwrap_or_default();
        let url = format!("{}{path}", self.url);
        let sent = self.client.send(method, &url, &headers, body.as_bytes());
        let response = sent.map_err(|cause| Error::failed(format_args!("mem0: {cause}")))?;
        match response.status {
            200 => {}
            401 | 403 => {
                return Err(Error::usage(
                    "mem0 refuses skep's key; store one with `skep secret set`, and name it in `mem0.secret`",
                ));
            }
            status => {
                return Err(Error::failed(format_args!(
                    "mem0 answered {status}; check `mem0.url`, and the server's log"
                )));
            }
        }
        let answer = response.bytes(MAX_ANSWER).cannot("read mem0's answer")?;
        // The parser's own message would quote the answer, which may echo the key.
        serde_json::from_slice(&answer)
            .map_err(|_| Error::failed("the answer is not that of a mem0 server; check `mem0.url`"))
    }
}
