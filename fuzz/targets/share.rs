//! The share server's read-only shares, pins, masks and quota.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_vmm::fuzz_share(bytes));
