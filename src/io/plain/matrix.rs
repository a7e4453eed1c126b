//! Dense adjacency matrices, with or without the names of their rows and columns.

use crate::graph::NODES;
use crate::io::budget;
use crate::io::numbering::unless_plain;
use crate::io::source::excerpt;
use crate::io::sparse::Sparse;
use crate::io::text::{Row, Text, number};
use crate::{Device, Error, HeteroGraph, Result, Tensor};

struct Matrix {
    side: usize,
    /// The nodes' names, and whether the rows bear them too.
    names: Option<(Vec<String>, bool)>,
    /// The row, the column and the value of each cell that is not zero.
    entries: Vec<(u32, u32, f32)>,
    /// The complaint about the first cell that holds no number, and how many there are.
    faults: Option<(Error, usize)>,
}

fn names(row: &Row, from: usize) -> Vec<String> {
    row.cells[from..row.width()].iter().map(|cell| cell.to_string()).collect()
}

impl Matrix {
    fn read(text: &Text) -> Result<Self> {
        let dialect = text.dialect();
        let sample = dialect.sample(&text.content);
        let width = sample.last().map_or(0, Row::width);
        // The corner of a header may be missing, and a title is shorter still.
        let at = sample.iter().position(|row| row.width() + 1 >= width.max(2));
        let (Some(top), below) = (at.map(|at| &sample[at]), &sample[at.map_or(0, |at| at + 1)..])
        else {
            return Err(text.source.error("there is no matrix here"));
        };
        let corner = usize::from(top.width() >= width);
        let labels = below.iter().map(|row| &row.cells[0]);
        let is_labelled = !below.is_empty()
            && (corner == 0 || number(&top.cells[0]).is_none())
            && labels.eq(top.cells[corner..top.width()].iter().take(below.len()));
        let has_words = 2 * top.cells.iter().filter_map(|cell| number(cell)).count() <= top.width();
        let names = match text.source.stated.header.unwrap_or(is_labelled || has_words) {
            true => Some((names(top, if is_labelled { corner } else { 0 }), is_labelled)),
            false => None,
        };
        let skipped = usize::from(names.as_ref().is_some_and(|names| names.1));
        let (side, start) = (width - skipped, if names.is_some() { top.end } else { top.start });
        let (mut entries, mut height, mut faults) = (Vec::new(), 0, None);
        for row in dialect.rows(&text.content, start) {
            let label = names.as_ref().filter(|own| own.1).and_then(|own| own.0.get(height));
            if row.width() != width
                || height == side
                || label.is_some_and(|own| *own != row.cells[0])
            {
                return Err(text
                    .error(row.start, format!("this row does not fit a matrix of {side} nodes")));
            }
            budget::reserve(&mut entries, side, 36)?;
            for (column, cell) in (0..).zip(&row.cells[skipped..width]) {
                let fault = || {
                    text.error(
                        row.start,
                        format!("`{}` in a matrix is not a number", excerpt(&**cell)),
                    )
                };
                match number(cell).filter(|value| value.is_finite()) {
                    Some(0.0) => {}
                    Some(value) => entries.push((height as u32, column, value as f32)),
                    None => faults.get_or_insert_with(|| (fault(), 0)).1 += 1,
                }
            }
            height += 1;
        }
        if height != side || names.as_ref().is_some_and(|names| names.0.len() != side) {
            let problem =
                format!("an adjacency matrix is square, but this has {height} rows of {side}");
            return Err(text.source.error(problem));
        }
        Ok(Self { side, names, entries, faults })
    }

    fn is_weighted(&self) -> bool {
        self.entries.iter().any(|entry| entry.2 != 1.0)
    }

    /// A short edge list may be square by chance, so a small matrix needs more signs.
    fn is_certain(&self) -> bool {
        let is_symmetric = || {
            let is_mirrored =
                |&(row, column, value): &_| self.entries.contains(&(column, row, value));
            self.entries.iter().all(is_mirrored)
        };
        let no_loops = || self.entries.iter().all(|entry| entry.0 != entry.1);
        if let Some((_, count)) = self.faults {
            // With as many as a column has, it is a table.
            return self.side >= 5 && count < self.side;
        }
        self.names.as_ref().is_some_and(|names| names.1)
            || self.side >= 8
            || (self.side >= 3
                && (!self.is_weighted() || (no_loops() && (self.side >= 5 || is_symmetric()))))
    }

    fn into_graph(self) -> Result<HeteroGraph> {
        if let Some((error, _)) = self.faults {
            return Err(error);
        }
        let weights = || {
            let weights = self.entries.iter().map(|entry| entry.2).collect();
            Tensor::from_vec(weights, &[self.entries.len()], &Device::cpu())
        };
        let values = self.is_weighted().then(weights).transpose()?;
        let (rows, columns) = self.entries.iter().map(|entry| (entry.0, entry.1)).unzip();
        let mut graph =
            Sparse { shape: [self.side; 2], places: [rows, columns], values }.into_graph()?;
        graph
            .nodes_mut(NODES)?
            .set_row_names(self.names.and_then(|names| unless_plain(names.0)))?;
        Ok(graph)
    }
}

pub(super) fn read(text: &Text) -> Result<HeteroGraph> {
    Matrix::read(text)?.into_graph()
}

/// The graph, if the text can be nothing but a matrix.
pub(super) fn guess(text: &Text) -> Option<Result<HeteroGraph>> {
    let names_ends = text.dialect().sample(&text.content).iter().take(3).any(|row| {
        super::layout::named_ends(&row.cells)
            .is_some_and(|_| row.cells.iter().all(|cell| cell.len() > 1))
    });
    Matrix::read(text)
        .ok()
        .filter(|matrix| !names_ends && matrix.is_certain())
        .map(Matrix::into_graph)
}
