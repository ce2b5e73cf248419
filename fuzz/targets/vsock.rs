//! The vsock device, from the guest's side and the host's.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_vmm::fuzz_vsock(bytes));
