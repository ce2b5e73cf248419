//! The providers that are configured, and what one colony may do with them. It holds no secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skep_gateway::{Budget, Provider, Wire};

use super::login::{CHATGPT_FIX, key_names};
use super::{Class, Mark};
use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Every provider, since the host of each leads to the gateway.
    pub(crate) offers: Vec<Offer>,
    /// The names of those that the colony was given, in that order.
    pub(crate) given: Vec<String>,
    pub(crate) budget: Budget,
    pub(crate) daily_budget: Budget,
    /// The daily budget of the API token that launched the colony.
    #[serde(default)]
    pub(crate) launcher_budget: Budget,
    /// The mark that each class of work needs.
    pub(crate) bars: BTreeMap<Class, Mark>,
    /// If there is any, only these may have restricted work.
    pub(crate) restricted_vendors: Vec<String>,
    /// The class of the colony's task, once it is admitted with a provider.
    pub(crate) class: Option<Class>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) provider: Provider,
    /// The name of its key, if the config gives one.
    pub(crate) secret: Option<String>,
    pub(crate) mark: Mark,
    pub(crate) vendor: String,
    /// Why this colony's work may not go to it.
    pub(crate) barred: Option<String>,
}

impl Offer {
    /// The secrets of which one must have a value. A local server may need none.
    pub(crate) fn secret_names(&self) -> Vec<&str> {
        self.secret.as_deref().map_or_else(|| key_names(&self.provider.name).into(), |name| vec![name])
    }

    /// How to give it a key.
    pub(super) fn key_hint(&self) -> String {
        let name = &self.provider.name;
        let (login, more) = match (&self.secret, &**name) {
            (None, "anthropic") => ("`skep login claude` or ", String::new()),
            (None, "openai") => ("`skep login codex` or ", format!("; for a ChatGPT subscription, {CHATGPT_FIX}")),
            _ => ("", String::new()),
        };
        match self.secret_names().first() {
            Some(secret) => format!("run {login}`skep secret set {secret}`, or export {secret}{more}"),
            None => format!("name its key in `provider.{name}.secret`"),
        }
    }
}

impl Settings {
    /// Lets the colony use a provider.
    pub(crate) fn give(&mut self, name: &str) -> Result<()> {
        let name = name.trim().to_ascii_lowercase();
        if self.offer(&name).is_none() {
            let known: Vec<_> = self.offers.iter().map(|offer| &*offer.provider.name).collect();
            let fix = format!("pick one of {}, or describe it under [provider.NAME] in config.toml", known.join(", "));
            return Err(Error::usage(format_args!("there is no provider {name:?}; {fix}")));
        }
        if !self.given.contains(&name) {
            self.given.push(name);
        }
        Ok(())
    }

    /// For a colony that resumes: takes the day's budget, and each provider's models, tools and prices, from the config
    /// as it is now. The colony's files were masked for the old marks, so a provider whose mark has sunk is barred.
    pub(crate) fn renew(&mut self, now: &Self) {
        self.daily_budget = now.daily_budget;
        for offer in &mut self.offers {
            match now.offer(&offer.provider.name).filter(|new| new.mark >= offer.mark) {
                Some(new) => (offer.provider, offer.secret) = (new.provider.clone(), new.secret.clone()),
                None => {
                    offer.barred = Some("the config has dropped it, or lowered its mark, since the colony began".into())
                }
            }
        }
    }

    /// All that a request must fit.
    pub(super) fn budgets(&self) -> [Budget; 3] {
        [self.budget, self.daily_budget, self.launcher_budget]
    }

    pub(super) fn offer(&self, name: &str) -> Option<&Offer> {
        self.offers.iter().find(|offer| offer.provider.name == name)
    }

    pub(super) fn given_offers(&self) -> impl Iterator<Item = &Offer> {
        self.given.iter().filter_map(|name| self.offer(name))
    }

    /// The first of the colony's providers that takes `wire`. A barred one counts only if there is no other.
    pub(crate) fn speaks(&self, wire: Wire) -> Option<&str> {
        let speaking = self.given_offers().filter(|offer| offer.provider.wires.contains(&wire));
        speaking.min_by_key(|offer| offer.barred.is_some()).map(|offer| &*offer.provider.name)
    }

    /// Under a budget in money, the first of `models` that the provider of `wire` has a price for.
    pub(crate) fn priced<'a>(&self, wire: Wire, models: &[&'a str]) -> Result<Option<&'a str>> {
        let needs_price = self.budgets().iter().any(|budget| matches!(budget, Budget::Money(_)));
        let offer = self.speaks(wire).and_then(|name| self.offer(name)).filter(|_| needs_price);
        let (Some(Offer { provider, .. }), Some(first)) = (offer, models.first()) else { return Ok(None) };
        models.iter().find(|model| provider.has_price(model)).map(|model| Some(*model)).ok_or_else(|| {
            Error::usage(format_args!(
                "the budget is in money, and {first} has no known price; name another model, give the budget in \
                 tokens, or set `input` and `output` (dollars for a million tokens) under \
                 [provider.{}.price.{first:?}]",
                provider.name
            ))
        })
    }

    /// What these settings permit, one plain line each.
    pub(crate) fn authority(&self) -> Vec<String> {
        let describe = |offer: &Offer| {
            let Provider { name, url, models, tools, .. } = &offer.provider;
            let models = if models.is_empty() { "any model".to_owned() } else { models.join(", ") };
            let tools = if tools.is_empty() { String::new() } else { format!(", with its own {}", tools.join(", ")) };
            format!("may use {models} of {name} at {url} (mark: {}){tools}", offer.mark)
        };
        let budgets = [(self.budget, "itself"), (self.daily_budget, "a day, with all other colonies")];
        let budgets = budgets.into_iter().filter(|(budget, _)| *budget != Budget::None && !self.given.is_empty());
        self.given_offers()
            .map(describe)
            .chain(budgets.map(|(budget, by)| format!("may spend {budget} {by}")))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::folders::Folders;

    #[test]
    fn a_resumed_colony_follows_the_config_but_not_to_a_lower_mark() {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders { config: home.path().into(), state: home.path().into(), cache: home.path().into() };
        let settings = |toml: &str| {
            std::fs::write(home.path().join("config.toml"), toml).unwrap();
            let config = Config::load(&folders, Vec::new()).unwrap();
            config.for_subject(&Default::default()).unwrap().settings().unwrap().gateway
        };
        let mut old = settings("provider.openai.mark = 'trusted'");
        old.renew(&settings("budget.day = '5k'\nprovider.anthropic.tools = ['web_search']"));
        let [anthropic, openai] = ["anthropic", "openai"].map(|name| old.offer(name).unwrap());
        assert!(anthropic.provider.tools.iter().eq(["web_search"]) && anthropic.barred.is_none());
        assert!(openai.barred.is_some() && old.daily_budget == Budget::Tokens(5000));
    }
}
