//! Keeps real secrets out of what a person hands to a colony: its command, variables, task and follow-ups.

use std::fmt::Display;

use skep_proxy::Secret;
use skep_redact::Redactor;

use crate::error::{Error, Result};

/// What a secret is for, which decides what a person should do instead.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// A `--secret`.
    Bound,
    ProviderKey,
    /// A forge's credential. With it, a colony would need no grant.
    Publishing,
}

/// The values that a colony must not be given.
#[derive(Clone, Default)]
pub(crate) struct Withheld(Vec<Value>);

#[derive(Clone)]
struct Value {
    name: String,
    role: Role,
    /// It knows this one value.
    finder: Redactor,
}

impl Withheld {
    pub(crate) fn and<'a>(mut self, role: Role, values: impl IntoIterator<Item = (&'a str, &'a Secret)>) -> Self {
        for (name, value) in values {
            self.0.push(Value { name: name.to_owned(), role, finder: Redactor::knowing([value.expose()]) });
        }
        self
    }

    /// Refuses `text` if one of the values is in it: as it is, JSON-escaped or percent-encoded.
    pub(crate) fn check(&self, place: impl Display, text: &[u8]) -> Result<()> {
        let Some(Value { name, role, .. }) = self.0.iter().find(|value| value.finder.finds_known(text)) else {
            return Ok(());
        };
        let fix = match role {
            Role::Bound => format!("leave it out, as ${name} holds its placeholder there, for `sh -c '…'` to expand"),
            Role::ProviderKey => "leave it out, as the gateway adds the key".to_owned(),
            Role::Publishing => "skep publishes with that, so it would bypass every grant, and so would its \
                placeholder; give the colony a read-only token under another name"
                .to_owned(),
        };
        Err(Error::usage(format_args!("{place} would hand the colony the real value of {name}; {fix}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_refused_in_each_spelling_with_its_name_and_its_fix() {
        let [bound, key, forge] = ["hush/one", "hush two", "hush\"three"].map(|value| Secret::new(value.to_owned()));
        let withheld = Withheld::default().and(Role::Bound, [("A", &bound)]).and(Role::ProviderKey, [("B", &key)]);
        let withheld = withheld.and(Role::Publishing, [("C", &forge)]);
        for (text, says) in [
            (&b"\xff hush/one"[..], "of A; leave it out, as $A holds"),
            (b"?a=hush%2Fone", "of A;"),
            (b"[REDACTED:known]hush two", "of B; leave it out, as the gateway"),
            (br#"{"a": "hush\"three"}"#, "of C; skep publishes"),
        ] {
            let message = withheld.check("the task", text).unwrap_err().message;
            assert!(
                message.starts_with("the task") && message.contains(says) && !message.contains("hush"),
                "{message}"
            );
        }
        assert!(withheld.check("the task", b"hush, password=other").is_ok());
    }
}
