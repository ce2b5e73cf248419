//! The jobs that publish, update, fix and merge.

use std::time::Duration;

use skep_model::{Error, Fix, Message, Progress, Result, Stage};
use skep_publish::{Asker, Merging, Options, approval, follow};
use skep_store::activity::Actor;
use skep_store::{Record, Store, StoredSpec};

use crate::webhook::{self, Event, News, Run};
use crate::{JobOutcome, ResumeRequest, Resumer, Skep};

/// How long a merge that is to wait pauses after its first try. Each pause is twice the last, up to
/// [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) fn resume(
    skep: &Skep,
    id: &str,
    request: ResumeRequest,
    resumer: Resumer,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    if resumer == Resumer::Caller {
        return Ok(JobOutcome::NeedsResume(request));
    }
    let id = skep.resume(id, request, progress)?.detach(progress)?;
    Ok(JobOutcome::Started(id))
}

/// Publishes the colony's work. `run` says whether this finishes a run in its keeper's place.
pub(super) fn publish(
    skep: &Skep,
    id: &str,
    unclean: bool,
    run: Run,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    let options = Options {
        unclean,
        children: skep,
    };
    let published = step(skep, id, run, progress, |spec, store, progress| {
        skep_publish::publish(spec, store, options, progress)
    });
    if let Err(stop) = &published
        && run == Run::IsOver
        && let Some(request) = crate::routing::retry(&skep.spec(id)?, stop)?
    {
        progress.say(stop.cause());
        progress.say("the agent tries again on the next rung");
        skep.store()?.pass_lease(id, None)?;
        return resume(skep, id, request, Resumer::Worker, progress);
    }
    match published {
        Ok(None) => Ok(JobOutcome::Done),
        Ok(Some(conflicts)) => {
            progress.say("the work conflicts with its new base; the agent resolves that first");
            // The keeper has passed the colony to this worker, which now lets it go.
            skep.store()?.pass_lease(id, None)?;
            resolve(skep, id, conflicts, Resumer::Worker, progress)
        }
        Err(error) if run == Run::IsOver && error.fix().is_none() => {
            Err(error.with_fix(Fix::PublishAgain(id.to_owned())))
        }
        Err(error) => Err(error),
    }
}

pub(super) fn proceed(
    skep: &Skep,
    id: &str,
    candidate: &str,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    let may_merge = step(skep, id, Run::GoesOn, progress, |spec, store, progress| {
        approval::proceed(spec, store, candidate, skep, progress)
    })?;
    if may_merge && try_merge(skep, id, Asker::Person, progress)? == Merging::Waits {
        progress.advise("the merge is approved", Fix::KeepMerging(id.to_owned()));
    }
    Ok(JobOutcome::Done)
}

pub(super) fn update(
    skep: &Skep,
    id: &str,
    resumer: Resumer,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    let conflicts = step(skep, id, Run::GoesOn, progress, |spec, store, progress| {
        follow::update(spec, store, skep, progress)
    })?;
    match conflicts {
        None => Ok(JobOutcome::Done),
        Some(conflicts) => resolve(skep, id, conflicts, resumer, progress),
    }
}

/// Has the agent resolve conflicts, and publishes the result.
fn resolve(
    skep: &Skep,
    id: &str,
    conflicts: String,
    resumer: Resumer,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    let request = ResumeRequest {
        follow_up: Some(conflicts),
        publish: true,
        ..ResumeRequest::default()
    };
    resume(skep, id, request, resumer, progress)
}

pub(super) fn fix(
    skep: &Skep,
    id: &str,
    resumer: Resumer,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    let failure = follow::fix(&skep.spec(id)?, &skep.store()?, skep, progress)?;
    let request = ResumeRequest {
        follow_up: Some(failure.prompt),
        fixes: Some(failure.head),
        publish: true,
        ..ResumeRequest::default()
    };
    resume(skep, id, request, resumer, progress)
}

pub(super) fn merge(
    skep: &Skep,
    id: &str,
    asker: Asker,
    wait: bool,
    progress: &mut dyn Progress,
) -> Result<JobOutcome> {
    // Each try would otherwise report the same again.
    let mut reported = Vec::new();
    let mut report_once = |message: Message| {
        if !reported.contains(&message) {
            reported.push(message.clone());
            progress(message);
        }
    };

    let store = skep.store()?;
    let mut pause = FIRST_PAUSE;
    loop {
        // A colony's work may still be being published after it has ended, so wait for both.
        skep.await_end(id)?;
        store.await_idle(id)?;

        let merging = try_merge(skep, id, asker, &mut report_once)?;
        if merging == Merging::Done {
            return Ok(JobOutcome::Done);
        }
        let needs_person = store.find(id)?.stage.is_some_and(Stage::needs_person);
        if !wait || merging != Merging::Waits || needs_person {
            return Ok(JobOutcome::NotMerged);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Tries once to merge. If the branch must first be updated or fixed, it starts that, and the
/// merge waits for it.
fn try_merge(skep: &Skep, id: &str, asker: Asker, progress: &mut dyn Progress) -> Result<Merging> {
    let merging = step(skep, id, Run::GoesOn, progress, |spec, store, progress| {
        skep_publish::merge(spec, store, asker, progress)
    })?;
    let started = match merging {
        Merging::NeedsUpdate => update(skep, id, Resumer::Worker, progress),
        Merging::NeedsFix => fix(skep, id, Resumer::Worker, progress),
        Merging::Done | Merging::Waits | Merging::Stuck => return Ok(merging),
    };
    if let Err(error) = started {
        // The train would otherwise fail at this in each round, with nobody to read it.
        if !matches!(error, Error::PublishingStopped { .. }) {
            let record = skep.find(id)?;
            if let Some(stage) = record.stage {
                let note = Message::with_fix(error.cause(), Fix::Update(id.to_owned()));
                let note = skep.spec(id)?.passwords().hide(&note.to_string());
                skep.store()?.set_stage(id, stage, &note, None)?;
            }
        }
        progress(error.into());
        return Ok(Merging::Stuck);
    }
    Ok(Merging::Waits)
}

/// Runs one step of publishing. It then tells the webhook what is news, and has the colonies that
/// build on this one follow.
fn step<T>(
    skep: &Skep,
    id: &str,
    run: Run,
    progress: &mut dyn Progress,
    work: impl FnOnce(&StoredSpec, &Store, &mut dyn Progress) -> Result<T>,
) -> Result<T> {
    let spec = skep.spec(id)?;
    let store = skep.store()?;
    let before = store.find(id)?;
    let result = work(&spec, &store, progress);
    let Ok(after) = store.find(id) else {
        return result;
    };

    let failure = result
        .as_ref()
        .err()
        .filter(|error| !matches!(error, Error::PublishingStopped { .. }));
    // Whoever asked for any other step has its error before them, and the train would repeat it.
    let event = match Event::between(skep, &before, &after) {
        None if run == Run::IsOver && failure.is_some() => Some(Event::Failed),
        None if run == Run::IsOver => Some(Event::Ended),
        event => event,
    };
    if let Some(event) = event {
        let news = News {
            event,
            run,
            failure,
        };
        webhook::notify(&spec, &after, news, progress);
    }
    if concerns_stack(&before, &after) {
        follow_in_stack(skep, id, progress)?;
    }
    result
}

/// Whether a branch that others may build on has changed, ended or come back.
fn concerns_stack(before: &Record, after: &Record) -> bool {
    let has_ended = |record: &Record| matches!(record.stage, Some(Stage::Merged | Stage::Closed));
    before.publication.is_some()
        && (before.publication != after.publication || has_ended(before) != has_ended(after))
}

/// Does for each colony that builds on the colony `id` what the train would do in its next round.
fn follow_in_stack(skep: &Skep, id: &str, progress: &mut dyn Progress) -> Result<()> {
    let skep = &skep.acting_as(Actor::skep());
    for above in skep.stacked_on(id)? {
        if above.is_at_work() {
            continue;
        }
        let mut report = |message: Message| {
            progress(Message {
                text: format!("colony {}: {}", above.id, message.text),
                ..message
            })
        };
        if let Err(error) = try_merge(skep, &above.id, Asker::Train, &mut report) {
            report(error.into());
        }
    }
    Ok(())
}
