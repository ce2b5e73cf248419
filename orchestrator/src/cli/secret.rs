//! `skep secret`: the store that `--secret` reads.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use skep_secrets::{Secret, Store, read_value};
use zeroize::Zeroizing;

use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::text::{inert, say};

/// More than any value, so that the check of its length has the last word.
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
        /// Keep it in a file of mode 0600, even where a Secret Service answers
        #[arg(long)]
        plain_text: bool,
        // Taken here because clap would repeat it in its own error.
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
}

pub(super) fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Folders::from_env()?.config);
    match args.action {
        Action::Set { value, .. } if !value.is_empty() => {
            return Err(Error::usage("other users can read a command line; give the value at the prompt or on stdin"));
        }
        Action::Set { name, plain_text, .. } => {
            let store = if plain_text { store.file_only() } else { store };
            store.set(&name, || ask(&name))?;
            say(format_args!("stored {name} in {store}"));
        }
        Action::List { json: true } => {
            writeln!(io::stdout(), "{}", serde_json::json!(store.names()?)).cannot("write to stdout")?
        }
        Action::List { json: false } => {
            store
                .names()?
                .iter()
                .try_for_each(|name| writeln!(io::stdout(), "{}", inert(name)))
                .cannot("write to stdout")?;
        }
        Action::Rm { name } => {
            if !store.remove(&name)? {
                return Err(Error::usage(format_args!(
                    "there is no secret {name}; `skep secret list` shows the names"
                )));
            }
        }
    }
    Ok(0)
}

pub(super) fn ask(name: &str) -> Result<Secret, skep_secrets::Error> {
    if !io::stdin().is_terminal() {
        return read_value(io::stdin());
    }
    let typed = prompt(name).map_err(|cause| skep_secrets::Error::Failed(format!("cannot read the value: {cause}")))?;
    read_value(&typed[..])
}

/// Reads one line without showing it. Ctrl-C arrives as a byte, so that the terminal is always put back.
fn prompt(name: &str) -> io::Result<Zeroizing<Vec<u8>>> {
    let stdin = io::stdin();
    let usual = tcgetattr(&stdin)?;
    let mut hidden = usual.clone();
    hidden.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
    tcsetattr(&stdin, OptionalActions::Now, &hidden)?;
    let typed = write!(io::stderr(), "value of {name}: ").and_then(|()| read_line(stdin.lock()));
    // Flushing drops the rest of a paste, which the shell would run.
    tcsetattr(&stdin, OptionalActions::Flush, &usual)?;
    writeln!(io::stderr())?;
    typed
}

fn read_line(keys: impl BufRead) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut line = Zeroizing::new(Vec::with_capacity(MAX_TYPED));
    for key in keys.take(MAX_TYPED as u64).bytes() {
        match key? {
            b'\n' | b'\r' | CTRL_D => break,
            CTRL_C => return Err(io::Error::other("interrupted")),
            // A character goes with all of its bytes.
            BACKSPACE | DELETE => while let Some(0x80..0xc0) = line.pop() {},
            CTRL_U => line.clear(),
            byte => line.push(byte),
        }
    }
    Ok(line)
}

#[cfg(test)]
mod tests {
    #[test]
    fn backspace_takes_back_a_whole_character() {
        assert_eq!(*super::read_line("no\x15\x7fab€\x7fcé\x08\rrest".as_bytes()).unwrap(), b"abc");
    }
}
