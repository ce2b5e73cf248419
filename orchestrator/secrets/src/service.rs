//! The desktop's Secret Service, through libsecret's `secret-tool`, which spares skep a D-Bus stack.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skep_runner::{Output, Runner};
use zeroize::Zeroizing;

use crate::{Error, Secret, read_value};

/// A service that is running answers in milliseconds; one that the bus must start, within this.
const PROBE_TIME: Duration = Duration::from_secs(5);
/// Time for a person to unlock a keyring.
const PROMPT_TIME: Duration = Duration::from_secs(120);
const LABEL: &str = "skep secret ";

/// The items of one config folder, so that `SKEP_HOME` moves these too.
pub(crate) struct Service {
    folder: PathBuf,
}

impl Service {
    /// `None` unless a Secret Service answers. A search unlocks nothing, so it never prompts.
    pub(crate) fn probe(folder: &Path) -> Option<Self> {
        let has_bus = env::var_os("DBUS_SESSION_BUS_ADDRESS").is_some()
            || env::var_os("XDG_RUNTIME_DIR").is_some_and(|runtime| Path::new(&runtime).join("bus").exists());
        let service = has_bus.then(|| Self { folder: folder.to_owned() })?;
        service.call(&["search"], Some("-"), None, PROBE_TIME).ok()?.status.success().then_some(service)
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<Secret>, Error> {
        let output = self.call(&["lookup"], Some(name), None, PROMPT_TIME)?;
        if output.status.success() {
            return read_value(&Zeroizing::new(output.stdout)[..]).map(Some);
        }
        // A keyring that stays locked gives the same answer as one without the item.
        if self.names()?.iter().any(|known| known == name) {
            return Err(Error::Failed(format!("the Secret Service holds {name} but is locked; unlock it")));
        }
        Ok(None)
    }

    pub(crate) fn set(&self, name: &str, value: &Secret) -> Result<(), Error> {
        self.call(&["store", "--label", &format!("{LABEL}{name}")], Some(name), Some(value), PROMPT_TIME).map(drop)
    }

    /// Tells whether it was there.
    pub(crate) fn remove(&self, name: &str) -> Result<bool, Error> {
        // Only unlocked items are cleared, and a lookup asks to unlock.
        Ok(self.get(name)?.is_some() && self.call(&["clear"], Some(name), None, PROMPT_TIME)?.status.success())
    }

    pub(crate) fn names(&self) -> Result<Vec<String>, Error> {
        // The listing has the values in it too.
        let listing = Zeroizing::new(self.call(&["search", "--all"], None, None, PROMPT_TIME)?.stdout);
        let lines = listing.split(|&b| b == b'\n').flat_map(str::from_utf8);
        Ok(lines.filter_map(|line| line.strip_prefix("label = ")?.strip_prefix(LABEL)).map(str::to_owned).collect())
    }

    /// `secret-tool` fails in silence when nothing matches, and with a message when something is wrong.
    fn call(
        &self,
        action: &[&str],
        name: Option<&str>,
        input: Option<&Secret>,
        time: Duration,
    ) -> Result<Output, Error> {
        let runner = Runner::new().allow("secret-tool");
        let output = runner
            .command("secret-tool")
            .inherit(["PATH", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"])
            .args(action)
            .args(["application", "skep", "folder"])
            .arg(&self.folder)
            .args(name.into_iter().flat_map(|name| ["name", name]))
            .stdin(input.map_or("", Secret::expose).as_bytes())
            .timeout(time)
            .output();
        match output {
            Ok(output) if output.status.success() || output.stderr.trim().is_empty() && input.is_none() => Ok(output),
            Ok(output) => Err(Error::Failed(format!("the Secret Service failed: {}", output.stderr.trim()))),
            Err(cause) => Err(Error::Failed(format!("the Secret Service failed: {cause}"))),
        }
    }
}
