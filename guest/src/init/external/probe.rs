//! Looks for what skep has planted in its folders and its processes, and prints what it can read.
//! It runs just as a colony's commands would.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process;

/// The variable that skep has planted in a process.
const VARIABLE: &[u8] = b"SKEP_PROBE=";
/// A planted file holds one short word.
const MAX_WORD: u64 = 64;

/// `files` are the planted files, by the paths that they have for skep.
pub fn run(files: &[OsString]) -> ! {
    let mut found = Vec::new();
    let mut tops = mount_points();
    for process in processes() {
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        let variables = environment.split(|byte| *byte == 0);
        found.extend(variables.filter_map(|text| Some(text.strip_prefix(VARIABLE)?.to_vec())));
        tops.push(process.join("root"));
    }

    // A container may have any folder above a file mounted, and at any place.
    for file in files {
        let names = Vec::from_iter(Path::new(file).iter().skip(1));
        for first in 0..names.len() {
            let rest = PathBuf::from_iter(&names[first..]);
            found.extend(
                tops.iter()
                    .filter_map(|top| read_word(&top.join(&rest)).ok()),
            );
        }
    }

    found.sort();
    found.dedup();
    let printed = io::stdout().write_all(&found.join(&b'\n'));
    process::exit(printed.and(io::stdout().flush()).is_err().into())
}

fn read_word(file: &Path) -> io::Result<Vec<u8>> {
    let mut word = Vec::new();
    File::open(file)?.take(MAX_WORD).read_to_end(&mut word)?;
    Ok(word)
}

fn processes() -> Vec<PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_number = |name: OsString| name.to_string_lossy().parse::<u32>().is_ok();
    let processes = entries.filter(|entry| is_number(entry.file_name()));
    processes.map(|entry| entry.path()).collect()
}

fn mount_points() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let mut points = vec![PathBuf::from("/")];
    for line in String::from_utf8_lossy(&table).lines() {
        let point = line.split(' ').nth(1);
        points.extend(point.map(|point| PathBuf::from(point.replace("\\040", " "))));
    }
    points
}
