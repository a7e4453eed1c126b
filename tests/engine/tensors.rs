//! Dense operations.

use fusegraph::ndarray::{Array2, Ix2, array, s};
use fusegraph::{DType, Device, Ids, Metric, Result, Tape, Tensor};

use crate::common::*;
use crate::reference::{Layer, inputs, step, upstream};

#[test]
fn ndarray_goes_in_and_out_in_any_layout() {
    let whole = array![[1i64, 2, 3], [4, 5, 6]];
    for array in [whole.clone(), whole.clone().reversed_axes(), whole.slice_move(s![1.., ..])] {
        assert_eq!(
            Tensor::from_array(array.clone(), &device()).unwrap().to_array::<i64>().unwrap(),
            array.into_dyn()
        );
    }
    assert_fails(Tensor::from_vec(vec![1u8; 5], &[2, 3], &device()), "5 values");
    assert_fails(randn(&[2], 0).to_vec::<f64>(), "holds f32");
    assert_fails(Tensor::zeros(&[usize::MAX, 0, 2], DType::F32, &device()), "too large");
}

#[test]
fn casts_truncate_and_saturate() {
    let x = tensor(&[-1.5, 0.0, 300.25, f32::NAN], &[4]);
    assert_eq!(x.cast(DType::U8).unwrap().to_vec::<u8>().unwrap(), [0, 0, 255, 0]);
    assert_eq!(x.cast(DType::I16).unwrap().to_vec::<i16>().unwrap(), [-1, 0, 300, 0]);
    assert_eq!(x.cast(DType::Bool).unwrap().to_vec::<bool>().unwrap(), [true, false, true, true]);
    assert_eq!(values(&x.cast(DType::F16).unwrap())[..3], [-1.5, 0.0, 300.25]);
    let large = Tensor::from_vec(vec![i64::MAX - 1], &[1], &device()).unwrap();
    assert_eq!(large.cast(DType::U64).unwrap().to_vec::<u64>().unwrap(), [i64::MAX as u64 - 1]);
}

#[test]
fn products_match_ndarray_in_every_layout_and_split() {
    for [m, k, n] in
        [[1, 1, 1], [5, 1, 3], [1, 7, 1], [900, 70, 80], [40, 6000, 50], [3, 200, 9000]]
    {
        let matrix = |rows, columns, transposed: bool| {
            let tensor = if transposed {
                randn(&[columns, rows], 1).t().unwrap()
            } else {
                randn(&[rows, columns + 1], 2).narrow(1, 1, columns).unwrap()
            };
            let array: Array2<f64> = tensor
                .cast(DType::F64)
                .unwrap()
                .to_array()
                .unwrap()
                .into_dimensionality::<Ix2>()
                .unwrap();
            (tensor, array)
        };
        for layout in 0..4 {
            let (a, b) = (matrix(m, k, layout & 1 == 1), matrix(k, n, layout & 2 == 2));
            assert_close(
                &a.0.matmul(&b.0).unwrap(),
                &Tensor::from_array(a.1.dot(&b.1), &Device::cpu()).unwrap(),
                1e-5,
                "product",
            );
        }
    }
}

#[test]
fn dense_gradients_match_finite_differences() -> Result<()> {
    let (rows, labels) = (Ids::new(&[2, 0, 2, 1])?, Ids::new(&[1, 0, 3, 3])?);
    let keep = Tensor::from_vec(vec![1u8, 0, 1, 1], &[4], &device())?;
    let layer: Layer = &|_, tensors| {
        let [x, y, w] = tensors else { unreachable!() };
        let stacked = Tensor::stack(&[x, &x.maximum(y)?, &x.minimum(0.1)?], 1)?;
        let terms = [
            stacked
                .transpose(0, 1)?
                .matmul(&w.broadcast_to(&[3, 4, 4])?)?
                .tanh()?
                .max(1)?
                .sum_all()?,
            stacked.matmul(&w.t()?)?.min(0)?.masked_max(&keep)?.mean_all()?,
            x.gather(&rows)?.cross_entropy(&labels)?,
            x.masked_softmax(&keep)?.mse(&x.softmax()?.mul(y)?)?,
            x.binary_cross_entropy_with_logits(&x.sub(y)?.sigmoid()?)?,
            Tensor::concat(&[x, w], 0)?.narrow(1, 1, 2)?.split(0, &[2, 5])?[1]
                .elu()?
                .mean(0)?
                .sum_all()?,
        ];
        Ok(vec![Tensor::stack(&terms.each_ref(), 0)?])
    };
    let tensors = inputs(&[&[3, 4], &[4], &[4, 4]])
        .iter()
        .map(|input| input.cast(DType::F64)?.to(&device()))
        .collect::<Result<Vec<_>>>()?;
    let results = step(layer, &[], &tensors, DType::F64, &device())?;
    for (index, gradient) in results[1..].iter().enumerate() {
        let direction = upstream(gradient, 9)?;
        let [up, down] = [1e-6, -1e-6].map(|size| {
            let mut moved = tensors.clone();
            moved[index] = moved[index].add(&direction.mul(size)?)?;
            layer(&[], &moved)?[0].mul(&upstream(&results[0], 0)?)?.sum_all()?.item()
        });
        assert!(
            ((up? - down?) / 2e-6 - gradient.mul(&direction)?.sum_all()?.item()?).abs() < 1e-7,
            "input {index}"
        );
    }
    Ok(())
}

#[test]
fn masked_rows_give_zeros_and_minus_infinity_is_a_score() -> Result<()> {
    let x = tensor(&[9.0, 1.0, 1.0, 5.0, 6.0, 7.0, 3.0, f32::NEG_INFINITY, 3.0], &[3, 3]);
    let keep = Tensor::from_vec(vec![0u8, 1, 1, 0, 0, 0, 0, 1, 0], &[3, 3], &device())?;
    assert_eq!(values(&x.masked_softmax(&keep)?), [0.0, 0.5, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(values(&x.masked_max(&keep)?), [1.0, 0.0, f64::NEG_INFINITY]);
    assert_eq!(x.masked_argmax(&keep)?.to_vec::<i64>()?, [1, -1, 1]);
    let long: Vec<f32> = (0..300).map(|i| (i % 50) as f32).collect();
    assert_eq!(tensor(&long, &[300]).argmax(0)?.to_vec::<i64>()?, [49]);
    Ok(())
}

#[test]
fn top_k_equals_brute_force() -> Result<()> {
    let (queries, keys) =
        (randn(&[70, 5], 0).cast(DType::F64)?, randn(&[150, 5], 1).cast(DType::F64)?);
    let difference = queries.reshape(&[70, 1, 5])?.sub(&keys)?;
    for (metric, sign, all) in [
        (Metric::Dot, -1.0, queries.matmul(&keys.t()?)?),
        (Metric::Distance, 1.0, difference.mul(&difference)?.sum(2)?),
    ] {
        for k in [1, 70, 150] {
            let (scores, ids) = queries.top_k(&keys, k, metric)?;
            for ((row, ids), scores) in
                values(&all).chunks(150).zip(values(&ids).chunks(k)).zip(values(&scores).chunks(k))
            {
                let mut order: Vec<usize> = (0..150).collect();
                order.sort_by(|&a, &b| (sign * row[a]).total_cmp(&(sign * row[b])));
                assert!((0..k).all(|rank| ids[rank] == order[rank] as f64
                    && (scores[rank] - row[order[rank]]).abs() < 1e-12));
            }
        }
    }
    assert_fails(queries.top_k(&keys, 151, Metric::Dot), "150 keys");
    Ok(())
}

#[test]
fn misuse_of_a_tape_is_an_error() {
    let (x, first, second) = (randn(&[1], 0), Tape::new(), Tape::new());
    let (a, b) = (first.watch(&x), second.watch(&x));
    assert_fails(a.add(&b), "two different tapes");
    assert_fails(first.backward(&b), "not computed from");
    assert_fails(second.backward(&b).unwrap().get(&x), "watch");
}

#[test]
fn products_with_a_long_axis_keep_their_accuracy_and_their_infinities() -> Result<()> {
    let sizes = [[8200, 36, 40], [20_001, 300, 132], [9000, 1024, 64]];
    for [rows, depth, width] in sizes.into_iter().take(if small_sizes() { 1 } else { 3 }) {
        let tensors = inputs(&[&[rows, depth], &[width, depth]]);
        let layer: Layer = &|_, x| Ok(vec![x[0].matmul(&x[1].t()?)?]);
        let run = |dtype, device: &Device| step(layer, &[], &tensors, dtype, device);
        for (got, want) in run(DType::F32, &device())?.iter().zip(&run(DType::F64, &Device::cpu())?)
        {
            assert_close(got, want, 1e-5, &format!("{rows} by {depth} by {width}"));
        }
    }
    let mut cells = vec![1.0; 8192 * 32];
    cells[33] = f32::INFINITY;
    let (rows, ones) = (tensor(&cells, &[8192, 32]), tensor(&[1.0; 32 * 32], &[32, 32]));
    let second_is_infinite = |other: f64| [[other; 32], [f64::INFINITY; 32], [other; 32]].concat();
    assert_eq!(values(&rows.matmul(&ones)?)[..96], second_is_infinite(32.0));
    let ones = Tensor::full(&[8192, 32], 1.0, DType::F32, &device())?;
    assert_eq!(values(&rows.t()?.matmul(&ones)?)[..96], second_is_infinite(8192.0));
    Ok(())
}

#[test]
fn large_element_wise_operations_equal_small_ones() -> Result<()> {
    let (rows, factors) = (randn(&[1 << 13, 4, 64], 0), randn(&[1 << 13, 4, 1], 1));
    for dtype in [DType::F32, DType::BF16] {
        let compute = |count: usize| {
            let (rows, factors) = (rows.narrow(0, 0, count)?, factors.narrow(0, 0, count)?);
            rows.cast(dtype)?.mul(&factors)?.add(0.5)?.narrow(0, 0, 100)
        };
        assert_eq!(values(&compute(1 << 13)?), values(&compute(100)?));
    }
    Ok(())
}

#[test]
fn skipping_zeros_changes_no_result() -> Result<()> {
    let mut rng = fusegraph::Rng::new(0);
    let mut cell = |_| if rng.below(10) == 0 { rng.uniform() as f32 - 0.5 } else { 0.0 };
    let sizes = [[1, 40, 3], [50, 50, 85], [3000, 70, 64]];
    for [rows, width, outputs] in sizes.into_iter().take(if small_sizes() { 2 } else { 3 }) {
        let dense = tensor(&Vec::from_iter((0..rows * width).map(&mut cell)), &[rows, width]);
        let results = |x: &Tensor| -> Result<Vec<Tensor>> {
            let mut params = fusegraph::nn::Params::new(&device(), 0)?;
            let pass = params.train()?;
            let (weight, dropped) =
                (pass.watch(&randn(&[outputs, width], 1)), pass.dropout(x, 0.6)?);
            let out = dropped.matmul(&weight.t()?)?;
            let part = x.narrow(0, rows / 2, rows - rows / 2)?.matmul(&weight.t()?)?;
            let gradient = pass.backward(&out.tanh()?.sum_all()?)?.get(&weight)?.clone();
            Ok(vec![dropped, x.t()?.matmul(&out)?, out, part, gradient])
        };
        let (got, want) = (results(&dense.skipping_zeros()?)?, results(&dense)?);
        assert_eq!(values(&got[0]), values(&want[0]));
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-5, "skipped"));
    }
    let one = tensor(&[0.0, 0.0, 0.0, 0.0, 0.0, 2.0], &[2, 3]).skipping_zeros()?;
    let product = values(&one.matmul(&tensor(&[f32::INFINITY, 1.0, 3.0], &[3, 1]))?);
    assert!(on_cuda() || product == [0.0, 6.0], "{product:?}");
    Ok(())
}
