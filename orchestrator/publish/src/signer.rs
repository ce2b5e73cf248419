//! The keys that sign proposals and executions. Each is loaded by a process of its own, which then
//! gives up every file and signs only entries of its own kind.
//!
//! A signer reads a [`Start`] and then one payload on each line, and answers each with a line.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use serde::{Deserialize, Serialize};
use skep_config::Config;
use skep_ledger::{Keys, Role, SigningKey};
use skep_model::{Context, Error, Folders, Result};
use skep_node::process;
use skep_secrets::Vault;
use skep_vmm::Layer;

#[derive(Serialize, Deserialize)]
struct Start {
    folders: Folders,
    role: Role,
}

/// The signers that this process has started. They end when it drops them, or dies.
pub(super) struct Signers {
    folders: Folders,
    running: HashMap<Role, Child>,
}

impl Signers {
    pub(super) fn new(folders: &Folders) -> Self {
        Self {
            folders: folders.clone(),
            running: HashMap::new(),
        }
    }

    /// Has the signer of `role` sign an entry's payload.
    pub(super) fn sign(&mut self, role: Role, payload: &[u8]) -> Result<Vec<u8>> {
        let doing = format!("have the ledger's {} sign", role.name());
        if !self.running.contains_key(&role) {
            let signer = self.start(role).cannot(&doing)?;
            self.running.insert(role, signer);
        }
        let signer = self.running.get_mut(&role).expect("it was just started");
        exchange(signer, payload).cannot(&doing)?
    }

    fn start(&self, role: Role) -> io::Result<Child> {
        let mut signer = process::command(process::Role::Signer)
            .arg(role.name())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let folders = self.folders.clone();
        send(&mut signer, &Start { folders, role })?;
        Ok(signer)
    }
}

impl Drop for Signers {
    fn drop(&mut self) {
        for signer in self.running.values_mut() {
            // This closes its input first.
            let _ = signer.wait();
        }
    }
}

fn send(signer: &mut Child, message: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    let input = signer.stdin.as_mut().expect("its input is a pipe");
    input.write_all(line.as_bytes())
}

fn exchange(signer: &mut Child, payload: &[u8]) -> io::Result<Result<Vec<u8>>> {
    send(signer, &String::from_utf8_lossy(payload))?;
    let output = signer.stdout.as_mut().expect("its output is a pipe");
    let mut line = String::new();
    BufReader::new(output).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// A signer's `main`.
pub fn run() -> Result<()> {
    const READING: &str = "read what to sign";
    process::guard_memory()?;
    let mut lines = io::stdin().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let start: Start = serde_json::from_str(&first.cannot(READING)?).cannot(READING)?;
    // A failure is the answer to each request, so that whoever asks can show it.
    let key = load_and_confine(&start);

    for line in lines {
        let payload: String = serde_json::from_str(&line.cannot(READING)?).cannot(READING)?;
        let signature = match &key {
            Ok(key) => key.sign(payload.as_bytes()).map_err(Error::failed),
            Err(error) => Err(error.clone()),
        };
        let answer = serde_json::to_string(&signature).cannot("answer")?;
        writeln!(io::stdout(), "{answer}").cannot("answer")?;
    }
    Ok(())
}

fn load_and_confine(Start { folders, role }: &Start) -> Result<SigningKey> {
    let without = Config::general(folders)?.jail.without;
    let keys =
        Keys::open(&folders.config, Vault::at(&folders.state), false).map_err(Error::failed)?;
    let key = keys.signing_key(*role).map_err(Error::failed)?;

    process::confine_signer(&without)?;
    if !without.contains(&Layer::Landlock) && keys.can_read_private() {
        return Err(Error::failed(format_args!(
            "the ledger's {} could still read the other keys, so it signs nothing",
            role.name()
        )));
    }
    Ok(key)
}
