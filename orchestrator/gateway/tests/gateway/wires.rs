//! What passes in each direction, and what is recorded of it.

use std::io::Write;
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::json;
use skep_gateway::{Access, Code, Key, Record, Wire};
use skep_proxy::Secret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

fn counts(record: &Record) -> [u64; 4] {
    [record.tokens.input, record.tokens.output, record.tokens.cache_read, record.tokens.cache_write]
}

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent_and_the_record_has_the_counts() {
    let mut rig = Rig::start(|_| {}).await;
    let body =
        r#"{ "stream":true, "model":"claude-opus-5", "max_tokens":64, "messages":[{"role":"user","content":"hush"}] }"#;
    let (mut seen, pending) = rig.passes(rig.to(&format!("{MESSAGES}?beta=true")), body).await;
    assert!(seen.head.starts_with("post /v1/messages?beta=true ") && seen.body == body, "{}", seen.head);
    seen.begin(200, "Content-Type: text/event-stream").await;
    let mut answer = pending.await.unwrap().into_body();
    for event in message_events(7) {
        seen.chunk(&event).await;
        assert_eq!(answer.frame().await.unwrap().unwrap().into_data().unwrap(), event);
    }
    let mut record = json!(rig.record().await);
    for varying in ["time", "first_byte_ms", "total_ms"] {
        assert!(record.as_object_mut().unwrap().remove(varying).unwrap().is_u64());
    }
    let cost = 10 * 5000 + 7 * 25_000 + 200 * 500 + 30 * 6250;
    let expected = json!({
        "version": 1, "request": 1, "provider": "anthropic", "wire": "anthropic", "method": "POST", "path": "/v1/messages",
        "requested_model": "claude-opus-5", "sent_model": "claude-opus-5", "status": 200, "failure": null,
        "request_bytes": body.len(), "response_bytes": message_events(7).concat().len(),
        "tokens": { "input": 10, "output": 7, "cache_read": 200, "cache_write": 30, "cache_write_1h": 0 },
        "cost_nanousd": cost, "charged": { "tokens": 247, "nanousd": cost }, "estimated": false,
    });
    assert_eq!(record, expected);
    drop((seen, answer));
    assert!(rig.records.try_recv().is_err());
}

#[tokio::test]
async fn every_wire_is_metered_streamed_or_whole() {
    let mut rig = Rig::start(|_| {}).await;
    let chat = json!({ "prompt_tokens": 50, "completion_tokens": 5, "prompt_tokens_details": { "cached_tokens": 20 } });
    let responses = json!({ "input_tokens": 50, "output_tokens": 5, "input_tokens_details": { "cached_tokens": 20 } });
    let messages = json!({ "input_tokens": 30, "output_tokens": 5, "cache_read_input_tokens": 20 });
    let choice = event(json!({ "choices": [{ "delta": { "content": "Hi" } }], "usage": null }));
    let chat_stream = format!("{choice}{}data: [DONE]\n\n", event(json!({ "choices": [], "usage": chat })));
    let created = event(json!({ "type": "response.created", "response": { "usage": null, "error": null } }));
    let ended =
        |kind| created.clone() + &event(json!({ "type": kind, "response": { "usage": responses, "error": null } }));
    let cases = [
        (MESSAGES, Wire::Messages, json!({ "type": "message", "usage": messages }).to_string()),
        (CHAT, Wire::Chat, json!({ "choices": [{}], "usage": chat }).to_string()),
        (CHAT, Wire::Chat, chat_stream.clone()),
        (RESPONSES, Wire::Responses, json!({ "object": "response", "error": null, "usage": responses }).to_string()),
        (RESPONSES, Wire::Responses, ended("response.completed")),
        (RESPONSES, Wire::Responses, ended("response.incomplete")),
        (&format!("{RESPONSES}/compact"), Wire::Responses, json!({ "usage": responses }).to_string()),
    ];
    for (target, wire, answer) in cases {
        let (_, got, record) = rig.call(target, json!({ "model": "m" }), 200, &answer).await;
        assert_eq!((got, record.wire, counts(&record)), (answer, Some(wire), [30, 5, 20, 0]));
        assert_eq!((record.failure, record.estimated, record.cost_nanousd), (None, false, None));
    }

    // The gateway asks for the counts, and keeps them from a client that did not.
    let (seen, got, record) = rig.call(CHAT, json!({ "model": "m", "stream": true }), 200, &chat_stream).await;
    assert_eq!(seen.json()["stream_options"], json!({ "include_usage": true }));
    assert_eq!((got, counts(&record)), (format!("{choice}\ndata: [DONE]\n\n"), [30, 5, 20, 0]));
}

#[tokio::test]
async fn the_provider_gets_the_key_in_its_place_and_none_of_the_clients_credentials() {
    let rig = Rig::start(|_| {}).await;
    for (target, place) in [(MESSAGES, "x-api-key: "), (RESPONSES, "authorization: bearer ")] {
        let foreign = ["x-api-key", "api-key", "cookie", "openai-organization", "x-http-method-override"];
        let request =
            foreign.iter().fold(rig.to(&format!("{target}?key=mine&beta=true")), |to, name| to.header(*name, "mine"));
        let (seen, _) = rig.passes(request.header("anthropic-version", "2023-06-01"), r#"{"model":"m"}"#).await;
        assert!(
            seen.head.contains(&format!("\n{place}{}\r", key())) && seen.head.contains("2023-06-01"),
            "{}",
            seen.head
        );
        assert!(!seen.head.contains("mine") && !seen.head.contains(&rig.token.to_lowercase()), "{}", seen.head);
    }

    let subscription = Access::Open(Some(Key::subscription(Secret::new(key())).unwrap()));
    let rig =
        Rig::start(|setup| (setup.providers[0].1, setup.providers[1].1) = (subscription, Access::Open(None))).await;
    for betas in ["one", "one, oauth-2025-04-20"] {
        let (seen, _) = rig.passes(rig.to(MESSAGES).header("anthropic-beta", betas), r#"{"model":"m"}"#).await;
        assert!(seen.head.contains(&format!("authorization: bearer {}", key())) && !seen.head.contains("x-api-key"));
        assert!(seen.head.contains("anthropic-beta: one,oauth-2025-04-20\r"), "{}", seen.head);
    }
    let (seen, _) = rig.passes(rig.to("openai.skep.internal/v1/models").method("GET"), "").await;
    assert!(seen.head.starts_with("get /v1/models ") && !seen.head.contains("authorization"), "{}", seen.head);
}

#[tokio::test]
async fn a_chatgpt_login_names_its_own_account_and_reserves_a_whole_answer() {
    let start = |budget: &'static str| {
        Rig::start(move |setup| {
            setup.providers[1].1 = Access::Open(Some(Key::chatgpt(Secret::new(key()), "ours", true).unwrap()));
            setup.budget = budget.parse().unwrap();
        })
    };
    let (rig, body) = (start("200k").await, r#"{"model":"m"}"#);
    assert_says(&rig.refused(rig.to(CHAT), body).await, "404", "does not serve");
    let (seen, _) = rig.passes(rig.to(RESPONSES).header("chatgpt-account-id", "mine"), body).await;
    for header in [&format!("authorization: bearer {}", key()), "chatgpt-account-id: ours", "x-openai-fedramp: true"] {
        assert!(seen.head.contains(header) && !seen.head.contains("mine"), "{}", seen.head);
    }
    assert_eq!(seen.body, body, "it takes no limit on output");
    let rig = start("100k").await;
    assert_says(&rig.refused(rig.to(RESPONSES), body).await, "402", "may take 128");
}

#[tokio::test]
async fn a_key_that_the_provider_repeats_comes_back_as_the_token() {
    let rig = Rig::start(|_| {}).await;
    let (mut seen, pending) = rig.passes(rig.to(CHAT), r#"{"model":"m"}"#).await;
    seen.begin(401, &format!("X-Echo: {}\r\nSet-Cookie: session=1", key())).await;
    let answer = pending.await.unwrap();
    for piece in ["wrong key: ", &key()[..9], &key()[9..], ".", ""] {
        seen.chunk(piece).await;
    }
    assert!(answer.headers()["x-echo"] == rig.token && !answer.headers().contains_key("set-cookie"));
    assert_eq!(text(answer).await, format!("wrong key: {}.", rig.token));
}

#[tokio::test]
async fn an_alias_changes_the_model_and_nothing_else_even_in_a_gzipped_body() {
    let mut rig =
        Rig::start(|setup| drop(setup.providers[1].0.aliases.insert("fast".into(), "gpt-6-luna".into()))).await;
    let body = r#"{"z":{"b":-1,"a":[0.5,"é\n",null]},"model":"Fast","a":true}"#;
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(format!("\u{feff}{body}\r\n").as_bytes()).unwrap();
    let (mut seen, _pending) =
        rig.passes(rig.to(CHAT).header("content-encoding", "GZIP"), packed.finish().unwrap()).await;
    assert!(
        seen.body == body.replace("Fast", "gpt-6-luna") && !seen.head.contains("content-encoding"),
        "{}",
        seen.body
    );
    seen.answer(200, r#"{"usage":{"prompt_tokens":10,"completion_tokens":1}}"#).await;
    let Record { requested_model, sent_model, cost_nanousd, .. } = rig.record().await;
    assert_eq!((&*requested_model.unwrap(), &*sent_model.unwrap(), cost_nanousd), ("Fast", "gpt-6-luna", Some(1500)));
}

#[tokio::test]
async fn a_providers_error_passes_as_it_is_and_gets_its_code() {
    let mut rig = Rig::start(|_| {}).await;
    let error = |kind: &str, message: &str| json!({ "type": "error", "error": { "type": kind, "message": message } });
    let failed = |code| event(json!({ "type": "response.failed", "response": { "error": { "code": code } } }));
    let cases = [
        (401, error("authentication_error", "expired").to_string(), Code::Auth),
        (429, error("rate_limit_error", "slow down").to_string(), Code::RateLimit),
        (429, json!({ "error": { "code": "insufficient_quota" } }).to_string(), Code::UsageLimit),
        (400, error("invalid_request_error", "Your credit balance is too low").to_string(), Code::UsageLimit),
        (400, error("invalid_request_error", "prompt is too long").to_string(), Code::Rejected),
        (529, error("overloaded_error", "busy").to_string(), Code::ProviderError),
        (502, "<html>".to_owned(), Code::ProviderError),
        (200, event(error("overloaded_error", "busy")), Code::ProviderError),
        (200, failed("rate_limit_exceeded"), Code::RateLimit),
        (200, failed("context_length_exceeded"), Code::Rejected),
        (200, message_events(1)[..3].concat(), Code::Cut),
    ];
    for (status, answer, code) in cases {
        let (_, got, record) = rig.call(MESSAGES, json!({ "model": "m" }), status, &answer).await;
        assert_eq!((got, record.status, record.failure), (answer, Some(status), Some(code)));
    }
    let (mut seen, pending) = rig.passes(rig.to(MESSAGES), r#"{"model":"m"}"#).await;
    seen.begin(429, "Retry-After: 7").await;
    assert_eq!(pending.await.unwrap().headers()["retry-after"], "7");
}

#[tokio::test]
async fn a_local_server_gets_a_new_connection_for_each_request() {
    let rig = Rig::start(|_| {}).await;
    let (mut first, pending) = rig.passes(rig.to(CHAT), r#"{"model":"m"}"#).await;
    first.stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").await.unwrap();
    assert_eq!(text(pending.await.unwrap()).await, "{}");
    let _second = rig.send(rig.to(CHAT), r#"{"model":"m"}"#);
    assert_eq!(first.stream.read(&mut [0]).await.unwrap(), 0);
    rig.accept().await;
}

#[tokio::test]
async fn a_provider_that_hangs_or_hangs_up_is_named() {
    let mut rig = Rig::start(|setup| setup.providers[0].0.timeout = Duration::from_secs(1)).await;
    let (_, pending) = rig.passes(rig.to(CHAT), r#"{"model":"m"}"#).await;
    assert_eq!((pending.await.unwrap().status().as_u16(), rig.record().await.failure), (502, Some(Code::Unreachable)));

    // On a busy machine, even the head may come too late.
    loop {
        let (mut seen, pending) = rig.passes(rig.to(MESSAGES), r#"{"model":"m"}"#).await;
        seen.begin(200, "Content-Type: text/event-stream").await;
        let answer = pending.await.unwrap();
        assert_eq!(rig.record().await.failure, Some(Code::Timeout));
        if answer.status() == 200 {
            assert!(answer.into_body().collect().await.is_err());
            break;
        }
    }

    let unanswered = rig.send(rig.to(MESSAGES), r#"{"model":"m"}"#).await.unwrap();
    assert_eq!((unanswered.status().as_u16(), rig.record().await.failure), (504, Some(Code::Timeout)));
}
