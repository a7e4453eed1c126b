//! Message passing across relations, merged into one kernel and one relation at a time.

use fusegraph::{Cross, DType, End, HeteroGraph, Reduce, Relation, Tensor};
use fusegraph::{e, multi_attend, multi_edge_softmax, multi_update_all, u, v};

use crate::common::*;
use crate::reference::{compare_on, inputs};

/// `a` reaches nodes 0 and 1, `b` only node 1, `none` has no edge, and nothing reaches node 2.
fn combine(reducers: [Reduce; 3], cross: Cross) -> Vec<f64> {
    let builder = HeteroGraph::builder()
        .nodes("n", 3)
        .edges(("n", "a", "n"), &[0, 1], &[0, 1])
        .edges(("n", "b", "n"), &[2], &[1]);
    let (graph, x) = (
        builder.edges::<u32>(("n", "none", "n"), &[], &[]).build().unwrap(),
        tensor(&[-1.0, -2.0, -4.0], &[3]),
    );
    let [fused, materialized] = [Relation::clone, Relation::materialized].map(|form| {
        let relations: Vec<_> = graph.relations().iter().map(form).collect();
        values(
            &multi_update_all(
                relations.iter().zip(reducers).map(|(relation, reduce)| (relation, u(&x), reduce)),
                cross,
            )
            .unwrap()["n"],
        )
    });
    assert_eq!(fused, materialized);
    fused
}

#[test]
fn a_relation_that_misses_a_node_adds_zero() {
    assert_eq!(combine([Reduce::Max; 3], Cross::Sum), [-1.0, -6.0, 0.0]);
    assert_eq!(combine([Reduce::Max; 3], Cross::Mean)[1..], [-2.0, 0.0]);
    assert_eq!(combine([Reduce::Sum, Reduce::Max, Reduce::Sum], Cross::Sum), [-1.0, -6.0, 0.0]);
}

#[test]
fn max_over_max_skips_relations_without_an_edge() {
    assert_eq!(combine([Reduce::Max; 3], Cross::Max), [-1.0, -2.0, 0.0]);
}

#[test]
fn a_joint_softmax_ignores_an_empty_relation() {
    let relations = [
        Relation::new::<u32>(1, 1, &[], &[]).unwrap(),
        random_relation(1, 1, 1, 0),
        random_relation(1, 1, 3, 0),
    ];
    for by in [End::Src, End::Dst] {
        let scores = relations.iter().map(|relation| {
            (relation, e(&Tensor::zeros(&[relation.num_edges()], DType::F32, &device()).unwrap()))
        });
        let weights: Vec<_> = multi_edge_softmax(scores, by).unwrap().iter().map(values).collect();
        assert_eq!(weights, [vec![], vec![0.25], vec![0.25; 3]]);
    }
}

#[test]
fn joint_attention_equals_attention_on_the_joined_edges() {
    let relations: Vec<_> = (0..3).map(|seed| random_relation(7, 5, 12, seed)).collect();
    let tensors = inputs(&[&[7, 2, 4], &[5, 2, 4], &[7, 2, 4]]);
    let (src, dst): (Vec<_>, Vec<_>) = relations.iter().flat_map(Relation::edges).unzip();
    let (x, y) = (&tensors[0], &tensors[1]);
    let want = Relation::new(7, 5, &src, &dst).unwrap().attend(u(x).dot(v(y)), u(x)).unwrap();
    let got =
        multi_attend(relations.iter().map(|relation| (relation, u(x).dot(v(y)), u(x)))).unwrap();
    assert_close(&got["_N"], &want, 1e-6, "joined");

    // Sources that differ are merged; scores that differ in form are not.
    for factor in [0.0, 0.5] {
        compare_on(
            &[device()],
            DType::F32,
            "multi_attend",
            &relations,
            &tensors,
            &|relations, tensors| {
                let calls = relations.iter().enumerate().map(|(index, relation)| {
                    let own = &tensors[index % 2 * 2];
                    (relation, u(own).dot(v(&tensors[1])) * (1.0 + factor * index as f64), u(own))
                });
                Ok(multi_attend(calls)?.into_values().collect())
            },
        );
    }
}

#[test]
fn a_hundred_relations_allocate_like_one() {
    let device = fresh_device();
    device.set_pooling(false);
    let x = Tensor::randn(&[50, 8], 0, &device).unwrap();
    let [one, hundred] = [1, 100].map(|count| {
        let relations: Vec<_> =
            (0..count).map(|seed| random_relation(50, 50, 200 / count, seed as u64)).collect();
        let run = || {
            multi_update_all(
                relations.iter().map(|relation| (relation, u(&x), Reduce::Sum)),
                Cross::Sum,
            )
            .unwrap()
        };
        run();
        let before = device.memory_stats().system_allocations;
        run();
        device.memory_stats().system_allocations - before
    });
    assert_eq!((one, hundred), (1, 1));
}
