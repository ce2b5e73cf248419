//! All that a colony would publish, read from its folder.

use skep_git::{Git, Message};
use skep_ledger::{Finding, Proposal};
use skep_model::forges::ForgeHost;
use skep_model::{Progress, Result};
use skep_redact::Redactor;
use skep_store::{Record, StoredSpec};

use crate::{Publisher, forge};

/// A commit's title is cut to what git's tools show whole.
const TITLE_LENGTH: usize = 72;
/// How many findings of one colony are filed. More would flood an issue tracker.
const MAX_FINDINGS: usize = 10;

/// Where the forges look for a template, in this order.
const TEMPLATES: [&str; 12] = [
    ".gitlab/merge_request_templates/Default.md",
    ".gitlab/merge_request_templates/default.md",
    ".forgejo/pull_request_template.md",
    ".forgejo/PULL_REQUEST_TEMPLATE.md",
    ".gitea/pull_request_template.md",
    ".gitea/PULL_REQUEST_TEMPLATE.md",
    ".github/pull_request_template.md",
    ".github/PULL_REQUEST_TEMPLATE.md",
    "pull_request_template.md",
    "PULL_REQUEST_TEMPLATE.md",
    "docs/pull_request_template.md",
    "docs/PULL_REQUEST_TEMPLATE.md",
];

/// A colony's change together with its title, text and findings.
pub(super) struct Work {
    /// The changed files.
    pub(super) change: skep_git::Proposal,
    /// The title and text as the colony wrote them, which is what the gates read.
    pub(super) written: Message,
    /// The title and text as they are published: redacted, and with no marker that turns CI off.
    pub(super) message: Message,
    /// What the ledger records of this work.
    pub(super) proposal: Proposal,
    /// The candidate's hash.
    pub(super) hash: String,
    /// A redactor that also knows the publishing credentials.
    pub(super) redactor: Redactor,
    /// The colony's record from before the work was read.
    pub(super) run: Record,
}

impl Work {
    #[tracing::instrument(skip_all)]
    pub(super) fn read(
        publisher: &Publisher,
        run: Record,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        let spec = &publisher.spec;
        let checkout = spec.checkout()?;
        let change = super::candidate(spec, progress)?
            .propose()?
            .without(&spec.publishing.without)?;
        let credentials = forge::credentials(&publisher.policy.forges, &spec.folders, true)?;
        let redactor = Redactor::knowing(credentials.iter().map(|(_, value)| value.expose()));

        let written = describe(publisher)?;
        let mut footer = String::new();
        if let Some(url) = spec
            .publishing
            .after
            .iter()
            .find_map(|below| below.pull_request.as_ref())
        {
            footer += &format!("\n\nBuilds on {url}");
        }
        if let Some(issue) = &spec.issue {
            footer += &format!("\n\nCloses {issue}");
        }
        let mut message = redacted(spec, &redactor, &written, &footer)
            .edited(|text| publisher.with_ci_left_on(text));
        // GitLab also fills a merge request that a person opens with the commit's message.
        let host = publisher.policy.forges.host_of(&publisher.repository);
        if host.is_some_and(ForgeHost::is_gitlab) {
            message = message.edited(skep_forge::without_quick_actions);
        }

        let findings = if publisher.connection.is_some() && publisher.policy.config.publish.findings
        {
            read_findings(spec, &redactor, progress)?
        } else {
            Vec::new()
        };

        let mut patch = Vec::new();
        change.write_patch(&mut patch)?;
        let mut proposers = vec![format!("colony:{}", spec.id)];
        proposers.extend(spec.launcher.clone());
        let proposal = Proposal {
            proposers,
            repository: publisher.repository.clone(),
            fork: publisher.fork.clone(),
            // A VM's stays as it was, so that what an earlier release proposed is still the same.
            sandbox: match publisher.spec.settings.sandbox {
                skep_model::Sandbox::Vm => None,
                other => Some(other.to_string()),
            },
            base: checkout.base().unwrap_or_default().to_owned(),
            tree: change.tree().to_owned(),
            title: message.title().to_owned(),
            body: message.body().to_owned(),
            patch: skep_ledger::sha256(&patch),
            findings,
        };
        let hash = skep_ledger::candidate_hash(
            &proposal.repository,
            &proposal.base,
            &proposal.tree,
            &proposal.title,
            &proposal.body,
        );
        Ok(Self {
            change,
            written,
            message,
            proposal,
            hash,
            redactor,
            run,
        })
    }

    /// Whether there is neither a change nor a finding to publish.
    pub(super) fn is_empty(&self) -> bool {
        self.proposal.changes_nothing() && self.proposal.findings.is_empty()
    }
}

/// Reads the findings that the agent left in its out folder, redacted.
fn read_findings(
    spec: &StoredSpec,
    redactor: &Redactor,
    progress: &mut dyn Progress,
) -> Result<Vec<Finding>> {
    let out = spec.colony().out();
    let names = Message::names_in(&out, "findings", MAX_FINDINGS + 1)?;
    if names.len() > MAX_FINDINGS {
        progress.say(format_args!(
            "only {MAX_FINDINGS} findings are filed; the others stay in {}",
            out.display()
        ));
    }

    let mut findings = Vec::new();
    for name in names.iter().take(MAX_FINDINGS) {
        if let Some(written) = Message::read(&out, name)? {
            let message = redacted(spec, redactor, &written, "");
            findings.push(Finding {
                title: message.title().into(),
                body: message.body().into(),
            });
        }
    }
    Ok(findings)
}

/// `message` with `suffix` added to its text, and with passwords and secrets taken out.
fn redacted(spec: &StoredSpec, redactor: &Redactor, message: &Message, suffix: &str) -> Message {
    let text = format!("# {}\n\n{}{suffix}", message.title(), message.body());
    let text = spec.passwords().hide(&text);
    Message::new(&redactor.redact_str(&text))
}

/// The title and the text: the operator's, or else the colony's, or else from the task. Where
/// nobody has written a text, the repository's pull request template stands in.
fn describe(publisher: &Publisher) -> Result<Message> {
    let spec = &publisher.spec;
    let given = match &spec.message {
        Some(text) => Some(Message::new(text)),
        None => Message::read(&spec.colony().out(), "pr.md")?,
    };
    let (title, footer) = match given {
        Some(given) if !given.body().is_empty() => return Ok(given),
        Some(given) => (given.title().to_owned(), String::new()),
        None => (
            title_from_task(spec),
            format!("Made by skep colony {}.", spec.id),
        ),
    };
    let body = format!("{}\n\n{footer}", template(publisher)?.trim());
    Ok(Message::new(&format!("# {title}\n\n{}", body.trim())))
}

/// The task is the operator's own text, but others will read the commit, so only its start goes in.
fn title_from_task(spec: &StoredSpec) -> String {
    let title = match &spec.agent {
        None => format!("Run {}", spec.task()),
        Some(_) if spec.publishing.earlier.is_empty() => spec.task(),
        Some(_) => format!("Follow-up to: {}", spec.task()),
    };
    skep_model::text::shortened(&Redactor::new().redact_str(&title), TITLE_LENGTH)
}

/// The pull request template in the base. It is empty if there is none, or no forge.
fn template(publisher: &Publisher) -> Result<String> {
    let checkout = publisher.spec.checkout()?;
    let forges = &publisher.policy.forges;
    let (Some(base), Some(_)) = (checkout.base(), forges.host_of(&publisher.repository)) else {
        return Ok(String::new());
    };
    let files = checkout
        .destination(&Git::from_env())?
        .files_in(base, &TEMPLATES)?;
    let first = TEMPLATES
        .iter()
        .find_map(|path| files.iter().find(|file| file.path == *path)?.text.clone());
    Ok(first.unwrap_or_default())
}
