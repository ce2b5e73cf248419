//! Lists the cockpit's files for the executable to hold, and packs its relocations.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=cockpit/web");
    let files = embedded(Path::new("cockpit/web"), "").concat();
    std::fs::write(Path::new(&std::env::var_os("OUT_DIR").unwrap()).join("cockpit.rs"), format!("&[{files}]")).unwrap();
    pack_relocations();
}

/// A Rust tuple for each file under `folder`: its path in a URL, and its bytes.
fn embedded(folder: &Path, url: &str) -> Vec<String> {
    let mut files = Vec::new();
    for entry in folder.read_dir().expect("the cockpit's folder").map(Result::unwrap) {
        let (path, url) = (entry.path(), format!("{url}/{}", entry.file_name().display()));
        match path.is_dir() {
            true => files.extend(embedded(&path, &url)),
            false => files.push(format!("({url:?}, include_bytes!({:?})),", path.canonicalize().unwrap())),
        }
    }
    files.sort();
    files
}

/// A colony starts this executable five times. Unpacked, each start reads a megabyte of relocations.
fn pack_relocations() {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|output| output.stdout);
    let answer = String::from_utf8(answer.unwrap_or_default()).unwrap_or_default();
    let version: Vec<u32> = answer.split([' ', '.', '\n']).filter_map(|number| number.parse().ok()).collect();
    if version.as_slice() >= [2, 36].as_slice() && std::env::var("HOST") == std::env::var("TARGET") {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
