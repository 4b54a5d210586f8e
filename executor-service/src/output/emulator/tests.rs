use super::*;

struct Reader {
    emulator: Emulator,
    cursor: u64,
}

impl Reader {
    fn new() -> Self {
        Self {
            emulator: Emulator::new(20, 5, "s3cret", true),
            cursor: 0,
        }
    }

    fn read_from(&mut self, cursor: u64) -> String {
        self.emulator.transcript().check(cursor).unwrap();
        self.emulator.seal();
        let unread = self.emulator.transcript().read(cursor);
        self.cursor = unread.next_cursor;
        let (text, _omitted_bytes) = unread.text.cut(10_000, None);
        text
    }

    /// Prints as a tty would, one byte at a time, and reads what is new.
    fn show(&mut self, printed: &str) -> String {
        for byte in printed.replace('\n', "\r\n").bytes() {
            self.emulator.feed(&[byte]);
        }
        self.read_from(self.cursor)
    }
}

#[test]
fn text_comes_out_as_it_went_in() {
    let text = format!(
        "a\n\n\tb\tc\n{}\n{}\ne\u{301}\n1\n2\n3\n$",
        "x".repeat(130),
        "a漢".repeat(20)
    );
    assert_eq!(Reader::new().show(&text), text);
}

#[test]
fn only_new_rows_are_read() {
    let mut reader = Reader::new();
    assert_eq!(reader.show("one\n$ "), "one\n$");
    assert_eq!(reader.show(""), "");
    assert_eq!(reader.show("ls\ntwo"), "$ ls\ntwo");
    assert_eq!(reader.show("\n3\n4\n5\n6\n"), "3\n4\n5\n6\n");
}

#[test]
fn redrawn_rows_are_read_once_as_they_end() {
    assert_eq!(Reader::new().show("10%\r50%\r\x1b[Kdone\n"), "done\n");
    assert_eq!(
        Reader::new().show("a 1\nb 1\n\x1b[2Aa 2\nb 2\n"),
        "a 2\nb 2\n"
    );
    assert_eq!(Reader::new().show("漢字\r\x1b[Cx\n"), " x字\n");
}

#[test]
fn clearing_hides_nothing_and_the_alternate_screen_adds_nothing() {
    assert_eq!(
        Reader::new().show("a\n\x1b[H\x1b[Jb\n\x1b[?1049hmenu\n\x1b[?1049lc\n"),
        "a\nb\nc\n"
    );
}

#[test]
fn an_old_cursor_reads_everything_since_once() {
    let mut reader = Reader::new();
    reader.show("$ ");
    reader.show("ls\nf");
    for _ in 0..20 {
        let cursor = reader.cursor - 1;
        assert!(reader.read_from(cursor.min(1)).starts_with("$ ls\nf"));
    }
    reader.emulator.feed(b"ile\r\n");
    assert_eq!(reader.read_from(1), "$ ls\nfile\n");
    assert!(reader.emulator.transcript().check(0).is_err());
}

#[test]
fn a_mark_needs_the_secret_which_is_never_shown() {
    let mut reader = Reader::new();
    assert_eq!(reader.show("\x1b]133;D;guess;7;0\x07<s3cret>\n"), "<>\n");
    assert_eq!(reader.emulator.mark(), None);
    reader.show("\x1b]133;D;s3cret;7;42\x07");
    let prompt = Mark::Prompt {
        shell: 7,
        exit_code: 42,
    };
    assert_eq!(reader.emulator.mark(), Some(prompt));
}

#[test]
fn any_bytes_leave_it_able_to_read_a_prompt() {
    let pieces = [
        "\x1b[", "\x1b", "\x1b]", ";", "0", "2", "99999", "漢", "\u{301}", "\t", "\n", "\r", "\x08",
    ];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut reader = Reader::new();
        for _ in 0..500 {
            let final_byte = rng.u8(b'@'..=b'u');
            if rng.u8(..4) == 0 {
                reader.emulator.feed(&[final_byte]);
            } else {
                reader.emulator.feed(rng.choice(pieces).unwrap().as_bytes());
            }
        }
        let shown = reader.show("\x1b]133;D;s3cret;7;0\x07\n\x1b[2Kok");
        assert!(shown.contains("ok"), "seed {seed}");
    }
}
