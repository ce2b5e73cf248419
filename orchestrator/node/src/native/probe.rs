//! Finds out whether a platform keeps its commands away from skep's folders and processes.
//!
//! It plants a random word in each, and one where any command may read it. The guest's program then
//! looks for them all, started just as a colony's would be.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use skep_model::gateway::GatewayPolicy;
use skep_model::network::NetworkPolicy;
use skep_model::settings::Settings;
use skep_model::text::random_word;
use skep_model::{Context, Error, Fault, Folders, Result, Sandbox, SandboxOptions};
use skep_runner::{Runner, find_program};
use skep_store::{Colony, create_private};
use tempfile::NamedTempFile;

use super::meeting::{Meeting, VARIABLES};
use crate::LocalSpec;

/// Time for the platform to start a container.
const TIMEOUT: Duration = Duration::from_secs(300);

/// What the platform's commands can read.
pub struct Exposure {
    /// The first of skep's folders that is open to them.
    pub folder: Option<String>,
    /// Whether they can read the variables of a process of skep's user.
    pub processes: bool,
}

impl Exposure {
    /// What they can read, in words. `None` if that is nothing.
    pub fn describe(&self) -> Option<String> {
        match (&self.folder, self.processes) {
            (Some(folder), true) => Some(format!("{folder} and skep's processes")),
            (Some(folder), false) => Some(folder.clone()),
            (None, true) => Some("skep's processes".to_owned()),
            (None, false) => None,
        }
    }

    /// Fails if there is any. `wanted` is what is then refused.
    pub fn refuse(&self, wanted: &str) -> Result<()> {
        let Some(exposed) = self.describe() else {
            return Ok(());
        };
        let cause = format_args!(
            "the sandbox `external` refuses {wanted}, as its command can read {exposed}; have \
             `sandbox.command` run it as another user or in a container, and give skep's folders mode 700"
        );
        Err(Error::new(Fault::Policy, cause))
    }
}

/// What a colony with these policies gets that an exposed one may not. `None` if nothing.
fn needs_containment(egress: &NetworkPolicy, gateway: &GatewayPolicy) -> Option<&'static str> {
    let mut offers = gateway.given_offers();
    if !egress.secrets.is_empty() {
        Some("secrets")
    } else if offers.any(|offer| !offer.secret_names().is_empty()) {
        Some("providers' keys")
    } else {
        None
    }
}

/// Refuses now what the keeper, or publishing after all the work, would refuse later.
pub fn check_ahead(settings: &Settings, publish: bool, folders: &Folders) -> Result<()> {
    if settings.sandbox != Sandbox::External {
        return Ok(());
    }
    let wanted = needs_containment(&settings.egress, &settings.gateway);
    match wanted.or(publish.then_some("publishing")) {
        Some(wanted) => run(&settings.sandbox_options, folders)?.refuse(wanted),
        None => Ok(()),
    }
}

/// Probes before a run. An exposed colony gets no secret, and is marked so that it is never published.
pub(crate) fn admit(spec: &LocalSpec) -> Result<()> {
    let exposure = run(&spec.sandbox_options, &spec.folders)?;
    if let Some(wanted) = needs_containment(&spec.egress, &spec.gateway) {
        exposure.refuse(wanted)?;
    }
    if let Some(exposed) = exposure.describe() {
        // A child runs its parent's code, as for a check.
        for id in spec.parent.iter().chain([&spec.id]) {
            let file = Colony::at(&spec.folders, id).exposure_file();
            fs::write(file, &exposed).cannot("mark the colony")?;
        }
    }
    Ok(())
}

/// Fails if the probe does not run, or cannot even read what is open to it.
pub fn run(options: &SandboxOptions, folders: &Folders) -> Result<Exposure> {
    let meeting = Meeting::for_any_user(options)?;
    let control = Planted::in_folder(meeting.folder())?;
    let in_folders = [
        Planted::in_folder(&folders.config)?,
        Planted::in_folder(&folders.state)?,
    ];
    let decoy = Decoy::start()?;

    let mut words = Vec::from_iter(options.command.iter().map(OsString::from));
    words.extend([meeting.program().into(), "--probe".into()]);
    for planted in in_folders.iter().chain([&control]) {
        words.push(planted.file.path().into());
    }
    let found = output_of(&words)?;

    if !found.contains(&control.word) {
        return Err(Error::failed(
            "`sandbox.command` has not run the probe; it must run the program that follows it, and pass on what that prints",
        ));
    }
    let open = in_folders
        .iter()
        .find(|planted| found.contains(&planted.word));
    Ok(Exposure {
        folder: open.and_then(|planted| Some(planted.file.path().parent()?.display().to_string())),
        processes: found.contains(&decoy.word),
    })
}

fn output_of(words: &[OsString]) -> Result<String> {
    let command = Runner::new()
        .allow(&words[0])
        .command(&words[0])
        .args(&words[1..])
        .current_dir("/")
        .inherit(VARIABLES)
        .timeout(TIMEOUT);
    let output = command.run().map_err(|cause| {
        Error::failed(format_args!(
            "cannot run a program on the platform: {cause}; check `sandbox.command`, and that the \
             platform has `sandbox.folder` at the same path"
        ))
    })?;
    Ok(output.text())
}

/// A file that whoever can enter its folder can read. It is removed on drop.
struct Planted {
    file: NamedTempFile,
    word: String,
}

impl Planted {
    fn in_folder(folder: &Path) -> Result<Self> {
        create_private(folder)?;
        let word = random_word()?;
        let plant = || -> std::io::Result<NamedTempFile> {
            let real_folder = folder.canonicalize()?;
            let mut file = NamedTempFile::with_prefix_in(".probe-", real_folder)?;
            file.write_all(word.as_bytes())?;
            fs::set_permissions(file.path(), Permissions::from_mode(0o644))?;
            Ok(file)
        };
        let file = plant().cannot(format_args!("write in {}", folder.display()))?;
        Ok(Self { file, word })
    }
}

/// A process with a word among its variables. Unlike a keeper it does not guard its memory, so it
/// stands for the git and the shell of skep's user.
struct Decoy {
    process: Child,
    word: String,
}

impl Decoy {
    fn start() -> Result<Self> {
        let word = random_word()?;
        let cat = find_program("cat").ok_or("it is not on PATH");
        let process = Command::new(cat.cannot("run cat")?)
            .env_clear()
            .env("SKEP_PROBE", &word)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .cannot("run cat")?;
        Ok(Self { process, word })
    }
}

impl Drop for Decoy {
    fn drop(&mut self) {
        // This closes its input, upon which it ends.
        let _ = self.process.wait();
    }
}
