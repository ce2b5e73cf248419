//! The last layer: what the flags of `skep run`, or the fields of an API request, set for one
//! colony.

use serde::{Deserialize, Serialize};
use skep_model::Result;

use crate::file::Found;
use crate::schema::SCHEMA;
use crate::source::Source;

/// One field for each flag that sets a key, named as that flag. Values are as the user wrote them,
/// and [`Layers::load`](super::Layers::load) checks them.
///
/// It has no `Debug`, since `env` may hold a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    /// How messages name these fields.
    pub spelling: Spelling,
    /// Sets `colony.on`.
    pub on: Option<String>,
    /// Sets `sandbox.backend`. No field of the API leads here.
    pub sandbox: Option<String>,
    /// Sets `colony.image`.
    pub image: Option<String>,
    /// Turns `colony.docker` on.
    pub docker: bool,
    /// Turns `setup.skip` on.
    pub no_setup: bool,
    /// Adds to `colony.ports`.
    pub port: Vec<String>,
    /// Sets `colony.model`.
    pub model: Option<String>,
    /// Sets `colony.cpus`.
    pub cpus: Option<String>,
    /// Sets `colony.memory`.
    pub memory: Option<String>,
    /// Sets `limits.timeout`.
    pub timeout: Option<String>,
    /// Sets `colony.user`.
    pub user: Option<String>,
    /// Adds to `colony.env`.
    pub env: Vec<String>,
    /// Adds to `colony.mounts`.
    pub mount: Vec<String>,
    /// Adds to `gateway.providers`.
    pub provider: Vec<String>,
    /// Sets `budget.colony`.
    pub budget: Option<String>,
    /// Adds to `network.allow`.
    pub allow: Vec<String>,
    /// Adds to `network.deny`.
    pub deny: Vec<String>,
    /// Adds to `network.secrets`.
    pub secret: Vec<String>,
    /// Adds to `network.upstream-ca`.
    pub upstream_ca: Vec<String>,
    /// Adds to `network.resolve`.
    pub resolve: Vec<String>,
}

/// How an override is named to the person who gave it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spelling {
    /// As on the command line: `--budget`.
    #[default]
    Flag,
    /// As in an API request: `budget`.
    Field,
}

impl Spelling {
    fn name(self, flag: &str) -> String {
        match self {
            Self::Flag => flag.to_owned(),
            Self::Field => flag.trim_start_matches('-').replace('-', "_"),
        }
    }
}

impl Overrides {
    /// Checks each value against the key that its flag sets.
    pub(super) fn check(&self) -> Result<Vec<Found>> {
        let mut checked = Vec::new();
        for (flag, texts) in self.by_flag() {
            let key = SCHEMA.set_by(flag).expect("a key declares the flag");
            for text in texts {
                let source = Source::Override(self.spelling.name(flag));
                checked.push(Found::outside_files(key, &text, source)?);
            }
        }
        Ok(checked)
    }

    fn by_flag(&self) -> [(&'static str, Vec<String>); 20] {
        let single = |text: &Option<String>| text.as_slice().to_vec();
        let switch = |is_on: bool| single(&is_on.then(|| "true".to_owned()));
        [
            ("--on", single(&self.on)),
            ("--sandbox", single(&self.sandbox)),
            ("--image", single(&self.image)),
            ("--docker", switch(self.docker)),
            ("--no-setup", switch(self.no_setup)),
            ("--port", self.port.clone()),
            ("--model", single(&self.model)),
            ("--cpus", single(&self.cpus)),
            ("--memory", single(&self.memory)),
            ("--timeout", single(&self.timeout)),
            ("--user", single(&self.user)),
            ("--env", self.env.clone()),
            ("--mount", self.mount.clone()),
            ("--provider", self.provider.clone()),
            ("--budget", single(&self.budget)),
            ("--allow", self.allow.clone()),
            ("--deny", self.deny.clone()),
            ("--secret", self.secret.clone()),
            ("--upstream-ca", self.upstream_ca.clone()),
            ("--resolve", self.resolve.clone()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_overrides_are_the_flags_that_the_keys_declare() {
        let declared: BTreeSet<_> = SCHEMA.keys().filter_map(|key| key.flag).collect();
        let overrides = Overrides::default().by_flag().map(|(flag, _)| flag);
        assert_eq!(BTreeSet::from(overrides), declared);
    }

    #[test]
    fn a_wrong_override_is_named_as_its_user_wrote_it() {
        for (spelling, start) in [
            (Spelling::Flag, "--budget: "),
            (Spelling::Field, "budget: "),
        ] {
            let overrides = Overrides {
                spelling,
                budget: Some("plenty".to_owned()),
                ..Overrides::default()
            };
            let message = overrides.check().err().unwrap().to_string();
            assert!(message.starts_with(start), "{message}");
        }
    }
}
