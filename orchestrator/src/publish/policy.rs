//! What the operator's config says about publishing, as it is now.

use std::time::Duration;

use skep_git::Git;
use skep_ledger::{Outcome, Permit};

use crate::colony::Spec;
use crate::config::{self, Config, Effective, Mode, Subject};
use crate::error::{Error, Result};
use crate::forges::Forges;
use crate::units::Span;

pub(crate) struct Policy {
    pub(super) config: Effective,
    pub(crate) forges: Forges,
    pub(super) mode: Mode,
    /// What hidden code points lead to, unless the screening is off.
    pub(super) screening: Option<Outcome>,
    demanded: Vec<Permit>,
    /// Whether the train may merge with no person's approval.
    train: bool,
}

impl Policy {
    pub(crate) fn new(config: Effective) -> Result<Self> {
        let mode = config.mode()?;
        let screening = match &*config.one::<String>("publish.screening")?.to_ascii_lowercase() {
            "off" => None,
            "block" => Some(Outcome::Hold),
            "auto" if mode == Mode::Hardened => Some(Outcome::Hold),
            _ => Some(Outcome::Warn),
        };
        let permit = |name: &String| serde_json::from_value(name.to_ascii_lowercase().into()).map_err(Error::usage);
        Ok(Self {
            demanded: config.list("publish.approve")?.iter().map(permit).collect::<Result<_>>()?,
            train: config.one("train.enabled")?,
            forges: Forges::of(&config)?,
            config,
            mode,
            screening,
        })
    }

    /// For a colony, with the `.skep/` of its base.
    pub(super) fn of(spec: &Spec) -> Result<Self> {
        let checkout = spec.checkout()?;
        let source = checkout.source_at(&Git::from_env(), checkout.base(), &spec.folders.cache)?;
        let names = [checkout.source().to_owned()].into_iter().chain(spec.repository.clone()).collect();
        let subject = Subject { names, own_file: source.base_file(config::REPOSITORY_FILE)? };
        Self::new(Config::load(&spec.folders, Vec::new())?.for_subject(&subject)?)
    }

    /// The lines to run on a candidate. Those that the repository names are held to the allow-list.
    pub(crate) fn checks(&self) -> Result<Vec<String>> {
        let checked = |(line, is_repositorys): (String, bool)| {
            if is_repositorys { self.config.check_line(&line).map(|()| line) } else { Ok(line) }
        };
        self.config.listed("checks.run").into_iter().map(checked).collect()
    }

    /// Whether only a person can allow this, for a candidate whose gates were `clean` or not.
    pub(super) fn needs_person(&self, permit: Permit, clean: bool) -> bool {
        let train_may = self.train && (self.mode == Mode::Greenfield || self.mode == Mode::Guarded && clean);
        self.demanded.contains(&permit) || permit == Permit::Release || permit == Permit::Merge && !train_may
    }

    pub(super) fn time(&self, name: &str) -> Result<Duration> {
        match &*self.config.one::<String>(name)? {
            "0" => Ok(Duration::ZERO),
            _ => Ok(self.config.one::<Span>(name)?.0),
        }
    }

    /// The item of `train.deny` that covers `repository`: its owner, with or without the host, or any start of its name.
    pub(super) fn denier(&self, repository: &str) -> Result<Option<String>> {
        let repository = repository.to_lowercase();
        let owner = repository.rsplit('/').nth(1);
        Ok(self.config.list::<String>("train.deny")?.into_iter().find(|item| {
            let item = deny_name(item);
            owner == Some(&item)
                || format!("/{repository}/").contains(&format!("/{item}/")) && item.contains(['/', '.'])
        }))
    }
}

/// An item of `train.deny` as it would stand in `host/owner/name`: with no scheme, login, port or `.git`.
fn deny_name(item: &str) -> String {
    let item = item.trim().trim_matches('/').to_lowercase();
    // git would take `host:3000/owner` for ssh's `host:path`.
    let port = item.split('/').next().and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    let url = format!("{}{item}/", if port.is_some() { "https://" } else { "" });
    let name = skep_git::repository_name(&url).unwrap_or(item);
    name.trim_end_matches('/').trim_end_matches(".git").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Fault;
    use crate::folders::Folders;

    fn policy(toml: &str, own_file: &str) -> Policy {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config.toml"), toml).unwrap();
        let folders = Folders { config: home.path().into(), state: home.path().into(), cache: home.path().into() };
        let subject = Subject { names: vec!["h.test/acme/app".into()], own_file: Some(own_file.into()) };
        Policy::new(Config::load(&folders, Vec::new()).unwrap().for_subject(&subject).unwrap()).unwrap()
    }

    #[test]
    fn the_mode_says_who_may_merge_and_a_repository_can_only_tighten_it() {
        let merges = |toml: &str, own| [true, false].map(|clean| !policy(toml, own).needs_person(Permit::Merge, clean));
        let train = |mode: &str| format!("mode = '{mode}'\n[org.'h.test/acme']\ntrain.enabled = true");
        assert_eq!(merges("mode = 'greenfield'", "train.enabled = true"), [false, false]);
        assert_eq!(merges(&train("hardened"), "mode = 'greenfield'"), [false, false]);
        assert_eq!(merges(&train("Guarded"), ""), [true, false]);
        assert_eq!(merges(&train("greenfield"), ""), [true, true]);
        assert_eq!(merges(&train("greenfield"), "mode = 'hardened'"), [false, false]);
        assert_eq!(merges(&train("greenfield"), "publish.approve = ['merge']"), [false, false]);
    }

    #[test]
    fn a_repositorys_check_must_be_on_the_allow_list_in_hardened_mode() {
        let fault =
            |toml, line: &str| policy(toml, &format!("checks.run = [{line:?}]")).checks().err().map(|e| e.fault);
        for line in ["cargo test --locked", "npm ci && npm test", "make -j2 'a b'", "python3 -m pytest"] {
            assert_eq!(fault("", line), None, "{line}");
        }
        for line in ["cargo publish", "sh x", "./make", "make; curl x", "make && curl x", "make $(x)", "make & x", ""] {
            assert_eq!(fault("", line), Some(Fault::Refused), "{line}");
        }
        assert_eq!([fault("commands.allow = ['sh x']", "sh x y"), fault("mode = 'guarded'", "a | b")], [None; 2]);
        assert_eq!(fault("commands.usual = false", "make"), Some(Fault::Refused));
        assert!(policy("checks.run = ['a | b']", "").checks().is_ok());
    }

    #[test]
    fn the_deny_list_covers_an_organisation_however_it_is_written() {
        let denies =
            |item: &str| policy(&format!("train.deny = ['{item}']"), "").denier("h.test/Acme/app").unwrap().is_some();
        assert_eq!(["acme", "H.test/ACME/", "https://h.test/acme", "acme/app", "h.test"].map(denies), [true; 5]);
        let as_urls = ["https://h.test", "h.test:3000/acme", "h.test:3000", "git@h.test:acme/app.git", "acme/app.git"];
        assert_eq!(as_urls.map(denies), [true; 5]);
        assert_eq!(["acm", "app", "other.test/acme", "h.test/acme2"].map(denies), [false; 4]);
    }
}
