//! The folder of messages that the webhook has not taken yet, and the courier: a process that tries
//! them again, and ends once none is left.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use skep_config::Config;
use skep_model::{Context, Error, Folders, Result, text};
use skep_node::process::{self, Role};
use skep_secrets::replace_file;
use skep_store::{check_write_switch, create_private, now};

use super::signature;

/// How long one try may take.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The seconds between one try and the next, which outlast a night. After the last, a message is
/// dropped.
const PAUSES: [i64; 8] = [2, 10, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600];
/// How often the courier looks for messages that are due.
const TICK: Duration = Duration::from_secs(1);

/// A message that waits. Its URL may be a secret, and is read from the config for each try.
#[derive(Serialize, Deserialize)]
struct Waiting {
    /// The same in each try, so that a receiver can tell a repeat.
    id: String,
    repository_names: Vec<String>,
    body: String,
    tries: usize,
    /// When to try next, in seconds since the Unix epoch.
    due: i64,
}

enum Failure {
    /// Another try may succeed.
    Passing(String),
    Lasting(String),
}

/// Which messages a round tries.
#[derive(Clone, Copy, PartialEq)]
enum Which {
    Due,
    All,
}

fn folder(folders: &Folders) -> PathBuf {
    folders.state.join("webhooks")
}

/// Adds a message, and tries it at once after any that wait before it. Fails with what went wrong.
pub(super) fn post(folders: &Folders, repository_names: Vec<String>, body: String) -> Result<()> {
    create_private(&folder(folders))?;
    let message = Waiting {
        id: format!("msg_{}", text::random_word()?),
        repository_names,
        body,
        tries: 0,
        due: 0,
    };
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    let nanos = since_epoch.unwrap_or_default().as_nanos();
    let name = format!("{nanos:020}-{}.json", message.id);
    save(&folder(folders).join(name), &message)?;

    let turn = take_turn(folders)?;
    let failure = try_messages(folders, Which::All)?;
    drop(turn);
    start_courier(folders)?;
    match failure {
        None => Ok(()),
        Some(Failure::Passing(cause)) => {
            Err(Error::failed(format_args!("{cause}; skep tries again")))
        }
        Some(Failure::Lasting(cause)) => Err(Error::failed(cause)),
    }
}

/// Starts a courier if any message waits. A second one ends at once.
pub(super) fn start_courier(folders: &Folders) -> Result<()> {
    if waiting(folders).is_empty() {
        return Ok(());
    }
    let courier = process::command(Role::Courier)
        .arg(text::json(folders))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .cannot("start the webhook's courier")?;
    process::reap_later(courier);
    Ok(())
}

/// The courier's `main`.
pub(crate) fn run_courier() -> Result<()> {
    // Leave the terminal's session, so that the courier outlives it.
    let _ = rustix::process::setsid();
    let argument = std::env::args().nth(2).unwrap_or_default();
    let folders: Folders = serde_json::from_str(&argument).cannot("read the courier's folders")?;
    let only_one = File::create(folder(&folders).join("courier")).cannot("lock the outbox")?;
    if only_one.try_lock().is_err() {
        return Ok(());
    }
    loop {
        thread::sleep(TICK);
        let _turn = take_turn(&folders)?;
        if check_write_switch(&folders).is_ok() {
            try_messages(&folders, Which::Due)?;
        }
        if waiting(&folders).is_empty() {
            // Within the turn, so that whoever fails next finds no courier and starts one.
            drop(only_one);
            return Ok(());
        }
    }
}

/// Keeps other processes from sending, until the file is dropped.
fn take_turn(folders: &Folders) -> Result<File> {
    let turn = File::open(folder(folders)).cannot("lock the outbox")?;
    turn.lock().cannot("lock the outbox")?;
    Ok(turn)
}

/// The files of the messages that wait, the oldest first.
fn waiting(folders: &Folders) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder(folders))
        .into_iter()
        .flatten()
        .flatten();
    let mut files: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "json"))
        .collect();
    files.sort();
    files
}

/// Sends the messages in order, and returns the last failure. One that has to wait holds up the
/// later ones for the same URL.
fn try_messages(folders: &Folders, which: Which) -> Result<Option<Failure>> {
    let mut held_up = HashSet::new();
    let mut last_failure = None;
    for file in waiting(folders) {
        let Ok(mut message) = read(&file) else {
            let _ = fs::remove_file(&file);
            continue;
        };
        let config = Config::for_names(folders, message.repository_names.clone())?;
        let Some(url) = config.webhook.url else {
            let _ = fs::remove_file(&file);
            continue;
        };
        let is_due = message.due <= now();
        if held_up.contains(&url) || (which == Which::Due && !is_due) {
            held_up.insert(url);
            continue;
        }

        let failure = send(folders, &url, &message)?.err();
        match (&failure, PAUSES.get(message.tries)) {
            (Some(Failure::Passing(_)), Some(pause)) => {
                // A try out of turn does not use one up.
                if is_due {
                    message.tries += 1;
                    message.due = now() + pause;
                    save(&file, &message)?;
                }
                held_up.insert(url);
            }
            _ => fs::remove_file(&file).cannot("empty the outbox")?,
        }
        last_failure = failure.or(last_failure);
    }
    Ok(last_failure)
}

fn read(file: &Path) -> io::Result<Waiting> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

fn save(file: &Path, message: &Waiting) -> Result<()> {
    replace_file(file, text::json(message).as_bytes()).cannot("write to the outbox")
}

/// Makes one try.
fn send(folders: &Folders, url: &str, message: &Waiting) -> Result<Result<(), Failure>> {
    let time = now().to_string();
    let signature = signature::sign(folders, &message.id, &time, &message.body)?;
    let client = skep_http::Client::new(None).cannot("make an HTTP client")?;
    let url = url.to_owned();
    let id = message.id.clone();
    let body = message.body.clone();

    // The post has its own thread, so that the wait for it can be given up.
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let headers = [
            ("content-type", "application/json"),
            ("webhook-id", &*id),
            ("webhook-timestamp", &*time),
            ("webhook-signature", &*signature),
        ];
        let response = client.send("POST", &url, &headers, body.as_bytes());
        // The client's own error is left out, so that no message can repeat the URL.
        sender.send(response.ok().map(|response| response.status))
    });
    Ok(match receiver.recv_timeout(TIMEOUT) {
        Ok(Some(200..300)) => Ok(()),
        Ok(Some(status @ 300..400)) => Err(Failure::Lasting(format!(
            "it answered {status}, and skep follows no redirect"
        ))),
        Ok(Some(status @ (408 | 429 | 500..))) => {
            Err(Failure::Passing(format!("it answered {status}")))
        }
        Ok(Some(status)) => Err(Failure::Lasting(format!("it answered {status}"))),
        Ok(None) => Err(Failure::Passing("it cannot be reached".to_owned())),
        Err(_) => Err(Failure::Passing("it did not answer".to_owned())),
    })
}
