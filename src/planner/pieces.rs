//! Builds the nodes of a network. A value of any shape is a flat list of pieces, so that changes of
//! shape cost nothing: a slice of a vector is computed from slices of what it reads.

use std::collections::HashMap;

use crate::ir::Op;
use crate::ir::network::{Network, Neuron, Piece, Work};
use crate::shape::{elements, padded};

/// Larger networks take too long to compile.
pub(super) const MAX_NODES: usize = 1024;
/// Slicing leaves nodes behind that are dropped later.
const MAX_DRAFTED: usize = 8 * MAX_NODES;

/// The error names the limit that the network is past.
pub(super) type Built<T> = Result<T, String>;
/// A value's elements in row-major order.
pub(super) type Flat = Vec<Piece>;

pub(super) fn too_many_steps() -> String {
    format!("an edge network has at most {MAX_NODES} steps, counting each row of a value apart")
}

/// Where `item` is in `list`, which gets it if it is new.
pub(super) fn position<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

#[derive(Default)]
pub(super) struct Draft {
    pub network: Network,
    pub numbers: Vec<f64>,
    known: HashMap<Neuron, usize>,
    /// By the node, the offset and the width.
    parts: HashMap<[usize; 3], usize>,
}

impl Draft {
    pub fn push(&mut self, work: Work, width: usize) -> Built<usize> {
        let (node, nodes) = (Neuron { work, width }, &mut self.network.nodes);
        if nodes.len() == MAX_DRAFTED {
            return Err(too_many_steps());
        }
        Ok(*self.known.entry(node).or_insert_with_key(|node| {
            nodes.push(node.clone());
            nodes.len() - 1
        }))
    }

    pub fn vector(&mut self, work: Work, len: usize) -> Built<Flat> {
        Ok(vec![Piece { node: self.push(work, len)?, len }])
    }

    /// `len` times a number.
    pub fn number(&mut self, value: f64, len: usize) -> Built<Flat> {
        let known = self.numbers.iter().position(|known| known.to_bits() == value.to_bits());
        let index = known.unwrap_or(self.numbers.len());
        self.numbers.extend(known.is_none().then_some(value));
        let node = self.push(Work::Number(index), 1)?;
        Ok(if len == 0 { vec![] } else { vec![Piece { node, len }] })
    }

    /// `make(0)`, `make(1)` and so on, one after another.
    pub fn join(
        &mut self,
        count: usize,
        mut make: impl FnMut(&mut Self, usize) -> Built<Flat>,
    ) -> Built<Flat> {
        let mut joined = Vec::new();
        for index in 0..count {
            joined.append(&mut make(self, index)?);
            if joined.len() > MAX_NODES {
                return Err(too_many_steps());
            }
        }
        Ok(joined)
    }

    fn width(&self, node: usize) -> usize {
        self.network.nodes[node].width
    }

    fn part(&mut self, node: usize, start: usize, len: usize) -> Built<usize> {
        if [1, len].contains(&self.width(node)) {
            return Ok(node);
        }
        if let Some(&known) = self.parts.get(&[node, start, len]) {
            return Ok(known);
        }
        let work = match self.network.nodes[node].work {
            Work::Load { feed, offset } => Work::Load { feed, offset: offset + start },
            Work::Product { .. } => Work::Part { product: node, offset: start },
            Work::Part { product, offset } => Work::Part { product, offset: offset + start },
            Work::Map(op, [a, b, c]) => Work::Map(
                op,
                [self.part(a, start, len)?, self.part(b, start, len)?, self.part(c, start, len)?],
            ),
            Work::Keep { dropout, offset } => Work::Keep { dropout, offset: offset + start },
            Work::Number(_) | Work::Sum(_) | Work::Largest(_) => return Ok(node),
        };
        let part = self.push(work, len)?;
        self.parts.insert([node, start, len], part);
        Ok(part)
    }

    /// `len` elements from `start`.
    pub fn range(&mut self, flat: &[Piece], start: usize, len: usize) -> Built<Flat> {
        let (mut range, mut first) = (Vec::new(), 0);
        for piece in flat {
            let (from, to) = (start.max(first), (start + len).min(first + piece.len));
            if from < to {
                range.push(Piece {
                    node: self.part(piece.node, from - first, to - from)?,
                    len: to - from,
                });
            }
            first += piece.len;
        }
        Ok(range)
    }

    pub fn broadcast(&mut self, flat: &[Piece], from: &[usize], to: &[usize]) -> Built<Flat> {
        if elements(from) == elements(to) {
            return Ok(flat.into());
        }
        if elements(from) == 1 {
            return Ok(vec![Piece { node: flat[0].node, len: elements(to) }]);
        }
        let from = padded(from, to.len());
        let inner = elements(&from[1..]);
        self.join(to[0], |draft, index| {
            let row = draft.range(flat, index % from[0] * inner, inner)?;
            draft.broadcast(&row, &from[1..], &to[1..])
        })
    }

    /// `op` on values of one length, which are cut wherever one of them is.
    pub fn map(&mut self, op: Op, args: &[Flat]) -> Built<Flat> {
        let ends = |flat| crate::ir::network::placed(flat).map(|(start, piece)| start + piece.len);
        let mut cuts: Vec<usize> = args.iter().flat_map(|flat| ends(flat)).chain([0]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        self.join(cuts.len() - 1, |draft, index| {
            let (start, len) = (cuts[index], cuts[index + 1] - cuts[index]);
            let mut nodes = [0; 3];
            for (which, node) in nodes.iter_mut().enumerate() {
                *node = draft.range(&args[which.min(args.len() - 1)], start, len)?[0].node;
            }
            let width = nodes.iter().map(|&node| draft.width(node)).max().unwrap_or(1);
            Ok(vec![Piece { node: draft.push(Work::Map(op, nodes), width)?, len }])
        })
    }

    /// The sum of all elements, or with `Op::Max` the largest.
    pub fn reduce(&mut self, op: Op, flat: &[Piece]) -> Built<Flat> {
        let mut total: Option<Flat> = None;
        for &Piece { node, len } in flat {
            let one = vec![Piece { node, len: 1 }];
            let own = match (self.width(node) > 1, op == Op::Max) {
                (true, true) => self.vector(Work::Largest(node), 1)?,
                (true, false) => self.vector(Work::Sum(node), 1)?,
                (false, false) if len > 1 => {
                    let count = self.number(len as f64, 1)?;
                    self.map(Op::Mul, &[one, count])?
                }
                (false, _) => one,
            };
            total = Some(match total {
                Some(total) => self.map(op, &[total, own])?,
                None => own,
            });
        }
        Ok(total.unwrap_or_default())
    }
}
