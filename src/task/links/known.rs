//! Which pairs of nodes may be links, and which are known to be.

use std::ops::Range;

use crate::task::joined::{Edge, Joined};

pub struct Known {
    /// For each relation, the nodes that may be its sources and its destinations.
    pub ends: Vec<[Range<u32>; 2]>,
    /// The links in order, and the same turned round. Those of a symmetric relation are there both ways.
    sorted: [Vec<Edge>; 2],
}

fn key(edge: &Edge) -> (u32, u32, u32) {
    (edge.src, edge.kind, edge.dst)
}

impl Known {
    /// `types` are the names of the node types that `joined` has.
    pub fn new(
        joined: &Joined,
        (types, relations): (&[&str], &[[String; 3]]),
        symmetric: &[bool],
        links: impl Iterator<Item = Edge>,
    ) -> Self {
        let span = |name: &String| {
            let at = types.iter().position(|own| own == name);
            at.map_or(0..0, |at| joined.firsts[at] as u32..joined.firsts[at + 1] as u32)
        };
        let ends = relations.iter().map(|[src, _, dst]| [span(src), span(dst)]).collect();
        let both = |edge: Edge| [Some(edge), symmetric[edge.kind as usize].then(|| edge.turned())];
        let forward = Vec::from_iter(links.flat_map(both).flatten());
        let mut sorted = [forward.iter().map(|own| own.turned()).collect(), forward];
        for list in &mut sorted {
            list.sort_unstable_by_key(key);
            list.dedup();
        }
        Self { ends, sorted }
    }

    /// The nodes that are known at `end` (0 for the source) of a link whose other end is `node`.
    pub fn at(
        &self,
        end: usize,
        node: u32,
        kind: u32,
    ) -> impl ExactSizeIterator<Item = u32> + Clone {
        let list = &self.sorted[end];
        let start = list.partition_point(|own| (own.src, own.kind) < (node, kind));
        let len = list[start..].partition_point(|own| (own.src, own.kind) == (node, kind));
        list[start..][..len].iter().map(|own| own.dst)
    }

    pub fn has(&self, edge: Edge) -> bool {
        self.sorted[1].binary_search_by_key(&key(&edge), key).is_ok()
    }
}
