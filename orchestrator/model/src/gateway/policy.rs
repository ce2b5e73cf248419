//! The providers that are configured, and what one colony may do with them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skep_gateway::{Budget, Provider, Wire};

use super::{CHATGPT_FIX, Class, TrustLevel, key_names};
use crate::{Error, Result};

/// Which providers a colony may use, and within which budgets. It holds no secret, and is stored
/// in the colony's spec.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GatewayPolicy {
    /// Every configured provider, even one that the colony was not given: requests to its host go
    /// to the gateway too, which refuses them.
    pub offers: Vec<ConfiguredProvider>,
    /// The names of the providers that the colony was given, in the order given.
    pub given: Vec<String>,
    /// The colony's own budget, over all of its runs.
    pub budget: Budget,
    /// The budget that all colonies share, from midnight UTC.
    pub daily_budget: Budget,
    /// The daily budget of the API token that launched the colony.
    #[serde(default)]
    pub launcher_budget: Budget,
    /// The daily budget of the person who launched it.
    #[serde(default)]
    pub person_budget: Budget,
    /// The daily budget of its repository.
    #[serde(default)]
    pub repository_budget: Budget,
    /// The trust level that each class of paths requires.
    pub bars: BTreeMap<Class, TrustLevel>,
    /// Unless it is empty, only providers from these vendors may see restricted paths.
    pub restricted_vendors: Vec<String>,
    /// The class of the colony's task, once it is admitted with a provider.
    pub class: Option<Class>,
    /// The names of the base's files that end in `.key`, in lower case. If they are known, any
    /// other word with that ending in a task is taken for code, such as `event.key`.
    #[serde(default)]
    pub key_files: Option<Vec<String>>,
}

/// A configured provider, with what skep knows about it beyond what the gateway needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfiguredProvider {
    /// What the gateway needs to forward a request to it.
    pub provider: Provider,
    /// The name of the secret that holds its key, if the config gives one.
    pub secret: Option<String>,
    /// Its trust level.
    pub mark: TrustLevel,
    /// Who runs it, to compare with [`GatewayPolicy::restricted_vendors`].
    pub vendor: String,
    /// Why this colony may not use it, if it is barred.
    pub barred: Option<String>,
}

impl ConfiguredProvider {
    /// The secrets that can hold its key, of which one must have a value. It is empty for a
    /// provider that needs no key, such as a local server.
    pub fn secret_names(&self) -> Vec<&str> {
        match &self.secret {
            Some(name) => vec![name.as_str()],
            None => key_names(&self.provider.name).to_vec(),
        }
    }

    /// Tells the user how to give this provider a key.
    pub fn key_hint(&self) -> String {
        let name = &self.provider.name;
        let (login, more) = match (&self.secret, name.as_str()) {
            (None, "anthropic") => ("`skep login claude` or ", String::new()),
            (None, "openai") => (
                "`skep login codex` or ",
                format!("; for a ChatGPT subscription, {CHATGPT_FIX}"),
            ),
            (None, "google") => ("`skep login gemini` or ", String::new()),
            _ => ("", String::new()),
        };
        match self.secret_names().first() {
            Some(secret) => {
                format!("run {login}`skep secret set {secret}`, or export {secret}{more}")
            }
            None => format!("name its key in `provider.{name}.secret`"),
        }
    }

    /// Its line in [`GatewayPolicy::authority`].
    fn authority(&self) -> String {
        let Provider {
            name,
            url,
            models,
            tools,
            ..
        } = &self.provider;
        let models = if models.is_empty() {
            "any model".to_owned()
        } else {
            models.join(", ")
        };
        let tools = if tools.is_empty() {
            String::new()
        } else {
            format!(", with its own {}", tools.join(", "))
        };
        format!(
            "may use {models} of {name} at {url} (trust level: {}){tools}",
            self.mark
        )
    }
}

impl GatewayPolicy {
    /// Lets the colony use a provider. Fails if none of that name is configured.
    pub fn give(&mut self, name: &str) -> Result<()> {
        let name = name.trim().to_ascii_lowercase();
        let wires = &self.require(&name)?.provider.wires;
        // That wire takes no limit on output, so no budget would hold a guest's requests.
        if wires.contains(&Wire::SystemOne) {
            return Err(Error::usage(format_args!(
                "a colony cannot use {name}, as the wire `typesafe` is only for `routing.classifier`"
            )));
        }
        if !self.given.contains(&name) {
            self.given.push(name);
        }
        Ok(())
    }

    /// The provider of this name. Fails if none is configured.
    pub fn require(&self, name: &str) -> Result<&ConfiguredProvider> {
        self.offer(name).ok_or_else(|| {
            let known: Vec<_> = self
                .offers
                .iter()
                .map(|offer| &*offer.provider.name)
                .collect();
            Error::usage(format_args!(
                "there is no provider {name:?}; pick one of {}, or describe it under [provider.NAME] in config.toml",
                known.join(", ")
            ))
        })
    }

    /// Updates a colony that resumes: takes the day's budget, and each provider's models, tools and
    /// prices, from the `current` config.
    ///
    /// The colony's files were masked for the old trust levels, so a provider whose level is now
    /// lower is barred, as is one that is no longer configured.
    pub fn renew(&mut self, current: &Self) {
        self.daily_budget = current.daily_budget;
        self.person_budget = current.person_budget;
        self.repository_budget = current.repository_budget;
        for offer in &mut self.offers {
            if let Some(new) = current.offer(&offer.provider.name)
                && new.mark >= offer.mark
            {
                offer.provider = new.provider.clone();
                offer.secret = new.secret.clone();
            } else {
                let reason =
                    "the config has dropped it, or lowered its trust level, since the colony began";
                offer.barred = Some(reason.into());
            }
        }
    }

    /// Every budget that a request must fit.
    pub fn budgets(&self) -> [Budget; 5] {
        [
            self.budget,
            self.daily_budget,
            self.launcher_budget,
            self.person_budget,
            self.repository_budget,
        ]
    }

    /// The provider of this name, if the config had one.
    pub fn offer(&self, name: &str) -> Option<&ConfiguredProvider> {
        self.offers.iter().find(|offer| offer.provider.name == name)
    }

    /// The providers that the colony was given, barred or not.
    pub fn given_offers(&self) -> impl Iterator<Item = &ConfiguredProvider> {
        self.given.iter().filter_map(|name| self.offer(name))
    }

    /// The name of the first of the colony's providers that speaks `wire`. A barred one counts only
    /// if there is no other.
    pub fn speaks(&self, wire: Wire) -> Option<&str> {
        self.given_offers()
            .filter(|offer| offer.provider.wires.contains(&wire))
            .min_by_key(|offer| offer.barred.is_some())
            .map(|offer| &*offer.provider.name)
    }

    /// Under a budget in money, picks the first of `models` that has a price at the provider for
    /// `wire`, and fails if none has. Returns `None` if no price is needed, or if there is no such
    /// provider or no model to pick from.
    pub fn priced<'a>(&self, wire: Wire, models: &[&'a str]) -> Result<Option<&'a str>> {
        let needs_price = self
            .budgets()
            .iter()
            .any(|budget| matches!(budget, Budget::Money(_)));
        if !needs_price {
            return Ok(None);
        }
        let Some(offer) = self.speaks(wire).and_then(|name| self.offer(name)) else {
            return Ok(None);
        };
        let Some(first) = models.first() else {
            return Ok(None);
        };

        match models.iter().find(|model| offer.provider.has_price(model)) {
            Some(model) => Ok(Some(*model)),
            None => Err(Error::usage(format_args!(
                "the budget is in money, and {first} has no known price; name another model, give \
                 the budget in tokens, or set `input` and `output` (dollars for a million tokens) \
                 under [provider.{}.price.{first:?}]",
                offer.provider.name
            ))),
        }
    }

    /// What this policy permits, as lines to show the user.
    pub fn authority(&self) -> Vec<String> {
        if self.given.is_empty() {
            return Vec::new();
        }
        let mut lines: Vec<_> = self
            .given_offers()
            .map(ConfiguredProvider::authority)
            .collect();
        for (budget, scope) in [
            (self.budget, "itself"),
            (self.daily_budget, "a day, with all other colonies"),
        ] {
            if budget != Budget::None {
                lines.push(format!("may spend {budget} {scope}"));
            }
        }
        lines
    }
}
