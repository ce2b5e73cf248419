//! The reader of a GitLab pipeline's includes, and the escaping of quick actions.
#![no_main]

use skep_forge::{local_includes, without_quick_actions};

libfuzzer_sys::fuzz_target!(|text: &str| {
    local_includes(Some(text));
    let escaped = without_quick_actions(text);
    assert!(!escaped.lines().any(|line| line.trim() == "/merge"));
    assert_eq!(without_quick_actions(&escaped), escaped);
});
