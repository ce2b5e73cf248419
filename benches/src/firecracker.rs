//! Firecracker's snapshots, through its API.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Error;
use crate::rig::Rig;
use crate::running::Running;

/// The flag with which a Firecracker that is to be saved must be started.
pub(crate) const WITH_API: &str = "--api-sock api";
/// How long to wait for the API's socket, which Firecracker makes first of all.
const API_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Saves the guest of the Firecracker that `started` runs, and returns the command for [`restore`].
pub(crate) fn snapshot(rig: &Rig, started: &Command) -> Result<Command, Error> {
    ask(rig, "PATCH /vm", json!({ "state": "Paused" }))?;
    let files = json!({ "snapshot_path": "state", "mem_file_path": "memory" });
    ask(rig, "PUT /snapshot/create", files)?;
    Ok(rig.command(started.get_program(), &format!("--level Error {WITH_API}")))
}

/// Starts Firecracker, and returns once it has loaded the snapshot.
pub(crate) fn restore(rig: &Rig, command: &mut Command) -> Result<Running, Error> {
    fs::remove_file(rig.path("api"))?;
    let vmm = Running::start(command)?;
    let memory = json!({ "backend_type": "File", "backend_path": "memory" });
    let load = json!({ "snapshot_path": "state", "mem_backend": memory, "resume_vm": true });
    ask(rig, "PUT /snapshot/load", load)?;
    Ok(vmm)
}

/// Gives a machine's `config` vsock, and the file `program` as its second disk.
pub(crate) fn add_vsock_and_program(config: &mut Value) {
    config["vsock"] = json!({ "guest_cid": 3, "uds_path": "vsock" });
    let program =
        json!({ "drive_id": "program", "path_on_host": "program", "is_root_device": false });
    config["drives"] = json!([config["drives"][0], program]);
}

/// Sends one request, once the socket is there. It must succeed.
fn ask(rig: &Rig, request: &str, body: Value) -> Result<(), Error> {
    let start = Instant::now();
    let body = body.to_string();
    let mut api = loop {
        match UnixStream::connect(rig.path("api")) {
            Err(_) if start.elapsed() < API_TIME_LIMIT => {
                std::thread::sleep(Duration::from_micros(200))
            }
            connected => break connected?,
        }
    };

    let length = body.len();
    let message = format!("{request} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}");
    api.write_all(message.as_bytes())?;

    let mut reader = BufReader::new(api);
    let answer = String::from_utf8_lossy(reader.fill_buf()?);
    if !answer.starts_with("HTTP/1.1 204") {
        return Err(format!("{request}: {answer}").into());
    }
    Ok(())
}
