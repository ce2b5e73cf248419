//! The tools that work inside a colony: its commands and its files.

use std::io::{self, Read};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use skep_model::{Context, Error, Result};

use crate::api::{self, MAX_REPLY, of_colony, of_file};
use crate::colonies::Which;
use crate::tools::Call;
use crate::untrusted::{self, MAX_TEXT};

/// How much of a reply is read between two looks at whether the call is cancelled.
const CHUNK: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Exec {
    /// The colony's id.
    colony: String,
    /// A script for `sh -c`. Give this or `command`.
    script: Option<String>,
    /// A program and its exact arguments, with no shell.
    command: Option<Vec<String>>,
    /// All of its standard input.
    stdin: Option<String>,
    /// It is killed after this long. By default 600, and at most 3600.
    timeout_seconds: Option<u32>,
}

#[derive(Deserialize)]
struct Executed {
    exit_code: Option<u8>,
    truncated: bool,
    reason: Option<String>,
    stdout: String,
    stderr: String,
}

pub(crate) fn exec(call: &Call, exec: Exec) -> Result<String> {
    let body = json!({
        "script": exec.script,
        "command": exec.command,
        "stdin": exec.stdin,
        "timeout_seconds": exec.timeout_seconds,
    });
    let path = of_colony(&exec.colony, "/exec")?;
    let response = call.api.send("POST", &path, body.to_string().as_bytes())?;
    let executed: Executed = api::parse(&read_while_wanted(call, response.reader())?)?;

    let mut words = match executed.exit_code {
        Some(code) => format!("Exit code {code}."),
        None => "No exit code.".to_owned(),
    };
    if let Some(reason) = executed.reason {
        words += &format!(" skep says: {reason}.");
    }
    if executed.truncated {
        words += " The end of its output was discarded.";
    }
    let mut output = executed.stdout;
    if !executed.stderr.is_empty() {
        output += &format!("\n[stderr]\n{}", executed.stderr);
    }
    untrusted::after(&words, &output)
}

/// The server sends a space now and then while the command runs, and kills it if this hangs up.
fn read_while_wanted(call: &Call, reply: impl Read) -> Result<Vec<u8>> {
    let mut reply = reply.take(MAX_REPLY);
    let mut whole = Vec::new();
    let mut chunk = vec![0; CHUNK];
    loop {
        call.check_wanted()?;
        match reply.read(&mut chunk).cannot("read the server's reply")? {
            0 => return Ok(whole),
            length => whole.extend(&chunk[..length]),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadFile {
    /// The colony's id.
    colony: String,
    /// From /workspace, or a whole path in that or in /harness/out.
    path: String,
    /// The byte to start at. One call gives 32 KiB.
    #[serde(default)]
    offset: u64,
}

pub(crate) fn read_file(call: &Call, wanted: ReadFile) -> Result<String> {
    const READING: &str = "read the file";
    let response = call
        .api
        .send("GET", &of_file(&wanted.colony, &wanted.path)?, &[])?;
    if response.header("content-type") == Some("application/x-tar") {
        return Err(Error::usage("that is a folder; name a file in it"));
    }
    let size = response.header("content-length").unwrap_or("?").to_owned();

    let mut file = response.reader();
    let start =
        io::copy(&mut file.by_ref().take(wanted.offset), &mut io::sink()).cannot(READING)?;
    let mut bytes = Vec::new();
    file.take(MAX_TEXT as u64)
        .read_to_end(&mut bytes)
        .cannot(READING)?;
    let text = match str::from_utf8(&bytes) {
        Ok(text) => text,
        // The piece ends inside a character, with which the next one begins.
        Err(cut) if cut.error_len().is_none() && bytes.len() == MAX_TEXT => {
            str::from_utf8(&bytes[..cut.valid_up_to()]).expect("it is valid up to there")
        }
        Err(_) => {
            return Err(Error::usage(
                "that is not UTF-8 text, or `offset` is inside a character; use exec to look at it",
            ));
        }
    };
    let end = start + text.len() as u64;
    untrusted::after(&format!("Bytes {start} to {end} of {size}."), text)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteFile {
    /// The colony's id.
    colony: String,
    /// From /workspace, or a whole path in that or in /harness/out. Missing folders are made.
    path: String,
    content: String,
    #[serde(default)]
    executable: bool,
}

pub(crate) fn write_file(call: &Call, file: WriteFile) -> Result<String> {
    let path = format!(
        "{}&executable={}",
        of_file(&file.colony, &file.path)?,
        file.executable
    );
    call.api.send("PUT", &path, file.content.as_bytes())?;
    Ok(format!("Wrote {} bytes.", file.content.len()))
}

pub(crate) fn diff(call: &Call, Which { colony }: Which) -> Result<String> {
    #[derive(Deserialize)]
    struct Diff {
        changes: Vec<String>,
        patch: String,
        too_large: Vec<String>,
    }
    let diff: Diff = call.api.get(&of_colony(&colony, "/diff")?)?;
    let mut text = diff.patch;
    for path in diff.too_large {
        text += &format!("\n[too large to show: {path}]");
    }
    let count = skep_model::text::counted(diff.changes.len(), "file", "files");
    untrusted::after(&format!("{count} changed."), &text)
}
