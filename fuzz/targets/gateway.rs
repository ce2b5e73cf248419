//! The gateway's readers of requests and answers.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_gateway::fuzz_parsers(bytes));
