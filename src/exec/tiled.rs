//! Runs dot-product attention as small matrix products where the graph has dense blocks.

use std::sync::Arc;

use smallvec::SmallVec;

use super::call::Values;
use crate::backend::{TileAttention, TileGradients};
use crate::planner::TileRoute;
use crate::shape::{elements, split_last, with_rows};
use crate::tensor::record;
use crate::topology::Tiling;
use crate::{DType, End, Relation, Result, Tensor};

/// What forward leaves for backward.
struct Saved {
    tiling: Arc<Tiling>,
    scale: f64,
    /// The queries, keys and values.
    tensors: [Tensor; 3],
    weights: Tensor,
}

impl Saved {
    /// Passes the kernels' arguments to `launch`.
    fn with_call(
        &self,
        outputs: &[Tensor],
        launch: impl FnOnce(&TileAttention) -> Result<()>,
    ) -> Result<()> {
        let [queries, keys, values] = &self.tensors;
        launch(&TileAttention {
            tiles: &self.tiling.tiles,
            heads: self.weights.shape()[1],
            key_width: split_last(keys.shape()).1,
            value_width: split_last(values.shape()).1,
            scale: self.scale as f32,
            queries: queries.view(),
            keys: keys.view(),
            values: values.view(),
            weights: self.weights.view(),
            outputs: &outputs.iter().map(Tensor::view).collect::<SmallVec<[_; 4]>>(),
        })
    }

    /// Room for a result on the nodes at `end`: zeroed, unless the tiles write all of it.
    fn result(&self, end: End, shape: &[usize]) -> Result<Tensor> {
        let allocate =
            if self.tiling.tiles.covers(end) { Tensor::empty } else { Tensor::zeros_for };
        allocate("attend", shape, self.tensors[0].dtype(), self.weights.device())
    }
}

/// Each relation's result, whose rows have `shape`. `gathered` runs the same attention on the edges
/// outside the tiles.
pub(super) fn run(
    route: TileRoute,
    tiling: Arc<Tiling>,
    shape: &[usize],
    values: &Values,
    gathered: impl Fn(&Relation) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let [queries, keys, values] = route.operands.map(|id| values.get(id));
    let inputs = [queries?, keys?, values?];
    // Scores from two f32 operands, such as positions, keep their digits. A kernel that sums more
    // relations than this rounds in between.
    let allowed = inputs[0].device().capabilities().narrow_rows && tiling.rest.len() < 8;
    let narrow = inputs[..2].iter().map(|own| own.dtype()).find(|own| own.is_half() && allowed);
    let dtype = narrow.unwrap_or(DType::F32);
    let keys_are_values = route.operands[1] == route.operands[2];
    let (queries, keys) = (inputs[0].cast(dtype)?, inputs[1].cast(dtype)?);
    let values = if keys_are_values { keys.clone() } else { inputs[2].cast(dtype)? };
    let inputs = [&queries, &keys, &values];
    let cells = [tiling.rest.len(), elements(split_last(shape).0), tiling.tiles.cells()];
    let (device, shape) = (inputs[0].device(), with_rows(inputs[0].shape()[0], shape));
    let saved = Saved {
        tiling: tiling.clone(),
        scale: route.scale,
        tensors: inputs.map(Tensor::detach),
        weights: Tensor::empty("attend", &cells, DType::F32, device)?,
    };
    let outputs = tiling.rest.iter().map(|_| saved.result(End::Dst, &shape));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    saved.with_call(&outputs, |call| device.tile_forward(call))?;

    record(&inputs, &mut outputs, move |grads, wanted| {
        let device = saved.weights.device();
        let dense = |grad: &Option<Tensor>| {
            grad.as_ref().map_or_else(|| Tensor::zeros(&shape, dtype, device), Tensor::contiguous)
        };
        let grads = grads.iter().map(dense).collect::<Result<Vec<_>>>()?;
        let results = [End::Dst, End::Src, End::Src].into_iter().enumerate().map(|(index, end)| {
            let own = wanted[index] && !(index == 2 && keys_are_values);
            own.then(|| saved.result(end, saved.tensors[index].shape())).transpose()
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        let [queries, keys, values] = [0, 1, if keys_are_values { 1 } else { 2 }]
            .map(|index| results[index].as_ref().map(Tensor::view));
        let gradients = TileGradients { queries, keys, values };
        saved.with_call(&grads, |call| device.tile_backward(call, &gradients))?;
        Ok(results)
    })?;
    // A destination is served by its tile or by the gather, and is zero in the other.
    let complete = |(out, rest): (Tensor, &Option<_>)| match rest {
        Some(rest) => out.add_reusing(&gathered(&Relation::unnamed(Arc::clone(rest)))?),
        None => Ok(out),
    };
    outputs.into_iter().zip(&tiling.rest).map(complete).collect()
}
