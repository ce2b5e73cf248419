//! Builds the list of forges from what is built in and from the `[forge."…"]` sections.

use skep_model::forges::{ForgeHost, Forges};
use skep_model::{Error, Result};

use crate::{Config, ForgeSection};

/// A forge that needs no settings.
struct BuiltIn {
    host: &'static str,
    kind: &'static str,
    ssh_host: Option<&'static str>,
    /// The names of the secrets that may hold its token. The first that has a value counts.
    secrets: &'static [&'static str],
}

const BUILT_IN: [BuiltIn; 4] = [
    BuiltIn {
        host: "github.com",
        kind: "github",
        ssh_host: Some("ssh.github.com"),
        secrets: &["GITHUB_TOKEN", "GH_TOKEN"],
    },
    BuiltIn {
        host: "gitlab.com",
        kind: "gitlab",
        ssh_host: Some("altssh.gitlab.com"),
        secrets: &["GITLAB_TOKEN"],
    },
    BuiltIn {
        host: "codeberg.org",
        kind: "forgejo",
        ssh_host: None,
        secrets: &["CODEBERG_TOKEN"],
    },
    BuiltIn {
        host: "gitea.com",
        kind: "gitea",
        ssh_host: None,
        secrets: &["GITEA_COM_TOKEN"],
    },
];

impl Config {
    /// Reads the `[forge."…"]` sections, and adds each built-in forge that has none.
    pub fn forges(&self) -> Result<Forges> {
        let mut forges = Vec::new();
        for (name, section) in &self.forge {
            forges.push(forge_host(section, name, true)?);
        }
        for built_in in &BUILT_IN {
            if !self.forge.contains_key(built_in.host) {
                forges.push(forge_host(&ForgeSection::default(), built_in.host, false)?);
            }
        }
        Ok(Forges(forges))
    }
}

/// Reads the section `[forge."name"]`. What it leaves out comes from the built-in forge of that
/// name, if there is one.
fn forge_host(section: &ForgeSection, name: &str, is_described: bool) -> Result<ForgeHost> {
    let lacks = |what| Error::usage(format_args!("[forge.\"{name}\"] needs {what}"));
    let built_in = BUILT_IN.iter().find(|known| known.host == name);

    let kind = section
        .kind
        .map(|kind| kind.to_string())
        .or(built_in.map(|known| known.kind.to_owned()));
    let url = section.url.clone().unwrap_or(format!("https://{name}"));
    let url = url.trim_end_matches('/').to_owned();

    // A made-up repository at that URL gives its host, spelled as it is in a repository's name.
    let example = match skep_git::repository_name(&format!("{url}/x")) {
        Some(example) if url.starts_with("http") => example,
        _ => return Err(lacks("a `url` such as \"https://git.example.com\"")),
    };
    let mut hosts = section.hosts.clone();
    hosts.push(without_port_or_path(name).to_owned());
    hosts.push(without_port_or_path(&example).to_owned());
    hosts.extend(built_in.and_then(|known| known.ssh_host).map(str::to_owned));

    let secrets = match section.secret.clone() {
        Some(secret) => Some(vec![secret]),
        None => built_in.map(|known| known.secrets.iter().map(|name| name.to_string()).collect()),
    };
    let kind = kind.ok_or_else(|| lacks("a `kind`: github, gitlab, gitea or forgejo"))?;
    let secrets =
        secrets.ok_or_else(|| lacks("the name of its `secret`, such as \"GITEA_TOKEN\""))?;
    Ok(ForgeHost {
        kind,
        secrets,
        from: section.from.clone(),
        app_id: section.app_id.clone(),
        ca: section.ca.clone(),
        is_described,
        hosts,
        url,
    })
}

fn without_port_or_path(address: &str) -> &str {
    address.split([':', '/']).next().unwrap_or(address)
}
