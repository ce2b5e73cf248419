//! Readies a colony that has ended to run again, on the same worktree and with the same conversation.

use std::fs;

use crate::agent::Agent;
use crate::colony::{Colony, Entry, Journal, Record, Spec, Status, Store};
use crate::config::Config;
use crate::error::{Context, Error, Fault, Result};

const GO_ON: &str =
    "You were interrupted, and the machine was restarted. Your files are as you left them. Go on with the task.";

/// Puts the colony back in the queue, as this process's.
pub(crate) fn reopen(
    spec: &mut Spec,
    record: &Record,
    follow_up: Option<String>,
    store: &Store,
    say: &mut dyn FnMut(String),
) -> Result<()> {
    let (id, colony) = (&record.id, spec.colony());
    match record.status {
        Status::Flagged => {
            return Err(Error::new(
                Fault::Policy,
                format_args!("colony {id} defeated a control, so it never runs again"),
            ));
        }
        status if status.is_live() => {
            return Err(Error::usage(format_args!("colony {id} is still {status}; `skep attach {id}` joins it")));
        }
        _ => {}
    }
    if let Some(agent) = &mut spec.agent {
        next_prompt(agent, &colony, follow_up)?;
        spec.command = agent.command(agent.begun);
    }
    let now = Config::for_colony(spec)?;
    spec.settings.gateway.renew(&now.settings()?.gateway);
    super::check_assets(&spec.folders)?;
    crate::image::keep(&spec.settings, &spec.folders, say)?;
    if let Some(agent) = &mut spec.agent {
        agent.install(&spec.folders)?;
    }
    // A keeper outlasts its colony while it publishes.
    if let Some(keeper) = &record.keeper {
        keeper.process.wait()?;
    }
    store.requeue(spec)?;
    // Until now, `skep update` could move the work to another worktree.
    spec.checkout = Spec::load(&colony.spec_file())?.checkout;

    // The scratch disk has no journal, and the host must not parse it to repair it.
    if !record.synced && colony.scratch_disk().exists() {
        fs::remove_file(colony.scratch_disk()).cannot("renew the scratch disk")?;
        say("the last stop was not clean, so what was installed outside /workspace is gone".to_owned());
    }
    spec.save()
}

/// Words that the model never had are said again.
fn next_prompt(agent: &mut Agent, colony: &Colony, follow_up: Option<String>) -> Result<()> {
    let replies = |entry: Entry| matches!(entry, Entry::Agent(event) if event.is_reply());
    let delivered = agent.task.is_none() || Journal::read(colony, agent.events_before).any(|line| replies(line.event));
    agent.prompt = match (delivered, follow_up) {
        (true, Some(_)) if !agent.can_go_on() => {
            return Err(Error::usage(format_args!("to take a follow-up, the agent needs agent.{}.resume", agent.name)));
        }
        (true, Some(follow_up)) => follow_up,
        (true, None) if agent.can_go_on() => GO_ON.to_owned(),
        (false, Some(follow_up)) => crate::agent::prompt::compose(&format!("{}\n\n{follow_up}", agent.prompt), &[])?,
        (_, None) => agent.prompt.clone(),
    };
    agent.begun |= delivered;
    agent.events_before = fs::metadata(colony.journal()).map_or(0, |journal| journal.len());
    Ok(())
}
