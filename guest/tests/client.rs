//! The host's client against a guest that the test plays, honestly or not.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use skep_guest::protocol::{BootReply, Frame, MAX_CHUNK, MAX_REQUEST, Reply, Request, STDIN_WINDOW, Setup};
use skep_guest::{Boot, Command, Error, Event, Guest, Outcome, Output, Phase, Token};

const PATIENCE: Duration = Duration::from_secs(600);

fn guest() -> Guest {
    Guest::with_token(Token::from_bytes([7; 32]))
}

/// Runs `host` against a guest that sends `bytes` and then ends its side.
fn against<T>(bytes: &[u8], host: impl FnOnce(UnixStream) -> T) -> T {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = theirs.write_all(bytes).and_then(|()| theirs.shutdown(Shutdown::Write));
            let _ = theirs.read_to_end(&mut Vec::new());
        });
        host(ours)
    })
}

fn output(bytes: &[u8]) -> Result<Output, Error> {
    against(bytes, |stream| guest().output(stream, &Command::new("true")))
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[1, kind][..], &(payload.len() as u32).to_le_bytes(), payload].concat()
}

#[test]
fn version_1_of_the_protocol_is_these_bytes() {
    let reply = output(&[frame(0x90, b"out"), frame(0x91, b"err"), frame(0x94, &[1, 9])].concat()).unwrap();
    assert_eq!((&*reply.stdout, &*reply.stderr, reply.outcome.code()), (&b"out"[..], &b"err"[..], 137));

    let (ours, mut theirs) = UnixStream::pair().unwrap();
    drop(guest().exec(ours, &Command::new("a")).unwrap());
    let (mut sent, [zero, one]) = (Vec::new(), [0u64, 1].map(u64::to_le_bytes));
    theirs.read_to_end(&mut sent).unwrap();
    let command = [&one[..], &one, b"a", &zero, &one, b"/", &zero].concat();
    assert_eq!(sent, [frame(0x10, &[7; 32]), frame(0x11, &command)].concat());
}

#[test]
fn what_no_honest_guest_sends_is_a_violation() {
    let forged = [
        ("another version", vec![2, 0x90, 1, 0, 0, 0, b'x']),
        ("a length of 4 GiB", vec![1, 0x90, 255, 255, 255, 255]),
        ("a byte too many", frame(0x90, &vec![0; MAX_CHUNK + 1])),
        ("an unknown kind", frame(0x7f, b"")),
        ("a request", Request::Stop.encode()),
        ("another request's reply", Reply::Stopped.encode()),
        ("empty output", frame(0x90, b"")),
        ("no credit", Reply::Credit(0).encode()),
        ("unearned credit", Reply::Credit(1).encode()),
        ("stdin closed twice", Reply::StdinClosed.encode().repeat(2)),
        ("a short outcome", frame(0x94, &[0])),
        ("a long outcome", frame(0x94, &[0, 0, 0])),
        ("signal 0", frame(0x94, &[1, 0])),
        ("a limit that passes for success", frame(0x94, &[5, 0])),
        ("an overlong message", frame(0x96, &[b'x'; 1025])),
    ];
    for (what, bytes) in forged {
        assert!(matches!(output(&bytes), Err(Error::Protocol(_))), "{what}");
    }
    let stopped = against(&Reply::Exit(Outcome::Exited(0)).encode(), |stream| guest().stop(stream, PATIENCE));
    assert!(matches!(stopped, Err(Error::Protocol(_))));
    let twice = BootReply::Ready(vec![(Phase::Root, Duration::ZERO); 2]).encode();
    assert!(matches!(against(&twice, |stream| Boot::new().send(stream, PATIENCE)), Err(Error::Protocol(_))));
}

#[test]
fn a_connection_that_ends_at_any_byte_is_lost_and_no_violation() {
    let whole = [Reply::Stdout(b"text").encode(), Reply::Exit(Outcome::Exited(0)).encode()].concat();
    for cut in 0..whole.len() {
        assert!(matches!(output(&whole[..cut]), Err(Error::Lost(_))), "{cut}");
    }
}

#[test]
fn a_guests_message_cannot_drive_the_terminal() {
    let error = output(&Reply::Failed("a \"b\"\x1b[2J\n\u{202e}".into()).encode()).unwrap_err();
    assert_eq!(error.to_string(), r#"in the guest: a "b"\x1b[2J\n\xe2\x80\xae"#);
}

#[test]
fn collected_output_is_bounded() {
    let endless = Reply::Stdout(&vec![0; MAX_CHUNK]).encode().repeat((64 << 20) / MAX_CHUNK + 1);
    assert!(matches!(output(&endless), Err(Error::OutputTooLarge)));
}

#[test]
fn a_guest_cannot_stretch_a_deadline_by_trickling() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    // The whole frame would take over a minute, though no single read waits for long.
    thread::spawn(move || {
        frame(0x96, &vec![0; MAX_CHUNK]).chunks(1).try_for_each(|byte| {
            thread::sleep(Duration::from_millis(1));
            theirs.write_all(byte)
        })
    });
    assert!(matches!(guest().stop(ours, Duration::from_millis(200)), Err(Error::Timeout)));
}

#[test]
fn stdin_waits_for_credit_while_signals_pass_and_a_disconnect_wakes_all() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut execution = guest().exec(ours, &Command::new("cat")).unwrap();
    let (input, mut stdin) = (execution.input(), execution.input());
    let writer = thread::spawn(move || stdin.write_all(&vec![0; 2 * STDIN_WINDOW]).unwrap_err().kind());
    let reader = thread::spawn(move || execution.next_event().map(|_: Event<'_>| ()));
    let (mut frame, mut received) = (Frame::default(), 0);
    while received < STDIN_WINDOW {
        if let Request::Stdin(bytes) = Request::decode(frame.read(&theirs, MAX_REQUEST).unwrap()).unwrap() {
            received += bytes.len();
        }
    }
    input.signal(2).unwrap();
    assert_eq!(Request::decode(frame.read(&theirs, MAX_CHUNK).unwrap()), Ok(Request::Signal(2)));
    theirs.write_all(&Reply::Credit(3).encode()).unwrap();
    assert_eq!(Request::decode(frame.read(&theirs, MAX_CHUNK).unwrap()), Ok(Request::Stdin(&[0; 3])));
    input.disconnect();
    assert_eq!(writer.join().unwrap(), ErrorKind::BrokenPipe);
    assert!(matches!(reader.join().unwrap(), Err(Error::Lost(_))));
}

#[test]
fn each_boot_gets_its_own_seed_and_token_and_mounts_outermost_first() {
    let boot = Boot::new().mount("inner", "/a/b").mount_read_only("outer", "/a");
    let [first, second] = [(); 2].map(|()| {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(&BootReply::Ready(Vec::new()).encode()).unwrap();
        let guest = boot.send(ours, PATIENCE).unwrap();
        let setup = Setup::decode(Frame::default().read(theirs, MAX_REQUEST).unwrap()).unwrap();
        assert!(setup.token == *guest.token() && format!("{guest:?}").contains("Token(..)"));
        setup
    });
    assert!(first.seed != second.seed && first.token != second.token && first.seed != *first.token.as_bytes());
    assert_eq!([&first.mounts[0].share, &first.mounts[1].share], ["outer", "inner"]);
}

#[test]
fn what_cannot_work_in_the_guest_is_refused_on_the_host() {
    let paths = ["relative", "/", "/a/../b", "/proc/x", "/dev", "/a\0", "/taken/"];
    let mounts = paths.map(|path| Boot::new().mount("first", "/taken").mount("second", path));
    let names = ["", "a\n127.0.0.1 b", &"x".repeat(65)].map(|name| Boot::new().hostname(name));
    let others = [Boot::new().mount("../image", "/a"), Boot::new().process_limit(0), Boot::new().memory_limit(4096)];
    for boot in mounts.into_iter().chain(names).chain(others) {
        assert!(matches!(against(b"", |stream| boot.send(stream, PATIENCE)), Err(Error::Invalid(_))), "{boot:?}");
    }
    let command = || Command::new("true");
    let huge = command().arg("x".repeat(MAX_REQUEST));
    for command in [command().arg("\0"), command().env("A=B", ""), command().env("", ""), command().cwd("\0"), huge] {
        assert!(matches!(against(b"", |stream| guest().output(stream, &command)), Err(Error::Invalid(_))));
    }
}
