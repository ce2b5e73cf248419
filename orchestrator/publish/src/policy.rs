//! What the operator's config says about publishing, as it is now.

use skep_config::{Config, Layers, Screening, Subject};
use skep_forge::PIPELINE_FILE;
use skep_git::{Checkout, Git};
use skep_ledger::{Approvers, Outcome, Permit};
use skep_model::forges::Forges;
use skep_model::{Folders, Mode, Result};
use skep_store::StoredSpec;

use crate::pipeline;

/// The settings that decide what skep may publish and merge without a person. They are read anew
/// for each publisher, so a change also holds for colonies that have already run.
pub(crate) struct Policy {
    pub(super) config: Config,
    /// The forges that skep knows.
    pub forges: Forges,
    pub(super) mode: Mode,
    /// What hidden Unicode characters lead to. `None` if the screening is off.
    pub(super) screening: Option<Outcome>,
    /// The effects in `publish.approve`, which always wait for a person.
    always_need_person: Vec<Permit>,
    /// Whether the train may merge with no person's approval, where the mode allows that.
    train_enabled: bool,
    /// The colony's launcher, if they may not approve its work.
    pub(super) barred: Option<String>,
}

impl Policy {
    /// Reads the policy from `config`. Fails if one of its settings is not valid.
    pub(crate) fn new(config: Config) -> Result<Self> {
        let mode = config.mode;
        let screening = match config.publish.screening {
            Screening::Off => None,
            Screening::Block => Some(Outcome::Hold),
            Screening::Auto if mode == Mode::Hardened => Some(Outcome::Hold),
            Screening::Auto | Screening::Warn => Some(Outcome::Warn),
        };
        Ok(Self {
            always_need_person: config.publish.approve.clone(),
            train_enabled: config.train.enabled,
            barred: None,
            forges: config.forges()?,
            config,
            mode,
            screening,
        })
    }

    /// The policy for a colony. The repository's own config is read from the base, so that the
    /// colony's work cannot change it.
    pub(super) fn of(spec: &StoredSpec) -> Result<Self> {
        let checkout = spec.checkout()?;
        let source = checkout.source_at(&Git::from_env(), checkout.base(), &spec.folders.cache)?;
        let mut names = vec![checkout.source().to_owned()];
        names.extend(spec.repository.clone());
        let subject = Subject {
            names,
            own_file: source.base_file(skep_config::REPOSITORY_FILE)?,
        };
        let config = Layers::load(&spec.folders, &Default::default())?.for_repository(&subject)?;
        let barred = if config.approval.by_launcher {
            None
        } else {
            spec.person.clone()
        };
        Ok(Self {
            barred,
            ..Self::new(config)?
        })
    }

    /// Those whose approvals count. One that the launcher gave before the bar was set does not.
    pub(super) fn approvers(&self, folders: &Folders) -> Approvers {
        Approvers::at(&folders.config).barring(self.barred.clone())
    }

    /// Gives `checkout` the paths that are denied now: those of the config, and all that its
    /// base's GitLab pipeline includes.
    pub(super) fn deny_in(&self, checkout: &mut Checkout) -> Result<()> {
        let mut rules = self.config.rules()?;
        if let Some(base) = checkout.base()
            && rules.denied.iter().any(|path| path == PIPELINE_FILE)
        {
            let repository = checkout.destination(&Git::from_env())?;
            rules.denied.extend(pipeline::included(&repository, base)?);
        }
        Ok(checkout.deny_as(rules)?)
    }

    /// The command lines of `checks.run`. Fails if the repository's own config names one that the
    /// allow-list refuses.
    pub(crate) fn checks(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for line in &self.config.checks.run {
            if line.is_from_repository() {
                self.config.check_line(&line.value)?;
            }
            lines.push(line.value.clone());
        }
        Ok(lines)
    }

    /// Whether only a person can allow this. `is_clean` says that every gate passed, with no
    /// warning and no release.
    pub(super) fn needs_person(&self, permit: Permit, is_clean: bool) -> bool {
        if permit == Permit::Release || self.always_need_person.contains(&permit) {
            return true;
        }
        let mode_allows_train =
            self.mode == Mode::Greenfield || (self.mode == Mode::Guarded && is_clean);
        let train_may_merge = self.train_enabled && mode_allows_train;
        permit == Permit::Merge && !train_may_merge
    }

    /// The item of `train.deny` that covers `repository`, if there is one. An item can be the owner
    /// alone, or whole parts of `host/owner/name` in a row.
    pub(super) fn denied_by(&self, repository: &str) -> Option<String> {
        let repository = repository.to_lowercase();
        // On GitLab, each group above the repository owns it.
        let mut owners: Vec<_> = repository.split('/').skip(1).collect();
        owners.pop();
        let path = format!("/{repository}/");
        for item in &self.config.train.deny {
            let name = deny_name(item);
            // A bare word stands only for an owner, never for a repository of that name.
            let is_host_or_path = name.contains(['/', '.']);
            if owners.contains(&name.as_str())
                || (is_host_or_path && path.contains(&format!("/{name}/")))
            {
                return Some(item.clone());
            }
        }
        None
    }
}

/// An item of `train.deny` as it would stand in `host/owner/name`: with no scheme, login, port or
/// `.git`.
fn deny_name(item: &str) -> String {
    let item = item.trim().trim_matches('/').to_lowercase();
    let host = item.split('/').next().unwrap_or_default();
    let has_port = host
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    // Without a scheme, git would take `host:3000/owner` for ssh's `host:path`.
    let scheme = if has_port { "https://" } else { "" };
    let url = format!("{scheme}{item}/");
    let name = skep_git::repository_name(&url).unwrap_or(item);
    name.trim_end_matches('/')
        .trim_end_matches(".git")
        .to_owned()
}

#[cfg(test)]
mod tests {
    use skep_model::Fault;

    use super::*;

    /// The policy for `h.test/acme/app`, from the operator's config `toml` and the repository's
    /// `own_file`.
    fn policy(toml: &str, own_file: &str) -> Policy {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config.toml"), toml).unwrap();
        let folders = Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        };
        let subject = Subject {
            names: vec!["h.test/acme/app".into()],
            own_file: Some(own_file.into()),
        };
        let config = Layers::load(&folders, &Default::default()).unwrap();
        Policy::new(config.for_repository(&subject).unwrap()).unwrap()
    }

    /// Whether the train may merge a clean candidate, and whether it may merge one that is not.
    fn train_merges(toml: &str, own_file: &str) -> [bool; 2] {
        [true, false].map(|is_clean| !policy(toml, own_file).needs_person(Permit::Merge, is_clean))
    }

    /// An operator's config with this mode, and the train enabled.
    fn with_train(mode: &str) -> String {
        format!("mode = '{mode}'\n[org.'h.test/acme']\ntrain.enabled = true")
    }

    #[test]
    fn the_mode_says_what_the_train_may_merge() {
        assert_eq!(train_merges(&with_train("Guarded"), ""), [true, false]);
        assert_eq!(train_merges(&with_train("greenfield"), ""), [true, true]);
    }

    #[test]
    fn a_repository_cannot_loosen_who_may_merge() {
        assert_eq!(
            train_merges("mode = 'greenfield'", "train.enabled = true"),
            [false, false]
        );
        assert_eq!(
            train_merges(&with_train("hardened"), "mode = 'greenfield'"),
            [false, false]
        );
    }

    #[test]
    fn a_repository_can_tighten_who_may_merge() {
        let toml = with_train("greenfield");
        assert_eq!(train_merges(&toml, "mode = 'hardened'"), [false, false]);
        assert_eq!(
            train_merges(&toml, "publish.approve = ['merge']"),
            [false, false]
        );
    }

    /// How a repository's check `line` is refused under the operator's config `toml`, if it is.
    fn fault(toml: &str, line: &str) -> Option<Fault> {
        let checks = policy(toml, &format!("checks.run = [{line:?}]")).checks();
        checks.err().map(|error| error.fault())
    }

    #[test]
    fn a_repositorys_check_must_be_on_the_allow_list_in_hardened_mode() {
        for line in [
            "cargo test --locked",
            "npm ci && npm test",
            "make -j2 'a b'",
            "python3 -m pytest",
        ] {
            assert_eq!(fault("", line), None, "{line}");
        }
        for line in [
            "cargo publish",
            "sh x",
            "./make",
            "make; curl x",
            "make && curl x",
            "make $(x)",
            "make & x",
            "",
        ] {
            assert_eq!(fault("", line), Some(Fault::Refused), "{line}");
        }
    }

    #[test]
    fn the_operator_can_widen_or_empty_the_allow_list() {
        assert_eq!(fault("commands.allow = ['sh x']", "sh x y"), None);
        assert_eq!(
            fault("commands.usual = false", "make"),
            Some(Fault::Refused)
        );
    }

    #[test]
    fn a_repository_may_name_any_check_in_guarded_mode() {
        assert_eq!(fault("mode = 'guarded'", "a | b"), None);
    }

    #[test]
    fn the_operator_may_name_any_check() {
        assert!(policy("checks.run = ['a | b']", "").checks().is_ok());
    }

    /// Whether this item of `train.deny` covers `h.test/Acme/app`.
    fn denies(item: &str) -> bool {
        let policy = policy(&format!("train.deny = ['{item}']"), "");
        policy.denied_by("h.test/Acme/app").is_some()
    }

    #[test]
    fn the_deny_list_covers_an_organisation_however_it_is_written() {
        let as_names = [
            "acme",
            "H.test/ACME/",
            "https://h.test/acme",
            "acme/app",
            "h.test",
        ];
        assert_eq!(as_names.map(denies), [true; 5]);
        let as_urls = [
            "https://h.test",
            "h.test:3000/acme",
            "h.test:3000",
            "git@h.test:acme/app.git",
            "acme/app.git",
        ];
        assert_eq!(as_urls.map(denies), [true; 5]);
    }

    #[test]
    fn the_deny_list_covers_no_name_that_is_only_alike() {
        let others = ["acm", "app", "other.test/acme", "h.test/acme2"];
        assert_eq!(others.map(denies), [false; 4]);
    }
}
