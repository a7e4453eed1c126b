//! Runs dot-product attention as small matrix products where the graph has dense blocks.

use std::sync::Arc;

use smallvec::SmallVec;

use super::job::{Hoisted, Job, Task, is_operand, tensor_of};
use super::terms::{Form, TermId};
use crate::backend::{Ptr, TileAttention, TileGradients, TileWork};
use crate::plan::{Op, Side};
use crate::shape::{elements, split_last, with_rows};
use crate::tensor::record;
use crate::topology::{Tile, Tiling};
use crate::{DType, End, Relation, Result, Tensor};

/// Below this width, a gather is as fast.
const MIN_WIDTH: usize = 16;

/// `attend(scale * keys . queries, values)` on a graph that has tiles.
pub(super) struct Tiled {
    pub work: Arc<TileWork>,
    /// The queries, keys and values.
    operands: [TermId; 3],
    scale: f64,
}

/// The factor and the two operands of a scaled dot product.
fn scaled_dot(job: &Job, mut id: TermId) -> Option<(f64, TermId, TermId)> {
    let number = |id: TermId| {
        if let Form::Constant(value) = job.terms[id].form { Some(value) } else { None }
    };
    let mut scale = 1.0;
    loop {
        (scale, id) = match (&job.terms[id].form, &job.terms[id].args[..]) {
            (Form::Map(Op::Mul), &[a, b]) if number(a).is_some() => (scale * number(a)?, b),
            (Form::Map(Op::Mul), &[a, b]) => (scale * number(b)?, a),
            (Form::Map(Op::Div), &[a, b]) => (scale / number(b)?, a),
            (Form::Sum, &[product]) => {
                let (Form::Map(Op::Mul), &[a, b]) =
                    (&job.terms[product].form, &job.terms[product].args[..])
                else {
                    return None;
                };
                return Some(if job.side(a) == Side::Node(End::Dst) {
                    (scale, a, b)
                } else {
                    (scale, b, a)
                });
            }
            _ => return None,
        };
    }
}

pub(super) fn plan(job: &Job, relations: &[&Relation]) -> Result<Option<Tiled>> {
    let supported = job.task == Task::Attend
        && job.dtype == DType::F32
        && job.device.backend().has_tile_kernels();
    let Some(((scale, queries, keys), (first, others))) = job
        .control
        .filter(|_| supported)
        .and_then(|score| scaled_dot(job, score))
        .zip(relations.split_first())
    else {
        return Ok(None);
    };
    let operands = [queries, keys, job.value];
    let fits = operands.iter().zip([End::Dst, End::Src, End::Src]).all(|(&id, end)| {
        let term = &job.terms[id];
        is_operand(term)
            && term.side == Some(Side::Node(end))
            && term.width() >= MIN_WIDTH
            && split_last(&term.shape).0 == split_last(&job.shape).0
    });
    if !fits || relations.iter().any(|relation| relation.topology.is_complete()) {
        return Ok(None);
    }
    let (cache, others): (_, SmallVec<[_; 4]>) =
        (&first.topology.cache, others.iter().map(|other| &other.topology).collect());
    let work = cache.get_joint(&[job.device.id()], &others, || {
        let find = || {
            Ok(Tiling::find(
                &relations.iter().map(|relation| &*relation.topology).collect::<Vec<_>>(),
            )?
            .map(Arc::new))
        };
        let tiling = Option::clone(&*cache.get_joint(&[], &others, find)?);
        tiling.map(|tiling| TileWork::new(&job.device, tiling).map(Arc::new)).transpose()
    })?;
    Ok(Option::clone(&work).map(|work| Tiled { work, operands, scale }))
}

/// What forward leaves for backward.
struct Saved {
    work: Arc<TileWork>,
    scale: f64,
    /// The queries, keys and values.
    tensors: [Tensor; 3],
    weights: Tensor,
}

impl Saved {
    fn call<'a>(&'a self, outputs: &'a [Ptr]) -> TileAttention<'a> {
        let [queries, keys, values] = &self.tensors;
        TileAttention {
            device: queries.device(),
            work: &self.work,
            heads: self.weights.shape()[1],
            key_width: split_last(keys.shape()).1,
            value_width: split_last(values.shape()).1,
            scale: self.scale as f32,
            queries: queries.ptr(),
            keys: keys.ptr(),
            values: values.ptr(),
            weights: self.weights.ptr(),
            outputs,
        }
    }

    /// Room for a result on the nodes at `end`: zeroed, unless the tiles write all of it.
    fn result(&self, end: End, shape: &[usize]) -> Result<Tensor> {
        let side = |tile: &Tile| if end == End::Dst { tile.rows } else { tile.columns } as usize;
        let covered = self.work.tiling.tiles.iter().map(side).sum::<usize>() == shape[0];
        let allocate = if covered { Tensor::empty } else { Tensor::zeros_for };
        allocate("attend", shape, DType::F32, self.weights.device())
    }
}

impl Tiled {
    /// Each relation's result. `gathered` runs the same attention on the edges outside the tiles.
    pub fn run(
        self,
        job: &Job,
        hoisted: &Hoisted,
        gathered: impl Fn(&Relation) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let [queries, keys, values] = self.operands.map(|id| tensor_of(hoisted, id));
        let inputs = [queries?, keys?, values?];
        let (tiling, shape) =
            (self.work.tiling.clone(), with_rows(inputs[0].shape()[0], &job.shape));
        let weights = inputs[0].empty_like(
            "attend",
            &[tiling.rest.len(), elements(split_last(&job.shape).0), tiling.cells],
        )?;
        let saved = Saved {
            work: self.work,
            scale: self.scale,
            tensors: inputs.map(Tensor::detach),
            weights,
        };
        let mut outputs = tiling
            .rest
            .iter()
            .map(|_| saved.result(End::Dst, &shape))
            .collect::<Result<Vec<_>>>()?;
        job.device
            .backend()
            .tile_forward(&saved.call(&outputs.iter().map(Tensor::ptr).collect::<Vec<_>>()))?;

        let keys_are_values = self.operands[1] == self.operands[2];
        record(&inputs, &mut outputs, move |grads, wanted| {
            let device = saved.weights.device();
            let dense = |grad: &Option<Tensor>| {
                grad.as_ref()
                    .map_or_else(|| Tensor::zeros(&shape, DType::F32, device), Tensor::contiguous)
            };
            let grads = grads.iter().map(dense).collect::<Result<Vec<_>>>()?;
            let results =
                [End::Dst, End::Src, End::Src].into_iter().enumerate().map(|(index, end)| {
                    let own = wanted[index] && !(index == 2 && keys_are_values);
                    own.then(|| saved.result(end, saved.tensors[index].shape())).transpose()
                });
            let results = results.collect::<Result<Vec<_>>>()?;
            let [queries, keys, values] = [0, 1, if keys_are_values { 1 } else { 2 }]
                .map(|i| results[i].as_ref().map_or(Ptr::NULL, Tensor::ptr));
            let upstream: Vec<_> = grads.iter().map(Tensor::ptr).collect();
            device
                .backend()
                .tile_backward(&saved.call(&upstream), &TileGradients { queries, keys, values })?;
            Ok(results)
        })?;
        // A destination is served by its tile or by the gather, and is zero in the other.
        let complete = |(out, rest): (Tensor, &Option<_>)| match rest {
            Some(rest) => out.add_reusing(&gathered(&Relation::unnamed(Arc::clone(rest)))?),
            None => Ok(out),
        };
        outputs.into_iter().zip(&tiling.rest).map(complete).collect()
    }
}
