//! Shapes, strides and broadcasting.

use smallvec::{SmallVec, smallvec};

use crate::{Error, Result};

/// The most axes that a tensor may have.
pub(crate) const MAX_RANK: usize = 8;

/// Sizes or strides, counted in elements.
pub(crate) type Shape = SmallVec<[usize; MAX_RANK]>;

/// The element count, saturating so that an absurd shape is refused by the allocator.
pub(crate) fn elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

pub(crate) fn row_major(shape: &[usize]) -> Shape {
    (1..=shape.len()).map(|axis| elements(&shape[axis..])).collect()
}

/// `[rows, ...row]`.
pub(crate) fn with_rows(rows: usize, row: &[usize]) -> Shape {
    std::iter::once(rows).chain(row.iter().copied()).collect()
}

/// `shape` with leading ones up to `rank`.
pub(crate) fn padded(shape: &[usize], rank: usize) -> Shape {
    std::iter::repeat_n(1, rank.saturating_sub(shape.len())).chain(shape.iter().copied()).collect()
}

/// The last axis and those before it. A scalar counts as one element wide.
pub(crate) fn split_last(shape: &[usize]) -> (&[usize], usize) {
    shape.split_last().map_or((&[], 1), |(&last, leading)| (leading, last))
}

/// The common shape under NumPy's rules.
pub(crate) fn broadcast(op: &'static str, left: &[usize], right: &[usize]) -> Result<Shape> {
    let rank = left.len().max(right.len());
    let size = |(a, b)| match (a, b) {
        (1, size) | (size, 1) => Ok(size),
        _ if a == b => Ok(a),
        _ => Err(Error::shape(op, format!("shapes {left:?} and {right:?} do not broadcast"))),
    };
    padded(left, rank).into_iter().zip(padded(right, rank)).map(size).collect()
}

/// The strides that read a tensor as if it had been broadcast to `rank` axes.
pub(crate) fn broadcast_strides(shape: &[usize], strides: &[usize], rank: usize) -> Shape {
    let own = shape.iter().zip(strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own).collect()
}

/// A shape that `N` tensors walk together, with as few axes as their strides allow.
#[derive(Clone, Debug)]
pub(crate) struct Walk<const N: usize> {
    pub shape: Shape,
    pub strides: [Shape; N],
}

impl<const N: usize> Walk<N> {
    pub fn new(shape: &[usize], strides: [&[usize]; N]) -> Self {
        let mut walk = Self { shape: Shape::new(), strides: std::array::from_fn(|_| Shape::new()) };
        for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
            let joins = (0..N).all(|i| walk.strides[i].last() == Some(&(strides[i][axis] * size)));
            let outer = if joins { walk.shape.pop().unwrap_or(1) } else { 1 };
            walk.shape.push(outer * size);
            for (merged, given) in walk.strides.iter_mut().zip(strides) {
                merged.truncate(walk.shape.len() - 1);
                merged.push(given[axis]);
            }
        }
        if walk.shape.is_empty() {
            return Self { shape: smallvec![1], strides: std::array::from_fn(|_| smallvec![1]) };
        }
        walk
    }

    pub fn len(&self) -> usize {
        elements(&self.shape)
    }

    /// Whether tensor `which` is read in storage order.
    pub fn is_dense(&self, which: usize) -> bool {
        self.strides[which] == row_major(&self.shape)
    }
}
