//! `skep run --issue`: an issue from a forge, as an agent's task.

use std::ffi::OsString;

use skep_git::Source;

use super::Work;
use crate::agent::prompt;
use crate::config::Effective;
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::forges::{Forges, split_reference};

/// What fits a prompt beside the task. Later comments are left out.
const MAX_TEXT: usize = 96 << 10;

fn parse(reference: &str) -> Result<(Option<&str>, u64)> {
    split_reference(reference).ok_or_else(|| Error::usage("--issue takes an issue's number, or the URL of its page"))
}

/// The issue's own repository, unless the current folder is a clone of it.
pub(crate) fn repository_for(reference: &str, folders: &Folders) -> Result<OsString> {
    let Some(url) = parse(reference)?.0 else { return Ok(".".into()) };
    let here =
        Source::resolve(&skep_git::Git::from_env(), ".", None, &folders.cache).ok().and_then(|here| here.origin());
    let is_here = here.zip(skep_git::repository_name(url)).is_some_and(|(here, name)| here.eq_ignore_ascii_case(&name));
    Ok(if is_here { ".".into() } else { format!("{url}.git").into() })
}

/// Adds the issue and its comments to `work`. Returns how a pull request names it, if it is on the same forge.
pub(super) fn add(
    reference: &str,
    work: &mut Work,
    source: Option<&Source>,
    config: &Effective,
    folders: &Folders,
) -> Result<Option<String>> {
    let Work::Agent { task, prompt, .. } = work else {
        return Err(Error::usage("an issue is a task for an agent; leave out the command"));
    };
    let ((url, number), forges) = (parse(reference)?, Forges::of(config)?);
    let own = source.and_then(|source| skep_git::repository_name(&source.destination()));
    let name = url.map_or(own.clone(), skep_git::repository_name);
    let name = name.ok_or_else(|| Error::usage("this repository's origin is no forge; give the issue's URL"))?;
    let host = name.split('/').next().unwrap_or_default();
    let unknown =
        || Error::usage(format_args!("skep does not know the forge {host}; describe it under [forge.\"{host}\"]"));
    let site = forges.site(&name).ok_or_else(unknown)?;
    let forge = forges.connect(&name, folders)?.ok_or_else(|| Error::usage(site.lacks_token()))?.forge;

    let issue = forge.issue(number)?;
    let mut text = format!("{}\n\n{} wrote:\n{}", issue.title, issue.author, issue.body);
    text.extend(
        forge.comments(number)?.iter().map(|comment| format!("\n\n{} wrote:\n{}", comment.author, comment.body)),
    );
    let text = skep_redact::Redactor::new().redact_str(&text);
    let text = text[..text.floor_char_boundary(MAX_TEXT)].to_owned();
    let words = format!("Resolve issue #{number}");
    *prompt = prompt::compose_with(format!("{words}, which follows. {prompt}").trim_end(), &[text], config.mode()?)?;
    *task = Some(task.as_ref().map_or(words.clone(), |task| format!("{words}: {task}")));

    let own = own.filter(|own| forges.site(own).is_some_and(|other| std::ptr::eq(other, site)));
    Ok(own.map(|own| match owner_and_name(&own).eq_ignore_ascii_case(owner_and_name(&name)) {
        true => format!("#{number}"),
        false => format!("{}#{number}", owner_and_name(&name)),
    }))
}

/// The last two parts of `host/…/owner/name`.
fn owner_and_name(repository: &str) -> &str {
    repository.rmatch_indices('/').nth(1).map_or(repository, |(slash, _)| &repository[slash + 1..])
}
