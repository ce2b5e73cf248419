//! Checks the manual against the code: its commands, its links and the tests that it names.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

/// The top of the repository.
const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The files below `folder` with this extension, leaving out the folders that tools fill.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let is_generated = ["target", "node_modules", ".git"]
            .iter()
            .any(|name| path.ends_with(name));
        if path.is_dir() && !is_generated {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found
}

/// The path and the text of each page of the manual.
fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let top = Path::new(TOP);
    let mut paths = files(&top.join("docs"), "md");
    paths.extend(["README.md", "CHANGELOG.md", "SECURITY.md"].map(|name| top.join(name)));
    paths
        .into_iter()
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// The lines of a page's shell examples, with continued lines joined.
fn shell_lines(page: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for rest in page.split("```sh\n").skip(1) {
        let block = rest.split("```").next().unwrap().replace("\\\n", "");
        lines.extend(block.lines().map(str::to_owned));
    }
    lines
}

/// The words of each run of skep in a line of shell, including one that `skep lab` starts.
fn runs_of_skep(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let ends_command = |word: &String| {
        ["|", "||", "&&", "&", ";"].contains(&word.as_str()) || word.starts_with(['<', '>'])
    };

    let mut runs = Vec::new();
    for command in words.split(ends_command) {
        for (at, word) in command.iter().enumerate() {
            // A program's name comes first, after `--`, or after a variable's assignment.
            let is_program = at == 0 || command[at - 1] == "--" || command[at - 1].contains('=');
            if is_program && word == "skep" {
                runs.push(command[at..].to_vec());
            }
        }
    }
    runs
}

/// The fragment with which a link points to this Markdown heading.
fn fragment_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words
        .replace(' ', "-")
        .replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

/// Whether `link`, on the page at `from`, leads to a file, and to a heading if it names one.
fn link_resolves(from: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        from.to_owned()
    } else {
        from.with_file_name(file)
    };
    if fragment.is_empty() {
        return target.exists();
    }

    let Ok(text) = fs::read_to_string(target) else {
        return false;
    };
    text.lines()
        .any(|line| line.starts_with('#') && fragment_of(line) == fragment)
}

/// A test's name is a sentence in snake case. No other name in the manual has as many words.
fn is_test_name(name: &str) -> bool {
    let is_snake_case = name
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    is_snake_case && name.matches('_').count() >= 4
}

#[test]
fn every_command_in_the_manual_is_one_that_skep_takes() {
    let mut count = 0;
    let mut wrong = Vec::new();
    for (path, page) in pages() {
        for words in shell_lines(&page)
            .iter()
            .flat_map(|line| runs_of_skep(line))
        {
            count += 1;
            if let Err(error) = super::Command::try_parse_from(&words) {
                wrong.push(format!(
                    "{}: {}: {}",
                    path.display(),
                    words.join(" "),
                    error.kind()
                ));
            }
        }
    }
    assert!(count > 50 && wrong.is_empty(), "of {count}: {wrong:#?}");
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let mut wrong = Vec::new();
    for (path, page) in pages() {
        let links = page
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links {
            let is_external = link.contains("://");
            if !is_external && !link_resolves(&path, link) {
                wrong.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_test_that_the_manual_names_exists() {
    let code: String = files(Path::new(TOP), "rs")
        .iter()
        .map(|file| fs::read_to_string(file).unwrap())
        .collect();
    let functions: HashSet<_> = code
        .split("fn ")
        .filter_map(|rest| rest.split('(').next())
        .collect();

    let text: String = pages().map(|(_, page)| page).collect();
    let (found, missing): (Vec<_>, Vec<_>) = text
        .split('`')
        .filter(|name| is_test_name(name))
        .partition(|name| functions.contains(name));
    assert!(found.len() > 50 && missing.is_empty(), "{missing:#?}");
}

#[test]
fn no_struct_of_arguments_replaces_a_commands_description() {
    let describe = |skep: &clap::Command| {
        let commands = skep
            .get_subcommands()
            .filter(|command| command.get_name() != "help");
        Vec::from_iter(commands.map(|command| command.get_about().cloned()))
    };
    let mut skep = super::Command::command();
    let declared = describe(&skep);
    skep.build();
    assert_eq!(describe(&skep), declared);
}
