//! Packs the executable's relocations. A colony starts it several times, and each start would
//! otherwise read megabytes of them.

use std::env;
use std::process::Command;

/// The first that can load such an executable.
const OLDEST_GLIBC: [u32; 2] = [2, 36];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_for_this_host = env::var("TARGET") == env::var("HOST");
    if is_for_this_host && glibc_version()[..] >= OLDEST_GLIBC[..] {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// Empty on a host with another C library.
fn glibc_version() -> Vec<u32> {
    let Ok(output) = Command::new("getconf").arg("GNU_LIBC_VERSION").output() else {
        return Vec::new();
    };
    // It prints, for one, `glibc 2.36`.
    let text = String::from_utf8_lossy(&output.stdout);
    let words = text.trim().split([' ', '.']);
    words.filter_map(|word| word.parse().ok()).collect()
}
