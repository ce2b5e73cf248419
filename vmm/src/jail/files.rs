//! The jail's second layer: Landlock.

use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope,
};

/// The first version that lets a file move between folders, which a writable share needs.
const REQUIRED: ABI = ABI::V2;
/// Later versions add truncation, TCP, device ioctls, signals and abstract sockets; each is denied where the kernel
/// knows it.
const WANTED: ABI = ABI::V6;

/// Denies every path but those beneath `folders`, each paired with whether it may be written.
pub(super) fn restrict<'a>(folders: impl Iterator<Item = (&'a OwnedFd, bool)>) -> Result<(), RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(WANTED))?
        .handle_access(AccessNet::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?
        .create()?;
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let never = AccessFs::Execute | AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev;
    for (folder, writable) in folders {
        let access = if writable { AccessFs::from_all(WANTED) & !never } else { read };
        ruleset = ruleset.add_rule(PathBeneath::new(folder, access))?;
    }
    ruleset.restrict_self().map(drop)
}
