//! What the model `auto` means for an agent.

use skep_model::agent::Builtin;
use skep_model::gateway::NamedModel;
use skep_model::{Error, Result};

use crate::Config;

const AUTO: &str = "auto";
/// A classifier cannot tell more grades of difficulty apart.
const MAX_RUNGS: usize = 9;

impl Config {
    /// The ladder from which a launch is to pick the agent's model, if that is `auto`.
    pub fn ladder(&self, agent: &str) -> Result<Option<&[NamedModel]>> {
        let agent = agent.to_ascii_lowercase();
        if !self.named_models(&agent).next().is_some_and(is_auto) || self.takes_auto(&agent) {
            return Ok(None);
        }
        let ladder = self.rungs(&agent);
        if !(1..=MAX_RUNGS).contains(&ladder.len()) {
            return Err(Error::usage(format_args!(
                "the model `auto` needs a ladder; set `agent.{agent}.ladder` to between 1 and \
                 {MAX_RUNGS} models, each as PROVIDER/MODEL, the cheapest first"
            )));
        }
        Ok(Some(ladder))
    }

    /// The model for an agent that is not routed, such as a reviewer.
    pub(super) fn fixed_model(&self, agent: &str) -> Option<String> {
        self.named_models(agent)
            .find(|model| !is_auto(model) || self.takes_auto(agent))
            .map(str::to_owned)
    }

    /// The models that the config names for the agent, the one that wins first.
    fn named_models(&self, agent: &str) -> impl Iterator<Item = &str> {
        let section = self.agent.get(agent);
        let own = section.and_then(|section| section.model.as_deref());
        self.colony.model.as_deref().into_iter().chain(own)
    }

    fn rungs(&self, agent: &str) -> &[NamedModel] {
        self.agent.get(agent).map_or(&[], |section| &section.ladder)
    }

    /// Whether `auto` goes to the agent as it is. Gemini CLI has a model of that name, and one of
    /// the operator's agents may.
    fn takes_auto(&self, agent: &str) -> bool {
        let section = self.agent.get(agent);
        let is_operators = Builtin::find(agent).is_none()
            || section.is_some_and(|section| section.command.is_some());
        self.rungs(agent).is_empty() && (is_operators || agent == "gemini")
    }
}

fn is_auto(model: &str) -> bool {
    model.eq_ignore_ascii_case(AUTO)
}
