//! The two SSH keys: the install's own, and the one by which it knows the relay.

use std::str::FromStr;
use std::{fmt, fs};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Result};
use skep_runner::{Command, Runner};

use crate::files::Files;

/// The file of the install's private key. It is not sealed, as ssh reads it.
pub(crate) const OWN_KEY: &str = "ssh-key";

/// The kinds of host key that are asked for, the most wanted first.
const KINDS: [&str; 3] = ["ssh-ed25519", "ecdsa-sha2-", "ssh-rsa"];
/// How long the relay may take to show its key, in seconds.
const SCAN_SECONDS: &str = "10";

/// An SSH public key, as `KIND BASE64`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey {
    kind: String,
    base64: String,
}

impl PublicKey {
    /// What `ssh-keygen -l` shows for it.
    pub(crate) fn fingerprint(&self) -> String {
        let blob = STANDARD.decode(&self.base64).unwrap_or_default();
        format!("SHA256:{}", STANDARD_NO_PAD.encode(digest(&SHA256, &blob)))
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    /// Takes a line of a `.pub` file.
    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let mut words = line.split_whitespace();
        let kind = words.next().unwrap_or_default();
        let base64 = words.next().unwrap_or_default();

        // A key starts with its kind again, after that text's length.
        let start = [&(kind.len() as u32).to_be_bytes(), kind.as_bytes()].concat();
        let blob = STANDARD.decode(base64).unwrap_or_default();
        if !KINDS.iter().any(|known| kind.starts_with(known)) || !blob.starts_with(&start) {
            return Err("give the line in the relay's /etc/ssh/ssh_host_ed25519_key.pub");
        }
        Ok(Self {
            kind: kind.to_owned(),
            base64: base64.to_owned(),
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.base64)
    }
}

/// One of OpenSSH's programs, with none of the user's variables but `PATH`.
pub(crate) fn openssh(program: &str) -> Command {
    Runner::new()
        .allow(program)
        .command(program)
        .inherit(["PATH"])
}

/// The public half of the install's key, which is made if there is none.
pub(crate) fn own_key(files: &Files) -> Result<PublicKey> {
    let path = files.folder.join(OWN_KEY);
    if !path.exists() {
        // It is made aside, so that an interruption leaves no half of a key.
        let aside = tempfile::tempdir_in(&files.folder).cannot("make an SSH key")?;
        openssh("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f", OWN_KEY])
            .current_dir(aside.path())
            .run()
            .cannot("make an SSH key")?;
        fs::rename(aside.path().join(OWN_KEY), &path).cannot("keep the SSH key")?;
    }

    let reading = format!("read the SSH key {}", path.display());
    let shown = openssh("ssh-keygen").args(["-y", "-f"]).arg(&path).run();
    shown.cannot(&reading)?.text().parse().cannot(&reading)
}

/// The host key that the SSH server at `host` shows now.
pub(crate) fn scan(host: &str, port: u16) -> Result<PublicKey> {
    let scanned = openssh("ssh-keyscan")
        .args(["-T", SCAN_SECONDS, "-t", "ed25519,ecdsa,rsa"])
        .args(["-p", &port.to_string(), "--", host])
        .output()
        .cannot("ask the relay for its key")?;
    let text = scanned.text();
    let keys: Vec<PublicKey> = text
        .lines()
        .filter_map(|line| line.split_once(' ')?.1.parse().ok())
        .collect();
    let best = KINDS
        .iter()
        .find_map(|kind| keys.iter().find(|key| key.kind.starts_with(kind)));
    best.cloned().ok_or_else(|| {
        Error::usage(format_args!(
            "no SSH server answers at {host}, port {port}; check --relay and --ssh-port, or give \
             its key with --relay-key"
        ))
    })
}
