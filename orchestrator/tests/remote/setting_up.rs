//! `enable`, and what `status` says until all is in place.

use crate::relay::{self, DESTINATION, DIRECTORY, Relay, await_state, section};
use crate::user::{Ran, User};
use crate::{NAME, await_problem, in_own_network, start_server};

/// Runs `skep remote ARGS`, which are split at their spaces.
fn remote(user: &User, args: &str) -> Ran {
    let mut command = user.skep_command(&["remote"]);
    command.args(args.split(' ')).output().unwrap().into()
}

#[test]
fn it_is_off_until_it_is_enabled() {
    assert_eq!(relay::status(&User::with(&[]))["state"], "off");
}

#[test]
fn the_caa_record_admits_only_this_account_and_this_method() {
    in_own_network(|| {
        let printed = Relay::start().enable(&User::with(&[]), NAME).ok().stdout;
        let record = section(&printed, "DNS").lines().next().unwrap();
        assert!(record.starts_with("skep.example.com. CAA 0 issue \""));
        assert!(record.contains("; accounturi=https://127.0.0.1:14000/my-account/"));
        assert!(record.ends_with("; validationmethods=tls-alpn-01\""));
    });
}

#[test]
fn enabling_twice_prints_the_same_lines() {
    in_own_network(|| {
        let user = User::with(&[]);
        let first = Relay::start().enable(&user, NAME).ok();
        assert_eq!(remote(&user, "enable").ok().stdout, first.stdout);
    });
}

#[test]
fn what_enable_lacks_is_named_and_leaves_it_off() {
    in_own_network(|| {
        let _relay = Relay::start();
        let user = User::with(&[]);
        let start = format!("enable {NAME} --relay {DESTINATION}");
        let agreed = format!("{start} --accept-terms --acme");
        for (args, text) in [
            ("enable".to_owned(), "needs a name and a relay"),
            (format!("enable https://{NAME}"), "no scheme or port"),
            (format!("{start} --relay-key nonsense"), "key.pub"),
            (format!("{start} --acme {DIRECTORY}"), "--accept-terms"),
            (format!("{agreed} http://127.0.0.1"), "HTTPS URL"),
            (format!("{agreed} {DIRECTORY}"), "no SSH server answers"),
            (
                format!("{agreed} {DIRECTORY} --ssh-port 2222"),
                "SSL_CERT_FILE",
            ),
        ] {
            let ran = remote(&user, &args);
            assert!(ran.code != Some(0) && ran.stderr.contains(text), "{ran:?}");
        }
        assert_eq!(relay::status(&user)["state"], "off");
    });
}

#[test]
fn the_status_leads_a_new_user_through_each_missing_step() {
    in_own_network(|| {
        let mut relay = Relay::start();
        let user = User::with(&[]);
        let printed = relay.enable(&user, NAME).ok().stdout;
        await_problem(&user, "`skep serve`");

        let _server = start_server(&user, &relay);
        await_problem(&user, "does not accept this install's key");

        relay.add_key(&printed);
        await_problem(&user, "DNS records and the relay's HAProxy");

        relay.add_backend(&printed);
        remote(&user, "enable").ok();
        await_state(&user, "serving");
    });
}

#[test]
fn a_tunnel_port_that_the_relay_refuses_is_named() {
    in_own_network(|| {
        let mut relay = Relay::start();
        let user = User::with(&[]);
        let printed = relay.enable(&user, NAME).ok().stdout;
        relay.add_key(&printed);
        remote(&user, "enable --tunnel-port 7999").ok();
        let _server = start_server(&user, &relay);
        await_problem(&user, "will not listen on port 7999");
    });
}

#[test]
fn it_serves_from_a_state_folder_with_a_long_and_odd_path() {
    in_own_network(|| {
        let mut relay = Relay::start();
        let user = User::with(&[]);
        let state = user.path(&"a %h: b".repeat(20));
        let skep = |args: &[&str]| {
            let mut command = user.skep_command(args);
            command
                .env("XDG_STATE_HOME", &state)
                .env("SSL_CERT_FILE", relay.ca_file());
            command
        };
        let mut enable = skep(&["remote", "enable", NAME, "--relay", DESTINATION]);
        enable.args(["--ssh-port", "2222", "--acme", DIRECTORY, "--accept-terms"]);
        let mut serve = skep(&["serve"]);

        let printed = Ran::from(enable.output().unwrap()).ok().stdout;
        relay.add_backend(&printed);
        relay.add_key(&printed);
        let _server = relay::Daemon(serve.spawn().unwrap());
        relay::wait_until("it serves", || relay.client(NAME).connect().is_ok());
    });
}

#[test]
fn settings_from_a_later_version_are_refused() {
    let user = User::with(&[]);
    user.write(
        ".local/state/skep/remote/settings.json",
        r#"{"version": 2}"#,
    );
    remote(&user, "status").ends(2, "from a later version");
}

#[test]
fn reset_clears_damaged_settings() {
    let user = User::with(&[]);
    user.write(".local/state/skep/remote/settings.json", "{");
    let advice = remote(&user, "status").stderr;
    assert!(advice.contains("skep remote reset"), "{advice}");
    remote(&user, "reset").ok();
    assert_eq!(relay::status(&user)["state"], "off");
}
