//! What training must leave alone, and what it must refuse to differentiate.

use fusegraph::nn::*;
use fusegraph::optim::Optimizer;
use fusegraph::{DType, Ids, Reduce, Relation, Result, Tape, Tensor, u, v};

use crate::common::*;

#[test]
fn frozen_parameters_keep_every_bit_under_every_optimizer() -> Result<()> {
    for optimizer in [Optimizer::sgd(0.1, 0.9), Optimizer::adam(0.1), Optimizer::adamw(0.1)] {
        let (mut optimizer, mut params) = (optimizer.weight_decay(0.5), Params::new(&device(), 0)?);
        let body = Linear::builder(3, 3).build(params.scope("body.linear"))?;
        let norm = BatchNorm::new(3, params.scope("body.norm"))?;
        // Its name starts like the frozen scope's, but it is not within it.
        let head = Linear::builder(3, 1).build(params.scope("body2"))?;
        // Runs one step, with `late` frozen after the backward pass, and gives the changed names.
        let mut step = |params: &mut Params, late: Option<&str>| -> Result<Vec<String>> {
            let (before, pass) = (params.state()?, params.train()?);
            let hidden = norm.forward(&pass, &body.forward(&pass, &randn(&[5, 3], 0))?)?;
            let loss = head.forward(&pass, &hidden)?.mse(&randn(&[5, 1], 1))?;
            let gradients = pass.backward(&loss)?;
            late.into_iter().try_for_each(|name| params.freeze(name))?;
            optimizer.step(params, gradients)?;
            let changed = |(name, now)| (values(&now) != values(&before[&name])).then_some(name);
            Ok(params.state()?.into_iter().filter_map(changed).collect())
        };
        // The first step leaves momentum behind.
        assert_eq!(step(&mut params, None)?.len(), 9);
        params.freeze("body")?;
        assert_eq!(step(&mut params, None)?, ["body2.bias", "body2.weight"]);
        params.unfreeze("body.linear.weight")?;
        assert_eq!(step(&mut params, Some("body2"))?, ["body.linear.weight"]);
        assert_fails(params.freeze("bod"), "no parameter or scope named `bod`");
    }
    Ok(())
}

#[test]
fn a_gradient_flows_through_a_frozen_parameter() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    let first = params.scope("").param("first", &[1], Init::Constant(2.0))?;
    let second = params.scope("").param("second", &[1], Init::Constant(3.0))?;
    params.freeze("second")?;
    let pass = params.train()?;
    let loss = pass.get(first)?.mul(pass.get(second)?)?;
    let gradients = pass.backward(&loss)?;
    assert_eq!(gradients.named(&params, "first")?.item()?, 3.0);
    assert_fails(gradients.named(&params, "second"), "no trainable parameter named `second`");
    Ok(())
}

#[test]
fn a_loss_on_forces_is_refused_whatever_it_went_through() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    let stiffness = params.scope("").param("stiffness", &[1], Init::Constant(2.0))?;
    let positions = tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2]);
    let energy = |pass: &Pass, at: &Tensor| at.mul(at)?.mul(pass.get(stiffness)?)?.sum_all();
    let pass = params.eval_with_gradients();
    let watched = pass.watch(&positions);
    let total = energy(&pass, &watched)?;
    let forces = pass.backward(&total)?.get(&watched)?.neg()?;
    assert_eq!(values(&forces), [-4.0, -8.0, -12.0, -16.0]);

    let pair = Relation::new(2, 2, &[0, 1], &[1, 0])?;
    let terms = [
        forces.mse(&positions)?,
        positions.mse(&forces)?,
        forces.t()?.reshape(&[4])?.narrow(0, 1, 2)?,
        forces.split(1, &[1, 1])?.remove(1),
        Tensor::concat(&[&positions, &forces], 0)?.gather(&Ids::new(&[3])?)?,
        positions.matmul(&forces)?.softmax()?.max(1)?,
        forces.cast(DType::F64)?.cast(DType::F32)?.cross_entropy(&Ids::new(&[0, 1])?)?,
        pair.update_all(u(&forces) - v(&positions), Reduce::Sum)?,
        pair.update_all((u(&forces) * v(&positions)).tanh().matmul(&positions), Reduce::Max)?,
        pair.materialized().update_all(u(&forces), Reduce::Mean)?,
        pair.attend(u(&forces).dot(v(&positions)), u(&positions))?,
    ];
    for term in terms {
        let pass = params.train()?;
        let loss = energy(&pass, &positions)?.add(&term.sum_all()?)?;
        let loss = pass.watch(&loss);
        assert_fails(pass.backward(&loss), "computed from a gradient");
    }
    assert_fails(params.train()?.backward(&forces.sum_all()?), "computed from a gradient");

    let pass = params.train()?;
    let loss = energy(&pass, &forces.detach())?;
    assert_eq!(pass.backward(&loss)?.named(&params, "stiffness")?.item()?, 480.0);
    Ok(())
}

#[test]
fn a_penalty_on_clipped_parameter_gradients_is_refused() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    let weight = params.scope("").param("weight", &[1], Init::Constant(3.0))?;
    let pass = params.train()?;
    let loss = pass.get(weight)?.mul(4.0)?;
    let clipped = pass.backward(&loss)?.clip_norm(2.0)?.named(&params, "weight")?.clone();
    assert_eq!(clipped.item()?, 2.0);
    let pass = params.train()?;
    let loss = pass.get(weight)?.add(&clipped)?;
    assert_fails(pass.backward(&loss), "`detach`");
    Ok(())
}

#[test]
fn a_gradient_may_update_a_weight_and_seed_another_tape() -> Result<()> {
    let mut weight = tensor(&[8.0], &[1]);
    for _ in 0..3 {
        let tape = Tape::new();
        let watched = tape.watch(&weight);
        let gradients = tape.backward(&watched.mul(&watched)?)?;
        weight = watched.sub(&gradients.get(&watched)?.mul(0.25)?)?;
    }
    assert_eq!(weight.item()?, 1.0);

    // The chain rule for (3 x)^2, with a tape for each factor.
    let (inner, outer) = (Tape::new(), Tape::new());
    let x = inner.watch(&weight);
    let tripled = x.mul(3.0)?;
    let y = outer.watch(&tripled);
    let upstream = outer.backward(&y.mul(&y)?)?;
    assert_eq!(inner.backward_from(&[(&tripled, upstream.get(&y)?)])?.get(&x)?.item()?, 18.0);
    Ok(())
}
