//! The doctor's checks of the chosen sandbox.

use skep_config::Config;
use skep_model::image::ImageId;
use skep_model::{Folders, Result, Sandbox};
use skep_node::Root;
use skep_node::native::{check_host, probe};

use super::{Check, Status};

/// Names the sandbox, and what it trusts.
pub(super) fn chosen(sandbox: Sandbox) -> Check {
    let found = format!("`{sandbox}` {}", sandbox.trust());
    if sandbox == Sandbox::Vm {
        return Check::passed("sandbox", found);
    }
    let fix = "where there is KVM, set sandbox.backend to `vm`";
    Check::problem("sandbox", Status::Warn, found, fix)
}

/// Whether the host and the config have what `sandbox` needs in place of KVM.
pub(super) fn host(folders: &Folders, sandbox: Sandbox) -> Check {
    let (name, found) = match sandbox {
        Sandbox::Oci => (
            "oci",
            "the kernel is recent, /dev/fuse opens, and the engine has the image",
        ),
        Sandbox::External => ("external", "the platform is acknowledged"),
        _ => (
            "native",
            "the kernel is recent, /dev/fuse opens, and fsck.erofs is found",
        ),
    };
    let outcome = check_needs(folders, sandbox).map(|()| found);
    Check::explained(name, outcome, Status::Fail)
}

fn check_needs(folders: &Folders, sandbox: Sandbox) -> Result<()> {
    check_host(sandbox)?;
    let options = Config::general(folders)?.sandbox_options();
    options.check(sandbox)?;
    if sandbox == Sandbox::Oci
        && let Some(name) = options.image
    {
        let engine = options.engine;
        Root::of(&ImageId::Preloaded { engine, name }, folders)?;
    }
    Ok(())
}

/// Whether the platform keeps its commands away from skep.
pub(super) fn platform(folders: &Folders) -> Check {
    let probed =
        Config::general(folders).and_then(|config| probe::run(&config.sandbox_options(), folders));
    let found = "a command there can read neither skep's folders nor its processes";
    match probed {
        Ok(exposure) => {
            let outcome = exposure.refuse("secrets, providers' keys and publishing");
            Check::explained("platform", outcome.map(|()| found), Status::Warn)
        }
        Err(error) => Check::explained("platform", Err::<&str, _>(error), Status::Fail),
    }
}
