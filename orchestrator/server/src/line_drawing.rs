//! Turns the DEC line-drawing characters, with which curses draws borders, into Unicode. The screen's
//! emulator knows no character sets, and would show them as letters.

use vte::{Parser, Perform};

/// What the characters from `_` to `~` stand for.
const GLYPHS: &str = " ◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·";
const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;

#[derive(Default)]
pub(super) struct LineDrawing {
    parser: Parser,
    sets: Sets,
}

#[derive(Default)]
struct Sets {
    /// Whether each of G0 and G1 is the line-drawing set.
    draws: [bool; 2],
    /// Which of them is in use.
    shift: usize,
    /// What to put in place of the byte that was parsed last.
    glyph: Option<char>,
}

impl LineDrawing {
    /// `output` with each such character replaced.
    pub(super) fn translate(&mut self, output: &[u8]) -> Vec<u8> {
        let mut translated = Vec::with_capacity(output.len());
        for &byte in output {
            self.parser.advance(&mut self.sets, &[byte]);
            match self.sets.glyph.take() {
                Some(glyph) => translated.extend(glyph.encode_utf8(&mut [0; 4]).bytes()),
                None => translated.push(byte),
            }
        }
        translated
    }
}

impl Perform for Sets {
    fn print(&mut self, character: char) {
        if self.draws[self.shift] && ('_'..='~').contains(&character) {
            self.glyph = GLYPHS.chars().nth(character as usize - '_' as usize);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            SHIFT_OUT => self.shift = 1,
            SHIFT_IN => self.shift = 0,
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _ignore: bool, byte: u8) {
        match (intermediates, byte) {
            (b"(", set) => self.draws[0] = set == b'0',
            (b")", set) => self.draws[1] = set == b'0',
            (b"", b'c') => *self = Self::default(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(output: &str) -> String {
        String::from_utf8(LineDrawing::default().translate(output.as_bytes())).unwrap()
    }

    #[test]
    fn a_border_is_drawn_and_a_sequence_within_it_is_left_alone() {
        assert_eq!(
            translated("\x1b(0l\x1b[1mqk\x1b(Bok"),
            "\x1b(0┌\x1b[1m─┐\x1b(Bok"
        );
    }

    #[test]
    fn the_second_set_draws_only_while_it_is_shifted_in() {
        assert_eq!(translated("\x1b)0x\x0ex\x0fx"), "\x1b)0x\x0e│\x0fx");
    }
}
