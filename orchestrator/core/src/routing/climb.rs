//! Moves a colony whose checks have failed one rung up.

use skep_config::Config;
use skep_model::agent::prompt;
use skep_model::gateway::{NamedModel, RoutingChoice};
use skep_model::{Error, Mode, Progress, Result, Stage};
use skep_node::gateway::Keys;
use skep_store::StoredSpec;

use super::{agent_on, take_variables};
use crate::{ResumeRequest, model_call};

const INSTRUCTIONS: &str = "Your work has failed its checks. Reproduce the failure, and fix its cause without weakening a test.";
/// How much of the checks' report goes into a prompt.
const MAX_REPORT_BYTES: usize = 32 << 10;

/// Gives the colony's next run the next rung that may be used, if there is one.
pub(crate) fn climb(spec: &mut StoredSpec, config: &Config, progress: &mut dyn Progress) {
    let Some(mut routing) = spec.routing.clone() else {
        return;
    };
    for (index, rung) in routing.above.iter().enumerate() {
        match moved_to(rung, spec, config) {
            Ok(moved) => *spec = moved,
            Err(error) => {
                progress.say(format_args!("the rung {rung} is left out: {error}"));
                continue;
            }
        }
        let choice = RoutingChoice {
            rung: rung.clone(),
            reason: "checks had failed".to_owned(),
            tokens: 0,
            cost_usd: Some(0.0),
        };
        progress.say(format_args!("model: {choice}"));
        routing.choices.push(choice);
        routing.above.drain(..=index);
        spec.routing = Some(routing);
        return;
    }
}

/// `spec` on `rung`. Its files stay as they were masked, and its conversation goes on, so the
/// rung's provider must be cleared for both: now, and by the trust levels that the colony records.
fn moved_to(rung: &NamedModel, spec: &StoredSpec, config: &Config) -> Result<StoredSpec> {
    let colony = &spec.settings.gateway;
    for policy in [colony, &config.settings()?.gateway] {
        model_call::check_may_read(&model_call::policy_for(policy, rung)?, colony)?;
    }
    if let Some(reason) = &colony.require(&rung.provider)?.barred {
        return Err(Error::usage(reason));
    }
    let Some(agent) = &spec.agent else {
        return Err(Error::NoAgent(spec.id.clone()));
    };

    // Only the rung's provider is taken from these. One that the config has given the agent since
    // the launch was never held to the colony's files.
    let mut settings = spec.settings.clone();
    let configured = agent_on(
        rung,
        config,
        &agent.name,
        agent.task.clone(),
        "",
        &mut settings,
    )?;
    let mut moved = spec.clone();
    let given = &mut moved.settings.gateway.given;
    given.retain(|name| *name != rung.provider);
    given.insert(0, rung.provider.clone());
    Keys::fetch(&moved.settings.gateway, &spec.folders)?;
    take_variables(&mut moved, configured);
    Ok(moved)
}

/// The run that gives failed checks to the next rung, if publishing has stopped at those, the
/// operator wants that, and there is such a rung. Each takes a rung, so they come to an end.
pub(crate) fn retry(spec: &StoredSpec, stop: &Error) -> Result<Option<ResumeRequest>> {
    let Error::PublishingStopped {
        stage: Stage::CheckFailed,
        message,
    } = stop
    else {
        return Ok(None);
    };
    let Some(routing) = &spec.routing else {
        return Ok(None);
    };
    let config = Config::for_names(&spec.folders, spec.repository_names())?;
    let mut renewed = spec.clone();
    renewed.settings.gateway.renew(&config.settings()?.gateway);
    let is_open = |rung| moved_to(rung, &renewed, &config).is_ok();
    let can_go_on = spec.headless_agent().is_some_and(|agent| agent.can_go_on());
    if !config.routing.retry || !can_go_on || !routing.above.iter().any(is_open) {
        return Ok(None);
    }

    let report = spec.redactor().redact_str(&message.text);
    let report = report[..report.floor_char_boundary(MAX_REPORT_BYTES)].to_owned();
    Ok(Some(ResumeRequest {
        follow_up: Some(prompt::compose_with(
            INSTRUCTIONS,
            &[report],
            Mode::Hardened,
        )?),
        publish: true,
        ..ResumeRequest::default()
    }))
}
