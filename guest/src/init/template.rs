//! What a parked guest does before the host takes a snapshot of it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use super::Context;
use super::trust::{BUNDLES, CA_FILE};
use crate::protocol::Settled;

const PAGE: u64 = 4096;
/// In `/proc/kpageflags`: a page that the kernel took at boot and never gives out, such as its code
/// and its tables.
const RESERVED: u64 = 1 << 32;

/// What nearly every start looks up in the image, beside the CA bundle: the files that init
/// replaces, the places where programs are sought, the shells, and the C library with its locale.
const WANTED: &[&str] = &[
    "/etc/hostname",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/sudoers.d/skep",
    CA_FILE,
    "/dev",
    "/proc",
    "/root/.config",
    "/run/skep",
    "/sys",
    "/tmp",
    "/usr/local/sbin/sh",
    "/usr/local/bin/sh",
    "/usr/sbin/sh",
    "/usr/bin/sh",
    "/bin/sh",
    "/bin/bash",
    "/usr/bin/env",
    "/etc/ld.so.preload",
    "/usr/lib/locale/locale-archive",
    "/usr/share/locale/locale.alias",
    "/usr/lib/locale/C.UTF-8",
    "/usr/lib/x86_64-linux-gnu/gconv/gconv-modules.cache",
    "/lib64/ld-linux-x86-64.so.2",
    "/etc/ld.so.cache",
    "/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2",
    "/lib/x86_64-linux-gnu/libc.so.6",
    "/lib/ld-musl-x86_64.so.1",
];
/// What is read takes room in the template and in each guest, so a larger file stays on the disk.
/// glibc has 2 MiB.
const MAX_CACHED: u64 = 3 << 20;
/// A locale is a folder with a dozen files, one of them a level deeper.
const LOCALE: &str = "/usr/lib/locale/C.utf8";
const MAX_LOCALE_FILES: usize = 16;
/// More than the boot has freed: its own code, the initramfs and its buffers.
const FREED_BY_BOOT: usize = 8 << 20;

/// Brings what clones will need into the page cache, and finds the memory that the kernel keeps to
/// itself. The image's files are below `root`.
pub(super) fn settle(root: &str) -> io::Result<Settled> {
    for path in WANTED.iter().chain(&BUNDLES) {
        cache(Path::new(&format!("{root}{path}")))?;
    }
    for folder in ["", "/LC_MESSAGES"] {
        let entries = fs::read_dir(format!("{root}{LOCALE}{folder}"));
        for entry in entries.into_iter().flatten().take(MAX_LOCALE_FILES) {
            cache(&entry?.path())?;
        }
    }
    // A snapshot leaves out a page of zeros, and a clone need not copy it when it first writes there.
    touch_free_pages(FREED_BY_BOOT);

    let flags = File::open("/proc/kpageflags").context("open the kernel's page flags")?;
    Ok(Settled::new(reserved(flags)?))
}

fn cache(path: &Path) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MAX_CACHED) {
        io::copy(&mut File::open(path)?, &mut io::sink())?;
    }
    Ok(())
}

/// Has the kernel hand out, and so clear, the pages that were freed last. They are also the next
/// that it hands out.
pub(super) fn touch_free_pages(bytes: usize) {
    let mut pages = vec![0u8; bytes];
    for byte in pages.iter_mut().step_by(PAGE as usize) {
        *byte = std::hint::black_box(0);
    }
    std::hint::black_box(pages);
}

/// The ranges of addresses whose pages are [`RESERVED`]. `flags` holds eight bytes for each page,
/// from address 0 up.
fn reserved(mut flags: impl Read) -> io::Result<Vec<Range<u64>>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let mut address = 0;
    let mut batch = [[0; 8]; 512];
    loop {
        let length = flags.read(batch.as_flattened_mut())?;
        if length == 0 {
            return Ok(ranges);
        }
        // The kernel returns whole entries.
        for entry in &batch[..length / 8] {
            if u64::from_ne_bytes(*entry) & RESERVED != 0 {
                match ranges.last_mut() {
                    Some(last) if last.end == address => last.end += PAGE,
                    _ => ranges.push(address..address + PAGE),
                }
            }
            address += PAGE;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_runs_of_reserved_pages_are_named() {
        let flags = [RESERVED, RESERVED | 1, 1 << 10, 0, RESERVED]
            .map(u64::to_ne_bytes)
            .concat();
        assert_eq!(
            reserved(&flags[..]).unwrap(),
            [0..2 * PAGE, 4 * PAGE..5 * PAGE]
        );
    }
}
