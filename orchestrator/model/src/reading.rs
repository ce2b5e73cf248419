//! Colonies that only read their repository.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What the agent of such a colony is told, in place of how to hand over work.
pub const BRIEFING: &str = "\
You are in a skep colony: a virtual machine with a read-only copy of the repository in /workspace.
- You are here to read and to explain. Nothing in /workspace can be changed, and nothing is published. If you are asked \
for a change, describe it: the user can hand this conversation to another colony, which makes it.
- To try something out, copy what you need to /tmp.
- Keys in the environment are placeholders that work only on their own hosts. A 403 from skep means that a host is not \
allowed: say so, and do not work around it.
- If /harness/memory exists, read its notes first. If /harness/memory/vault exists, it has the user's own notes. Do not \
read them all: search them for what you need.";

/// Why a colony only reads. It can change no file of the repository or of a mount, and nothing of
/// it is published or applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reading {
    /// Its agent talks with a person about the repository.
    Chat,
    /// Its agent writes the repository's architecture map.
    Map,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::variant(self, f)
    }
}
