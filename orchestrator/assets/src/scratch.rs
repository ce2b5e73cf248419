//! Scratch disks: the empty ext4 file systems that take a colony's writes.
//!
//! `mkfs.ext4` runs once for each size. The few blocks that it writes are cached as a template, and
//! each new disk is a sparse file with those blocks in it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use skep_runner::Runner;
use tempfile::NamedTempFile;

use crate::{Assets, Error, cannot_write, is_installed, tool_path};

/// Below this an overlay has no room to work in; above it the template is no longer small.
const SIZES: RangeInclusive<u64> = 16 << 20..=1 << 40;

const BLOCK: usize = 4096;

/// The version of the template's format and of the file system's layout. It is part of the
/// template's name.
const TEMPLATE_VERSION: u32 = 3;
/// A template is a CRC-32 of the rest, and then records of this size: an offset (u64,
/// little-endian) and the block that belongs there.
const RECORD: usize = 8 + BLOCK;

/// The journal takes a 1,024th of a disk, within this range. ext4 allows no smaller one, and a
/// running colony's file grows by the whole of it.
const JOURNAL_MIB: RangeInclusive<u64> = 4..=32;

/// Stands in for the host's `mke2fs.conf`, whose features vary and may be unknown to the guest's
/// kernel.
const MKFS_CONFIG: &str = "\
[defaults]
base_features = sparse_super,sparse_super2,large_file,filetype,dir_index,ext_attr
default_mntopts = acl,user_xattr
enable_periodic_fsck = 0
[fs_types]
ext4 = {
features = has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize
}
";

/// No spare superblocks, and no zeroing of the inode tables or the journal: a new sparse file reads
/// as zeros already. e2fsprogs 1.46 has all of these.
const MKFS_OPTIONS: &str = "-q -F -T default -b 4096 -I 256 -i 8192 -m 0 \
                            -E nodiscard,lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,root_owner=0:0";

/// Where in a disk's first block the superblock has its copy of the journal's extents, as
/// `s_jnl_blocks`.
const JOURNAL_EXTENTS: Range<usize> = 0x50c..0x548;
/// The size of an extent, and of the header before them.
const EXTENT: usize = 12;

impl Assets {
    /// Creates `path`, which must not exist, as a sparse file of `size` bytes (16 MiB to 1 TiB)
    /// that holds an empty ext4 file system with a journal. Only the first disk of each size runs
    /// `mkfs.ext4`.
    pub fn create_scratch(&self, path: &Path, size: u64) -> Result<(), Error> {
        create(path, size, &self.template(size)?).map_err(cannot_write(path))
    }

    /// Saves the few blocks of a nearly empty scratch `disk` as the file `packed`.
    pub fn pack_scratch(disk: &Path, packed: &Path) -> io::Result<()> {
        fs::write(packed, with_checksum(&read_records(&File::open(disk)?)?))
    }

    /// Creates `path` as a copy of the disk of `size` bytes that was [packed](Self::pack_scratch).
    /// Returns false if `packed` is missing or damaged.
    pub fn unpack_scratch(packed: &Path, path: &Path, size: u64) -> Result<bool, Error> {
        let Some(records) = read_template(packed) else {
            return Ok(false);
        };
        create(path, size, &records).map_err(cannot_write(path))?;
        Ok(true)
    }

    /// How many bytes of a scratch disk of `size` bytes its journal takes.
    pub fn scratch_journal_size(size: u64) -> u64 {
        (size >> 30).clamp(*JOURNAL_MIB.start(), *JOURNAL_MIB.end()) << 20
    }

    /// The bytes of a scratch disk of `size` bytes that hold its journal's transactions. After a
    /// clean stop none of them is needed, so a copy may leave them out. This comes from the
    /// template: the host reads no disk that a guest had.
    pub fn scratch_journal_log(&self, size: u64) -> Result<Vec<Range<u64>>, Error> {
        let records = self.template(size)?;
        let first_block = &records[RECORD - BLOCK..RECORD];
        let (header, extents) = first_block[JOURNAL_EXTENTS].split_at(EXTENT);
        let count = u16::from_le_bytes([header[2], header[3]]);
        let mut log: Vec<_> = extents
            .chunks_exact(EXTENT)
            .take(count.into())
            .map(extent_range)
            .collect();

        // The journal starts with its own superblock, which is needed.
        if let Some(first) = log.first_mut() {
            first.start += BLOCK as u64;
        }
        Ok(log)
    }

    /// Fails if this host lacks the program that formats scratch disks.
    pub fn check_scratch() -> Result<(), Error> {
        if is_installed("mkfs.ext4") {
            return Ok(());
        }
        Err(Error::MissingPackages {
            title: "scratch disk".into(),
            packages: "e2fsprogs".into(),
        })
    }

    /// The records of a disk of `size` bytes: from the cache, or else from a new run of
    /// `mkfs.ext4`.
    fn template(&self, size: u64) -> Result<Vec<u8>, Error> {
        if !SIZES.contains(&size) {
            return Err(Error::ScratchSize(size));
        }
        let path = self
            .root
            .join(format!("scratch-v{TEMPLATE_VERSION}-{size}"));
        if let Some(records) = read_template(&path) {
            return Ok(records);
        }

        Self::check_scratch()?;
        let disk = self.temporary_file().map_err(cannot_write(&self.root))?;
        disk.as_file()
            .set_len(size)
            .map_err(cannot_write(&self.root))?;
        format(disk.path(), size, &tool_path())?;

        let records = read_records(disk.as_file()).map_err(cannot_write(disk.path()))?;
        self.write_template(&path, &records)
            .map_err(cannot_write(&path))?;
        Ok(records)
    }

    fn write_template(&self, path: &Path, records: &[u8]) -> io::Result<()> {
        let mut draft = self.temporary_file()?;
        draft.write_all(&with_checksum(records))?;
        draft.persist(path)?;
        Ok(())
    }

    fn temporary_file(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.root)?;
        NamedTempFile::new_in(&self.root)
    }
}

/// Creates a disk with these records, or leaves nothing.
fn create(path: &Path, size: u64, records: &[u8]) -> io::Result<()> {
    let disk = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    write_records(&disk, size, records).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })
}

fn with_checksum(records: &[u8]) -> Vec<u8> {
    [&crc32fast::hash(records).to_le_bytes()[..], records].concat()
}

/// The records of the template at `path`, unless it is missing or damaged.
fn read_template(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let (checksum, records) = bytes.split_first_chunk()?;
    if records.len() < RECORD || crc32fast::hash(records) != u32::from_le_bytes(*checksum) {
        return None;
    }
    bytes.drain(..size_of::<u32>());
    Some(bytes)
}

/// The bytes of the disk that one `struct ext4_extent` covers.
fn extent_range(extent: &[u8]) -> Range<u64> {
    let blocks = u16::from_le_bytes([extent[4], extent[5]]);
    let first = u32::from_le_bytes([extent[8], extent[9], extent[10], extent[11]]);
    let start = u64::from(first) * BLOCK as u64;
    start..start + u64::from(blocks) * BLOCK as u64
}

/// Runs the `mkfs.ext4` that `search_path` leads to.
fn format(disk: &Path, size: u64, search_path: &OsStr) -> Result<(), Error> {
    let folder = disk.parent().unwrap_or(disk);
    let config = NamedTempFile::new_in(folder).map_err(cannot_write(folder))?;
    fs::write(&config, MKFS_CONFIG).map_err(cannot_write(config.path()))?;

    let journal_mib = Assets::scratch_journal_size(size) >> 20;
    let runner = Runner::new().allow("mkfs.ext4");
    runner
        .command("mkfs.ext4")
        .env("PATH", search_path)
        .env("MKE2FS_CONFIG", config.path())
        .args(MKFS_OPTIONS.split_whitespace())
        .args(["-J", &format!("size={journal_mib}")])
        .arg(disk)
        .run()
        .map_err(|cause| Error::Format(cause.to_string()))?;
    Ok(())
}

/// A record for each block of `disk` that is not all zeros. Holes are skipped unread.
fn read_records(disk: &File) -> io::Result<Vec<u8>> {
    let mut records = Vec::new();
    let mut block = [0; BLOCK];
    let mut next = 0;
    loop {
        let data_start = match seek(disk, SeekFrom::Data(next)) {
            Ok(data_start) => data_start,
            // There is no more data.
            Err(Errno::NXIO) => return Ok(records),
            Err(cause) => return Err(cause.into()),
        };
        let offset = data_start - data_start % BLOCK as u64;

        block.fill(0);
        if disk.read_at(&mut block, offset)? > 0 && block != [0; BLOCK] {
            records.extend(offset.to_le_bytes());
            records.extend(&block);
        }
        next = offset + BLOCK as u64;
    }
}

/// Gives the empty file `disk` its `size`, and puts each record's block in its place.
fn write_records(disk: &File, size: u64, records: &[u8]) -> io::Result<()> {
    disk.set_len(size)?;
    for (offset, block) in records
        .chunks_exact(RECORD)
        .filter_map(<[u8]>::split_first_chunk)
    {
        disk.write_all_at(block, u64::from_le_bytes(*offset))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;

    fn output(program: &str, arguments: &[&str], disk: &Path) -> String {
        let runner = Runner::new().allow(program);
        runner
            .command(program)
            .env("PATH", tool_path())
            .args(arguments)
            .arg(disk)
            .run()
            .unwrap()
            .text()
    }

    fn assert_clean(disk: &Path) {
        output("e2fsck", &["-fn"], disk);
    }

    /// The features of a disk that was formatted on a host whose `mkfs.ext4` first runs `script`.
    fn features_on_host(script: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let wrapper = folder.path().join("mkfs.ext4");
        fs::write(
            &wrapper,
            format!("#!/bin/sh\n{script}\nPATH=${{PATH#*:}} exec mkfs.ext4 \"$@\"\n"),
        )
        .unwrap();
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        let disk = folder.path().join("disk");
        File::create(&disk).unwrap().set_len(1 << 30).unwrap();
        let search_path = format!("{}:{}", folder.path().display(), tool_path().display());
        format(&disk, 1 << 30, search_path.as_ref()).unwrap();
        let header = output("dumpe2fs", &["-h"], &disk);
        header
            .lines()
            .find_map(|line| line.strip_prefix("Filesystem features:"))
            .unwrap()
            .trim()
            .to_owned()
    }

    #[test]
    fn a_disk_needs_no_option_that_came_after_e2fsprogs_1_46() {
        let old = "case $* in *assume_storage_prezeroed* | *orphan_file*) echo 'Bad option' >&2; exit 1;; esac";
        assert_eq!(features_on_host(old), features_on_host(""));
    }

    #[test]
    fn a_disk_has_the_same_features_whatever_the_hosts_config_says() {
        let odd = r#"printf '[fs_types]\next4 = {\nfeatures = extent,inline_data,quota\n}\n' > "$0.conf"
                     export MKE2FS_CONFIG="${MKE2FS_CONFIG:-$0.conf}""#;
        assert_eq!(
            features_on_host(odd),
            "has_journal ext_attr dir_index sparse_super2 filetype extent 64bit flex_bg sparse_super large_file \
             huge_file dir_nlink extra_isize metadata_csum"
        );
    }

    #[test]
    fn the_journals_log_is_where_ext4_has_it() {
        let cache = tempfile::tempdir().unwrap();
        let assets = Assets::new(cache.path());
        for size in [*SIZES.start(), 1 << 30, 32 << 30] {
            let disk = cache.path().join(size.to_string());
            assets.create_scratch(&disk, size).unwrap();

            // Inode 8 is the journal.
            let listed = output("debugfs", &["-R", "blocks <8>"], &disk);
            let journal: Vec<u64> = listed
                .split_whitespace()
                .map(|block| block.parse().unwrap())
                .collect();
            let journal_size = (journal.len() * BLOCK) as u64;
            assert_eq!(journal_size, Assets::scratch_journal_size(size));

            let ranges = assets.scratch_journal_log(size).unwrap();
            let log_blocks = ranges
                .into_iter()
                .flat_map(|range| range.step_by(BLOCK))
                .map(|offset| offset / BLOCK as u64);
            assert!(log_blocks.eq(journal[1..].iter().copied()), "{size}");
        }
    }

    #[test]
    fn a_scratch_disk_is_a_clean_ext4_that_takes_almost_no_room() {
        let cache = tempfile::tempdir().unwrap();
        for size in [*SIZES.start(), (100 << 20) + 512, 20 << 30] {
            let disk = cache.path().join(size.to_string());
            Assets::new(cache.path())
                .create_scratch(&disk, size)
                .unwrap();
            assert_clean(&disk);
            let file = disk.metadata().unwrap();
            assert_eq!(file.len(), size);
            assert_eq!(file.mode() & 0o777, 0o600);
            assert!(file.blocks() * 512 < 1 << 20, "{} blocks", file.blocks());
        }
    }

    #[test]
    fn the_template_is_reused() {
        let cache = tempfile::tempdir().unwrap();
        let assets = Assets::new(cache.path());
        let size = *SIZES.start();
        // Each run of mkfs draws another UUID.
        let first = assets.template(size).unwrap();
        assert!(first == assets.template(size).unwrap());
    }

    #[test]
    fn a_damaged_template_is_not_used() {
        let cache = tempfile::tempdir().unwrap();
        let assets = Assets::new(cache.path());
        let size = *SIZES.start();
        assets.template(size).unwrap();

        let name = format!("scratch-v{TEMPLATE_VERSION}-{size}");
        let template = File::options().write(true).open(assets.root.join(name));
        template.unwrap().set_len(5000).unwrap();

        let disk = cache.path().join("disk");
        assets.create_scratch(&disk, size).unwrap();
        assert_clean(&disk);
    }

    #[test]
    fn a_size_out_of_range_is_refused() {
        let cache = tempfile::tempdir().unwrap();
        let assets = Assets::new(cache.path());
        for size in [0, SIZES.start() - 1, SIZES.end() + 1] {
            let created = assets.create_scratch(&cache.path().join("disk"), size);
            assert!(matches!(created, Err(Error::ScratchSize(_))));
        }
    }

    #[test]
    fn an_existing_file_is_not_overwritten() {
        let cache = tempfile::tempdir().unwrap();
        let assets = Assets::new(cache.path());
        let disk = cache.path().join("disk");
        fs::write(&disk, "work").unwrap();

        assets.create_scratch(&disk, *SIZES.start()).unwrap_err();
        assert_eq!(fs::read(disk).unwrap(), b"work");
    }
}
