//! The people who may approve, and their signatures. skep holds only their public keys.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_runner::{Command, Runner};
use tempfile::NamedTempFile;

use crate::envelope::{Envelope, signed_bytes};
use crate::{Approval, Assertion, Consent, Error, Passkey, Result, error};

/// A signature that was made for anything else, such as a git commit, is no approval.
const NAMESPACE: &str = "skep-approval";
const PASSKEYS_VERSION: u32 = 1;
/// Time for a touch on a security key, or a passphrase.
const SIGN_TIMEOUT: Duration = Duration::from_secs(120);

/// A person's signature over a [`Consent::message`].
#[derive(Clone, Debug)]
pub enum Proof {
    /// What `ssh-keygen -Y sign -n skep-approval` prints.
    Ssh(String),
    /// From a passkey.
    Passkey(Assertion),
}

#[derive(Serialize, Deserialize)]
struct Passkeys {
    version: u32,
    passkeys: Vec<Passkey>,
}

/// The files `allowed-signers` and `passkeys.json` in skep's config folder.
pub struct Approvers {
    folder: PathBuf,
}

impl Approvers {
    /// The files need not exist.
    pub fn at(config: &Path) -> Self {
        Self { folder: config.to_owned() }
    }

    /// The lines of `allowed-signers`, in the format of `ssh-keygen`, each with the names at its start.
    pub fn signers(&self) -> Result<Vec<(String, String)>> {
        let text = self.read("allowed-signers")?;
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let split = lines.filter_map(|line| line.split_once([' ', '\t']));
        Ok(split.map(|(names, key)| (names.to_owned(), key.trim_start().to_owned())).collect())
    }

    /// The enrolled passkeys.
    pub fn passkeys(&self) -> Result<Vec<Passkey>> {
        let text = self.read("passkeys.json")?;
        let file = serde_json::from_str(&text).ok().filter(|file: &Passkeys| file.version == PASSKEYS_VERSION);
        let passkeys = file.map(|file| file.passkeys).or(text.is_empty().then(Vec::new));
        passkeys.ok_or_else(|| self.failed("passkeys.json", "it is damaged, or from a newer skep"))
    }

    /// Refuses a name that could pass for a role, a colony, a token or a pattern.
    pub fn check_name(name: &str) -> Result<()> {
        let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+@".contains(&byte));
        let reserved = ["skep", "policy", "train", "proposer", "clerk", "executor"];
        match plain && name.len() <= 128 && !reserved.iter().any(|word| word.eq_ignore_ascii_case(name)) {
            true => Ok(()),
            false => {
                Err(error("an approver is a person: give a name or an email address, of letters, digits and ._-+@"))
            }
        }
    }

    /// Lets `name` approve with the SSH key whose `.pub` file has this text.
    pub fn add_ssh_key(&self, name: &str, public: &str) -> Result<()> {
        Self::check_name(name)?;
        let key = public.trim_start_matches('\u{feff}').split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        if key.starts_with('-') || ssh_keygen().args(["-l", "-f", "-"]).stdin(&*key).run().is_err() {
            return Err(error("that is no public SSH key; name a file such as ~/.ssh/id_ed25519.pub"));
        }
        let line = format!("{name} namespaces=\"{NAMESPACE}\" {key}");
        self.edit("allowed-signers", |text| {
            Ok(text.lines().filter(|old| *old != line).chain([&*line]).map(|line| format!("{line}\n")).collect())
        })
    }

    /// Lets a person approve with a passkey.
    pub fn add_passkey(&self, passkey: Passkey) -> Result<()> {
        Self::check_name(&passkey.name)?;
        passkey.key()?;
        self.edit_passkeys(|all| {
            all.retain(|other| other.credential != passkey.credential);
            all.push(passkey);
        })
    }

    /// Removes all that is in this one name, and tells whether there was anything.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let count = || Ok::<_, Error>(self.signers()?.len() + self.passkeys()?.len());
        let (before, stays) = (count()?, |line: &&str| line.split_whitespace().next() != Some(name));
        self.edit("allowed-signers", |text| Ok(text.lines().filter(stays).map(|line| format!("{line}\n")).collect()))?;
        self.edit_passkeys(|all| all.retain(|passkey| passkey.name != name))?;
        Ok(count()? < before)
    }

    /// Signs with one of the keys that are allowed for `name`: from the SSH agent, or from `.ssh` in `home`.
    pub fn sign_as(&self, name: &str, home: Option<&Path>, message: &[u8]) -> Result<Proof> {
        let files = home.and_then(|home| fs::read_dir(home.join(".ssh")).ok()).into_iter().flatten().flatten();
        let files: Vec<_> =
            files.map(|file| file.path()).filter(|file| file.extension() == Some("pub".as_ref())).collect();
        let mut outcome = Err(error(format_args!("{name} has no SSH key here; see `skep approver add`, or use --key")));
        for (_, line) in self.signers()?.iter().filter(|(names, _)| names.split(',').any(|one| one == name)) {
            let words: Vec<_> = line.split_whitespace().collect();
            let Some(key) = words.windows(2).find(|pair| pair[1].starts_with("AAAA")).map(|pair| pair.join(" ")) else {
                continue;
            };
            let (own, alone) = (
                files.iter().find(|file| fs::read_to_string(file).is_ok_and(|text| text.contains(&key))),
                temporary(key.as_bytes())?,
            );
            outcome = outcome.or_else(|_| sign_with_ssh(own.map_or(alone.path(), PathBuf::as_path), message));
        }
        outcome
    }

    /// Makes an approval of a consent, if the person whom it names has signed it with an allowed key.
    pub fn accept(
        &self,
        colony: &str,
        candidate: &str,
        consent: Consent,
        proof: Proof,
        expires: i64,
    ) -> Result<Approval> {
        Self::check_name(&consent.approver)?;
        let (keyid, signature) = match proof {
            Proof::Ssh(armoured) => ("ssh", armoured.into_bytes()),
            Proof::Passkey(assertion) => {
                let passkey = self.passkeys()?.into_iter().find(|passkey| passkey.credential == assertion.credential);
                let passkey = passkey.ok_or_else(|| error("that passkey is not enrolled; see `skep approver add`"))?;
                ("webauthn", serde_json::json!((passkey, assertion)).to_string().into_bytes())
            }
        };
        let envelope = Envelope::new(&consent.payload(colony, candidate), keyid.to_owned(), &signature);
        let approval = Approval { consent, envelope, expires };
        approval.check(Some(self)).map(|()| approval)
    }

    /// Fails if the key that signed `approval` is no longer allowed.
    pub fn still_allow(&self, approval: &Approval) -> Result<()> {
        approval.check(Some(self))
    }

    fn read(&self, name: &str) -> Result<String> {
        match fs::read_to_string(self.folder.join(name)) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
            Err(cause) => Err(self.failed(name, cause)),
        }
    }

    fn edit_passkeys(&self, change: impl FnOnce(&mut Vec<Passkey>)) -> Result<()> {
        self.edit("passkeys.json", |_| {
            let mut passkeys = self.passkeys()?;
            change(&mut passkeys);
            Ok(format!("{:#}\n", serde_json::json!(Passkeys { version: PASSKEYS_VERSION, passkeys })))
        })
    }

    fn edit(&self, name: &str, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
        let turn = fs::create_dir_all(&self.folder).and_then(|()| File::open(&self.folder));
        let _turn = turn.and_then(|turn| turn.lock().map(|()| turn)).map_err(|cause| self.failed(name, cause))?;
        let text = change(self.read(name)?)?;
        let write = |mut draft: NamedTempFile| -> io::Result<()> {
            draft.write_all(text.as_bytes())?;
            Ok(draft.persist(self.folder.join(name)).map(drop)?)
        };
        NamedTempFile::new_in(&self.folder).and_then(write).map_err(|cause| self.failed(name, cause))
    }

    fn failed(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        error(format_args!("cannot use {}: {cause}", self.folder.join(name).display()))
    }
}

impl Approval {
    /// Checks the person's signature against the key that it carries. The clerk's says that the key was allowed then.
    pub(crate) fn verify(&self, colony: &str, candidate: &str) -> Result<()> {
        match self.envelope.parts()?.0 == self.consent.payload(colony, candidate) {
            true => self.check(None),
            false => Err(error("the person signed something else")),
        }
    }

    fn check(&self, allowed: Option<&Approvers>) -> Result<()> {
        let (payload, keyid, signature) = self.envelope.parts()?;
        let (message, name) = (signed_bytes(&payload), &self.consent.approver);
        let unknown = || error(format_args!("the signature is not by a key that is allowed for {name}"));
        if keyid == "webauthn" {
            let (passkey, assertion): (Passkey, _) = serde_json::from_slice(&signature).map_err(error)?;
            let enrolled = allowed.map(Approvers::passkeys).transpose()?.is_none_or(|all| all.contains(&passkey));
            return if enrolled && passkey.name == *name {
                passkey.verify(&assertion, &message)
            } else {
                Err(unknown())
            };
        }
        let signature = temporary(&signature)?;
        let signers = allowed.map(|allowed| temporary(allowed.read("allowed-signers")?.as_bytes())).transpose()?;
        let command = match &signers {
            Some(signers) => ssh_keygen().args(["-Y", "verify", "-I", name, "-f"]).arg(signers.path()),
            None => ssh_keygen().args(["-Y", "check-novalidate"]),
        };
        let output = command.args(["-n", NAMESPACE, "-s"]).arg(signature.path()).stdin(message).output();
        output.map_err(error)?.status.success().then_some(()).ok_or_else(unknown)
    }
}

/// Has `ssh-keygen` sign `message`. `key` is a private key's file, or a public one's whose private half an agent holds.
pub fn sign_with_ssh(key: &Path, message: &[u8]) -> Result<Proof> {
    let command = ssh_keygen().args(["-Y", "sign", "-n", NAMESPACE, "-f"]).arg(key).stdin(message);
    let command =
        command.inherit(["SSH_AUTH_SOCK", "SSH_ASKPASS", "SSH_ASKPASS_REQUIRE", "DISPLAY", "WAYLAND_DISPLAY"]);
    let signed = command.timeout(SIGN_TIMEOUT).run().map_err(|cause| {
        error(format_args!("cannot sign; load the key with `ssh-add`, or name its file with --key.\n{cause}"))
    });
    Ok(Proof::Ssh(signed?.text() + "\n"))
}

fn ssh_keygen() -> Command {
    Runner::new().allow("ssh-keygen").command("ssh-keygen").inherit(["PATH"])
}

fn temporary(content: &[u8]) -> Result<NamedTempFile> {
    let file = NamedTempFile::new().and_then(|mut file| file.write_all(content).map(|()| file));
    file.map_err(|cause| error(format_args!("cannot write a temporary file: {cause}")))
}
