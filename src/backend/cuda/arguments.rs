//! The parameter of each kernel, and the CUDA text that defines them all. `backend/calls.rs` says
//! what the members mean.

use crate::backend::calls;
use crate::backend::shared::{
    Code, In, Out, Real, Shared, Stored, enumeration, listed, padded, pointer, shared,
};
use crate::backend::tiles::Piece;
use crate::backend::{Item, Split};
use crate::ir::network::{MAX_DROPOUTS, MAX_LISTS, MAX_NUMBERS, MAX_TENSORS, MAX_WEIGHTS};
use crate::ir::{MAX_CONSTANTS, MAX_INPUTS, MAX_OUTPUTS, MAX_WIDTHS, Op, Reduce};
use crate::shape::MAX_RANK;
use crate::{DType, shape};

/// Ranges that one launch joins.
pub(super) const JOINED: usize = 128;
/// Tensors in one launch of a tile kernel.
pub(super) const TERMS: usize = 8;
/// Folds or outer products in one launch.
pub(super) const JOBS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RowOp {
    Softmax,
    SoftmaxGrad,
    CrossEntropy,
    Dot,
}

listed!(RowOp = &[RowOp::Softmax, RowOp::SoftmaxGrad, RowOp::CrossEntropy, RowOp::Dot]);

/// Defines the structs, and `definitions`, which leaves none of them out.
macro_rules! arguments {
    (enums { $($enum:ident),* }
     imported { $($imported:ident),* }
     $($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? })*
    ) => {
        shared! {
            $($(#[$meta])* pub(super) struct $name { $($(#[$doc])* pub $field: $type,)* })*
        }

        fn definitions() -> String {
            [$(enumeration::<$enum>(),)* $($imported::definition(),)* $($name::definition()),*].concat()
        }
    };
}

arguments! {
    enums { Op, Reduce, DType, RowOp }
    imported { Item, Split, Piece }

    /// A shape that up to three tensors walk together.
    struct Walk { len: usize, rank: usize, shape: [usize; MAX_RANK], strides: [[usize; MAX_RANK]; 3] }
    #[derive(Default)]
    struct Noise { step: In<f64>, salt: u64, threshold: u64, scale: f64 }
    struct Mask { bytes: In<u8>, rows: usize }

    /// `narrow` tells `Stored` elements from `Real` ones.
    struct MapInput { data: In<()>, narrow: usize, constant: f64, step: usize, is_tensor: usize }
    struct Map { walk: Walk, inputs: [MapInput; 3], op: Code<Op>, out: Out<()>, narrow: usize }
    struct Dropout {
        noise: Noise, rows: usize, width: usize, row_ids: In<u32>, input: In<Stored>,
        out: Out<Stored>,
    }
    struct Reduction {
        by: Code<Reduce>, outer: usize, len: usize, inner: usize, piece: usize, pieces: usize,
        lanes: usize, input: In<Stored>, mask: Mask, out: Out<Real>, winners: Out<u32>,
        factors: In<Real>, factors_a_row: usize,
    }
    struct RowKernel {
        op: Code<RowOp>, rows: usize, width: usize, lanes: usize, other_rows: usize, stride: usize,
        input: In<Stored>, other: In<Stored>, mask: Mask, labels: In<u32>,
        /// The losses, or the dot products.
        sums: Out<Real>,
        out: Out<Stored>,
    }
    struct Scatter {
        by: Code<Reduce>, groups: usize, width: usize, ids: In<u32>, offsets: In<u32>,
        positions: In<u32>, input: In<Stored>, out: Out<Stored>, winners: Out<u32>,
    }
    struct Update {
        len: usize, beta1: f64, beta2: f64, epsilon: f64, coupled_decay: f64, decoupled_decay: f64,
        clock: In<f64>, proceed: In<f64>, grad: In<Real>, param: Out<Real>,
        first: Out<Real>, second: Out<Real>,
    }
    struct TopK {
        by_distance: usize, k: usize, width: usize, num_queries: usize, num_keys: usize,
        queries: In<Real>, keys: In<Real>, scores: Out<Real>, ids: Out<u32>,
    }

    struct Elements { data: Out<u8>, dtype: Code<DType>, size: usize }
    struct Convert { walk: Walk, from: Elements, to: Elements }
    #[derive(Default)]
    struct JoinPart { from: In<u8>, to: Out<u8>, count: usize }
    struct Join { size: usize, parts: [JoinPart; JOINED] }
    struct Gather {
        size: usize, rows: usize, width: usize, repeat: usize, ids: In<u32>, winners: In<u32>,
        input: In<u8>, out: Out<u8>,
    }

    struct Sweep {
        items: In<Item>, neighbors: In<u32>, edges: In<u32>, num_items: usize,
        items_per_round: usize, heads: usize, heads_per_pass: usize, slab_width: usize,
        adding: usize, resumes: usize, earlier: In<()>, edge_steps: [usize; 2],
        /// Whether the rows are sources.
        by_source: usize,
        widths: [usize; MAX_WIDTHS], noise: Noise, extra: Out<()>, partial_extra: Out<()>,
        inputs: [In<()>; MAX_INPUTS], outputs: [Out<()>; MAX_OUTPUTS],
        partials: [Out<Real>; MAX_OUTPUTS], constants: [f64; MAX_CONSTANTS],
    }
    struct Merge {
        softmax: usize, by: Code<Reduce>, num_splits: usize, heads: usize, width: usize,
        adding: usize, earlier: In<()>, splits: In<Split>, partial: In<Real>,
        partial_extra: In<()>, out: Out<Stored>,
        extra: Out<()>,
    }

    struct Network {
        len: usize, lists: [In<u32>; MAX_LISTS], feeds: [In<()>; MAX_TENSORS],
        weights: [In<()>; MAX_WEIGHTS], stores: [Out<()>; MAX_TENSORS],
        /// Of a store at the destinations, a row for each warp.
        carried: [Out<Real>; MAX_TENSORS],
        /// In both types, since an instruction can read a number here only if it need not convert it.
        numbers_f32: [f32; MAX_NUMBERS], numbers_f64: [f64; MAX_NUMBERS],
        noises: [Noise; MAX_DROPOUTS],
    }
    #[derive(Default)]
    struct FoldJob {
        width: usize,
        /// Whether rows are read 16 bytes at a time.
        packed: usize,
        /// Of an extremum, which is a job with winners.
        largest: usize,
        /// Whether the values are `Stored`.
        narrow: usize,
        keys: In<u32>, order: In<u32>, values: In<()>, out: Out<Real>, winners: Out<u32>,
        /// A row for each span of positions.
        carried: Out<Real>, carried_winners: Out<u32>,
    }
    struct Folds { len: usize, span_len: usize, edges: In<u32>, jobs: [FoldJob; JOBS] }
    #[derive(Default)]
    struct OuterJob {
        rows: usize, depth: usize, width: usize, parts: usize, left: In<Stored>, right: In<Stored>,
        sums: Out<f32>,
    }
    struct Tall {
        rows: usize, depth: usize, width: usize, accumulate: usize, left: In<f32>, right: In<f32>,
        out: Out<f32>,
    }
    struct Outers { jobs: [OuterJob; JOBS] }

    struct Scores {
        pieces: In<Piece>, num_pieces: usize, heads: usize, width: usize, cells: usize,
        count: usize, columns: In<Stored>, rows: [In<Stored>; TERMS],
        /// `[count, heads, cells]`.
        out: Out<f32>,
    }
    struct Softmax {
        /// Of at most 16 whole rows.
        strips: In<Piece>,
        heads: usize, cells: usize, relations: usize, scale: f64, masks: In<u8>, input: In<f32>,
        weights: Out<f32>, out: Out<f32>, queries: In<Stored>, keys: In<Stored>, width: usize,
    }
    #[derive(Default)]
    struct ApplyTerm { cells: In<f32>, features: In<Stored>, out: Out<Stored> }
    struct Apply {
        pieces: In<Piece>, num_pieces: usize, heads: usize, width: usize, cells: usize,
        count: usize,
        /// Whether the products are added to what `out` holds.
        add: usize,
        terms: [ApplyTerm; TERMS],
    }
}

/// What the source of every kernel on rows of `stored` starts with: the types, which have the names
/// of their [`DType`]s, `cuda/halves.cuh`, `cuda/math.cuh`, and `apply`, the table of operations.
pub(super) fn prelude(stored: DType) -> String {
    let case = |op: &Op| format!("    case Op::{op:?}: return {};\n", op.cuda());
    format!(
        "{}typedef {} T;\ntypedef {stored} S;\n{}{}{}\n\
         INLINE T apply(Op op, T a, T b, T c) {{\n  switch (op) {{\n{}  }}\n  return 0;\n}}\n",
        include_str!("../../../cuda/names.cuh"),
        stored.wide(),
        definitions(),
        include_str!("../../../cuda/halves.cuh"),
        include_str!("../../../cuda/math.cuh"),
        Op::ALL.iter().map(case).collect::<String>(),
    )
}

impl<const N: usize> From<&shape::Walk<N>> for Walk {
    fn from(walk: &shape::Walk<N>) -> Self {
        let axes = |sizes: &shape::Shape| padded(sizes.iter().copied());
        let (len, rank) = (walk.len(), walk.shape.len());
        Self { len, rank, shape: axes(&walk.shape), strides: padded(walk.strides.iter().map(axes)) }
    }
}

impl From<calls::Noise<'_>> for Noise {
    fn from(calls::Noise { step, salt, threshold, scale }: calls::Noise) -> Self {
        Self { step: pointer(step), salt, threshold: threshold.into(), scale }
    }
}

impl From<Option<calls::Mask<'_>>> for Mask {
    fn from(mask: Option<calls::Mask>) -> Self {
        Self { bytes: pointer(mask.map(|mask| mask.bytes)), rows: mask.map_or(0, |mask| mask.rows) }
    }
}
