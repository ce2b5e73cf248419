//! `skep approve`, which signs what a colony would publish, and `skep approver`, which manages the
//! people who may sign.

pub(super) mod enrol;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use serde_json::json;
use skep_config::Config;
use skep_core::{Approval, Skep};
use skep_ledger::{Approvers, Permit};
use skep_model::{Context, Error, Fault, Folders, Result, text};
use skep_publish::acceptance;
use skep_publish::approval::{Preview, Signing};
use skep_store::Store;
use skep_store::activity::Action;

use super::colonies::{Chosen, Format};
use crate::foreground::{Foreground, Style};
use crate::output;

/// A nonce has this many hex digits. A colony's id has far fewer, so length tells the two apart.
const NONCE_LENGTH: usize = 64;

#[derive(clap::Args)]
pub(super) struct Approve {
    /// A colony's id or the start of it, or a nonce from --request
    #[arg(value_name = "COLONY|NONCE")]
    subject: String,
    /// Release a hold for a secret, a masked file or hidden text
    #[arg(long)]
    release: bool,
    /// Approve what waits up to the pull request, and not its merge
    #[arg(long)]
    no_merge: bool,
    /// Accept the workflows that the push waits for, for every colony of this repository, until they change
    #[arg(long, conflicts_with_all = ["release", "no_merge"])]
    accept_workflows: bool,
    /// First become an approver, under your git email address and with your SSH key, which is made if you have none
    #[arg(long, conflicts_with_all = ["request", "preview"])]
    enrol: bool,
    /// Sign nothing: print a nonce with which a person can approve, and its link if `skep serve` runs
    #[arg(long, conflicts_with_all = ["preview", "yes", "key"])]
    request: bool,
    /// Only show what would be approved
    #[arg(long)]
    preview: bool,
    /// The approver [default: `approval.name`, or the only one that there is]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<String>,
    /// Their SSH key [default: `approval.key`, or their allowed key, from the SSH agent or ~/.ssh]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Do not ask before signing
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
pub(super) enum Approver {
    /// Let a person approve: with an SSH key, or else with a passkey, for which this prints a one-time link
    Add {
        /// Their name or email address, as the ledger will record it
        name: String,
        /// Their public key, such as ~/.ssh/id_ed25519.pub
        #[arg(long, value_name = "FILE")]
        ssh_key: Option<PathBuf>,
    },
    /// List those who may approve
    List(Format),
    /// Remove a person's keys; what they approved and is not yet done needs a new approval
    Rm { name: String },
    /// List the workflows that were accepted with `skep approve --accept-workflows`
    Workflows(Format),
    /// End the acceptance of a repository's workflows, so that a push waits for a person again
    Withdraw {
        /// As `skep approver workflows` lists it
        repository: String,
    },
}

impl Approve {
    /// What the signature is to cover.
    fn signing(&self) -> Signing {
        if self.accept_workflows {
            Signing::Workflows
        } else {
            Signing::Candidate
        }
    }

    /// Whether the flags ask to approve `permit`.
    fn wants(&self, permit: &Permit) -> bool {
        if self.accept_workflows {
            return *permit == Permit::Push;
        }
        match permit {
            Permit::Release => self.release,
            Permit::Merge => !self.release && !self.no_merge,
            _ => !self.release,
        }
    }
}

pub(super) fn approve(args: Approve) -> Result<u8> {
    let skep = Skep::from_env()?;
    let folders = skep.folders().clone();
    let nonce = nonce_for(&args, &skep)?;
    if args.request {
        return print_request(&folders, &nonce, args.format);
    }

    let preview = skep.preview_approval(&nonce)?;
    check_flags_fit_request(&args, &preview)?;
    if args.preview {
        if args.format.json {
            return output::print(text::json(&preview));
        }
        return output::print(render(&preview));
    }

    // Find out who approves.
    let signing = args.signing();
    preview.offers(signing)?;
    let chosen = Chosen::named(&preview.colony)?;
    let spec = skep.spec(chosen.id())?;
    let approvers = Approvers::at(&folders.config);
    let config = Config::for_names(&spec.folders, spec.repository_names())?;
    let configured_name = config.approval.name;
    let name = match args.name.or(preview.approver.clone()).or(configured_name) {
        Some(name) => name,
        None if args.enrol => enrol::own_name(),
        None => only_approver(&approvers)?,
    };

    // Show them what they are about to sign. With `--json`, stdout is kept for the record.
    if !args.format.json {
        output::print(render(&preview))?;
    } else if !args.yes {
        output::say(render(&preview));
    }
    let scope = describe_scope(&preview, signing);
    if !args.yes {
        confirm(&format!("Approve as {name}: {scope}?"))?;
    }

    // Sign it.
    let configured_key = config.approval.key;
    let key: Option<PathBuf> = args.key.or(configured_key);
    if args.enrol {
        enrol::enrol(&folders, &name, key.as_deref().map(public_key_file))?;
    }
    let message = preview.message(&name, signing);
    let proof = match key {
        Some(key) => skep_ledger::sign_with_ssh(&key, &message),
        None => approvers.sign_as(&name, std::env::home_dir().as_deref(), &message),
    };
    let proof = proof
        .map_err(|cause| Error::new(Fault::Policy, format_args!("nothing is approved: {cause}")))?;

    // Record the approval, and carry on with what waited for it.
    let approval = Approval {
        nonce: &nonce,
        approver: &name,
        signing,
        proof,
    };
    Foreground::new(&skep, Style::default())?.wait_for_job(|| {
        let job = skep.approve(&preview, approval)?;
        output::say(format_args!("{name} approved: {scope}"));
        Ok(job)
    })?;
    chosen.report_if_json(args.format)
}

/// The nonce that the user gave, or else that of a request for the colony that they named.
fn nonce_for(args: &Approve, skep: &Skep) -> Result<String> {
    let subject = args.subject.trim();
    if subject.len() == NONCE_LENGTH {
        return Ok(subject.to_owned());
    }
    skep.request_approval(subject, args.name.as_deref(), |permit| args.wants(permit))
}

/// A nonce stands for the whole request that was made, and flags cannot narrow it. So refuse if the
/// request covers something that the flags leave out.
fn check_flags_fit_request(args: &Approve, preview: &Preview) -> Result<()> {
    let narrows = args.no_merge || args.release;
    if narrows && !preview.permits.iter().all(|permit| args.wants(permit)) {
        return Err(Error::usage(format_args!(
            "that request is for: {}; to approve something else, give the colony's id, {}, in place of the nonce",
            join_permits(&preview.permits),
            preview.colony
        )));
    }
    Ok(())
}

/// Says in one phrase what the signature will allow.
fn describe_scope(preview: &Preview, signing: Signing) -> String {
    match signing {
        Signing::Candidate => join_permits(&preview.permits),
        Signing::Workflows => {
            let mut paths: Vec<_> = preview
                .workflows
                .iter()
                .map(|workflow| workflow.path.as_str())
                .collect();
            paths.dedup();
            format!(
                "every push to {} that starts {}, until those change",
                preview.repository,
                paths.join(", ")
            )
        }
    }
}

/// The file of the public key, given that of either the public or the private one.
fn public_key_file(key: &Path) -> PathBuf {
    if key.extension() == Some("pub".as_ref()) {
        key.to_owned()
    } else {
        key.with_added_extension("pub")
    }
}

/// Prints the nonce of a request, and its link in the cockpit if there is one.
fn print_request(folders: &Folders, nonce: &str, format: Format) -> Result<u8> {
    let link = skep_store::server_address::approval_link(folders, nonce);
    if format.json {
        return output::print(json!({ "nonce": nonce, "link": link }));
    }
    match link {
        Some(link) => output::say(format_args!(
            "approve with `skep approve NONCE`, or at {link}"
        )),
        None => output::say("approve with `skep approve NONCE`"),
    }
    output::print(nonce)
}

/// The name of the one person who has an SSH key to approve with. None, or several, is an error.
fn only_approver(approvers: &Approvers) -> Result<String> {
    let mut names: Vec<_> = approvers
        .signers()
        .map_err(Error::usage)?
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    names.dedup();
    match &names[..] {
        [] => Err(Error::usage(
            "nobody may approve with an SSH key yet; add --enrol, or see `skep approver add`",
        )),
        [name] => Ok(name.clone()),
        _ => Err(Error::usage(
            "say who approves, with --as NAME or `approval.name`",
        )),
    }
}

fn join_permits(permits: &[Permit]) -> String {
    permits
        .iter()
        .map(Permit::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Writes out all that an approver is asked to read. skep's own words come last, where text from
/// the colony cannot scroll them off the screen.
fn render(preview: &Preview) -> String {
    let Preview {
        colony,
        candidate,
        repository,
        title,
        body,
        patch,
        ..
    } = preview;

    let description = quote(&format!("{title}\n\n{body}"));
    let mut page = format!("{patch}\nTitle and text:\n{description}");
    for finding in &preview.findings {
        let issue = quote(&format!("{}\n\n{}", finding.title, finding.body));
        page += &format!("An issue to file:\n{issue}");
    }
    for verdict in &preview.gates {
        let notes = quote(&verdict.notes.join("\n"));
        page += &format!("{}: {}\n{notes}", verdict.gate, verdict.outcome);
    }
    page += &format!("Colony {colony}, candidate {candidate:.16}, for {repository}");
    if let Some(fork) = &preview.fork {
        page += &format!(", from its fork {fork}");
    }
    text::spelled_out(&page)
}

/// Puts a bar before each line, so that the text cannot pass for skep's own.
fn quote(text: &str) -> String {
    text.trim_end()
        .lines()
        .map(|line| format!("  | {line}\n"))
        .collect()
}

/// Asks on the terminal, and fails unless the answer is yes.
fn confirm(question: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::usage(
            "there is no terminal to ask on; read the change, then add --yes",
        ));
    }
    eprint!("{}", text::escape_controls(&format!("{question} [y/N] ")));
    let mut answer = String::new();
    io::stdin()
        .read_line(&mut answer)
        .cannot("read the answer")?;
    let agreed = ["y", "yes"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(answer.trim()));
    if !agreed {
        return Err(Error::new(Fault::Policy, "nothing is approved"));
    }
    Ok(())
}

pub(super) fn approver(args: Approver) -> Result<u8> {
    let folders = Folders::from_env()?;
    let skep = Skep::at(folders.clone());
    let approvers = Approvers::at(&folders.config);
    match args {
        Approver::Add { name, ssh_key } => {
            if ssh_key.is_none() {
                let link = skep_store::access::enrolment_link(&folders, &name)?;
                skep.record(Action::Access, format_args!("made a link to enrol {name}"));
                return output::print(link);
            }
            enrol::enrol(&folders, &name, ssh_key)?;
            Ok(0)
        }
        Approver::List(format) => list_approvers(&approvers, format),
        Approver::Rm { name } => {
            let removed = approvers.remove(&name).map_err(Error::failed)?;
            if !removed {
                return Err(Error::usage(format_args!(
                    "there is no approver {name}; see `skep approver list`"
                )));
            }
            skep.record(Action::Access, format_args!("removed the approver {name}"));
            Ok(0)
        }
        Approver::Workflows(format) => list_workflows(&folders, format),
        Approver::Withdraw { repository } => {
            acceptance::withdraw(&folders, &Store::open(&folders)?, &repository)?;
            skep.record(
                Action::Setting,
                format_args!("withdrew the workflows of {repository}"),
            );
            output::say(format_args!(
                "a push to {repository} that starts those workflows waits for a person again"
            ));
            Ok(0)
        }
    }
}

fn list_approvers(approvers: &Approvers, format: Format) -> Result<u8> {
    let mut rows = Vec::new();
    for (name, key) in approvers.signers().map_err(Error::usage)? {
        rows.push([name, "ssh".into(), key]);
    }
    for passkey in approvers.passkeys().map_err(Error::usage)? {
        rows.push([passkey.name, "passkey".into(), passkey.origin]);
    }

    if format.json {
        let objects: Vec<_> = rows
            .iter()
            .map(|[name, kind, key]| json!({ "name": name, "kind": kind, "key": key }))
            .collect();
        return output::print(text::json(&objects));
    }
    output::print(text::table(["NAME", "KIND", "KEY"], rows.into_iter()))
}

fn list_workflows(folders: &Folders, format: Format) -> Result<u8> {
    let accepted = acceptance::all(folders, &Store::open(folders)?)?;
    if format.json {
        return output::print(text::json(&accepted));
    }
    let rows = accepted
        .into_iter()
        .map(|entry| [entry.repository, entry.approver, entry.workflow.to_string()]);
    output::print(text::table(["REPOSITORY", "ACCEPTED BY", "WORKFLOW"], rows))
}
