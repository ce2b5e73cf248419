//! A colony as one tar archive that can be handed to others: its record, logs, patch and reports, all redacted.

use std::io::{Read, Write};

use serde_json::json;
use skep_redact::Redactor;

use crate::beneath::Beneath;
use crate::colony::{Record, Spec};
use crate::error::{Context, Result};
use crate::publish;

const VERSION: u32 = 1;
/// Each file is redacted in memory. Of a longer log, the archive has the start.
const MAX_FILE: u64 = 64 << 20;
const MAX_DEPTH: usize = 8;

/// Returns the names that were left out. The agent's own folder, with its sessions, is never read.
pub(crate) fn write(spec: &Spec, record: &Record, to: impl Write) -> Result<Vec<String>> {
    let (colony, mut archive, mut left_out) = (spec.colony(), tar::Builder::new(to), Vec::new());
    let redact = |text: &str| Redactor::new().redact_str(text);
    let mut add = |name: &str, text: &str| {
        let (mut header, text) = (tar::Header::new_gnu(), redact(text));
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(record.ended.unwrap_or(record.created) as u64);
        archive
            .append_data(&mut header, format!("{}/{}", record.id, redact(name)), text.as_bytes())
            .cannot("write the archive")
    };

    let mut names: Vec<_> = ["events.jsonl", "gateway.jsonl", "output.log", "console.log"].map(str::to_owned).into();
    names.retain(|name| colony.folder.join(name).exists());
    let folder = Beneath::open(&colony.folder).cannot("open the colony's folder")?;
    list(&folder, "out", &mut names);
    for name in names {
        match read(&folder, &name).filter(|_| !is_withheld(&name)) {
            Some(text) => add(&name, &text)?,
            None => left_out.push(name),
        }
    }
    if spec.checkout.is_some() {
        let mut patch = Vec::new();
        publish::candidate(spec, &mut drop)?.write_patch(&mut patch)?;
        add("work.patch", &screen(&String::from_utf8_lossy(&patch), &mut left_out))?;
    }
    add("colony.json", &json!({ "version": VERSION, "record": record, "left_out": left_out }).to_string())?;
    archive.into_inner().and_then(|mut to| to.flush()).cannot("write the archive")?;
    Ok(left_out)
}

/// Whether any part of `path` is named like a token, a key or a session.
fn is_withheld(path: &str) -> bool {
    path.to_lowercase().split('/').map(|name| name.trim_matches('"')).any(|name| {
        ["token", "authkey", "session"].iter().any(|word| name.contains(word))
            || [".key", ".pem"].iter().any(|end| name.ends_with(end))
            || name.starts_with("secrets")
    })
}

/// Adds all that is below `folder` to `names`. Returns whether it is a folder.
fn list(top: &Beneath, folder: &str, names: &mut Vec<String>) -> bool {
    let Some(inside) = top.names(folder) else { return false };
    for name in inside.into_iter().map(|name| format!("{folder}/{name}")) {
        if name.matches('/').count() >= MAX_DEPTH || !list(top, &name, names) {
            names.push(name);
        }
    }
    true
}

/// A file that is no text cannot be redacted.
fn read(top: &Beneath, name: &str) -> Option<String> {
    let mut bytes = Vec::new();
    top.file(name)?.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    if bytes.len() as u64 == MAX_FILE {
        bytes.truncate(memchr::memrchr(b'\n', &bytes)?);
    }
    (!bytes.contains(&0) || !name.starts_with("out/")).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// `patch` without its binary and withheld files. No line of a file's content can start as a file's header does.
fn screen(patch: &str, left_out: &mut Vec<String>) -> String {
    let mut kept = String::new();
    for file in format!("\n{patch}").split("\ndiff --git ").skip(1) {
        let header = file.lines().next().unwrap_or_default();
        if is_withheld(&header.replace(" b/", "/").replace(" \"b/", "/")) || file.contains("\nGIT binary patch\n") {
            left_out.push(header.split_once(" b/").map_or(header, |(_, path)| path).to_owned());
        } else {
            kept += &format!("diff --git {}\n", file.strip_suffix('\n').unwrap_or(file));
        }
    }
    kept
}
