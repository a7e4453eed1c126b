//! The program that a back end runs on a tile of edges, with matrix products by shared weights.
//!
//! A node is a number or a vector for each edge. Unlike a sweep's program it names its widths, so a
//! kernel is compiled for each.

use super::op::Op;
use super::program::Storage;

/// Limits of one kernel.
pub(crate) const MAX_TENSORS: usize = 32;
pub(crate) const MAX_WEIGHTS: usize = 16;
pub(crate) const MAX_NUMBERS: usize = 48;
pub(crate) const MAX_DROPOUTS: usize = 4;
/// Lists of ids: the sources, the destinations, the edges, and then the types.
pub(crate) const MAX_LISTS: usize = 8;
pub(crate) const EDGE_LIST: usize = 2;
/// In place of a list: a feed has a row for each position in the strip.
pub(crate) const POSITIONS: usize = MAX_LISTS;
/// The most columns that a product gives.
pub(crate) const MAX_PRODUCT: usize = 256;

/// The shape in which a kernel takes a `[depth, width]` weight, filled up with zeros.
pub(crate) fn padded_weight([depth, width]: [usize; 2]) -> [usize; 2] {
    [depth.next_multiple_of(32), width.next_multiple_of(32)]
}

/// A tensor that the network reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Feed {
    /// The list that names an edge's row; `None` if there is one row.
    pub list: Option<usize>,
    /// A winner is read as 1 if it is this edge, and otherwise as 0.
    pub storage: Storage,
    pub width: usize,
}

/// `len` positions of a value: a vector of that width, or a number that is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Piece {
    pub node: usize,
    pub len: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    /// Part of a feed's row.
    Load {
        feed: usize,
        offset: usize,
    },
    Number(usize),
    /// Some of a dropout's factors for this edge.
    Keep {
        dropout: usize,
        offset: usize,
    },
    /// Each argument is as wide as the node, or is a number.
    Map(Op, [usize; 3]),
    Sum(usize),
    /// The largest element that is not NaN.
    Largest(usize),
    /// The pieces side by side, times a weight.
    Product {
        pieces: Vec<Piece>,
        weight: usize,
    },
    /// Some columns of a product.
    Part {
        product: usize,
        offset: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Neuron {
    pub work: Work,
    pub width: usize,
}

impl Work {
    /// The nodes that this one reads.
    pub fn reads(&self) -> Vec<usize> {
        let mut reads = Vec::new();
        self.clone().each_read(|node| reads.push(*node));
        reads
    }

    fn each_read(&mut self, mut visit: impl FnMut(&mut usize)) {
        match self {
            Self::Load { .. } | Self::Number(_) | Self::Keep { .. } => {}
            Self::Map(_, args) => args.iter_mut().for_each(visit),
            Self::Sum(node) | Self::Largest(node) | Self::Part { product: node, .. } => visit(node),
            Self::Product { pieces, .. } => pieces.iter_mut().for_each(|own| visit(&mut own.node)),
        }
    }
}

/// The rows that a store writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Room {
    /// One for each position in the strip.
    Strip,
    /// One for each edge of the relation.
    Edges,
    /// One for each destination, which it adds to.
    Destinations,
    /// A few partial sums, which it adds to.
    Total,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub pieces: Vec<Piece>,
    pub room: Room,
}

impl Store {
    pub fn width(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len).sum()
    }
}

/// Each piece with the position at which it starts.
pub(crate) fn placed(pieces: &[Piece]) -> impl Iterator<Item = (usize, Piece)> {
    pieces.iter().scan(0, |next, &piece| Some((std::mem::replace(next, *next + piece.len), piece)))
}

/// Nodes come after those that they read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Network {
    pub feeds: Vec<Feed>,
    /// The `[depth, width]` of each.
    pub weights: Vec<[usize; 2]>,
    pub nodes: Vec<Neuron>,
    pub stores: Vec<Store>,
}

impl Network {
    /// Removes the nodes that no store needs.
    pub fn prune(&mut self) {
        let mut used = vec![false; self.nodes.len()];
        self.stores.iter().flat_map(|store| &store.pieces).for_each(|own| used[own.node] = true);
        for (index, node) in self.nodes.iter_mut().enumerate().rev() {
            if used[index] {
                node.work.each_read(|arg| used[*arg] = true);
            }
        }
        let mut moved = vec![0; used.len()];
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            if used[index] {
                node.work.each_read(|arg| *arg = moved[*arg]);
                moved[index] = self.nodes.len();
                self.nodes.push(node);
            }
        }
        let pieces = self.stores.iter_mut().flat_map(|store| &mut store.pieces);
        pieces.for_each(|piece| piece.node = moved[piece.node]);
    }

    pub fn products(&self) -> usize {
        self.nodes.iter().filter(|node| matches!(node.work, Work::Product { .. })).count()
    }

    /// Whether every index and offset is in range, if a call brings all that the limits allow.
    pub fn is_sound(&self) -> bool {
        let fits = |piece: &Piece, before: usize| {
            piece.node < before
                && piece.len > 0
                && [1, piece.len].contains(&self.nodes[piece.node].width)
        };
        let is_sound = |(index, &Neuron { ref work, width }): (usize, &Neuron)| {
            let within = |offset: usize, whole: usize| offset <= whole && width <= whole - offset;
            width > 0
                && match *work {
                    Work::Load { feed, offset } => {
                        self.feeds.get(feed).is_some_and(|feed| within(offset, feed.width))
                    }
                    Work::Number(number) => number < MAX_NUMBERS && width == 1,
                    Work::Keep { dropout, .. } => dropout < MAX_DROPOUTS,
                    Work::Map(_, args) => {
                        args.iter().all(|&node| fits(&Piece { node, len: width }, index))
                    }
                    Work::Sum(arg) | Work::Largest(arg) => arg < index && width == 1,
                    Work::Product { ref pieces, weight } => {
                        let depth = pieces.iter().map(|piece| piece.len).sum();
                        pieces.iter().all(|piece| fits(piece, index))
                            && self.weights.get(weight) == Some(&[depth, width])
                            && depth > 0
                            && width <= MAX_PRODUCT
                    }
                    Work::Part { product, offset } => {
                        product < index
                            && matches!(self.nodes[product].work, Work::Product { .. })
                            && within(offset, self.nodes[product].width)
                    }
                }
        };
        let mut stored = self.stores.iter().flat_map(|store| &store.pieces);
        self.feeds.len().max(self.stores.len()) <= MAX_TENSORS
            && self.weights.len() <= MAX_WEIGHTS
            && self
                .feeds
                .iter()
                .all(|feed| feed.list <= Some(POSITIONS) && feed.storage != Storage::Stats)
            && self.nodes.iter().enumerate().all(is_sound)
            && stored.all(|piece| fits(piece, self.nodes.len()))
    }
}
