//! The mathematics that tensors share with expressions, and the losses for regression.

use fusegraph::{DType, Device, Expr, Ids, Relation, Result, Tape, Tensor, e};

use crate::common::*;
use crate::reference::{Layer, inputs, step};

type OnTensors = fn(&Tensor, &Tensor) -> Result<Tensor>;
type OnExpressions = fn(Expr, Expr) -> Expr;

/// Expressions are checked against finite differences and against DGL, so they are the reference.
#[test]
fn tensors_compute_what_expressions_do() -> Result<()> {
    let pairs: [(&str, OnTensors, OnExpressions); 14] = [
        ("silu", |a, b| a.silu() + b.gelu()?, |a, b| a.silu() + b.gelu()),
        ("sin", |a, b| a.sin() * b.cos()?, |a, b| a.sin() * b.cos()),
        ("log1p", |a, b| a.square()?.log1p() - b, |a, b| a.square().log1p() - b),
        ("pow", |a, b| a.abs()?.pow(b), |a, b| a.abs().pow(b)),
        ("powers", |a, b| a.pow(3.0) / b.exp()?.pow(0.5)?, |a, b| a.pow(3.0) / b.exp().pow(0.5)),
        ("clamp", |a, b| a.clamp(-0.5, 0.2) + (-b)?, |a, b| a.clamp(-0.5, 0.2) - b),
        ("select", |a, b| a.lt(b)?.select(a, b), |a, b| a.clone().lt(b.clone()).select(a, b)),
        (
            "order",
            |a, b| (a.le(0.1) + b.gt(a)?) * b,
            |a, b| (a.clone().le(0.1) + b.clone().gt(a)) * b,
        ),
        ("equal", |a, b| (a.relu()?.eq(0.0) + b.ne(b)?) * a, |a, _| a.clone().relu().eq(0.0) * a),
        ("norm", |a, b| a.norm() * b, |a, b| a.norm() * b),
        ("layer_norm", |a, b| a.layer_norm(0.1) * b, |a, b| a.layer_norm(0.1) * b),
        (
            "log_softmax",
            |a, b| a.log_softmax() + b.softmax()?,
            |a, b| a.log_softmax() + b.softmax(),
        ),
        ("outer", |a, b| a.outer(b)?.sum_over(1), |a, b| a.outer(b).sum_over(0)),
        (
            "matmul_each",
            |a, b| a.matmul_each(&b.outer(a)?),
            |a, b| a.clone().matmul_each(b.outer(a)),
        ),
    ];
    let (relation, tensors) =
        ([random_relation(3, 3, 6, 0).materialized()], inputs(&[&[6, 5][..]; 2]));
    for (name, on_tensors, on_expressions) in pairs {
        let dense: Layer = &|_, x| Ok(vec![on_tensors(&x[0], &x[1])?]);
        let edges: Layer =
            &|on, x| Ok(vec![on[0].apply_edges(on_expressions(e(&x[0]), e(&x[1])))?]);
        let want = step(edges, &relation, &tensors, DType::F64, &Device::cpu())?;
        for (got, want) in step(dense, &[], &tensors, DType::F32, &device())?.iter().zip(&want) {
            assert_close(got, want, 1e-5, name);
        }
    }
    Ok(())
}

#[test]
fn each_row_is_multiplied_by_the_matrix_of_its_type() -> Result<()> {
    let (types, rows) = (Ids::new(&[2, 0, 2])?, tensor(&[1.0, 2.0, 3.0], &[3, 1]));
    let weights = tensor(&[1.0, 2.0, 9.0, 9.0, 10.0, 20.0], &[3, 1, 2]);
    let want = [10.0, 20.0, 2.0, 4.0, 30.0, 60.0];
    assert_eq!(values(&rows.matmul_by_type(&weights, &types)?), want);
    let relation = Relation::new(1, 1, &[0; 3], &[0; 3])?;
    assert_eq!(values(&relation.apply_edges(e(&rows).matmul_by_type(&weights, &types))?), want);
    assert_fails(rows.matmul_by_type(&weights, &Ids::new(&[0, 3, 0])?), "type 3 is out of range");
    assert_fails(rows.matmul_by_type(&weights, &Ids::new(&[0])?), "1 type ids for 3 rows");
    Ok(())
}

#[test]
fn a_norm_has_no_slope_at_zero() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(&tensor(&[0.0, 0.0, 0.0, 2.0], &[2, 2]));
    assert_eq!(values(tape.backward(&x.norm()?.sum_all()?)?.get(&x)?), [0.0, 0.0, 0.0, 1.0]);
    Ok(())
}

#[test]
fn l1_and_huber_losses_have_their_values_and_slopes() -> Result<()> {
    let targets = tensor(&[1.0; 4], &[4]);
    let losses: [(OnTensors, f64, [f64; 4]); 2] = [
        (Tensor::l1, 1.875, [0.25, -0.25, 0.25, 0.0]),
        (|x, targets| x.huber(targets, 2.0), 2.53125, [0.125, -0.5, 0.5, 0.0]),
    ];
    for (loss, value, slopes) in losses {
        let tape = Tape::new();
        let x = tape.watch(&tensor(&[1.5, -2.0, 5.0, 1.0], &[4]));
        let loss = loss(&x, &targets)?;
        assert_eq!((loss.item()?, values(tape.backward(&loss)?.get(&x)?)), (value, slopes.into()));
    }
    assert_fails(targets.huber(&targets, 0.0), "delta must be above zero");
    assert_fails(targets.clamp(1.0, 0.0), "no value is between");
    Ok(())
}
