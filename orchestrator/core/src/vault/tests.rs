use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use skep_model::{Folders, Message, Review};
use skep_secrets::Secret;

use super::*;
use crate::{Skep, memory};

const ORIGIN: &str = "example.com/acme/app";

/// An install whose vault shares its folder `work`.
struct Scene {
    home: tempfile::TempDir,
    skep: Skep,
}

/// What a colony got.
struct Staged {
    spec: StoredSpec,
    said: String,
}

impl Scene {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let skep = Skep::at(Folders {
            config: home.path().join("config"),
            state: home.path().join("state"),
            cache: home.path().join("cache"),
        });
        let scene = Self { home, skep };
        fs::create_dir_all(scene.path("work")).unwrap();
        scene.configure("vault.share = 'work'");
        scene
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.home.path().join("notes").join(name)
    }

    fn configure(&self, toml: &str) {
        let folder = &self.skep.folders.config;
        create_private(folder).unwrap();
        let toml = format!("vault.folder = {:?}\n{toml}", self.path(""));
        fs::write(folder.join("config.toml"), toml).unwrap();
    }

    fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn try_stage(&self) -> Result<Staged> {
        let folders = &self.skep.folders;
        let config = Config::general(folders)?;
        let colony = Colony::at(folders, "00000001");
        let mut spec = StoredSpec::new(&colony, folders.clone(), config.settings()?, Vec::new());
        spec.repository = Some(ORIGIN.to_owned());
        let mut said = String::new();
        let mut progress = |message: Message| said += &message.to_string();
        select(&spec, &config, &mut progress)?.stage(&colony)?;
        memory::share(&spec, &self.skep.store()?)?;
        Ok(Staged { spec, said })
    }

    fn stage(&self) -> Staged {
        self.try_stage().unwrap()
    }

    fn refusal(&self) -> String {
        self.try_stage().err().unwrap().to_string()
    }

    /// Has a colony propose a note, and returns where its copy would be.
    fn propose(&self, review: Review, text: &str) -> PathBuf {
        let store = self.skep.store().unwrap();
        store
            .propose("repo", "other/app", "0000abcd", review, text)
            .unwrap();
        self.path("skep/0000abcd-1.md")
    }

    fn review(&self, review: Review) {
        self.skep.review_note(1, review, &mut |_| {}).unwrap();
    }
}

impl Staged {
    fn folder(&self) -> PathBuf {
        self.spec.colony().memory().join("vault")
    }

    fn names(&self) -> Vec<String> {
        match Beneath::open(&self.folder()) {
            Ok(folder) => folder.all_files().unwrap(),
            Err(_) => Vec::new(),
        }
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.folder().join(name)).unwrap()
    }

    #[track_caller]
    fn assert_said(&self, part: &str) {
        assert!(self.said.contains(part), "no {part:?} in {}", self.said);
    }
}

fn note_with(front_matter: &str) -> String {
    format!("---\n{front_matter}\n---\nText\n")
}

#[test]
fn a_colony_gets_the_markdown_of_the_shared_folders_and_nothing_else() {
    let scene = Scene::new();
    for name in [
        "work/a.md",
        "work/deep/é b.MD",
        "work/c.png",
        "work/.trash/d.md",
        "workshop/e.md",
        "diary.md",
    ] {
        scene.write(name, "Text\n");
    }
    let staged = scene.stage();
    assert_eq!(staged.names(), ["work/a.md", "work/deep/é b.MD"]);
    assert_eq!(staged.said, "");
}

#[test]
fn front_matter_wins_over_a_notes_folder() {
    let scene = Scene::new();
    scene.write("all.md", note_with("skep: true"));
    scene.write(
        "ours.md",
        note_with("Skep:\n  - other/x\n  - example.com/acme/*"),
    );
    scene.write("yes.md", note_with("skep: yes # for agents"));
    scene.write("work/blank.md", note_with("skep:\nsensitivity:"));
    scene.write("work/private.md", note_with("skep: \"false\""));
    scene.write("work/theirs.md", note_with("skep: example.com/other/*"));
    let staged = scene.stage();
    assert_eq!(
        staged.names(),
        ["all.md", "ours.md", "work/blank.md", "yes.md"]
    );
    assert_eq!(staged.said, "");
}

#[test]
fn a_note_whose_words_to_skep_cannot_be_made_out_is_left_out_and_named() {
    let scene = Scene::new();
    let notes = [
        note_with("skep: maybe"),
        note_with("skep:false"),
        note_with("title: a: b\nskep: false"),
        note_with("sensitivity: secret"),
        note_with("skep: true\nskep: false"),
        note_with("skep: https://example.com/acme/app"),
        "+++\nskep = false\n+++\n".to_owned(),
        "---\nskep: false\n\n# Title\n\nText\n".to_owned(),
    ];
    for (number, note) in notes.iter().enumerate() {
        scene.write(format!("work/{number}.md"), note);
    }
    let staged = scene.stage();
    assert_eq!(staged.names(), [""; 0]);
    for number in 0..notes.len() {
        staged.assert_said(&format!("work/{number}.md: its "));
    }
}

#[test]
fn broken_front_matter_that_is_not_for_skep_does_no_harm() {
    let scene = Scene::new();
    scene.write("work/a.md", note_with("title: a: {{date}} about skep"));
    assert_eq!(scene.stage().names(), ["work/a.md"]);
}

#[test]
fn a_note_reads_the_same_however_it_was_saved() {
    let scene = Scene::new();
    let clean = note_with("skep: true\ntitle: café");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    scene.write("windows.md", &windows);
    scene.write("utf16.md", utf16);
    scene.write("mac.md", clean.replace('\n', "\r"));
    let staged = scene.stage();
    for name in ["windows.md", "utf16.md", "mac.md"] {
        assert_eq!(staged.text(name), clean);
    }
}

#[test]
fn a_file_that_cannot_be_a_note_is_left_out_with_its_cause() {
    let scene = Scene::new();
    let unmarked: Vec<u8> = "Text".encode_utf16().flat_map(u16::to_le_bytes).collect();
    scene.write("work/latin.md", b"caf\xe9");
    scene.write("work/unmarked.md", unmarked);
    scene.write("work/long.md", "x".repeat(MAX_NOTE as usize + 1));
    scene.write(OsStr::from_bytes(b"work/\xff.md"), "Text");
    let staged = scene.stage();
    assert_eq!(staged.names(), [""; 0]);
    staged.assert_said("latin.md: it is not UTF-8");
    staged.assert_said("unmarked.md: it is not UTF-8");
    staged.assert_said("long.md: it is over 256 KiB");
    staged.assert_said(".md: its name is not UTF-8");
}

#[test]
fn no_link_in_the_vault_is_followed() {
    let scene = Scene::new();
    scene.write("../outside/a.md", note_with("skep: true"));
    symlink(scene.path("../outside/a.md"), scene.path("work/file.md")).unwrap();
    symlink(scene.path("../outside"), scene.path("work/folder")).unwrap();
    let staged = scene.stage();
    assert_eq!(staged.names(), [""; 0]);
    staged.assert_said("work/file.md: it is a symbolic link");
    staged.assert_said("work/folder: it is a symbolic link");
}

#[test]
fn a_vaults_note_is_scrubbed_of_secrets_that_the_colony_has_no_use_for() {
    let scene = Scene::new();
    let store = skep_store::vault::secrets(&scene.skep.folders).file_only();
    let value = || Ok(Secret::new("marzipan".to_owned()));
    store.set("OTHER", value).unwrap();
    scene.configure(
        "vault.share = 'work'\nnetwork.secrets = 'BOUND@example.com,from=command:echo nougat'",
    );
    let token = format!("ghp_{}", "a1B2c3D4e".repeat(4));
    scene.write(
        "work/a.md",
        format!("marzi\u{200b}pan, nougat and {token}\n"),
    );
    scene.write("work/marzipan.md", "Text\n");

    let staged = scene.stage();
    assert_eq!(staged.names(), ["work/a.md"]);
    assert_eq!(
        staged.text("work/a.md"),
        "[REDACTED:known], [REDACTED:known] and [REDACTED:github-token]\n"
    );
    assert!(!staged.said.contains("marzipan"), "{}", staged.said);
}

#[test]
fn a_sensitive_note_goes_only_to_a_provider_that_is_trusted_with_it() {
    let scene = Scene::new();
    scene.write("work/a.md", note_with("sensitivity: Restricted"));
    let config = "vault.share = 'work'\ngateway.providers = 'openai'";
    scene.configure(config);
    let staged = scene.stage();
    assert_eq!(staged.names(), [""; 0]);
    staged.assert_said("it is restricted");

    scene.configure(&format!("{config}\nprovider.openai.mark = 'trusted'"));
    assert_eq!(scene.stage().names(), ["work/a.md"]);
}

#[test]
fn a_mask_by_name_holds_in_the_vault() {
    let scene = Scene::new();
    scene.configure("vault.share = '.'\nfiles.mask = 'payroll'");
    scene.write("work/payroll/a.md", "Text\n");
    scene.write("b.md", "Text\n");
    assert_eq!(scene.stage().names(), ["b.md"]);
}

#[test]
fn a_later_run_loses_a_note_that_is_no_longer_chosen() {
    let scene = Scene::new();
    scene.write("work/a.md", "Text\n");
    assert_eq!(scene.stage().names(), ["work/a.md"]);
    scene.configure("");
    assert!(!scene.stage().spec.colony().memory().exists());
}

#[test]
fn too_many_chosen_notes_stop_the_launch() {
    let scene = Scene::new();
    for number in 0..=MAX_TOTAL / MAX_NOTE as usize {
        scene.write(format!("work/{number}.md"), "x".repeat(MAX_NOTE as usize));
    }
    assert!(scene.refusal().contains("over 32 MiB"));
}

#[test]
fn a_shared_folder_that_would_choose_nothing_stops_the_launch() {
    let scene = Scene::new();
    symlink(scene.path("work"), scene.path("link")).unwrap();
    scene.write(".hidden/a.md", "Text\n");
    for (folder, cause) in [
        ("wrok", "is no folder of the vault"),
        ("link", "symbolic link"),
        (".hidden", "is hidden"),
        ("../state", "is not in the vault"),
        ("/etc", "is not in the vault"),
    ] {
        scene.configure(&format!("vault.share = '{folder}'"));
        assert!(scene.refusal().contains(cause), "{}", scene.refusal());
    }
}

#[test]
fn no_colony_gets_a_writable_mount_of_the_vault() {
    let scene = Scene::new();
    let mount = format!("{}:/mnt/notes:rw", scene.path("work").display());
    scene.configure(&format!("colony.mounts = '{mount}'"));
    assert!(scene.refusal().contains("with no review"));
}

#[test]
fn a_proposal_reaches_the_vault_only_once_a_person_approves_it() {
    let scene = Scene::new();
    let copy = scene.propose(Review::Pending, "Use make.\n");
    scene.review(Review::Rejected);
    assert!(!copy.exists());
    scene.review(Review::Approved);
    assert!(
        fs::read_to_string(copy)
            .unwrap()
            .ends_with("---\nUse make.\n")
    );
}

#[test]
fn an_approved_note_cannot_leave_its_scope_through_the_vault() {
    let scene = Scene::new();
    scene.configure("vault.share = '.'");
    let copy = scene.propose(Review::Pending, &note_with("skep: true"));
    scene.review(Review::Approved);
    assert!(copy.exists());
    assert_eq!(scene.stage().names(), [""; 0]);
}

#[test]
fn a_note_that_is_withdrawn_leaves_the_vault() {
    let scene = Scene::new();
    let copy = scene.propose(Review::Pending, "Use make.\n");
    scene.review(Review::Approved);
    scene.review(Review::Rejected);
    assert!(!copy.exists());
}

#[test]
fn no_review_undoes_the_operators_change_to_a_copy() {
    let scene = Scene::new();
    let copy = scene.propose(Review::Pending, "Use make.\n");
    scene.review(Review::Approved);
    fs::write(&copy, "Mine").unwrap();
    scene.review(Review::Approved);
    scene.review(Review::Rejected);
    assert_eq!(fs::read_to_string(copy).unwrap(), "Mine");
}

#[test]
fn a_vault_without_an_inbox_is_never_written() {
    let scene = Scene::new();
    scene.configure("vault.inbox = 'none'");
    scene.propose(Review::Pending, "Use make.\n");
    scene.review(Review::Approved);
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 1);
}
