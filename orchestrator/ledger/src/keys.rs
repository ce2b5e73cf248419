//! The ledger's keys: one Ed25519 pair for each role, in the folder `ledger-keys`. Both halves are
//! PEM, and the private one is sealed (encrypted) with the vault's key.

use std::fmt::Display;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use pem::{EncodeConfig, LineEnding, Pem};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use skep_secrets::{Sealed, Vault, replace_file};

use crate::entry::role_for;
use crate::envelope::signed_bytes;
use crate::key_format::{PublicKey, public_to_der, seed_from_der, seed_to_der};
use crate::{Error, Result, error, sha256};

const FOLDER: &str = "ledger-keys";

/// Each kind of entry has its own signer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// It signs proposals.
    Proposer,
    /// It signs verdicts and grants.
    Policy,
    /// It gives a person's approval its place in the chain, and approves nothing.
    Clerk,
    /// It signs what was done.
    Executor,
}

/// In the order of their declaration, since [`Keys`] finds a role's key by its number.
const ROLES: [Role; 4] = [Role::Proposer, Role::Policy, Role::Clerk, Role::Executor];

impl Role {
    /// What the ledger calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Proposer => "proposer",
            Self::Policy => "policy",
            Self::Clerk => "clerk",
            Self::Executor => "executor",
        }
    }

    fn private_file(self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.key", self.name()))
    }

    fn public_file(self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.pub", self.name()))
    }

    /// The purpose under which the vault seals its private key.
    fn purpose(self) -> String {
        format!("the ledger's {}.key", self.name())
    }

    /// The content of its private key's file.
    fn seal(self, pem: &str, vault: &Vault) -> Result<String> {
        let sealed = vault.seal(&self.purpose(), pem.as_bytes()).map_err(error)?;
        Ok(format!("{sealed}\n"))
    }
}

/// One role's private key.
pub struct SigningKey {
    role: Role,
    pub(crate) pair: Ed25519KeyPair,
}

impl SigningKey {
    /// Signs an entry's payload. It refuses one of a kind that another role signs.
    pub fn sign(&self, payload: &[u8]) -> Result<Vec<u8>> {
        if role_for(payload)? != self.role {
            let role = self.role.name();
            return Err(error(format_args!("the {role} signs no such entry")));
        }
        Ok(self.pair.sign(&signed_bytes(payload)).as_ref().to_vec())
    }
}

/// The keys of one ledger. It holds the public ones. A private one is read only to sign, so
/// verifying needs no vault key.
pub struct Keys {
    folder: PathBuf,
    /// In the order of [`ROLES`].
    public: Vec<Vec<u8>>,
    vault: Vault,
}

impl Keys {
    /// The keys in skep's config folder. They are made if there are none and the ledger `is_empty`.
    pub fn open(config: &Path, vault: Vault, is_empty: bool) -> Result<Self> {
        if is_empty && !Self::exist(config) {
            generate(config, |role, pem| role.seal(&pem, &vault))?;
        }

        let folder = config.join(FOLDER);
        let mut public = Vec::new();
        for role in ROLES {
            let file = role.public_file(&folder);
            public.push(decode_public(&read(&file)?).ok_or_else(|| no_key(&file))?);
        }
        Ok(Self {
            folder,
            public,
            vault,
        })
    }

    /// Whether the config folder has keys.
    pub fn exist(config: &Path) -> bool {
        config.join(FOLDER).exists()
    }

    /// Moves the keys from the config folder to `destination`, so that the next ledger gets its
    /// own.
    pub fn retire(config: &Path, destination: &Path) -> Result<()> {
        let folder = config.join(FOLDER);
        fs::rename(&folder, destination)
            .map_err(|cause| error(format_args!("cannot move {}: {cause}", folder.display())))
    }

    /// Makes keys that skep 0.1 can sign with too, unless there are some. [`Self::seal_plain`]
    /// seals them later.
    pub fn make_plain(config: &Path) -> Result<()> {
        generate(config, |_, pem| Ok(pem))
    }

    /// The file of a private key that is sealed, if one is.
    pub fn sealed_file(config: &Path) -> Option<PathBuf> {
        private_files(config)
            .find(|file| read(file).is_ok_and(|text| Sealed::parse(&text).is_some()))
    }

    /// Whether a private key is in plain text, as skep 0.1 kept them.
    pub fn any_plain(config: &Path) -> bool {
        private_files(config).any(|file| plain_pem(&file).is_some())
    }

    /// Seals each private key that is in plain text, in its place. Both forms can sign, so this may
    /// be interrupted at any point.
    pub fn seal_plain(config: &Path, vault: &Vault) -> Result<()> {
        for role in ROLES {
            let file = role.private_file(&config.join(FOLDER));
            let Some(pem) = plain_pem(&file) else {
                continue;
            };
            let sealed = role.seal(&pem, vault)?;
            replace_file(&file, sealed.as_bytes())
                .map_err(|cause| error(format_args!("cannot write {}: {cause}", file.display())))?;
        }
        Ok(())
    }

    /// Names this ledger among those of other hosts.
    pub fn ledger_id(&self) -> String {
        sha256(&self.public.concat())[..16].to_owned()
    }

    /// Fails unless every role can sign.
    pub fn check_private(&self) -> Result<()> {
        for role in ROLES {
            self.key_pair(role)?;
        }
        Ok(())
    }

    /// The id by which an envelope names the role's key.
    pub(crate) fn id(&self, role: Role) -> String {
        sha256(&self.public[role as usize])
    }

    /// Loads the role's private key.
    pub fn signing_key(&self, role: Role) -> Result<SigningKey> {
        let pair = self.key_pair(role)?;
        Ok(SigningKey { role, pair })
    }

    /// Whether this process can open the file of any private key.
    pub fn can_read_private(&self) -> bool {
        ROLES
            .iter()
            .any(|role| fs::File::open(role.private_file(&self.folder)).is_ok())
    }

    pub(crate) fn verifies(&self, role: Role, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.public[role as usize])
            .verify(message, signature)
            .is_ok()
    }

    /// Reads the role's private key, sealed or plain.
    fn key_pair(&self, role: Role) -> Result<Ed25519KeyPair> {
        let file = role.private_file(&self.folder);
        let mut pem = read(&file)?;
        if let Some(sealed) = Sealed::parse(&pem) {
            let opened = self.vault.open(&role.purpose(), &sealed).map_err(error)?;
            pem = String::from_utf8_lossy(&opened).into_owned();
        }

        let seed = decode_seed(&pem).ok_or_else(|| no_key(&file))?;
        Ed25519KeyPair::from_seed_and_public_key(&seed, &self.public[role as usize]).map_err(|_| {
            error(format_args!(
                "{} does not belong to its .pub file",
                file.display()
            ))
        })
    }
}

fn private_files(config: &Path) -> impl Iterator<Item = PathBuf> {
    ROLES
        .iter()
        .map(|role| role.private_file(&config.join(FOLDER)))
}

/// Makes a key pair for each role. `stored` turns a private key's PEM into the content of its file.
///
/// The keys are written to a temporary folder that is then renamed, so that all appear or none.
fn generate(config: &Path, stored: impl Fn(Role, String) -> Result<String>) -> Result<()> {
    let folder = config.join(FOLDER);
    let failed = |cause: io::Error| {
        error(format_args!(
            "cannot make the ledger's keys in {}: {cause}",
            folder.display()
        ))
    };
    fs::create_dir_all(config).map_err(failed)?;
    let draft = tempfile::tempdir_in(config).map_err(failed)?;

    for role in ROLES {
        let mut seed = [0; 32];
        SystemRandom::new()
            .fill(&mut seed)
            .map_err(|_| error("the system gives no random bytes"))?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(error)?;
        let private_der = seed_to_der(&seed).map_err(error)?;
        let public_der = public_to_der(pair.public_key().as_ref()).map_err(error)?;
        let private = stored(role, to_pem("PRIVATE KEY", private_der))?;
        let public = to_pem("PUBLIC KEY", public_der);
        replace_file(&role.private_file(draft.path()), private.as_bytes()).map_err(failed)?;
        replace_file(&role.public_file(draft.path()), public.as_bytes()).map_err(failed)?;
    }

    match fs::rename(draft.path(), &folder) {
        Ok(()) => Ok(()),
        // Another process has made keys at the same time, and those count.
        Err(_) if folder.exists() => Ok(()),
        Err(cause) => Err(failed(cause)),
    }
}

/// The text of `file`, if that is a private key which is not sealed.
fn plain_pem(file: &Path) -> Option<String> {
    let text = read(file).ok()?;
    decode_seed(&text)?;
    Some(text)
}

fn read(file: &Path) -> Result<String> {
    skep_text::read(file).map_err(|cause| unreadable(file, cause))
}

fn to_pem(label: &str, der: Vec<u8>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}

/// The 32 bytes of a public key in PEM.
fn decode_public(text: &str) -> Option<Vec<u8>> {
    match PublicKey::from_der(pem::parse(text).ok()?.contents())? {
        PublicKey::Ed25519(key) => Some(key.to_vec()),
        PublicKey::P256(_) | PublicKey::Rsa(_) => None,
    }
}

/// The 32 bytes of a private key in PEM.
fn decode_seed(text: &str) -> Option<Vec<u8>> {
    seed_from_der(pem::parse(text).ok()?.contents()).map(<[u8]>::to_vec)
}

fn no_key(file: &Path) -> Error {
    unreadable(file, "it is no Ed25519 key in PEM")
}

fn unreadable(file: &Path, cause: impl Display) -> Error {
    error(format_args!(
        "cannot read the ledger's key {}: {cause}; restore it from a backup",
        file.display()
    ))
}
