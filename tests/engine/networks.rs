//! Messages with matrix products on the edges, several results from one visit, and their strips.

use fusegraph::{
    DType, Device, Expr, Ids, Reduce, Relation, Replay, Result, Rng, Tape, Tensor, concat, e,
    lookup, shared, u, v,
};

use crate::common::*;
use crate::kernels::variants;
use crate::reference::{Layer, compare_on, inputs, step};

/// Half of the edges start at node 0 and a third end at node 1, so runs cross tiles and strips.
pub fn skewed(nodes: usize, edges: usize) -> Relation {
    let mut rng = Rng::new(7);
    let mut end = |hub, odds| if rng.below(odds) == 0 { hub } else { rng.below(nodes - 1) };
    let (src, dst): (Vec<_>, Vec<_>) = (0..edges).map(|_| (end(0, 2), end(1, 3))).unzip();
    Relation::new(nodes, nodes, &src, &dst).unwrap()
}

pub fn linear(value: Expr, weight: &Tensor) -> Result<Expr> {
    Ok(value.matmul(&weight.mul((weight.shape()[0] as f64).powf(-0.5))?))
}

/// The first number after `phrase` in a plan.
fn number_after(plan: &str, phrase: &str) -> usize {
    let rest = plan.split_once(phrase).unwrap_or_else(|| panic!("no `{phrase}` in\n{plan}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// Checks the route of both directions, and then the results, if the tensors are the tested ones.
fn run(
    relation: &Relation,
    route: &str,
    messages: &[(Expr, Option<Reduce>)],
) -> Result<Vec<Tensor>> {
    let plan = relation.explain_update_many(messages.to_vec())?.to_string();
    if !plan.contains("is materialized") {
        assert!(plan.contains(&format!("kernel   {route}")), "{plan}");
        assert!(plan.contains(&format!("backward {route}")), "{plan}");
    }
    relation.update_many(messages.to_vec())
}

const NETWORK: &str = "fused edge network";
const CUT: &str = "dense products on chunks";
const CHUNKS: &str = "dense operations on chunks";

#[test]
fn a_shallow_product_loses_no_digit() -> Result<()> {
    let relation = skewed(40, 150);
    for [depth, width] in [[5, 4], [8, 70]] {
        // Each column of the weight picks one factor.
        let picks = (0..depth * width).map(|at| f32::from(at % width % depth == at / width));
        let (x, weight) =
            (randn(&[150, depth], 0), tensor(&picks.collect::<Vec<_>>(), &[depth, width]));
        let value = e(&x).abs().matmul(&weight);
        let plan = relation.explain_apply_edges(value.clone())?.to_string();
        assert!(plan.contains(NETWORK), "{plan}");
        let factors = values(&x.abs()?);
        let want = (0..150 * width).map(|at| factors[at / width * depth + at % width % depth]);
        assert_eq!(values(&relation.apply_edges(value)?), Vec::from_iter(want));
    }
    Ok(())
}

#[test]
fn four_products_match_the_reference_at_every_width() {
    let all =
        [[5, 7, 33], [32, 64, 32], [100, 50, 100], [128, 128, 128], [256, 255, 256], [9, 200, 2]];
    let all = if small_sizes() { &all[..3] } else { &all[..] };
    in_parallel(all.len(), |index| {
        let ([a, b, c], relation) = (all[index], skewed(40, 150));
        let shapes: [&[usize]; 7] =
            [&[40, a], &[150, a], &[3 * a, b], &[b, b], &[b, c], &[c, a], &[b]];
        let layer: Layer = &|relations, x| {
            let joined = concat([e(&x[1]), u(&x[0]), v(&x[0])]);
            let first = (linear(joined, &x[2])? + shared(&x[6])).silu();
            let third = linear(linear(first, &x[3])?.tanh(), &x[4])?.softplus();
            let state = e(&x[1]) + linear(third, &x[5])?.layer_norm(0.1);
            run(&relations[0], NETWORK, &[(state.clone(), Some(Reduce::Sum)), (state, None)])
        };
        compare_on(
            &variants(),
            DType::F32,
            &format!("{:?}", all[index]),
            &[relation],
            &inputs(&shapes),
            layer,
        );
    });
}

#[test]
fn dropout_of_each_element_or_each_head_stays_in_the_network() {
    for [runs, len] in [[150, 1], [3, 50]] {
        let layer: Layer = &|relations, x| {
            let hidden = linear((u(&x[0]) * v(&x[0])).tanh(), &x[1])?.silu();
            let dropped = hidden.reshape(&[runs, len]).dropout(0.3, 5).reshape(&[150]);
            run(&relations[0], NETWORK, &[(linear(dropped, &x[2])?.sin(), Some(Reduce::Sum))])
        };
        let tensors = inputs(&[&[40, 8], &[8, 150], &[150, 12]]);
        compare_on(&variants(), DType::F32, "dropout", &[skewed(40, 150)], &tensors, layer);
    }
}

#[test]
fn every_kind_of_result_crosses_strips_and_hubs() {
    let edges = if small_sizes() {
        9000
    } else if on_cuda() {
        300_000
    } else {
        60_000
    };
    let relation = skewed(500, edges);
    let types = Ids::new(&(0..edges).map(|edge| edge * edge % 5).collect::<Vec<_>>()).unwrap();
    let tensors = inputs(&[&[500, 6], &[edges, 1], &[6, 8], &[6, 8], &[8]]);
    let message = |x: &[Tensor]| -> Result<Expr> {
        let hidden = linear((u(&x[0]) - v(&x[0])).tanh(), &x[2])? + lookup(&x[3], &types);
        Ok((hidden * shared(&x[4])).sin().dropout(0.2, 3) + e(&x[1]))
    };
    let placed: Vec<_> = tensors.iter().map(|x| x.to(&device()).unwrap()).collect();
    let plan = relation.explain(None, message(&placed).unwrap()).unwrap().to_string();
    // Racecheck's few edges fit one strip of a real GPU.
    let racecheck = small_sizes() && !on_simulator();
    assert!(racecheck || number_after(&plan, "strips of ") < edges, "{plan}");
    let layer: Layer = &|relations, x| {
        let reducers = [Some(Reduce::Mean), Some(Reduce::Std), None];
        let (message, largest) = (message(x)?, e(&x[1]) * u(&x[0]).relu().gt(-1.0));
        let mut messages = reducers.map(|by| (message.clone(), by)).to_vec();
        messages.extend([Reduce::Max, Reduce::Min].map(|by| (largest.clone(), Some(by))));
        run(&relations[0], NETWORK, &messages)
    };
    let want =
        step(layer, &[relation.materialized()], &tensors, DType::F64, &Device::cpu()).unwrap();
    let [got, again] = [0; 2].map(|_| {
        step(layer, std::slice::from_ref(&relation), &tensors, DType::F32, &device()).unwrap()
    });
    for (index, ((got, again), want)) in got.iter().zip(&again).zip(&want).enumerate() {
        assert_close(got, want, 1e-4, &format!("tensor {index}"));
        assert_eq!(values(got), values(again));
    }
}

#[test]
fn results_do_not_depend_on_the_threads() -> Result<()> {
    let (relation, tensors) = ([skewed(300, 20_000)], inputs(&[&[300, 70], &[70, 70]]));
    let layer: Layer = &|relations, x| {
        run(
            &relations[0],
            NETWORK,
            &[(linear(u(&x[0]) * v(&x[0]), &x[1])?.gelu(), Some(Reduce::Sum))],
        )
    };
    let on = |threads| -> Result<Vec<_>> {
        let device = Device::cpu_builder().threads(threads).build()?;
        Ok(step(layer, &relation, &tensors, DType::F32, &device)?.iter().map(values).collect())
    };
    assert!(on(1)? == on(3)?);
    Ok(())
}

#[test]
fn the_lowest_edge_wins_a_tie_across_spans() -> Result<()> {
    let (relation, tape) = (Relation::new(1, 2, &[0; 200], &[1; 200])?, Tape::new());
    let mut rows = [[1.0; 2]; 200];
    (rows[70][0], rows[150][0], rows[199][1]) = (2.0, 2.0, f32::NEG_INFINITY);
    let x = tape.watch(&tensor(rows.as_flattened(), &[200, 2]));
    let out = run(&relation, NETWORK, &[(e(&x), Some(Reduce::Max)), (e(&x), Some(Reduce::Min))])?;
    assert_eq!(values(&out[0]), [0.0, 0.0, 2.0, 1.0]);
    assert_eq!(values(&out[1]), [0.0, 0.0, 1.0, f64::NEG_INFINITY]);
    let ones = tensor(&[1.0; 4], &[2, 2]);
    let gradient = values(tape.backward_from(&[(&out[0], &ones), (&out[1], &ones)])?.get(&x)?);
    let winners: Vec<_> = (0..400).filter(|&at| gradient[at] == 1.0).collect();
    assert_eq!((winners, gradient.iter().sum()), (vec![0, 1, 140, 399], 4.0));
    Ok(())
}

#[test]
fn what_is_past_a_limit_runs_in_chunks_and_the_plan_says_why() -> Result<()> {
    let relation = [skewed(20, 90)];
    for (dtype, width, limit) in
        [(DType::F32, 257, "at most 256 wide, not 257"), (DType::F64, 6, "in f32, not f64")]
    {
        let layer: Layer = &|relations, x| {
            let message = linear(u(&x[0]) * v(&x[0]), &x[1])?.tanh();
            let plan = relations[0].explain(None, message.clone())?.to_string();
            assert!(plan.contains(limit) || plan.contains("is materialized"), "{plan}");
            run(&relations[0], CUT, &[(message.clone(), Some(Reduce::Max)), (message, None)])
        };
        compare_on(&[device()], dtype, limit, &relation, &inputs(&[&[20, 6], &[6, width]]), layer);
    }
    Ok(())
}

/// Products side by side and in a row, some of whose columns are used apart, on several chunks.
#[test]
fn a_cut_network_carries_its_products_from_kernel_to_kernel() -> Result<()> {
    let edges = if small_sizes() {
        300
    } else if on_cuda() {
        50_000
    } else {
        6000
    };
    let relation = [skewed(50, edges)];
    for (dtype, width) in [(DType::F32, 259), (DType::F64, 70)] {
        let layer: Layer = &|relations, x| {
            let pair = (u(&x[0]) * v(&x[0])).tanh();
            let wide = linear(concat([pair.clone(), e(&x[1])]), &x[2])? + shared(&x[3]);
            let gate = linear(pair, &x[4])?.sigmoid() * wide.clone().narrow_last(3, 9);
            let message = linear(wide.layer_norm(0.1).silu().dropout(0.2, 1), &x[5])? * gate;
            run(&relations[0], CUT, &[(message.clone(), Some(Reduce::Mean)), (message, None)])
        };
        let shapes: [&[usize]; 6] =
            [&[50, 2, 6], &[edges, 1, 3], &[9, width], &[width], &[6, 9], &[width, 9]];
        compare_on(&[device()], dtype, "cut", &relation, &inputs(&shapes), layer);
    }
    Ok(())
}

#[test]
fn what_no_kernel_can_hold_runs_as_dense_operations() {
    let edges = if on_cuda() { 300 } else { 30_000 };
    let layer: Layer = &|relations, x| {
        let dropped = (0..5).fold(u(&x[0]) * v(&x[0]), |own, seed| own.dropout(0.1, seed).sin());
        let message = linear(dropped, &x[1])?.tanh();
        let plan = relations[0].explain(None, message.clone())?.to_string();
        assert!(plan.contains("at most 4 dropouts") || plan.contains("is materialized"), "{plan}");
        run(&relations[0], CHUNKS, &[(message.clone(), Some(Reduce::Sum)), (message, None)])
    };
    let tensors = inputs(&[&[200, 40], &[40, 5]]);
    for dtype in [DType::F32, DType::F64] {
        compare_on(
            &[device()],
            dtype,
            "chunks",
            &[random_relation(200, 200, edges, 0)],
            &tensors,
            layer,
        );
    }
}

#[test]
fn small_and_final_products_need_no_tile() -> Result<()> {
    let (relation, x, gap) = (skewed(20, 90), randn(&[20, 9], 0), randn(&[90, 3], 1));
    let plan = |message: Expr| relation.explain(None, message).map(|plan| plan.to_string());
    let pair = u(&x) * v(&x);
    for (message, phrases) in [
        (pair.clone().matmul(&randn(&[9, 1], 2)).tanh(), ["a dot product", "fused gather"]),
        (pair.clone().sum().matmul(&randn(&[1, 9], 2)).tanh(), ["written out", "fused gather"]),
        (e(&gap).matmul(&randn(&[3, 9], 2)).tanh(), ["written out", "0 products"]),
        (e(&gap).matmul(&randn(&[3, 9], 2)), ["after the sum", "fused gather"]),
        (
            pair.matmul(&randn(&[9, 9], 2)) + shared(&randn(&[9], 3)),
            ["after the sum", "fused gather"],
        ),
    ] {
        let text = plan(message.clone())?;
        assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
        for by in [Reduce::Sum, Reduce::Mean] {
            let want = relation.materialized().update_all(message.clone(), by)?;
            assert_close(&relation.update_all(message.clone(), by)?, &want, 1e-5, &text);
        }
    }
    Ok(())
}

#[test]
fn a_relation_without_edges_gives_zeros_and_no_message_is_an_error() -> Result<()> {
    let relation = [Relation::new(3, 3, &[0u8; 0], &[0u8; 0])?];
    let layer: Layer = &|relations, x| {
        let message = (linear(u(&x[0]) * v(&x[0]), &x[1])? + shared(&x[2])).tanh();
        relations[0].update_many([Some(Reduce::Max), None, None].map(|by| (message.clone(), by)))
    };
    for dtype in [DType::F32, DType::F64] {
        compare_on(
            &[device()],
            dtype,
            "empty",
            &relation,
            &inputs(&[&[3, 6], &[6, 5], &[5]]),
            layer,
        );
    }
    assert_fails(relation[0].update_many([]), "no message");
    Ok(())
}

#[test]
fn networks_and_chunks_can_be_replayed() -> Result<()> {
    for dtype in [DType::F32, DType::F64] {
        let (device, relation) = (fresh_device(), skewed(20, 90));
        let draw = |shape: &[usize]| Tensor::randn(shape, 0, &device)?.cast(dtype);
        let (x, weight, mut replay) = (draw(&[20, 6])?, draw(&[6, 6])?, Replay::new(&device));
        let gradient = || {
            let tape = Tape::new();
            let (x, weight) = (tape.watch(&x), tape.watch(&weight));
            let out = relation.update_all((u(&x) * v(&x)).matmul(&weight).tanh(), Reduce::Max)?;
            let gradients = tape.backward(&out.sum_all()?)?;
            gradients.get(&x)?.matmul(gradients.get(&weight)?)
        };
        let want = values(&gradient()?);
        for _ in 0..4 {
            assert_eq!(values(replay.run(gradient)?), want);
        }
    }
    Ok(())
}

#[test]
fn an_added_edge_costs_at_most_32_bytes() -> Result<()> {
    // Enough to fill a strip, whose scratch grows no further.
    let edges = if on_simulator() {
        9000
    } else if on_cuda() {
        1_000_000
    } else {
        50_000
    };
    let peak = |edges| -> Result<usize> {
        let (device, tape) = (fresh_device(), Tape::new());
        let watched = |shape: &[usize]| Tensor::randn(shape, 0, &device).map(|x| tape.watch(&x));
        let (h, x, weight) = (watched(&[100, 16])?, watched(&[100, 3])?, watched(&[16, 16])?);
        let basis = ((u(&x) - v(&x)).norm() - shared(&watched(&[16])?)).square().exp();
        let message = basis.matmul(&weight).softplus() * u(&h);
        let out = random_relation(100, 100, edges, 0).update_all(message, Reduce::Sum)?;
        tape.backward(&out.sum_all()?)?;
        Ok(device.memory_stats().peak)
    };
    let growth = peak(2 * edges)? - peak(edges)?;
    assert!(growth <= 32 * edges, "{} bytes an edge", growth / edges);
    Ok(())
}
