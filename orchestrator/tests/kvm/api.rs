//! A live colony through the API. `tests/api` has all that needs none.

#[path = "../api/client.rs"]
pub mod client;
mod driven;
#[path = "../api/mcp_client.rs"]
mod mcp_client;
mod terminal;
mod token;
mod uhp;
mod webhook;

use serde_json::Value;

use self::client::Reply;

/// A [`Reply`] without its connection, for a story to keep.
pub struct Response {
    status: u16,
    text: String,
}

impl From<Reply> for Response {
    fn from(reply: Reply) -> Self {
        Self {
            status: reply.status,
            text: reply.text,
        }
    }
}

impl Response {
    /// Asserts the status, and that the body contains `text`.
    #[track_caller]
    pub fn assert_is(&self, status: u16, text: &str) {
        assert!(
            self.status == status && self.text.contains(text),
            "{} {}",
            self.status,
            self.text
        );
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect(&self.text)
    }
}
