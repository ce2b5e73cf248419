//! What never reaches the provider.

use std::io::Write;

use http::Request;
use serde_json::{Value, json};
use skep_gateway::{Access, Code};
use skep_proxy::Refusal;

use crate::rig::*;

const PLAIN: &str = r#"{"model":"m"}"#;

#[tokio::test]
async fn only_the_token_opens_the_gateway_and_a_stranger_leaves_no_record() {
    let mut rig = Rig::start(|_| {}).await;
    let (to, token) = (|| Request::post(format!("http://{MESSAGES}")), rig.token.clone());
    assert_says(&rig.refused(to(), PLAIN).await, "401 auth", "SKEP_GATEWAY_TOKEN");
    for wrong in ["", &key(), &token[1..], &token[..token.len() - 1], &format!("{token}0"), &token.to_lowercase()] {
        let request = to().header("x-api-key", wrong).header("authorization", format!("Bearer {wrong}"));
        assert_says(&rig.refused(request, PLAIN).await, "401", "");
    }
    assert!(rig.records.try_recv().is_err());
    rig.passes(to().header("x-api-key", &token), PLAIN).await;
    rig.passes(to().header("authorization", format!("bearer  {token}")), PLAIN).await;
}

#[tokio::test]
async fn a_providers_host_leads_to_the_gateway_whatever_the_rules_allow() {
    let mut rig = Rig::start(|setup| {
        let own = setup.providers[0].0.url.to_string();
        let rules =
            ["*", "http://api.openai.com", "tcp://api.openai.com:8443", &own, &own.replace("127.0.0.1", "localhost")];
        setup.policy =
            rules.iter().fold(setup.policy.clone(), |policy, rule| policy.allow(rule.parse().unwrap()).unwrap());
        (setup.providers[0].1, setup.providers[1].1) = (Access::Barred("too sensitive".into()), Access::Absent);
    })
    .await;
    for host in ["api.openai.com", "API.OpenAI.com.", "api.openai.com:8443"] {
        let refusal = rig.refused(rig.to(&format!("{host}/v1/responses")), PLAIN).await;
        assert_says(&refusal, "403 provider-not-allowed", "--provider openai");
        assert_eq!(rig.record().await.failure, Some(Code::ProviderNotAllowed));
    }
    let port = rig.listener.local_addr().unwrap().port();
    for host in ["api.anthropic.com", &format!("127.0.0.1:{port}"), &format!("localhost:{port}")] {
        assert_says(
            &rig.refused(rig.to(&format!("{host}/v1/messages")), PLAIN).await,
            "403 sensitivity",
            "too sensitive",
        );
    }
    assert_says(
        &rig.refused(rig.to(CHAT).header("host", "api.anthropic.com"), PLAIN).await,
        "403",
        "Host header differs",
    );
    let summary = rig.proxy.summary();
    assert!(summary.reached.is_empty() && summary.to_string().contains("--provider openai"));
    assert!(summary.refused.values().all(|tally| matches!(tally.refusal, Some(Refusal::Service { .. }))));
}

#[tokio::test]
async fn a_deny_rule_holds_for_the_gateway_too() {
    let rig =
        Rig::start(|setup| setup.policy = setup.policy.clone().deny("127.0.0.1/v1/responses".parse().unwrap())).await;
    assert_says(&rig.refused(rig.to(RESPONSES), PLAIN).await, "502 unreachable", "--deny");
    rig.passes(rig.to(CHAT), PLAIN).await;
}

#[tokio::test]
async fn only_the_listed_paths_and_models_are_served() {
    let mut rig = Rig::start(|setup| setup.providers[0].0.models = vec!["claude-haiku-*".into()]).await;
    let paths = "/v1/files /v1/messages/batches /v1/messages/ /v1/messages/../files /v1/%6dessages //v1/messages /v1/responses /v1/models";
    for path in paths.split(' ') {
        assert_says(
            &rig.refused(rig.to(&format!("api.anthropic.com{path}")), PLAIN).await,
            "404 path-not-allowed",
            path,
        );
        let record = rig.record().await;
        assert_eq!((&*record.path, record.status, record.failure), (path, Some(404), Some(Code::PathNotAllowed)));
    }
    assert_says(&rig.refused(rig.to(MESSAGES).method("DELETE"), "").await, "404", "DELETE");
    let websocket = rig.to(RESPONSES).method("GET").header("connection", "upgrade").header("upgrade", "websocket");
    assert_says(&rig.refused(websocket, "").await, "426 websocket", "");
    for target in [MESSAGES, &format!("{MESSAGES}/count_tokens")] {
        let refusal = rig.refused(rig.to(target), r#"{"model":"claude-opus-5"}"#).await;
        assert_says(&refusal, "403 model-not-allowed", "`provider.anthropic.models`");
        rig.passes(rig.to(target), r#"{"model":"claude-haiku-4-5"}"#).await;
    }
}

#[tokio::test]
async fn a_provider_side_tool_is_refused_until_the_operator_allows_it() {
    let tool = |kind: &str| json!({ "tools": [{ "name": "own" }, { "type": kind }] });
    let content =
        |block: Value| json!({ "messages": [{ "content": [{ "type": "tool_result", "content": [block] }] }] });
    let url = "https://elsewhere.example/?data";
    let cases = [
        (tool("web_search_20250305"), "web_search"),
        (tool("web_search_preview_2025_03_11"), "web_search"),
        (tool("web_fetch_20250910"), "web_fetch"),
        (tool("mcp_toolset"), "mcp"),
        (tool("shell"), "shell"),
        (tool("yet_unknown"), "yet_unknown"),
        (json!({ "mcp_servers": [{ "url": url }] }), "mcp"),
        (json!({ "web_search_options": {} }), "web_search"),
        (json!({ "model": "gpt-4o-search-preview" }), "web_search"),
        (json!({ "background": true }), "background"),
        (
            json!({ "input": [{ "type": "additional_tools", "tools": [{ "type": "namespace", "tools": [{ "type": "mcp" }] }] }] }),
            "mcp",
        ),
        (content(json!({ "type": "document", "source": { "type": "url", "url": url } })), "url_fetch"),
        (content(json!({ "type": "image_url", "image_url": { "url": url } })), "url_fetch"),
        (
            json!({ "type": "tool_use", "input": [{ "content": [{ "type": "input_file", "file_url": url }] }] }),
            "url_fetch",
        ),
    ];
    let closed = Rig::start(|_| {}).await;
    for (mut body, name) in cases {
        body.as_object_mut().unwrap().entry("model").or_insert("m".into());
        let refusal = closed.refused(closed.to(RESPONSES), body.to_string()).await;
        assert_says(&refusal, "403 tool-not-allowed", &format!("add \"{name}\" to `provider.openai.tools`"));
        let open = Rig::start(|setup| setup.providers[1].0.tools = vec![name.into()]).await;
        open.passes(open.to(RESPONSES), body.to_string()).await;
    }

    let alike = json!({ "image_url": url, "tools": [{ "type": "mcp" }] });
    let mut own = json!({
        "model": "m", "mcp_servers": [], "background": false,
        "tools": [{ "name": "web_search", "input_schema": alike }, { "type": "bash_20250124" }, { "type": "function", "parameters": alike }],
        "messages": [{ "content": [{ "type": "tool_use", "input": alike }, { "image_url": "data:image/png;base64,AA" }] }],
    });
    let expected = own.clone();
    own["tools"].as_array_mut().unwrap().push(json!({ "type": "web_search", "external_web_access": false }));
    assert_eq!(closed.passes(closed.to(RESPONSES), own.to_string()).await.0.json(), expected);
}

#[tokio::test]
async fn a_body_that_cannot_be_judged_is_refused() {
    let rig = Rig::start(|_| {}).await;
    let cases = [
        ("".to_owned(), "not valid JSON"),
        (format!("{PLAIN}{PLAIN}"), "not valid JSON"),
        ("[]".to_owned(), "\"model\""),
        (r#"{"model":"a\nb"}"#.to_owned(), "\"model\""),
        (r#"{"model":"m","mod\u0065l":"other"}"#.to_owned(), "a key twice"),
        (r#"{"model":"m","tools":[{"type":"function","type":"mcp"}]}"#.to_owned(), "a key twice"),
        (r#"{"model":"m","Model":"other"}"#.to_owned(), "lower case"),
        ("[".repeat(100_000), "recursion"),
        (format!("[{}0]", "0,".repeat(1 << 20)), "a million values"),
    ];
    for (body, why) in cases {
        assert_says(&rig.refused(rig.to(CHAT), body).await, "400 malformed", why);
    }
    assert_says(&rig.refused(rig.to(CHAT).header("content-encoding", "zstd"), PLAIN).await, "415 encoding", "gzip");
    assert_says(&rig.refused(rig.to(CHAT).header("content-encoding", "gzip"), PLAIN).await, "400", "damaged");

    let huge = vec![b' '; (32 << 20) + 1];
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&huge).unwrap();
    for (header, body) in [
        (("accept", "*/*"), huge.clone()),
        (("transfer-encoding", "chunked"), huge),
        (("content-encoding", "gzip"), bomb.finish().unwrap()),
    ] {
        assert_says(&rig.refused(rig.to(CHAT).header(header.0, header.1), body).await, "413 too-large", "32 MiB");
    }
}
