//! Text as people save it, and names as they are shown.

/// How many items a message names before it counts the rest.
const LISTED: usize = 20;

/// Reads UTF-8, or UTF-16 after its byte order mark, and drops the mark.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// A path on one line, with whatever could act on a terminal or cannot be seen spelled out.
pub(crate) fn shown(path: &[u8]) -> String {
    let mut text = String::new();
    for chunk in path.utf8_chunks() {
        text.push_str(&chunk.valid().escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\""));
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// The first few of `items`, each on an indented line of its own.
pub(crate) fn listed(items: &[impl std::fmt::Display]) -> String {
    let more = (items.len() > LISTED).then(|| format!("\n  and {} more", items.len() - LISTED));
    items.iter().take(LISTED).map(|item| format!("\n  {item}")).chain(more).collect()
}

/// The non-empty records of git's `-z` output.
pub(crate) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

/// `items` as input for git, one to a line, each after `prefix`.
pub(crate) fn lines(prefix: &str, items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| format!("{prefix}{}\n", item.as_ref())).collect()
}
