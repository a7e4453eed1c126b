//! Reads a CoNLL-U treebank into one graph for each sentence.

use std::path::Path;

use fusegraph::{Error, HeteroGraph, Result};

pub struct Word {
    pub form: String,
    pub tag: String,
    /// The head's position, from 0; `None` for the root.
    head: Option<usize>,
}

pub fn read(path: &Path) -> Result<Vec<Vec<Word>>> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))?;
    let mut sentences = vec![Vec::new()];
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let fault = |problem| Error::format(path, format!("line {number}: {problem}"));
        match line.split('\t').collect::<Vec<_>>()[..] {
            _ if line.trim().is_empty() => sentences.push(Vec::new()),
            _ if line.starts_with('#') => {}
            // Multi-word tokens (3-4) and empty nodes (8.1) are not in the tree.
            [id, ..] if id.contains(['-', '.']) => {}
            [_, form, _, tag, _, _, head, ..] => {
                let head: usize = head
                    .trim()
                    .parse()
                    .map_err(|_| fault("the head in column 7 is not a number"))?;
                let word =
                    Word { form: form.to_lowercase(), tag: tag.into(), head: head.checked_sub(1) };
                let last = sentences.len() - 1;
                sentences[last].push(word);
            }
            _ => return Err(fault("a word needs ten columns, separated by tabs")),
        }
    }
    sentences.retain(|sentence| !sentence.is_empty());
    Ok(sentences)
}

/// Each word hears from its parent, its children, and the other children of its parent.
pub fn graph(words: &[Word]) -> Result<HeteroGraph> {
    let (heads, dependents): (Vec<_>, Vec<_>) =
        (0..).zip(words).filter_map(|(own, word)| Some((word.head?, own))).unzip();
    let pairs = dependents.iter().flat_map(|&a| dependents.iter().map(move |&b| (a, b)));
    let (from, to): (Vec<usize>, Vec<usize>) =
        pairs.filter(|&(a, b)| a != b && words[a].head == words[b].head).unzip();
    HeteroGraph::builder()
        .nodes("word", words.len())
        .edges(("word", "parent", "word"), &heads, &dependents)
        .edges(("word", "child", "word"), &dependents, &heads)
        .edges(("word", "sibling", "word"), &from, &to)
        .build()
}
