//! A real `skep mcp`, and a client that speaks its JSON-RPC line by line.
#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::user::User;

pub struct Mcp {
    process: Child,
    replies: BufReader<ChildStdout>,
    last_id: u64,
}

impl Mcp {
    /// Begins a session with `token`, on the user's own server.
    pub fn start(user: &User, token: &str) -> Self {
        let mut command = user.skep_command(&["mcp"]);
        command
            .env("SKEP_TOKEN", token)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut mcp = Self {
            replies: BufReader::new(process.stdout.take().unwrap()),
            process,
            last_id: 0,
        };
        let client = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        mcp.request("initialize", hello);
        mcp.send(json!({ "method": "notifications/initialized" }));
        mcp
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    /// Sends a request, and does not wait for its reply.
    pub fn begin(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
    }

    /// Cancels the last request.
    pub fn cancel(&mut self) {
        let params = json!({ "requestId": self.last_id });
        self.send(json!({ "method": "notifications/cancelled", "params": params }));
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.begin(method, params);
        let lines = (&mut self.replies).lines().map(Result::unwrap);
        let mut messages = lines.map(|line| serde_json::from_str::<Value>(&line).expect(&line));
        messages
            .find(|message| message["id"] == self.last_id)
            .expect("skep mcp has exited")
    }

    /// The text of a tool's result. That of a failure begins with `error: `.
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.request(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        );
        match reply["result"]["content"][0]["text"].as_str() {
            Some(text) if reply["result"]["isError"] == true => format!("error: {text}"),
            Some(text) => text.to_owned(),
            None => format!("error: {}", reply["error"]["message"]),
        }
    }
}

impl Drop for Mcp {
    /// Closes its input, as a client does, and waits until it has exited.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
