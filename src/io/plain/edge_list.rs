//! Plain edge lists: a row for each edge, with any features after its two ends.

use std::borrow::Cow;
use std::hash::BuildHasher;

use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;

use super::layout::Layout;
use crate::graph::{EDGES, NODES};
use crate::io::numbering::Numbering;
use crate::io::source::{Source, excerpt};
use crate::io::text::{Column, Keys, Kind, Table, integer, is_value, plain_name};
use crate::{HeteroGraph, Result};

/// The columns that hold features, with their names.
fn feature_columns(
    table: &Table,
    ids: &[usize],
    warnings: &mut Vec<String>,
) -> Result<Vec<(usize, String)>> {
    let sample = table.dialect.sample(&table.text.content[table.start..]);
    let (mut features, mut used) = (Vec::new(), std::collections::HashSet::new());
    for (position, name) in table.names.iter().enumerate() {
        if ids.contains(&position) || name.is_empty() || name.contains("Unnamed") {
            continue;
        }
        let cells = sample.iter().filter_map(|row| row.cells.get(position));
        let mut cells = cells.filter(|cell| !cell.is_empty()).peekable();
        if cells.peek().is_some() && !cells.any(|cell| is_value(cell)) {
            let problem = format!("the column `{}` holds text, and is left out", excerpt(name));
            warnings.push(table.text.source.error(problem).to_string());
        } else if used.insert(plain_name(name)) {
            features.push((position, plain_name(name)));
        } else {
            return Err(table
                .text
                .source
                .error(format!("two columns are named `{}`", excerpt(name))));
        }
    }
    Ok(features)
}

/// Text among numbered nodes is more often a slip, a row of units or a total than a node.
fn check_ids(
    table: &Table,
    position: usize,
    ids: &[Cow<str>],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let is_fraction = |id: &Cow<str>| id.contains('.') && id.parse::<f64>().is_ok();
    let is_proper = |id: &Cow<str>| is_fraction(id) && integer(id).is_none();
    // The first row may be a header that was not recognised.
    if let Some(row) = ids.iter().position(is_proper).filter(|_| ids[1..].iter().all(is_fraction)) {
        return Err(table.cell_error(row, position, "is a fraction, not the id of a node"));
    }
    let Some((row, count, error)) = table.stray_id(position, ids) else { return Ok(()) };
    let is_word = ids[row].chars().any(char::is_alphabetic) && !is_value(&ids[row]);
    let at_the_rim = count == 1 && (row == 0 || row + 1 == ids.len());
    if !is_word || at_the_rim {
        return Err(error);
    }
    warnings.push(format!("{error}; all ids were read as text"));
    Ok(())
}

/// The warning for two names of `things` that differ only in case, Unicode form or a closing period.
/// No list says whether they are one.
pub(in crate::io) fn look_alikes(
    source: &Source,
    names: &[String],
    things: &str,
) -> Option<String> {
    let folded = |name: &str| -> String {
        name.trim_end_matches('.').nfkc().flat_map(char::to_lowercase).collect()
    };
    // Sorting hashes keeps to the caches, where a table of millions of names would not.
    let hasher = foldhash::fast::FixedState::default();
    let words = names.par_iter().enumerate().filter(|(_, name)| integer(name).is_none());
    let mut hashes: Vec<_> = words.map(|(at, name)| (hasher.hash_one(folded(name)), at)).collect();
    hashes.par_sort_unstable();
    let pairs = hashes.windows(2).filter(|pair| pair[0].0 == pair[1].0);
    let pairs = pairs.map(|pair| [pair[0].1, pair[1].1]);
    let pair = pairs.filter(|&[a, b]| folded(&names[a]) == folded(&names[b])).min()?;
    let [a, b] = pair.map(|at| excerpt(&names[at]));
    Some(
        source
            .error(format!("`{a}` and `{b}` look alike, but were read as two {things}"))
            .to_string(),
    )
}

pub(super) struct EdgeList<'a> {
    layout: Layout<'a>,
    keys: [Keys<'a>; 2],
    features: Vec<((usize, String), Column<'a>)>,
}

impl<'a> EdgeList<'a> {
    pub fn read(layout: Layout<'a>, warnings: &mut Vec<String>) -> Result<Self> {
        let Layout { table, ends, is_doubtful, .. } = &layout;
        let features = feature_columns(table, ends, warnings)?;
        let wanted: Vec<_> =
            features.iter().map(|(position, _)| (*position, Kind::Values)).collect();
        let (keys, values) = table.read_keyed(*ends, &wanted)?;
        if let [Keys::Text(src), Keys::Text(dst)] = &keys {
            check_ids(table, ends[0], src, warnings)?;
            check_ids(table, ends[1], dst, warnings)?;
            let first = [&src[0], &dst[0]];
            let recurs = src[1..].iter().chain(&dst[1..]).any(|id| first.contains(&id));
            if *is_doubtful && !recurs && integer(first[0]).is_none() {
                let doubt = "was read as a node; if this row is a header, set `--header yes`";
                warnings.push(table.cell_error(0, 0, doubt).to_string());
            }
            warnings.extend(table.doubtful_comment());
            let marked = dst.iter().position(|id| id.contains(" # "));
            if let Some(row) = marked.filter(|_| table.text.source.stated.comment.is_none()) {
                let doubt = "was read as one id; if it ends in a comment, set `--comment '#'`";
                warnings.push(table.cell_error(row, ends[1], doubt).to_string());
            }
        }
        Ok(Self { layout, keys, features: features.into_iter().zip(values).collect() })
    }

    pub fn ends(&self) -> &[Keys<'a>; 2] {
        &self.keys
    }

    pub fn len(&self) -> usize {
        self.keys[0].len()
    }

    /// The graph on the nodes that are `listed`, or else on the ids that occur.
    pub fn into_graph(
        self,
        listed: Option<Numbering>,
        warnings: &mut Vec<String>,
    ) -> Result<HeteroGraph> {
        let Self { layout: Layout { table, ends, .. }, keys, features } = self;
        let (source, is_listed) = (table.text.source, listed.is_some());
        let (numbering, mut numbers) = match listed {
            None => Numbering::with_numbers(&keys.each_ref())?,
            Some(listed) => {
                let unknown =
                    |end: usize, row| table.cell_error(row, ends[end], "is not among the nodes");
                let number = |end: usize| listed.apply(&keys[end]).map_err(|row| unknown(end, row));
                let numbers = vec![number(0)?, number(1)?];
                (listed, numbers)
            }
        };
        let builder = HeteroGraph::builder().nodes(NODES, numbering.len());
        let pairs = (numbers.remove(0), numbers.remove(0));
        let mut graph = builder.owned_edges((NODES, EDGES, NODES), Ok(pairs)).build()?;
        let names = numbering.names();
        let unlisted = names.as_deref().filter(|_| !is_listed).unwrap_or_default();
        warnings.extend(look_alikes(source, unlisted, "nodes"));
        graph.nodes_mut(NODES)?.set_row_names(names)?;
        for ((position, name), column) in features {
            let tensor = table.feature((position, &name), column, false, warnings)?;
            graph.edges_mut(EDGES)?.insert(&name, tensor)?;
        }
        if graph.num_edges() == 0 {
            warnings.push(source.error("there is a header, but no edge").to_string());
        }
        Ok(graph)
    }
}
