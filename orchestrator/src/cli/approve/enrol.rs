//! Makes the person at this terminal an approver, with as little as possible to type.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use skep_core::Skep;
use skep_ledger::Approvers;
use skep_model::{Context, Error, Folders, Result};
use skep_runner::Runner;
use skep_store::activity::Action;

use crate::output;

/// The name of the key that skep makes for a person who has none. By default, ssh never offers a
/// key of this name to a server.
const OWN_KEY: &str = "skep-approval";
/// The keys in `~/.ssh` that are tried, in this order.
const KEYS: [&str; 6] = [
    OWN_KEY,
    "id_ed25519_sk",
    "id_ed25519",
    "id_ecdsa_sk",
    "id_ecdsa",
    "id_rsa",
];

/// A name for the person as an approver: their email address for git, or else their login.
pub(crate) fn own_name() -> String {
    let git = Runner::new().allow_only("git", ["config"]).command("git");
    let email = git
        .inherit(skep_git::OPERATOR_VARIABLES)
        .args(["config", "user.email"])
        .run();
    let names = [
        email.ok().map(|output| output.text()),
        std::env::var("USER").ok(),
    ];
    names
        .into_iter()
        .flatten()
        .find(|name| Approvers::check_name(name).is_ok())
        .unwrap_or_else(|| "operator".into())
}

/// The person's public SSH key, if they have one under a usual name.
pub(crate) fn own_key() -> Option<PathBuf> {
    let folder = std::env::home_dir()?.join(".ssh");
    KEYS.iter()
        .map(|name| folder.join(format!("{name}.pub")))
        .find(|file| file.is_file())
}

/// Lets `name` approve with the public key in `file`. Without a file it uses the person's own key,
/// and makes one if they have none.
pub(crate) fn enrol(folders: &Folders, name: &str, file: Option<PathBuf>) -> Result<()> {
    Approvers::check_name(name).map_err(Error::usage)?;
    let file = match file.or_else(own_key) {
        Some(file) => file,
        None => make_key()?,
    };
    let key = read_key(&file)?;
    Approvers::at(&folders.config)
        .add_ssh_key(name, &key)
        .map_err(Error::usage)?;
    Skep::at(folders.clone()).record(Action::Access, format_args!("added the approver {name}"));
    output::say(format_args!("{name} may approve with {}", file.display()));
    Ok(())
}

fn read_key(file: &Path) -> Result<String> {
    skep_text::read(file)
        .map_err(|cause| Error::usage(format_args!("cannot read {}: {cause}", file.display())))
}

/// Makes a key pair in `~/.ssh`, and returns the file of the public key.
fn make_key() -> Result<PathBuf> {
    let folder = std::env::home_dir()
        .ok_or("there is no home folder")
        .cannot("make an SSH key")?
        .join(".ssh");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .cannot(format_args!("make {}", folder.display()))?;

    let private = folder.join(OWN_KEY);
    Runner::new()
        .allow("ssh-keygen")
        .command("ssh-keygen")
        .inherit(["PATH"])
        .args(["-q", "-t", "ed25519", "-N", "", "-C", OWN_KEY, "-f"])
        .arg(&private)
        .run()
        .cannot("make an SSH key")?;
    output::say(format_args!(
        "made the key {0}, with no passphrase; `ssh-keygen -p -f {0}` sets one",
        private.display()
    ));
    Ok(private.with_extension("pub"))
}
