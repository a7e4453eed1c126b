//! A sparse matrix from a file, as a graph or as dense features.

use super::array::expand_offsets;
use crate::graph::{EDGES, NODES};
use crate::{DType, Device, Error, HeteroGraph, Result, Tensor};

pub(super) struct Sparse {
    pub shape: [usize; 2],
    /// The row and the column of each entry.
    pub places: [Vec<u32>; 2],
    /// `None` if only the places are given.
    pub values: Option<Tensor>,
}

impl Sparse {
    /// From the offsets of each row's entries, and their columns.
    pub fn compressed(
        shape: [usize; 2],
        offsets: &[u32],
        columns: Vec<u32>,
        values: Tensor,
    ) -> Result<Self> {
        if offsets.len().checked_sub(1) != Some(shape[0]) {
            let problem = format!("{} offsets do not fit the shape {shape:?}", offsets.len());
            return Err(Error::shape("load", problem));
        }
        let places = [expand_offsets(offsets, columns.len())?, columns];
        Ok(Self { shape, places, values: Some(values) })
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.places.reverse();
        self
    }

    /// Each entry is an edge from its row to its column, with its value as `weight`. The rows and
    /// columns of a matrix that is not square are two node types.
    pub fn into_graph(self) -> Result<HeteroGraph> {
        let Self { shape: [rows, columns], places: [src, dst], values } = self;
        let (builder, from, to) = match rows == columns {
            true => (HeteroGraph::builder().nodes(NODES, rows), NODES, NODES),
            false => (
                HeteroGraph::builder().nodes("row", rows).nodes("column", columns),
                "row",
                "column",
            ),
        };
        let mut graph = builder.owned_edges((from, EDGES, to), Ok((src, dst))).build()?;
        if let Some(values) = values {
            graph.edges_mut(EDGES)?.insert("weight", values)?;
        }
        Ok(graph)
    }

    /// In `f32`. Entries at one place add up.
    pub fn to_dense(&self) -> Result<Tensor> {
        let (Self { shape, places: [rows, columns], values }, width) = (self, self.shape[1]);
        let values =
            values.as_ref().map(|own| own.cast(DType::F32)?.to_vec::<f32>()).transpose()?;
        let values = values.unwrap_or_else(|| vec![1.0; rows.len()]);
        let fits = |(ids, &len): (&Vec<u32>, &usize)| {
            ids.len() == values.len() && ids.iter().all(|&id| (id as usize) < len)
        };
        if !self.places.iter().zip(shape).all(fits) {
            return Err(Error::shape("load", "the parts of a sparse matrix do not agree"));
        }
        Tensor::filled("load", shape, DType::F32, &Device::cpu(), |bytes| {
            let dense: &mut [f32] = bytemuck::cast_slice_mut(bytes);
            for ((&row, &column), value) in rows.iter().zip(columns).zip(values) {
                dense[row as usize * width + column as usize] += value;
            }
            Ok(())
        })
    }
}
