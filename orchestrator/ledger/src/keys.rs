//! One Ed25519 key for each role, in the folder `ledger-keys`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::{Result, error, sha256};

/// What comes before an Ed25519 key's 32 bytes in PKCS #8, and in a SubjectPublicKeyInfo (RFC 8410).
const PRIVATE_START: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
pub(crate) const PUBLIC_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Proposer,
    Policy,
    /// It gives a person's approval its place in the chain, and approves nothing.
    Clerk,
    Executor,
}

const ROLES: [Role; 4] = [Role::Proposer, Role::Policy, Role::Clerk, Role::Executor];

impl Role {
    pub fn name(self) -> &'static str {
        ["proposer", "policy", "clerk", "executor"][self as usize]
    }
}

/// The public keys. A private one is read only to sign.
pub struct Keys {
    folder: PathBuf,
    public: Vec<Vec<u8>>,
}

impl Keys {
    /// The keys in skep's config folder. They are made if there are none and the ledger `is_empty`.
    pub fn open(config: &Path, is_empty: bool) -> Result<Self> {
        let folder = config.join("ledger-keys");
        if is_empty && !folder.exists() {
            // Of two processes that make them at once, the first one's stand.
            let made = make(config, &folder).or_else(|cause| if folder.exists() { Ok(()) } else { Err(cause) });
            made.map_err(|cause| {
                error(format_args!("cannot make the ledger's keys in {}: {cause}", folder.display()))
            })?;
        }
        let public = ROLES.iter().map(|role| read(&folder.join(format!("{}.pub", role.name())), PUBLIC_START));
        Ok(Self { public: public.collect::<Result<_>>()?, folder })
    }

    /// Names this ledger among those of other hosts.
    pub fn ledger_id(&self) -> String {
        sha256(&self.public.concat())[..16].to_owned()
    }

    pub(crate) fn id(&self, role: Role) -> String {
        sha256(&self.public[role as usize])
    }

    pub(crate) fn sign(&self, role: Role, message: &[u8]) -> Result<Vec<u8>> {
        let file = self.folder.join(format!("{}.key", role.name()));
        let pair = Ed25519KeyPair::from_seed_and_public_key(&read(&file, PRIVATE_START)?, &self.public[role as usize]);
        let pair = pair.map_err(|_| error(format_args!("{} does not belong to its .pub file", file.display())))?;
        Ok(pair.sign(message).as_ref().to_vec())
    }

    pub(crate) fn verifies(&self, role: Role, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.public[role as usize]).verify(message, signature).is_ok()
    }
}

fn make(config: &Path, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(config)?;
    let draft = tempfile::tempdir_in(config)?;
    for role in ROLES {
        let mut seed = [0; 32];
        SystemRandom::new().fill(&mut seed).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|cause| io::Error::other(cause.to_string()))?;
        let private = ("key", "PRIVATE", [PRIVATE_START, &seed].concat());
        for (extension, label, der) in [private, ("pub", "PUBLIC", [PUBLIC_START, pair.public_key().as_ref()].concat())]
        {
            let path = draft.path().join(format!("{}.{extension}", role.name()));
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            write!(file, "-----BEGIN {label} KEY-----\n{}\n-----END {label} KEY-----\n", STANDARD.encode(der))?;
            file.sync_all()?;
        }
    }
    fs::rename(draft.path(), folder)
}

fn read(file: &Path, start: &[u8]) -> Result<Vec<u8>> {
    let lost = |cause: &dyn std::fmt::Display| {
        error(format_args!("cannot read the ledger's key {}: {cause}; restore it from a backup", file.display()))
    };
    let pem = fs::read_to_string(file).map_err(|cause| lost(&cause))?;
    let text: String = pem.lines().filter(|line| !line.contains("-----")).map(str::trim).collect();
    let key = STANDARD.decode(text).ok().and_then(|der| Some(der.strip_prefix(start)?.to_vec()));
    key.filter(|key| key.len() == 32).ok_or_else(|| lost(&"it is no Ed25519 key in PEM"))
}
