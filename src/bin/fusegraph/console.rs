//! Messages for the user. A reader that has gone away, such as `head`, stops no work.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use fusegraph::task::with_flags;

/// Prints a line to standard error, if that still takes any.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Prints a line to standard output, and tells whether anything still reads it.
pub fn print(line: impl Display) -> std::io::Result<bool> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

pub fn warn(warnings: &[String]) {
    warnings
        .iter()
        .for_each(|warning| say(format!("warning: {}", printable(&with_flags(warning)))));
}

/// Prints what training or predicting has to say about the data.
pub fn tell(warnings: &[String], notes: &[String]) {
    warn(warnings);
    notes.iter().for_each(|note| say(printable(&with_flags(note))));
}

/// Text from a file, without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter.is_control() {
        true => letter.escape_default().to_string(),
        false => letter.into(),
    };
    text.chars().map(shown).collect()
}
