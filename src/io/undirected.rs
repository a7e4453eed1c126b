//! Makes every edge run both ways.

use foldhash::HashSet;
use rayon::prelude::*;

use super::{Dataset, budget};
use crate::{HeteroGraph, Ids, Relation, Result};

/// What the name of a reverse relation starts with, as in PyG.
pub(crate) const REVERSE: &str = "rev_";

/// The edges as numbers in order, turned round if `turned`.
fn sorted_pairs(relation: &Relation, turned: bool) -> Result<Vec<u64>> {
    let (src, dst) = relation.ends("undirected")?;
    let (src, dst) = if turned { (dst, src) } else { (src, dst) };
    let mut pairs = budget::vec(src.len())?;
    pairs.extend(src.iter().zip(dst).map(|(&u, &v)| u64::from(u) << 32 | u64::from(v)));
    pairs.par_sort_unstable();
    Ok(pairs)
}

/// Whether one relation is the other with each edge turned round. They may be the same one.
pub(crate) fn mirrors(a: &Relation, b: &Relation) -> Result<bool> {
    let fits =
        (a.src_type(), a.dst_type(), a.num_edges()) == (b.dst_type(), b.src_type(), b.num_edges());
    Ok(fits && sorted_pairs(a, false)? == sorted_pairs(b, true)?)
}

/// What a relation gets.
#[derive(Clone, PartialEq)]
enum Addition {
    Nothing,
    Edges,
    Relation,
}

/// It is decided for all graphs together, so that they keep the same relations.
fn addition(graphs: &[HeteroGraph], relation: &Relation, others: &[&Relation]) -> Result<Addition> {
    let is_square = relation.src_type() == relation.dst_type();
    let own = [relation];
    'others: for other in if is_square { &own } else { others } {
        for graph in graphs {
            if let (Ok(a), Ok(b)) = (graph.relation(relation), graph.relation(*other))
                && !mirrors(a, b)?
            {
                continue 'others;
            }
        }
        return Ok(Addition::Nothing);
    }
    Ok(if is_square { Addition::Edges } else { Addition::Relation })
}

/// The edges that get a reverse. One with features always does, for its features to go both ways.
fn to_mirror(relation: &Relation, has_features: bool) -> Result<Vec<u32>> {
    let (src, dst) = relation.ends("undirected")?;
    let known = if has_features { Vec::new() } else { sorted_pairs(relation, true)? };
    let lacks = |&edge: &u32| {
        let (u, v) = (src[edge as usize], dst[edge as usize]);
        u != v && known.binary_search(&(u64::from(u) << 32 | u64::from(v))).is_err()
    };
    Ok((0..src.len() as u32).into_par_iter().filter(lacks).collect())
}

fn both_ways(
    graph: &HeteroGraph,
    addition: impl Fn(&Relation) -> (Addition, String),
) -> Result<HeteroGraph> {
    let (mut relations, mut reverses) = (Vec::new(), Vec::new());
    for relation in graph.relations() {
        let features = graph.edges(relation)?;
        match addition(relation) {
            (Addition::Edges, _) => {
                let added = to_mirror(relation, features.iter().len() > 0)?;
                budget::check("undirected", relation.num_edges() + added.len(), 12)?;
                let (src, dst) = relation.ends("undirected")?;
                let join = |own: &[u32], other: &[u32]| {
                    own.iter().copied().chain(added.iter().map(|&at| other[at as usize])).collect()
                };
                let nodes = relation.num_src();
                let longer = relation.with_edges(nodes, nodes, join(src, dst), join(dst, src))?;
                let rows: Vec<u32> = (0..src.len() as u32).chain(added).collect();
                relations.push((longer, features.gather(&Ids::trusted(rows))?));
            }
            (addition, name) => {
                relations.push((relation.clone(), features.clone()));
                if addition == Addition::Relation {
                    let names = [relation.dst_type().into(), name, relation.src_type().into()];
                    let reverse = Relation::named(names.into(), relation.reverse().topology);
                    reverses.push((reverse, features.clone()));
                }
            }
        }
    }
    Ok(graph.with_relations(relations.into_iter().chain(reverses)))
}

impl Dataset {
    /// The same data with every edge running both ways.
    ///
    /// A relation within one node type gets the reverse of each edge, unless it is symmetric
    /// already. If its edges have no features, only the reverses that are missing are added. A
    /// relation `R` between two types gets a relation `rev_R`, unless another one mirrors it.
    pub fn undirected(mut self) -> Result<Self> {
        if self.is_undirected {
            return Ok(self);
        }
        let key = |own: &Relation| [own.src_type(), own.name(), own.dst_type()].map(String::from);
        let mut seen = HashSet::default();
        let all = self.graphs.iter().flat_map(HeteroGraph::relations);
        let all: Vec<&Relation> = all.filter(|own| seen.insert(key(own))).collect();
        let mut between = foldhash::HashMap::<_, Vec<_>>::default();
        for &own in &all {
            between.entry((own.src_type(), own.dst_type(), own.num_edges())).or_default().push(own);
        }
        let mut additions = foldhash::HashMap::default();
        for &own in &all {
            let others = between.get(&(own.dst_type(), own.src_type(), own.num_edges()));
            let mut names = [own.dst_type(), own.name(), own.src_type()].map(String::from);
            while names[1] == own.name() || seen.contains(&names) {
                names[1].insert_str(0, REVERSE);
            }
            let addition = addition(&self.graphs, own, others.map_or(&[], Vec::as_slice))?;
            additions.insert(key(own), (addition, names[1].clone()));
        }
        let addition = |own: &Relation| additions[&key(own)].clone();
        let graphs = self.graphs.iter().map(|graph| both_ways(graph, addition));
        self.graphs = graphs.collect::<Result<_>>()?;
        self.is_undirected = true;
        Ok(self)
    }
}
