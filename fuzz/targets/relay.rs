//! The line with which a relay names a visitor.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_remote::fuzz_proxy_line(bytes));
