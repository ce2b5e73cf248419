//! Work on a large repository: reading and writing it in the workspace, and starting a colony on
//! it.

use std::fmt::Write;
use std::fs::{self, File};
use std::ops::Range;
use std::process::Command;

use crate::install::Install;
use crate::rig::{Rig, Samples, output, times_between_dates, turn};
use crate::running::Running;
use crate::{Error, Measure, Options, Report};

/// Each is run in the repository. The first round, which is dropped, warms the guest's caches.
const READS: [(Measure, &str); 3] = [
    (
        Measure::lower("git-status", "ms"),
        r#"changes=$(git status --porcelain); test -z "$changes""#,
    ),
    (
        Measure::lower("ripgrep", "ms"),
        "rg -q --stats 'def rare_' . >/dev/null",
    ),
    (
        Measure::lower("python-tests", "ms"),
        "python3 -m unittest discover -q -s tests -t .",
    ),
];
const UNPACK: Measure = Measure::lower("unpack", "ms");
const DELETE: Measure = Measure::lower("delete", "ms");
/// Run beside `files.tar`, which it first reads into the guest's cache.
const WRITE_SCRIPT: &str =
    "cp files.tar /tmp/; cd $PLACE; mkdir tree; tar -tf /tmp/files.tar >/dev/null
    date +%s%N; tar -xf /tmp/files.tar -C tree; date +%s%N; rm -r tree; date +%s%N";
const SECOND_COLONY: Measure = Measure::lower("second-colony", "ms");

/// The sample repository has one folder for this many files.
const FILES_PER_FOLDER: usize = 50;
/// It has one test for this many files.
const FILES_PER_TEST: usize = 200;
/// The commits of a repository on which colonies are started.
const COMMITS: usize = 25;
/// How many files a commit changes, and a test imports.
const TOUCHED: usize = 5;

/// Times programs that read a warm workspace, beside the same files on the guest's own disk.
pub fn read(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    repository(&rig, "repository", options.files, 0)?;
    let installs = Install::all(&rig)?;
    let mut shells = Vec::new();
    for skep in &installs {
        let shell = Running::start(&mut skep.run("--repo repository -- sh -e"))?;
        shells.push((skep.subject, shell));
    }
    let mut own =
        Running::start(&mut installs[0].run("--no-repo --mount repository:/input -- sh -e"))?;
    own.time("git clone -q /input /tmp/repository; cd /tmp/repository; sleep 1; git status; sync")?;
    shells.push(("guest-disk", own));

    let turns = shells
        .into_iter()
        .map(|(subject, mut shell)| turn(subject, move || time_reads(&mut shell)));
    rig.rounds("workspace", report, turns.collect())
}

fn time_reads(shell: &mut Running) -> Samples {
    let mut samples = Vec::new();
    for (measure, script) in READS {
        samples.push((measure, shell.time(script)?));
    }
    Ok(samples)
}

/// Times unpacking and deleting a tree in the workspace, beside microsandbox's share and the
/// guest's own disk.
pub fn write(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    repository(&rig, "repository", options.files, 0)?;
    fs::create_dir(rig.path("input"))?;
    output(&mut rig.command("git", "-C repository archive -o ../input/files.tar main"))?;
    fs::create_dir(rig.path("share"))?;
    fs::copy(rig.path("input/files.tar"), rig.path("share/files.tar"))?;
    rig.commit_all("input")?;

    let installs = Install::all(&rig)?;
    let colony = |skep: &Install| skep.run("--repo input -- sh -ec");
    let mut subjects = Vec::new();
    for skep in &installs {
        subjects.push((skep.subject, colony(skep), "/workspace"));
    }
    subjects.push(("guest-disk", colony(&installs[0]), "/tmp"));
    if let Some(command) = rig.microsandbox("--no-net --volume ./share:/workspace -- sh -ec")? {
        subjects.push(("microsandbox", command, "/workspace"));
    }
    let turns = subjects.into_iter().map(|(subject, mut command, place)| {
        command.arg(format!("cd /workspace; PLACE={place}; {WRITE_SCRIPT}"));
        turn(subject, move || {
            let [unpack, delete] = times_between_dates(&mut command)?;
            Ok(vec![(UNPACK, unpack), (DELETE, delete)])
        })
    });
    rig.rounds("unpack", report, turns.collect())
}

/// Times `skep run` to first output on a repository that has had a colony before.
pub fn check_out(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    repository(rig, "large", options.files, COMMITS)?;
    repository(rig, "small", options.files.div_ceil(100), COMMITS)?;

    let installs = Install::all(rig)?;
    let large = installs.iter().map(|skep| (skep.subject, skep, "large"));
    let small = ("hundredth-of-files", &installs[0], "small");
    let turns = large.chain([small]).map(|(subject, skep, name)| {
        let mut command = skep.run(&format!("--repo {name} -- /bin/echo started"));
        turn(subject, move || first_output(&mut command))
    });
    rig.rounds("checkout", report, turns.collect())
}

fn first_output(command: &mut Command) -> Samples {
    let mut colony = Running::start(command)?;
    let start = colony.await_line("started")?;
    colony.finish()?;
    Ok(vec![(SECOND_COLONY, start)])
}

/// Makes a checked-out repository of Python modules of about 1 KiB, with `commits` commits after
/// its first.
fn repository(rig: &Rig, name: &str, files: usize, commits: usize) -> Result<(), Error> {
    rig.options.progress(&format!(
        "making a repository of {files} files and {} commits",
        commits + 1
    ));
    fs::write(rig.path("history"), history(files, commits)?)?;
    output(&mut rig.command("git", &format!("init -q -b main {name}")))?;
    let git = |words: &str| rig.command("git", &format!("-C {name} {words}"));
    output(git("fast-import --quiet").stdin(File::open(rig.path("history"))?))?;
    output(&mut git("reset -q --hard"))?;
    Ok(())
}

/// The sample repository's history, as input for `git fast-import`.
fn history(files: usize, commits: usize) -> Result<String, Error> {
    const COMMIT: &str =
        "commit refs/heads/main\ncommitter skep <skep@localhost> 1700000000 +0000\ndata 0\n";

    let mut stream = COMMIT.to_owned();
    stream += &file(".gitignore", "__pycache__\n");
    stream += &file("tests/__init__.py", "");
    for index in 0..files {
        stream += &module(index, 0);
    }
    for first in (0..files).step_by(FILES_PER_TEST) {
        stream += &test(first..files.min(first + TOUCHED))?;
    }

    for version in 1..=commits {
        stream += COMMIT;
        for n in 0..TOUCHED {
            stream += &module((version * TOUCHED + n) % files, version);
        }
    }
    Ok(stream)
}

/// The command of `git fast-import` that writes one file.
fn file(path: &str, text: &str) -> String {
    format!("M 100644 inline {path}\ndata {}\n{text}\n", text.len())
}

/// Writes a Python module. The first has the one function that ripgrep looks for.
fn module(index: usize, version: usize) -> String {
    let mut text = String::new();
    for n in 0..16 {
        text += &format!("def step_{index}_{n}(value):\n    return value * {n} + {version}\n\n\n");
    }
    if index == 0 {
        text += "def rare_one(): pass\n";
    }
    let folder = index / FILES_PER_FOLDER;
    file(&format!("part{folder}/module{index}.py"), &text)
}

/// Writes a Python test that imports `modules`.
fn test(modules: Range<usize>) -> Result<String, Error> {
    let path = format!("tests/test_{}.py", modules.start);
    let mut text =
        "import unittest\n\nclass Steps(unittest.TestCase):\n    def test_steps(self):\n"
            .to_owned();
    for index in modules {
        let folder = index / FILES_PER_FOLDER;
        writeln!(
            text,
            "        from part{folder}.module{index} import step_{index}_1"
        )?;
        writeln!(
            text,
            "        self.assertEqual(step_{index}_1(1) - step_{index}_1(0), 1)"
        )?;
    }
    Ok(file(&path, &text))
}
