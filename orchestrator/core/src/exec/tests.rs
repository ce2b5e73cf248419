//! The other end of a socket pair plays the colony.

use std::cell::RefCell;

use super::*;

const PASSWORD: &str = "plumtree";

fn execution(max_output: usize) -> (Execution, UnixStream) {
    let (socket, colony) = UnixStream::pair().unwrap();
    let request = ExecRequest {
        command: Vec::new(),
        stdin: String::new(),
        timeout: Duration::MAX,
        max_output,
    };
    let execution = Execution {
        socket,
        request,
        redactor: Redactor::knowing([PASSWORD]),
    };
    (execution, colony)
}

/// What is passed on of a command that writes `frames`, and then loses its colony.
fn follow(max_output: usize, frames: &[&[u8]]) -> (String, ExecOutcome) {
    let (execution, colony) = execution(max_output);
    for frame in frames {
        link::send_frame(&colony, link::STDOUT, frame).unwrap();
    }
    drop(colony);
    let text = RefCell::new(String::new());
    let outcome = execution.follow(|| true, |_, piece| text.borrow_mut().push_str(piece));
    (text.into_inner(), outcome)
}

#[test]
fn a_character_that_comes_in_two_pieces_stays_whole() {
    let text = RefCell::new(String::new());
    let mut writer = BoundedText::new(99, |piece| text.borrow_mut().push_str(piece));
    for byte in "né€".bytes().chain([0xff]) {
        writer.write_all(&[byte]).unwrap();
    }
    writer.finish();
    assert_eq!(text.into_inner(), "né€\u{fffd}");
}

#[test]
fn a_secret_that_comes_in_two_frames_is_redacted() {
    let (text, _) = follow(99, &[b"a plum", b"tree b\n"]);
    assert!(
        text.contains("REDACTED") && !text.contains("plum"),
        "{text}"
    );
}

#[test]
fn the_bound_leaves_no_half_of_a_secret() {
    let (text, outcome) = follow(6, &[b"a plumtree b\n"]);
    assert!(outcome.is_truncated && !text.contains("plum"), "{text}");
}

#[test]
fn output_that_just_fits_is_not_truncated() {
    let (text, outcome) = follow(4, &[b"a b\n"]);
    assert!(!outcome.is_truncated && text == "a b\n", "{text}");
}

#[test]
fn a_colony_that_hangs_up_gives_no_exit_code() {
    let (_, outcome) = follow(99, &[]);
    assert!(matches!(outcome.end, ExecEnd::ColonyEnded), "{outcome:?}");
}

#[test]
fn a_command_that_is_no_longer_wanted_is_hung_up_on_while_its_reader_blocks() {
    let (execution, colony) = execution(99);
    link::send_frame(&colony, link::STDOUT, b"line\n").unwrap();
    let await_hang_up = |_, _: &str| while link::receive_frame(&colony, &mut Vec::new()).is_ok() {};
    let outcome = execution.follow(|| false, await_hang_up);
    assert!(matches!(outcome.end, ExecEnd::Abandoned), "{outcome:?}");
}
