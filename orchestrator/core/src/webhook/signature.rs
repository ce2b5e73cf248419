//! Signs a message as Standard Webhooks says, so that its libraries can check it.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use skep_model::{Context, Error, Folders, Result, text};
use skep_store::create_private;

const FILE: &str = "webhook-key";
const PREFIX: &str = "whsec_";
/// The standard allows no shorter key.
const MIN_KEY_BYTES: usize = 24;

/// The key as its file holds it. The file is made if there is none.
pub(super) fn key_text(folders: &Folders) -> Result<String> {
    const MAKING: &str = "make the webhook's key";
    let path = folders.config.join(FILE);
    if !path.exists() {
        create_private(&folders.config)?;
        let mut draft = tempfile::NamedTempFile::new_in(&folders.config).cannot(MAKING)?;
        writeln!(draft, "{PREFIX}{}", STANDARD.encode(text::random_word()?)).cannot(MAKING)?;
        // Another process may have been first, and then its key stands.
        let _ = draft.persist_noclobber(&path);
    }
    let written = skep_text::read(&path).cannot(format_args!("read {}", path.display()))?;
    Ok(written.trim().to_owned())
}

/// The value of the header `webhook-signature`.
pub(super) fn sign(folders: &Folders, id: &str, time: &str, body: &str) -> Result<String> {
    let written = key_text(folders)?;
    let key = STANDARD
        .decode(written.strip_prefix(PREFIX).unwrap_or(&written))
        .ok()
        .filter(|key| key.len() >= MIN_KEY_BYTES)
        .ok_or_else(|| {
            Error::usage(format_args!(
                "{} holds no key of {MIN_KEY_BYTES} bytes or more in base64; delete it, and skep makes a new one",
                folders.config.join(FILE).display()
            ))
        })?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
    let tag = hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes());
    Ok(format!("v1,{}", STANDARD.encode(tag)))
}
