//! An agent's work goes through set-up, checks and publishing, all without a VM.

use std::sync::LazyLock;

use crate::host::Host;
use crate::story::assert_has;
use crate::user::Ran;

static STORY: LazyLock<Observed> = LazyLock::new(story);

const CONFIG: &str = "
setup.commands = ['echo installed > /opt/tool']
checks.run = ['grep -q installed /opt/tool']
[agent.scripted]
stream = 'claude'
folder = '~/agent'
command = 'sh /harness/agent/run.sh first'
resume = 'sh /harness/agent/run.sh again'
";

struct Observed {
    run: Ran,
    published: Ran,
    sandbox: String,
    ledger: Ran,
    follow_up: Ran,
}

fn story() -> Observed {
    let host = Host::new(&[], CONFIG);
    let user = &host.user;
    user.write("agent/run.sh", include_str!("../kvm/scripted-agent.sh"));
    let task = "cat /opt/tool >> README.md; say done #";
    let flags = ["--sandbox=native", "--publish", "--agent=scripted"];
    let run = host.skep(&[&["run"], &flags[..], &[task]].concat());

    let id = user.newest("id");
    let mut show = user.command("git");
    show.args([
        "-C",
        "../origin.git",
        "show",
        &format!("skep/{id}:README.md"),
    ]);
    Observed {
        run,
        published: show.output().unwrap().into(),
        sandbox: user.newest("sandbox"),
        ledger: host.skep(&["ledger", "show"]),
        follow_up: host.skep(&["ask", &id, "say $(cat /harness/home/turns)"]),
    }
}

#[test]
fn an_agents_work_is_set_up_checked_and_published() {
    STORY.run.assert_ends(0, "pushed");
    assert_eq!(STORY.published.stdout, "hello\ninstalled\n");
}

#[test]
fn the_run_says_that_it_trusts_the_hosts_kernel() {
    assert_has(&STORY.run.stderr, "trusts the host's kernel");
}

#[test]
fn a_result_of_set_up_is_not_given_to_a_colony_with_less_memory() {
    let config =
        "sandbox.backend = 'native'\nsetup.commands = ['df --output=size /tmp > /opt/room']";
    let host = Host::new(&[], config);
    let room = |memory| host.run(&[memory], "cat /opt/room").ok().stdout;
    assert_ne!(room("--memory=512M"), room("--memory=256M"));
}

#[test]
fn the_record_names_the_sandbox() {
    assert_eq!(STORY.sandbox, "native");
}

#[test]
fn the_ledger_names_the_sandbox() {
    assert_has(&STORY.ledger.assert_ok().stdout, "from the sandbox native");
}

#[test]
fn an_agent_is_followed_up_in_the_sandbox_that_it_began_in() {
    assert_has(&STORY.follow_up.assert_ok().stdout, "first again");
}
