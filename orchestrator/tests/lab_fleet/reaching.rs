//! The commands that reach into a running colony work as they do on one machine.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::LazyLock;

use crate::hub::wait_for;
use crate::story::assert_has;
use crate::user::Ran;
use crate::{HOLD, fleet};

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    exec: Ran,
    copied_in_and_out: String,
    live_diff: String,
    from_port: String,
    rules: String,
    attach: Ran,
    logs: String,
    status_after_stop: serde_json::Value,
}

const SERVER: &str = "python3 -m http.server 8000 --bind 127.0.0.1 > /dev/null 2>&1 &";

fn story() -> Observed {
    let fleet = fleet();
    let hub = &fleet.hub;
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let task = format!("{SERVER} echo live > work.txt; say begun; {HOLD}; ask; {HOLD}");
    let id = fleet.give_task(&format!("--port {port}:8000"), &task);
    fleet.await_words(&id, "begun", 1);

    hub.write("note", "from the hub\n");
    hub.does(&format!("cp ../note {id}:/tmp/note")).ok();
    hub.does(&format!("cp {id}:/tmp/note ../back")).ok();
    hub.does(&format!("allow {id} later.test")).ok();
    Observed {
        exec: fleet.does_with(&format!("exec {id} -- sh -c"), "cat /tmp/note; exit 5"),
        copied_in_and_out: hub.sh("cat ../back"),
        live_diff: fleet.diff(&id),
        from_port: wait_for("the guest's server answers", || get(port, "/work.txt")),
        rules: {
            // The member has no name server, so a request that is allowed fails too, but not with 403.
            let ask = "for host in later.test never.test; do \
                       curl -s -o /dev/null -w '%{http_code} ' --cacert \"$NODE_EXTRA_CA_CERTS\" https://$host; done";
            fleet.does_with(&format!("exec {id} -- sh -c"), ask).stdout
        },
        attach: {
            fleet.let_go_on(&id);
            hub.await_status(&id, "waiting");
            let mut attach = hub.command_line(&format!("attach {id}"));
            attach.stdout(Stdio::piped()).stderr(Stdio::piped());
            let attach = attach.spawn().unwrap();
            hub.does(&format!("answer {id} 2")).ok();
            fleet.await_words(&id, "You chose Blue", 1);
            hub.does(&format!("stop {id}")).ok();
            attach.wait_with_output().unwrap().into()
        },
        logs: fleet.logs(&id),
        status_after_stop: hub.colony(&id)["status"].take(),
    }
}

fn get(port: u16, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some(reply.split_once("\r\n\r\n")?.1.to_owned())
}

#[test]
fn exec_gives_a_commands_output_and_exit_code() {
    assert_eq!(STORY.exec.assert_ends(5, "").stdout, "from the hub\n");
}

#[test]
fn cp_copies_both_ways() {
    assert_eq!(STORY.copied_in_and_out, "from the hub\n");
}

#[test]
fn diff_shows_the_work_of_a_turn_that_is_under_way() {
    assert_has(&STORY.live_diff, "+live");
}

#[test]
fn a_port_of_the_hub_leads_into_the_guest() {
    assert_eq!(STORY.from_port, "live\n");
}

#[test]
fn allow_opens_one_more_origin() {
    assert_eq!(STORY.rules, "502 403 ");
}

#[test]
fn attach_follows_the_conversation() {
    assert_has(&STORY.attach.stdout, "You chose Blue");
}

#[test]
fn an_answer_reaches_the_agent() {
    assert_has(&STORY.logs, "You chose Blue");
}

#[test]
fn stop_ends_the_colony_and_does_not_move_it() {
    assert_eq!(STORY.status_after_stop, "stopped");
}
