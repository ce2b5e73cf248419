//! The boot, agentd, egress and DNS messages.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_guest::fuzz_protocol(bytes));
