//! Builds the static program that runs inside a colony, and packs it as an initramfs.
//!
//! The program is `skep-agentd`, which depends on this crate. So this script runs a second time, inside the build that
//! it starts, and there it packs nothing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const NESTED: &str = "SKEP_BUILDING_GUEST_PROGRAM";
const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let archive = if env::var_os(NESTED).is_some() {
        println!("cargo::rerun-if-changed=build.rs");
        Vec::new()
    } else {
        pack(&build_program(&out))
    };
    fs::write(out.join("initramfs.cpio"), archive).expect("cannot write the initramfs");
}

fn build_program(out: &Path) -> Vec<u8> {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR"));
    let workspace = package.parent().expect("the crate is inside its workspace");
    for input in ["guest/src", "guest/Cargo.toml", "agentd/src", "agentd/Cargo.toml", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    // The outer build has an OUT_DIR for each profile and feature set. One folder beside them serves them all.
    let outer = out.ancestors().take(6).find(|folder| folder.join(".rustc_info.json").exists());
    let target_dir = outer.unwrap_or(out).join("guest-program");

    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["build", "--locked", "--package", "skep-agentd", "--profile", "guest", "--target", TARGET]);
    cargo.current_dir(workspace).stdin(Stdio::null()).stdout(std::io::stderr());
    // Wrappers (clippy, coverage) and flags of the outer build must not reach the guest's program.
    for (name, _) in env::vars_os() {
        let outer_only = ["CARGO_BUILD_", "CARGO_CFG_", "CARGO_FEATURE_", "CARGO_PROFILE_", "CLIPPY_"];
        if outer_only.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.env(NESTED, "1").env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "").env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_TARGET_DIR", &target_dir).env("CARGO_BUILD_BUILD_DIR", &target_dir);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static");
    let status = cargo.status().expect("cannot start cargo");
    assert!(status.success(), "the guest's program did not build; it needs the static C library (Debian: libc6-dev)");
    fs::read(target_dir.join(TARGET).join("guest/skep-agentd")).expect("cannot read the guest's program")
}

/// Writes the "newc" cpio format, with no time or owner, so that equal programs give equal archives.
fn pack(program: &[u8]) -> Vec<u8> {
    let entries: [(&str, usize, [usize; 2], &[u8]); 4] = [
        ("dev", 0o040_755, [0, 0], b""),
        ("dev/console", 0o020_600, [5, 1], b""),
        ("init", 0o100_755, [0, 0], program),
        ("TRAILER!!!", 0, [0, 0], b""),
    ];
    let mut archive = Vec::new();
    for (index, (name, mode, [major, minor], data)) in entries.into_iter().enumerate() {
        archive.extend(b"070701");
        for field in [index + 1, mode, 0, 0, 1, 0, data.len(), 0, 0, major, minor, name.len() + 1, 0] {
            archive.extend(format!("{field:08x}").bytes());
        }
        archive.extend(name.bytes().chain([0]));
        archive.resize(archive.len().next_multiple_of(4), 0);
        archive.extend(data);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
    archive
}
