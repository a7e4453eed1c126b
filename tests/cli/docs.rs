//! Runs the commands that the docs show.

use crate::*;

#[test]
fn the_commands_in_the_docs_work() {
    for page in [include_str!("../../docs/commands.md"), include_str!("../../docs/scaling.md")] {
        let folder = tempfile::tempdir().unwrap();
        let lines: Vec<&str> =
            page.lines().filter_map(|line| line.strip_prefix("fusegraph ")).collect();
        assert!(!lines.is_empty());
        lines.into_iter().for_each(|line| drop(succeed(folder.path(), line)));
    }
}
