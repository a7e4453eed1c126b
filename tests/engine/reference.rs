//! Compares a fused computation with the materialized one in f64 on the CPU.

use fusegraph::{DType, Device, Relation, Result, Tape, Tensor};

use crate::common::assert_close;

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
