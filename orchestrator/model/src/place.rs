//! Where a colony runs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A member's name goes into a certificate, a job and a file's name.
const MAX_NAME: usize = 40;

/// What `--on` takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// On this machine, with no hub in between.
    #[default]
    Local,
    /// On any member of the fleet that has room.
    Fleet,
    /// On this member, and no other.
    Member(String),
}

impl Place {
    /// Reads a member's name, which it turns to lower case.
    pub fn member_name(text: &str) -> Result<String, String> {
        match text.parse()? {
            Self::Member(name) => Ok(name),
            word => Err(format!("`{word}` is a word of --on; pick another name")),
        }
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        match name.as_str() {
            "local" => Ok(Self::Local),
            "fleet" => Ok(Self::Fleet),
            _ if is_plain && !name.starts_with('-') && (1..=MAX_NAME).contains(&name.len()) => {
                Ok(Self::Member(name))
            }
            _ => Err(format!(
                "{text:?} is not `local`, `fleet` or a member's name, which has up to {MAX_NAME} letters, digits and hyphens"
            )),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Local => "local",
            Self::Fleet => "fleet",
            Self::Member(name) => name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_name_cannot_lead_out_of_a_folder_or_a_list() {
        for text in ["", "..", "a/b", "a,b", "a b", "-a", "fleet", "LOCAL"] {
            assert!(Place::member_name(text).is_err(), "{text}");
        }
        assert_eq!(Place::member_name(" Box-2\n").unwrap(), "box-2");
    }
}
