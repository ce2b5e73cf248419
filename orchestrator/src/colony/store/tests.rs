use super::Status::*;
use super::*;

fn store() -> (Store, Folders, tempfile::TempDir) {
    let home = tempfile::tempdir().unwrap();
    let folders = Folders { config: home.path().into(), state: home.path().into(), cache: home.path().into() };
    (Store::open(&folders).unwrap(), folders, home)
}

fn add(store: &Store, id: &str, repository: &str) {
    let statement = format!(
        "INSERT INTO colonies (id, created, task, repository, status, memory, ticket)
         VALUES (?, 0, '', ?, 'queued', 5, {NEXT_TICKET})"
    );
    store.write(&statement, [id, repository]).unwrap();
}

#[test]
fn a_colony_is_found_by_a_unique_prefix_or_its_branch() {
    let (store, _, _home) = store();
    ["ab12", "abff"].iter().for_each(|id| add(&store, id, ""));
    for name in ["abf", "ABFF", "skep/abff"] {
        assert_eq!(store.find(name).unwrap().id, "abff");
    }
    assert!(store.find("ab").unwrap_err().message.contains("2 colonies"));
    for name in ["", "%", "ac", "' OR 1 --"] {
        assert!(store.find(name).unwrap_err().message.contains("no colony"), "{name}");
    }
}

#[test]
fn the_default_colony_is_the_newest_of_the_innermost_repository_and_no_errand() {
    let (store, _, _home) = store();
    for (id, repository) in [("01", "/a/b"), ("02", "/a/b"), ("03", "/a"), ("04", "/a/bc")] {
        add(&store, id, repository);
    }
    add(&store, "05", "/a/b");
    store.write("UPDATE colonies SET parent = '02' WHERE id = '05'", []).unwrap();
    let newest = |folder| store.newest_in(Path::new(folder)).unwrap().map(|record| record.id);
    assert_eq!([newest("/a/b/c"), newest("/a"), newest("/z")], [Some("02".into()), Some("03".into()), None]);
}

#[test]
fn a_live_colony_without_a_keeper_is_lost_and_an_ending_is_final() {
    let (store, _, _home) = store();
    add(&store, "01", "");
    assert_eq!(store.find("01").unwrap().status, Lost);
    assert_eq!(store.admit("01", "", |_| true).unwrap(), None);
    for (next, expected) in [(Waiting, Starting), (Running, Running), (Waiting, Waiting), (Queued, Waiting)] {
        store.set_status("01", next).unwrap();
        assert_eq!(store.find("01").unwrap().status, expected);
    }
    for status in [Flagged, Done, Running, Queued] {
        store.set_ended("01", &Ending { status, code: 0, reason: None }, true).unwrap();
        assert_eq!(store.find("01").unwrap().status, Flagged);
    }
}

#[test]
fn a_colony_waits_behind_those_that_run_or_came_earlier_but_not_behind_lost_ones() {
    let (store, _, _home) = store();
    ["00", "01", "02", "03"].iter().for_each(|id| add(&store, id, ""));
    let admit = |id, room: u64| store.admit(id, "", |ahead| ahead.iter().sum::<u64>() <= room).unwrap();
    assert_eq!([admit("01", 0), admit("02", 0), admit("03", 5), admit("02", 5)], [None, Some(1), Some(2), None]);
}

#[test]
fn a_store_of_the_first_version_is_migrated_whole() {
    let (_, folders, _home) = store();
    let path = folders.state.join("store.sqlite");
    std::fs::remove_file(&path).unwrap();
    let row = "INSERT INTO colonies (id, created, task, status) VALUES ('01', 7, 'old', 'done')";
    Connection::open(path)
        .unwrap()
        .execute_batch(&format!("{}; {row}; PRAGMA user_version = 1", MIGRATIONS[0]))
        .unwrap();
    let record = Store::open(&folders).unwrap().find("01").unwrap();
    assert_eq!((record.created, &*record.task, record.status), (7, "old", Done));
}

#[test]
fn a_store_from_a_newer_skep_is_refused() {
    let (store, folders, _home) = store();
    store.0.pragma_update(None, "user_version", MIGRATIONS.len() + 1).unwrap();
    assert!(Store::open(&folders).err().unwrap().message.contains("newer skep"));
}
