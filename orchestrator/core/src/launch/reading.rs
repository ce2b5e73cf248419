//! What a launch does for a colony that only reads: a chat, or the making of a map.

use skep_git::Source;
use skep_model::reading::Reading;
use skep_model::settings::Settings;
use skep_model::{Error, Result};

use super::{LaunchRequest, Work};

/// Checks that the request makes sense for such a colony, and makes its mounts read-only. Its stored
/// spec does that for the repository, at each start.
pub(super) fn restrict(
    request: &LaunchRequest,
    source: Option<&Source>,
    settings: &mut Settings,
) -> Result<()> {
    let Some(reading) = request.reading else {
        return Ok(());
    };
    let refusal = |why| Err(Error::usage(format_args!("a {reading} {why}")));
    let Some(source) = source else {
        return refusal("is about a repository; name one");
    };
    if !matches!(request.work, Work::Agent { task: Some(_), .. }) {
        return refusal("needs an agent and a task; give both");
    }
    if request.publish {
        return refusal("only reads, and has nothing to publish; leave that out");
    }
    if reading == Reading::Map && (source.base_commit().is_none() || request.dirty) {
        return refusal("is of one commit; commit the files first");
    }

    for mount in &mut settings.mounts {
        mount.writable = false;
    }
    Ok(())
}
