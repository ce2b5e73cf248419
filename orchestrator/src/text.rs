//! Keeps text that came from a guest, a repository or a remote from acting on the user's terminal.

use std::fmt::Display;
use std::io::Write;

/// `text` with every control and direction-changing character spelled out, but for line breaks and tabs.
pub(crate) fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || character.is_control() && !matches!(character, '\n' | '\t') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Prints one of skep's own lines. They go to stderr, because stdout belongs to the colony's command.
pub(crate) fn say(message: impl Display) {
    let line = format!("skep: {}\n", inert(&message.to_string()).replace('\n', "\n      "));
    // With stderr gone there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::inert;

    #[test]
    fn escape_codes_and_direction_marks_are_spelled_out() {
        assert_eq!(inert("a\x1b[2Jb\r\u{9b}\u{202e}é\n\t"), "a\\u{1b}[2Jb\\r\\u{9b}\\u{202e}é\n\t");
    }
}
