//! A budget is never overdrawn.

use http_body_util::BodyExt;
use serde_json::json;
use skep_gateway::{Budget, Code, Price};

use crate::rig::*;

#[tokio::test]
async fn requests_at_once_wait_for_each_other_and_never_overdraw() {
    // Each reserves about 2,550 tokens and uses 2,240: three fit at once, and four in all.
    let mut rig = Rig::start(|setup| setup.budget = Budget::Tokens(10_000)).await;
    let body = json!({ "model": "m", "max_tokens": 2000 }).to_string();
    let pending: Vec<_> = (0..7).map(|_| rig.send(rig.to(MESSAGES), body.clone())).collect();
    let mut in_flight = vec![rig.accept().await, rig.accept().await, rig.accept().await];
    let all_others_wait = |waiting: &Vec<u64>| waiting.iter().collect::<std::collections::BTreeSet<_>>().len() == 4;
    tokio::select! {
        _ = rig.listener.accept() => panic!("a fourth request was sent"),
        _ = rig.waiting.wait_for(all_others_wait) => {}
    }
    for seen in &mut in_flight {
        seen.answer(200, &message_events(2000).concat()).await;
    }
    rig.accept().await.answer(200, &message_events(2000).concat()).await;
    let (mut statuses, mut charged) = (Vec::new(), 0);
    for answer in pending {
        let answer = tokio::select! {
            _ = rig.listener.accept() => panic!("a fifth request was sent"),
            answer = answer => answer.unwrap(),
        };
        statuses.push(answer.status().as_u16());
        text(answer).await;
        charged += rig.record().await.charged.tokens;
    }
    statuses.sort_unstable();
    assert_eq!((statuses, charged), (vec![200, 200, 200, 200, 402, 402, 402], 4 * 2240));
}

#[tokio::test]
async fn the_limit_on_output_is_lowered_to_what_is_left() {
    let thinking = json!({ "type": "enabled", "budget_tokens": 20_000 });
    let cases = [
        (MESSAGES, json!({ "max_tokens": 128_000, "thinking": thinking }), "max_tokens", 1),
        (RESPONSES, json!({}), "max_output_tokens", 1),
        (CHAT, json!({ "n": 3 }), "max_completion_tokens", 3),
        (CHAT, json!({ "max_completion_tokens": 5, "max_tokens": 50_000 }), "max_tokens", 1),
    ];
    for (target, mut body, field, answers) in cases {
        let rig = Rig::start(|setup| setup.budget = Budget::Tokens(10_000)).await;
        body["model"] = "m".into();
        let sent = rig.passes(rig.to(target), body.to_string()).await.0.json();
        let left = (10_000 - 512 - body.to_string().len() as u64) / answers;
        assert_eq!(sent[field], left, "{sent}");
        assert!(sent["thinking"]["budget_tokens"].as_u64() < Some(left), "{sent}");
    }
    let rig = Rig::start(|setup| setup.budget = Budget::Tokens(10_000)).await;
    for body in [json!({ "model": "m", "max_tokens": -1 }), json!({ "model": "m", "n": "9" })] {
        assert_says(&rig.refused(rig.to(CHAT), body.to_string()).await, "400", "a whole number");
    }
    for body in
        [json!({ "model": "m", "input": "x".repeat(9000) }), json!({ "model": "m", "previous_response_id": "r" })]
    {
        assert_says(
            &rig.refused(rig.to(RESPONSES), body.to_string()).await,
            "402 budget-spent",
            "10000 tokens left; raise it",
        );
    }
    let image = json!({ "type": "image", "source": { "type": "base64", "data": "A".repeat(1 << 20) } });
    rig.passes(
        rig.to(MESSAGES),
        json!({ "model": "m", "max_tokens": 9, "messages": [{ "content": [image] }] }).to_string(),
    )
    .await;
}

#[tokio::test]
async fn an_answer_with_no_final_count_costs_what_it_reserved_and_an_error_nothing() {
    let mut rig = Rig::start(|setup| setup.budget = Budget::Tokens(100_000)).await;
    let body = json!({ "model": "m", "max_tokens": 3000 });
    let (mut seen, pending) = rig.passes(rig.to(MESSAGES), body.to_string()).await;
    seen.begin(200, "Content-Type: text/event-stream").await;
    seen.chunk(&message_events(1)[..3].concat()).await;
    pending.await.unwrap().into_body().frame().await.unwrap().unwrap();
    // The gateway learns that the client has left when it next writes.
    let record = loop {
        tokio::select! {
            biased;
            record = rig.record() => break record,
            () = tokio::time::sleep(std::time::Duration::from_millis(10)) => seen.chunk(": ping\n\n").await,
        }
    };
    assert_eq!((record.failure, record.estimated, record.charged.tokens), (Some(Code::Cancelled), true, 240 + 3000));

    let (_, _, record) = rig.call(MESSAGES, body.clone(), 200, "{}").await;
    assert_eq!((record.estimated, record.charged.tokens), (true, body.to_string().len() as u64 + 512 + 3000));
    let (_, _, record) = rig.call(MESSAGES, body, 529, "{}").await;
    assert_eq!((record.estimated, record.charged.tokens), (false, 0));
}

#[tokio::test]
async fn a_budget_in_money_refuses_what_has_no_price() {
    let mut rig = Rig::start(|setup| {
        setup.budget = "$1".parse().unwrap();
        let free = Price::new("0".parse().unwrap(), "0".parse().unwrap());
        setup.providers[0].0.prices.insert("local-*".into(), free);
    })
    .await;
    let refusal = rig.refused(rig.to(MESSAGES), r#"{"model":"new-1.5"}"#).await;
    assert_says(&refusal, "402 unpriced", r#"[provider.anthropic.price."new-1.5"]"#);
    assert_says(
        &rig.refused(rig.to(MESSAGES), r#"{"model":"claude-opus-5","speed":"fast"}"#).await,
        "402 unpriced",
        "speed",
    );
    assert_eq!([rig.record().await.sent_model, rig.record().await.sent_model], [None, None]);

    let (_, _, counted) =
        rig.call(&format!("{MESSAGES}/count_tokens"), json!({ "model": "new" }), 200, r#"{"input_tokens":9}"#).await;
    assert_eq!((counted.charged.tokens, counted.estimated), (0, false));
    let (seen, ..) = rig.call(MESSAGES, json!({ "model": "local-1", "max_tokens": 128_000 }), 200, "{}").await;
    assert_eq!(seen.json()["max_tokens"], 128_000);
    let (seen, _, record) =
        rig.call(MESSAGES, json!({ "model": "claude-opus-5", "max_tokens": 128_000 }), 200, "{}").await;
    let (limit, dollars) = (seen.json()["max_tokens"].as_u64().unwrap(), record.charged.dollars());
    assert!((39_000..40_000).contains(&limit) && (0.999..=1.0).contains(&dollars), "{limit} {dollars}");
}
