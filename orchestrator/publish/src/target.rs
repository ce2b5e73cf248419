//! Which repository a pull request goes to. That is the one that skep pushes to, unless it is a fork
//! and the operator has chosen its parent.

use skep_config::Config;
use skep_forge::Forge;
use skep_model::forges::Forges;
use skep_model::{Choosing, Error, Fault, Fix, Folders, Result};

use crate::forge;
use crate::history::History;

/// Where a colony's pull request goes, and where its branch is.
pub(super) struct Route {
    /// `host/owner/name`, or else the remote's path.
    pub(super) repository: String,
    /// The repository that has the branch, if that is another.
    pub(super) fork: Option<String>,
}

impl Route {
    /// The route for work that is pushed to `own`. A pull request that is open stays where it is,
    /// whatever has been chosen since.
    pub(super) fn of(own: &str, config: &Config, history: &History) -> Self {
        if history.pull_request().is_some()
            && let Some((_, proposal)) = history.proposal()
            && proposal.fork.as_ref().unwrap_or(&proposal.repository) == own
        {
            return Self {
                repository: proposal.repository.clone(),
                fork: proposal.fork.clone(),
            };
        }
        match chosen(config, own) {
            Some(target) if !target.eq_ignore_ascii_case(own) => Self {
                repository: target.to_owned(),
                fork: Some(own.to_owned()),
            },
            _ => Self {
                repository: own.to_owned(),
                fork: None,
            },
        }
    }
}

/// Where the operator has said that pull requests from `repository` go.
pub fn chosen<'a>(config: &'a Config, repository: &str) -> Option<&'a str> {
    let mut targets = config.publish.targets.iter();
    targets
        .find(|(fork, _)| fork.eq_ignore_ascii_case(repository))
        .map(|(_, target)| target.as_str())
}

/// The repository that `repository` is a fork of, as its forge says.
pub fn parent_of(forges: &Forges, repository: &str, folders: &Folders) -> Result<Option<String>> {
    let Some(connection) = forge::connect(forges, repository, folders)? else {
        return Err(Error::usage(match forges.host_of(repository) {
            Some(host) => host.lacks_token(),
            None => format!("{repository} is on no forge that skep knows"),
        }));
    };
    ask_for_parent(&*connection.forge, forges, repository)
}

fn ask_for_parent(forge: &dyn Forge, forges: &Forges, repository: &str) -> Result<Option<String>> {
    let parent = forge.repository()?.parent;
    let own_path = forges.path_of(repository);
    let site = &repository[..repository.len() - own_path.len()];
    Ok(parent.map(|path| format!("{site}{path}")))
}

/// Fails if `repository`, which `forge` is for, is a fork for which the operator has not chosen, or
/// if what they chose is not its parent.
pub(super) fn check_chosen(
    forge: &dyn Forge,
    forges: &Forges,
    repository: &str,
    config: &Config,
) -> Result<()> {
    let parent = ask_for_parent(forge, forges, repository)?;
    let chosen = chosen(config, repository);
    let is_chosen = |name: &str| chosen.is_some_and(|chosen| chosen.eq_ignore_ascii_case(name));
    if is_chosen(repository) {
        return Ok(());
    }
    match (parent, chosen) {
        (None, None) => Ok(()),
        (Some(parent), _) if is_chosen(&parent) => Ok(()),
        (None, Some(chosen)) => Err(Error::usage(format_args!(
            "{repository} is no fork of {chosen}; take it out of `publish.targets`"
        ))),
        (Some(parent), _) => {
            let cause = format!(
                "{repository} is a fork of {parent}, and its pull requests could go to either"
            );
            let fork = repository.to_owned();
            Err(Error::new(Fault::Policy, cause)
                .with_fix(Fix::ChooseTarget(Choosing { fork, parent })))
        }
    }
}
