//! The expressions that users write.

use std::ops;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::ir::{Op, Side};
use crate::shape::Shape;
use crate::tensor::Dropout;
use crate::{DType, End, Ids, Tensor};

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Read(Side, Tensor),
    Constant(f64),
    Map(Op),
    Sum,
    SumOver(usize),
    Mean,
    /// What a softmax subtracts from the last axis.
    Shift,
    Narrow {
        start: usize,
        len: usize,
    },
    Outer,
    /// The second child is a matrix for each edge.
    MatmulEach,
    /// The child is the table.
    Lookup(Ids),
    /// The second child is the weight.
    Matmul,
    Concat,
    Reshape(Shape),
    /// The second child says which edges to keep.
    Mask,
    Dropout(Dropout),
    /// Sets the type of the call.
    #[cfg_attr(not(feature = "interop"), expect(dead_code))]
    Typed(DType),
}

#[derive(Debug)]
pub(super) struct Node {
    pub kind: Kind,
    pub children: SmallVec<[Expr; 2]>,
    pub depth: usize,
    /// The nodes below and including this one, counting a shared one each time.
    pub size: usize,
}

/// A value for each edge, which is not computed until a [`Relation`](crate::Relation) runs it.
///
/// Start from [`u`], [`v`], [`e`] and [`shared`], and combine with `+ - * /`, numbers and the
/// methods here. A value has the shape of a tensor's row, and values broadcast as in NumPy. Shapes
/// and types are checked when the expression runs. Gradients are derived.
///
/// Tensors of one 16-bit type may stand beside `f32` ones, such as positions, which are read as they
/// are. The result and the factors of matrix products then have the 16-bit type.
///
/// ```
/// use fusegraph::{Device, Relation, Tensor, shared, u, v};
///
/// let [x, y] = [0, 1].map(|seed| Tensor::randn(&[3, 4, 8], seed, &Device::cpu()).unwrap());
/// let a = Tensor::randn(&[4, 8], 2, &Device::cpu())?;
/// let gatv2 = (u(&x) + v(&y)).leaky_relu(0.2).dot(shared(&a));
/// let out = Relation::new(3, 3, &[0, 1], &[2, 2])?.attend(gatv2, u(&x))?;
/// assert_eq!(out.shape(), [3, 4, 8]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Expr(pub(super) Arc<Node>);

/// The source node's row of `[num_src, ...]`.
pub fn u(tensor: &Tensor) -> Expr {
    Expr::read(Side::Node(End::Src), tensor)
}

/// The destination node's row of `[num_dst, ...]`.
pub fn v(tensor: &Tensor) -> Expr {
    Expr::read(Side::Node(End::Dst), tensor)
}

/// The edge's row of `[num_edges, ...]`, in the order that the edges were given.
pub fn e(tensor: &Tensor) -> Expr {
    Expr::read(Side::Edge, tensor)
}

/// A whole tensor, the same for every edge, such as a parameter.
pub fn shared(tensor: &Tensor) -> Expr {
    Expr::read(Side::Shared, tensor)
}

/// The row of `table` that the edge's type names. `types` has one for each edge, in edge order.
pub fn lookup(table: &Tensor, types: &Ids) -> Expr {
    Expr::new(Kind::Lookup(types.clone()), smallvec![shared(table)])
}

/// Joins values along their last axis. A number counts as one element.
pub fn concat(parts: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::new(Kind::Concat, parts.into_iter().collect())
}

impl Expr {
    pub(super) fn new(kind: Kind, children: SmallVec<[Self; 2]>) -> Self {
        let depth = 1 + children.iter().map(|child| child.0.depth).max().unwrap_or(0);
        let size = children.iter().fold(1usize, |size, child| size.saturating_add(child.0.size));
        Self(Arc::new(Node { kind, children, depth, size }))
    }

    pub(super) fn read(side: Side, tensor: &Tensor) -> Self {
        Self::new(Kind::Read(side, tensor.clone()), smallvec![])
    }

    pub(super) fn map<const N: usize>(op: Op, args: [Self; N]) -> Self {
        Self::new(Kind::Map(op), args.into_iter().collect())
    }

    /// The sum over the last axis, which is kept with size 1.
    pub fn sum(self) -> Self {
        Self::new(Kind::Sum, smallvec![self])
    }

    /// The sum over `axis` of one edge's value, which is kept with size 1.
    pub fn sum_over(self, axis: usize) -> Self {
        Self::new(Kind::SumOver(axis), smallvec![self])
    }

    /// The mean over the last axis, which is kept with size 1.
    pub fn mean(self) -> Self {
        Self::new(Kind::Mean, smallvec![self])
    }

    /// The dot product over the last axis, which must be equally long in both and is kept with
    /// size 1. So `[heads, width]` values give the `[heads, 1]` score that `attend` takes.
    pub fn dot(self, other: Self) -> Self {
        Self::new(Kind::Sum, smallvec![self, other])
    }

    /// The product with a `[width, out]` matrix. Where the value is one endpoint's, or a sum or
    /// concatenation of such, the product is taken once for each node. A difference of the two
    /// endpoints is taken first, so that it keeps its digits.
    pub fn matmul(self, weight: &Tensor) -> Self {
        Self::new(Kind::Matmul, smallvec![self, shared(weight)])
    }

    /// The product with a `[..., width, out]` matrix that differs from edge to edge, such as one
    /// that a network computes from the edge's features.
    pub fn matmul_each(self, matrix: Self) -> Self {
        Self::new(Kind::MatmulEach, smallvec![self, matrix])
    }

    /// The product with the one of `[types, width, out]` matrices that the edge's type names.
    pub fn matmul_by_type(self, weights: &Tensor, types: &Ids) -> Self {
        self.matmul_each(lookup(weights, types))
    }

    /// The product of each element with each of `other`'s: `[..., m]` and `[..., n]` give
    /// `[..., m, n]`.
    pub fn outer(self, other: Self) -> Self {
        Self::new(Kind::Outer, smallvec![self, other])
    }

    /// `len` positions of the last axis from `start`.
    pub fn narrow_last(self, start: usize, len: usize) -> Self {
        Self::new(Kind::Narrow { start, len }, smallvec![self])
    }

    /// The same elements in another shape, such as `[heads, width]` after a product.
    pub fn reshape(self, shape: &[usize]) -> Self {
        Self::new(Kind::Reshape(shape.into()), smallvec![self])
    }

    /// Leaves out the edges where `keep` is zero or false.
    ///
    /// As the last step of a score or a message, they count as absent: they get no weight, and
    /// take no part in a sum, mean, maximum or minimum, even if their values are infinite or NaN.
    /// Anywhere else their value is `-inf`. They pass on no gradient.
    pub fn mask(self, keep: Self) -> Self {
        Self::new(Kind::Mask, smallvec![self, keep])
    }

    /// Zeroes the last axis as a whole, with this probability for each edge and head, and scales
    /// the rest up to keep the mean. On a message of `attend`, this is attention dropout. In a
    /// model, use `Pass::edge_dropout`, which knows the mode and the step.
    pub fn dropout(self, probability: f64, seed: u64) -> Self {
        self.dropout_with(Dropout { probability, salt: seed, step: None })
    }

    pub(crate) fn dropout_with(self, dropout: Dropout) -> Self {
        self.under_masks(Kind::Dropout(dropout))
    }

    /// Makes the call that runs this give `dtype` and multiply in it, whatever its tensors' types,
    /// as PyTorch's autocast asks. Not part of the stable interface.
    #[cfg(feature = "interop")]
    #[doc(hidden)]
    pub fn autocast(self, dtype: DType) -> Self {
        self.under_masks(Kind::Typed(dtype))
    }

    /// Final masks stay final, so that they mean the same with and without the step.
    fn under_masks(self, step: Kind) -> Self {
        let (value, keep) = self.unmasked();
        keep.into_iter().fold(Self::new(step, smallvec![value]), Self::mask)
    }

    /// The value under any final masks, and the product of their conditions.
    pub(super) fn unmasked(&self) -> (Self, Option<Self>) {
        let (mut value, mut keep) = (self, None);
        while let (Kind::Mask, [inner, own]) = (&value.0.kind, &value.0.children[..]) {
            keep = Some(keep.map_or(own.clone(), |outer| own.clone().keep_or(outer, 0.0)));
            value = inner;
        }
        (value.clone(), keep)
    }

    pub(super) fn keep_or(self, keep: Self, fill: f64) -> Self {
        Self::map(Op::Select, [keep, self, fill.into()])
    }
}

impl Drop for Node {
    /// Without recursion, so that an expression too deep to run can still be dropped.
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.children);
        while let Some(child) = pending.pop() {
            pending.extend(
                Arc::into_inner(child.0)
                    .into_iter()
                    .flat_map(|mut node| std::mem::take(&mut node.children)),
            );
        }
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Self {
        Self::new(Kind::Constant(value), smallvec![])
    }
}

impl ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        Self::map(Op::Neg, [self])
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl<R: Into<Expr>> ops::$op<R> for Expr {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                Self::map(Op::$op, [self, other.into()])
            }
        }

        impl ops::$op<Expr> for f64 {
            type Output = Expr;

            fn $method(self, other: Expr) -> Expr {
                Expr::map(Op::$op, [self.into(), other])
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
