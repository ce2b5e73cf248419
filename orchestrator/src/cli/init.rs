//! `skep init`: takes a new user from nothing to a first agent run.
//!
//! It gathers every answer first, and writes nothing until all of them are good.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};
use skep_assets::Recipe;
use skep_config::Config;
use skep_ledger::Approvers;
use skep_model::gateway::TrustLevel;
use skep_model::{Context, Error, Folders, Result};
use skep_secrets::{Secret, Store, read_value};

use super::approve::enrol;
use super::login;
use super::login::Agent;
use crate::assets;
use crate::output::say;

/// The most bytes read for one answer. It is a terminal's own limit on a line.
const MAX_ANSWER: u64 = 4096;
const GITHUB: &str = "github.com";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The agent to set up. Its key comes from its variable, the secret store or a prompt [default: claude]
    #[arg(long, ignore_case = true)]
    agent: Option<Agent>,
    /// How far you trust its provider with sensitive files: none, vetted or trusted [default: as it is]
    #[arg(long)]
    mark: Option<TrustLevel>,
    /// The forge to open pull requests on: github.com, or the URL of another. Its token comes as the key does
    #[arg(long, value_name = "HOST|URL", value_parser = parse_forge)]
    forge: Option<Forge>,
    /// What that other forge runs
    #[arg(long, ignore_case = true, requires = "forge")]
    forge_kind: Option<ForgeKind>,
    /// Your name as an approver, or none [default: your git email address, if nobody may approve yet]
    #[arg(long, value_name = "NAME")]
    approver: Option<String>,
    /// The public SSH key that you approve with [default: yours from ~/.ssh, which is made if you have none]
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// Run this task at the end, in the current repository
    #[arg(long)]
    task: Option<String>,
    /// Ask nothing, even on a terminal
    #[arg(long)]
    no_input: bool,
    /// Keep secrets in skep's encrypted file, even where a Secret Service answers
    #[arg(long, visible_alias = "plain-text")]
    file: bool,
}

/// Where a forge is. Its settings are kept under `forge.<host>` in the config.
#[derive(Clone)]
struct Forge {
    host: String,
    url: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum ForgeKind {
    Github,
    Gitlab,
    Gitea,
    Forgejo,
}

/// A value to write to `config.toml`.
struct Setting<'a> {
    key: [&'a str; 3],
    value: String,
}

/// A forge's token that is not in the secret store yet.
struct ForgeToken {
    name: String,
    value: Secret,
}

/// Gets the answers that no flag gave. It asks on a terminal, and elsewhere takes each default.
struct Questions {
    interactive: bool,
    store: Store,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let config = Config::general(&folders)?;
    let needs_kvm = config.sandbox.backend == skep_model::Sandbox::Vm;
    let needs_lab = needs_kvm && !skep_lab::inside() && skep_vmm::check_kvm().is_err();
    let mut store = skep_store::vault::secrets(&folders);
    // No Secret Service answers in the lab, so runs there need their secrets in the file.
    if args.file || needs_lab {
        store = store.file_only();
    }
    let questions = Questions {
        interactive: !args.no_input && io::stdin().is_terminal(),
        store,
    };

    let agent = questions.agent(args.agent)?;
    let provider = agent.provider();
    let key = questions.secret(skep_model::gateway::key_names(provider))?;
    let mut settings = Vec::new();
    settings.extend(questions.trust_level(args.mark, provider, &config)?);

    let forge = questions.forge(args.forge)?;
    let mut token = None;
    if let Some(forge) = &forge {
        let section = config.forge.get(&forge.host);
        let name = match section.and_then(|section| section.secret.clone()) {
            Some(configured) => configured,
            None => unused_token_name(&forge.host, &config)?,
        };
        if forge.host != GITHUB {
            let kind = questions.forge_kind(args.forge_kind, forge, &config)?;
            settings.push(forge.setting("kind", name_of(kind)));
            settings.push(forge.setting("url", forge.url.clone()));
            settings.push(forge.setting("secret", name.clone()));
        }
        if let Some(value) = questions.secret(&[&name])? {
            token = Some(ForgeToken { name, value });
        }
    }
    let approver = questions.approver(args.approver, args.ssh_key.as_deref(), &folders)?;
    let task = questions.task(args.task)?;

    // Every answer is good, so now they are written.
    if let Some(name) = approver {
        enrol::enrol(&folders, &name, args.ssh_key)?;
    }
    for Setting { key, value } in settings {
        skep_config::set(&folders, &key, &value)?;
        say(format_args!(
            "set {} to {value} in config.toml",
            key.join(".")
        ));
    }
    if let Some(key) = key {
        login::store_key(agent, key, &questions.store)?;
    }
    if let Some(ForgeToken { name, value }) = token {
        let place = questions.store.set(&name, || Ok(value))?;
        say(format_args!("stored {name} in {place}"));
    }

    let first_run = FirstRun {
        agent: name_of(agent),
        needs_lab,
    };
    let Some(task) = task else {
        say(format_args!(
            "next, in a repository: {} \"TASK\"",
            first_run.words().join(" ")
        ));
        return Ok(0);
    };
    if !skep_lab::inside() {
        first_run.ensure_assets(&folders, &config)?;
    }
    first_run.run(task)
}

/// The `skep run` that `skep init` ends by starting or suggesting.
struct FirstRun {
    agent: String,
    needs_lab: bool,
}

impl FirstRun {
    /// The command line, without the task.
    fn words(&self) -> Vec<&str> {
        let mut words = Vec::new();
        if self.needs_lab {
            words.extend(["skep", "lab", "--net", "--"]);
        }
        words.extend(["skep", "run", "--agent", &self.agent]);
        words
    }

    fn ensure_assets(&self, folders: &Folders, config: &Config) -> Result<()> {
        let mut recipes = assets::usual_for(config.sandbox.backend)?;
        // A run in the lab does not fetch its agent, so that is done here, unless the config gives
        // the agent's command.
        if self.needs_lab {
            let section = config.agent.get(&self.agent);
            if section.is_none_or(|section| section.command.is_none()) {
                recipes.push(Recipe::agent(&self.agent)?);
            }
        }
        assets::ensure(folders, &recipes)?;
        Ok(())
    }

    /// Does what the command line that it shows would do, and returns its exit code.
    fn run(&self, mut task: String) -> Result<u8> {
        let words = self.words();
        say(format_args!("running: {} …", words.join(" ")));

        // clap would take a task that starts with `-` for a flag.
        if task.starts_with('-') {
            task.insert(0, ' ');
        }
        super::Command::parse_from(words.into_iter().chain([task.as_str()])).run()
    }
}

impl Forge {
    fn setting(&self, name: &'static str, value: String) -> Setting<'_> {
        Setting {
            key: ["forge", &self.host, name],
            value,
        }
    }
}

impl Questions {
    /// Asks until an answer parses. An empty answer stands for `default`, and so does every answer
    /// when there is nobody to ask.
    fn ask<T, E: std::fmt::Display>(
        &self,
        question: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T> {
        if !self.interactive {
            return parse(default).map_err(Error::usage);
        }
        loop {
            let line = read_answer(question, default).cannot("read the answer")?;
            if line.is_empty() {
                return Err(Error::usage("the input ended, and nothing was changed"));
            }
            let answer = match line.trim() {
                "" => default,
                typed => typed,
            };
            match parse(answer) {
                Ok(value) => return Ok(value),
                Err(cause) => say(cause),
            }
        }
    }

    fn agent(&self, flag: Option<Agent>) -> Result<Agent> {
        if let Some(agent) = flag {
            return Ok(agent);
        }
        self.ask(
            "Agent: claude, codex, gemini or opencode",
            "claude",
            |text| Agent::from_str(text, true),
        )
    }

    /// The setting for the provider's trust level, or `None` if that stays as it is.
    fn trust_level(
        &self,
        flag: Option<TrustLevel>,
        provider: &'static str,
        config: &Config,
    ) -> Result<Option<Setting<'static>>> {
        let unset = skep_config::ProviderSection::default();
        let current = config.provider.get(provider).unwrap_or(&unset).mark;
        let question = format!(
            "A provider sees files such as infra/ and *.pem only if its trust level is trusted.\n\
             Trust level of {provider}: none, vetted or trusted"
        );
        let chosen = match flag {
            Some(level) => level,
            None => self.ask(&question, &current.to_string(), str::parse)?,
        };

        if chosen == current {
            return Ok(None);
        }
        Ok(Some(Setting {
            key: ["provider", provider, "mark"],
            value: chosen.to_string(),
        }))
    }

    fn forge(&self, flag: Option<Forge>) -> Result<Option<Forge>> {
        if flag.is_some() {
            return Ok(flag);
        }
        let question = "Forge for pull requests: github.com, or the URL of another";
        self.ask(question, "none", |text| {
            if is_none(text) {
                return Ok(None);
            }
            parse_forge(text).map(Some)
        })
    }

    /// What software `forge` runs. The default is what the config says already, if anything.
    fn forge_kind(
        &self,
        flag: Option<ForgeKind>,
        forge: &Forge,
        config: &Config,
    ) -> Result<ForgeKind> {
        let section = config.forge.get(&forge.host);
        let current = section
            .and_then(|section| section.kind)
            .map(|kind| kind.to_string());
        if let Some(kind) = flag {
            return Ok(kind);
        }
        let question = "It runs github, gitlab, gitea or forgejo";
        self.ask(question, &current.unwrap_or_default(), |text| {
            ForgeKind::from_str(text, true)
                .map_err(|_| "--forge-kind is github, gitlab, gitea or forgejo")
        })
    }

    fn task(&self, flag: Option<String>) -> Result<Option<String>> {
        if flag.is_some() {
            return Ok(flag);
        }
        let question = "A first task for the agent, in this repository";
        let answer = self.ask(question, "none", str::parse::<String>)?;
        if is_none(&answer) {
            return Ok(None);
        }
        Ok(Some(answer))
    }

    /// The name to enrol as an approver, if any. Enrolling may make an SSH key, and that is never
    /// done for a person who neither gave the flag nor was asked.
    fn approver(
        &self,
        flag: Option<String>,
        key: Option<&Path>,
        folders: &Folders,
    ) -> Result<Option<String>> {
        let parse = |name: &str| {
            if is_none(name) {
                return Ok(None);
            }
            Approvers::check_name(name).map(|()| Some(name.to_owned()))
        };
        if let Some(name) = flag {
            return parse(&name).map_err(Error::usage);
        }
        if key.is_none() && !Approvers::at(&folders.config).is_empty() {
            return Ok(None);
        }
        if !self.interactive && key.is_none() && enrol::own_key().is_none() {
            say(
                "nobody may approve yet; `skep init --approver NAME` makes you an SSH key for that",
            );
            return Ok(None);
        }
        let question = "A merge, and a push that starts CI with secrets, wait for a signature with your SSH key.\n\
                        Your name as an approver, or none";
        self.ask(question, &enrol::own_name(), parse)
    }

    /// Gets a secret that may go by any of `names`, from the environment or else from a prompt.
    /// Returns `None` if one of them is stored already.
    fn secret(&self, names: &[&str]) -> Result<Option<Secret>> {
        let stored = self.store.names()?;
        if let Some(name) = names.iter().find(|name| stored.contains(**name)) {
            say(format_args!(
                "keeping the stored {name}; `skep secret set {name}` replaces it"
            ));
            return Ok(None);
        }

        for name in names {
            if let Some(value) = std::env::var_os(name)
                && !value.is_empty()
            {
                return Ok(Some(read_value(value.as_encoded_bytes())?));
            }
        }

        let either = names.join(" or ");
        if !self.interactive {
            let name = names[0];
            return Err(Error::usage(format_args!(
                "there is no {either}; set that variable, run `skep secret set {name}`, or run skep init on a terminal"
            )));
        }
        Ok(Some(super::secret::ask(&either)?))
    }
}

/// Prints a question, and reads one line with its line feed. It is empty only if the input ended.
fn read_answer(question: &str, default: &str) -> io::Result<String> {
    let hint = if default.is_empty() {
        String::new()
    } else {
        format!(" [{default}]")
    };
    write!(io::stderr(), "{question}{hint}: ")?;

    let mut line = String::new();
    io::stdin().lock().take(MAX_ANSWER).read_line(&mut line)?;
    Ok(line)
}

/// Whether the user answered with the word "none".
fn is_none(answer: &str) -> bool {
    answer.eq_ignore_ascii_case("none")
}

/// The word for `choice` on the command line.
fn name_of(choice: impl ValueEnum) -> String {
    choice
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

/// Parses a host name or an HTTPS URL. A URL with a user or a token in it is refused.
fn parse_forge(text: &str) -> Result<Forge, String> {
    let text = text.trim().trim_end_matches('/');
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let authority = authority.to_lowercase();
    let (host, port) = authority.split_once(':').unwrap_or((&authority, "443"));

    let is_valid = scheme.to_lowercase() == "https"
        && !host.is_empty()
        && has_only_plain_characters(host)
        && has_only_plain_characters(path)
        && port.parse::<u16>().is_ok();
    if !is_valid {
        return Err(
            "write a forge as github.com or as https://git.example.com, with no user or token"
                .into(),
        );
    }
    Ok(Forge {
        host: host.into(),
        url: format!("https://{authority}{path}"),
    })
}

/// Whether `text` has only slashes and the characters that never need escaping in a URL.
fn has_only_plain_characters(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte))
}

/// [`token_name`], with a number if another forge has that name, as `a-b.test` has for `a.b.test`.
fn unused_token_name(host: &str, config: &Config) -> Result<String> {
    let usual = token_name(host);
    if host == GITHUB {
        return Ok(usual);
    }

    let mut taken = Vec::new();
    for other in config.forge.values() {
        taken.extend(other.secret.clone());
    }
    let mut name = usual.clone();
    let mut number = 1;
    while taken.contains(&name) {
        number += 1;
        name = format!("{usual}_{number}");
    }
    Ok(name)
}

/// The default name of the secret with a forge's token. It is made from the host's name, so that
/// one forge is not sent another's token.
fn token_name(host: &str) -> String {
    match host {
        GITHUB => "GITHUB_TOKEN".into(),
        _ => format!(
            "FORGE_TOKEN_{}",
            host.to_uppercase().replace(['.', '-', '~'], "_")
        ),
    }
}
