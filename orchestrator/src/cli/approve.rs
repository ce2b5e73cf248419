//! `skep approve` and `skep approver`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use serde_json::json;
use skep_ledger::{Approvers, Permit};

use super::colonies::{Chosen, Format};
use crate::colony::Store;
use crate::config::Config;
use crate::error::{Context, Error, Fault, Result};
use crate::folders::Folders;
use crate::publish::approval::{self, Preview};
use crate::text;

/// A nonce has this many hexadecimal digits, and a colony's id far fewer.
const NONCE_LENGTH: usize = 64;

#[derive(clap::Args)]
pub(super) struct Approve {
    /// A colony's id or the start of it, or a nonce from --request
    #[arg(value_name = "COLONY|NONCE")]
    subject: String,
    /// Release a hold for a secret or for hidden text
    #[arg(long)]
    release: bool,
    /// Approve what waits up to the pull request, and not its merge
    #[arg(long)]
    no_merge: bool,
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
}

pub(super) fn approve(args: Approve) -> Result<u8> {
    let folders = Folders::from_env()?;
    let (store, mut nonce) = (Store::open(&folders)?, args.subject.trim().to_owned());
    if nonce.len() != NONCE_LENGTH {
        let wanted = |permit: &Permit| {
            (*permit == Permit::Release) == args.release && !(*permit == Permit::Merge && args.no_merge)
        };
        nonce = approval::request_some(&Chosen::named(&nonce)?.spec()?, &store, args.name.as_deref(), wanted)?;
    }
    if args.request {
        let link = crate::serve::approval_link(&folders, &nonce);
        if args.format.json {
            return text::print(json!({ "nonce": nonce, "link": link }));
        }
        text::say(format_args!(
            "approve with `skep approve NONCE`{}",
            link.map(|link| format!(", or at {link}")).unwrap_or_default()
        ));
        return text::print(nonce);
    }
    let preview = approval::preview(&folders, &store, &nonce)?;
    if args.preview {
        return text::print(if args.format.json { text::json(&preview) } else { shown(&preview) });
    }

    let chosen = Chosen::named(&preview.colony)?;
    let (spec, signers) = (chosen.spec()?, Approvers::at(&folders.config).signers().map_err(Error::usage)?);
    let config = Config::for_colony(&spec)?;
    let only =
        signers.first().map(|(name, _)| name.clone()).filter(|first| signers.iter().all(|(name, _)| name == first));
    let name = args.name.or(preview.approver.clone()).or(config.maybe("approval.name")?).or(only);
    let name = name.ok_or_else(|| match signers.is_empty() {
        true => Error::usage("nobody may approve yet; run `skep approver add NAME --ssh-key ~/.ssh/id_ed25519.pub`"),
        false => Error::usage("say who approves, with --as NAME or `approval.name`"),
    })?;
    if !args.format.json {
        text::print(shown(&preview))?;
    }
    confirm(&preview, &name, args.yes)?;

    let message = approval::consent(&preview, &name);
    let proof = match args.key.or(config.maybe("approval.key")?) {
        Some(key) => skep_ledger::sign_with_ssh(&key, &message),
        None => Approvers::at(&folders.config).sign_as(&name, std::env::home_dir().as_deref(), &message),
    };
    let proof = proof.map_err(|cause| Error::new(Fault::Policy, format_args!("nothing is approved: {cause}")))?;
    approval::grant(&folders, &store, &nonce, &name, proof)?;
    text::say(format_args!("{name} approved: {}", listed(&preview.permits)));
    approval::proceed(&spec, &store, &mut text::say)?;
    if args.format.json { chosen.report(args.format, "") } else { Ok(0) }
}

fn listed(permits: &[Permit]) -> String {
    permits.iter().map(Permit::to_string).collect::<Vec<_>>().join(", ")
}

/// What skep itself says comes last, where nothing of the colony's can scroll it away.
fn shown(preview: &Preview) -> String {
    let Preview { colony, candidate, repository, title, body, patch, .. } = preview;
    let quoted = |text: &str| text.trim_end().lines().map(|line| format!("  | {line}\n")).collect::<String>();
    let mut shown = format!("{patch}\nTitle and text:\n{}", quoted(&format!("{title}\n\n{body}")));
    for finding in &preview.findings {
        shown += &format!("An issue to file:\n{}", quoted(&format!("{}\n\n{}", finding.title, finding.body)));
    }
    for verdict in &preview.gates {
        shown += &format!("{}: {}\n{}", verdict.gate, verdict.outcome, quoted(&verdict.notes.join("\n")));
    }
    text::spelled_out(&format!("{shown}Colony {colony}, candidate {candidate:.16}, for {repository}"))
}

fn confirm(preview: &Preview, name: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Error::usage("there is no terminal to ask on; read the change, then add --yes"));
    }
    eprint!("{}", text::inert(&format!("Approve as {name}: {}? [y/N] ", listed(&preview.permits))));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).cannot("read the answer")?;
    let agreed = ["y", "yes"].iter().any(|word| word.eq_ignore_ascii_case(answer.trim()));
    agreed.then_some(()).ok_or_else(|| Error::new(Fault::Policy, "nothing is approved"))
}

pub(super) fn approver(args: Approver) -> Result<u8> {
    let folders = Folders::from_env()?;
    let approvers = Approvers::at(&folders.config);
    match args {
        Approver::Add { name, ssh_key: None } => return text::print(crate::serve::enrolment_link(&folders, &name)?),
        Approver::Add { name, ssh_key: Some(file) } => {
            let unread = |cause| Error::usage(format_args!("cannot read {}: {cause}", file.display()));
            approvers.add_ssh_key(&name, &std::fs::read_to_string(&file).map_err(unread)?).map_err(Error::usage)?;
            text::say(format_args!("{name} may approve with that key"));
        }
        Approver::List(format) => {
            let keys =
                approvers.signers().map_err(Error::usage)?.into_iter().map(|(name, key)| [name, "ssh".into(), key]);
            let passkeys = approvers
                .passkeys()
                .map_err(Error::usage)?
                .into_iter()
                .map(|it| [it.name, "passkey".into(), it.origin]);
            let rows = keys.chain(passkeys);
            let objects = rows.clone().map(|[name, kind, key]| json!({ "name": name, "kind": kind, "key": key }));
            return text::print(if format.json {
                text::json(&objects.collect::<Vec<_>>())
            } else {
                text::table(["NAME", "KIND", "KEY"], rows)
            });
        }
        Approver::Rm { name } if approvers.remove(&name).map_err(Error::failed)? => {}
        Approver::Rm { name } => {
            return Err(Error::usage(format_args!("there is no approver {name}; see `skep approver list`")));
        }
    }
    Ok(0)
}
