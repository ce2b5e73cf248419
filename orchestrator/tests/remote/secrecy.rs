//! What the relay and the disk get to see.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::relay::{DESTINATION, Daemon, FIRST_TUNNEL_PORT, SSH_PORT, wait_until};
use crate::user::Ran;
use crate::{NAME, while_serving};

#[test]
fn a_capture_at_the_relay_holds_the_traffic_and_no_token() {
    while_serving(|scene| {
        // Its usual buffer has room for a few packets of loopback's size, and it drops the rest.
        let mut tcpdump = scene.relay.command(&format!(
            "tcpdump -i lo --immediate-mode -U -s 66000 -B 65536 -w capture \
             port 443 or port {FIRST_TUNNEL_PORT}"
        ));
        let mut tcpdump = Daemon(tcpdump.stderr(Stdio::piped()).spawn().unwrap());
        let mut said = String::new();
        let mut stderr = BufReader::new(tcpdump.0.stderr.take().unwrap());
        stderr.read_line(&mut said).unwrap();
        assert!(said.contains("listening on"), "{said}");

        let browser = scene.stranger.signed_in(&scene.user);
        browser.get("/api/session").is(200, "");
        let document = scene.operator.get("/api/openapi.json").is(200, "openapi");

        // A handshake names its host in the clear, so this one marks the end.
        let last = "last.example.com";
        assert!(scene.relay.client(last).connect().is_err());
        let captured = || fs::read(scene.relay.path("capture")).unwrap();
        let holds = |text: &str| memchr::memmem::find(&captured(), text.as_bytes()).is_some();
        wait_until("the capture is whole", || holds(last));

        // The document passed on both sides of HAProxy.
        assert!(holds(NAME) && captured().len() > 2 * document.text.len());
        let token = &scene.operator.headers["Authorization"]["Bearer ".len()..];
        for secret in [token, &browser.headers["Skep-Session"], "openapi"] {
            assert!(!holds(secret));
        }
    });
}

#[test]
fn only_the_ssh_key_is_stored_unsealed() {
    while_serving(|scene| {
        // A PKCS #8 key on the curve P-256 starts so in base64.
        let search = "cd ~/.local/state/skep/remote; grep -rlE 'PRIVATE KEY|MIGHAgEA' .";
        assert_eq!(scene.user.sh(search), "./ssh-key\n");
    });
}

#[test]
fn the_installs_key_may_listen_on_no_other_port_of_the_relay() {
    while_serving(|scene| {
        let mut ssh = scene.relay.command(&format!(
            "ssh -F /dev/null -p {SSH_PORT} -o BatchMode=yes -o ExitOnForwardFailure=yes \
             -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o IdentitiesOnly=yes \
             -R 127.0.0.1:7999:127.0.0.1:9 -i"
        ));
        ssh.arg(scene.user.path(".local/state/skep/remote/ssh-key"))
            .arg(DESTINATION);
        Ran::from(ssh.output().unwrap()).ends(255, "remote port forwarding failed");
    });
}
