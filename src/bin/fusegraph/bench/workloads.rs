//! The benchmark's graphs: the recipes of `benches/workloads.py`, with this crate's random numbers.

use std::collections::HashSet;
use std::path::Path;

use fusegraph::{HeteroGraph, Relation, Rng};
use rayon::prelude::*;

use crate::Result;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Name {
    Sentences,
    SentencesX10,
    Scattered,
    CoraLike,
    ArxivLike,
    RedditLike,
    ProductsLike,
}

/// How many sentences the default workload has.
pub const SENTENCES: usize = 400;
const RELATIONS: [&str; 3] = ["parent", "child", "sibling"];

type Edges = (Vec<u32>, Vec<u32>);

/// Edge lists in shuffled order, over one set of nodes.
pub struct Workload {
    pub num_nodes: usize,
    pub relations: Vec<(String, Edges)>,
}

impl Workload {
    pub fn draw(name: Name, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        match name {
            Name::Sentences => sentences(&mut rng, SENTENCES),
            Name::SentencesX10 => sentences(&mut rng, 10 * SENTENCES),
            Name::Scattered => scattered(&mut rng),
            Name::CoraLike => power_law(&mut rng, 2_708, 13_264, 169),
            Name::ArxivLike => power_law(&mut rng, 169_343, 2_484_941, 13_162),
            Name::RedditLike => power_law(&mut rng, 232_965, 114_615_892, 21_657),
            Name::ProductsLike => power_law(&mut rng, 2_449_029, 123_718_280, 17_481),
        }
    }

    /// All graphs of a file as one, with several node types merged.
    pub fn read(path: &Path) -> Result<Self> {
        let mut graph =
            HeteroGraph::batch(&crate::input::Reading::default().open(Some(path))?.graphs)
                .map_err(|error| format!("{}: {error}", path.display()))?;
        if graph.node_types().len() > 1 {
            graph = graph.to_homogeneous()?;
        }
        if graph.relations().is_empty() {
            return Err(format!("{}: the graph has no relation", path.display()).into());
        }
        let edges = |relation: &Relation| {
            (relation.name().into(), relation.edges().map(|(u, v)| (u as u32, v as u32)).unzip())
        };
        Ok(Self {
            num_nodes: graph.num_nodes(),
            relations: graph.relations().iter().map(edges).collect(),
        })
    }

    pub fn num_edges(&self) -> usize {
        self.relations.iter().map(|(_, edges)| edges.0.len()).sum()
    }

    /// New relations, of which nothing is prepared yet.
    pub fn build(&self, materialized: bool) -> Result<Vec<Relation>> {
        let relations = self.relations.par_iter().map(|(_, (src, dst))| {
            let relation = Relation::new(self.num_nodes, self.num_nodes, src, dst)?;
            Ok(if materialized { relation.materialized() } else { relation })
        });
        Ok(relations.collect::<fusegraph::Result<_>>()?)
    }
}

fn three_relations(num_nodes: usize, mut edges: impl FnMut() -> Edges) -> Workload {
    Workload { num_nodes, relations: RELATIONS.map(|name| (name.into(), edges())).into() }
}

/// The lengths of two sentences, which have 84 words together.
fn lengths(rng: &mut Rng) -> [u32; 2] {
    let words = 12 + rng.below(61) as u32;
    [words, 84 - words]
}

/// Two sentences as graphs of their own, about as dense as those of the `sentences` workload.
pub fn sentence_pair(rng: &mut Rng) -> fusegraph::Result<[HeteroGraph; 2]> {
    let [first, second] = lengths(rng).map(|words| {
        let mut builder = HeteroGraph::builder().nodes("word", words as usize);
        for name in RELATIONS {
            let cells = (0..words * words).filter(|_| rng.uniform() < 0.84);
            let (src, dst): Edges = cells.map(|cell| (cell % words, cell / words)).unzip();
            builder = builder.edges(("word", name, "word"), &src, &dst);
        }
        builder.build()
    });
    Ok([first?, second?])
}

fn sentences(rng: &mut Rng, count: usize) -> Workload {
    let mut sizes: Vec<u32> = (0..count / 2).flat_map(|_| lengths(rng)).collect();
    rng.shuffle(&mut sizes);
    let (mut pairs, mut start) = (Vec::new(), 0);
    for size in sizes {
        pairs.extend((0..size * size).map(|cell| (start + cell % size, start + cell / size)));
        start += size;
    }
    three_relations(start as usize, || {
        rng.shuffle(&mut pairs);
        pairs.iter().take(1750 * count).copied().unzip()
    })
}

fn scattered(rng: &mut Rng) -> Workload {
    const NODES: usize = 16_800;
    three_relations(NODES, || {
        let mut seen = HashSet::new();
        let cells =
            std::iter::repeat_with(|| rng.below(NODES * NODES)).filter(|&cell| seen.insert(cell));
        cells.take(700_000).map(|cell| ((cell % NODES) as u32, (cell / NODES) as u32)).unzip()
    })
}

fn power_law(rng: &mut Rng, num_nodes: usize, edges: usize, hub: usize) -> Workload {
    let exponent = (num_nodes as f64).ln() / (edges as f64 / hub as f64).ln();
    let mut ids: Vec<u32> = (0..num_nodes as u32).collect();
    rng.shuffle(&mut ids);
    let mut endpoints = || {
        let (seed, mut list) = (rng.bits(), vec![0; edges]);
        list.par_chunks_mut(1 << 16).enumerate().for_each(|(index, part)| {
            let mut rng = Rng::new(seed.wrapping_add(index as u64));
            part.fill_with(|| {
                ids[((num_nodes as f64 * rng.uniform().powf(exponent)) as usize).min(num_nodes - 1)]
            });
        });
        list
    };
    Workload { num_nodes, relations: vec![("edge".into(), (endpoints(), endpoints()))] }
}
