//! The commands for an open pull request: `merge`, `train`, `update` and `fix`.

use std::time::Duration;

use super::colonies::{Chosen, Format};
use crate::colony::{Colony, Spec, Store};
use crate::error::{Error, Fault, Result};
use crate::folders::Folders;
use crate::publish::{self, Asker, Merging, follow};
use crate::run::{Attendant, Style};
use crate::{forges, text};

/// `--wait` looks again this soon at first, and then ever more seldom.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Merge {
    /// A colony's id or the start of it, or its pull request's URL or number
    #[arg(value_name = "COLONY|PR")]
    subject: String,
    /// Try until it is merged, or needs a person
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Follow {
    /// A colony's id or the start of it, or its pull request's URL or number
    #[arg(value_name = "COLONY|PR")]
    subject: String,
    /// Leave the agent running, if it is needed
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    format: Format,
}

/// A whole id comes before a number, and a number before the start of an id.
fn find(subject: &str) -> Result<Chosen> {
    let by_id = Chosen::named(subject);
    let is_whole = by_id.as_ref().is_ok_and(|chosen| chosen.record.id == subject);
    let Some((repository, number)) = forges::split_reference(subject).filter(|_| !is_whole) else { return by_id };
    let mut records = Store::open(&Folders::from_env()?)?.list()?;
    records.retain(|record| {
        let url = record.publication.as_ref().and_then(|published| published.pull_request.as_deref());
        let is_there =
            |there: Option<&str>| repository.zip(there).is_none_or(|(named, there)| named.eq_ignore_ascii_case(there));
        url.and_then(forges::split_reference).is_some_and(|(there, own)| own == number && is_there(there))
    });
    match &records[..] {
        [record] => Chosen::named(&record.id),
        [] => by_id
            .map_err(|_| Error::usage(format_args!("no colony here has the pull request {subject}; see `skep list`"))),
        _ => Err(Error::usage(format_args!("several repositories have a pull request {number}; give its URL"))),
    }
}

pub(super) fn merge(args: Merge) -> Result<u8> {
    let (chosen, mut pause, mut said) = (find(&args.subject)?, FIRST_PAUSE, Vec::new());
    let mut say_once = |line: String| {
        if !said.contains(&line) {
            text::say(&line);
            said.push(line);
        }
    };
    let merged = loop {
        // A keeper outlasts its colony while it publishes.
        let ended = chosen.await_change(crate::colony::Status::is_live)?;
        ended.keeper.iter().try_for_each(|keeper| keeper.process.wait())?;
        let merging = publish::merge(&chosen.spec()?, &chosen.store, Asker::Person, &mut say_once)?;
        let stage = chosen.store.find(&chosen.record.id)?.stage;
        if merging != Merging::Waits || !args.wait || stage.is_some_and(|stage| stage.needs_person()) {
            break merging == Merging::Done;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    };
    if args.format.json {
        chosen.report(args.format, "")?;
    }
    Ok(if merged { 0 } else { Fault::Policy.exit_code() })
}

/// One colony's failure does not hold up the others.
pub(super) fn train() -> Result<u8> {
    let (folders, mut code) = (Folders::from_env()?, 0);
    let store = Store::open(&folders)?;
    for record in store.with_open_pull_requests()?.into_iter().filter(|record| !record.is_at_work()) {
        publish::check_write_switch(&folders)?;
        let mut say = |line: String| text::say(format_args!("colony {}: {line}", record.id));
        let spec = Spec::load(&Colony::at(&folders, &record.id).spec_file());
        if let Err(error) = spec.and_then(|spec| publish::merge(&spec, &store, Asker::Train, &mut say)) {
            code = if error.fault == Fault::Policy { code } else { error.fault.exit_code() };
            say(error.message);
        }
    }
    Ok(code)
}

pub(super) fn update(args: Follow) -> Result<u8> {
    let chosen = find(&args.subject)?;
    match follow::update(&chosen.spec()?, &chosen.store, &mut text::say)? {
        Some(prompt) => go_on(chosen.spec()?, prompt, args),
        None if args.format.json => chosen.report(args.format, ""),
        None => Ok(0),
    }
}

pub(super) fn fix(args: Follow) -> Result<u8> {
    let chosen = find(&args.subject)?;
    let mut spec = chosen.spec()?;
    let prompt = follow::fix(&mut spec, &chosen.store, &mut text::say)?;
    go_on(spec, prompt, args)
}

fn go_on(mut spec: Spec, prompt: String, args: Follow) -> Result<u8> {
    spec.publish = true;
    Attendant::new(Style { detach: args.detach, json: args.format.json, timings: false })?.resume(spec, Some(prompt))
}
