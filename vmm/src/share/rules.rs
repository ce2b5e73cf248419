//! Which names are pinned and which are masked. No I/O.

use super::Share;

pub(super) struct Rules {
    pins: Vec<String>,
    masks: Vec<String>,
    unmasks: Vec<String>,
}

impl Rules {
    pub fn new(share: &Share) -> Self {
        let folded = |names: &[String]| names.iter().map(|name| fold(name.as_bytes())).collect();
        Self { pins: folded(&share.pins), masks: folded(&share.masks), unmasks: folded(&share.unmasks) }
    }

    /// Whether `name`, at the share's root, is pinned.
    pub fn pins(&self, name: &[u8]) -> bool {
        !self.pins.is_empty() && self.pins.contains(&fold(name))
    }

    pub fn masks(&self, name: &[u8]) -> bool {
        !self.masks.is_empty() && {
            let name = fold(name);
            let any = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &name));
            any(&self.masks) && !any(&self.unmasks)
        }
    }
}

/// One spelling for the names that a case-insensitive file system takes as equal. Going through upper case maps `ſ` to
/// `s`, and such file systems skip invisible characters.
fn fold(name: &[u8]) -> String {
    let invisible = |c: &char| {
        matches!(*c as u32, 0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
            | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
    };
    let name = String::from_utf8_lossy(name);
    name.chars().filter(|c| !invisible(c)).flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Matches without backtracking: between two stars, the first place that fits is as good as any.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    inside.and_then(|name| middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1))).is_some()
}
