//! A terminal's raw output, made fit to be shown on a person's own terminal.
//!
//! Only what draws, or sets the keys' modes, is let through. So no program can reach the person's clipboard, title or
//! links, or ask their terminal a question whose answer would be typed as keys.

use std::fmt::Write as _;

use vte::{Params, Parser, Perform};

/// Backspace, tab, the line feeds, return, and the shifts between character sets.
const CONTROLS: &[u8] = b"\x08\t\n\x0b\x0c\r\x0e\x0f";

/// Saving the cursor, indexing, tab stops, the reset and the keypad's modes.
const ESCAPES: &[u8] = b"78DEHMc=>";

/// Moving, inserting, erasing, scrolling and colouring.
const DRAWING_ACTIONS: &str = "@ABCDEFGHIJKLMPSTXZ`abdefgmrsu";

const INSERT_MODE: u16 = 4;

/// The cursor keys, origin, wrapping, the cursor, the alternate screen and bracketed paste.
const PRIVATE_MODES: [u16; 10] = [1, 6, 7, 12, 25, 47, 1047, 1048, 1049, 2004];

/// A sequence or a character may be split between two calls.
#[derive(Default)]
pub struct Filter {
    parser: Parser,
}

struct Kept(String);

impl Filter {
    pub fn pass(&mut self, output: &[u8]) -> String {
        let mut kept = Kept(String::with_capacity(output.len()));
        self.parser.advance(&mut kept, output);
        kept.0
    }
}

impl Kept {
    fn push_modes(&mut self, params: &Params, prefix: &str, allowed: &[u16], action: char) {
        for mode in params.iter().flatten() {
            if allowed.contains(mode) {
                let _ = write!(self.0, "\x1b[{prefix}{mode}{action}");
            }
        }
    }
}

impl Perform for Kept {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.0.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        if CONTROLS.contains(&byte) {
            self.0.push(byte.into());
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_overlong: bool, byte: u8) {
        let is_allowed = match intermediates {
            [] => ESCAPES.contains(&byte),
            // A character set.
            [b'(' | b')'] => true,
            _ => false,
        };
        if is_allowed && !is_overlong {
            let sequence = [b"\x1b", intermediates, &[byte]].concat();
            self.0.extend(sequence.into_iter().map(char::from));
        }
    }

    fn csi_dispatch(
        &mut self,
        params: &Params,
        intermediates: &[u8],
        is_overlong: bool,
        action: char,
    ) {
        match (intermediates, action) {
            _ if is_overlong => {}
            ([], 'h' | 'l') => self.push_modes(params, "", &[INSERT_MODE], action),
            (b"?", 'h' | 'l') => self.push_modes(params, "?", &PRIVATE_MODES, action),
            ([], _) if DRAWING_ACTIONS.contains(action) => {
                let _ = write!(self.0, "\x1b[{}{action}", spelled(params));
            }
            _ => {}
        }
    }
}

/// The parser gives a zero for no parameter at all.
fn spelled(params: &Params) -> String {
    let spell = |param: &[u16]| Vec::from_iter(param.iter().map(u16::to_string)).join(":");
    let text = Vec::from_iter(params.iter().map(spell)).join(";");
    if text == "0" { String::new() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(output: &str) -> String {
        Filter::default().pass(output.as_bytes())
    }

    #[test]
    fn what_draws_is_kept() {
        let output =
            "\x1b[?1049h\x1b[2J\x1b[3;7H\x1b[1;38:5:9mé\x1b[m\x1b(0q\x1b(B\x1b[K\r\n\x08\t\x1b7";
        assert_eq!(passed(output), output);
    }

    #[test]
    fn nothing_reaches_the_clipboard_a_link_or_the_title() {
        let output = "a\x1b]52;c;cm0=\x07b\x1b]8;;http://example.com\x1b\\c\x1b]0;title\x07d\x1bPtmux;x\x1b\\e";
        assert_eq!(passed(output), "abcde");
    }

    #[test]
    fn no_question_is_asked_of_the_persons_terminal() {
        let output =
            "\x05\x1bZ\x1b[c\x1b[>c\x1b[6n\x1b[21t\x1b[?u\x1b[?1$p\x1b[?1004h\x1b[?4m\u{9b}";
        assert_eq!(passed(output), "");
        assert_eq!(passed("\x1b[?1004;25h"), "\x1b[?25h");
    }

    #[test]
    fn where_the_output_is_cut_makes_no_difference() {
        let output = "é\x1b[31mx\x1b]52;c;cm0=\x07y".as_bytes();
        for cut in 0..output.len() {
            let mut filter = Filter::default();
            let kept = filter.pass(&output[..cut]) + &filter.pass(&output[cut..]);
            assert_eq!(kept, "é\x1b[31mxy", "at {cut}");
        }
    }
}
