//! `skep export` and `skep import`: colonies' redacted history, as a tar archive.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use skep_core::{Skep, export};
use skep_model::{Context, Error, Result, text};
use skep_store::Colony;

use super::colonies::{Format, Which};
use crate::output;

#[derive(clap::Args)]
pub(super) struct Export {
    #[command(flatten)]
    which: Which,
    /// Write every colony that has ended
    #[arg(long, conflicts_with = "colony")]
    all: bool,
    /// The file to write; - is stdout [default: skep-<colony>.tar, or skep-all.tar]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Import {
    /// An archive from `skep export`; - is stdin
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub(super) fn export(args: Export) -> Result<u8> {
    if args.all {
        return export_all(args);
    }
    let chosen = args.which.find()?;
    let spec = chosen.skep.spec(chosen.id())?;
    let path = args
        .output
        .unwrap_or_else(|| format!("skep-{}.tar", chosen.record.id).into());
    let archive = create_archive(&path, &args.format)?;
    let omissions = export::write(&spec, &chosen.record, archive)?;

    if args.format.json {
        return output::print(text::json(&json!({
            "file": path.to_string_lossy(),
            "left_out": omissions.left_out_names(),
            "redacted": omissions.redacted,
        })));
    }
    if !omissions.left_out.is_empty() {
        output::say(text::listed("left out", &omissions.left_out));
    }
    if !omissions.redacted.is_empty() {
        output::say(text::listed("redacted", &omissions.redacted));
    }
    output::say(format_args!("wrote {}", path.display()));
    Ok(0)
}

fn export_all(args: Export) -> Result<u8> {
    let path = args.output.unwrap_or_else(|| "skep-all.tar".into());
    let archive = BufWriter::new(create_archive(&path, &args.format)?);
    let count = Skep::from_env()?.export_all(archive, &mut output::tell)?;
    if args.format.json {
        let report = json!({ "file": path.to_string_lossy(), "colonies": count });
        return output::print(text::json(&report));
    }
    let colonies = text::counted(count, "colony", "colonies");
    output::say(format_args!("wrote {colonies} to {}", path.display()));
    Ok(0)
}

/// Opens what an export is written to. `-` is stdout, which is refused if it is a terminal or is
/// needed for the JSON report.
fn create_archive(path: &Path, format: &Format) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        if io::stdout().is_terminal() || format.json {
            return Err(Error::usage("name a file with --output"));
        }
        return Ok(Box::new(io::stdout()));
    }
    let file = File::create(path)
        .map_err(|cause| Error::usage(format_args!("cannot create {}: {cause}", path.display())))?;
    Ok(Box::new(file))
}

pub(super) fn import(args: Import) -> Result<u8> {
    let imported = Skep::from_env()?.import(BufReader::new(open_input(&args.file)?))?;
    if args.format.json {
        let report = json!({ "added": imported.added, "present": imported.present });
        return output::print(text::json(&report));
    }
    if !imported.present.is_empty() {
        output::say(text::listed(
            "here already, and left as they are",
            &imported.present,
        ));
    }
    let colonies = text::counted(imported.added.len(), "colony", "colonies");
    output::say(format_args!("imported {colonies}"));
    Ok(0)
}

/// Opens a file that the user has named. `-` is stdin.
pub(super) fn open_input(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path)
        .map_err(|cause| Error::usage(format_args!("cannot read {}: {cause}", path.display())))?;
    Ok(Box::new(file))
}

/// `skep diff`, for a colony that has only its patch.
pub(super) fn print_imported_patch(colony: &Colony) -> Result<u8> {
    let patch = fs::read(colony.imported_patch()).cannot("read the colony's patch")?;
    if io::stdout().is_terminal() {
        return output::print(String::from_utf8_lossy(&patch).trim_end_matches('\n'));
    }
    output::written(io::stdout().write_all(&patch))
}
