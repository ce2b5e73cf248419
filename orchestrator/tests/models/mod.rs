//! A stand-in for providers, on loopback, that speaks every wire.
//!
//! The wire `typesafe` follows the types of TypeSafe's own SDK, `src/types.ts` in
//! github.com/typesafe-ai/typesafe-sdk-js.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// Each answer uses 100 tokens, and 10 more for output. A model that was given no answer fails
/// with 503, and the model `hang` never answers.
#[derive(Clone)]
pub struct Models {
    port: u16,
    answers: Arc<Mutex<HashMap<String, String>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Models {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let models = Self {
            port: listener.local_addr().unwrap().port(),
            answers: Arc::default(),
            requests: Arc::default(),
        };
        let server = models.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(&client));
            }
        });
        models
    }

    /// The config's lines for a provider here, whose tokens cost $10 a million.
    pub fn provider(&self, name: &str, wire: &str, mark: &str) -> String {
        let url = format!("http://127.0.0.1:{}", self.port);
        format!(
            "provider.{name}.wire = '{wire}'\nprovider.{name}.url = '{url}'\nprovider.{name}.mark = '{mark}'\n\
             provider.{name}.price.'*' = {{ input = 10, output = 10 }}\n"
        )
    }

    pub fn answer(&self, model: &str, text: &str) {
        let mut answers = self.answers.lock().unwrap();
        answers.insert(model.to_owned(), text.to_owned());
    }

    /// Each request so far, with its head.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    fn serve(&self, mut client: &TcpStream) {
        let mut reader = BufReader::new(client);
        let lines = (&mut reader).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| {
            let line = line.to_lowercase();
            line.strip_prefix("content-length: ")?.parse().ok()
        });
        let body: Value = serde_json::from_reader((&mut reader).take(length.unwrap())).unwrap();
        let request = format!("{}\n\n{body}", head.join("\n"));
        self.requests.lock().unwrap().push(request);

        let path = head[0].split(' ').nth(1).unwrap();
        let in_path = path.split(['/', ':']).nth(3);
        let model = body["model"].as_str().or(in_path).unwrap();
        if model == "hang" {
            let _ = reader.read(&mut [0]);
            return;
        }
        let answer = self.answers.lock().unwrap().get(model).cloned();
        let (status, reply) = match answer {
            Some(text) => (200, reply(path, &body, &text)),
            None => (503, json!({ "error": { "message": "down" } }).to_string()),
        };
        let length = reply.len();
        let _ = write!(
            client,
            "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{reply}"
        );
    }
}

fn reply(path: &str, request: &Value, text: &str) -> String {
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let reply = match path {
        "/v1/messages" => json!({ "content": [{ "type": "text", "text": text }], "usage": usage }),
        "/v1/chat/completions" => json!({
            "choices": [{ "message": { "content": text } }],
            "usage": { "prompt_tokens": 100, "completion_tokens": 10 },
        }),
        "/v1/responses" => {
            let done = json!({ "type": "response.output_text.done", "text": text });
            let completed = json!({ "type": "response.completed", "response": { "usage": usage } });
            return format!("data: {done}\n\ndata: {completed}\n\n");
        }
        "/v1/systemone" => {
            json!({ "model": request["model"], "answers": choices(request, text), "usage": usage })
        }
        _ => json!({
            "candidates": [{ "content": { "parts": [{ "text": text }] }, "finishReason": "STOP" }],
            "usageMetadata": { "promptTokenCount": 100, "candidatesTokenCount": 10 },
        }),
    };
    reply.to_string()
}

/// Picks `label` for each question.
fn choices(request: &Value, label: &str) -> Value {
    assert!(request["state"].is_string());
    let mut answers = json!({});
    for (name, question) in request["questions"].as_object().unwrap() {
        assert_eq!(question["type"], "choice");
        let mut probabilities = json!({});
        for other in question["criteria"].as_object().unwrap().keys() {
            probabilities[other] = json!(u8::from(other == label));
        }
        assert_eq!(probabilities[label], 1);
        answers[name] = json!({
            "type": "choice", "choice": label, "confidence": 1, "probabilities": probabilities,
        });
    }
    answers
}
