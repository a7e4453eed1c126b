//! Second and third derivatives, against finite differences of the order before.

use fusegraph::nn::*;
use fusegraph::{
    DType, End, Ids, Reduce, Relation, Result, Tape, Tensor, attend_each, e, lookup, shared, u, v,
};

use crate::common::*;
use crate::kernels::blocks;
use crate::networks::{linear, skewed};
use crate::reference::{Layer, check_curvature, inputs, step};

#[test]
fn every_dense_operation_has_second_and_third_derivatives() -> Result<()> {
    type Function = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let all: [Function; 34] = [
        |x, y| x.mul(y)?.div(&y.square()?.add(1.0)?),
        |x, y| x.exp()?.sub(&y.abs()?.add(0.5)?.log()?),
        |x, y| x.square()?.add(1.0)?.sqrt()?.mul(&y.neg()?),
        |x, y| x.relu()?.mul(&y.leaky_relu(0.1)?),
        |x, y| x.elu()?.mul(&y.sigmoid()?),
        |x, y| x.tanh()?.mul(&y.softplus()?),
        |x, y| x.silu()?.mul(&y.gelu()?),
        |x, y| x.sin()?.mul(&y.cos()?.add(2.0)?.log1p()?),
        |x, y| x.square()?.add(0.5)?.pow(y)?.add(&y.pow(3.0)?),
        |x, y| x.maximum(y)?.mul(&x.minimum(0.1)?),
        |x, y| x.gt(0.0)?.select(&x.mul(y)?, &y.square()?),
        |x, y| x.matmul(&y.t()?),
        |x, y| x.reshape(&[2, 2, 3])?.matmul(&y.reshape(&[2, 3, 2])?),
        |x, y| x.mul(y)?.sum(0)?.mul(&y.mean(1)?.narrow(0, 1, 3)?),
        |x, y| x.mul(y)?.max(1)?.mul(&y.min(1)?),
        |x, y| x.mul(y)?.masked_max(&y.gt(0.0)?.detach().cast(DType::Bool)?),
        |x, y| x.softmax()?.mul(y),
        |x, y| x.masked_softmax(&y.gt(0.0)?.detach().cast(DType::Bool)?),
        |x, y| x.log_softmax()?.mul(y),
        |x, y| x.layer_norm(0.1)?.mul(&y.norm()?),
        |x, y| x.outer(y)?.sum_over(1),
        |x, y| x.matmul_each(&y.t()?),
        |x, y| x.matmul_by_type(&y.reshape(&[2, 3, 2])?, &Ids::new(&[1, 0, 1, 1])?),
        |x, y| x.gather(&Ids::new(&[3, 3, 0, 1])?)?.mul(y),
        |x, y| Tensor::concat(&[x, y], 1)?.split(1, &[2, 4])?[1].square(),
        |x, y| Tensor::stack(&[x, y], 0)?.transpose(0, 2)?.flatten()?.square(),
        |x, y| x.narrow(1, 1, 1)?.broadcast_to(&[4, 3])?.mul(y),
        |x, y| x.mul(y)?.cross_entropy(&Ids::new(&[0, 2, 1, 2])?),
        |x, y| x.binary_cross_entropy_with_logits(&y.sigmoid()?),
        |x, y| x.mse(y),
        |x, y| x.square()?.l1(y),
        |x, y| x.huber(y, 0.7),
        |x, y| x.clamp(-0.5, 0.5)?.mul(y),
        |x, y| x.to(&fusegraph::Device::cpu())?.square()?.to(y.device())?.mul(y),
    ];
    let tensors = inputs(&[&[4, 3], &[4, 3]]);
    for (index, function) in all.into_iter().enumerate() {
        let layer: Layer = &|_, x| Ok(vec![function(&x[0], &x[1])?]);
        (2..=3).try_for_each(|order| {
            check_curvature(layer, &[], &tensors, order, &format!("function {index}"))
        })?;
    }
    Ok(())
}

#[test]
fn every_message_operation_has_second_and_third_derivatives() {
    let types = Ids::new(&Vec::from_iter((0..40).map(|edge| edge % 3))).unwrap();
    let tensors = inputs(&[&[9, 6], &[40, 1], &[6, 6], &[3, 6], &[6]]);
    in_parallel(if small_sizes() { 4 } else { 10 }, |index| {
        let layer: Layer = &|relations, x| {
            let (own, plain) = (&relations[0], (u(&x[0]) * v(&x[0]) + e(&x[1])).tanh());
            let network =
                (linear(plain.clone(), &x[2])? + lookup(&x[3], &types) + shared(&x[4])).silu();
            let score = u(&x[0]).dot(shared(&x[4])) * v(&x[0]).mean();
            Ok(vec![match index {
                0 => own.update_all(network, Reduce::Sum)?,
                1 => own.attend(score, plain.dropout(0.3, 1))?,
                2 => own.edge_softmax(plain, End::Src)?,
                3 => own.update_all(plain, Reduce::Max)?,
                4 => own.update_all(plain, Reduce::Mean)?,
                5 => own.update_all(network, Reduce::Min)?,
                6 => own.apply_edges(plain)?,
                7 => own.attend(network.clone().sum(), network)?,
                8 => own.materialized().attend(score, network)?,
                _ => Relation::complete(9, 9)?.attend(score, u(&x[0]))?,
            }])
        };
        for order in 2..=if small_sizes() { 2 } else { 3 } {
            check_curvature(
                layer,
                &[skewed(9, 40)],
                &tensors,
                order,
                &format!("operation {index}"),
            )
            .unwrap();
        }
    });
}

#[test]
fn attention_on_tiles_has_the_second_derivatives_of_the_reference() -> Result<()> {
    let relations = [blocks(&[20, 25], 0.8, false, 0), blocks(&[20, 25], 0.9, false, 1)];
    let curvature = |relations: &[Relation], dtype| -> Result<Tensor> {
        let tape = Tape::new();
        let x = tape.watch(&randn(&[relations[0].num_src(), 16], 0).cast(dtype)?);
        let out = attend_each(relations, u(&x).dot(v(&x)) * 0.1, u(&x))?;
        let slope = tape.gradient(&out[0].mul(&out[1])?, &x)?;
        tape.backward(&slope.square()?.sum_all()?)?.get(&x).cloned()
    };
    let want = curvature(&relations.each_ref().map(Relation::materialized), DType::F64)?;
    assert_close(&curvature(&relations, DType::F32)?, &want, 1e-5, "tiles");
    Ok(())
}

#[test]
fn coincident_points_and_masked_edges_have_finite_second_derivatives() -> Result<()> {
    let relations = [Relation::new(3, 3, &[0, 1, 2], &[1, 2, 2])?];
    let tensors = [tensor(&[0.0, 0.0, 1.0, 0.0, 1.0, 2.0], &[3, 2])];
    let keep = Tensor::from_vec(vec![true, true, false], &[3], &device())?;
    let lengths: [Layer; 2] = [
        &|own, x| Ok(vec![own[0].update_all((u(&x[0]) - v(&x[0])).norm(), Reduce::Sum)?]),
        &|own, x| {
            Ok(vec![own[0].update_all(
                (u(&x[0]) - v(&x[0])).square().sum().sqrt().mask(e(&keep)),
                Reduce::Sum,
            )?])
        },
    ];
    for layer in lengths {
        let tape = Tape::new();
        let x = tape.watch(&tensors[0]);
        let slope = tape.gradient(&layer(&relations, std::slice::from_ref(&x))?[0], &x)?;
        assert_eq!(values(&slope), [-1.0, 0.0, 1.0, -1.0, 0.0, 1.0]);
        let moved = slope.mul(&tensor(&[0.0, 1.0, 0.0, 0.0, 0.0, 0.0], &[3, 2]))?.sum_all()?;
        assert_eq!(values(tape.backward(&moved)?.get(&x)?), [0.0, 1.0, 0.0, -1.0, 0.0, 0.0]);
    }
    // The gradient is linear in the upstream one, also where that is zero.
    let (tape, want) =
        (Tape::new(), step(lengths[1], &relations, &tensors, DType::F32, &device())?);
    let (x, upstream) = (tape.watch(&tensors[0]), tape.watch(&want[0].detach().mul(0.0)?));
    let out = lengths[1](&relations, std::slice::from_ref(&x))?;
    let slope = tape.gradient_from(&[(&out[0], &upstream)], &[&x])?.remove(0);
    let along = tape.backward(&slope.mul(&tensors[0])?.sum_all()?)?;
    assert_eq!(values(along.get(&upstream)?), values(&want[0]));
    Ok(())
}

#[test]
fn a_gradient_may_be_taken_of_any_tensor_on_the_tape() -> Result<()> {
    let tape = Tape::new();
    let (x, unused) = (tape.watch(&tensor(&[3.0], &[1])), tape.watch(&tensor(&[1.0], &[1])));
    let doubled = x.mul(2.0)?;
    let out = doubled.mul(&x)?;
    let found = tape.gradient_from(&[(&out, &tensor(&[1.0], &[1]))], &[&doubled, &x, &unused])?;
    assert_eq!(found.iter().flat_map(values).collect::<Vec<_>>(), [3.0, 12.0, 0.0]);
    assert_fails(tape.gradient(&out, &x.detach()), "not on this tape");
    let constant = tape.gradient(&doubled, &x)?;
    assert_eq!(tape.backward(&constant)?.get(&x)?.item()?, 0.0);
    assert_fails(Params::new(&device(), 0)?.eval().gradient(&out, &x), "records nothing");
    Ok(())
}

#[test]
fn large_losses_on_forces_store_no_row_for_each_edge() -> Result<()> {
    let peak = |edges: usize| -> Result<usize> {
        let (own, tape, relation) =
            (fresh_device(), Tape::new(), random_relation(200, 200, edges, 0));
        let [x, h, w] = [[200, 3], [200, 64], [64, 64]]
            .map(|shape| tape.watch(&Tensor::randn(&shape, 0, &own).unwrap()));
        let filter = linear(((u(&x) - v(&x)).norm() * u(&h)).sin(), &w)?.silu();
        let energy = relation
            .update_all(filter, Reduce::Sum)?
            .add(&relation.attend((u(&x) - v(&x)).norm(), u(&h))?)?;
        let forces = tape.gradient(&energy.tanh()?, &x)?;
        tape.backward(&forces.square()?.mean_all()?)?;
        Ok(own.memory_stats().peak)
    };
    // Both fill whole strips.
    let edges = if on_cuda() { 1_200_000 } else { 100_000 };
    let added = peak(edges + edges / 2)?.saturating_sub(peak(edges)?) / (edges / 2);
    assert!(added <= 64, "{added} bytes for each added edge");
    Ok(())
}
