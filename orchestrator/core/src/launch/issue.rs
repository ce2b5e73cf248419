//! An issue from a forge, as an agent's task.

use std::ffi::OsString;

use skep_config::Config;
use skep_forge::Forge;
use skep_git::Source;
use skep_model::agent::prompt;
use skep_model::forges::split_reference;
use skep_model::{Error, Folders, Result};
use skep_publish::target;

use super::Work;
use crate::Skep;

/// How much of an issue fits in a prompt beside the task. Later comments are left out.
const MAX_TEXT: usize = 96 << 10;

/// Splits an issue's reference into its repository's URL, if it has one, and its number.
fn parse(reference: &str) -> Result<(Option<&str>, u64)> {
    split_reference(reference)
        .ok_or_else(|| Error::usage("name an issue by its number, or by the URL of its page"))
}

impl Skep {
    /// The repository in which to work on an issue: the current folder if that is a clone of the
    /// issue's repository, or if `reference` is only a number; otherwise the issue's own.
    pub fn repository_for_issue(&self, reference: &str) -> Result<OsString> {
        let (Some(url), _) = parse(reference)? else {
            return Ok(".".into());
        };
        let here = Source::resolve(&skep_git::Git::from_env(), ".", None, &self.folders.cache)
            .ok()
            .and_then(|here| here.origin());
        if let Some(here) = here
            && let Some(name) = skep_git::repository_name(url)
            && here.eq_ignore_ascii_case(&name)
        {
            return Ok(".".into());
        }
        Ok(format!("{url}.git").into())
    }
}

/// Adds the issue and its comments to `work`. Returns how a pull request refers to the issue, if
/// the two are on the same forge.
pub(super) fn add(
    reference: &str,
    work: &mut Work,
    source: Option<&Source>,
    config: &Config,
    folders: &Folders,
) -> Result<Option<String>> {
    let Work::Agent { task, prompt, .. } = work else {
        return Err(Error::usage(
            "an issue is a task for an agent; leave out the command",
        ));
    };
    let (url, number) = parse(reference)?;
    let forges = config.forges()?;

    // The repository that the work goes to, and the one that has the issue.
    let destination = source.and_then(|source| skep_git::repository_name(&source.destination()));
    let target = destination
        .as_ref()
        .and_then(|own| target::chosen(config, own));
    let repository = match url {
        Some(url) => skep_git::repository_name(url),
        None => (target.map(str::to_owned))
            .or(source.and_then(Source::origin))
            .or(destination.clone()),
    };
    let Some(repository) = repository else {
        return Err(Error::usage(
            "this repository's origin is no forge; give the issue's URL",
        ));
    };
    let Some(forge_host) = forges.host_of(&repository) else {
        let host = repository.split('/').next().unwrap_or_default();
        return Err(Error::usage(format_args!(
            "skep does not know the forge {host}; describe it under [forge.\"{host}\"]"
        )));
    };
    let forge = skep_publish::forge::connect(&forges, &repository, folders)?
        .ok_or_else(|| Error::usage(forge_host.lacks_token()))?
        .forge;

    let text = fetch_text(&*forge, number)?;
    let heading = format!("Resolve issue #{number}");
    *prompt = prompt::compose_with(
        format!("{heading}, which follows. {prompt}").trim_end(),
        &[text],
        config.mode,
    )?;
    *task = match task {
        Some(task) => Some(format!("{heading}: {task}")),
        None => Some(heading),
    };

    let Some(destination) = destination else {
        return Ok(None);
    };
    let is_same_forge = forges
        .host_of(&destination)
        .is_some_and(|other| std::ptr::eq(other, forge_host));
    if !is_same_forge {
        return Ok(None);
    }
    // A bare number would name another issue if the pull request went to a fork's parent.
    if destination.eq_ignore_ascii_case(&repository) && forge.repository()?.parent.is_none() {
        return Ok(Some(format!("#{number}")));
    }
    Ok(Some(format!("{}#{number}", forges.path_of(&repository))))
}

/// The issue and its comments as one text, redacted and cut to [`MAX_TEXT`].
fn fetch_text(forge: &dyn Forge, number: u64) -> Result<String> {
    let issue = forge.issue(number)?;
    let mut text = format!("{}\n\n{} wrote:\n{}", issue.title, issue.author, issue.body);
    for comment in forge.issue_comments(number)? {
        text += &format!("\n\n{} wrote:\n{}", comment.author, comment.body);
    }
    let text = skep_redact::Redactor::new().redact_str(&text);
    Ok(text[..text.floor_char_boundary(MAX_TEXT)].to_owned())
}
