//! The two ways to block every external effect.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;

use crate::error::{Context, Error, Fault, Result};
use crate::folders::{Folders, create_private};

const FILE: &str = "frozen";

/// Fails while `SKEP_NO_WRITE` is set to anything but 0, false, off or no, and after `skep freeze`.
pub(crate) fn check_write_switch(folders: &Folders) -> Result<()> {
    let off = |value: &OsString| ["0", "false", "off", "no"].iter().any(|word| value.eq_ignore_ascii_case(word));
    let refusal = match std::env::var_os("SKEP_NO_WRITE").filter(|value| !off(value)) {
        Some(_) => "SKEP_NO_WRITE is set, so nothing is published; unset it to publish",
        None if !matches!(folders.state.join(FILE).try_exists(), Ok(false)) => {
            "skep is frozen, so nothing is published; `skep freeze --lift` ends that"
        }
        None => return Ok(()),
    };
    Err(Error::new(Fault::Policy, refusal))
}

pub(crate) fn freeze(folders: &Folders, frozen: bool) -> Result<()> {
    create_private(&folders.state)?;
    let path = folders.state.join(FILE);
    match if frozen { fs::write(&path, "") } else { fs::remove_file(&path) } {
        Err(cause) if cause.kind() == ErrorKind::NotFound && !frozen => Ok(()),
        changed => changed.cannot(format_args!("change {}", path.display())),
    }
}
