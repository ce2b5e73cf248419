//! Keeps `ssh -R` connected to the relay, and puts its failures into words.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use skep_model::{Context, Result, text};
use skep_runner::Command;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use crate::files::{Files, Stored};
use crate::settings::Relay;
use crate::ssh_keys::{OWN_KEY, openssh};
use crate::visitor::SOCKET;

/// The pause after a failure. It doubles with each one that follows, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How many of ssh's last messages are searched for the cause of its end.
const KEPT_LINES: usize = 8;
/// The most characters of a message that are kept. The relay can write some of them.
const MAX_LINE: usize = 300;

const KNOWN_HOSTS: &str = "known-hosts";

/// What ssh logs once the relay listens. It has no other way to say so.
const FORWARDED: &str = "debug1: remote forward success";
/// How the lines of ssh's log start that are no complaint.
const CHATTER: [&str; 5] = [
    "debug",
    "OpenSSH_",
    "Authenticated to",
    "Transferred:",
    "Bytes per second",
];

const OPTIONS: [&str; 13] = [
    "BatchMode=yes",
    "PreferredAuthentications=publickey",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "HostKeyAlias=relay",
    "CheckHostIP=no",
    "UpdateHostKeys=no",
    "ExitOnForwardFailure=yes",
    "ConnectTimeout=15",
    // With these, a link that has gone silent is given up within a minute.
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
];

/// How the connection to the relay stands. The server stores it for `skep remote status`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "link", rename_all = "kebab-case")]
pub(crate) enum Link {
    Up,
    Down { problem: String },
}

impl Stored for Link {
    const FILE: &str = "link.json";
}

/// Connects again and again, and reports each outcome. Dropping the future kills ssh.
pub(crate) async fn keep_up(files: &Files, relay: &Relay, report: impl Fn(Link)) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let problem = match run_ssh(files, relay, &report).await {
            Ok(complaints) => explain(&complaints, relay),
            Err(error) => error.to_string(),
        };
        report(Link::Down { problem });

        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Runs ssh to its end, and returns its last complaints.
async fn run_ssh(files: &Files, relay: &Relay, report: impl Fn(Link)) -> Result<Vec<String>> {
    files.write_text(KNOWN_HOSTS, &format!("relay {}\n", relay.key))?;
    let (reader, writer) = std::io::pipe().cannot("make a pipe")?;
    let ssh = command(files, relay)
        .stdout_file(File::from(OwnedFd::from(writer)))
        .spawn()
        .cannot("connect to the relay")?;

    let reader = pipe::Receiver::from_owned_fd(reader.into()).cannot("read ssh's log")?;
    let mut log = BufReader::new(reader).split(b'\n');
    let mut complaints = VecDeque::new();
    while let Some(line) = log.next_segment().await.cannot("read ssh's log")? {
        let line = text::shortened(&String::from_utf8_lossy(&line), MAX_LINE);
        if line.starts_with(FORWARDED) {
            report(Link::Up);
        }
        if !line.is_empty() && !CHATTER.iter().any(|start| line.starts_with(start)) {
            if complaints.len() == KEPT_LINES {
                complaints.pop_front();
            }
            complaints.push_back(line);
        }
    }

    let ended = ssh.finish().cannot("wait for ssh")?;
    if complaints.is_empty() {
        let said = format!("{} {}", ended.status, ended.stderr);
        complaints.push_back(text::shortened(&said, MAX_LINE));
    }
    Ok(complaints.into())
}

/// It reads no config, so it forwards nothing else. Its paths are relative, since ssh would expand
/// a `%` in them and split them at a space or a colon.
fn command(files: &Files, relay: &Relay) -> Command {
    openssh("ssh")
        .current_dir(&files.folder)
        .timeout(Duration::MAX)
        .args(["-F", "/dev/null", "-N", "-v", "-E", "/dev/stdout"])
        .args(OPTIONS.iter().flat_map(|option| ["-o", option]))
        .args(["-o", &format!("UserKnownHostsFile={KNOWN_HOSTS}")])
        .args(["-i", OWN_KEY, "-p", &relay.ssh_port.to_string()])
        .args(["-R", &format!("127.0.0.1:{}:./{SOCKET}", relay.tunnel_port)])
        .args(["-l", &relay.destination.user, "--", &relay.destination.host])
}

/// Why ssh ended, and what to do about it.
fn explain(complaints: &[String], relay: &Relay) -> String {
    let said = |words: &str| complaints.iter().any(|line| line.contains(words));
    let Relay {
        destination,
        ssh_port,
        tunnel_port,
        key,
    } = relay;

    if said("Host key verification failed") {
        format!(
            "{} does not have the pinned key {}; if you changed its key, give the new one to \
             `skep remote enable --relay-key`",
            destination.host,
            key.fingerprint()
        )
    } else if said("Permission denied (") {
        format!(
            "{destination} does not accept this install's key; add the line that \
             `skep remote enable` prints to its authorized_keys"
        )
    } else if said("remote port forwarding failed") {
        format!(
            "the relay will not listen on port {tunnel_port}; check that the line in \
             authorized_keys names that port, and that no other install has it (--tunnel-port)"
        )
    } else {
        format!(
            "no connection to {destination} ({}); check that its sshd runs on port {ssh_port}",
            complaints.last().map_or("", String::as_str)
        )
    }
}
