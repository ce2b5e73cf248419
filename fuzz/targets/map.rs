//! The architecture map that a colony writes.
#![no_main]

use skep_model::map::Map;
use skep_redact::Redactor;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(map) = Map::parse(&String::from_utf8_lossy(file), &Redactor::new()) else {
        return;
    };
    let note = map.to_note("c0ffee");
    assert!(!note.contains(|c: char| c.is_control() && c != '\n'));
    assert_eq!(note.lines().count(), map.parts.len() + 4);
    assert_eq!(Map::from_note(&note), Some(("c0ffee", map)));
});
