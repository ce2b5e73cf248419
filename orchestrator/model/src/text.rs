//! The formatting of text for people.
//!
//! Text from a guest, a repository or a remote may hold escape codes. Whatever prints it must pass
//! it through [`escape_controls`], so that it cannot control the user's terminal.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::{Context, Result};

/// Escapes every control character and direction-changing character, except line feeds and tabs.
pub fn escape_controls(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if affects_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Whether printing `character` could control a terminal, or reorder the text around it.
fn affects_terminal(character: char) -> bool {
    let changes_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_layout = matches!(character, '\n' | '\t');
    changes_direction || (character.is_control() && !is_layout)
}

/// Like [`escape_controls`], but also escapes invisible characters, so that a person who approves
/// the text sees all of it.
pub fn spelled_out(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if is_hidden(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Whether a person who reads the text would not see `character`.
fn is_hidden(character: char) -> bool {
    let has_no_width = matches!(
        character,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}'
    );
    let is_selector_or_tag =
        matches!(character, '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..='\u{e01ef}');
    affects_terminal(character) || has_no_width || is_selector_or_tag
}

/// Returns `text` as a person sees it. Every kind of line break becomes `\n`, and invisible
/// characters, which a model would still read, are removed.
pub fn visible(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n")
        .replace(is_hidden, "")
}

/// Returns 128 random bits as 32 hex digits, for a nonce, a name or a made-up key.
pub fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .cannot("draw random bytes")?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Serialises `value` as one line of JSON that is also safe to print on a terminal.
///
/// JSON allows some characters that [`escape_controls`] would escape in Rust's notation, which is
/// not valid JSON. They get JSON's own escapes here.
pub fn json(value: &impl Serialize) -> String {
    let line = serde_json::json!(value).to_string();
    // serde_json has escaped every ASCII control character except DEL.
    if line.is_ascii() && !line.contains('\x7f') {
        return line;
    }

    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        if affects_terminal(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Writes the name that an enum's variant has in JSON, so that `Display` can use the same word.
pub fn variant(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(serde_json::json!(value).as_str().ok_or(fmt::Error)?)
}

/// Puts `text` on one line, and cuts it to at most `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= width {
        line
    } else {
        line.chars().take(width - 1).chain(['…']).collect()
    }
}

/// Returns the last `count` lines of `text`, in their order.
pub fn last_lines(text: &str, count: usize) -> impl Iterator<Item = &str> {
    text.lines()
        .skip(text.lines().count().saturating_sub(count))
}

/// Writes a number with the singular or plural of its noun, as in `1 file` and `2 files`.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, one: &str, many: &str) -> String {
    let noun = if count == N::from(1) { one } else { many };
    format!("{count} {noun}")
}

/// Writes a heading, then the first ten `items` on a line each, then how many more there are.
pub fn listed(heading: &str, items: &[impl Display]) -> String {
    const SHOWN: usize = 10;

    let mut lines = vec![format!("{heading}:")];
    for item in items.iter().take(SHOWN) {
        let one_line = item.to_string().replace('\n', "\\n");
        lines.push(format!("  {one_line}"));
    }
    if items.len() > SHOWN {
        lines.push(format!("  and {} more", items.len() - SHOWN));
    }
    lines.join("\n")
}

/// A cost in US dollars, to which `unpriced` requests add an amount that is not known.
pub fn cost(dollars: f64, unpriced: u64) -> String {
    let digits = if dollars < 0.1 { 4 } else { 2 };
    match unpriced {
        0 => format!("${dollars:.digits$}"),
        _ if dollars == 0.0 => "unknown".to_owned(),
        _ => format!("at least ${dollars:.digits$}"),
    }
}

/// Lays `rows` out in columns that line up under their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut all_rows = vec![headings.map(str::to_owned)];
    all_rows.extend(rows);

    let mut widths = [0; N];
    for row in &all_rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    let mut lines = Vec::new();
    for row in &all_rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += &format!("{cell:width$}  ");
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::{escape_controls, json};

    #[test]
    fn json_stays_valid_and_holds_nothing_that_acts_on_a_terminal() {
        let text = "\x1b\x7f\u{9b}\u{202e}é";
        assert_eq!(escape_controls(&json(&text)), json(&text));
        assert_eq!(serde_json::from_str::<String>(&json(&text)).unwrap(), text);
    }

    #[test]
    fn escape_codes_and_direction_marks_are_spelled_out() {
        assert_eq!(
            escape_controls("a\x1b[2Jb\r\u{9b}\u{202e}é\n\t"),
            "a\\u{1b}[2Jb\\r\\u{9b}\\u{202e}é\n\t"
        );
    }
}
