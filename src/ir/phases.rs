//! Lays a network out for a device with little memory beside its lanes.
//!
//! Only a product's result, and for a moment its left factor, get columns of that memory. All else
//! is computed again by each loop that needs it. A loop whose result is the next product's factor
//! overwrites the product that it was the last to read, so most networks need one or two widths.

use std::ops::Range;

use super::network::{Network, Piece, Work, placed};

/// Columns are handed out in multiples of this.
const GRAIN: usize = 32;

/// What a loop does with a node's value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    /// Gives the sum or the largest element that is this node.
    Reduce(usize),
    /// Writes to part of a store's row.
    Store { store: usize, offset: usize },
    /// Writes to part of the next product's left factor.
    Stage { offset: usize },
}

/// One loop over `width` columns.
#[derive(Debug)]
pub(crate) struct Segment {
    pub width: usize,
    pub effects: Vec<(usize, Effect)>,
    /// What it computes, in order. It does not look inside products and reductions.
    pub nodes: Vec<usize>,
}

/// Some loops, and the product that follows them.
#[derive(Debug)]
pub(crate) struct Phase {
    pub segments: Vec<Segment>,
    /// The product's node, and the first column of its left factor.
    pub product: Option<(usize, usize)>,
}

#[derive(Debug)]
pub(crate) struct Phases {
    pub phases: Vec<Phase>,
    /// For each product's node, the first column of its result.
    pub places: Vec<usize>,
    pub columns: usize,
}

/// When a value can be computed: after so many products, and then so many rounds of reductions.
type Moment = (usize, usize);

impl Phases {
    pub fn new(network: &Network) -> Self {
        let (mut moments, mut products) = (Vec::<Moment>::new(), Vec::new());
        let mut effects: Vec<(Moment, Piece, Effect)> = Vec::new();
        for (index, node) in network.nodes.iter().enumerate() {
            let ready = node.work.reads().iter().map(|&arg| moments[arg]).max().unwrap_or((0, 0));
            moments.push(match node.work {
                Work::Sum(node) | Work::Largest(node) => {
                    let piece = Piece { node, len: network.nodes[node].width };
                    effects.push((ready, piece, Effect::Reduce(index)));
                    (ready.0, ready.1 + 1)
                }
                Work::Product { ref pieces, .. } => {
                    let last = (products.len(), usize::MAX);
                    effects.extend(
                        placed(pieces).map(|(offset, own)| (last, own, Effect::Stage { offset })),
                    );
                    products.push(index);
                    (products.len(), 0)
                }
                Work::Load { .. }
                | Work::Number(_)
                | Work::Keep { .. }
                | Work::Map(..)
                | Work::Part { .. } => ready,
            });
        }
        for (store, own) in network.stores.iter().enumerate() {
            effects.extend(placed(&own.pieces).map(|(offset, piece)| {
                ((moments[piece.node].0, usize::MAX), piece, Effect::Store { store, offset })
            }));
        }

        let mut phases: Vec<Phase> = (0..=products.len())
            .map(|index| Phase {
                segments: vec![],
                product: products.get(index).map(|&node| (node, 0)),
            })
            .collect();
        effects.sort_by_key(|(moment, piece, _)| (*moment, piece.len));
        for group in effects.chunk_by(|a, b| (a.0, a.1.len) == (b.0, b.1.len)) {
            let effects: Vec<_> =
                group.iter().map(|&(_, piece, effect)| (piece.node, effect)).collect();
            let segment =
                Segment { width: group[0].1.len, nodes: computed(network, &effects), effects };
            phases[group[0].0.0].segments.push(segment);
        }
        // The factor is written last, when most has been read.
        phases.iter_mut().for_each(|phase| phase.segments.sort_by_key(Segment::stages));
        let mut laid_out = Self { phases, places: vec![0; network.nodes.len()], columns: 0 };
        laid_out.place(network);
        laid_out
    }

    fn place(&mut self, network: &Network) {
        let mut last_reads = vec![(0, 0); network.nodes.len()];
        for (number, phase) in self.phases.iter().enumerate() {
            for (index, segment) in phase.segments.iter().enumerate() {
                segment.nodes.iter().for_each(|&node| last_reads[node] = (number, index));
            }
        }
        let mut held: Vec<(usize, Range<usize>)> = Vec::new();
        for (number, Phase { segments, product }) in self.phases.iter_mut().enumerate() {
            let Some((node, factor)) = product else { break };
            let Work::Product { ref pieces, weight } = network.nodes[*node].work else { break };
            let [depth, width] = network.weights[weight].map(|len| len.next_multiple_of(GRAIN));
            let writer = segments.iter().position(Segment::stages).unwrap_or(0);
            held.retain(|own| last_reads[own.0] >= (number, writer));
            // A lane may overwrite what only it reads: the same columns of the same loop.
            let is_spent = |product: usize| {
                let is_part = |&own: &usize| matches!(network.nodes[own].work, Work::Part { product: of, .. } if of == product);
                pieces.len() == 1
                    && last_reads[product] == (number, writer)
                    && network.nodes[product].width == segments[writer].width
                    && !segments[writer].nodes.iter().any(is_part)
            };
            let spent = held.iter().find(|own| is_spent(own.0)).map(|own| own.1.start);
            *factor = spent.unwrap_or_else(|| first_gap(&held, depth));
            held.retain(|own| last_reads[own.0].0 > number);
            let start = first_gap(&held, width);
            held.push((*node, start..start + width));
            self.places[*node] = start;
            self.columns = self.columns.max(*factor + depth).max(start + width);
        }
    }
}

impl Segment {
    fn stages(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect.1, Effect::Stage { .. }))
    }
}

fn computed(network: &Network, effects: &[(usize, Effect)]) -> Vec<usize> {
    let mut needed = vec![false; network.nodes.len()];
    effects.iter().for_each(|effect| needed[effect.0] = true);
    for (index, node) in network.nodes.iter().enumerate().rev() {
        if needed[index] && matches!(node.work, Work::Map(..) | Work::Part { .. }) {
            node.work.reads().into_iter().for_each(|arg| needed[arg] = true);
        }
    }
    (0..needed.len()).filter(|&index| needed[index]).collect()
}

/// The first column from which `len` are free.
fn first_gap(held: &[(usize, Range<usize>)], len: usize) -> usize {
    let is_free =
        |&start: &usize| held.iter().all(|(_, own)| own.end <= start || start + len <= own.start);
    held.iter().map(|own| own.1.end).chain([0]).filter(is_free).min().unwrap_or(0)
}
