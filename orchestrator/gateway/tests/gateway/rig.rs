use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::request::Builder;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use skep_gateway::{Access, Account, Amount, Books, Budget, Claim, Gateway, Grant, Key, Provider, Record, Token};
use skep_proxy::{Policy, Proxy, Secret};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

pub const MESSAGES: &str = "api.anthropic.com/v1/messages";
pub const CHAT: &str = "api.openai.com/v1/chat/completions";
pub const RESPONSES: &str = "api.openai.com/v1/responses";

pub fn key() -> String {
    ["sk", "made", "up", &"k".repeat(24)].join("-")
}

pub struct Setup {
    /// Anthropic and OpenAI, both at the stand-in.
    pub providers: [(Provider, Access); 2],
    pub budget: Budget,
    pub policy: Policy,
}

struct Ledger {
    budget: Budget,
    state: Mutex<(Amount, BTreeMap<u64, Amount>)>,
    records: mpsc::UnboundedSender<Record>,
    waiting: watch::Sender<Vec<u64>>,
}

impl Books for Ledger {
    fn open(&self, draft: &Record, claim: Option<&Claim>) -> Grant {
        let Some(claim) = claim else { return Grant::Output(0) };
        let (spent, holds) = &mut *self.state.lock().unwrap();
        let held = holds.values().fold(Amount::default(), |sum, hold| sum + *hold);
        let grant =
            claim.fit(&[Account { name: "the budget", fix: "raise it", budget: self.budget, spent: *spent, held }]);
        match grant {
            Grant::Output(output) => drop(holds.insert(draft.request, claim.amount(output))),
            Grant::Wait => self.waiting.send_modify(|waiting| waiting.push(draft.request)),
            _ => {}
        }
        grant
    }

    fn close(&self, record: &Record, _: &str) {
        let (spent, holds) = &mut *self.state.lock().unwrap();
        holds.remove(&record.request);
        *spent = *spent + record.charged;
        let _ = self.records.send(record.clone());
    }
}

pub struct Rig {
    pub proxy: Proxy,
    pub token: String,
    pub listener: Arc<TcpListener>,
    pub records: mpsc::UnboundedReceiver<Record>,
    /// The requests that were told to wait.
    pub waiting: watch::Receiver<Vec<u64>>,
}

/// A request as the provider got it, and the connection to answer on.
pub struct Seen {
    /// In lower case.
    pub head: String,
    pub body: String,
    pub stream: BufReader<TcpStream>,
}

pub type Pending = JoinHandle<Response<Incoming>>;

impl Rig {
    pub async fn start(adjust: impl FnOnce(&mut Setup)) -> Self {
        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").await.unwrap());
        let providers = Provider::BUILT_IN.map(|name| {
            let mut provider = Provider::built_in(name).unwrap();
            provider.url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
            (provider, Access::Open(Some(Key::api(Secret::new(key())).unwrap())))
        });
        let mut setup = Setup { providers, budget: Budget::None, policy: Policy::default() };
        adjust(&mut setup);
        let ((sender, records), (waiters, waiting)) = (mpsc::unbounded_channel(), watch::channel(Vec::new()));
        let ledger = Ledger { budget: setup.budget, state: Mutex::default(), records: sender, waiting: waiters };
        let token = Token::new("sk-").unwrap();
        let gateway = Gateway::new(token.clone(), setup.providers, &[setup.budget], ledger);
        // With no resolver, not even a broken guard can reach a real provider.
        let proxy = Proxy::builder(setup.policy).resolver(|_| Err(std::io::Error::other("no DNS"))).service(gateway);
        Self { proxy: proxy.build().unwrap(), token: token.expose().to_owned(), listener, records, waiting }
    }

    /// A POST to `host/path`, with the token.
    pub fn to(&self, target: &str) -> Builder {
        Request::post(format!("http://{target}")).header("authorization", format!("Bearer {}", self.token))
    }

    pub fn send(&self, request: Builder, body: impl Into<Bytes>) -> Pending {
        let (proxy, request) = (self.proxy.clone(), request.body(Full::new(body.into())).unwrap());
        let (host, port) = (request.uri().host().unwrap().to_owned(), request.uri().port_u16().unwrap_or(80));
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move { proxy.serve(&host, port, far).await });
        tokio::spawn(async move {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
            tokio::spawn(connection);
            sender.send_request(request).await.unwrap()
        })
    }

    pub async fn accept(&self) -> Seen {
        let (mut stream, mut head) = (BufReader::new(self.listener.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body).await.unwrap();
        Seen { head, body: String::from_utf8(body).unwrap(), stream }
    }

    /// Sends a request that must reach the provider.
    pub async fn passes(&self, request: Builder, body: impl Into<Bytes>) -> (Seen, Pending) {
        let mut pending = self.send(request, body);
        tokio::select! {
            seen = self.accept() => (seen, pending),
            answer = &mut pending => panic!("refused: {}", text(answer.unwrap()).await),
        }
    }

    /// Sends a request that must not, and gives its status and its error's code and message in one line.
    pub async fn refused(&self, request: Builder, body: impl Into<Bytes>) -> String {
        let answer = tokio::select! {
            seen = self.accept() => panic!("the provider got {} {:.200}", seen.head, seen.body),
            answer = self.send(request, body) => answer.unwrap(),
        };
        let (status, text) = (answer.status().as_u16(), text(answer).await);
        let error = serde_json::from_str(&text).unwrap_or(json!({ "error": { "code": "", "message": text } }));
        format!("{status} {} {}", error["error"]["code"].as_str().unwrap(), error["error"]["message"].as_str().unwrap())
    }

    /// One whole exchange: what the provider saw, what the client got, and the record.
    pub async fn call(&mut self, target: &str, body: Value, status: u16, answer: &str) -> (Seen, String, Record) {
        let (mut seen, pending) = self.passes(self.to(target), body.to_string()).await;
        seen.answer(status, answer).await;
        (seen, text(pending.await.unwrap()).await, self.record().await)
    }

    pub async fn record(&mut self) -> Record {
        self.records.recv().await.unwrap()
    }
}

impl Seen {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub async fn begin(&mut self, status: u16, headers: &str) {
        let head =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n{headers}\r\n\r\n");
        self.stream.write_all(head.as_bytes()).await.unwrap();
    }

    /// An empty chunk ends the answer.
    pub async fn chunk(&mut self, text: &str) {
        self.stream.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes()).await.unwrap();
    }

    pub async fn answer(&mut self, status: u16, body: &str) {
        let kind = if body.starts_with('{') { "application/json" } else { "text/event-stream; charset=utf-8" };
        self.begin(status, &format!("Content-Type: {kind}")).await;
        self.chunk(body).await;
        self.chunk("").await;
    }
}

pub async fn text(answer: Response<Incoming>) -> String {
    String::from_utf8(answer.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

pub fn event(data: Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {data}\n\n", name.unwrap_or_default())
}

/// A streamed answer of Anthropic's, with 10 tokens of plain input, 200 read from the cache and 30 written to it.
pub fn message_events(output: u64) -> [String; 5] {
    let usage = json!({ "input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 1 });
    [
        json!({ "type": "message_start", "message": { "id": "msg_1", "content": [], "usage": usage } }),
        json!({ "type": "ping" }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "Hi" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": output } }),
        json!({ "type": "message_stop" }),
    ]
    .map(event)
}

#[track_caller]
pub fn assert_says(text: &str, start: &str, part: &str) {
    assert!(text.starts_with(start) && text.contains(part), "{text}");
}
