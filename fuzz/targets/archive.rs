//! The files that an external guest gives back to the host.
#![no_main]

use std::fs;

use skep_guest::archive::{self, Origin};

libfuzzer_sys::fuzz_target!(|entries: &[u8]| {
    let outer = tempfile::tempdir().unwrap();
    let top = outer.path().join("top");
    fs::create_dir(&top).unwrap();

    let stream = [b"skep scratch v1\n", entries].concat();
    let _ = archive::read(&stream[..], &top, Origin::Other);
    assert_eq!(archive::names_in(outer.path()).unwrap(), ["top"]);
});
