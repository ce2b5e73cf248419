//! What the webhook is told of a pull request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use serde_json::Value;

use crate::forges::GitHub;
use crate::hosted::Hosted;
use crate::scene::Scene;

struct Delivery {
    head: Vec<String>,
    body: String,
}

impl Delivery {
    fn header(&self, name: &str) -> &str {
        self.head
            .iter()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
            .unwrap()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// Gives the scene a webhook that answers with each of `statuses` in turn, and then with 200.
fn listen(scene: &Scene, statuses: &'static [u16]) -> Receiver<Delivery> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    scene.add_config(&format!(
        "webhook.url = 'http://{}/'",
        listener.local_addr().unwrap()
    ));
    let (sender, deliveries) = channel();
    std::thread::spawn(move || {
        for (stream, status) in listener
            .incoming()
            .flatten()
            .zip(statuses.iter().chain([200].iter().cycle()))
        {
            let mut reader = BufReader::new(&stream);
            let lines = (&mut reader).lines().map(Result::unwrap);
            let head = lines.take_while(|line| !line.is_empty()).collect();
            let mut delivery = Delivery {
                head,
                body: String::new(),
            };
            let length = delivery.header("content-length").parse().unwrap();
            reader
                .take(length)
                .read_to_string(&mut delivery.body)
                .unwrap();
            let _ = sender.send(delivery);
            let _ = write!(&stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
        }
    });
    deliveries
}

#[test]
fn each_step_of_a_pull_request_is_told_once() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "publish.approve = ['push']");
    let scene = &hosted.scene;
    let deliveries = listen(scene, &[]);
    scene.does("publish ID").ends(3, "the push waits");
    scene.does("approve --yes ID").ok();
    hosted.report_ci(&format!("skep/{}", scene.id), "failure");
    for _ in 0..2 {
        scene.does("train").ok();
    }
    hosted.merge(&scene.id);

    let told: Vec<_> = deliveries
        .try_iter()
        .map(|delivery| delivery.json())
        .collect();
    let types: Vec<_> = told.iter().map(|message| &message["type"]).collect();
    assert_eq!(
        types,
        ["held", "pull-request-opened", "checks-red", "merged"]
    );
    assert_eq!(told[1]["pull_request"], hosted.pull()["html_url"]);
}

#[test]
fn a_message_is_signed_and_sent_again_under_its_id_after_the_command_has_ended() {
    let scene = Scene::new("publish.approve = ['push']");
    let deliveries = listen(&scene, &[503]);
    scene.does("publish ID").ends(3, "skep tries again");
    let [first, second] =
        [(); 2].map(|()| deliveries.recv_timeout(Duration::from_secs(600)).unwrap());
    assert_eq!(first.header("webhook-id"), second.header("webhook-id"));

    let key = scene.does("webhook-key").ok().stdout;
    let key = STANDARD
        .decode(key.trim().strip_prefix("whsec_").unwrap())
        .unwrap();
    let signed = [
        second.header("webhook-id"),
        second.header("webhook-timestamp"),
        &second.body,
    ]
    .join(".");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
    assert_eq!(
        second.header("webhook-signature"),
        format!("v1,{}", STANDARD.encode(tag))
    );
}
