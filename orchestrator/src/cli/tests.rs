//! Holds the manual to the code: its commands, its links and the tests that it names.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The files below `folder` with this extension, but for those that tools have put there.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !["target", "node_modules", ".git"].iter().any(|name| path.ends_with(name)) {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let outside = ["README.md", "SECURITY.md"].map(|name| Path::new(TOP).join(name));
    let all = files(&Path::new(TOP).join("docs"), "md").into_iter().chain(outside);
    all.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// Each run of skep in a line of shell, also one that `skep lab` starts.
fn runs_of_skep(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let commands = words.split(|word| ["|", "||", "&&", "&", ";"].contains(&&**word) || word.starts_with(['<', '>']));
    let starts_one = |words: &[String], at: usize| at == 0 || words[at - 1] == "--" || words[at - 1].contains('=');
    let runs = |words: &[String]| {
        let starts = (0..words.len()).filter(|&at| words[at] == "skep" && starts_one(words, at));
        starts.map(|at| words[at..].to_vec()).collect::<Vec<_>>()
    };
    commands.flat_map(runs).collect()
}

#[test]
fn every_command_in_the_manual_is_one_that_skep_takes() {
    let (mut count, mut wrong) = (0, Vec::new());
    for (path, page) in pages() {
        let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""));
        for words in blocks.flat_map(|block| block.lines().flat_map(runs_of_skep).collect::<Vec<_>>()) {
            count += 1;
            if let Err(error) = super::Command::try_parse_from(&words) {
                wrong.push(format!("{}: {}: {}", path.display(), words.join(" "), error.kind()));
            }
        }
    }
    assert!(count > 50 && wrong.is_empty(), "of {count}: {wrong:#?}");
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let plain = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        plain.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    let mut wrong = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_it = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !heading.is_empty() && !fs::read_to_string(target).is_ok_and(has_it) {
                wrong.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_test_that_the_manual_names_exists() {
    let code: String = files(Path::new(TOP), "rs").iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let functions: HashSet<_> = code.split("fn ").filter_map(|rest| rest.split('(').next()).collect();
    // A test's name is a sentence; no other name in the manual has as many words.
    let is_test = |name: &&str| {
        name.matches('_').count() >= 4 && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    let text: String = pages().map(|(_, page)| page).collect();
    let (found, missing): (Vec<_>, Vec<_>) = text.split('`').filter(is_test).partition(|name| functions.contains(name));
    assert!(found.len() > 50 && missing.is_empty(), "{missing:#?}");
}
