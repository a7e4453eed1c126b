//! Edge lists below a line that counts their nodes and edges.

use super::edge_list::EdgeList;
use super::layout::Layout;
use crate::io::budget;
use crate::io::numbering::Numbering;
use crate::io::text::{Keys, Row, Text};
use crate::{HeteroGraph, Result};

/// `nodes edges`, or `nodes nodes edges` as a sparse matrix has it.
fn counts(row: &Row) -> Option<[usize; 2]> {
    match row.whole_numbers()?[..] {
        [nodes, edges] => Some([nodes, edges]),
        [nodes, again, edges] if nodes == again => Some([nodes, edges]),
        _ => None,
    }
}

/// Whether the first row counts the others, and is no edge. It is an error if it may be either.
pub(super) fn is_counted(text: &Text) -> Result<bool> {
    let mut rows = text.dialect().rows(&text.content, 0);
    let Some(first) = rows.next() else { return Ok(false) };
    // Each edge takes four bytes or more, which rules most files out without a look at their rows.
    let fits = |&[_, edges]: &[usize; 2]| (3..=text.content.len() / 4).contains(&edges);
    let Some([nodes, edges]) = counts(&first).filter(fits) else { return Ok(false) };
    let (mut seen, mut continues) = (0, false);
    for row in rows {
        let id = |at: usize| row.cells.get(at)?.parse::<usize>().ok().filter(|&id| id <= nodes);
        if seen == edges || id(0).is_none() || id(1).is_none() {
            return Ok(false);
        }
        // A path that is listed from its far end: 4 3, 3 2, and so on.
        continues |= seen == 0 && id(0) == Some(edges) && nodes == edges + 1;
        seen += 1;
    }
    match seen == edges && !continues {
        true if edges <= nodes && first.width() == 2 => Err(text.error(
            first.start,
            "this may be an edge, or the numbers of nodes and edges; \
             set `--format edge-list` or `--format counted-edges`",
        )),
        is_counted => Ok(is_counted),
    }
}

/// The nodes are numbered from 0 if that id occurs, and otherwise from 1.
pub(super) fn read(text: &Text, warnings: &mut Vec<String>) -> Result<HeteroGraph> {
    let first = text.dialect().rows(&text.content, 0).next();
    let Some((first, [len, edges])) = first.as_ref().and_then(|row| Some((row, counts(row)?)))
    else {
        return Err(text.source.error("the first row must be the numbers of nodes and edges"));
    };
    let list = EdgeList::read(Layout::headless(text, text.dialect(), first.end), warnings)?;
    if list.len() != edges {
        let problem = format!("{edges} edges are announced, but {} follow", list.len());
        return Err(text.error(first.start, problem));
    }
    let has_zero =
        list.ends().iter().any(|ids| matches!(ids, Keys::Integers(ids) if ids.contains(&0)));
    budget::check("load", len, if has_zero { 0 } else { 2 * size_of::<String>() })?;
    list.into_graph(Some(Numbering::Range { first: (!has_zero).into(), len }), warnings)
}
