//! The people who may approve, and their signatures. skep holds only their public keys.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::envelope::{Envelope, signed_bytes};
use crate::ssh::{self, NAMESPACE, sign_with_ssh};
use crate::{Approval, Assertion, Consent, Error, Passkey, Result, error};

const SIGNERS_FILE: &str = "allowed-signers";
const PASSKEYS_FILE: &str = "passkeys.json";
const PASSKEYS_VERSION: u32 = 1;

/// In a consent's envelope, the key id only says which kind of signature it holds.
const SSH_KEY_ID: &str = "ssh";
const PASSKEY_KEY_ID: &str = "webauthn";

/// Names that the ledger gives to signers and issuers that are no person.
const RESERVED_NAMES: [&str; 6] = ["skep", "policy", "train", "proposer", "clerk", "executor"];
const MAX_NAME_BYTES: usize = 128;

/// A person's signature over a [`Consent::message`].
#[derive(Clone, Debug)]
pub enum Proof {
    /// What `ssh-keygen -Y sign -n skep-approval` prints.
    Ssh(String),
    /// From a passkey.
    Passkey(Assertion),
}

/// The content of `passkeys.json`.
#[derive(Serialize, Deserialize)]
struct PasskeysFile {
    version: u32,
    passkeys: Vec<Passkey>,
}

/// The files `allowed-signers` and `passkeys.json` in skep's config folder.
pub struct Approvers {
    folder: PathBuf,
    barred: Option<String>,
}

impl Approvers {
    /// The approvers in this config folder. The files need not exist.
    pub fn at(config: &Path) -> Self {
        Self {
            folder: config.to_owned(),
            barred: None,
        }
    }

    /// The same approvers, but for the one with this name.
    #[must_use]
    pub fn barring(self, name: Option<String>) -> Self {
        Self {
            barred: name,
            ..self
        }
    }

    /// The lines of `allowed-signers`, in the format of `ssh-keygen`. Each is split into the names
    /// at its start, and the rest.
    pub fn signers(&self) -> Result<Vec<(String, String)>> {
        let text = self.read(SIGNERS_FILE)?;
        let signers = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once([' ', '\t']))
            .map(|(names, key)| (names.to_owned(), key.trim_start().to_owned()));
        Ok(signers.collect())
    }

    /// The enrolled passkeys.
    pub fn passkeys(&self) -> Result<Vec<Passkey>> {
        let text = self.read(PASSKEYS_FILE)?;
        if text.is_empty() {
            return Ok(Vec::new());
        }
        match serde_json::from_str::<PasskeysFile>(&text) {
            Ok(file) if file.version == PASSKEYS_VERSION => Ok(file.passkeys),
            _ => Err(self.cannot_use(PASSKEYS_FILE, "it is damaged, or from a newer skep")),
        }
    }

    /// Whether it is certain that nobody may approve. A file that cannot be read leaves that open.
    pub fn is_empty(&self) -> bool {
        self.signers().is_ok_and(|signers| signers.is_empty())
            && self.passkeys().is_ok_and(|keys| keys.is_empty())
    }

    /// Refuses a name that could pass for a role, a colony, a token or a pattern.
    pub fn check_name(name: &str) -> Result<()> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-+@".contains(&byte));
        let is_reserved = RESERVED_NAMES
            .iter()
            .any(|reserved| reserved.eq_ignore_ascii_case(name));
        if !is_plain || is_reserved || name.len() > MAX_NAME_BYTES {
            return Err(error(
                "an approver is a person: give a name or an email address, of letters, digits and ._-+@",
            ));
        }
        Ok(())
    }

    /// Lets `name` approve with the SSH key whose `.pub` file has this text.
    pub fn add_ssh_key(&self, name: &str, public: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
        Self::check_name(name)?;
        let key = ssh::parse_public_key(&skep_text::decode_lossy(public.as_ref()))?;
        let line = format!("{name} namespaces=\"{NAMESPACE}\" {key}");
        self.edit(SIGNERS_FILE, |text| {
            let others = retain_lines(&text, |old| old != line);
            Ok(format!("{others}{line}\n"))
        })
    }

    /// Lets a person approve with a passkey.
    pub fn add_passkey(&self, passkey: Passkey) -> Result<()> {
        Self::check_name(&passkey.name)?;
        passkey.check_key()?;
        self.edit_passkeys(|all| {
            all.retain(|other| other.credential != passkey.credential);
            all.push(passkey);
        })
    }

    /// Takes every key from this name. A key that is listed for others too stays theirs. Returns
    /// whether the name had any.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let had_passkey = self.passkeys()?.iter().any(|key| key.name == name);
        let had_ssh_key = !self.ssh_keys_of(name)?.is_empty();
        self.edit(SIGNERS_FILE, |text| {
            Ok(text
                .lines()
                .map(|line| without_signer(line, name))
                .collect())
        })?;
        self.edit_passkeys(|all| all.retain(|passkey| passkey.name != name))?;
        Ok(had_passkey || had_ssh_key)
    }

    /// Signs with one of the keys that are allowed for `name`: from the SSH agent, or from `.ssh`
    /// in `home`.
    pub fn sign_as(&self, name: &str, home: Option<&Path>, message: &[u8]) -> Result<Proof> {
        let public_files = home.map(ssh::public_key_files).unwrap_or_default();
        let mut outcome = Err(error(format_args!(
            "{name} has no SSH key here; see `skep approver add`, or use --key"
        )));
        for key in self.ssh_keys_of(name)? {
            // Given the user's own `.pub` file, ssh-keygen can also use the private key beside it.
            // Given a copy, it can only ask the agent.
            let own_file = public_files
                .iter()
                .find(|file| fs::read_to_string(file).is_ok_and(|text| text.contains(&key)));
            let copy = ssh::temporary_file(key.as_bytes())?;
            let file = match own_file {
                Some(file) => file.as_path(),
                None => copy.path(),
            };
            if outcome.is_err() {
                outcome = sign_with_ssh(file, message);
            }
        }
        outcome
    }

    /// The public keys on the lines of `allowed-signers` that list `name`.
    fn ssh_keys_of(&self, name: &str) -> Result<Vec<String>> {
        let signers = self.signers()?;
        let keys = signers
            .iter()
            .filter(|(names, _)| names.split(',').any(|listed| listed == name))
            .filter_map(|(_, rest)| ssh::key_in_line(rest));
        Ok(keys.collect())
    }

    /// Makes an approval of a consent, if the person whom it names has signed it with an allowed
    /// key.
    pub fn accept(
        &self,
        colony: &str,
        candidate: &str,
        consent: Consent,
        proof: Proof,
        expires: i64,
    ) -> Result<Approval> {
        Self::check_name(&consent.approver)?;
        let (key_id, signature) = match proof {
            Proof::Ssh(armoured) => (SSH_KEY_ID, armoured.into_bytes()),
            Proof::Passkey(assertion) => (PASSKEY_KEY_ID, self.passkey_signature(assertion)?),
        };
        let payload = consent.payload(colony, candidate);
        let approval = Approval {
            consent,
            envelope: Envelope::new(&payload, key_id.to_owned(), &signature),
            expires,
            accepts: None,
        };
        self.still_allow(&approval)?;
        Ok(approval)
    }

    /// What an envelope holds as a passkey's signature: the assertion, and the passkey itself. The
    /// entry can then be verified after the passkey has been removed.
    fn passkey_signature(&self, assertion: Assertion) -> Result<Vec<u8>> {
        let passkey = self
            .passkeys()?
            .into_iter()
            .find(|passkey| passkey.credential == assertion.credential)
            .ok_or_else(|| error("that passkey is not enrolled; see `skep approver add`"))?;
        let pair = serde_json::json!((passkey, assertion));
        Ok(pair.to_string().into_bytes())
    }

    /// Fails if the key that signed `approval` is no longer allowed.
    pub fn still_allow(&self, approval: &Approval) -> Result<()> {
        let name = &approval.consent.approver;
        if self
            .barred
            .as_ref()
            .is_some_and(|barred| barred.eq_ignore_ascii_case(name))
        {
            return Err(approval.key_not_allowed());
        }
        approval.check_signature(Trust::Only(self))
    }

    /// The text of a file, with plain line ends. A missing file is empty.
    fn read(&self, file_name: &str) -> Result<String> {
        match skep_text::read(self.folder.join(file_name)) {
            Ok(text) => Ok(text.replace("\r\n", "\n")),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
            Err(cause) => Err(self.cannot_use(file_name, cause)),
        }
    }

    fn edit_passkeys(&self, change: impl FnOnce(&mut Vec<Passkey>)) -> Result<()> {
        self.edit(PASSKEYS_FILE, |_| {
            let mut passkeys = self.passkeys()?;
            change(&mut passkeys);
            let file = PasskeysFile {
                version: PASSKEYS_VERSION,
                passkeys,
            };
            Ok(format!("{:#}\n", serde_json::json!(file)))
        })
    }

    /// Replaces a file's text by what `change` makes of it. The folder is locked meanwhile, so that
    /// no other process's edit is lost.
    fn edit(&self, file_name: &str, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
        let _lock = self
            .lock_folder()
            .map_err(|cause| self.cannot_use(file_name, cause))?;
        let text = change(self.read(file_name)?)?;
        self.replace(file_name, &text)
            .map_err(|cause| self.cannot_use(file_name, cause))
    }

    fn lock_folder(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    /// Writes a new file and renames it, so that a reader never sees half of one.
    fn replace(&self, file_name: &str, text: &str) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        draft.write_all(text.as_bytes())?;
        draft.persist(self.folder.join(file_name))?;
        Ok(())
    }

    fn cannot_use(&self, file_name: &str, cause: impl Display) -> Error {
        let file = self.folder.join(file_name);
        error(format_args!("cannot use {}: {cause}", file.display()))
    }
}

/// The lines of `text` that `keep` accepts, each with a line end.
fn retain_lines(text: &str, keep: impl Fn(&str) -> bool) -> String {
    text.lines()
        .filter(|line| keep(line))
        .map(|line| format!("{line}\n"))
        .collect()
}

/// What stays of a line of `allowed-signers` once `name` is gone from it, with its line break.
fn without_signer(line: &str, name: &str) -> String {
    let Some((names, key)) = line.trim_start().split_once([' ', '\t']) else {
        return format!("{line}\n");
    };
    let others = Vec::from_iter(names.split(',').filter(|listed| *listed != name));
    if others.is_empty() {
        return String::new();
    }
    format!("{} {key}\n", others.join(","))
}

/// Which keys may have made a person's signature.
#[derive(Clone, Copy)]
enum Trust<'a> {
    /// Whichever key the signature itself carries.
    CarriedKey,
    /// Only the keys that these approvers allow now.
    Only(&'a Approvers),
}

impl Approval {
    /// Checks an approval that is in the ledger. The person's signature is checked against the key
    /// that it carries, since the clerk's signature on the entry says that this key was allowed at
    /// the time.
    pub(crate) fn verify(&self, colony: &str, candidate: &str) -> Result<()> {
        let signs_this_consent =
            self.envelope.decode()?.payload == self.consent.payload(colony, candidate);
        let accepts_what_is_signed = self
            .accepts
            .as_ref()
            .is_none_or(|acceptance| acceptance.digest() == candidate);
        if !signs_this_consent || !accepts_what_is_signed {
            return Err(error("the person signed something else"));
        }
        self.check_signature(Trust::CarriedKey)
    }

    fn check_signature(&self, trust: Trust) -> Result<()> {
        let signed = self.envelope.decode()?;
        let message = signed_bytes(&signed.payload);
        if signed.key_id == PASSKEY_KEY_ID {
            self.check_passkey_signature(&signed.signature, &message, trust)
        } else {
            self.check_ssh_signature(&signed.signature, message, trust)
        }
    }

    fn check_passkey_signature(
        &self,
        signature: &[u8],
        message: &[u8],
        trust: Trust,
    ) -> Result<()> {
        let (passkey, assertion): (Passkey, Assertion) =
            serde_json::from_slice(signature).map_err(error)?;
        let is_trusted = match trust {
            Trust::CarriedKey => true,
            Trust::Only(approvers) => approvers.passkeys()?.contains(&passkey),
        };
        if !is_trusted || passkey.name != self.consent.approver {
            return Err(self.key_not_allowed());
        }
        passkey.verify(&assertion, message)
    }

    fn check_ssh_signature(&self, signature: &[u8], message: Vec<u8>, trust: Trust) -> Result<()> {
        let signature = ssh::temporary_file(signature)?;
        let is_valid = match trust {
            Trust::CarriedKey => ssh::is_signed(signature.path(), message)?,
            Trust::Only(approvers) => {
                // ssh-keygen gets a copy, without a byte-order mark or CRLF line ends.
                let signers = ssh::temporary_file(approvers.read(SIGNERS_FILE)?.as_bytes())?;
                let name = &self.consent.approver;
                ssh::is_signed_by(name, signers.path(), signature.path(), message)?
            }
        };
        if !is_valid {
            return Err(self.key_not_allowed());
        }
        Ok(())
    }

    fn key_not_allowed(&self) -> Error {
        let name = &self.consent.approver;
        error(format_args!(
            "the signature is not by a key that is allowed for {name}"
        ))
    }
}
