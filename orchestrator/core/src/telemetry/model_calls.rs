//! A run's model calls, in OpenTelemetry's conventions for generative AI. The gateway's log has no
//! prompt and no answer, so none can get here.

use std::time::{Duration, SystemTime};

use serde_json::json;
use skep_gateway::{Record, Wire};
use skep_model::Result;
use skep_store::gateway_log;
use skep_telemetry::metrics::{CALL_DURATION, MODEL_COST, TOKEN_USAGE};
use skep_telemetry::{Attributes, SpanId};

use super::colony::{Traced, from_milliseconds};

/// The most calls of one run that get a span. The metrics count them all.
const MAX_SPANS: usize = 5000;

/// Adds the calls that were made from `since` on.
pub(super) fn add(colony: &mut Traced, run: SpanId, since: SystemTime) -> Result<()> {
    let mut count = 0;
    gateway_log::each_record(&colony.spec.colony(), |call| {
        // A request for the list of models names none.
        if call.requested_model.is_none() || from_milliseconds(call.time) < since {
            return;
        }
        measure(colony, &call);
        count += 1;
        if count <= MAX_SPANS {
            add_span(colony, run, &call);
        }
    })
}

fn operation(call: &Record) -> &'static str {
    if call.path.ends_with("count_tokens") || call.path.ends_with("countTokens") {
        return "count_tokens";
    }
    match call.wire {
        Some(Wire::Gemini) => "generate_content",
        _ => "chat",
    }
}

fn model(call: &Record) -> &str {
    let model = call.sent_model.as_ref().or(call.requested_model.as_ref());
    model.map_or("", String::as_str)
}

/// What the conventions put on a call's span and on its measurements alike.
fn labels(call: &Record) -> Attributes {
    let provider = match &*call.provider {
        "google" => "gcp.gemini",
        name => name,
    };
    Attributes::default()
        .text("gen_ai.operation.name", operation(call))
        .text("gen_ai.provider.name", provider)
        .text("gen_ai.request.model", model(call))
}

fn with_failure(attributes: Attributes, call: &Record) -> Attributes {
    attributes.maybe("error.type", json!(call.failure).as_str())
}

/// The conventions count cached tokens as input.
fn input_tokens(call: &Record) -> u64 {
    call.tokens.total() - call.tokens.output
}

fn dollars(call: &Record) -> Option<f64> {
    Some(call.cost_nanousd? as f64 / 1e9)
}

fn add_span(colony: &mut Traced, run: SpanId, call: &Record) {
    let tokens = call.tokens;
    let mut attributes = with_failure(labels(call), call)
        .text("skep.colony.id", &colony.spec.id)
        .count("gen_ai.usage.input_tokens", input_tokens(call))
        .count("gen_ai.usage.output_tokens", tokens.output)
        .count("gen_ai.usage.cache_read.input_tokens", tokens.cache_read)
        .count(
            "gen_ai.usage.cache_creation.input_tokens",
            tokens.cache_write,
        );
    if let Some(status) = call.status {
        attributes = attributes.count("http.response.status_code", status.into());
    }
    if let Some(dollars) = dollars(call) {
        attributes = attributes.amount("skep.cost_usd", dollars);
    }

    let name = format!("{} {}", operation(call), model(call));
    let start = from_milliseconds(call.time);
    let end = start + Duration::from_millis(call.total_ms);
    colony.span(run, &name, start, end, attributes);
    if let Some(span) = colony.report.spans.last_mut() {
        span.is_request = true;
    }
}

fn measure(colony: &mut Traced, call: &Record) {
    let report = &mut colony.report;
    let seconds = call.total_ms as f64 / 1e3;
    report.measure(CALL_DURATION, seconds, with_failure(labels(call), call));
    if call.tokens.total() == 0 {
        return;
    }
    for (kind, tokens) in [
        ("input", input_tokens(call)),
        ("output", call.tokens.output),
    ] {
        let labels = labels(call).text("gen_ai.token.type", kind);
        report.measure(TOKEN_USAGE, tokens as f64, labels);
    }
    if let Some(dollars) = dollars(call) {
        report.measure(MODEL_COST, dollars, labels(call));
    }
}
