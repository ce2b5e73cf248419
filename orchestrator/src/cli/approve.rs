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

impl Approve {
    fn wants(&self, permit: &Permit) -> bool {
        (*permit == Permit::Release) == self.release && !(*permit == Permit::Merge && self.no_merge)
    }
}

pub(super) fn approve(args: Approve) -> Result<u8> {
    let folders = Folders::from_env()?;
    let store = Store::open(&folders)?;
    let nonce = match args.subject.trim() {
        nonce if nonce.len() == NONCE_LENGTH => nonce.to_owned(),
        colony => {
            let spec = Chosen::named(colony)?.spec()?;
            approval::request_some(&spec, &store, args.name.as_deref(), |permit| args.wants(permit))?
        }
    };
    if args.request {
        return hand_out(&folders, &nonce, args.format);
    }
    let preview = approval::preview(&folders, &store, &nonce)?;
    // A nonce stands for the request that was made, which no flag narrows.
    if (args.no_merge || args.release) && !preview.permits.iter().all(|permit| args.wants(permit)) {
        return Err(Error::usage(format_args!(
            "that request is for: {}; to approve something else, give the colony's id, {}, in place of the nonce",
            listed(&preview.permits),
            preview.colony
        )));
    }
    if args.preview {
        return text::print(if args.format.json { text::json(&preview) } else { shown(&preview) });
    }

    let chosen = Chosen::named(&preview.colony)?;
    let (spec, approvers) = (chosen.spec()?, Approvers::at(&folders.config));
    let config = Config::for_colony(&spec)?;
    let name = args.name.or(preview.approver.clone()).or(config.maybe("approval.name")?);
    let name = name.map_or_else(|| only_approver(&approvers), Ok)?;
    if !args.format.json {
        text::print(shown(&preview))?;
    } else if !args.yes {
        text::say(shown(&preview));
    }
    confirm(&preview, &name, args.yes)?;

    let message = approval::consent(&preview, &name);
    let proof = match args.key.or(config.maybe("approval.key")?) {
        Some(key) => skep_ledger::sign_with_ssh(&key, &message),
        None => approvers.sign_as(&name, std::env::home_dir().as_deref(), &message),
    };
    let proof = proof.map_err(|cause| Error::new(Fault::Policy, format_args!("nothing is approved: {cause}")))?;
    approval::grant(&folders, &store, &nonce, &name, proof)?;
    text::say(format_args!("{name} approved: {}", listed(&preview.permits)));
    approval::proceed(&spec, &store, &mut text::say)?;
    if args.format.json { chosen.report(args.format, "") } else { Ok(0) }
}

fn hand_out(folders: &Folders, nonce: &str, format: Format) -> Result<u8> {
    let link = crate::site::approval_link(folders, nonce);
    if format.json {
        return text::print(json!({ "nonce": nonce, "link": link }));
    }
    let link = link.map(|link| format!(", or at {link}")).unwrap_or_default();
    text::say(format_args!("approve with `skep approve NONCE`{link}"));
    text::print(nonce)
}

fn only_approver(approvers: &Approvers) -> Result<String> {
    let mut names: Vec<_> = approvers.signers().map_err(Error::usage)?.into_iter().map(|(name, _)| name).collect();
    names.dedup();
    match &names[..] {
        [] => Err(Error::usage("nobody may approve yet; run `skep approver add NAME --ssh-key ~/.ssh/id_ed25519.pub`")),
        [name] => Ok(name.clone()),
        _ => Err(Error::usage("say who approves, with --as NAME or `approval.name`")),
    }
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
        Approver::Add { name, ssh_key: None } => return text::print(crate::access::enrolment_link(&folders, &name)?),
        Approver::Add { name, ssh_key: Some(file) } => {
            let unread = |cause| Error::usage(format_args!("cannot read {}: {cause}", file.display()));
            approvers.add_ssh_key(&name, &std::fs::read_to_string(&file).map_err(unread)?).map_err(Error::usage)?;
            text::say(format_args!("{name} may approve with that key"));
        }
        Approver::List(format) => return list(&approvers, format),
        Approver::Rm { name } if approvers.remove(&name).map_err(Error::failed)? => {}
        Approver::Rm { name } => {
            return Err(Error::usage(format_args!("there is no approver {name}; see `skep approver list`")));
        }
    }
    Ok(0)
}

fn list(approvers: &Approvers, format: Format) -> Result<u8> {
    let (signers, passkeys) = (approvers.signers().map_err(Error::usage)?, approvers.passkeys().map_err(Error::usage)?);
    let rows = (signers.into_iter().map(|(name, key)| [name, "ssh".into(), key]))
        .chain(passkeys.into_iter().map(|passkey| [passkey.name, "passkey".into(), passkey.origin]));
    if !format.json {
        return text::print(text::table(["NAME", "KIND", "KEY"], rows));
    }
    let objects: Vec<_> = rows.map(|[name, kind, key]| json!({ "name": name, "kind": kind, "key": key })).collect();
    text::print(text::json(&objects))
}
