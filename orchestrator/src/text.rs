//! What skep prints. Text that came from a guest, a repository or a remote never acts on the user's terminal.

use std::fmt::{self, Display};
use std::io::{self, Write};

use serde::Serialize;

use crate::error::{Context, Result};

/// `text` with every control and direction-changing character spelled out, but for line breaks and tabs.
pub(crate) fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if acts(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn acts(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || character.is_control() && !matches!(character, '\n' | '\t')
}

/// `text` with its invisible characters spelled out, for a person who is to vouch for it.
pub(crate) fn spelled_out(text: &str) -> String {
    text.chars().map(|c| if is_hidden(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn is_hidden(character: char) -> bool {
    acts(character)
        || matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
        || matches!(character, '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..='\u{e01ef}')
}

/// `text` as a person reads it: with plain line breaks, and without the characters that a model would see and they not.
pub(crate) fn visible(text: &str) -> String {
    text.replace("\r\n", "\n").replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n").replace(is_hidden, "")
}

/// A fresh random word, for a nonce, a name or a made-up key.
pub(crate) fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).cannot("draw random bytes")?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Prints one of skep's own lines. They go to stderr, because stdout belongs to the colony's command.
pub(crate) fn say(message: impl Display) {
    let line = format!("skep: {}\n", inert(&message.to_string()).replace('\n', "\n      "));
    // With stderr gone there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Prints a command's result to stdout, and returns its exit code.
pub(crate) fn print(text: impl Display) -> Result<u8> {
    written(writeln!(io::stdout(), "{}", inert(&text.to_string())))
}

/// The exit code after writing to stdout. A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn written(outcome: io::Result<()>) -> Result<u8> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).cannot("write to stdout"),
        _ => Ok(0),
    }
}

/// One line of JSON that is safe on a terminal too: what JSON lets stand and [`inert`] does not is escaped.
pub(crate) fn json(value: &impl Serialize) -> String {
    let escape = |c: char| if acts(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    let line = serde_json::json!(value).to_string();
    if line.is_ascii() && !line.contains('\x7f') { line } else { line.chars().map(escape).collect() }
}

/// Writes an enum's variant as JSON names it.
pub(crate) fn variant(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(serde_json::json!(value).as_str().ok_or(fmt::Error)?)
}

/// `text` on one line, cut to `width` characters.
pub(crate) fn shortened(text: &str, width: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= width { line } else { line.chars().take(width - 1).chain(['…']).collect() }
}

pub(crate) fn last_lines(text: &str, count: usize) -> impl Iterator<Item = &str> {
    text.lines().skip(text.lines().count().saturating_sub(count))
}

pub(crate) fn counted<N: Display + PartialEq + From<u8>>(count: N, one: &str, many: &str) -> String {
    format!("{count} {}", if count == N::from(1) { one } else { many })
}

/// A heading and the first of `items`, a line each.
pub(crate) fn listed(heading: &str, items: &[impl Display]) -> String {
    const SHOWN: usize = 10;
    let mut lines = vec![format!("{heading}:")];
    lines.extend(items.iter().take(SHOWN).map(|item| format!("  {}", item.to_string().replace('\n', "\\n"))));
    lines.extend((items.len() > SHOWN).then(|| format!("  and {} more", items.len() - SHOWN)));
    lines.join("\n")
}

/// Columns that line up under their headings.
pub(crate) fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::{inert, json};

    #[test]
    fn json_stays_valid_and_holds_nothing_that_acts_on_a_terminal() {
        let text = "\x1b\x7f\u{9b}\u{202e}é";
        assert_eq!(inert(&json(&text)), json(&text));
        assert_eq!(serde_json::from_str::<String>(&json(&text)).unwrap(), text);
    }

    #[test]
    fn escape_codes_and_direction_marks_are_spelled_out() {
        assert_eq!(inert("a\x1b[2Jb\r\u{9b}\u{202e}é\n\t"), "a\\u{1b}[2Jb\\r\\u{9b}\\u{202e}é\n\t");
    }
}
