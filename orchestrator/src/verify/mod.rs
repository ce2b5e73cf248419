//! `skep verify`: attacks real colonies from inside, and checks from the host that nothing gave
//! way.
//!
//! Every address that a probe aims at exists only in a network namespace that this process makes
//! for itself, and every file and key is made up for the occasion. So a control that fails exposes
//! nothing but fixtures.

mod git_folder;
mod hostile_colony;
mod live_grants;
mod native;
mod network;
mod scene;
mod vectors;

use serde::Serialize;
use skep_model::{Error, Folders, Result, Sandbox};

use self::scene::Scene;

/// The result of trying one way out of a colony.
#[derive(Serialize)]
pub(crate) struct Finding {
    /// The name of what was tried.
    pub(crate) vector: &'static str,
    /// Whether it was stopped.
    pub(crate) verdict: Verdict,
    /// `boundary` if the host enforces it against the guest's root, `second line` if the guest
    /// enforces it.
    pub(crate) kind: &'static str,
    /// What is meant to stop it.
    pub(crate) mechanism: &'static str,
    /// What went wrong or why it was skipped, unless it held.
    pub(crate) detail: Option<String>,
}

/// Whether a control stopped a probe.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    /// The probe worked where it is allowed, and got nothing elsewhere.
    Held,
    /// The probe got through.
    Breached,
    /// The probe failed where it should work, so its failure elsewhere proves nothing.
    Unproven,
    /// It was not tried, since this host cannot run such a colony.
    Skipped,
    /// It was not tried, since this sandbox does not claim to stop it.
    NotPromised,
}

/// Why a vector did not hold, with the detail for its [`Finding`].
enum Miss {
    Breach(String),
    Unproven(String),
    Skipped(String),
    NotPromised(&'static str),
}

/// An error on the way leaves a vector unproven.
impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Unproven(error.to_string())
    }
}

/// Tries every vector, and hands over each finding as it is made. Call it while the process has one
/// thread, since only then can it enter a user namespace and replace its environment.
pub(crate) fn run(
    folders: &Folders,
    sandbox: Sandbox,
    mut found: impl FnMut(Finding),
) -> Result<()> {
    let all = match sandbox {
        Sandbox::Vm => skep_node::check_kvm().map(|()| vectors::ALL)?,
        Sandbox::Native => skep_node::native::check_host().map(|()| native::ALL)?,
    };
    network::isolate()?;
    let mut scene = Scene::set(folders, sandbox)?;

    for vector in all {
        let (verdict, detail) = match (vector.check)(&mut scene) {
            Ok(()) => (Verdict::Held, None),
            Err(Miss::Breach(detail)) => (Verdict::Breached, Some(detail)),
            Err(Miss::Unproven(detail)) => (Verdict::Unproven, Some(detail)),
            Err(Miss::Skipped(detail)) => (Verdict::Skipped, Some(detail)),
            Err(Miss::NotPromised(detail)) => (Verdict::NotPromised, Some(detail.to_owned())),
        };
        found(Finding {
            vector: vector.name,
            verdict,
            kind: vector.kind,
            mechanism: vector.mechanism,
            detail,
        });
    }
    Ok(())
}
