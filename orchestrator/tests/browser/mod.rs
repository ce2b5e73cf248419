//! Runs a script of `cockpit/test` in real Chromium.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::user::User;

/// Runs `script` with these `settings`, and answers each of its requests with what `host` returns.
pub fn drive(user: &User, script: &str, mut settings: Value, mut host: impl FnMut(&str) -> String) {
    let modules =
        PathBuf::from(std::env::var_os("SKEP_CACHE").unwrap()).join("test-tools/node_modules");
    assert!(
        modules.join("axe-core").exists(),
        "run scripts/install-test-tools"
    );
    settings["screenshots"] = json!(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cockpit"));
    let mut node = user
        .command("node")
        .arg(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("cockpit/test")
                .join(script),
        )
        .arg(settings.to_string())
        .env("NODE_PATH", modules)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("node is on PATH");
    let mut replies = node.stdin.take().unwrap();
    for request in BufReader::new(node.stdout.take().unwrap()).lines() {
        let request: String = serde_json::from_str(&request.unwrap()).unwrap();
        writeln!(replies, "{}", json!(host(&request))).unwrap();
    }
    assert!(
        node.wait().unwrap().success(),
        "a step failed; its output is above"
    );
}
