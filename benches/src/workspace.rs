//! Work on a large repository: in the workspace, and up to the moment that a colony has it.

use std::fmt::Write;
use std::fs::{self, File};

use crate::rig::{Rig, output, turn};
use crate::running::Running;
use crate::{Error, Measure, Options, Report, SKEP};

/// Each is run in the repository. The first round, which is dropped, warms the guest's caches.
const READS: [(Measure, &str); 3] = [
    (Measure::lower("git-status", "ms"), r#"changes=$(git status --porcelain); test -z "$changes""#),
    (Measure::lower("ripgrep", "ms"), "rg -q --stats 'def rare_' . >/dev/null"),
    (Measure::lower("python-tests", "ms"), "python3 -m unittest discover -q -s tests -t ."),
];
const WRITES: [Measure; 2] = [Measure::lower("unpack", "ms"), Measure::lower("delete", "ms")];
/// Run in an empty folder. It prints the times itself, since a shell in microsandbox does not answer on an open pipe.
const WRITE_SCRIPT: &str = "mkdir tree; tar -tf /input/files.tar >/dev/null
    date +%s%N; tar -xf /input/files.tar -C tree; date +%s%N; rm -r tree; date +%s%N";
const SECOND_COLONY: Measure = Measure::lower("second-colony", "ms");

/// The sample repository has a folder for this many files, a test for this many, and at 1× a commit for this many.
const FOLDER_FILES: usize = 50;
const TEST_FILES: usize = 200;
const COMMIT_FILES: usize = 20;
/// How many files a commit changes, and a test imports.
const TOUCHED: usize = 5;

/// Times programs that read a warm workspace, beside the same files on the guest's own disk.
pub fn read(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    archive(&rig)?;
    let shared = Running::start(&mut rig.skep_run("--repo repository -- sh -e"))?;
    let mut own = Running::start(&mut rig.skep_run("--no-repo --mount repository:/input -- sh -e"))?;
    own.time("git clone -q /input /tmp/repository; cd /tmp/repository; sleep 1; git status; sync")?;
    let turns = [(SKEP, shared), ("guest-disk", own)].map(|(subject, mut shell)| {
        turn(subject, move || READS.iter().map(|(measure, script)| Ok((*measure, shell.time(script)?))).collect())
    });
    rig.rounds("workspace", report, turns.into())
}

/// Times unpacking and deleting a tree in the workspace, beside microsandbox's share and the guest's own disk.
pub fn write(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    archive(&rig)?;
    fs::create_dir(rig.path("share"))?;
    let colony = || rig.skep_run("--no-repo --mount input:/input -- sh -ec");
    let mut subjects = vec![(SKEP, colony(), "/workspace"), ("guest-disk", colony(), "/tmp")];
    let peer = rig.microsandbox("--volume ./input:/input --volume ./share:/workspace -- sh -ec")?;
    subjects.extend(peer.map(|command| ("microsandbox", command, "/workspace")));
    let turns = subjects.into_iter().map(|(subject, mut command, folder)| {
        command.arg(format!("cd {folder}; {WRITE_SCRIPT}"));
        turn(subject, move || {
            let times = output(&mut command)?.lines().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
            let [start, unpacked, deleted] = times[..] else { return Err("the guest did not print its times".into()) };
            Ok(WRITES.into_iter().zip([unpacked - start, deleted - unpacked].map(|nanos| nanos as f64 / 1e6)).collect())
        })
    });
    rig.rounds("unpack", report, turns.collect())
}

/// Times `skep run` to first output on a repository that has had a colony before.
pub fn check_out(options: &Options, report: &mut Report) -> Result<(), Error> {
    let (rig, files) = (&Rig::new(options)?, options.files);
    let (commits, mut turns) = (files / COMMIT_FILES, Vec::new());
    for (name, files, commits) in
        [(SKEP, files, commits), ("10x-history", files, commits * 10), ("tenth-of-files", files / 10, commits)]
    {
        repository(rig, name, files, commits)?;
        turns.push(turn(name, move || {
            let mut colony = Running::start(&mut rig.skep_run(&format!("--repo {name} -- /bin/echo started")))?;
            let start = colony.await_line("started")?;
            colony.finish().map(|_| vec![(SECOND_COLONY, start)])
        }));
    }
    rig.rounds("checkout", report, turns)
}

/// Makes `repository` with one commit, and its files as `input/files.tar`.
fn archive(rig: &Rig) -> Result<(), Error> {
    repository(rig, "repository", rig.options.files, 0)?;
    fs::create_dir(rig.path("input"))?;
    output(&mut rig.command("git", "-C repository archive -o ../input/files.tar main")).map(drop)
}

/// Makes a checked-out repository of Python modules of about 1 KiB, with `commits` commits after its first.
fn repository(rig: &Rig, name: &str, files: usize, commits: usize) -> Result<(), Error> {
    rig.options.progress(&format!("making a repository of {files} files and {} commits", commits + 1));
    fs::write(rig.path("history"), history(files, commits)?)?;
    output(&mut rig.command("git", &format!("init -q -b main {name}")))?;
    let git = |words: &str| rig.command("git", &format!("-C {name} {words}"));
    output(git("fast-import --quiet").stdin(File::open(rig.path("history"))?))?;
    output(&mut git("reset -q --hard")).map(drop)
}

/// The input of `git fast-import`.
fn history(files: usize, commits: usize) -> Result<String, Error> {
    const COMMIT: &str = "commit refs/heads/main\ncommitter skep <skep@localhost> 1700000000 +0000\ndata 0\n";
    let file = |path: &str, text: &str| format!("M 100644 inline {path}\ndata {}\n{text}\n", text.len());
    let module = |index: usize, version: usize| {
        let functions =
            (0..16).map(|n| format!("def step_{index}_{n}(value):\n    return value * {n} + {version}\n\n\n"));
        let text = functions.collect::<String>() + if index == 0 { "def rare_one(): pass\n" } else { "" };
        file(&format!("part{}/module{index}.py", index / FOLDER_FILES), &text)
    };
    let mut stream = [COMMIT, &file(".gitignore", "__pycache__\n"), &file("tests/__init__.py", "")].concat();
    stream.extend((0..files).map(|index| module(index, 0)));
    for first in (0..files).step_by(TEST_FILES) {
        let mut text = "import unittest\n\nclass Steps(unittest.TestCase):\n    def test_steps(self):\n".to_owned();
        for index in first..files.min(first + TOUCHED) {
            writeln!(text, "        from part{}.module{index} import step_{index}_1", index / FOLDER_FILES)?;
            writeln!(text, "        self.assertEqual(step_{index}_1(1) - step_{index}_1(0), 1)")?;
        }
        stream += &file(&format!("tests/test_{first}.py"), &text);
    }
    for version in 1..=commits {
        stream += COMMIT;
        stream.extend((0..TOUCHED).map(|n| module((version * TOUCHED + n) % files, version)));
    }
    Ok(stream)
}
