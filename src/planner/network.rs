//! Fits a visit to what an edge network can do.

use super::links::{Cut, Link};
use super::pieces::{Built, Draft, Flat, MAX_NODES, position, too_many_steps};
use crate::backend::{Capabilities, Compiled};
use crate::dtype::Precision;
use crate::ir::network::{
    EDGE_LIST, Feed, MAX_DROPOUTS, MAX_LISTS, MAX_NUMBERS, MAX_PRODUCT, MAX_TENSORS, MAX_WEIGHTS,
    Network, Room, Store, Work,
};
use crate::ir::{Form, Key, Op, Side, Sink, Storage, Term, TermId, Terms, Visit};
use crate::shape::{Shape, elements, split_last};
use crate::{DType, End, Reduce};

/// The factors of an outer product are stored in rows that are multiples of this.
pub(crate) const FACTOR_GRAIN: usize = 8;

/// A network, and the terms that it is called with.
#[derive(Debug)]
pub(crate) struct Wiring {
    /// Its feeds past those of `feeds` are the results of dense products.
    pub network: Network,
    /// The kernels that run it.
    pub links: Vec<Link>,
    /// The limit that keeps the products, the outer ones too, out of those kernels.
    pub limit: Option<String>,
    pub numbers: Vec<f64>,
    pub feeds: Vec<TermId>,
    pub weights: Vec<TermId>,
    /// For each of the visit's yields, the store of its value, and of an outer product's other factor.
    pub stores: Vec<[usize; 2]>,
}

fn require(holds: bool, limit: impl FnOnce() -> String) -> Built<()> {
    if holds { Ok(()) } else { Err(limit()) }
}

struct Builder<'a> {
    terms: &'a Terms,
    precision: Precision,
    draft: Draft,
    values: Vec<Flat>,
    feeds: Vec<(TermId, Feed)>,
    weights: Vec<TermId>,
}

impl Wiring {
    /// The error names the limit that the visit is past.
    pub(super) fn new(visit: &Visit, dtype: DType, capabilities: &Capabilities) -> Built<Self> {
        let precision = dtype.precision(visit.terms.op).map_err(|error| error.to_string())?;
        let limits =
            capabilities.networks.ok_or("an edge network needs a GPU of compute capability 8.0")?;
        let (terms, values) = (&visit.terms, vec![Flat::new(); visit.terms.len()]);
        let mut builder = Builder {
            terms,
            precision,
            draft: Draft::default(),
            values,
            feeds: vec![],
            weights: vec![],
        };
        for id in terms.on_edges(&visit.roots()) {
            let len = elements(&terms[id].shape);
            require(len > 0, || "the values are empty".into())?;
            require(len < 1 << 24, || {
                "a value of an edge network has fewer than 2^24 elements".into()
            })?;
            if !terms[id].is_operand() {
                builder.values[id] = builder.compute(&terms[id])?;
            }
        }
        let stores = visit.yields.iter().map(|own| match own.sink {
            Sink::Edges => builder.store(own.value, Room::Edges, 1).map(|store| [store; 2]),
            Sink::Fold(Key::End(End::Dst), Reduce::Sum) => {
                builder.store(own.value, Room::Destinations, 1).map(|store| [store; 2])
            }
            Sink::Fold(..) => builder.store(own.value, Room::Strip, 1).map(|store| [store; 2]),
            Sink::Total => builder.store(own.value, Room::Total, 1).map(|store| [store; 2]),
            Sink::Outer(right) => Ok([
                builder.store(own.value, Room::Strip, FACTOR_GRAIN)?,
                builder.store(right, Room::Strip, FACTOR_GRAIN)?,
            ]),
        });
        let stores = stores.collect::<Built<_>>()?;

        let Builder { draft: Draft { mut network, numbers, .. }, feeds, weights, .. } = builder;
        let (feeds, own) = feeds.into_iter().unzip();
        network.feeds = own;
        network.weights =
            weights.iter().map(|&id| [terms[id].shape[0], terms[id].shape[1]]).collect();
        network.prune();
        require(network.nodes.len() <= MAX_NODES, too_many_steps)?;
        let has_outer = visit.yields.iter().any(|own| matches!(own.sink, Sink::Outer(_)));
        let whole = in_one_kernel(&network, has_outer, precision, limits.columns);
        let cut = whole.is_err().then(|| Cut::new(&mut network));
        within(network.feeds.len(), MAX_TENSORS, "tensors to read")?;
        within(network.stores.len(), MAX_TENSORS, "tensors to write")?;
        within(numbers.len(), MAX_NUMBERS, "numbers")?;
        let (links, limit) = match cut {
            Some(cut) => {
                (cut.links(&network, precision).map_err(|error| error.to_string())?, whole.err())
            }
            None => (vec![Link::whole(whole?)], None),
        };
        Ok(Self { network, links, limit, numbers, feeds, weights, stores })
    }
}

fn within(count: usize, most: usize, what: &str) -> Built<()> {
    require(count <= most, || format!("an edge network has at most {most} {what}"))
}

/// The kernel that holds all of a network's products, on a device with room for `columns`.
fn in_one_kernel(
    network: &Network,
    has_outer: bool,
    precision: Precision,
    columns: usize,
) -> Built<Compiled> {
    let multiplies = has_outer || !network.weights.is_empty();
    require(precision == Precision::F32 || !multiplies, || {
        format!("an edge network multiplies in f32, not {}", precision.dtype())
    })?;
    let widest = network.weights.iter().map(|weight| weight[1]).max().unwrap_or(0);
    require(widest <= MAX_PRODUCT, || {
        format!("a product of an edge network is at most {MAX_PRODUCT} wide, not {widest}")
    })?;
    within(network.weights.len(), MAX_WEIGHTS, "weights, counting a transposed one apart")?;
    let compiled = Compiled::new(network.clone(), precision).map_err(|error| error.to_string())?;
    let needed = compiled.columns();
    require(needed <= columns, || {
        format!(
            "an edge network on this device keeps at most {columns} columns of products, not {needed}"
        )
    })?;
    Ok(compiled)
}

impl Builder<'_> {
    /// A row of the tensor `id`, which `list` names.
    fn load(&mut self, id: TermId, list: Option<usize>, width: usize) -> Built<Flat> {
        let storage = match self.terms[id].form {
            Form::Read(read) if read.dtype == DType::U32 => Storage::Winners,
            _ if self.terms[id].is_flags() => Storage::Bytes,
            _ => Storage::Real,
        };
        let feed = position(&mut self.feeds, (id, Feed { list, storage, width }));
        self.draft.vector(Work::Load { feed, offset: 0 }, width)
    }

    fn value(&mut self, id: TermId) -> Built<Flat> {
        let term = &self.terms[id];
        if !term.is_operand() {
            return Ok(self.values[id].clone());
        }
        let list = match term.rows() {
            Side::Node(end) => Some(end as usize),
            Side::Edge => Some(EDGE_LIST),
            Side::Shared => None,
        };
        self.load(id, list, elements(&term.shape))
    }

    fn broadcast(&mut self, id: TermId, shape: &[usize]) -> Built<Flat> {
        let value = self.value(id)?;
        self.draft.broadcast(&value, &self.terms[id].shape, shape)
    }

    /// The store of a value whose last axis is filled up with zeros to a multiple of `grain`.
    fn store(&mut self, id: TermId, room: Room, grain: usize) -> Built<usize> {
        let (mut pieces, width) = (self.value(id)?, self.terms[id].width());
        if !width.is_multiple_of(grain) {
            let zeros = self.draft.number(0.0, width.next_multiple_of(grain) - width)?;
            pieces = self.each_run(id, width, |_, run| Ok([run, zeros.clone()].concat()))?;
        }
        let (stores, store) = (&mut self.draft.network.stores, Store { pieces, room });
        if room == Room::Strip {
            return Ok(position(stores, store));
        }
        // Each of these becomes a result of its own.
        stores.push(store);
        Ok(stores.len() - 1)
    }

    /// What `change` makes of each run of `len` elements of a value.
    fn each_run(
        &mut self,
        id: TermId,
        len: usize,
        change: impl Fn(&mut Draft, Flat) -> Built<Flat>,
    ) -> Built<Flat> {
        let (value, runs) = (self.value(id)?, elements(&self.terms[id].shape) / len);
        self.draft.join(runs, |draft, run| {
            let run = draft.range(&value, run * len, len)?;
            change(draft, run)
        })
    }

    fn compute(&mut self, Term { form, args, shape, .. }: &Term) -> Built<Flat> {
        let (len, first) = (elements(shape), args.first().copied().unwrap_or(0));
        let (terms, lowest) = (self.terms, self.precision.lowest());
        let (inner, depth) = (&terms[first].shape, terms[first].width());
        let step = |axis: usize| elements(&shape[axis + 1..]);
        match *form {
            Form::Constant(bits) => self.draft.number(f64::from_bits(bits), 1),
            Form::Keep(dropout) => {
                require(dropout < MAX_DROPOUTS, || {
                    format!("an edge network draws at most {MAX_DROPOUTS} dropouts")
                })?;
                self.draft.vector(Work::Keep { dropout, offset: 0 }, len)
            }
            Form::Lookup(types) => {
                let (list, most) = (EDGE_LIST + 1 + types, MAX_LISTS - EDGE_LIST - 1);
                require(list < MAX_LISTS, || {
                    format!("an edge network reads at most {most} lists of types")
                })?;
                self.load(first, Some(list), len)
            }
            Form::Reshape | Form::Won => self.value(first),
            Form::Expand => self.broadcast(first, shape),
            Form::Map(op) => {
                let args = args.iter().map(|&arg| self.broadcast(arg, shape));
                let args = args.collect::<Built<Vec<_>>>()?;
                self.draft.map(op, &args)
            }
            Form::Sum => self.each_run(first, depth, |draft, run| draft.reduce(Op::Add, &run)),
            Form::Shift => self.each_run(first, depth, |draft, run| {
                let args = [draft.reduce(Op::Max, &run)?, draft.number(lowest, 1)?];
                draft.map(Op::Max, &args)
            }),
            Form::SumOver(axis) => self.each_run(first, elements(&inner[axis..]), |draft, run| {
                (1..inner[axis]).try_fold(draft.range(&run, 0, step(axis))?, |total, index| {
                    let addend = draft.range(&run, index * step(axis), step(axis))?;
                    draft.map(Op::Add, &[total, addend])
                })
            }),
            Form::Slice { axis, start } => {
                self.each_run(first, elements(&inner[axis..]), |draft, run| {
                    draft.range(&run, start * step(axis), shape[axis] * step(axis))
                })
            }
            Form::Pad { axis, start } => {
                self.each_run(first, elements(&inner[axis..]), |draft, run| {
                    let after = (shape[axis] - start - inner[axis]) * step(axis);
                    Ok([draft.number(0.0, start * step(axis))?, run, draft.number(0.0, after)?]
                        .concat())
                })
            }
            Form::Concat => {
                let leading = split_last(shape).0;
                let parts = args.iter().map(|&arg| {
                    let width = terms[arg].width();
                    let own: Shape = leading.iter().copied().chain([width]).collect();
                    Ok((self.broadcast(arg, &own)?, width))
                });
                let parts = parts.collect::<Built<Vec<_>>>()?;
                self.draft.join(elements(leading) * parts.len(), |draft, index| {
                    let (part, width) = &parts[index % parts.len()];
                    draft.range(part, index / parts.len() * width, *width)
                })
            }
            Form::Matmul => {
                let width = split_last(shape).1;
                let weight = position(&mut self.weights, args[1]);
                self.each_run(first, depth, |draft, pieces| {
                    draft.vector(Work::Product { pieces, weight }, width)
                })
            }
            Form::Read(_) | Form::Transpose | Form::InverseDegree | Form::Stored { .. } => {
                Err("an operand was not hoisted".into())
            }
        }
    }
}
