//! The cockpit in real Chromium, against the real server and real colonies. The steps are in `cockpit/test`, whose
//! scripts ask this program for whatever must happen where skep runs.

#[path = "../browser/mod.rs"]
mod browser;
#[path = "../api/client.rs"]
mod client;
#[path = "../user/conversation.rs"]
mod conversation;
#[path = "../forges/mod.rs"]
mod forges;
mod host;
#[path = "../user/mod.rs"]
mod user;

use serde_json::json;

use crate::browser::drive;
use crate::client::Server;
use crate::forges::{Gitea, Options};
use crate::host::{Host, free_ports};
use crate::user::User;

const SHOP: &str =
    "TAX_PERCENT = 19\n\n\ndef total(cents):\n    return cents + cents * TAX_PERCENT // 100\n";

fn user_with_agent(service_port: u16) -> User {
    let user = User::with(&[("shop.py", SHOP), ("notes.txt", "Prices are in cents.\n")]);
    user.sh("git clone -q ../origin.git ../shop");
    let identity =
        rcgen::generate_simple_self_signed(["models.test", "rates.test"].map(String::from))
            .unwrap();
    user.write("service.pem", &identity.cert.pem());
    user.write("service.key", &identity.signing_key.serialize_pem());
    user.write("agent/run.sh", include_str!("../kvm/scripted-agent.sh"));
    user.write(
        "agent/story.sh",
        include_str!("../../cockpit/test/story.sh"),
    );
    user.write("agent/port", &format!("{service_port}\n"));
    user.configure(&format!(
        "publish = {{ approve = ['push'], screening = 'warn' }}\n\
         provider.anthropic.url = 'https://models.test:{service_port}'\n\
         [network]\nupstream-ca = '~/service.pem'\n\
         resolve = ['models.test=127.0.0.1', 'rates.test=127.0.0.1', 'api.anthropic.com=127.0.0.1']\n\
         allow = ['https://rates.test:{service_port}']\nsecrets = ['RATES_KEY@rates.test:{service_port}']\n\
         [agent.scripted]\nstream = 'claude'\nfolder = '~/agent'\nproviders = ['anthropic']\n\
         command = 'sh /harness/agent/story.sh work'\nresume = 'sh /harness/agent/story.sh follow_up'\n"
    ));
    user
}

#[test]
fn a_person_takes_a_colony_from_launch_to_a_published_branch_in_a_browser() {
    let [port, service_port] = free_ports();
    let user = user_with_agent(service_port);
    let mut host = Host::new(&user, port, service_port);
    let settings = json!({ "port": port, "servicePort": service_port });
    drive(&user, "journey.js", settings, |request| {
        host.answer(request)
    });

    let pushed =
        user.sh("git -C ../origin.git show $(git -C ../origin.git branch --list 'skep/*'):shop.py");
    assert!(pushed.starts_with("TAX_PERCENT = 21\n"), "{pushed}");
}

/// A user whose forge and OpenID provider are `gitea`, on which `team/shop` is a fork of the user's.
fn user_of_team(gitea: &Gitea, port: u16) -> User {
    let user = User::with(&[("shop.py", SHOP)]);
    gitea.create_repository("shop");
    user.sh(&format!("git push -q {} main", gitea.push_url("shop")));
    gitea.fork("shop", "team");
    let redirect = format!("http://localhost:{port}/signed-in");
    let wanted =
        json!({ "name": "skep", "redirect_uris": [redirect], "confidential_client": true });
    let client = gitea.api("POST", "/user/applications/oauth2", wanted);

    user.write("agent/run.sh", include_str!("../kvm/scripted-agent.sh"));
    user.configure(&format!(
        "train.quiet = 0\napproval.by-launcher = false\nchecks.run = ['test ! -e broken']\n\
         oidc = {{ issuer = '{0}', client-id = {1}, secret = 'OIDC' }}\n\
         forge.'127.0.0.1' = {{ kind = 'gitea', url = '{0}', secret = 'FORGE' }}\n\
         [agent.scripted]\nstream = 'claude'\nfolder = '~/agent'\n\
         command = 'sh /harness/agent/run.sh first'\nresume = 'sh /harness/agent/run.sh later'\n",
        gitea.url, client["client_id"]
    ));
    let skep = env!("CARGO_BIN_EXE_skep");
    for (name, value) in [
        ("OIDC", client["client_secret"].as_str().unwrap()),
        ("FORGE", &gitea.token),
    ] {
        user.sh(&format!("echo {value} | {skep} secret set --file {name}"));
    }
    user
}

#[test]
fn two_people_take_a_stack_from_a_fork_to_its_merges_in_a_browser() {
    let gitea = Gitea::start(Options::default());
    let [port, _] = free_ports();
    let user = user_of_team(&gitea, port);
    let mut host = Host::new(&user, port, gitea.port);
    let settings = json!({ "port": port, "forge": gitea.url, "token": gitea.token });
    drive(&user, "team.js", settings, |request| host.answer(request));

    let url = gitea.push_url("shop");
    let merged = user.sh(&format!("git pull -q {url} main; git log --format=%s; ls"));
    assert_eq!(
        merged,
        "Second (#2)\nFirst (#1)\nStart\nREADME.md\nfirst\nsecond\nshop.py\n"
    );
}

#[test]
fn a_person_chats_makes_a_task_of_it_and_sees_the_map_in_a_browser() {
    let [port, unused_port] = free_ports();
    let user = User::with(&[]);
    user.write("agent/run.sh", include_str!("../kvm/scripted-agent.sh"));
    user.configure(
        "[agent.scripted]\nstream = 'claude'\nfolder = '~/agent'\ncommand = 'sh /harness/agent/run.sh first'\n\
         [agent.mapper]\nfolder = '~/agent'\ncommand = 'cp /harness/agent/map.json /harness/out'\n",
    );
    let map = json!({ "summary": "<b id=planted>A shop</b>", "parts": [
        { "name": "<b>web</b>", "path": "web", "about": "<script>1</script>", "uses": ["core", "store"] },
        { "name": "core", "path": "core", "about": "Prices.", "uses": ["store"] },
        { "name": "store", "path": "store", "about": "Tables.", "uses": ["core"] },
    ]});
    user.write("agent/map.json", &map.to_string());

    let mut host = Host::new(&user, port, unused_port);
    let settings = json!({ "port": port, "repository": user.path("repo") });
    drive(&user, "reading.js", settings, |request| {
        host.answer(request)
    });
}

/// Takes the steps of `script` against a server that runs no colony.
fn drive_without_colonies(user: &User, script: &str) {
    let server = Server::start(user, |command| command);
    let skep = env!("CARGO_BIN_EXE_skep");
    drive(user, script, json!({ "port": server.port }), |request| {
        user.sh(&format!("skep() {{ {skep} \"$@\"; }}; {request}"))
    });
}

#[test]
fn a_receiver_shows_the_running_installs_in_a_browser() {
    drive_without_colonies(&User::with(&[]), "map.js");
}

#[test]
fn a_person_recalls_a_conversation_in_a_browser() {
    let user = User::with(&[]);
    let said = "<b id=planted>Seals</b> call f(x)\u{202e}";
    user.add_conversation("a1", "forge.test/acme/app", said);
    drive_without_colonies(&user, "recall.js");
}
