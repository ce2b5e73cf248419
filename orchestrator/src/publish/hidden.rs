//! Finds code points that a model or a compiler reads and a reviewer does not see.

const BLACK_FLAG: char = '\u{1f3f4}';
const CANCEL_TAG: char = '\u{e007f}';
/// The only sequences of tags that fonts draw: the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = ["gbeng", "gbsct", "gbwls"];

/// The first hidden code point in `line`, and its kind.
pub(super) fn find(line: &str) -> Option<(char, &'static str)> {
    if line.is_ascii() {
        return None;
    }
    let tag = |letter: char| char::from_u32(0xe0000 + u32::from(letter));
    let flag = |code: &str| [BLACK_FLAG].into_iter().chain(code.chars().filter_map(tag)).chain([CANCEL_TAG]).collect();
    let line = FLAGS.map(flag).iter().fold(line.to_owned(), |line, flag: &String| line.replace(flag, "\u{1f3f4}"));
    let characters: Vec<_> = line.chars().collect();

    let is_selector = |c: &char| matches!(c, '\u{fe00}'..='\u{fe0f}');
    let is_zero_width = |c: &char| matches!(c, '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{2064}' | '\u{feff}');
    let is_in_word = |c: Option<&char>| c.is_some_and(|c| c.is_ascii_alphanumeric() || *c == '_');
    characters.iter().enumerate().find_map(|(at, character)| {
        let before = at.checked_sub(1).and_then(|before| characters.get(before));
        let kind = match character {
            '\u{e0001}' | '\u{e0020}'..='\u{e007f}' => "a tag",
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => "a direction control",
            '\u{e0100}'..='\u{e01ef}' => "a variation selector",
            _ if is_selector(character) && before.is_some_and(is_selector) => "a run of variation selectors",
            _ if is_zero_width(character)
                && is_in_word(before)
                && is_in_word(characters[at..].iter().find(|next| !is_zero_width(next))) =>
            {
                "a zero-width character in a word"
            }
            _ => return None,
        };
        Some((*character, kind))
    })
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn hidden_text_is_found_and_real_writing_is_not() {
        let scotland = "\u{1f3f4}\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        let hidden = [
            "a\u{e0041}",
            "\u{1f3f4}\u{e0072}\u{e006d}\u{e007f}",
            "if \u{202e} x",
            "\u{2066}",
            "x\u{fe01}\u{fe02}",
            "x\u{e0100}",
            "ad\u{200b}\u{200d}min",
        ];
        assert!(hidden.iter().all(|line| find(line).is_some()));
        let plain = ["naïve", scotland, "❤\u{fe0f}", "👩\u{200d}💻", "\u{feff}first", "می\u{200c}خواهم", "a\u{200b} b"];
        assert_eq!(plain.map(find), [None; 7]);
    }
}
