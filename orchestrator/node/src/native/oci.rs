//! The sandbox `oci`: a native guest whose init is the first process of a rootless container. Podman
//! and Docker take the same arguments.

use std::ffi::OsString;
use std::time::Duration;

use skep_model::{Context, Error, Result};
use skep_runner::Runner;
use skep_vmm::Launcher;

use super::meeting::{Meeting, PROGRAM, SOCKET, VARIABLES, launcher_variables};
use crate::LocalSpec;

/// An engine answers in under a second, unless it is busy with another container's storage.
const TIMEOUT: Duration = Duration::from_secs(300);
/// Where the container has the [`Meeting`]. Init leaves that mount behind.
const MOUNT: &str = "/run/skep";

/// The first five are for init, to mount and to make namespaces. A command keeps only the others, as
/// in a VM. All count only in the engine's user namespace.
const CAPABILITIES: [&str; 13] = [
    "SYS_ADMIN",
    "NET_ADMIN",
    "SYS_CHROOT",
    "SYS_PTRACE",
    "SETPCAP",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETGID",
    "SETUID",
];

const FLAGS: [&str; 13] = [
    "--rm",
    // Init reads its token there.
    "--interactive",
    "--pull=never",
    "--read-only",
    "--network=none",
    "--user=0:0",
    "--workdir=/",
    "--init=false",
    "--no-healthcheck",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    // SELinux would let init neither mount nor reach the keeper's socket.
    "--security-opt=label=disable",
    "--device=/dev/fuse",
];

pub(super) fn check_user() -> Result<()> {
    if rustix::process::geteuid().is_root() {
        return Err(Error::failed(
            "the sandbox `oci` needs a rootless engine; run skep as another user than root",
        ));
    }
    Ok(())
}

/// The variables that `image` sets. Fails if the engine does not have it.
///
/// They are not taken from the container, to which an engine adds its user's proxies and their
/// passwords.
pub(crate) fn image_variables(engine: &[String], image: &str) -> Result<Vec<(String, String)>> {
    let (program, arguments) = engine
        .split_first()
        .ok_or_else(|| Error::usage("`sandbox.engine` names no program"))?;
    let inspect = Runner::new()
        .allow(program)
        .command(program)
        .args(arguments)
        .args([
            "image",
            "inspect",
            "--format",
            "{{json .Config.Env}}",
            image,
        ])
        .inherit(VARIABLES)
        .timeout(TIMEOUT);
    let output = inspect
        .output()
        .cannot("run the engine of `sandbox.engine`")?;
    if !output.status.success() {
        return Err(Error::failed(format_args!(
            "cannot find the image {image}: {}; skep pulls none, so the engine must be in reach and have it",
            output.stderr.trim()
        )));
    }

    let assignments: Option<Vec<String>> =
        serde_json::from_slice(&output.stdout).cannot("read the image's variables")?;
    let mut variables = Vec::new();
    for assignment in assignments.unwrap_or_default() {
        if let Some((name, value)) = assignment.split_once('=') {
            variables.push((name.to_owned(), value.to_owned()));
        }
    }
    Ok(variables)
}

pub(super) fn launcher(spec: &LocalSpec, meeting: &Meeting, scratch_bytes: u64) -> Launcher {
    let options = &spec.sandbox_options;
    let mut words = options.engine.clone();
    words.push("run".to_owned());
    words.extend(FLAGS.map(String::from));
    words.extend(CAPABILITIES.map(|name| format!("--cap-add={name}")));
    words.extend([
        format!("--label=skep.colony={}", spec.id),
        format!("--volume={}:{MOUNT}:ro", meeting.folder().display()),
        format!("--entrypoint={MOUNT}/{PROGRAM}"),
    ]);
    words.extend(options.image.clone());
    words.extend([
        "--container".to_owned(),
        format!("{MOUNT}/{SOCKET}"),
        scratch_bytes.to_string(),
    ]);
    Launcher {
        command: words.into_iter().map(OsString::from).collect(),
        environment: launcher_variables(),
        socket: meeting.socket(),
        same_user: true,
    }
}
