//! The one rule for all that is as good as a shell in a colony: a terminal, a command, an upload.

use skep_config::Config;

use crate::extract::VisibleColony;
use crate::problem::Outcome;
use crate::request::Request;

/// Checks that the mode lets this caller run whatever they like in `colony`.
///
/// It would not be enough to look for a command on the allow-list. `make` is there, and runs what
/// its standard input or an uploaded file says. So `sh` itself has to be allowed. The operator has
/// `skep exec` anyway.
pub(super) fn check_allowed(request: &Request, colony: &VisibleColony) -> Outcome<()> {
    if request.caller.is_operator() {
        return Ok(());
    }
    let config = Config::for_names(request.folders(), colony.spec()?.repository_names())?;
    Ok(config.check_command(&["sh".to_owned()])?)
}
