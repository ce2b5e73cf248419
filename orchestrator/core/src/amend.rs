//! Changes what a colony may reach, whether it is queued, runs or has ended.
//!
//! A change is stored first, and then sent to the broker if there is one. A keeper reads what is
//! stored after it has left the queue, so a change meets each run in one of the two ways.

use serde::{Deserialize, Serialize};
use skep_config::Config;
use skep_model::network::{Action, Amendment, Amendments, Extent, Via};
use skep_model::{Error, Fault, LogEvent, Progress, Result, Status};
use skep_node::call::Call;
use skep_proxy::{Overlap, Rule};
use skep_store::{Colony, EventLog, Lock, StoredSpec, activity};

use crate::Skep;

/// A change to a colony's network rules. It is made whole, or not at all.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RuleChange {
    /// Each rule, with what to do with it, in order.
    pub steps: Vec<(Action, Rule)>,
    /// Whether it is for later colonies of the repository too.
    pub extent: Extent,
    /// Where the operator asked for it.
    pub via: Via,
}

impl RuleChange {
    /// Adds a step for each of `rules`, which are written as `--allow` takes them.
    pub fn and(mut self, action: Action, rules: &[String]) -> Result<Self> {
        for text in rules {
            self.steps
                .push((action, text.parse().map_err(Error::usage)?));
        }
        Ok(self)
    }

    fn describe(&self) -> String {
        let steps: Vec<_> = self
            .steps
            .iter()
            .map(|(action, rule)| match action {
                Action::Allow => format!("allow {rule}"),
                Action::Deny => format!("deny {rule}"),
                Action::Lift => format!("lift {rule}"),
            })
            .collect();
        let extent = match self.extent {
            Extent::Colony => "",
            Extent::Repository => ", for the repository",
        };
        steps.join(", ") + extent
    }

    fn rules(&self, wanted: Action) -> impl Iterator<Item = &Rule> {
        self.steps
            .iter()
            .filter(move |(action, _)| *action == wanted)
            .map(|(_, rule)| rule)
    }
}

impl Skep {
    /// Changes a colony's network rules for this run and all later ones, and records that in its
    /// event log. Once it returns, the proxy enforces them.
    ///
    /// Only the operator may ask for this. It never lifts a deny rule of the launch.
    #[tracing::instrument(skip_all, fields(colony = id))]
    pub fn amend(&self, id: &str, change: &RuleChange, progress: &mut dyn Progress) -> Result<()> {
        if change.steps.is_empty() {
            return Ok(());
        }
        let record = self.find(id)?;
        record.check_not_in_lab()?;
        let spec = self.spec(&record.id)?;
        let colony = spec.colony();

        let _turn = colony.lock(Lock::Amending, progress)?;
        let amendments = self.check_change(&spec, change, progress)?;
        if change.extent == Extent::Repository {
            self.add_to_config(&spec, change)?;
        }
        colony.save_amendments(amendments)?;
        let changes = change.steps.iter().map(|(action, rule)| Amendment::Rule {
            action: *action,
            rule: rule.to_string(),
            extent: change.extent,
            via: change.via,
        });
        log(&spec, changes)?;
        self.record_for(&record, activity::Action::Grant, change.describe());

        self.tell_broker(&colony).map_err(|error| {
            error.map_cause(|cause| format!("the change is stored, but not yet in force: {cause}"))
        })?;
        self.deny_in_children(&spec.id, change, progress)
    }

    /// The colony's amendments as they would be after `change`. Fails if a new allow rule could
    /// have no effect, and warns if a deny rule takes a part of one.
    fn check_change(
        &self,
        spec: &StoredSpec,
        change: &RuleChange,
        progress: &mut dyn Progress,
    ) -> Result<Amendments> {
        let mut amendments = spec.colony().amendments()?;
        for (action, rule) in &change.steps {
            amendments.apply(*action, rule)?;
        }
        spec.settings.egress.amended(&amendments).proxy_policy()?;

        for rule in change.rules(Action::Allow) {
            let of_launch = "it comes from the launch's flags, your config.toml or the repository's .skep/config.toml, and stays for this colony";
            check_against(rule, &spec.settings.egress.deny, of_launch, progress)?;
            let added = "it was added after the launch, so lift it first";
            check_against(rule, &amendments.deny, added, progress)?;
            self.check_against_config(spec, rule)?;
        }
        Ok(amendments)
    }

    /// A deny rule that the config has gained since the launch does not bind the colony. It must
    /// still not be passed by unawares.
    fn check_against_config(&self, spec: &StoredSpec, allow: &Rule) -> Result<()> {
        let config = Config::for_names(&self.folders, spec.repository_names())?;
        let binding = spec.network()?.deny;
        for text in &config.network.deny {
            let deny: Rule = text.parse().map_err(Error::usage)?;
            let is_binding = binding.iter().any(|rule| rule.is_same_as(&deny));
            let overlap = deny.overlap(allow);
            if overlap == Overlap::Whole || (overlap == Overlap::Part && !is_binding) {
                let advice = "it is in `network.deny` of your config.toml; take it out there, or deny it for this colony too";
                return Err(overruled(allow, &deny, advice));
            }
        }
        Ok(())
    }

    /// Adds the rules to the repository's section of the operator's config.
    fn add_to_config(&self, spec: &StoredSpec, change: &RuleChange) -> Result<()> {
        let Some(repository) = &spec.repository else {
            return Err(Error::usage(format_args!(
                "colony {} has no repository; change the rule for the colony alone",
                spec.id
            )));
        };
        if change.rules(Action::Lift).next().is_some() {
            return Err(Error::usage(
                "a repository's deny rule is lifted in your config.toml",
            ));
        }
        for (action, key) in [(Action::Allow, "allow"), (Action::Deny, "deny")] {
            for rule in change.rules(action) {
                let item = rule.to_string();
                skep_config::add_for_repository(
                    &self.folders,
                    repository,
                    ["network", key],
                    &item,
                )?;
            }
        }
        Ok(())
    }

    /// Gives the stored amendments to the colony's broker, if it has one or is getting one.
    fn tell_broker(&self, colony: &Colony) -> Result<()> {
        let is_starting = |status| status == Status::Starting;
        let record = self.store()?.await_change(&colony.id, is_starting)?;
        if record.status != Status::Queued {
            let amendments = colony.amendments_to_enforce(&self.folders)?;
            self.call_now(&record, &Call::Amend(amendments))?;
        }
        Ok(())
    }

    /// The checks that are under way run the colony's code too. They are given no allow rule, as
    /// some child colonies are meant to reach nothing.
    fn deny_in_children(
        &self,
        id: &str,
        change: &RuleChange,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let mut denials = change.clone();
        denials.extent = Extent::Colony;
        denials.steps.retain(|(action, _)| *action == Action::Deny);
        for child in self.store()?.children_of(id)? {
            if child.status.is_live() {
                self.amend(&child.id, &denials, progress)?;
            }
        }
        Ok(())
    }
}

/// Appends `changes` to the colony's event log.
pub(crate) fn log(spec: &StoredSpec, changes: impl IntoIterator<Item = Amendment>) -> Result<()> {
    for change in changes {
        let mut log = EventLog::create(&spec.colony())?.hiding(spec.passwords());
        log.add(LogEvent::Amended(change))?;
    }
    Ok(())
}

/// Fails with `advice` if one of `denials` leaves nothing of `allow`, and names each that takes a
/// part of it.
fn check_against(
    allow: &Rule,
    denials: &[Rule],
    advice: &str,
    progress: &mut dyn Progress,
) -> Result<()> {
    for deny in denials {
        match deny.overlap(allow) {
            Overlap::Whole => return Err(overruled(allow, deny, advice)),
            Overlap::Part => progress.say(format_args!(
                "the deny rule `{deny}` still wins over `{allow}`"
            )),
            Overlap::None => {}
        }
    }
    Ok(())
}

fn overruled(allow: &Rule, deny: &Rule, advice: &str) -> Error {
    Error::new(
        Fault::Policy,
        format_args!(
            "nothing was changed, as the deny rule `{deny}` wins over `{allow}`: {advice}"
        ),
    )
}
