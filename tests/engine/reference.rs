//! Compares a fused computation with the materialized one in f64 on the CPU.

use fusegraph::{DType, Device, Relation, Result, Tape, Tensor};

use crate::common::{assert_close, device};

pub const HALVES: [DType; 2] = [DType::BF16, DType::F16];

pub type Layer<'a> = &'a dyn Fn(&[Relation], &[Tensor]) -> Result<Vec<Tensor>>;

/// The outputs, and then the gradient of each float input under a seeded upstream gradient.
pub fn step(
    layer: Layer,
    relations: &[Relation],
    inputs: &[Tensor],
    dtype: DType,
    device: &Device,
) -> Result<Vec<Tensor>> {
    let tape = Tape::new();
    let place = |input: &Tensor| match input.dtype().is_float() {
        true => Ok(tape.watch(&input.to(device)?.cast(dtype)?)),
        false => input.to(device),
    };
    let inputs = inputs.iter().map(place).collect::<Result<Vec<_>>>()?;
    let mut results = layer(relations, &inputs)?;
    let upstream = (0..)
        .zip(&results)
        .map(|(seed, output)| upstream(output, seed))
        .collect::<Result<Vec<_>>>()?;
    let gradients = tape.backward_from(&results.iter().zip(&upstream).collect::<Vec<_>>())?;
    for input in inputs.iter().filter(|input| input.dtype().is_float()) {
        results.push(gradients.get(input)?.clone());
    }
    Ok(results)
}

pub fn upstream(output: &Tensor, seed: u64) -> Result<Tensor> {
    Tensor::randn(output.shape(), 900 + seed, output.device())?.cast(output.dtype())
}

pub fn compare_on(
    devices: &[Device],
    dtype: DType,
    what: &str,
    relations: &[Relation],
    inputs: &[Tensor],
    layer: Layer,
) {
    let materialized: Vec<_> = relations.iter().map(Relation::materialized).collect();
    let want = step(layer, &materialized, inputs, DType::F64, &Device::cpu()).unwrap();
    for device in devices {
        let got = step(layer, relations, inputs, dtype, device).unwrap();
        assert_eq!(got.len(), want.len());
        for (index, (got, want)) in got.iter().zip(&want).enumerate() {
            let limit = if dtype == DType::F64 { 1e-11 } else { 1e-5 };
            assert_close(got, want, limit, &format!("{what}: tensor {index} on {device}"));
        }
    }
}

pub fn inputs(shapes: &[&[usize]]) -> Vec<Tensor> {
    (0..)
        .zip(shapes)
        .map(|(seed, shape)| Tensor::randn(shape, seed, &Device::cpu()).unwrap())
        .collect()
}

/// An `f32` tensor with NaN and both infinities in the rows that are not `read`.
pub fn spoil(tensor: &Tensor, read: &[bool]) -> Tensor {
    let mut values = tensor.to_vec::<f32>().unwrap();
    let width = values.len() / read.len().max(1);
    for (index, value) in values.iter_mut().enumerate().filter(|(index, _)| !read[index / width]) {
        *value = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY][(index + index / width) % 3];
    }
    Tensor::from_vec(values, tensor.shape(), tensor.device()).unwrap()
}

/// A few times the distance between numbers of a 16-bit type.
pub fn rounding(dtype: DType) -> f64 {
    if dtype == DType::BF16 { 1.6e-2 } else { 2e-3 }
}

/// Compares runs in both 16-bit types with the reference on the same rounded inputs.
pub fn compare_in_halves(what: &str, relations: &[Relation], inputs: &[Tensor], layer: Layer) {
    let materialized: Vec<_> = relations.iter().map(Relation::materialized).collect();
    for dtype in HALVES {
        let inputs: Vec<_> = inputs.iter().map(|own| own.cast(dtype).unwrap()).collect();
        let want = step(layer, &materialized, &inputs, DType::F64, &Device::cpu()).unwrap();
        let got = step(layer, relations, &inputs, dtype, &device()).unwrap();
        for (index, (got, want)) in got.iter().zip(&want).enumerate() {
            assert_eq!(got.dtype(), dtype);
            assert_close(got, want, rounding(dtype), &format!("{what}: tensor {index} in {dtype}"));
        }
    }
}

/// Checks the derivative of this `order` in f64, along one random direction for each input. A loss of
/// the outputs is the first order's, and a loss of each order's gradients the next one's.
pub fn check_curvature(
    layer: Layer,
    relations: &[Relation],
    tensors: &[Tensor],
    order: usize,
    what: &str,
) -> Result<()> {
    const STEP: f64 = 1e-6;
    let is_float = |tensor: &&Tensor| tensor.dtype().is_float();
    let place = |own: &Tensor| {
        if is_float(&own) { own.cast(DType::F64)?.to(&device()) } else { own.to(&device()) }
    };
    let tensors = tensors.iter().map(place).collect::<Result<Vec<_>>>()?;
    let loss_on = |tape: &Tape, tensors: &[Tensor]| -> Result<(Tensor, Vec<Tensor>)> {
        let watched: Vec<_> = tensors
            .iter()
            .map(|own| if is_float(&own) { tape.watch(own) } else { own.clone() })
            .collect();
        // The later losses are not linear, so that the upstream gradients have derivatives too.
        let loss = |parts: Vec<Tensor>, bend: f64| {
            let part = |(seed, own): (u64, &Tensor)| {
                own.mul(&upstream(own, seed)?.add(&own.tanh()?.mul(bend)?)?)?.sum_all()
            };
            let parts = (0..).zip(&parts).map(part).collect::<Result<Vec<_>>>()?;
            Tensor::stack(&Vec::from_iter(&parts), 0)?.sum_all()
        };
        let mut total = loss(layer(relations, &watched)?, if order == 1 { 0.0 } else { 0.3 })?;
        for _ in 1..order {
            let (one, floats) = (
                Tensor::full(&[], 1.0, DType::F64, &device())?,
                Vec::from_iter(watched.iter().filter(is_float)),
            );
            total = loss(tape.gradient_from(&[(&total, &one)], &floats)?, 0.1)?;
        }
        Ok((total, watched))
    };
    let tape = Tape::new();
    let (total, watched) = loss_on(&tape, &tensors)?;
    let gradients = tape.backward(&total)?;
    for (index, input) in watched.iter().enumerate().filter(|own| is_float(&own.1)) {
        let direction = upstream(input, 50 + index as u64)?;
        let loss = |sign: f64| {
            let mut moved = tensors.clone();
            moved[index] = moved[index].add(&direction.mul(sign * STEP)?)?;
            loss_on(&Tape::new(), &moved)?.0.item()
        };
        let numeric = (loss(1.0)? - loss(-1.0)?) / (2.0 * STEP);
        let exact = gradients.get(input)?.mul(&direction)?.sum_all()?.item()?;
        assert!(
            (numeric - exact).abs() < 1e-5 * exact.abs().max(1.0),
            "{what}: order {order}, input {index}: {numeric} against {exact}"
        );
    }
    Ok(())
}
