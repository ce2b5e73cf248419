//! Lets the container engine and the platform's command work as they do for the user, though this
//! process is about to give up the user's environment, and its user namespace.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use skep_model::{Context, Error, Result, Sandbox, SandboxOptions};
use skep_node::native::launcher_variables;
use tempfile::TempDir;

/// Podman listens within a second, unless it is the first to make its user namespace.
const PATIENCE: Duration = Duration::from_secs(60);

/// Changes `options` so. The result must be kept for as long as colonies start.
pub(super) fn carry_over(
    sandbox: Sandbox,
    options: &mut SandboxOptions,
) -> Result<Option<PodmanService>> {
    let mut service = None;
    if sandbox == Sandbox::Oci && is_podman(&options.engine[0])? {
        let started = PodmanService::start(&options.engine)?;
        options.engine = vec![
            options.engine[0].clone(),
            format!("--url={}", started.url()),
        ];
        service = Some(started);
    }
    options.engine = with_variables(&options.engine);
    options.command = with_variables(&options.command);
    Ok(service)
}

fn with_variables(command: &[String]) -> Vec<String> {
    let mut words = vec!["env".to_owned()];
    for (name, value) in launcher_variables() {
        words.push(format!("{}={}", name.display(), value.display()));
    }
    words.extend_from_slice(command);
    words
}

/// Some hosts have Podman under the name `docker`.
fn is_podman(program: &str) -> Result<bool> {
    let version = Command::new(program).arg("--version").output();
    let version = version.cannot(format_args!("run {program}"))?;
    Ok(version.stdout.starts_with(b"podman"))
}

/// Podman cannot enter its own user namespace from another one. So it serves from outside, as
/// Docker's daemon does anyway.
pub(super) struct PodmanService {
    process: Child,
    folder: TempDir,
}

impl PodmanService {
    fn start(engine: &[String]) -> Result<Self> {
        let folder = tempfile::tempdir().cannot("make a temporary folder")?;
        let socket = folder.path().join("socket");
        // If this process is killed, the service ends once it has been idle for that many seconds.
        let process = Command::new(&engine[0])
            .args(&engine[1..])
            .args(["system", "service", "--time=600"])
            .arg(format!("unix://{}", socket.display()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .cannot("start Podman's service")?;
        let mut service = Self { process, folder };

        let deadline = Instant::now() + PATIENCE;
        while !socket.exists() {
            if Instant::now() > deadline || !matches!(service.process.try_wait(), Ok(None)) {
                return Err(Error::failed(
                    "`podman system service` has not started; `skep doctor --sandbox oci` may say why",
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(service)
    }

    fn url(&self) -> String {
        format!("unix://{}/socket", self.folder.path().display())
    }
}

impl Drop for PodmanService {
    fn drop(&mut self) {
        // Podman passes this signal on to the copy of itself that serves.
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}
