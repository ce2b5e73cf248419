//! A colony with the model `auto` fails its checks, climbs until it passes, and is summed up.

#[path = "../models/mod.rs"]
mod models;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::Value;

use self::models::Models;
use crate::story::assert_has;
use crate::user::{Ran, User};

static STORY: LazyLock<Observed> = LazyLock::new(story);

const CONFIG: &str = "agent.shell.command = 'echo $SKEP_MODEL | tee model'\n\
    agent.shell.resume = 'echo $SKEP_MODEL | tee model'\n\
    agent.shell.ladder = ['local/low', 'local/middle', 'local/high']\n\
    routing.classifier = 'local/judge'\nrouting.retry = true\nsummary.model = 'local/small'\n\
    commands.allow = 'grep'\nchecks.run = ['grep high model']";
const SUMMARY: &str = r#"{"title": "Feed the walrus", "summary": "It has had its herring."}"#;

struct Observed {
    run: Ran,
    last_news: Value,
    published: String,
    status: String,
    list: String,
    recalled: String,
}

/// A webhook's URL, and the bodies that it gets.
fn webhook() -> (String, Receiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, bodies) = channel();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let mut head = (&mut reader).lines().map(Result::unwrap);
            head.find(String::is_empty);
            let mut values = serde_json::Deserializer::from_reader(reader).into_iter();
            let _ = sender.send(values.next().unwrap().unwrap());
            let _ = write!(&client, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    });
    (url, bodies)
}

fn story() -> Observed {
    let models = Models::start();
    models.answer("judge", "2");
    models.answer("small", SUMMARY);
    let (url, news) = webhook();
    let user = User::with(&[]);
    let provider = models.provider("local", "openai-chat", "none");
    user.configure(&format!("{provider}{CONFIG}\nwebhook.url = '{url}'"));

    let run = user.skep(&[
        "run",
        "--agent",
        "shell",
        "--model",
        "auto",
        "--publish",
        "Tidy up",
    ]);
    run.assert_ok();
    let next_news = || news.recv_timeout(Duration::from_secs(300)).unwrap();
    let last_news = std::iter::repeat_with(next_news).find(|news| news["stage"] == "pushed");
    let last_news = last_news.unwrap();
    let id = last_news["colony"].as_str().unwrap().to_owned();
    assert_eq!(models.requests().len(), 3, "a grade, and two summaries");
    Observed {
        run,
        last_news,
        published: user.sh(&format!("git -C ../origin.git show skep/{id}:model")),
        status: user.skep(&["status", &id]).ok().stdout,
        list: user.skep(&["list"]).ok().stdout,
        recalled: user.skep(&["recall", "herring"]).ok().stdout,
    }
}

#[test]
fn the_launch_says_which_rung_the_classifier_picked() {
    assert_has(
        &STORY.run.stderr,
        "model: local/middle, as local/judge graded the task 2 of 3",
    );
}

#[test]
fn after_failed_checks_the_next_rungs_work_is_published() {
    assert_eq!(STORY.published, "high\n");
}

#[test]
fn the_status_has_each_choice_and_all_that_skeps_own_calls_cost() {
    assert_has(&STORY.status, "2 of 3 (110 tokens, $0.0011)");
    assert_has(&STORY.status, "local/high, as checks had failed");
    assert_has(&STORY.status, "3 requests");
}

#[test]
fn the_summary_is_in_the_list_the_status_recall_and_the_webhook() {
    for shown in [&STORY.list, &STORY.status, &STORY.recalled] {
        assert_has(shown, "Feed the walrus");
    }
    assert_eq!(
        STORY.last_news["summary"]["text"],
        "It has had its herring."
    );
}
