//! `skep config`.

use serde_json::json;

use super::colonies::Format;
use super::run::ColonyFlags;
use crate::error::Result;
use crate::folders::Folders;
use crate::settings::Settings;
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Print each setting, where it came from, and the authority that a colony would have
    Effective {
        #[command(flatten)]
        colony: Box<ColonyFlags>,
        #[command(flatten)]
        format: Format,
    },
    /// List every key that config.toml may set
    Keys(Format),
}

pub(super) fn run(args: Args) -> Result<u8> {
    match args {
        Args::Effective { colony, format } => effective(&colony, format),
        Args::Keys(format) => keys(format),
    }
}

fn keys(format: Format) -> Result<u8> {
    let keys = crate::config::reference();
    if format.json {
        return text::print(text::json(&keys.collect::<Vec<_>>()));
    }
    let rows = keys.map(|one| {
        let default = one.default.unwrap_or(if one.list { "[]" } else { "" });
        [one.key, default.to_owned(), one.meaning.to_owned()]
    });
    text::print(text::table(["KEY", "DEFAULT", "MEANING"], rows))
}

fn effective(colony: &ColonyFlags, format: Format) -> Result<u8> {
    let folders = Folders::from_env()?;
    let config = colony.config(&folders)?;
    let resolve =
        |place| crate::run::resolve(place, colony.base.as_deref(), &folders, &config).map(|(_, subject)| subject);
    let subject = match &colony.repo {
        Some(place) => resolve(place)?,
        None if colony.no_repo => Default::default(),
        None if colony.base.is_some() => resolve(".".as_ref())?,
        // Outside a repository there is still the user's own config to show.
        None => resolve(".".as_ref()).unwrap_or_default(),
    };
    let effective = config.for_subject(&subject)?;
    let authority = authority(&effective.settings()?);
    if format.json {
        let (settings, ignored) = (effective.values, effective.ignored);
        return text::print(text::json(&json!({ "settings": settings, "ignored": ignored, "authority": authority })));
    }
    effective.ignored.iter().for_each(text::say);
    let rows = effective.values.into_iter().map(|value| [value.key, value.value, value.from]);
    let table = text::table(["SETTING", "VALUE", "FROM"], rows);
    text::print(format_args!("{table}\n\nThe colony:\n  {}", authority.join("\n  ")))
}

fn authority(settings: &Settings) -> Vec<String> {
    let rules = &settings.rules;
    let mut lines = settings.egress.authority();
    lines.extend(settings.gateway.authority());
    lines.extend(settings.mounts.iter().map(|mount| {
        let verb = if mount.writable { "reads and writes" } else { "reads" };
        format!("{verb} {} at {}", mount.host.display(), mount.guest)
    }));
    let from_host = settings.environment.iter().filter(|variable| variable.value.is_none());
    lines.extend(from_host.map(|variable| format!("sees the host's variable {}", variable.name)));
    lines.push(
        settings
            .programs
            .as_ref()
            .map_or("runs any program".to_owned(), |only| format!("runs only {}", only.join(", "))),
    );
    lines.push(format!("never sees {}, but for {}", rules.masks.join(", "), rules.unmasks.join(", ")));
    lines.push(format!("cannot change {}", rules.pins.join(", ")));
    lines.extend((!rules.denied.is_empty()).then(|| format!("cannot publish a change to {}", rules.denied.join(", "))));
    lines.extend(
        settings.jail_without.iter().map(|layer| format!("has host processes WITHOUT the jail's {layer} layer")),
    );
    lines
}
