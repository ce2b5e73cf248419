//! The proxy's own parsers and its masker.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_proxy::fuzz_parsers(bytes));
