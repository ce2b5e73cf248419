//! Starts a colony for each issue that an allowed person has labelled.

use std::fs::{self, File};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_config::Config;
use skep_forge::{Forge, Issue, Labelling};
use skep_git::{Git, Source};
use skep_model::{Context, Error, Progress, Result};
use skep_publish::forge;
use skep_store::access::{People, Role};
use skep_store::activity::Actor;
use skep_store::budgets::{self, Owners};
use skep_store::{check_write_switch, create_private};

use crate::{JobOutcome, LaunchRequest, Skep, Work};

/// The most colonies that one round starts for a repository. The next round then sees what they have
/// spent.
const MOST_AT_ONCE: usize = 3;

/// The note that an issue has been taken up. It outlasts the colony.
#[derive(Serialize, Deserialize)]
struct Claim {
    /// The id of the event of its labelling.
    labelling: u64,
    /// Whether no colony came of it. Labelling the issue again then starts another try.
    has_failed: bool,
}

/// A repository whose issues are watched.
struct Watched<'a> {
    /// Its path or URL.
    place: &'a str,
    /// `host/owner/name`.
    name: String,
    config: Config,
}

impl Skep {
    /// One round: starts a colony, which publishes its work, for each issue with `issues.label` that
    /// has had none. What holds up one repository or issue is reported to `progress`.
    pub fn start_labelled_issues(&self, progress: &mut dyn Progress) -> Result<()> {
        let issues = Config::general(&self.folders)?.issues;
        if issues.label.is_some() && issues.repositories.is_empty() {
            return Err(Error::usage(
                "`issues.label` is set; name the repositories to watch in `issues.repositories`",
            ));
        }
        for place in &issues.repositories {
            check_write_switch(&self.folders)?;
            let expanded = skep_config::expand_home(place);
            if let Err(error) = self.watch(&expanded.to_string_lossy(), progress) {
                progress(
                    error
                        .map_cause(|cause| format!("the issues of {place}: {cause}"))
                        .into(),
                );
            }
        }
        Ok(())
    }

    fn watch(&self, place: &str, progress: &mut dyn Progress) -> Result<()> {
        let watched = self.find_watched(place)?;
        let Some(label) = &watched.config.issues.label else {
            return Ok(());
        };
        if watched.config.issues.allow.is_empty() {
            return Err(Error::usage(
                "name the accounts whose label counts in `issues.allow`",
            ));
        }
        let cache = Some(self.folders.cache.join("forge"));
        let forges = watched.config.forges()?;
        let forge = forge::connect_with(&forges, &watched.name, &self.folders, None, cache)?
            .ok_or_else(|| Error::usage("it is on no forge that skep has a token for"))?
            .forge;

        // Two servers on one state folder take turns.
        let folder = self.folders.state.join("issues");
        create_private(&folder)?;
        let turn = File::open(&folder).cannot("lock the issues")?;
        turn.lock().cannot("lock the issues")?;

        let mut issues = forge.issues_labelled(label)?;
        issues.sort_by_key(|issue| issue.number);
        let mut started = 0;
        for issue in issues {
            if started == MOST_AT_ONCE {
                break;
            }
            match self.take_up(&watched, &*forge, &issue, label, progress) {
                Ok(is_started) => started += usize::from(is_started),
                Err(error) => {
                    let url = &issue.url;
                    progress(
                        error
                            .map_cause(|cause| format!("no colony for {url}: {cause}"))
                            .into(),
                    )
                }
            }
        }
        Ok(())
    }

    fn find_watched<'a>(&self, place: &'a str) -> Result<Watched<'a>> {
        let name = match skep_git::repository_name(place) {
            Some(name) => Some(name),
            None => Source::resolve(&Git::from_env(), place, None, &self.folders.cache)?.origin(),
        };
        let name = name.ok_or_else(|| Error::usage("its origin is no forge"))?;
        let config = Config::for_names(&self.folders, vec![place.to_owned(), name.clone()])?;
        Ok(Watched {
            place,
            name,
            config,
        })
    }

    /// Returns whether it started a colony.
    fn take_up(
        &self,
        watched: &Watched,
        forge: &dyn Forge,
        issue: &Issue,
        label: &str,
        progress: &mut dyn Progress,
    ) -> Result<bool> {
        let claim = self.read_claim(issue)?;
        if claim.as_ref().is_some_and(|claim| !claim.has_failed) {
            return Ok(false);
        }
        let Some(labelling) = forge.labelling(issue.number, label)? else {
            return Ok(false);
        };
        if claim.is_some_and(|claim| claim.labelling >= labelling.id) {
            return Ok(false);
        }
        let actor = self.admit(watched, &labelling)?;

        let mut request = LaunchRequest::new(Work::Agent {
            name: watched.config.colony.agent.clone(),
            task: None,
            prompt: String::new(),
        });
        request.repository = Some(watched.place.into());
        request.issue = Some(issue.url.clone());
        request.publish = true;

        // The claim comes first, so that a crash cannot start a second colony.
        self.write_claim(issue, labelling.id, false)?;
        let job = self.acting_as(actor).launch_as_job(request);
        match job.and_then(|job| job.wait(&mut drop)) {
            Ok(outcome) => {
                if let JobOutcome::Started(id) = outcome {
                    progress.say(format_args!("started colony {id} for {}", issue.url));
                }
                Ok(true)
            }
            Err(error) => {
                self.write_claim(issue, labelling.id, true)?;
                Err(error.map_cause(|cause| format!("{cause}\nLabel it again for another try")))
            }
        }
    }

    /// Who the colony is for. Fails if they may not launch it, or if a budget is spent.
    fn admit(&self, watched: &Watched, labelling: &Labelling) -> Result<Actor> {
        let login = &labelling.by;
        let config = &watched.config;
        let mut allowed = config
            .issues
            .allow
            .iter()
            .map(|item| match item.split_once('=') {
                Some((login, person)) => (login.trim(), person.trim()),
                None => (item.trim(), item.trim()),
            });
        let Some((_, name)) = allowed.find(|(listed, _)| listed.eq_ignore_ascii_case(login)) else {
            return Err(Error::usage(format_args!(
                "{login} labelled it, and is not in `issues.allow`"
            )));
        };
        if let Some(person) = People::look_up(&self.folders, name)?
            && (person.role < Role::Member || !person.places.cover([&*watched.name, watched.place]))
        {
            return Err(Error::usage(format_args!(
                "{name} may not launch colonies there"
            )));
        }

        let owners = Owners {
            person: Some(name.to_owned()),
            person_budget: People::budget_of(&self.folders, name)?.unwrap_or(config.budget.person),
            repository: Some(watched.name.clone()),
            repository_budget: config.budget.repository,
        };
        if !budgets::has_room(&self.folders, config.budget.day, &owners)? {
            return Err(Error::usage(
                "a daily budget is spent, so it waits for midnight UTC",
            ));
        }
        Ok(Actor {
            person: owners.person,
            via: format!("issue:{login}"),
        })
    }

    fn claim_file(&self, issue: &Issue) -> PathBuf {
        let name = skep_ledger::sha256(issue.url.to_lowercase().as_bytes());
        self.folders.state.join("issues").join(name)
    }

    fn read_claim(&self, issue: &Issue) -> Result<Option<Claim>> {
        const READING: &str = "read the issue's claim";
        match fs::read(self.claim_file(issue)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read.cannot(READING)?).cannot(READING),
        }
    }

    fn write_claim(&self, issue: &Issue, labelling: u64, has_failed: bool) -> Result<()> {
        let claim = Claim {
            labelling,
            has_failed,
        };
        let text = skep_model::text::json(&claim);
        skep_secrets::replace_file(&self.claim_file(issue), text.as_bytes())
            .cannot("write the issue's claim")
    }
}
