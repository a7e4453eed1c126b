//! Runs the commands that the docs show, and follows their links.

use std::fs;
use std::path::PathBuf;

use crate::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct Page {
    /// The path from the repository's root.
    name: String,
    /// The lines outside code blocks.
    prose: Vec<String>,
    /// Each block's language and lines.
    blocks: Vec<(String, Vec<String>)>,
}

impl Page {
    fn read(name: &str) -> Self {
        let (mut prose, mut blocks, mut open) = (Vec::new(), Vec::new(), None);
        for line in fs::read_to_string(Path::new(ROOT).join(name)).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(language), None) => open = Some((language.into(), Vec::new())),
                (Some(_), Some(_)) => blocks.extend(open.take()),
                (None, Some((_, lines))) => lines.push(line.into()),
                (None, None) => prose.push(line.into()),
            }
        }
        assert!(open.is_none(), "{name}: a code block does not end");
        Self { name: name.into(), prose, blocks }
    }

    /// The lines of its shell blocks, without comments.
    fn commands(&self) -> impl Iterator<Item = &str> {
        let blocks = self.blocks.iter().filter(|(language, _)| language == "sh");
        blocks.flat_map(|(_, lines)| lines).map(|line| before(line, " # "))
    }

    fn links(&self) -> impl Iterator<Item = &str> {
        let outside_code = self.prose.iter().flat_map(|line| line.split('`').step_by(2));
        outside_code.flat_map(|text| text.split("](").skip(1)).map(|rest| before(rest, ")"))
    }

    /// The names that GitHub and mdBook give its headings.
    fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.iter().filter(|line| line.starts_with('#')).map(|line| {
            let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|&sign| sign.is_alphanumeric() || "-_".contains(sign)).collect()
        })
    }
}

fn before<'a>(text: &'a str, mark: &str) -> &'a str {
    text.split(mark).next().unwrap().trim()
}

fn pages() -> Vec<Page> {
    let mut names = Vec::from(["README.md", "CONTRIBUTING.md", "docs"].map(String::from));
    let mut pages = Vec::new();
    while let Some(name) = names.pop() {
        if let Ok(entries) = Path::new(ROOT).join(&name).read_dir() {
            names.extend(
                entries.map(|own| format!("{name}/{}", own.unwrap().file_name().display())),
            );
        } else if name.ends_with(".md") {
            pages.push(Page::read(&name));
        }
    }
    pages
}

/// A folder with the tables that the pages name.
fn with_tables() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (prefix, first, label) in [("", 0, ",fraud"), ("new_", 40, "")] {
        let accounts = (first..first + 40).map(|at| {
            let class = if label.is_empty() { "" } else { [",no", ",yes"][at % 2] };
            format!("a{at},{},{}.50{class}", ["NL", "DE", "FR"][at % 3], at * at)
        });
        let payments =
            (0..40).map(|at| format!("a{},a{},{at}.99", first + at, first + (at + 2) % 40));
        let path = |name| folder.path().join(format!("{prefix}{name}.csv"));
        write_table(&path("accounts"), &format!("id,country,balance{label}"), accounts);
        write_table(&path("payments"), "from,to,amount", payments);
    }
    folder
}

#[test]
fn the_commands_in_the_docs_work() {
    let mut count = 0;
    // `tests/io/commands.rs` runs those of formats.md, with a file of each format.
    for page in pages().iter().filter(|page| page.name != "docs/formats.md") {
        let folder = with_tables();
        for line in page.commands().filter_map(|line| line.strip_prefix("fusegraph ")) {
            let line = before(line, " > ");
            let mut run = Command::new(BINARY);
            run.current_dir(&folder).args(line.split(' '));
            if ["bench", "train", "predict"].contains(&before(line, " ")) {
                run = command(folder.path(), line);
            }
            let Output { status, stderr, .. } = run.output().unwrap();
            assert!(
                status.success(),
                "{}: {line}: {}",
                page.name,
                String::from_utf8_lossy(&stderr)
            );
            count += 1;
        }
    }
    assert!(count > 0);
}

/// Commands that install, build or time things are too slow to run here.
#[test]
fn other_commands_name_files_that_exist() {
    let exists = |path: &str| Path::new(ROOT).join(path).exists();
    for page in pages() {
        for line in page.commands() {
            let words: Vec<&str> = line.split_whitespace().collect();
            for (at, word) in words.iter().enumerate() {
                let found = match (words[at.saturating_sub(1)], before(word, "/")) {
                    ("--example", _) => exists(&format!("examples/{word}.rs")),
                    ("--bench", _) => exists(&format!("benches/{word}.rs")),
                    (_, "." | ".ci" | "benches" | "docs" | "python" | "tests") => exists(word),
                    _ => true,
                };
                assert!(found, "{}: {line}: there is no {word}", page.name);
            }
        }
    }
}

#[test]
fn every_code_block_has_a_test() {
    let doctests = include_str!("../../src/lib.rs");
    for Page { name, blocks, .. } in pages() {
        for (language, _) in blocks {
            match language.as_str() {
                "rust" => assert!(
                    doctests.contains(&format!("include_str!(\"../{name}\")")),
                    "add {name} to `mod docs` in src/lib.rs"
                ),
                // `python/tests/test_docs.py` finds the first, and the last two are not programs.
                "python" | "sh" | "text" | "toml" => {}
                _ => panic!("{name}: nothing tests a block of `{language}`"),
            }
        }
    }
}

#[test]
fn every_link_resolves() {
    let (book, mut faults) = (Path::new(ROOT).join("docs").canonicalize().unwrap(), Vec::new());
    for page in pages() {
        let own = Path::new(ROOT).join(&page.name).canonicalize().unwrap();
        for link in page.links().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { own.clone() } else { own.with_file_name(file) };
            let has_anchor = |path: &PathBuf| {
                anchor.is_empty()
                    || Page::read(path.to_str().unwrap()).anchors().any(|name| name == anchor)
            };
            let fault = match target.canonicalize() {
                Err(_) => "is no file",
                Ok(path) if own.starts_with(&book) && !path.starts_with(&book) => "leaves the book",
                Ok(path) if !has_anchor(&path) => "is no heading",
                Ok(_) => continue,
            };
            faults.push(format!("{}: {link} {fault}", page.name));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_page_is_in_the_summary_and_the_readme() {
    let (summary, readme) = (Page::read("docs/SUMMARY.md"), Page::read("README.md"));
    for Page { name, .. } in pages() {
        if let Some(chapter) = name.strip_prefix("docs/").filter(|&own| own != "SUMMARY.md") {
            assert!(summary.links().any(|link| link == chapter), "docs/SUMMARY.md lacks {name}");
            assert!(readme.links().any(|link| link == name), "README.md lacks {name}");
        }
    }
}
