//! The words with which a guest searches earlier conversations.
#![no_main]

use skep_model::recall::Query;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(query) = Query::parse(&String::from_utf8_lossy(body)) else {
        return;
    };
    assert!(!query.words().is_empty());
    for word in query.words() {
        assert!(!word.contains(|c: char| c.is_control() || c.is_whitespace()));
    }
});
