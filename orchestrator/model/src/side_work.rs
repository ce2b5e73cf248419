//! Side work: what a colony has only in a stash, or on a branch that is not checked out. It is never
//! published, since skep reads only the worktree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_redact::Redactor;

use crate::text;

/// More than anyone would read.
const MAX_ITEMS: usize = 100;
/// Room for a branch's name and a commit's title.
const MAX_ITEM_WIDTH: usize = 200;

/// A colony's stashes and other branches, as its guest listed them. The guest may have lied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SideWork {
    /// One line of untrusted text for each, with its control codes escaped.
    pub items: Vec<String>,
    /// Whether the listing ran to its end. If not, there may be more.
    pub complete: bool,
}

impl SideWork {
    /// The most bytes that are taken from the guest: the limits on items, with room to spare.
    pub const MAX_LISTING: usize = 64 << 10;

    /// A guest that has stored no git object has none.
    pub fn none() -> Self {
        Self {
            items: Vec::new(),
            complete: true,
        }
    }

    /// Nothing was listed, as when a guest is killed.
    pub fn unknown() -> Self {
        Self {
            items: Vec::new(),
            complete: false,
        }
    }

    /// Takes the whole output of a listing that succeeded.
    pub fn parse(listing: &[u8], redactor: &Redactor) -> Self {
        // A secret is redacted before a line is cut, which could leave half of it.
        let listing = redactor.redact_str(&String::from_utf8_lossy(listing));
        let mut lines = listing.lines().filter(|line| !line.trim().is_empty());
        let items = lines
            .by_ref()
            .take(MAX_ITEMS)
            .map(|line| text::shortened(&text::spelled_out(line), MAX_ITEM_WIDTH))
            .collect();
        Self {
            items,
            complete: lines.next().is_none(),
        }
    }

    /// A listing from another machine, held to the same rules as a guest's.
    #[must_use]
    pub fn checked(self) -> Self {
        let parsed = Self::parse(self.items.join("\n").as_bytes(), &Redactor::new());
        Self {
            complete: self.complete && parsed.complete,
            ..parsed
        }
    }

    /// Whether the colony is known to have none.
    pub fn is_empty(&self) -> bool {
        self.complete && self.items.is_empty()
    }

    /// The items, each in quotes so that it cannot pass for skep's own words, and then a line if
    /// there may be more.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self
            .items
            .iter()
            .map(|item| format!("\"{item}\""))
            .collect();
        if !self.complete {
            lines.push("git was used, and not all stashes and branches could be listed".to_owned());
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(listing: &[u8]) -> SideWork {
        SideWork::parse(listing, &Redactor::new())
    }

    #[test]
    fn a_listing_of_side_work_cannot_act_on_a_terminal() {
        let listed = parse(b"branch a: \x1b[2J\rskep: \xe2\x80\xae\xff\n\n");
        assert_eq!(
            listed.items,
            ["branch a: \\u{1b}[2J\\rskep: \\u{202e}\u{fffd}"]
        );
        assert!(listed.complete);
    }

    #[test]
    fn a_listing_of_side_work_is_cut_to_its_limits() {
        let listed = parse(
            format!("{}\n", "x ".repeat(200))
                .repeat(MAX_ITEMS + 1)
                .as_bytes(),
        );
        assert_eq!(listed.items.len(), MAX_ITEMS);
        assert_eq!(listed.items[0].chars().count(), MAX_ITEM_WIDTH);
        assert!(!listed.complete);
    }

    #[test]
    fn a_token_in_side_work_is_redacted_before_its_line_is_cut() {
        let token = format!("ghp_{}", "a1B2c3D4e".repeat(4));
        let listed = parse(format!("{}{token}", "x ".repeat(90)).as_bytes());
        assert!(!listed.items[0].contains("a1B2c3D4e"), "{listed:?}");
    }
}
