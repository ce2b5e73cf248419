//! The serial console: output only, and bounded.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};

use vm_superio::serial::NoEvents;
use vm_superio::{Serial, Trigger};
use vmm_sys_util::eventfd::EventFd;

/// How much is kept for the exit report: room for a kernel panic with its stack trace.
const TAIL: usize = 8 << 10;
/// How much goes to the sink, so that a guest cannot fill the host's disk through it.
const SINK_LIMIT: usize = 1 << 20;
/// A line longer than this goes to the sink in pieces.
const MAX_LINE: usize = 1024;

pub(crate) struct Console(Serial<Interrupt, NoEvents, Output>);

impl Console {
    pub(crate) fn new(interrupt: EventFd, sink: Option<File>) -> Self {
        let output = Output { tail: VecDeque::new(), line: Vec::new(), sink, budget: SINK_LIMIT };
        Self(Serial::new(Interrupt(interrupt), output))
    }

    pub(crate) fn read(&mut self, register: u8) -> u8 {
        self.0.read(register)
    }

    pub(crate) fn write(&mut self, register: u8, value: u8) {
        // Neither the output nor the interrupt reports errors, and a UART has no way to pass one on.
        let _ = self.0.write(register, value);
    }

    /// The writes that bring a new UART to this one's state.
    pub(crate) fn save(&self) -> Vec<(u8, u8)> {
        let [data, enable, line, modem, scratch] = [0, 1, 3, 4, 7];
        let state = self.0.state();
        // While the top bit of the line control is set, the first two registers are the divisor.
        let divisor = [(line, 0x80), (data, state.baud_divisor_low), (enable, state.baud_divisor_high), (line, 0)];
        let rest = [(enable, state.interrupt_enable), (modem, state.modem_control), (scratch, state.scratch)];
        [&divisor[..], &rest, &[(line, state.line_control)]].concat()
    }

    pub(crate) fn tail(&mut self) -> String {
        let output = self.0.writer_mut();
        output.end_line();
        String::from_utf8_lossy(output.tail.make_contiguous()).into_owned()
    }
}

struct Interrupt(EventFd);

impl Trigger for Interrupt {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        self.0.write(1)
    }
}

struct Output {
    tail: VecDeque<u8>,
    line: Vec<u8>,
    sink: Option<File>,
    budget: usize,
}

impl Output {
    fn end_line(&mut self) {
        self.line.truncate(self.budget);
        self.budget -= self.line.len();
        if self.sink.as_ref().is_some_and(|mut sink| sink.write_all(&self.line).is_err()) {
            self.sink = None;
        }
        self.line.clear();
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        self.line.extend(bytes);
        if bytes.contains(&b'\n') || self.line.len() >= MAX_LINE {
            self.end_line();
        }
        Ok(bytes.len())
    }

    /// The UART flushes after every byte, which would be a system call each.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_output_is_cut_off_at_the_sink_and_its_end_is_kept() {
        let sink = tempfile::tempfile().unwrap();
        let mut console = Console::new(EventFd::new(0).unwrap(), Some(sink.try_clone().unwrap()));
        for byte in std::iter::repeat_n(b'x', SINK_LIMIT + 5000).chain(*b"the end") {
            console.write(0, byte);
        }
        let tail = console.tail();
        assert_eq!((tail.len(), &tail[TAIL - 8..]), (TAIL, "xthe end"));
        assert_eq!(sink.metadata().unwrap().len(), SINK_LIMIT as u64);
    }
}
