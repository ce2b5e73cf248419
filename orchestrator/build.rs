//! Packs the executable's relocations, where the C library can read them so.
//!
//! A colony starts this executable five times. Unpacked, each start reads a megabyte of them.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|output| output.stdout);
    let answer = String::from_utf8(answer.unwrap_or_default()).unwrap_or_default();
    let version: Vec<u32> = answer.split([' ', '.', '\n']).filter_map(|number| number.parse().ok()).collect();
    if version.as_slice() >= [2, 36].as_slice() && std::env::var("HOST") == std::env::var("TARGET") {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
