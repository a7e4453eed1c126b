//! The 16-bit types and TF32.

use fusegraph::nn::*;
use fusegraph::optim::Optimizer;
use fusegraph::{
    DType, Device, End, Ids, Reduce, Relation, Result, Tape, Tensor, concat, e, shared, u, v,
};

use crate::common::*;
use crate::kernels::blocks;
use crate::networks::{linear, skewed};
use crate::reference::{HALVES, Layer, compare_in_halves, inputs, step};

/// `count` edges into one node.
fn star(count: usize) -> Relation {
    Relation::new(count, 1, &Vec::from_iter(0..count), &vec![0; count]).unwrap()
}

#[test]
fn five_thousand_ones_are_summed_before_they_are_rounded() -> Result<()> {
    for (dtype, want) in [(DType::F16, 5000.0), (DType::BF16, 4992.0)] {
        let (ones, relation) = (Tensor::full(&[5000, 8], 1.0, dtype, &device())?, star(5000));
        let (tape, identity) = (Tape::new(), Tensor::full(&[8, 8], 0.125, dtype, &device())?);
        let (row, bias) =
            (tape.watch(&ones.narrow(0, 0, 1)?), tape.watch(&ones.narrow(0, 0, 1)?.reshape(&[8])?));
        let spread = relation.apply_edges(v(&row) * shared(&bias))?;
        let gradients = tape.backward_from(&[(&spread, &ones)])?;
        let sums = [
            relation.update_all(u(&ones), Reduce::Sum)?,
            relation.materialized().update_all(e(&ones), Reduce::Sum)?,
            relation.update_all((u(&ones) * e(&ones)).matmul(&identity).abs(), Reduce::Sum)?,
            ones.sum(0)?,
            ones.narrow(1, 0, 1)?.t()?.matmul(&ones)?,
            gradients.get(&row)?.clone(),
            gradients.get(&bias)?.clone(),
        ];
        for (index, sum) in sums.iter().enumerate() {
            assert_eq!((sum.dtype(), values(sum)), (dtype, vec![want; 8]), "sum {index}");
        }
    }
    Ok(())
}

#[test]
fn large_scores_and_sums_do_not_overflow_in_f16() -> Result<()> {
    let large = Tensor::full(&[40, 32], 300.0, DType::F16, &device())?;
    let dense = blocks(&[40], 1.0, false, 0);
    for relation in [dense, random_relation(40, 40, 900, 0)] {
        let dot = u(&large).dot(v(&large));
        let hoisted = u(&large).dot(u(&large)) + v(&large).sum();
        for score in [dot, hoisted] {
            assert_close(&relation.attend(score.clone(), u(&large))?, &large, 1e-3, "attend");
            let weights = relation.edge_softmax(score, End::Dst)?;
            assert!((weights.cast(DType::F32)?.sum_all()?.item()? - 40.0).abs() < 0.05);
        }
    }
    assert_eq!(large.mean_all()?.item()?, 300.0);
    assert_eq!(values(&large.norm()?)[0], 1697.0);
    assert_eq!(large.mse(&large.mul(0.0)?)?.item()?, 90_000.0);
    Ok(())
}

#[test]
fn positions_in_f32_keep_their_digits_beside_16_bit_features() -> Result<()> {
    let (pair, tape) = (Relation::new(2, 2, &[0, 1], &[1, 0])?, Tape::new());
    let positions = tape.watch(&tensor(&[1000.0, 1000.25], &[2, 1]));
    let features = tape.watch(&Tensor::full(&[2, 8], 2.0, DType::BF16, &device())?);
    let out = pair.update_all((u(&positions) - v(&positions)).abs() * u(&features), Reduce::Sum)?;
    assert_eq!((out.dtype(), values(&out)), (DType::BF16, vec![0.5; 16]));
    let gradients = tape.backward(&out.sum_all()?)?;
    let slopes = gradients.get(&positions)?;
    assert_eq!((slopes.dtype(), values(slopes)), (DType::F32, vec![-32.0, 32.0]));
    assert_eq!(gradients.get(&features)?.dtype(), DType::BF16);

    assert_eq!(features.add(&positions)?.dtype(), DType::BF16);
    assert_eq!(features.add(&features.cast(DType::F32)?)?.dtype(), DType::F32);
    let other = features.cast(DType::F16)?;
    assert_fails(pair.update_all(u(&features) + v(&other), Reduce::Sum), "bf16 and another f16");
    assert_fails(features.add(&positions.cast(DType::F64)?), "bf16 and another f64");
    Ok(())
}

#[test]
fn sweeps_and_tiles_match_the_reference() {
    let all = [[1, 7], [4, 64], [2, 20], [1, 300]];
    in_parallel(if small_sizes() { 3 } else { all.len() }, |index| {
        let [heads, width] = all[index];
        for relation in [skewed(60, 3000), blocks(&[20, 33], 0.8, true, 1)] {
            let rows = [relation.num_src(), heads, width];
            let tensors = inputs(&[&rows, &rows, &[heads, width]]);
            compare_in_halves(&format!("{rows:?}"), &[relation], &tensors, &|relations, x| {
                let score = u(&x[0]).dot(v(&x[1])) / width as f64;
                let gat = (u(&x[0]).dot(shared(&x[2])) / width as f64 + v(&x[1]).mean()).tanh();
                Ok(vec![relations[0].attend(score, u(&x[0]))?, relations[0].attend(gat, u(&x[1]))?])
            });
        }
    });
}

#[test]
fn edge_networks_match_the_reference() {
    let all = [[5, 33], [64, 32], [100, 300], [128, 128], [256, 200]];
    in_parallel(if small_sizes() { 3 } else { all.len() }, |index| {
        let [a, b] = all[index];
        let tensors = inputs(&[&[40, a], &[150, a], &[3 * a, b], &[b, a], &[b]]);
        compare_in_halves(
            &format!("{a} and {b}"),
            &[skewed(40, 150)],
            &tensors,
            &|relations, x| {
                let hidden =
                    (linear(concat([e(&x[1]), u(&x[0]), v(&x[0])]), &x[2])? + shared(&x[4])).silu();
                let state = e(&x[1]) + linear(hidden, &x[3])?.tanh();
                relations[0].update_many([(state.clone(), Some(Reduce::Sum)), (state, None)])
            },
        );
    });
}

#[test]
fn dense_operations_match_the_reference() {
    let (tensors, ids) = (inputs(&[&[70, 24], &[24, 9], &[24]]), Ids::new(&[3, 3, 69, 0]).unwrap());
    compare_in_halves("dense", &[], &tensors, &|_, x| {
        Ok(vec![
            x[0].add(&x[2])?.gelu()?.matmul(&x[1])?,
            x[0].t()?.mul(0.5)?.softmax()?,
            x[0].layer_norm(0.1)?.log_softmax()?,
            x[0].gather(&ids)?.max(1)?,
            Tensor::concat(&[&x[0].mean(0)?, &x[2]], 0)?.narrow(0, 5, 30)?,
            x[0].matmul_each(&x[1])?.norm()?,
        ])
    });
}

#[test]
fn tf32_is_rough_only_when_allowed() -> Result<()> {
    let (tensors, relations) = (inputs(&[&[64, 64], &[64, 64]]), [blocks(&[64], 0.9, false, 0)]);
    let layer: Layer = &|relations, x| {
        Ok(vec![
            x[0].matmul(&x[1])?,
            relations[0].attend(u(&x[0]).dot(v(&x[1])) / 8.0, u(&x[0]))?,
            relations[0].update_all(linear(u(&x[0]) * v(&x[0]), &x[1])?.tanh(), Reduce::Sum)?,
        ])
    };
    let (want, own) =
        (step(layer, &relations, &tensors, DType::F64, &Device::cpu())?, fresh_device());
    for allowed in [true, false] {
        own.set_tf32(allowed)?;
        let range = if allowed && on_cuda() { 2e-5..2e-3 } else { 0.0..1e-5 };
        for (got, want) in step(layer, &relations, &tensors, DType::F32, &own)?.iter().zip(&want) {
            assert!(range.contains(&error(got, want)), "{} with {allowed}", error(got, want));
        }
    }
    Ok(())
}

/// The last loss and the weights after some steps of a small GAT.
fn trained(dtype: DType) -> Result<(f64, Vec<f64>)> {
    let (relation, x) = (random_relation(30, 30, 60, 0), randn(&[30, 8], 0));
    let labels = Ids::new(&Vec::from_iter((0..30).map(|node| node % 3)))?;
    let (mut params, mut adam) = (Params::with_dtype(&device(), 0, dtype)?, Optimizer::adam(0.05));
    let first = GatConv::builder(8, 8).heads(2).residual(true).build(params.scope("first"))?;
    let (norm, last) = (
        BatchNorm::new(16, params.scope("norm"))?,
        GraphConv::builder(16, 3).build(params.scope("last"))?,
    );
    let mut loss = f64::NAN;
    for _ in 0..30 {
        let pass = params.train()?;
        let hidden =
            norm.forward(&pass, &first.forward(&pass, &relation, &x)?.flatten()?)?.elu()?;
        let logits = last.forward(&pass, &relation, &hidden)?;
        assert_eq!([hidden.dtype(), logits.dtype()], [dtype; 2]);
        let own = logits.cross_entropy(&labels)?;
        adam.step(&mut params, pass.backward(&own)?)?;
        loss = own.item()?;
    }
    let weight = &params.state()?["last.weight"];
    assert_eq!(weight.dtype(), DType::F32);
    Ok((loss, values(weight)))
}

#[test]
fn mixed_precision_trains_as_f32_does_and_repeats_itself() -> Result<()> {
    let (want, _) = trained(DType::F32)?;
    for dtype in HALVES {
        let got = trained(dtype)?;
        assert!((got.0 - want).abs() < 0.05 && want < 0.6, "{dtype}: {} against {want}", got.0);
        assert_eq!(got, trained(dtype)?);
    }
    Ok(())
}

#[test]
fn the_loss_scale_keeps_small_gradients_and_skips_overflows() -> Result<()> {
    let (mut params, mut sgd) =
        (Params::with_dtype(&device(), 0, DType::F16)?, Optimizer::sgd(1.0, 0.0));
    let weight = params.scope("").param("weight", &[1], Init::Constant(0.0))?;
    let mut step = |params: &mut Params, slope: f64| -> Result<(f64, f64)> {
        let pass = params.train()?;
        let loss = pass.get(weight)?.cast(DType::F32)?.mul(slope)?;
        sgd.step(params, pass.backward(&loss)?)?;
        Ok((params.state()?["weight"].item()?, values(&sgd.state(params)?["loss_scale"])[0]))
    };
    // This slope is zero in f16.
    let tiny = 2f64.powi(-30);
    assert_eq!(step(&mut params, tiny)?, (-tiny, 65536.0));
    assert_eq!(step(&mut params, 1.0)?, (-tiny, 32768.0));
    assert_eq!(step(&mut params, 1.0)?, (-1.0, 32768.0));

    let mut resumed = Params::with_dtype(&device(), 0, DType::F16)?;
    resumed.scope("").param("weight", &[1], Init::Constant(0.0))?;
    let mut again = Optimizer::sgd(1.0, 0.0);
    again.load(&resumed, &sgd.state(&params)?)?;
    assert_eq!(values(&again.state(&resumed)?["loss_scale"]), [32768.0, 1.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU below compute capability 8.0, or the simulator with CUDA_SIM_CAPABILITY=7"]
fn old_gpus_refuse_bf16_and_tf32_but_compute_in_f16() -> Result<()> {
    assert_fails(Params::with_dtype(&device(), 0, DType::BF16), "too old for bf16");
    assert_fails(device().set_tf32(true), "too old for TF32");
    let [brain, half] = [DType::BF16, DType::F16]
        .map(|dtype| Tensor::full(&[2, 2], 3.0, dtype, &device()).unwrap());
    assert_fails(brain.matmul(&brain), "needs compute capability 8.0");
    assert_eq!(values(&half.matmul(&half)?), [18.0; 4]);
    Ok(())
}
