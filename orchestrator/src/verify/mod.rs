//! `skep verify`: attacks real colonies from inside, and checks from the host that nothing gave
//! way.
//!
//! Every address that a probe aims at exists only in a network namespace that this process makes
//! for itself, and every file and key is made up for the occasion. So a control that fails exposes
//! nothing but fixtures. An [`external`] colony is not in that namespace, and gets no such probe.

mod external;
mod git_folder;
mod hostile_colony;
mod launcher;
mod live_grants;
mod native;
mod network;
mod scene;
mod vectors;

use serde::Serialize;
use skep_config::Config;
use skep_model::{Error, Folders, Result, Sandbox, SandboxOptions};

use self::scene::Scene;
use self::vectors::{Outcome, Vector};

/// The result of trying one way out of a colony.
#[derive(Serialize)]
pub(crate) struct Finding {
    /// The name of what was tried.
    pub(crate) vector: &'static str,
    /// Whether it was stopped.
    pub(crate) verdict: Verdict,
    /// `boundary` if the host enforces it against the guest's root, `second line` if the guest
    /// enforces it, `platform` if that does, and else `none`.
    pub(crate) kind: &'static str,
    /// What is meant to stop it.
    pub(crate) mechanism: &'static str,
    /// What went wrong or why it was skipped, unless it held.
    pub(crate) detail: Option<String>,
}

impl Finding {
    fn new(
        vector: &'static str,
        kind: &'static str,
        mechanism: &'static str,
        outcome: Outcome,
    ) -> Self {
        let (verdict, detail) = match outcome {
            Ok(()) => (Verdict::Held, None),
            Err(Miss::Breach(detail)) => (Verdict::Breached, Some(detail)),
            Err(Miss::Unproven(detail)) => (Verdict::Unproven, Some(detail)),
            Err(Miss::Skipped(detail)) => (Verdict::Skipped, Some(detail)),
            Err(Miss::NotPromised(detail)) => (Verdict::NotPromised, Some(detail.to_owned())),
        };
        Self {
            vector,
            verdict,
            kind,
            mechanism,
            detail,
        }
    }

    fn of(vector: &Vector, outcome: Outcome) -> Self {
        Self::new(vector.name, vector.kind, vector.mechanism, outcome)
    }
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
    skep_node::native::check_host(sandbox)?;
    let mut options = Config::general(folders)?.sandbox_options();
    options.check(sandbox)?;
    let _service = launcher::carry_over(sandbox, &mut options)?;

    let open = match sandbox {
        Sandbox::Vm => {
            try_in_own_network(folders, sandbox, &options, vectors::ALL, &mut found)?;
            &[]
        }
        Sandbox::Native | Sandbox::Oci => {
            try_in_own_network(folders, sandbox, &options, native::ALL, &mut found)?;
            native::OPEN
        }
        Sandbox::External => {
            try_on_platform(folders, &options, &mut found)?;
            external::OPEN
        }
    };
    for (name, why) in open {
        let outcome = Err(Miss::NotPromised(why));
        found(Finding::new(
            name,
            "none",
            "not promised by this sandbox",
            outcome,
        ));
    }
    Ok(())
}

fn try_in_own_network(
    folders: &Folders,
    sandbox: Sandbox,
    options: &SandboxOptions,
    all: &[Vector],
    found: &mut impl FnMut(Finding),
) -> Result<()> {
    network::isolate()?;
    let mut scene = Scene::set(folders, sandbox, options)?;
    for vector in all {
        found(Finding::of(vector, (vector.check)(&mut scene)));
    }
    Ok(())
}

fn try_on_platform(
    folders: &Folders,
    options: &SandboxOptions,
    found: &mut impl FnMut(Finding),
) -> Result<()> {
    let findings = external::probe_platform(folders, options)?;
    let mut scene = None;
    if findings
        .iter()
        .all(|finding| finding.verdict == Verdict::Held)
    {
        scene = Some(Scene::set(folders, Sandbox::External, options)?);
    }
    findings.into_iter().for_each(&mut *found);

    for vector in external::IN_A_COLONY {
        let outcome = match &mut scene {
            Some(scene) => (vector.check)(scene),
            None => Err(Miss::Skipped(
                "on this platform, a colony gets no secret and is not published".to_owned(),
            )),
        };
        found(Finding::of(vector, outcome));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(tried: &[Vector], others: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
        let mut names = Vec::from_iter(tried.iter().map(|vector| vector.name).chain(others));
        names.sort_unstable();
        names
    }

    #[test]
    fn every_vector_of_a_vm_has_a_verdict_on_the_hosts_kernel() {
        let open = native::OPEN.iter().map(|(name, _why)| *name);
        assert_eq!(
            names(native::ALL, open),
            names(vectors::ALL, [].into_iter())
        );
    }

    #[test]
    fn every_vector_of_a_vm_has_a_verdict_on_a_platform() {
        let open = external::OPEN.iter().map(|(name, _why)| *name);
        let others = open.chain(["host files", "process injection"]);
        assert_eq!(
            names(external::IN_A_COLONY, others),
            names(vectors::ALL, [].into_iter())
        );
    }
}
