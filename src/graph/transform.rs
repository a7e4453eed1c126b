//! Transforms that keep every node. On a batch, each node stays in its member.

use rayon::prelude::*;

use super::{EDGES, Features, HeteroGraph, NODES, Relation};
use crate::shape::with_rows;
use crate::{Device, Error, Ids, Result, Tensor};

impl HeteroGraph {
    /// Applies `change` to each relation within one node type, of which there must be one.
    fn map_square_relations(
        &self,
        op: &'static str,
        change: impl Fn(&Relation, &Features) -> Result<(Relation, Features)>,
    ) -> Result<Self> {
        let is_square = |relation: &Relation| relation.src_type() == relation.dst_type();
        if !self.relations.iter().any(is_square) {
            return Err(Error::invalid(op, "no relation stays within one node type"));
        }
        self.map_relations(|index, relation| match is_square(relation) {
            true => change(relation, &self.edges[index]),
            false => Ok((relation.clone(), self.edges[index].clone())),
        })
    }

    /// Appends a loop for each node, even one that has a loop, to every relation within one node
    /// type. As in DGL, the new edges' features are 1.
    pub fn add_self_loop(&self) -> Result<Self> {
        self.map_square_relations("add_self_loop", |relation, features| {
            let count = relation.num_dst();
            let mut loops = Features::new(count);
            for (name, tensor) in features.iter() {
                loops.insert(
                    name,
                    Tensor::full(
                        &with_rows(count, &tensor.shape()[1..]),
                        1.0,
                        tensor.dtype(),
                        tensor.device(),
                    )?,
                )?;
            }
            Ok((
                relation.with_topology(relation.topology.looped()?),
                Features::concat(&[features, &loops], |_, _| true)?,
            ))
        })
    }

    /// Removes the edges from a node to itself.
    pub fn remove_self_loop(&self) -> Result<Self> {
        self.map_square_relations("remove_self_loop", |relation, features| {
            let kept = relation.non_loops()?;
            Ok((relation.select(&kept)?, features.gather(&kept)?))
        })
    }

    /// Every edge turned round, keeping its id and features.
    pub fn reverse(&self) -> Result<Self> {
        self.map_relations(|index, relation| Ok((relation.reverse(), self.edges[index].clone())))
    }

    /// Each relation within one node type with both directions of its edges, once each, ordered by
    /// source and destination. Their edge features are dropped.
    pub fn to_bidirected(&self) -> Result<Self> {
        self.map_square_relations("to_bidirected", |relation, _| {
            let mut pairs: Vec<_> =
                relation.edges().flat_map(|(src, dst)| [pair(src, dst), pair(dst, src)]).collect();
            pairs.par_sort_unstable();
            pairs.dedup();
            Ok((relation.with_pairs(&pairs)?, Features::new(pairs.len())))
        })
    }

    /// Merges repeated edges, ordering edges by source and destination. The only edge feature is
    /// `count`. Also returns, for each relation, the new id of each old edge.
    pub fn to_simple(&self) -> Result<(Self, Vec<Ids>)> {
        let mut maps = Vec::new();
        let simple = self.map_relations(|_, relation| {
            let mut sorted: Vec<(u64, usize)> =
                relation.edges().map(|(src, dst)| pair(src, dst)).zip(0..).collect();
            sorted.par_sort_unstable();
            let (mut map, mut pairs, mut counts) = (vec![0; sorted.len()], Vec::new(), Vec::new());
            for repeats in sorted.chunk_by(|a, b| a.0 == b.0) {
                repeats.iter().for_each(|&(_, edge)| map[edge] = pairs.len() as u32);
                pairs.push(repeats[0].0);
                counts.push(repeats.len() as i64);
            }
            maps.push(Ids::trusted(map));
            let mut features = Features::new(pairs.len());
            features.insert("count", Tensor::from_vec(counts, &[pairs.len()], &Device::cpu())?)?;
            Ok((relation.with_pairs(&pairs)?, features))
        })?;
        Ok((simple, maps))
    }

    /// All nodes as one type and all edges as one relation, type after type. `_TYPE` and `_ID` say
    /// what each was. Features that every type has in the same form are kept. The result is no batch.
    pub fn to_homogeneous(&self) -> Result<Self> {
        Device::check_host(
            "to_homogeneous",
            self.num_nodes() + self.num_edges(),
            4 * size_of::<i64>(),
        )?;
        let firsts: Vec<usize> = (0..self.nodes.len())
            .map(|index| self.nodes[..index].iter().map(Features::rows).sum())
            .collect();
        let (mut src, mut dst) = (Vec::new(), Vec::new());
        for relation in &self.relations {
            let [from, to] = self.end_types(relation)?.map(|index| firsts[index]);
            src.extend(relation.edges().map(|edge| (from + edge.0) as u32));
            dst.extend(relation.edges().map(|edge| (to + edge.1) as u32));
        }
        let builder = Self::builder().nodes(NODES, self.num_nodes());
        let graph = builder.owned_edges((NODES, EDGES, NODES), Ok((src, dst))).build()?;
        Ok(Self {
            nodes: vec![merge_types(&self.nodes)?],
            edges: vec![merge_types(&self.edges)?],
            ..graph
        })
    }
}

fn merge_types(tables: &[Features]) -> Result<Features> {
    let everywhere = |name: &str, first: &Tensor| {
        let alike = |own: &Tensor| {
            own.shape()[1..] == first.shape()[1..] && own.require_like("", first).is_ok()
        };
        tables.iter().all(|table| table.tensors.get(name).is_some_and(alike))
    };
    let mut merged = Features::concat(&tables.iter().collect::<Vec<_>>(), everywhere)?;
    let rows = (0..)
        .zip(tables)
        .flat_map(|(index, table)| (0..table.rows() as i64).map(move |row| (index, row)));
    let (types, ids): (Vec<i64>, Vec<i64>) = rows.unzip();
    for (name, values) in [("_TYPE", types), ("_ID", ids)] {
        merged.insert(name, Tensor::from_vec(values, &[merged.rows()], &Device::cpu())?)?;
    }
    Ok(merged)
}

/// An edge as one number that sorts by source and then destination.
fn pair(src: usize, dst: usize) -> u64 {
    (src as u64) << 32 | dst as u64
}

impl Relation {
    fn with_pairs(&self, pairs: &[u64]) -> Result<Self> {
        let (src, dst) = pairs.iter().map(|&pair| ((pair >> 32) as u32, pair as u32)).unzip();
        self.with_edges(self.num_src(), self.num_dst(), src, dst)
    }
}
