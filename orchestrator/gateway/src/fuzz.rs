//! One entry point to all that reads a client's or a provider's bytes.

use bytes::Bytes;

use crate::Price;
use crate::endpoint::ENDPOINTS;
use crate::meter::Meter;
use crate::request::Request;

/// Reads `input` as a request to each path and as an answer. A request that was changed must still be one.
pub fn fuzz_parsers(input: &[u8]) {
    let price = "10000".parse().map(|rate| Price::new(rate, rate)).expect("it is the highest rate");
    for endpoint in ENDPOINTS {
        let Ok(mut request) = Request::parse(endpoint, input) else { break };
        let _ = (request.check_tools(&[]), request.check_standard_price(), request.ask_for_usage());
        if let Ok(claim) = request.claim(Some(&price)) {
            request.limit_output(claim.least);
        }
        assert!(request.edited().is_none_or(|body| Request::parse(endpoint, &body).is_ok()));
    }
    for (is_stream, framing) in [(false, &b""[..]), (true, b"data: ")] {
        let mut meter = Meter::new(200, is_stream, is_stream);
        [framing, input].concat().chunks(7).for_each(|chunk| drop(meter.push(Bytes::copy_from_slice(chunk))));
        meter.finish();
        price.cost(&meter.tokens);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    const KEYS: &str = "type tools source image_url data stream stream_options max_tokens n thinking budget_tokens usage \
        input_tokens output_tokens input_tokens_details cached_tokens cache_creation ephemeral_1h_input_tokens error";
    const LEAVES: &str =
        r#"null true 0 -1 0.5 3000 18446744073709551615 "" "image" "url" "data:image/é" "web_search_1""#;

    fn fields(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
        let entries = prop::collection::btree_map(select(KEYS.split(' ').collect::<Vec<_>>()), value, 0..8);
        entries.prop_map(|entries| entries.iter().map(|(key, value)| format!(",\"{key}\":{value}")).collect())
    }

    fn value() -> impl Strategy<Value = String> {
        select(LEAVES.split(' ').map(str::to_owned).collect::<Vec<_>>()).prop_recursive(3, 40, 8, |inner| {
            prop_oneof![
                inner.clone().prop_map(|item| format!("[{item}]")),
                fields(inner).prop_map(|fields| format!("{{\"\":0{fields}}}"))
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_field_of_any_shape_causes_a_panic(fields in fields(value())) {
            super::fuzz_parsers(format!("{{\"model\":\"m\"{fields}}}").as_bytes());
        }
    }
}
