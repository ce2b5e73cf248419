//! One entry point to all that reads a client's or a provider's bytes.

use bytes::Bytes;

use crate::bound::Bound;
use crate::endpoint::{ENDPOINTS, Endpoint};
use crate::history::Histories;
use crate::meter::{Framing, Meter};
use crate::request::Request;
use crate::{Price, Provider, Wire};

/// Reads `input` as a request to each path and as an answer. A request that was changed must still
/// be one.
pub fn fuzz_parsers(input: &[u8]) {
    let rate = "10000".parse().expect("it is the highest rate");
    let price = Price::new(rate, rate);
    let mut provider = Provider::built_in("anthropic").expect("it is built in");
    provider.wires.extend([Wire::Gemini, Wire::SystemOne]);
    provider.prices.insert("*".to_owned(), price);
    provider.tools.push("fallbacks".to_owned());

    read_as_path(input, &provider);
    read_as_request(input, &provider);
    read_as_answer(input, Framing::Whole, &provider, price);
    let event = [b"data: ", input].concat();
    read_as_answer(&event, Framing::StreamHidingUsage, &provider, price);
}

/// A path that is served must lead to that endpoint of the provider, and to no other place.
fn read_as_path(input: &[u8], provider: &Provider) {
    let Ok(request) = http::Request::post(input).body(()) else {
        return;
    };
    let (head, ()) = request.into_parts();
    if let Some(endpoint) = Endpoint::find(provider, &head) {
        let model = endpoint.model_in(&head.uri).unwrap_or_default();
        let target = endpoint.target(provider, model, &head.uri);
        assert!(target.matches('/').count() <= 3 && !target.contains(['%', '#']));
    }
}

fn read_as_request(input: &[u8], provider: &Provider) {
    for endpoint in ENDPOINTS {
        let Ok(mut request) = Request::parse(endpoint, Some("m"), input) else {
            continue;
        };
        request.screen_fallbacks(provider);
        // A refusal is fine here. Only a panic is a finding.
        let _ = request.check_tools(provider);
        let _ = request.check_standard_price();
        request.ask_for_usage();
        request.drop_unbounded_extras();
        if let Ok(bound) = Bound::of(&request, provider, &Histories::default()) {
            request.limit_output(bound.claim.least);
        }
        if let Some(body) = request.edited() {
            assert!(Request::parse(endpoint, Some("m"), &body).is_ok());
        }
    }
}

fn read_as_answer(input: &[u8], framing: Framing, provider: &Provider, price: Price) {
    let mut meter = Meter::new(200, framing);
    for chunk in input.chunks(7) {
        meter.push(Bytes::copy_from_slice(chunk));
    }
    meter.finish();
    meter.usage.cost(provider, Some(price));
    meter.usage.tokens().total();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    const KEYS: &str = "type tools source image_url data stream stream_options max_tokens n thinking budget_tokens usage \
        input_tokens output_tokens input_tokens_details cached_tokens cache_creation ephemeral_1h_input_tokens error \
        iterations cache_creation_input_tokens fallbacks compaction context_management edits input id tool_name name \
        model contents parts inline_data inlineData mimeType generationConfig generation_config maxOutputTokens \
        candidateCount usageMetadata promptTokenCount cachedContentTokenCount thoughtsTokenCount candidates finishReason";
    const LEAVES: &str = r#"null true 0 -1 0.5 3000 18446744073709551615 "" "image" "url" "data:image/é" "web_search_1" "message" "tool_reference""#;

    /// Up to seven fields of an object, each with a comma before it.
    fn fields(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
        let entries =
            prop::collection::btree_map(select(KEYS.split(' ').collect::<Vec<_>>()), value, 0..8);
        entries.prop_map(|entries| {
            entries
                .iter()
                .map(|(key, value)| format!(",\"{key}\":{value}"))
                .collect()
        })
    }

    fn value() -> impl Strategy<Value = String> {
        let leaves: Vec<_> = LEAVES.split(' ').map(str::to_owned).collect();
        select(leaves).prop_recursive(3, 40, 8, |inner| {
            prop_oneof![
                inner.clone().prop_map(|item| format!("[{item}]")),
                fields(inner).prop_map(|fields| format!("{{\"\":0{fields}}}"))
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_field_of_any_shape_causes_a_panic(fields in fields(value())) {
            super::fuzz_parsers(format!("{{\"model\":\"m\"{fields}}}").as_bytes());
        }
    }
}
