//! Decides what an agent is told when it goes on with another member.

use skep_model::agent::{Agent, Event, prompt};
use skep_model::{LogEvent, Result};
use skep_store::{Colony, EventLog};

use super::placement::Attempt;

/// What the hub has of the turn that was under way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LastTurn {
    /// Its work and its conversation, up to a stop.
    Kept,
    /// Only its events. The conversation is that of the turn before.
    Lost,
}

/// Sets the prompt to that of the turn under way, with each follow-up that was waiting.
pub(super) fn rewind(
    agent: &mut Agent,
    attempt: &Attempt,
    last_turn: LastTurn,
    colony: &Colony,
) -> Result<()> {
    let turns = attempt.turns.min(attempt.follow_ups.len());
    let all = [&agent.prompt].into_iter().chain(&attempt.follow_ups);
    let mut prompts: Vec<&str> = all.skip(turns).map(String::as_str).collect();

    let has_begun_turn =
        last_turn == LastTurn::Kept && (agent.task.is_none() || has_replied(colony, attempt));
    if has_begun_turn && agent.task.is_some() && agent.can_go_on() {
        prompts[0] = prompt::GO_ON;
    }
    agent.prompt = match prompts[..] {
        [only] => only.to_owned(),
        _ => prompt::compose(&prompts.join("\n\n"))?,
    };
    agent.begun |= turns > 0 || has_begun_turn;
    // The events so far are no reply to this prompt.
    agent.events_before = colony.event_log().metadata().map_or(0, |log| log.len());
    Ok(())
}

/// Whether the model has replied to the attempt's last prompt.
fn has_replied(colony: &Colony, attempt: &Attempt) -> bool {
    let mut has_replied = false;
    for line in EventLog::read(colony, attempt.events_from) {
        match line.event {
            LogEvent::Agent(Event::Prompt { .. }) => has_replied = false,
            LogEvent::Agent(event) => has_replied |= event.is_reply(),
            _ => {}
        }
    }
    has_replied
}
