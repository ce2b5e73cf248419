//! A mem0 server on loopback, and what another agent can do there.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::user::User;

pub fn key() -> String {
    ["made", "up", &"m".repeat(30)].join("-")
}

pub struct Mem0 {
    process: Child,
    pub port: u16,
}

impl Mem0 {
    pub fn start(user: &User) -> Self {
        let cache = std::env::var("SKEP_CACHE").unwrap();
        let mut command = user.command(format!("{cache}/test-tools/mem0-venv/bin/python"));
        command.args(["-c", include_str!("server.py")]);
        command
            .arg(user.path("mem0"))
            .arg(key())
            .stdout(Stdio::piped());
        let mut process = command.spawn().expect("run scripts/install-test-tools");
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let port = lines.next().expect("mem0 did not start").unwrap();
        Self {
            process,
            port: port.parse().unwrap(),
        }
    }

    /// The texts of one scope.
    pub fn texts(&self, user_id: &str) -> Vec<String> {
        let listed = self.call("GET", &format!("/memories?user_id={user_id}"), "");
        let memories = listed["results"].as_array().unwrap().iter();
        memories
            .map(|it| it["memory"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Adds a memory, with the fields of `more` too.
    pub fn add(&self, user_id: &str, text: &str, mut more: Value) {
        more["messages"] = json!([{ "role": "user", "content": text }]);
        more["user_id"] = json!(user_id);
        more["infer"] = json!(false);
        self.call("POST", "/memories", &more.to_string());
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        let client = skep_http::Client::new(None).unwrap();
        let reply = client.send(method, &url, &[("X-API-Key", &key())], body.as_bytes());
        let reply = reply.unwrap();
        assert_eq!(reply.status, 200);
        serde_json::from_reader(reply.reader()).unwrap()
    }
}

impl Drop for Mem0 {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
