//! Empty ext4 disks, stamped out from a cached list of the few blocks that `mkfs.ext4` writes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use skep_runner::Runner;
use tempfile::NamedTempFile;

use crate::{Assets, Error, at, is_installed, tool_path};

/// Below this an overlay has no room to work in; above it the template is no longer small.
const SIZES: RangeInclusive<u64> = 16 << 20..=1 << 40;

const BLOCK: usize = 4096;

/// A template is a CRC-32 of the rest, then records of an offset (u64, little-endian) and a block. The version of
/// that format and of [`MKFS_OPTIONS`] is in the file's name.
const TEMPLATE_VERSION: u32 = 2;
const RECORD: usize = 8 + BLOCK;

/// No journal, no spare superblocks and no zeroing of inode tables: each would fill the sparse file.
const MKFS_OPTIONS: &str = "-q -F -b 4096 -I 256 -i 8192 -m 0 -O ^has_journal,^resize_inode,sparse_super2 \
                            -E nodiscard,assume_storage_prezeroed=1,num_backup_sb=0,root_owner=0:0";

impl Assets {
    /// Creates `path`, which must not exist, as a sparse file of `size` bytes (16 MiB to 1 TiB) that holds an empty
    /// ext4 file system. Only the first disk of each size runs `mkfs.ext4`.
    pub fn create_scratch(&self, path: &Path, size: u64) -> Result<(), Error> {
        if !SIZES.contains(&size) {
            return Err(Error::ScratchSize(size));
        }
        let records = self.template(size)?;
        let disk = File::options().write(true).create_new(true).mode(0o600).open(path).map_err(at(path))?;
        let stamped = disk.set_len(size).and_then(|()| {
            records
                .chunks_exact(RECORD)
                .filter_map(<[u8]>::split_first_chunk)
                .try_for_each(|(offset, block)| disk.write_all_at(block, u64::from_le_bytes(*offset)))
        });
        stamped.inspect_err(|_| drop(fs::remove_file(path))).map_err(at(path))
    }

    /// Fails if this host lacks the program that formats scratch disks.
    pub fn check_scratch() -> Result<(), Error> {
        if is_installed("mkfs.ext4") {
            return Ok(());
        }
        Err(Error::MissingPackages { title: "scratch disk".into(), packages: "e2fsprogs".into() })
    }

    fn template(&self, size: u64) -> Result<Vec<u8>, Error> {
        let path = self.root.join(format!("scratch-v{TEMPLATE_VERSION}-{size}"));
        if let Ok(cached) = fs::read(&path)
            && let Some((sum, records)) = cached.split_first_chunk()
            && crc32fast::hash(records) == u32::from_le_bytes(*sum)
        {
            return Ok(records.to_vec());
        }
        Self::check_scratch()?;
        let draft = || fs::create_dir_all(&self.root).and_then(|()| NamedTempFile::new_in(&self.root));
        let disk = draft().and_then(|disk| disk.as_file().set_len(size).map(|()| disk)).map_err(at(&self.root))?;
        let runner = Runner::new().allow("mkfs.ext4");
        let mkfs = runner.command("mkfs.ext4").env("PATH", tool_path()).args(MKFS_OPTIONS.split_whitespace());
        mkfs.arg(disk.path()).run().map_err(|cause| Error::Format(cause.to_string()))?;
        let records = written_blocks(disk.as_file()).map_err(at(disk.path()))?;
        let store = |mut file: NamedTempFile| {
            file.write_all(&[&crc32fast::hash(&records).to_le_bytes()[..], &records].concat())?;
            file.persist(&path).map_err(io::Error::from)
        };
        draft().and_then(store).map_err(at(&path))?;
        Ok(records)
    }
}

fn written_blocks(disk: &File) -> io::Result<Vec<u8>> {
    let (mut records, mut block, mut next) = (Vec::new(), [0; BLOCK], 0);
    loop {
        let offset = match seek(disk, SeekFrom::Data(next)) {
            Err(Errno::NXIO) => return Ok(records),
            found => found? / BLOCK as u64 * BLOCK as u64,
        };
        block.fill(0);
        if disk.read_at(&mut block, offset)? > 0 && block != [0; BLOCK] {
            records.extend(offset.to_le_bytes().iter().chain(&block));
        }
        next = offset + BLOCK as u64;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn assert_clean(disk: &Path) {
        let runner = Runner::new().allow("e2fsck");
        runner.command("e2fsck").env("PATH", tool_path()).arg("-fn").arg(disk).run().unwrap();
    }

    #[test]
    fn a_scratch_disk_is_a_clean_ext4_that_takes_almost_no_room() {
        let cache = tempfile::tempdir().unwrap();
        for size in [*SIZES.start(), (100 << 20) + 512, 20 << 30] {
            let disk = cache.path().join(size.to_string());
            Assets::new(cache.path()).create_scratch(&disk, size).unwrap();
            assert_clean(&disk);
            let file = disk.metadata().unwrap();
            assert_eq!((file.len(), file.mode() & 0o777), (size, 0o600));
            assert!(file.blocks() * 512 < 1 << 20, "{} blocks", file.blocks());
        }
    }

    #[test]
    fn the_template_is_reused_until_it_is_damaged() {
        let cache = tempfile::tempdir().unwrap();
        let (assets, size) = (Assets::new(cache.path()), *SIZES.start());
        // Each run of mkfs draws another UUID.
        let first = assets.template(size).unwrap();
        assert!(first == assets.template(size).unwrap());
        let template = assets.root.join(format!("scratch-v2-{size}"));
        File::options().write(true).open(template).unwrap().set_len(5000).unwrap();
        assets.create_scratch(&cache.path().join("disk"), size).unwrap();
        assert_clean(&cache.path().join("disk"));
    }

    #[test]
    fn a_size_out_of_range_or_an_existing_file_is_refused() {
        let cache = tempfile::tempdir().unwrap();
        let (assets, disk) = (Assets::new(cache.path()), cache.path().join("disk"));
        for size in [0, SIZES.start() - 1, SIZES.end() + 1] {
            assert!(matches!(assets.create_scratch(&disk, size), Err(Error::ScratchSize(_))));
        }
        fs::write(&disk, "work").unwrap();
        assets.create_scratch(&disk, *SIZES.start()).unwrap_err();
        assert_eq!(fs::read(disk).unwrap(), b"work");
    }
}
