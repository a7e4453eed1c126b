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
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (mut sentences, mut words) = (Vec::new(), Vec::<Word>::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r']).chain([""])) {
        let fault = |problem| Error::format(path, format!("line {number}: {problem}"));
        match line.split('\t').map(str::trim).collect::<Vec<_>>()[..] {
            _ if line.trim().is_empty() => {
                if words.iter().any(|word| word.head >= Some(words.len())) {
                    return Err(fault("the sentence that ends here has a head past its last word"));
                }
                sentences.extend((!words.is_empty()).then(|| std::mem::take(&mut words)));
            }
            _ if line.starts_with('#') => {}
            [id, form, _, tag, _, _, head, ..] => match (id.parse(), head.parse::<usize>()) {
                // Multi-word tokens (3-4) and empty nodes (8.1) are not in the tree.
                _ if id.contains(['-', '.']) => {}
                (id, _) if id != Ok(words.len() + 1) => {
                    return Err(fault("words count from 1, and a blank line ends a sentence"));
                }
                (_, Ok(head)) => {
                    let (form, tag) = (form.to_lowercase(), tag.into());
                    words.push(Word { form, tag, head: head.checked_sub(1) });
                }
                _ => return Err(fault("the head in column 7 is not a number")),
            },
            _ => return Err(fault("a word needs ten columns, separated by tabs")),
        }
    }
    if sentences.len() < 2 {
        return Err(Error::format(path, "training and testing need two sentences or more"));
    }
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
