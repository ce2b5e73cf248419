//! Writes a trust store in JKS, the one format that every JVM reads without a password.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use sha1::{Digest, Sha1};

use super::certificate::Certificate;

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
/// The kind of entry that holds a trusted certificate.
const TRUSTED: u32 = 2;
/// The password of every JDK's own store. It only goes into the checksum.
const PASSWORD: &str = "changeit";
/// The format has these words between the password and the content, in what it hashes.
const SALT: &str = "Mighty Aphrodite";

/// A store that is written piece by piece. Its header says how many certificates it will have.
pub(super) struct Store {
    file: File,
    /// Of all that has been written.
    checksum: Sha1,
    written: usize,
}

impl Store {
    pub fn create(path: &Path, certificates: usize) -> io::Result<Self> {
        let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let mut store = Self {
            file: File::create(path)?,
            checksum: Sha1::new().chain_update(password).chain_update(SALT),
            written: 0,
        };
        let header = [MAGIC, VERSION, certificates as u32].map(u32::to_be_bytes);
        store.write(header.as_flattened())?;
        Ok(store)
    }

    pub fn add(&mut self, certificates: &[Certificate]) -> io::Result<()> {
        let mut entries = Vec::new();
        for Certificate { der, .. } in certificates {
            let created = 0u64;
            entries.extend(TRUSTED.to_be_bytes());
            push_text(&mut entries, &format!("root-{}", self.written));
            entries.extend(created.to_be_bytes());
            push_text(&mut entries, "X.509");
            entries.extend((der.len() as u32).to_be_bytes());
            entries.extend_from_slice(der);
            self.written += 1;
        }
        self.write(&entries)
    }

    /// Call this once it has as many certificates as it was created for.
    pub fn finish(mut self) -> io::Result<()> {
        self.file.write_all(&self.checksum.finalize())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.file.write_all(bytes)
    }
}

fn push_text(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend(text.bytes());
}
