//! Words the errors of `fusegraph::task` for the command line.

use std::path::Path;

use fusegraph::Error;

/// For `map_err`: settings are named by their flags, and an error that the data caused starts with
/// the name of its file.
pub fn for_user(file: Option<&Path>) -> impl Fn(Error) -> Box<dyn std::error::Error> + Copy {
    let blame = move |problem: String| match file {
        Some(file) => format!("{}: {problem}", file.display()),
        None => format!("built-in Cora, as no FILE is given: {problem}"),
    };
    move |error| match &error {
        Error::Invalid { op: "settings", problem, .. } => with_flags(problem).into(),
        Error::Invalid { op: "data", problem, .. } => blame(with_flags(problem)).into(),
        Error::Invalid { .. }
        | Error::NotFound { .. }
        | Error::Shape { .. }
        | Error::DType { .. } => blame(error.to_string()).into(),
        _ => error.into(),
    }
}

/// Turns each `` `.batch_size()` `` into `--batch-size`.
fn with_flags(text: &str) -> String {
    let is_setting = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    let mut parts = text.split("`.");
    let first = parts.next().unwrap_or_default().to_string();
    parts.fold(first, |done, part| match part.split_once("()`") {
        Some((name, rest)) if is_setting(name) => done + "--" + &name.replace('_', "-") + rest,
        _ => done + "`." + part,
    })
}
