//! Builds the gateway's policy from the keys for providers, budgets and sensitivity.

use skep_gateway::{Price, Provider};
use skep_model::gateway::{Class, ConfiguredProvider, GatewayPolicy};
use skep_model::{Error, Result};

use crate::{Config, ProviderSection};

/// The longest label in a host name. A provider's name becomes one, in `NAME.skep.internal`.
const MAX_LABEL: usize = 63;

impl Config {
    /// The gateway's policy, which offers the built-in providers and then the configured ones.
    pub(super) fn gateway_policy(&self) -> Result<GatewayPolicy> {
        let unset = ProviderSection::default();
        let mut offers = Vec::new();
        for name in Provider::BUILT_IN {
            offers.push(self.provider.get(name).unwrap_or(&unset).offer(name)?);
        }
        for (name, section) in &self.provider {
            if !Provider::BUILT_IN.contains(&name.as_str()) {
                offers.push(section.offer(name)?);
            }
        }

        let bar = |class| match class {
            Class::Open => self.sensitivity.open,
            Class::Standard => self.sensitivity.standard,
            Class::Custom => self.sensitivity.custom,
            Class::Vetted => self.sensitivity.vetted,
            Class::Restricted => self.sensitivity.restricted,
        };
        let mut policy = GatewayPolicy {
            offers,
            budget: self.budget.colony,
            daily_budget: self.budget.day,
            person_budget: self.budget.person,
            repository_budget: self.budget.repository,
            bars: Class::ALL.map(|class| (class, bar(class))).into(),
            restricted_vendors: self.sensitivity.restricted_vendors.clone(),
            ..Default::default()
        };
        for name in &self.gateway.providers {
            policy.give(name)?;
        }
        Ok(policy)
    }
}

impl ProviderSection {
    /// The provider `name`: what is built in, if anything, with this section on top.
    fn offer(&self, name: &str) -> Result<ConfiguredProvider> {
        let wrong = |cause: &str| Error::usage(format_args!("[provider.{name}] {cause}"));
        let is_label =
            name.len() <= MAX_LABEL && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        if !is_label || name.starts_with('-') || name.ends_with('-') {
            return Err(wrong(
                "needs a name of letters, digits and -, as that becomes a host's name",
            ));
        }

        let mut provider = match (Provider::built_in(name), &self.url) {
            (Some(provider), _) => provider,
            (None, Some(url)) => Provider::new(name, &[], url.clone()),
            (None, None) => {
                return Err(wrong("needs a `url`, such as \"http://127.0.0.1:8080/v1\""));
            }
        };
        provider.url = self.url.clone().unwrap_or(provider.url);
        provider.wires.extend(self.wire.concat());
        if provider.wires.is_empty() {
            return Err(wrong(
                "needs a `wire`: anthropic, gemini, openai, openai-chat or openai-responses",
            ));
        }

        provider.models = self.models.clone();
        provider.tools = self.tools.clone();
        if let Some(timeout) = self.timeout {
            provider.timeout = timeout.0;
        }
        provider.context_window = self.context_window;
        provider.aliases.extend(self.aliases.clone());

        for (model, rates) in &self.price {
            let (Some(input), Some(output)) = (rates.input, rates.output) else {
                return Err(wrong(&format!(
                    "needs both `input` and `output` to price {model}"
                )));
            };
            let mut price = Price::new(input, output);
            price.cache_read = rates.cache_read.unwrap_or(price.input);
            price.cache_write = rates.cache_write.unwrap_or(price.input);
            provider.prices.insert(model.clone(), price);
        }

        let offer = ConfiguredProvider {
            provider,
            secret: self.secret.clone(),
            mark: self.mark,
            vendor: self.vendor.clone().unwrap_or(name.to_owned()),
            barred: None,
        };
        if !offer.secret_names().is_empty() && !offer.provider.url.is_confidential() {
            return Err(wrong(
                "would send its key in the clear; use https, or a server on 127.0.0.1",
            ));
        }
        Ok(offer)
    }
}

#[cfg(test)]
mod tests {
    use skep_gateway::Budget;
    use skep_model::Folders;

    use crate::Layers;

    #[test]
    fn a_resumed_colony_follows_the_config_but_not_to_a_lower_mark() {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        };
        let settings = |toml: &str| {
            std::fs::write(home.path().join("config.toml"), toml).unwrap();
            let config = Layers::load(&folders, &Default::default()).unwrap();
            config
                .for_repository(&Default::default())
                .unwrap()
                .settings()
                .unwrap()
                .gateway
        };
        let mut old = settings("provider.openai.mark = 'trusted'");
        old.renew(&settings(
            "budget.day = '5k'\nprovider.anthropic.tools = ['web_search']",
        ));

        let anthropic = old.offer("anthropic").unwrap();
        assert!(anthropic.provider.tools.iter().eq(["web_search"]));
        assert!(anthropic.barred.is_none());
        assert!(old.offer("openai").unwrap().barred.is_some());
        assert!(old.daily_budget == Budget::Tokens(5000));
    }
}
