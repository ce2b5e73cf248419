//! One try at merging a colony's pull request.

use std::process::Stdio;

use skep_forge::{ErrorKind, Forge, Pull, PullState};
use skep_git::{Destination, branch_of};
use skep_ledger::{Body, Done, Execution, Permit, candidate_hash};

use super::conditions::{Block, Facts, judge};
use super::history::History;
use super::{Job, Say, check_write_switch};
use crate::colony::{Spec, Stage, Store, now};
use crate::config::Mode;
use crate::error::{Context, Error, Result};

/// The agents that skep installs credit themselves with these.
const AGENTS: [&str; 2] = ["noreply@anthropic.com", "noreply@openai.com"];

/// Each try at a merge adds a grant to the ledger, and a forge may refuse for days. So after this many tries in a row,
/// the train lets this many seconds pass between two.
const QUICK_TRIES: usize = 3;
const REST_SECONDS: i64 = 3600;

/// Who wants a merge.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    Person,
    Train,
}

/// How a try at merging ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merging {
    Done,
    /// A later try may get further.
    Waits,
    /// No later try will, until a person does something.
    Stuck,
}

pub(super) enum Attempt {
    Ends(Merging),
    /// This command of skep's would bring it on.
    Needs(&'static str),
}

/// Merges if every condition holds, and else says what it waits for. It updates a branch that is behind, and has red CI
/// fixed if the config says so.
pub(crate) fn merge(spec: &Spec, store: &Store, asker: Asker, say: Say) -> Result<Merging> {
    // The job must have ended before the command starts, which takes the colony's lock too.
    let attempt = Job::open(spec, store)?.attempt_merge(asker, say)?;
    let mut command = match attempt {
        Attempt::Ends(merging) => return Ok(merging),
        Attempt::Needs(command) => crate::link::this_program(command),
    };
    let output = command.args(["--detach", &spec.id]).stdin(Stdio::null()).output().cannot("start skep")?;
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        say(line.trim_start_matches("skep: ").trim().into());
    }
    Ok(if output.status.success() { Merging::Waits } else { Merging::Stuck })
}

impl Job<'_> {
    /// The forge, and the colony's pull request as it is now.
    pub(super) fn pull_request(&self, history: &History) -> Result<(&dyn Forge, Pull)> {
        let id = &self.spec.id;
        let none =
            || Error::usage(format_args!("colony {id} has no pull request; on a forge, `skep publish {id}` opens one"));
        let (connection, opened) = self.connection.as_ref().zip(history.pull_request()).ok_or_else(none)?;
        Ok((&*connection.forge, connection.forge.pull(opened.number)?))
    }

    pub(super) fn attempt_merge(&self, asker: Asker, say: Say) -> Result<Attempt> {
        let (id, history, destination) = (&self.spec.id, self.history()?, self.destination()?);
        let (forge, mut pull) = self.pull_request(&history)?;
        match pull.state {
            PullState::Merged => return self.settle(&pull, &destination, say),
            PullState::Closed => return Err(self.closed(&pull.url)),
            _ => {}
        }
        if !history.has_done(Permit::PullRequest) || self.store.find(id)?.stage.is_none() {
            return Err(Error::usage(format_args!(
                "colony {id} has work that is not in its pull request; `skep publish {id}`"
            )));
        }
        let is_approved = history.approval(Permit::Merge, &self.approvers).is_some();
        let refusal = match self.policy.denier(&self.repository)? {
            Some(item) => Some(format!("`train.deny` has {item}, so skep never merges there")),
            None if !is_approved && self.policy.needs_person(Permit::Merge, history.is_clean()) => {
                Some(format!("it needs a person's approval: `skep approve {id}`"))
            }
            None => None,
        };
        let waits = Attempt::Ends(if refusal.is_some() { Merging::Stuck } else { Merging::Waits });
        let mut facts = self.facts(forge, pull.clone(), &history, &destination, is_approved)?;

        // A draft that a person has made of it again stays one.
        let is_own_draft =
            self.policy.mode == Mode::Hardened && !history.ever_done().any(|(_, done)| *done == Done::MarkedReady);
        if pull.draft && is_own_draft && refusal.is_none() && !matches!(judge(&facts), Err(Block::Escalate(_))) {
            self.effect(Permit::Merge, |_| Ok(forge.mark_ready(&pull).map(|()| Done::MarkedReady)?))?;
            pull = forge.pull(pull.number)?;
            facts = self.facts(forge, pull.clone(), &history, &destination, is_approved)?;
        }
        let (note, attempt) = match (judge(&facts), refusal) {
            (Err(Block::Escalate(why)), _) => return Err(self.escalate(&format!("{} is not merged: {why}", pull.url))),
            (Err(Block::Red(names)), _) => {
                let fixes = self.policy.config.one("fix.auto")? && self.may_fix(Some(&pull.head)).is_ok();
                (
                    format!("its CI is red ({names}); see `skep fix {id}`"),
                    if fixes { Attempt::Needs("fix") } else { waits },
                )
            }
            (_, Some(refusal)) => (refusal, waits),
            (Err(Block::Behind), None) => ("its base has moved".to_owned(), Attempt::Needs("update")),
            (Err(Block::Wait(why)), None) => (why, waits),
            (Ok(()), None) if asker == Asker::Train && must_rest(&history) => {
                say(format!(
                    "the forge keeps failing to merge {}; `skep merge {id}` tries now, and says why",
                    pull.url
                ));
                return Ok(waits);
            }
            (Ok(()), None) => match self.squash(forge, &pull)? {
                Ok(merged) => return self.settle(&merged, &destination, say),
                Err(refusal) => (refusal, waits),
            },
        };
        say(format!("{} is not merged yet: {note}", pull.url));
        self.set_stage(self.open_stage()?, &note, None).map(|()| attempt)
    }

    /// Returns the pull request once it is merged, or else the forge's refusal.
    fn squash(&self, forge: &dyn Forge, pull: &Pull) -> Result<Result<Pull, String>> {
        let mut refusal = None;
        let merged = self.effect_with(Permit::Merge, |trailers| {
            let title = format!("{} (#{})", pull.title, pull.number);
            let body = format!("{}\n\n{trailers}", normal(&pull.body));
            if let Err(error) = forge.merge(pull, &title, body.trim_start()) {
                refusal = (error.kind() == ErrorKind::Refused).then(|| error.to_string());
                return Err(error.into());
            }
            let merged = forge.pull(pull.number)?;
            let commit = merged.merge_commit.clone().filter(|_| merged.state == PullState::Merged);
            let commit = commit.ok_or("the forge does not show it as merged").cannot("merge")?;
            Ok((Done::Merged { commit }, merged))
        });
        match refusal {
            Some(refusal) => Ok(Err(refusal)),
            None => merged.map(Ok),
        }
    }

    fn facts(
        &self,
        forge: &dyn Forge,
        pull: Pull,
        history: &History,
        remote: &Destination,
        is_approved: bool,
    ) -> Result<Facts> {
        let (entry, proposal) = history.proposal().ok_or("it has no proposal").cannot("merge the colony")?;
        let (push, pushed) = history.pushed().ok_or("it was not pushed").cannot("merge the colony")?;
        let base = history.pull_request().map(|opened| opened.base.to_owned()).unwrap_or_default();
        let (base_tip, tip) = (remote.fetch(&base)?, remote.fetch(&branch_of(&self.spec.id))?);
        let is_up_to_date = remote.reaches(&tip, &base_tip)?;
        // A branch that is behind is updated first, and is then another candidate.
        let onto = if is_up_to_date { &base_tip } else { &proposal.base };
        let live = candidate_hash(&self.repository, onto, &remote.tree_of(&tip)?, &pull.title, &normal(&pull.body));

        let openers = history.0.iter().filter_map(|entry| match &entry.body {
            Body::Execution(Execution { grant, done: Done::PullRequest { author, .. } }) => Some((grant, author)),
            _ => None,
        });
        let own_account = openers.take(1).filter(|(grant, _)| grant.is_some()).map(|(_, author)| author.clone());
        let listed = |name, usual: Vec<String>| {
            self.policy.config.list::<String>(name).map(|list| if list.is_empty() { usual } else { list })
        };
        let own_addresses = remote.identity(pushed)?.into_iter().chain(AGENTS.map(str::to_owned));
        Ok(Facts {
            granted: entry.candidate.clone(),
            head_checks: forge.checks(pushed)?,
            base_checks: forge.checks(&base_tip)?,
            is_vouched_for: is_approved || history.gates().iter().any(|verdict| verdict.gate == "checks"),
            attribution: remote.attribution(&base_tip, &tip, &pull.body)?,
            allowed_attribution: listed("train.attribution", own_addresses.collect())?,
            allowed_authors: listed("train.authors", own_account.collect())?,
            unquiet: push.time + self.policy.time("train.quiet")?.as_secs() as i64 - now(),
            pull,
            pushed: pushed.to_owned(),
            tip,
            base,
            is_up_to_date,
            live,
        })
    }

    /// All that follows a merge, whoever made it.
    fn settle(&self, pull: &Pull, destination: &Destination, say: Say) -> Result<Attempt> {
        let (history, branch) = (self.history()?, branch_of(&self.spec.id));
        let commit = pull.merge_commit.clone().unwrap_or_default();
        if let Some((proposal, _)) = history.proposal().filter(|_| !history.is_merged()) {
            // It is skep's own if it names the grant: the process that asked for it died before it heard the answer.
            destination.fetch(&pull.base)?;
            let anchor = skep_ledger::Anchor::in_message(&destination.message_of(&commit).unwrap_or_default());
            let grant =
                history.last_grant(Permit::Merge).filter(|grant| anchor == Some(self.ledger.anchor(grant.link())));
            let execution = Execution {
                grant: grant.map(|grant| grant.hash.clone()),
                done: Done::Merged { commit: commit.clone() },
            };
            self.record(&proposal.candidate, Body::Execution(execution))?;
        }
        say(format!("merged {} as {commit:.12}", pull.url));
        self.tell_witness()?;
        let is_own =
            |tip: &String| history.done().any(|(_, done)| matches!(done, Done::Pushed { commit, .. } if commit == tip));
        match destination.tip(&branch)? {
            Some(tip) if !is_own(&tip) => {
                return Err(
                    self.escalate(&format!("{branch} has commits that skep did not merge, so the branch is kept"))
                );
            }
            Some(tip) if tip == pull.head => {
                check_write_switch(&self.spec.folders)?;
                destination.delete(&branch, &tip)?;
            }
            _ => {}
        }
        self.set_stage(Stage::Merged, "", None).map(|()| Attempt::Ends(Merging::Done))
    }
}

fn must_rest(history: &History) -> bool {
    let tries: Vec<_> = history.failed_tries(Permit::Merge).collect();
    tries.len() >= QUICK_TRIES && now() < tries[0].time + REST_SECONDS
}

/// A forge's editor saves CRLF.
fn normal(body: &str) -> String {
    body.replace("\r\n", "\n").trim_end().to_owned()
}
