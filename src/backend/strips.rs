//! The kernels that work on a strip of edges: their arguments, and the checks before a launch.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::calls::Noise;
use super::device::Device;
use super::ids::IdList;
use super::view::{Check, View};
use super::work::OP;
use crate::dtype::Precision;
use crate::ir::network::{EDGE_LIST, Network, POSITIONS, Room, Work, padded_weight};
use crate::ir::{Phases, Reduce};
use crate::{DType, End, Error, Result};

/// A network whose indices are all in range, with what back ends derive from it.
#[derive(Debug)]
pub(crate) struct Compiled {
    pub(super) network: Network,
    pub(super) precision: Precision,
    pub(super) phases: Phases,
    /// Two hashes of the network, which stand for it among the kernels of one process.
    pub(super) fingerprint: [u64; 2],
}

impl Compiled {
    pub fn new(network: Network, precision: Precision) -> Result<Self> {
        if precision != Precision::F32 && !network.weights.is_empty() {
            return Err(Error::invalid(OP, "a network multiplies only in f32"));
        }
        if !network.is_sound() {
            return Err(Error::invalid(OP, "a network leaves its tensors"));
        }
        let fingerprint = [0u8, 1].map(|salt| {
            let mut hasher = DefaultHasher::new();
            (salt, &network).hash(&mut hasher);
            hasher.finish()
        });
        Ok(Self { phases: Phases::new(&network), network, precision, fingerprint })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// How many numbers for each edge a GPU keeps in shared memory.
    pub fn columns(&self) -> usize {
        self.phases.columns
    }
}

/// A network on the edges of one strip.
pub(crate) struct NetworkCall<'a> {
    pub compiled: &'a Compiled,
    /// The type of the weights, in which the products' factors are. Real feeds, and stores that are
    /// not added to, may be in 16 bits whatever it is.
    pub factors: DType,
    /// Each has an id for each edge of the strip. The edges' own are distinct, and equal
    /// destinations are together.
    pub lists: &'a [IdList],
    pub numbers: &'a [f64],
    pub noises: &'a [Noise<'a>],
    pub feeds: &'a [View<'a>],
    /// In their padded shapes.
    pub weights: &'a [View<'a>],
    pub stores: &'a [View<'a>],
}

impl NetworkCall<'_> {
    pub(super) fn len(&self) -> usize {
        self.lists.get(EDGE_LIST).map_or(0, IdList::len)
    }
}

/// Folds row `i` of `values` into row `keys[i]` of `out`. A sum adds to what is there. An extremum
/// replaces what it beats, and what has `u32::MAX` as its winner. `out` has the values' wide type.
#[derive(Clone, Copy)]
pub(crate) struct Fold<'a> {
    pub by: Reduce,
    pub width: usize,
    pub keys: &'a IdList,
    /// The rows in an order in which equal keys are together; `None` if they are as they stand.
    pub order: Option<&'a IdList>,
    pub values: View<'a>,
    pub out: View<'a>,
    pub winners: Option<View<'a>>,
}

/// Adds `left' right` to `[parts, depth, width]` partial sums, a share of the rows to each.
/// `depth` and `width` are multiples of eight, and the sums are `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Outer<'a> {
    pub rows: usize,
    pub depth: usize,
    pub width: usize,
    pub parts: usize,
    pub left: View<'a>,
    pub right: View<'a>,
    pub sums: View<'a>,
}

fn check_aligned(check: Check, view: View) -> Result<()> {
    check.that(view.ptr.0.is_multiple_of(16), "a matrix is not aligned")
}

/// The type that `view` should have: its own, if that is computed in `wide`.
fn stored(view: View, wide: DType) -> DType {
    if view.dtype.wide() == wide { view.dtype } else { wide }
}

impl Device {
    /// Whether the kernels here multiply or sum rows of `dtype` in `wide`.
    fn takes_rows(&self, dtype: DType, wide: DType) -> bool {
        dtype.wide() == wide && (dtype == wide || self.capabilities().narrow_rows)
    }

    /// How many partial sums a store of `Room::Total` has, for strips of up to `len` edges.
    pub(crate) fn network_totals(&self, compiled: &Compiled, factors: DType, len: usize) -> usize {
        self.backend().network_totals(compiled, factors, len)
    }

    /// Into how many parts to cut outer products of these shapes, which run together on `rows` rows.
    pub(crate) fn outer_parts(&self, shapes: &[[usize; 2]], rows: usize) -> usize {
        self.backend().outer_parts(shapes).min(rows.div_ceil(64)).max(1)
    }

    pub(crate) fn network(&self, call: &NetworkCall) -> Result<()> {
        let (check, network, len) =
            (Check { device: self, kernel: OP }, &call.compiled.network, call.len());
        let dtype = call.compiled.precision.dtype();
        let counts = [call.feeds, call.weights, call.stores].map(<[View]>::len);
        let is_given = |work: &Work| match *work {
            Work::Number(index) => index < call.numbers.len(),
            Work::Keep { dropout, .. } => dropout < call.noises.len(),
            _ => true,
        };
        check.that(
            len > 0
                && counts == [network.feeds.len(), network.weights.len(), network.stores.len()]
                && network.nodes.iter().all(|node| is_given(&node.work)),
            "a network lacks an argument",
        )?;
        let room = self.capabilities().networks.map(|limits| limits.columns);
        check.that(Some(call.compiled.columns()) <= room, "the device cannot hold the network")?;
        call.lists.iter().try_for_each(|list| check.ids(list, len, usize::MAX))?;
        call.noises.iter().try_for_each(|noise| noise.check(check))?;
        for (feed, &view) in network.feeds.iter().zip(call.feeds) {
            let rows = match feed.list {
                None => 1,
                Some(POSITIONS) => len,
                Some(list) => {
                    check.that(list < call.lists.len(), "a network lacks a list")?;
                    call.lists[list].bound()
                }
            };
            let shape = [rows, feed.width];
            match feed.storage.dtype(dtype) {
                DType::U8 => check.reads_flags(view, &shape)?,
                dtype => check.reads(view, stored(view, dtype), &shape)?,
            }
        }
        check.that(self.takes_rows(call.factors, dtype), "no kernel has these factors")?;
        for (&shape, &view) in network.weights.iter().zip(call.weights) {
            check.reads(view, call.factors, &padded_weight(shape))?;
            check_aligned(check, view)?;
        }
        for (store, &view) in network.stores.iter().zip(call.stores) {
            let rows = match store.room {
                Room::Strip => len,
                Room::Edges => call.lists[EDGE_LIST].bound(),
                Room::Destinations => call.lists[End::Dst as usize].bound(),
                Room::Total => self.network_totals(call.compiled, call.factors, len),
            };
            let adds = matches!(store.room, Room::Destinations | Room::Total);
            let own = if adds { dtype } else { stored(view, dtype) };
            check.writes(view, own, &[rows, store.width()])?;
            if store.room != Room::Destinations {
                check_aligned(check, view)?;
            }
        }
        self.backend().network(self, call)
    }

    /// Runs folds of one type on a strip. The winners that they write are its `edges`.
    pub(crate) fn fold(&self, edges: &IdList, jobs: &[Fold]) -> Result<()> {
        let (check, len) = (Check { device: self, kernel: OP }, edges.len());
        let Some(first) = jobs.first().filter(|_| len > 0) else { return Ok(()) };
        check.ids(edges, len, usize::MAX)?;
        let narrowest = check.narrowest(first.out.dtype, jobs.iter().map(|job| job.values))?;
        check.that(self.takes_rows(narrowest, first.out.dtype), "no kernel folds these types")?;
        for &Fold { by, width, keys, order, values, out, winners } in jobs {
            let (dtype, shape) = (first.out.dtype, [keys.bound(), width]);
            check.that(by == by.in_kernel() && width > 0, "a kernel sums or picks")?;
            check.that(winners.is_some() == by.has_winner(), "only an extremum has winners")?;
            check.ids(keys, len, u32::MAX as usize)?;
            order.into_iter().try_for_each(|order| check.ids(order, len, len))?;
            check.reads(values, values.dtype, &[len, width])?;
            check.writes(out, dtype, &shape)?;
            winners
                .into_iter()
                .try_for_each(|winners| check.writes(winners, DType::U32, &shape))?;
        }
        self.backend().fold(self, edges, jobs)
    }

    pub(crate) fn outer(&self, jobs: &[Outer]) -> Result<()> {
        let check = Check { device: self, kernel: OP };
        for &Outer { rows, depth, width, parts, left, right, sums } in jobs {
            let is_regular =
                (depth | width).is_multiple_of(8) && ![rows, depth, width, parts].contains(&0);
            check.that(
                is_regular
                    && self.takes_rows(left.dtype, DType::F32)
                    && self.capabilities().networks.is_some(),
                "no kernel has this product",
            )?;
            check.reads(left, jobs[0].left.dtype, &[rows, depth])?;
            check.reads(right, left.dtype, &[rows, width])?;
            check.writes(sums, DType::F32, &[parts, depth, width])?;
            [left, right, sums].into_iter().try_for_each(|view| check_aligned(check, view))?;
        }
        if jobs.is_empty() { Ok(()) } else { self.backend().outer(jobs) }
    }
}
