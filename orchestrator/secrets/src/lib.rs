//! Where the real values of secrets come from: skep's store, the environment, systemd or a host command.
//!
//! ```
//! use skep_secrets::{Source, Store};
//!
//! # let config = tempfile::tempdir()?;
//! let store = Store::open(config.path());
//! let source: Source = "command:echo short-lived-token".parse()?;
//! assert_eq!(source.token("API_KEY", &store)?.expose(), "short-lived-token");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod aws;
mod file;
mod service;
mod source;
mod store;

use std::io::Read;

pub use aws::AwsKeys;
pub use skep_proxy::Secret;
pub use source::Source;
pub use store::Store;
use zeroize::Zeroizing;

/// The longest value: an AWS session in JSON has about 2 KiB, and `secret-tool` takes no more than this.
const MAX_VALUE: usize = 8191;

/// A secret could not be had or kept. The text names the cause and the fix, and never holds a value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a source or a value is wrong or missing.
    #[error("{0}")]
    Usage(String),
    /// The store or a command failed.
    #[error("{0}")]
    Failed(String),
}

/// Reads one value to its end, as an editor or `echo` left it: a byte order mark and surrounding space are dropped.
pub fn read_value(from: impl Read) -> Result<Secret, Error> {
    // Sized once, so that no copy is left behind by growing.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_VALUE + 1));
    let read = from.take(2 * MAX_VALUE as u64).read_to_end(&mut bytes);
    let is_whole = read.map_err(|cause| Error::Failed(format!("cannot read the value: {cause}")))? < 2 * MAX_VALUE;
    match str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim()) {
        Ok("") => Err(Error::Usage("the value is empty".into())),
        Ok(text) if text.contains('\0') => Err(Error::Usage("the value is not UTF-8 text".into())),
        Ok(text) if is_whole && text.len() <= MAX_VALUE => Ok(Secret::new(text.to_owned())),
        Err(_) if is_whole => Err(Error::Usage("the value is not UTF-8 text".into())),
        _ => Err(Error::Usage(format!("the value is longer than {MAX_VALUE} bytes"))),
    }
}

/// A name is that of an environment variable. It is not repeated in the error, in case it is a value.
fn check_name(name: &str) -> Result<(), Error> {
    let is_variable =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    is_variable
        .then_some(())
        .ok_or_else(|| Error::Usage("a secret's name has only letters, digits and _, as in API_KEY".into()))
}
