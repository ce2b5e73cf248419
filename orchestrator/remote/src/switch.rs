//! Turns remote access on and off. A running server follows by itself.

use std::time::{Duration, Instant};

use skep_model::{Error, Folders, Result};

use crate::acme::{self, Account, LETS_ENCRYPT};
use crate::files::{Files, Stored};
use crate::instructions::Instructions;
use crate::renewal::FailedOrder;
use crate::settings::{Destination, HostName, Relay, Settings};
use crate::ssh_keys::{self, PublicKey};

const DEFAULT_SSH_PORT: u16 = 22;
const DEFAULT_TUNNEL_PORT: u16 = 7421;

/// How long a server may take to close the tunnel. Only one that is suspended or stuck needs it.
const CLOSING_TIME: Duration = Duration::from_secs(30);
const CLOSING_POLL: Duration = Duration::from_millis(20);

/// What to set. Whatever is left out stays as it was, or takes its default.
#[derive(Default)]
pub struct Changes {
    /// The public name.
    pub host: Option<HostName>,
    /// The account on the relay.
    pub relay: Option<Destination>,
    /// The port of the relay's sshd.
    pub ssh_port: Option<u16>,
    /// The port on the relay's loopback that leads to this install.
    pub tunnel_port: Option<u16>,
    /// The relay's host key. By default, the one that it shows first.
    pub relay_key: Option<PublicKey>,
    /// The URL of the CA's ACME directory.
    pub directory: Option<String>,
    /// Whether the operator agrees to the CA's terms, as a new account needs.
    pub accepts_terms: bool,
}

/// Makes the keys and the account that are missing, and turns remote access on. If it fails, what
/// was on stays on.
pub fn enable(folders: &Folders, changes: Changes) -> Result<Instructions> {
    let files = Files::of(folders);
    let _changing = files.lock_for_change()?;
    let old: Option<Settings> = files.read()?;
    let settings = changes.apply(old.as_ref(), &files)?;
    let own_key = ssh_keys::own_key(&files)?;

    if old.as_ref() != Some(&settings) {
        // The server reads the settings only when it opens the tunnel.
        turn_off(&files)?;
        files.write(&settings)?;
    }
    // Whoever runs this again has mended something, and should not wait for the next order.
    files.remove(FailedOrder::FILE)?;
    files.switch.turn_on(settings.host.as_str())?;
    Ok(Instructions::new(&settings, &own_key))
}

/// Turns remote access off, and returns once every connection through the relay is cut.
pub fn disable(folders: &Folders) -> Result<()> {
    let files = Files::of(folders);
    let _changing = files.lock_for_change()?;
    turn_off(&files)
}

/// Like [`disable`], and removes the settings, the keys and the certificate.
pub fn reset(folders: &Folders) -> Result<()> {
    let files = Files::of(folders);
    let _changing = files.lock_for_change()?;
    turn_off(&files)?;
    files.remove_all()
}

fn turn_off(files: &Files) -> Result<()> {
    files.switch.turn_off()?;
    let deadline = Instant::now() + CLOSING_TIME;
    while files.is_served()? {
        if Instant::now() > deadline {
            return Err(Error::failed(
                "remote access is off, but `skep serve` has not cut its open connections; end that \
                 process, and run this again",
            ));
        }
        std::thread::sleep(CLOSING_POLL);
    }
    Ok(())
}

impl Changes {
    /// Checks all that it can before it asks the relay, and asks the CA last.
    fn apply(self, old: Option<&Settings>, files: &Files) -> Result<Settings> {
        let old_relay = old.map(|old| &old.relay);
        let old_account = old.map(|old| &old.account);

        let incomplete = || {
            Error::usage(
                "remote access needs a name and a relay, as in \
                 `skep remote enable skep.example.com --relay tunnel@relay.example.com`",
            )
        };
        let host = self.host.or_else(|| Some(old?.host.clone()));
        let host = host.ok_or_else(incomplete)?;
        let destination = self.relay.or_else(|| Some(old_relay?.destination.clone()));
        let destination = destination.ok_or_else(incomplete)?;
        let ssh_port = self.ssh_port.or(old_relay.map(|old| old.ssh_port));
        let ssh_port = ssh_port.unwrap_or(DEFAULT_SSH_PORT);
        let tunnel_port = self.tunnel_port.or(old_relay.map(|old| old.tunnel_port));

        let directory = match (&self.directory, old_account) {
            (Some(directory), _) => directory,
            (None, Some(account)) => &account.directory,
            (None, None) => LETS_ENCRYPT,
        };
        acme::check_directory(directory)?;
        let kept_account = old_account.filter(|account| account.directory == directory);
        if kept_account.is_none() && !self.accepts_terms {
            return Err(terms_needed(directory));
        }

        let key = match (self.relay_key, old_relay) {
            (Some(key), _) => key,
            (None, Some(old)) if old.destination.host == destination.host => old.key.clone(),
            (None, _) => ssh_keys::scan(&destination.host, ssh_port)?,
        };
        let account = match kept_account {
            Some(account) => {
                // A lost vault key would otherwise show only at the next renewal.
                account.unseal(&files.vault())?;
                account.clone()
            }
            None => Account::create(directory, &files.vault())?,
        };
        Ok(Settings {
            host,
            relay: Relay {
                destination,
                ssh_port,
                tunnel_port: tunnel_port.unwrap_or(DEFAULT_TUNNEL_PORT),
                key,
            },
            account,
        })
    }
}

fn terms_needed(directory: &str) -> Error {
    let terms = match directory {
        LETS_ENCRYPT => "Let's Encrypt, at https://letsencrypt.org/repository/".to_owned(),
        other => format!("the CA at {other}"),
    };
    Error::usage(format_args!(
        "a certificate needs an account; read the terms of {terms}, and add --accept-terms"
    ))
}
