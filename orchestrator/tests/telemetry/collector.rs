//! A collector on loopback. It keeps each request, and decodes it with PyPI's `opentelemetry-proto`.
#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::user::{Ran, User};

/// Only a hang takes this long, on however slow a machine.
const PATIENCE: Duration = Duration::from_secs(600);
/// In place of a status: the request gets no answer.
pub const HANG: u16 = 0;

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    /// What it was answered.
    pub status: u16,
}

pub struct Collector {
    pub url: String,
    status: Arc<Mutex<u16>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until the user has no reporter, and so until all that will be sent has been.
pub fn settle(user: &User) {
    wait_until("the reporter has ended", || {
        user.processes_of("reporter").is_empty()
    });
}

fn read_request(stream: &TcpStream, status: u16) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let headers: BTreeMap<_, _> = head
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        path: head[0].split(' ').nth(1)?.to_owned(),
        headers,
        body,
        status,
    })
}

impl Collector {
    /// Starts one that answers with `status`.
    pub fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            status: Arc::new(Mutex::new(status)),
            requests: Arc::default(),
        };
        let status = collector.status.clone();
        let requests = collector.requests.clone();
        thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let status = *status.lock().unwrap();
                let request = read_request(&stream, status);
                requests.lock().unwrap().extend(request);
                if status == HANG {
                    unanswered.push(stream);
                    continue;
                }
                let _ = write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
            }
        });
        collector
    }

    pub fn answer(&self, status: u16) {
        *self.status.lock().unwrap() = status;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Waits for the first request to a path that ends so, and returns it.
    pub fn await_request(&self, ending: &str) -> Request {
        let find = || {
            let mut all = self.requests().into_iter();
            all.find(|request| request.path.ends_with(ending))
        };
        wait_until(&format!("{ending} is asked"), || find().is_some());
        find().unwrap()
    }

    /// Each request for `signal` that it has taken, decoded.
    pub fn taken(&self, signal: &str) -> Vec<Value> {
        let mut requests = self.requests();
        requests.retain(|request| request.path.ends_with(signal) && request.status == 200);
        let decoded =
            |request: &Request| decode(signal, &request.headers["content-type"], &request.body);
        requests.iter().map(decoded).collect()
    }

    pub fn spans(&self) -> Vec<Value> {
        items(&self.taken("traces"), SPANS)
    }

    pub fn logs(&self) -> Vec<Value> {
        items(
            &self.taken("logs"),
            "/resourceLogs/0/scopeLogs/0/logRecords",
        )
    }

    /// The metrics of the last request that had any.
    pub fn metrics(&self) -> Vec<Value> {
        items(&[self.taken("metrics").pop().unwrap()], METRICS)
    }

    /// Whether any request's body has `text`. Protobuf keeps a string's bytes as they are.
    pub fn has_seen(&self, text: &str) -> bool {
        let has = |request: &Request| String::from_utf8_lossy(&request.body).contains(text);
        self.requests().iter().any(has)
    }
}

pub const SPANS: &str = "/resourceSpans/0/scopeSpans/0/spans";
pub const METRICS: &str = "/resourceMetrics/0/scopeMetrics/0/metrics";

/// The items of the list at `pointer`, in each request that has one.
pub fn items(requests: &[Value], pointer: &str) -> Vec<Value> {
    let lists = requests.iter().filter_map(|one| one.pointer(pointer));
    lists
        .flat_map(|list| list.as_array().unwrap().clone())
        .collect()
}

pub fn decode(signal: &str, content_type: &str, body: &[u8]) -> Value {
    let cache = std::env::var_os("SKEP_CACHE").unwrap();
    let mut python = Command::new(Path::new(&cache).join("test-tools/venv/bin/python"))
        .env_clear()
        .args(["-c", include_str!("decode.py"), signal, content_type])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("run scripts/install-test-tools");
    python.stdin.take().unwrap().write_all(body).unwrap();
    let ran = Ran::from(python.wait_with_output().unwrap()).ok();
    serde_json::from_str(&ran.stdout).unwrap()
}

/// The value of an attribute, as text. It is empty if there is none.
pub fn attribute(item: &Value, key: &str) -> String {
    let all = item["attributes"].as_array().into_iter().flatten();
    let found = all.filter(|attribute| attribute["key"] == key);
    let values = found.flat_map(|attribute| attribute["value"].as_object().unwrap().values());
    values
        .map(|value| value.as_str().map_or(value.to_string(), str::to_owned))
        .collect()
}

/// The first of `items` with this name.
#[track_caller]
pub fn named<'a>(items: &'a [Value], name: &str) -> &'a Value {
    let found = items.iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {}", Value::from(items)))
}
