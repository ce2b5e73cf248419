//! Decides whether a guest is asked for its stashes and branches, which costs a command at its stop.

use skep_git::OwnGit;
use skep_model::Sandbox;

use crate::LocalSpec;
use crate::broker::Listing;

/// Whether the guest, whose command has ended, has to list its side work.
pub(super) fn listing(spec: &LocalSpec) -> Listing {
    let mut shares = spec.repository.iter();
    let Some(share) = shares.find(|share| share.guest == OwnGit::MOUNT) else {
        return Listing::Skipped;
    };
    let folder = spec.colony().folder.join(&share.folder);
    let has_objects = folder
        .parent()
        .is_some_and(|checkout| OwnGit::of(checkout).may_have_objects());
    // An external guest's git folder has not come back yet.
    let may_have_any = has_objects || spec.sandbox == Sandbox::External;
    if may_have_any && !spec.is_child {
        Listing::Needed
    } else {
        Listing::Skipped
    }
}
