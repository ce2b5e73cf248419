//! One entry: sealed into an envelope, and opened only if its signatures hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::envelope::{Envelope, Statement, predicate_type, signed_bytes};
use crate::{Body, Keys, Result, Role, error, sha256};

/// The place in a chain after which an entry comes.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// How many entries there are up to here.
    pub position: u64,
    /// The hash of the last of them.
    pub hash: String,
}

impl Link {
    /// The place before the first entry.
    pub const START: Self = Self {
        position: 0,
        hash: String::new(),
    };
}

/// The part of an entry's statement that is skep's own: its place in the chain, and its body.
#[derive(Serialize, Deserialize)]
struct Predicate {
    position: u64,
    parent: String,
    time: i64,
    #[serde(flatten)]
    body: Body,
}

/// The role whose key signs this payload.
pub(crate) fn role_for(payload: &[u8]) -> Result<Role> {
    Ok(Statement::<Predicate>::decode(payload)?
        .predicate
        .body
        .role())
}

/// An entry that is yet to be signed, for a caller whose key is in another process.
pub struct Draft {
    /// Who must sign it.
    pub role: Role,
    /// What [`SigningKey::sign`](crate::SigningKey::sign) takes.
    pub payload: Vec<u8>,
}

impl Draft {
    /// The entry that follows `after`.
    pub fn new(after: &Link, colony: &str, candidate: &str, time: i64, body: Body) -> Self {
        let kind = body.kind();
        let role = body.role();
        let predicate = Predicate {
            position: after.position + 1,
            parent: after.hash.clone(),
            time,
            body,
        };
        Self {
            role,
            payload: Statement::encode(kind, colony, candidate, predicate),
        }
    }

    /// The entry with its signature, and its envelope, to store.
    pub fn signed(self, keys: &Keys, signature: &[u8]) -> Result<(Entry, String)> {
        let envelope = Envelope::new(&self.payload, keys.id(self.role), signature).text();
        // Reading it back means that nothing is stored which would not verify later.
        let entry = Entry::open(keys, &envelope)?;
        Ok((entry, envelope))
    }
}

/// An entry whose signatures hold.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Entry {
    /// From 1.
    pub position: u64,
    /// The SHA-256 of its envelope.
    pub hash: String,
    /// The hash of the entry before it.
    pub parent: String,
    /// Seconds since the Unix epoch.
    pub time: i64,
    /// `proposal`, `decision`, `approval` or `execution`.
    pub kind: &'static str,
    /// The colony that it is about.
    pub colony: String,
    /// The hash of the candidate that it is about.
    pub candidate: String,
    /// The role, or for an approval the person.
    pub signer: String,
    /// What it says, in a line.
    pub summary: String,
    /// What it says.
    #[serde(skip)]
    pub body: Body,
}

impl Entry {
    /// Signs the entry that follows `after`, and also returns its envelope, to store.
    pub fn seal(
        keys: &Keys,
        after: &Link,
        colony: &str,
        candidate: &str,
        time: i64,
        body: Body,
    ) -> Result<(Self, String)> {
        let draft = Draft::new(after, colony, candidate, time, body);
        let signature = keys.signing_key(draft.role)?.sign(&draft.payload)?;
        draft.signed(keys, &signature)
    }

    /// Reads a stored envelope. It checks that the role for its kind has signed it, and that an
    /// approval has the person's signature too.
    pub fn open(keys: &Keys, text: &str) -> Result<Self> {
        let envelope = Envelope::parse(text)?;
        let signed = envelope.decode()?;
        let statement = Statement::<Predicate>::decode(&signed.payload)?;
        let kind = statement.predicate.body.kind();
        let role = statement.predicate.body.role();

        let is_signed_by_role = signed.key_id == keys.id(role)
            && keys.verifies(role, &signed_bytes(&signed.payload), &signed.signature);
        if !is_signed_by_role {
            let role = role.name();
            return Err(error(format_args!(
                "it does not have the {role}'s signature"
            )));
        }
        if statement.predicate_type != predicate_type(kind) {
            return Err(error("it is from a newer skep; upgrade this one"));
        }

        let colony = statement.colony().to_owned();
        let candidate = statement.candidate().to_owned();
        let Predicate {
            position,
            parent,
            time,
            body,
        } = statement.predicate;
        let signer = match &body {
            Body::Approval(approval) => {
                approval.verify(&colony, &candidate)?;
                approval.consent.approver.clone()
            }
            _ => role.name().to_owned(),
        };
        Ok(Self {
            position,
            hash: sha256(text.as_bytes()),
            parent,
            time,
            kind,
            colony,
            candidate,
            signer,
            summary: body.to_string(),
            body,
        })
    }

    /// The place after this entry.
    pub fn link(&self) -> Link {
        Link {
            position: self.position,
            hash: self.hash.clone(),
        }
    }

    /// Fails unless this entry was made to come right after `link`.
    pub fn follows(&self, link: &Link) -> Result<()> {
        if self.position != link.position + 1 {
            return Err(error(format_args!(
                "it was made as entry {}, and follows {}",
                self.position, link.position
            )));
        }
        if self.parent != link.hash {
            return Err(error("the entry before it is not the one that it names"));
        }
        Ok(())
    }
}
