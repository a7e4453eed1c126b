//! Random expressions against the reference and against finite differences, and the planner's
//! promises about hoisting.

use fusegraph::{
    DType, Device, End, Expr, Reduce, Relation, Result, Rng, Tensor, concat, e, shared, u, v,
};

use crate::common::*;
use crate::reference::{Layer, compare_on, inputs, step, upstream};

/// Draws an expression of shape `[heads, width]`, or `[heads, 1]` if not `wide`, or narrower.
fn draw(rng: &mut Rng, tensors: &[Tensor], wide: bool, depth: usize) -> Expr {
    let [
        src,
        dst,
        edge,
        parameter,
        src_scalar,
        dst_scalar,
        edge_scalar,
        one_head,
        square,
        stacked,
        _keep,
    ] = tensors
    else {
        unreachable!()
    };
    let choice = rng.below(if depth == 0 { 5 } else { 24 });
    let mixed = wide && rng.below(3) > 0;
    let mut next = |wide| draw(rng, tensors, wide, depth.saturating_sub(1));
    match (choice, wide) {
        (0, _) => u(if wide { src } else { src_scalar }),
        (1, _) => v(if wide { dst } else { dst_scalar }),
        (2, true) => e(edge),
        (3, true) => shared(parameter) * u(one_head),
        (2..=4, _) => {
            if wide {
                u(src)
            } else {
                e(edge_scalar) + v(dst_scalar)
            }
        }
        (5 | 6, _) => next(wide) + next(mixed),
        (7, _) => next(mixed) - next(wide),
        (8 | 9, _) => next(mixed) * next(wide) * 0.5,
        (10, _) => next(wide) / (next(mixed).square() + 1.0),
        (11, _) => (next(wide).abs() + 1.0).log(),
        (12, _) => (next(wide).square() + 1.0).sqrt(),
        (13, _) => -next(wide).tanh().exp(),
        (14, _) => next(wide).sigmoid(),
        (15, _) => next(wide).elu(),
        (16, _) => next(wide).leaky_relu(0.1),
        (17, _) => 0.5 - next(wide).relu(),
        (18, _) => next(wide).dropout(0.3, choice as u64),
        (19..=21, true) => next(true).matmul(square) * 0.5,
        (_, true) => concat([next(true), next(true)]).matmul(stacked) * 0.3,
        (19..=21, false) => next(true).dot(next(true)) * 0.3,
        (_, false) => next(true).sum() * 0.3,
    }
}

/// Checks the gradients along one random direction for each input.
fn check_finite_differences(
    layer: Layer,
    relations: &[Relation],
    tensors: &[Tensor],
    what: &str,
) -> Result<()> {
    const STEP: f64 = 1e-6;
    let place = |tensor: &Tensor| {
        if tensor.dtype().is_float() {
            tensor.cast(DType::F64)?.to(&device())
        } else {
            tensor.to(&device())
        }
    };
    let tensors = tensors.iter().map(place).collect::<Result<Vec<_>>>()?;
    for (index, gradient) in
        step(layer, relations, &tensors, DType::F64, &device())?[1..].iter().enumerate()
    {
        let direction = upstream(gradient, 50 + index as u64)?;
        let loss = |sign: f64| {
            let mut moved = tensors.clone();
            moved[index] = moved[index].add(&direction.mul(sign * STEP)?)?;
            let out = layer(relations, &moved)?.remove(0);
            out.mul(&upstream(&out, 0)?)?.sum_all()?.item()
        };
        let (numeric, exact) = (
            (loss(1.0)? - loss(-1.0)?) / (2.0 * STEP),
            gradient.mul(&direction)?.sum_all()?.item()?,
        );
        assert!(
            (numeric - exact).abs() < 1e-5 * exact.abs().max(1.0),
            "{what}: input {index}: {numeric} against {exact}"
        );
    }
    Ok(())
}

/// `FUSEGRAPH_EXPRESSIONS` sets how many are drawn.
#[test]
fn random_expressions_match_the_reference_and_finite_differences() {
    let default = if small_sizes() {
        7
    } else if on_cuda() {
        70
    } else {
        700
    };
    in_parallel(setting("FUSEGRAPH_EXPRESSIONS", default), |seed| {
        let mut rng = Rng::new(seed as u64);
        let [sources, targets, edges, heads, width] =
            [9, 9, 40, 4, 20].map(|bound| 1 + rng.below(bound));
        let relations = [random_relation(sources, targets, edges, seed as u64)];
        let mut tensors = inputs(&[
            &[sources, heads, width],
            &[targets, heads, width],
            &[edges, heads, width],
            &[heads, width],
            &[sources, heads, 1],
            &[targets, heads, 1],
            &[edges, 1, 1],
            &[sources, 1, width],
            &[width, width],
            &[2 * width, width],
        ]);
        tensors.push(
            Tensor::from_vec(
                (0..edges).map(|_| rng.below(4) > 0).collect(),
                &[edges],
                &Device::cpu(),
            )
            .unwrap(),
        );
        let layer: Layer = &|relations, tensors| {
            let (mut rng, relation, keep) = (rng.clone(), &relations[0], e(&tensors[10]));
            let (score, message) =
                (draw(&mut rng, tensors, seed % 5 == 0, 3), draw(&mut rng, tensors, true, 3));
            let masked = |expr: Expr| if seed % 3 == 0 { expr.mask(keep.clone()) } else { expr };
            Ok(vec![match seed % 7 {
                0 => relation.apply_edges(message + score)?,
                1 => relation.edge_softmax(masked(score), [End::Src, End::Dst][seed % 2])?,
                2 => relation.update_all(masked(message), [Reduce::Sum, Reduce::Mean][seed % 2])?,
                // The edge's own term rules out ties, at which there is no derivative.
                3 => relation.update_all(
                    masked(message + e(&tensors[2]).tanh()),
                    [Reduce::Max, Reduce::Min][seed % 2],
                )?,
                _ => relation.attend(masked(score), message)?,
            }])
        };
        let what = format!("seed {seed}");
        compare_on(&[device()], DType::F64, &what, &relations, &tensors, layer);
        check_finite_differences(layer, &relations, &tensors, &what).unwrap();
    });
}

#[test]
fn literal_products_run_on_the_nodes() {
    let relation = random_relation(20, 20, 2000, 0);
    let (h, a, w) = (randn(&[20, 6], 0), randn(&[7, 7], 1), randn(&[12, 4], 2));
    let with_one = |end: Expr| concat([end, 1.0.into()]);
    let plans = [
        relation.explain(
            Some(u(&h).matmul(&a.narrow(0, 0, 6).unwrap().narrow(1, 0, 6).unwrap()).dot(v(&h))),
            u(&h),
        ),
        relation.explain(Some(with_one(u(&h)).matmul(&a).dot(with_one(v(&h)))), u(&h)),
        relation.explain(None, concat([u(&h), v(&h)]).matmul(&w).relu()),
    ];
    for plan in plans.map(Result::unwrap) {
        let text = plan.to_string();
        let per_edge =
            text.lines().filter(|line| line.starts_with("score") || line.starts_with("message"));
        assert!(text.contains("hoisted") && text.contains("fused gather"), "{text}");
        assert!(
            per_edge.into_iter().all(|line| !line.contains("matmul") && !line.contains("concat")),
            "{text}"
        );
        assert!(plan.fused_bytes() * 20 < plan.materialized_bytes(), "{text}");
    }
}

#[test]
fn attention_weights_come_in_edge_order() {
    let relation = Relation::new(3, 2, &[2, 0, 1], &[1, 0, 1]).unwrap();
    let weights =
        relation.edge_softmax(u(&tensor(&[5.0, 0.0, 3f32.ln()], &[3, 1])), End::Dst).unwrap();
    assert_close(&weights, &tensor(&[0.75, 1.0, 0.25], &[3, 1]), 1e-6, "weights");
}

#[test]
fn an_absurdly_deep_expression_is_an_error() {
    let x = randn(&[2, 1], 0);
    let deep = (0..100_000).fold(u(&x), |expr, _| expr + 1.0);
    assert_fails(random_relation(2, 2, 2, 0).update_all(deep, Reduce::Sum), "nested");
}
