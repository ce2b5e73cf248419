//! The model `auto`: a launch picks a rung of the agent's ladder, and failed checks move the colony
//! up.

mod classifier;
mod climb;

use skep_config::Config;
use skep_git::Source;
use skep_model::agent::{Agent, Builtin};
use skep_model::gateway::{GatewayPolicy, NamedModel, Routing, RoutingChoice};
use skep_model::settings::Settings;
use skep_model::{Error, Fault, Folders, Progress, Result};
use skep_store::{StoredSpec, gateway_log};

use self::classifier::Classifier;
pub(crate) use self::climb::{climb, retry};
use crate::launch::providers;
use crate::{Work, model_call};

/// The rungs that may be given one task, the cheapest first. There is at least one.
pub(crate) struct Ladder {
    rungs: Vec<Rung>,
    classifier: Option<Classifier>,
}

/// What a launch comes to with one model.
struct Rung {
    model: NamedModel,
    agent: Agent,
    settings: Settings,
}

impl Ladder {
    /// Checks each rung as a launch would, and spends nothing. Returns `None` unless `work` is an
    /// agent whose model is `auto`.
    pub(crate) fn plan(
        config: &Config,
        work: &Work,
        settings: &Settings,
        source: Option<&Source>,
        folders: &Folders,
        progress: &mut dyn Progress,
    ) -> Result<Option<Self>> {
        let Work::Agent { name, task, prompt } = work else {
            return Ok(None);
        };
        let Some(models) = config.ladder(name)? else {
            return Ok(None);
        };

        let mut rungs = Vec::new();
        for model in models {
            let mut settings = settings.clone();
            let in_rung =
                |error: Error| error.map_cause(|cause| format!("the rung {model}: {cause}"));
            let agent = agent_on(model, config, name, task.clone(), prompt, &mut settings);
            let agent = agent.map_err(in_rung)?;
            providers::admit(&mut settings, prompt, source, folders).map_err(in_rung)?;
            match &settings.gateway.require(&model.provider)?.barred {
                Some(reason) => {
                    progress.say(format_args!("the rung {model} is left out: {reason}"))
                }
                None => rungs.push(Rung {
                    model: model.clone(),
                    agent,
                    settings,
                }),
            }
        }
        if rungs.is_empty() {
            return Err(Error::new(
                Fault::Policy,
                format_args!(
                    "the task is too sensitive for each rung; reword it, or add a model of a \
                     provider with a higher trust level to `agent.{name}.ladder`"
                ),
            ));
        }

        // The prompt may quote files, an issue or a chat, so only the task is graded.
        let classifier = match (&config.routing.classifier, task) {
            (Some(model), Some(task)) if rungs.len() > 1 => {
                Some(Classifier::plan(model, settings, task, source, folders)?)
            }
            _ => None,
        };
        Ok(Some(Self { rungs, classifier }))
    }

    /// The agent for the rest of the plan. `settings` get every rung's provider, so that the plan
    /// uses no file that the chosen one may not see.
    pub(crate) fn provisional_agent(&self, settings: &mut Settings) -> Result<Agent> {
        let lowest = &self.rungs[0];
        *settings = lowest.settings.clone();
        for rung in &self.rungs {
            settings.gateway.give(&rung.model.provider)?;
        }
        Ok(lowest.agent.clone())
    }

    /// Puts a colony that has no checkout yet on a rung, with that rung's providers and masks.
    pub(crate) fn choose(
        &self,
        spec: &mut StoredSpec,
        config: &Config,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let (index, reason) = self.pick(spec, config);
        let rung = &self.rungs[index];
        spec.settings.gateway = GatewayPolicy {
            person_budget: spec.settings.gateway.person_budget,
            ..rung.settings.gateway.clone()
        };
        spec.settings.rules.sensitive = rung.settings.rules.sensitive.clone();
        spec.settings.rules.only = rung.settings.rules.only.clone();
        take_variables(spec, rung.agent.clone());

        // The classifier's call is the only one so far.
        let spent = gateway_log::totals(&spec.colony())?;
        let choice = RoutingChoice {
            rung: rung.model.clone(),
            reason,
            tokens: spent.tokens.total(),
            cost_usd: (spent.unpriced == 0).then_some(spent.cost_usd),
        };
        progress.say(format_args!("model: {choice}"));
        let above = self.rungs[index + 1..].iter();
        spec.routing = Some(Routing {
            choices: vec![choice],
            above: above.map(|rung| rung.model.clone()).collect(),
        });
        Ok(())
    }

    /// The index of a rung, and the reason for it. Without a verdict it is the cheapest.
    fn pick(&self, spec: &StoredSpec, config: &Config) -> (usize, String) {
        let Some(classifier) = &self.classifier else {
            return (0, "it is the lowest rung that may be used".to_owned());
        };
        let count = self.rungs.len();
        let model = &classifier.model;
        match classifier.grade(spec, config, count) {
            Ok(grade) => (
                grade - 1,
                format!("{model} graded the task {grade} of {count}"),
            ),
            Err(error) => {
                let cause = model_call::plain_cause(&error, &spec.redactor());
                (
                    0,
                    format!("it is the lowest rung, and {model} gave no grade: {cause}"),
                )
            }
        }
    }
}

/// The agent `name` with the model of `rung`, whose provider becomes the first in `settings`.
fn agent_on(
    rung: &NamedModel,
    config: &Config,
    name: &str,
    task: Option<String>,
    prompt: &str,
    settings: &mut Settings,
) -> Result<Agent> {
    let gateway = &mut settings.gateway;
    gateway.give(&rung.provider)?;
    gateway.given.sort_by_key(|given| *given != rung.provider);
    check_speaks(config, name, rung, gateway)?;
    let model = Some(rung.model.clone());
    config.find_agent_for_model(name, model, task, prompt.to_owned(), settings)
}

/// A built-in agent that cannot speak to a rung's provider would ask its own for that model.
fn check_speaks(
    config: &Config,
    name: &str,
    rung: &NamedModel,
    gateway: &GatewayPolicy,
) -> Result<()> {
    let section = config.agent.get(&name.to_ascii_lowercase());
    let is_replaced = section.is_some_and(|section| section.command.is_some());
    let Some(builtin) = Builtin::find(name) else {
        return Ok(());
    };
    let provider = &gateway.require(&rung.provider)?.provider;
    if is_replaced || builtin.speaks_to(provider) {
        return Ok(());
    }
    Err(Error::usage(format_args!(
        "{name} speaks no wire of {}; take it out of `agent.{name}.ladder`",
        rung.provider
    )))
}

/// Gives the colony's agent the variables of `configured`, which name the model, and keeps others.
fn take_variables(spec: &mut StoredSpec, configured: Agent) {
    let Some(agent) = &mut spec.agent else {
        return;
    };
    for (name, value) in configured.variables {
        agent.variables.retain(|(other, _)| *other != name);
        agent.variables.push((name, value));
    }
}

#[cfg(test)]
mod tests;
