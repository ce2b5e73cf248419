//! Templates, as `skep run` makes and uses them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use crate::user::{Ran, User};

/// `skep run` with a cache of the user's own, which has the assets and at first no template.
fn run(user: &User, flags: &[&str], script: &str) -> Command {
    if fs::create_dir(user.path("cache")).is_ok() {
        symlink(Path::new(&std::env::var_os("SKEP_CACHE").unwrap()).join("assets"), user.path("cache/assets")).unwrap();
    }
    let mut command = user.run_command(&[&["--timings"], flags].concat(), script);
    command.env("SKEP_CACHE", user.path("cache")).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs it, and checks whether the colony booted a kernel of its own.
#[track_caller]
fn finish(command: &mut Command, cold: bool) -> Ran {
    let ran = Ran::from(command.output().unwrap()).ends(0, "guest: parked");
    assert_eq!(ran.stderr.contains("guest: kernel"), cold, "{}", ran.stderr);
    ran
}

#[track_caller]
fn only_template(user: &User) -> PathBuf {
    let mut found: Vec<_> = fs::read_dir(user.path("cache/templates")).unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn colonies_that_start_at_once_make_one_template_that_holds_nothing_of_theirs() {
    let canary = format!("canary-{}-", std::process::id()).repeat(3);
    let (key, file, variable) = (format!("{canary}key"), format!("{canary}file"), format!("MARK={canary}variable"));
    let user = User::with(&[(&file, &file)]);
    let facts = "cat canary*; echo; od -An -N16 -tx /dev/urandom; echo $KEY; sed -n 3p $NODE_EXTRA_CA_CERTS; \
                 tail -n3 $NODE_EXTRA_CA_CERTS | head -n1; date +%s";
    let started = now();
    let colonies = [(); 2].map(|()| {
        let flags = ["--secret", "KEY@api.example.com", "--env", &variable];
        run(&user, &flags, facts).env("KEY", &key).spawn().unwrap()
    });
    let [first, second] = colonies.map(|colony| Ran::from(colony.wait_with_output().unwrap()).ok());
    assert!(!(first.stderr + &second.stderr).contains("guest: kernel"));
    let [first, second] = [&first.stdout, &second.stdout].map(|stdout| stdout.lines().collect::<Vec<_>>());
    assert_eq!((first[0], second[0]), (&*file, &*file));
    assert!([1, 2, 4].into_iter().all(|line| first[line] != second[line]), "{first:?} {second:?}");
    assert!([first[5], second[5]].iter().all(|time| (started..=now()).contains(&time.parse().unwrap())));

    let template = only_template(&user);
    assert_eq!(template.metadata().unwrap().mode() & 0o777, 0o600);
    let bytes = fs::read(template).unwrap();
    let holds = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    assert!(holds("virtio_mmio.device="));
    let home = user.path("");
    for text in [&canary, home.to_str().unwrap(), first[2], first[4], second[2], second[4]] {
        assert!(!holds(text), "{text}");
    }
}

#[test]
fn a_tighter_policy_holds_on_the_same_template_and_a_damaged_one_is_made_again() {
    let user = User::with(&[("notes.txt", "private\n")]);
    // Nothing listens there, so the proxy answers 502 if it may dial, and 403 if it may not.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let origin = format!("http://service.test:{port}");
    let resolve = "service.test=127.0.0.1";
    let script = format!(
        "cat notes.txt || :; touch /data/new && echo wrote; id -u || :; test ! -e /mark; touch /mark
         curl -so /dev/null -w '%{{http_code}}' {origin}"
    );
    fs::create_dir(user.path("data")).unwrap();
    let loose = ["--mount", "../data:/data:rw", "--allow", &origin, "--resolve", resolve];
    assert_eq!(finish(&mut run(&user, &loose, &script), false).stdout, "private\nwrote\n0\n502");
    let template = only_template(&user);
    let (made, bytes) = (template.metadata().unwrap().ino(), fs::read(&template).unwrap());

    user.configure("files.mask = ['notes.txt']\ncolony.programs = ['sh', 'cat', 'touch', 'curl']");
    let tight = ["--mount", "../data:/data", "--resolve", resolve];
    assert_eq!(finish(&mut run(&user, &tight, &script), false).stdout, "403");
    assert!(only_template(&user).metadata().unwrap().ino() == made && fs::read(&template).unwrap() == bytes);

    user.configure("");
    File::options().write(true).open(&template).unwrap().write_all_at(&[0xf4; 1 << 20], 1 << 20).unwrap();
    finish(&mut run(&user, &["--no-repo"], "true"), false);
    assert!(fs::read(only_template(&user)).unwrap()[1 << 20..][..4096] != [0xf4; 4096]);
}

#[test]
fn a_colony_boots_cold_when_told_to_and_says_so_when_it_has_to() {
    let user = User::with(&[]);
    let ran = finish(run(&user, &["--no-repo"], "true").env("SKEP_COLD_BOOT", "1"), true);
    assert!(!ran.stderr.contains("template") && !user.path("cache/templates").exists());
    user.write("cache/templates", "in the way");
    finish(&mut run(&user, &["--no-repo"], "true"), true).ends(0, "boots without a template");
}
