//! The virtio transport, the rings, and the block, entropy and balloon devices.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skep_vmm::fuzz_queues(bytes));
