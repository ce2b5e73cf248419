//! Marks what comes out of a colony, in the way that skep marks an issue's text in a prompt.

use skep_model::agent::prompt;
use skep_model::{Mode, Result};

/// The most of a colony's text in one result. An agent's context is small, and marking can triple
/// a text, which must stay within a prompt's 120 KiB.
pub(crate) const MAX_TEXT: usize = 32 << 10;

/// skep's own `words`, and then `text` in a container that it cannot close.
pub(crate) fn after(words: &str, text: &str) -> Result<String> {
    if text.is_empty() {
        return Ok(words.to_owned());
    }
    prompt::compose_with(words, &[without_middle(text)], Mode::Hardened)
}

/// Cuts `text` to about [`MAX_TEXT`]. Both ends stay, as a failure is usually told at the end.
fn without_middle(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.to_owned();
    }
    let start = text.floor_char_boundary(MAX_TEXT / 2);
    let end = text.ceil_char_boundary(text.len() - MAX_TEXT / 2);
    let left_out = end - start;
    format!(
        "{}\n[{left_out} bytes left out]\n{}",
        &text[..start],
        &text[end..]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_however_much_marking_adds() {
        let text = format!("first\n{}last", "sys:\n".repeat(MAX_TEXT));
        let marked = after("Output.", &text).unwrap();
        assert!(marked.contains("first") && marked.contains("bytes left out"));
        assert!(marked.contains("last\n</untrusted-"));
    }
}
