//! Words the errors of `fusegraph::task` for the command line.

use std::path::Path;

use fusegraph::Error;
use fusegraph::task::with_flags;

/// What an error about the data starts with. Errors about tables name their own files.
pub fn data_name(file: Option<&Path>, is_cora: bool) -> String {
    match file {
        Some(file) => format!("{}: ", file.display()),
        None if is_cora => "built-in Cora, as no FILE is given: ".into(),
        None => String::new(),
    }
}

/// For `map_err`: settings are named by their flags, and an error that the data caused starts with
/// its [`data_name`].
pub fn for_user(data: &str) -> impl Fn(Error) -> Box<dyn std::error::Error> + Copy {
    move |error| match &error {
        Error::Invalid { op: "settings", problem, .. } => with_flags(problem).into(),
        Error::Invalid { op: "data", problem, .. } => {
            format!("{data}{}", with_flags(problem)).into()
        }
        Error::Invalid { .. }
        | Error::NotFound { .. }
        | Error::Shape { .. }
        | Error::DType { .. } => format!("{data}{error}").into(),
        _ => error.into(),
    }
}

/// For `map_err`, where the data that a run remembers is read again.
pub fn lost_data(error: Error) -> Box<dyn std::error::Error> {
    match error {
        Error::Io { .. } => {
            format!("{error}; the run was trained on this, so say where its data is now").into()
        }
        other => other.into(),
    }
}
