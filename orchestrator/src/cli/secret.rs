//! `skep secret`: manages the secret store, which `--secret` reads, and the key that seals it.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use skep_core::Skep;
use skep_model::{Error, Folders, Result};
use skep_secrets::{Secret, Vault, read_value};
use skep_store::activity::Action::Setting;
use skep_store::vault;
use zeroize::Zeroizing;

use crate::output::{print, say};

/// The most bytes read at the prompt. It is more than any value may have, so that a long one is
/// refused by [`read_value`] and not silently cut short here.
const MAX_TYPED: usize = 32 << 10;

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const BACKSPACE: u8 = 0x08;
const CTRL_U: u8 = 0x15;
const DELETE: u8 = 0x7f;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a secret; its value comes from a prompt or from stdin, never from the command line
    Set {
        /// The name by which --secret asks for it
        name: String,
        /// Keep it in skep's encrypted file, even where a Secret Service answers
        #[arg(long, visible_alias = "plain-text")]
        file: bool,
        // A value on the command line is always refused. It is declared so that skep does the
        // refusing, because clap's own error would print the secret.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// Print the names of the stored secrets
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret
    Rm {
        /// Its name
        name: String,
    },
    /// Wrap, unwrap or back up the key that encrypts secrets, the ledger's keys and colonies' specs
    #[command(subcommand)]
    Key(KeyAction),
}

#[derive(Clone, Copy, clap::Subcommand)]
enum KeyAction {
    /// Have systemd-creds bind the key to this host
    Wrap,
    /// Keep the key as an ordinary private file again
    Unwrap,
    /// Print the key, unwrapped, for a backup
    Export,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let store = vault::secrets(&folders);
    match args.action {
        Action::Set { value, .. } if !value.is_empty() => {
            return Err(Error::usage(
                "other users can read a command line; give the value at the prompt or on stdin",
            ));
        }
        Action::Set { name, file, .. } => {
            let store = if file { store.file_only() } else { store };
            let place = store.set(&name, || ask(&name))?;
            Skep::at(folders).record(Setting, format_args!("stored the secret named {name}"));
            say(format_args!("stored {name} in {place}"));
        }
        Action::Key(action) => return manage_key(action, &vault::of(&folders)),
        Action::List { json: true } => {
            let names = serde_json::json!(store.names()?);
            print(names)?;
        }
        Action::List { json: false } => {
            for name in store.names()? {
                print(name)?;
            }
        }
        Action::Rm { name } => {
            if !store.remove(&name)? {
                return Err(Error::usage(format_args!(
                    "there is no secret {name}; `skep secret list` shows the names"
                )));
            }
            Skep::at(folders).record(Setting, format_args!("removed the secret named {name}"));
        }
    }
    Ok(0)
}

fn manage_key(action: KeyAction, vault: &Vault) -> Result<u8> {
    let key_file = vault.key_file().display();
    match action {
        KeyAction::Wrap => {
            vault.wrap()?;
            say(format_args!(
                "wrapped {key_file}, so a backup of it now opens on this host alone\n\
                 to restore on another, keep what `skep secret key export` prints in a safe place"
            ));
        }
        KeyAction::Unwrap => {
            vault.unwrap()?;
            say(format_args!(
                "{key_file} is not wrapped now, so a backup of it opens on any host"
            ));
        }
        KeyAction::Export => return print(vault.export()?.expose().trim_end()),
    }
    Ok(0)
}

/// Reads the value of the secret `name`: at a prompt if stdin is a terminal, and otherwise from
/// stdin.
pub(super) fn ask(name: &str) -> Result<Secret, skep_secrets::Error> {
    if !io::stdin().is_terminal() {
        return read_value(io::stdin());
    }
    let typed = prompt(name)
        .map_err(|cause| skep_secrets::Error::Failed(format!("cannot read the value: {cause}")))?;
    read_value(&typed[..])
}

/// Reads one line without echoing it. Ctrl-C arrives as a byte and not as a signal, so that the
/// terminal's settings are always restored.
fn prompt(name: &str) -> io::Result<Zeroizing<Vec<u8>>> {
    let stdin = io::stdin();
    let usual = tcgetattr(&stdin)?;
    let mut hidden = usual.clone();
    hidden.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
    tcsetattr(&stdin, OptionalActions::Now, &hidden)?;
    let typed = write!(io::stderr(), "value of {name}: ").and_then(|()| read_line(stdin.lock()));
    // Flushing discards the rest of a paste of several lines, which the shell would otherwise run.
    tcsetattr(&stdin, OptionalActions::Flush, &usual)?;
    writeln!(io::stderr())?;
    typed
}

/// Reads up to the end of a line, and does the line editing that the terminal no longer does.
fn read_line(keys: impl BufRead) -> io::Result<Zeroizing<Vec<u8>>> {
    // With all its room from the start, the buffer never moves and leaves no copy of the secret.
    let mut line = Zeroizing::new(Vec::with_capacity(MAX_TYPED));
    for key in keys.take(MAX_TYPED as u64).bytes() {
        match key? {
            b'\n' | b'\r' | CTRL_D => break,
            CTRL_C => return Err(io::Error::other("interrupted")),
            BACKSPACE | DELETE => pop_character(&mut line),
            CTRL_U => line.clear(),
            byte => line.push(byte),
        }
    }
    Ok(line)
}

/// Removes the last UTF-8 character: any continuation bytes, and the byte that comes before them.
fn pop_character(line: &mut Vec<u8>) {
    while let Some(byte) = line.pop() {
        let is_continuation = (0x80..0xc0).contains(&byte);
        if !is_continuation {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn backspace_takes_back_a_whole_character() {
        assert_eq!(
            *super::read_line("no\x15\x7fab€\x7fcé\x08\rrest".as_bytes()).unwrap(),
            b"abc"
        );
    }
}
