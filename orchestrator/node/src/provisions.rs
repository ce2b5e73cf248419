//! What a colony is given that is not in its spec: the values of its secrets, its variables, and its
//! way to the model providers. The checks here keep real secrets out of the guest.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use skep_model::agent::off_limits;
use skep_model::agent::prompt::BRIEFING;
use skep_model::{Result, recall};
use skep_secrets::Secret;

use crate::egress::{Renewal, Role, Supply, Values, Withheld};
use crate::gateway::{Keys, Passes};
use crate::{LocalSpec, Root};

/// Returns the credentials with which skep publishes, by name. If its argument is true, it asks no
/// other program for one.
pub type PublishingCredentials<'a> = &'a dyn Fn(bool) -> Result<Vec<(String, Secret)>>;

/// All that a keeper needs beside the spec and the colony's files.
pub struct Provisions {
    /// The secrets, as they are at the start.
    pub values: Values,
    /// Brings later values.
    pub renewal: Box<dyn Renewal>,
    /// The variables of each command, but for the secrets' placeholders.
    pub environment: Vec<(String, OsString)>,
    /// Who answers model calls.
    pub models: Models,
}

/// Who answers a colony's model calls.
pub enum Models {
    /// Its own broker, with these.
    Here(Passes),
    /// Another machine. For each call, the broker sends a connection over this socket.
    Elsewhere(OwnedFd),
}

impl Provisions {
    /// Fetches all from this process's environment and the secret store.
    pub fn gather(
        spec: &LocalSpec,
        root: &Root,
        publishing: PublishingCredentials,
    ) -> Result<Self> {
        let (supply, values) = Supply::start(&spec.egress, &spec.folders)?;
        let keys = Keys::fetch(&spec.gateway, &spec.folders)?;
        let withheld = withheld(spec, publishing, &values, &keys)?;
        let mut environment = variables(spec, root, &withheld)?;
        let passes = Passes::issue(&spec.gateway, keys, &mut environment)?;
        Ok(Self {
            values,
            renewal: Box::new(supply),
            environment,
            models: Models::Here(passes),
        })
    }
}

/// The values that the colony must not get: publishing credentials, bound secrets and providers'
/// keys. A `--secret` that holds a publishing credential stops the run.
fn withheld(
    spec: &LocalSpec,
    publishing: PublishingCredentials,
    values: &Values,
    keys: &Keys,
) -> Result<Withheld> {
    // A quick look asks no program for a credential. It is enough where the user passes nothing in
    // that is likely to hold one.
    let quick_look =
        values.named().next().is_none() && spec.environment.is_empty() && !may_hold_token(spec);
    let credentials = publishing(quick_look)?;
    let publishing = Withheld::default().and(
        Role::Publishing,
        credentials.iter().map(|(name, value)| (&**name, value)),
    );

    for (name, value) in values.named() {
        publishing.check(format_args!("the secret {name}"), value.expose().as_bytes())?;
    }
    Ok(publishing
        .and(Role::Bound, values.named())
        .and(Role::ProviderKey, keys.named()))
}

/// Whether the command line or the agent's prompt has something in it that could be a token.
fn may_hold_token(spec: &LocalSpec) -> bool {
    let in_command = spec
        .command
        .iter()
        .any(|word| Withheld::may_hold_token(word.as_bytes()));
    in_command
        || spec
            .agent
            .as_ref()
            .is_some_and(|agent| Withheld::may_hold_token(agent.prompt.as_bytes()))
}

/// An agent's standing instructions.
fn briefing(spec: &LocalSpec) -> String {
    if spec.repository.is_empty() {
        return BRIEFING.to_owned();
    }
    let mut briefing = if spec.repository.iter().any(|share| share.writable) {
        BRIEFING.to_owned()
    } else {
        skep_model::reading::BRIEFING.to_owned()
    };
    if spec.recall {
        briefing += recall::BRIEFING;
    }
    briefing + &off_limits::describe(&spec.rules, &spec.withheld)
}

/// The command's variables. A real secret among them, in the task or in the command line stops the
/// run.
fn variables(
    spec: &LocalSpec,
    root: &Root,
    withheld: &Withheld,
) -> Result<Vec<(String, OsString)>> {
    // An agent's command line may repeat its task. The task is checked first, so that the error
    // names what the user wrote.
    if let Some(agent) = &spec.agent {
        withheld.check("the task", agent.prompt.as_bytes())?;
    }
    for word in &spec.command {
        withheld.check("the command line", word.as_bytes())?;
    }

    let mut environment = Vec::new();
    for (name, value) in &root.environment {
        // The image's home is that of its own user.
        if name == "HOME" && spec.user.is_some() {
            continue;
        }
        withheld.check(
            format_args!("the image's variable {name}"),
            value.as_bytes(),
        )?;
        environment.push((name.clone(), value.into()));
    }

    for (name, value) in &spec.repository_variables {
        withheld.check(
            format_args!("the repository's variable {name}"),
            value.as_bytes(),
        )?;
        environment.push((name.clone(), value.into()));
    }

    environment.push(("SKEP_COLONY".to_owned(), spec.id.clone().into()));
    if let Some(agent) = &spec.agent {
        environment.push(("SKEP_TASK".to_owned(), agent.prompt.clone().into()));
        environment.push(("SKEP_BRIEFING".to_owned(), briefing(spec).into()));
        for (name, value) in &agent.variables {
            withheld.check(
                format_args!("the agent's variable {name}"),
                value.as_bytes(),
            )?;
            environment.push((name.clone(), value.into()));
        }
    }
    if spec.terminal.is_some()
        && let Some(term) = std::env::var_os("TERM")
    {
        environment.push(("TERM".to_owned(), term));
    }

    for variable in &spec.environment {
        let name = &variable.name;
        let value = variable.resolve()?;
        withheld.check(format_args!("the variable {name}"), value.as_bytes())?;
        environment.push((name.clone(), value));
    }
    Ok(environment)
}
