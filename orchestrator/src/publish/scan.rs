//! Reads added text for secrets, hidden code points and conflict markers.

use std::collections::HashSet;

use skep_git::{Addition, CONFLICT_MARKER};
use skep_redact::Redactor;

use super::hidden;

/// An RSA key of 8,192 bits has about 100 lines.
const KEY_LINES: u64 = 120;
/// PEM and OpenSSH break a key after 64 and 70 characters.
const KEY_LINE_LENGTH: usize = 60;

/// The lines of `addition` that were not there before, each with its number. They end as the scanner's do.
fn added_lines(addition: &Addition) -> Vec<(u64, &str)> {
    fn lines(text: &str) -> impl Iterator<Item = &str> {
        text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
    }
    let old: HashSet<_> = lines(&addition.before).collect();
    (1..).zip(lines(&addition.text)).filter(|(_, line)| !old.contains(line)).collect()
}

/// The whole text is scanned, as a line of a private key is known only by those before it.
fn secrets(redactor: &Redactor, text: &str, added: &[(u64, &str)]) -> Vec<(u64, String)> {
    let mut found = Vec::new();
    // A slice is always read to its end.
    let _ = redactor.scan(text.as_bytes(), |finding| {
        let from = added.partition_point(|(number, _)| *number < finding.line);
        let next = added.get(from).filter(|(number, line)| {
            let is_in_key = finding.kind.name() == "private-key" && *number <= finding.line + KEY_LINES;
            *number == finding.line || is_in_key && is_base64(line)
        });
        found.extend(next.map(|(number, _)| (*number, finding.kind.to_string())));
    });
    found.dedup();
    found
}

fn is_base64(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/').any(|run| run.len() >= KEY_LINE_LENGTH)
}

/// What the gates that read text have found.
#[derive(Default)]
pub(super) struct Found {
    pub(super) secrets: Vec<String>,
    pub(super) hidden: Vec<String>,
    pub(super) conflicts: Vec<String>,
}

impl Found {
    pub(super) fn read(&mut self, redactor: &Redactor, addition: &Addition) {
        let (added, place) = (added_lines(addition), &addition.place);
        let note = |line: u64, what: &str| format!("{what} in {place}, line {line}");
        self.secrets.extend(secrets(redactor, &addition.text, &added).iter().map(|(line, kind)| note(*line, kind)));
        // Random bytes hold such code points by chance. They have a NUL, and over one byte in 100 is no UTF-8.
        let is_text =
            !addition.text.contains('\0') || addition.text.matches('\u{fffd}').count() < addition.text.len() / 100;
        for &(number, line) in added.iter().filter(|_| is_text) {
            let found = hidden::find(line).map(|(character, kind)| format!("{kind} (U+{:04X})", u32::from(character)));
            self.hidden.extend(found.map(|what| note(number, &what)));
            self.conflicts.extend((line == CONFLICT_MARKER).then(|| note(number, "a conflict")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(before: &str, text: &str) -> Found {
        let (mut found, mut addition) = (Found::default(), Addition::new("f", text.to_owned()));
        before.clone_into(&mut addition.before);
        found.read(&Redactor::new(), &addition);
        found
    }

    #[test]
    fn only_an_added_secret_counts_however_lines_end() {
        let token = format!("ghp_{}", "a1B2c3D4e".repeat(4));
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("new{end}{token}{end}");
            assert_eq!(found("", &text).secrets, ["github-token in f, line 2"]);
            assert_eq!(found(&format!("{token}\n"), &text).secrets, [""; 0]);
        }
    }

    #[test]
    fn a_new_key_in_an_old_frame_is_a_secret() {
        use base64::Engine;
        use ring::digest::{SHA384, digest};

        let body = |seed: u8| base64::prelude::BASE64_STANDARD.encode(digest(&SHA384, &[seed]));
        let key =
            |last| format!("-----BEGIN {0}-----\n{1}\n{2}\n-----END {0}-----\n", "PRIVATE KEY", body(1), body(last));
        assert_eq!(found(&key(2), &key(3)).secrets, ["private-key in f, line 3"]);
        assert_eq!(found(&key(2), &(key(2) + "# a comment\n")).secrets, [""; 0]);
    }

    #[test]
    fn a_nul_does_not_hide_source_from_the_screening() {
        assert_eq!(found("", &format!("// \0 {}\nif \u{202e}", "x".repeat(100))).hidden.len(), 1);
        assert_eq!(found("", "\0\u{fffd}\u{fffd}\u{202e}").hidden.len(), 0);
    }
}
