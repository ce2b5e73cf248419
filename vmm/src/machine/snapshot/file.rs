//! The snapshot file: a header in a page of its own, the pages of memory, and the rest of the state as JSON.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

const MAGIC: [u8; 8] = *b"skepsnap";
pub(super) const VERSION: u32 = 1;
pub(super) const PAGES_START: u64 = 4096;
/// A vCPU takes 20 KiB and an extent 40 bytes, so this holds 32 of the one and over a million of the other.
const MAX_STATE: u64 = 64 << 20;
/// The modification time of a snapshot that has not been written to since it was taken.
const SEAL: Duration = Duration::from_secs(1_000_000_000);

pub(super) fn write(file: &File, pages_length: u64, state: &impl Serialize) -> io::Result<()> {
    let state = serde_json::to_vec(state)?;
    if state.len() as u64 > MAX_STATE {
        return Err(io::Error::other("the guest's memory is in too many pieces"));
    }
    file.write_all_at(&state, PAGES_START + pages_length)?;
    let checksum = crc32fast::hash(&state);
    let header = [&MAGIC[..], &VERSION.to_le_bytes(), &checksum.to_le_bytes(), &pages_length.to_le_bytes()].concat();
    file.write_all_at(&header, 0)
}

/// Returns the state, and the length of the pages.
pub(super) fn read<T: DeserializeOwned>(file: &File) -> Result<(T, u64), Error> {
    let mut header = [[0; 8]; 3];
    let whole = file.read_exact_at(header.as_flattened_mut(), 0).is_ok();
    let [magic, [version @ .., _, _, _, _], pages_length] = header;
    let [_, _, _, _, checksum @ ..] = header[1];
    if !whole || magic != MAGIC {
        return Err(Error::Snapshot("the file is no snapshot".to_owned()));
    }
    let (version, pages_length) = (u32::from_le_bytes(version), u64::from_le_bytes(pages_length));
    if version != VERSION {
        return Err(Error::Snapshot(format!("it has format {version}, and this VMM reads format {VERSION}")));
    }
    let start = pages_length.saturating_add(PAGES_START);
    let length = file.metadata().map_err(damaged)?.len().checked_sub(start).filter(|length| *length <= MAX_STATE);
    let mut state = vec![0; length.ok_or_else(|| damaged("it has the wrong length"))? as usize];
    file.read_exact_at(&mut state, start).map_err(damaged)?;
    if crc32fast::hash(&state) != u32::from_le_bytes(checksum) {
        return Err(damaged("its state does not match its checksum"));
    }
    Ok((serde_json::from_slice(&state).map_err(damaged)?, pages_length))
}

/// Marks a finished snapshot, so that a restore need not read all its pages to know that they are as they were written.
pub(crate) fn seal(file: &File) -> io::Result<()> {
    file.sync_data()?;
    file.set_modified(SystemTime::UNIX_EPOCH + SEAL)
}

pub(super) fn is_sealed(file: &File) -> bool {
    file.metadata().and_then(|file| file.modified()).is_ok_and(|time| time == SystemTime::UNIX_EPOCH + SEAL)
}

pub(super) fn damaged(how: impl Display) -> Error {
    Error::Snapshot(format!("it is damaged ({how})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> File {
        let file = tempfile::tempfile().unwrap();
        write(&file, 8192, &[1, 2, 3]).unwrap();
        file
    }

    #[test]
    fn a_file_of_another_version_or_with_a_changed_byte_is_refused_with_the_cause() {
        assert_eq!(read::<[u8; 3]>(&sample()).unwrap(), ([1, 2, 3], 8192));
        let cases = [(0, "no snapshot"), (8, "format 55"), (12, "checksum"), (23, "length"), (12_289, "checksum")];
        for (offset, cause) in cases {
            let file = sample();
            file.write_all_at(b"7", offset).unwrap();
            let message = read::<[u8; 3]>(&file).unwrap_err().to_string();
            assert!(message.contains(cause), "{offset}: {message}");
        }
        for length in [0, 20, 5000, 12_290, 1 << 30] {
            let file = sample();
            file.set_len(length).unwrap();
            assert!(matches!(read::<[u8; 3]>(&file), Err(Error::Snapshot(_))), "{length}");
        }
    }

    #[test]
    fn a_write_breaks_the_seal() {
        let file = sample();
        seal(&file).unwrap();
        assert!(is_sealed(&file));
        file.write_all_at(b"7", 5000).unwrap();
        assert!(!is_sealed(&file));
    }
}
