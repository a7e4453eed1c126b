//! Unusual values, ids and shapes, in most of which DGL's behaviour is not followed.

use fusegraph::nn::{Conv, GatConv, Params};
use fusegraph::{
    DType, Device, End, HeteroGraph, Ids, Reduce, Relation, Result, Tape, Tensor, e, u, v,
};

use crate::common::*;

const INFINITY: f32 = f32::INFINITY;
const NEG_INFINITY: f32 = f32::NEG_INFINITY;
const NAN: f32 = f32::NAN;

/// Edges 0 and 1 lead to node 0, edges 2 and 3 to node 1, and none to node 2.
fn pairs() -> Relation {
    Relation::new(4, 3, &[0, 1, 2, 3], &[0, 0, 1, 1]).unwrap()
}

/// Checks the result and the gradient under upstream 1, 2, 3, ..., fused and materialized.
#[track_caller]
fn check(
    relation: &Relation,
    input: &[f32],
    run: impl Fn(&Relation, &Tensor) -> Result<Tensor>,
    out: &[f32],
    gradient: &[f32],
) {
    for relation in [relation.clone(), relation.materialized()] {
        let tape = Tape::new();
        let x = tape.watch(&tensor(input, &[input.len()]));
        let result = run(&relation, &x).unwrap();
        let upstream =
            tensor(&(1..=out.len()).map(|i| i as f32).collect::<Vec<_>>(), result.shape());
        let gradients = tape.backward_from(&[(&result, &upstream)]).unwrap();
        for (got, want) in [(&result, out), (gradients.get(&x).unwrap(), gradient)] {
            let got = got.to_vec::<f32>().unwrap();
            let same = |(a, b): (&f32, &f32)| a == b || (a.is_nan() && b.is_nan());
            assert!(
                got.len() == want.len() && got.iter().zip(want).all(same),
                "{got:?} is not {want:?}"
            );
        }
    }
}

fn softmax(relation: &Relation, x: &Tensor) -> Result<Tensor> {
    relation.edge_softmax(e(x), End::Dst)
}

fn max(relation: &Relation, x: &Tensor) -> Result<Tensor> {
    relation.update_all(u(x), Reduce::Max)
}

#[test]
fn a_softmax_group_of_minus_infinity_gives_zeros() {
    let scores = [NEG_INFINITY, NEG_INFINITY, 1.0, 1.0];
    check(&pairs(), &scores, softmax, &[0.0, 0.0, 0.5, 0.5], &[0.0, 0.0, -0.25, 0.25]);
    let values = tensor(&[1.0, 2.0, 3.0, 5.0], &[4]);
    check(
        &pairs(),
        &scores,
        |relation, x| relation.attend(e(x), u(&values)),
        &[0.0, 4.0, 0.0],
        &[0.0, 0.0, -1.0, 1.0],
    );
}

#[test]
fn an_infinite_or_nan_logit_spoils_only_its_group() {
    for bad in [INFINITY, NAN] {
        check(
            &pairs(),
            &[bad, 0.0, 1.0, 1.0],
            softmax,
            &[NAN, NAN, 0.5, 0.5],
            &[NAN, NAN, -0.25, 0.25],
        );
    }
}

#[test]
fn sums_and_quotients_follow_ieee() {
    check(
        &pairs(),
        &[INFINITY, 1.0, NAN, 1.0],
        |relation, x| relation.update_all(u(x), Reduce::Sum),
        &[INFINITY, NAN, 0.0],
        &[1.0, 1.0, 2.0, 2.0],
    );
    let other = tensor(&[0.0, 0.0, 0.0, 1.0], &[4]);
    let input = [INFINITY, 0.0, 2.0, 2.0];
    check(
        &pairs(),
        &input,
        |relation, x| relation.apply_edges(u(x) * e(&other)),
        &[NAN, 0.0, 0.0, 2.0],
        &[0.0, 0.0, 0.0, 4.0],
    );
    check(
        &pairs(),
        &input,
        |relation, x| relation.apply_edges(u(x) / e(&other)),
        &[INFINITY, NAN, INFINITY, 2.0],
        &[INFINITY, INFINITY, INFINITY, 4.0],
    );
}

#[test]
fn nan_and_infinity_win_an_extremum_and_an_empty_node_gets_zero() {
    check(&pairs(), &[1.0, NAN, INFINITY, 2.0], max, &[NAN, INFINITY, 0.0], &[0.0, 1.0, 2.0, 0.0]);
    let min = |relation: &Relation, x: &Tensor| relation.update_all(u(x), Reduce::Min);
    check(
        &pairs(),
        &[NAN, 1.0, INFINITY, INFINITY],
        min,
        &[NAN, INFINITY, 0.0],
        &[1.0, 0.0, 2.0, 0.0],
    );
}

#[test]
fn without_edges_results_and_gradients_are_zero() {
    let empty = Relation::new::<u32>(2, 2, &[], &[]).unwrap();
    check(&empty, &[1.0, 2.0], max, &[0.0; 2], &[0.0; 2]);
    check(
        &empty,
        &[1.0, 2.0],
        |relation, x| relation.update_all(u(x) * v(x), Reduce::Min),
        &[0.0; 2],
        &[0.0; 2],
    );
    check(
        &empty,
        &[1.0, 2.0],
        |relation, x| relation.attend((u(x) - v(x)).tanh(), u(x)),
        &[0.0; 2],
        &[0.0; 2],
    );
}

#[test]
fn a_tie_goes_to_the_lowest_edge_id_even_in_a_split_hub() {
    let sources: Vec<usize> = (0..5000).map(|edge| 2 - edge % 3).collect();
    let hub = Relation::new(3, 1, &sources, &vec![0; 5000]).unwrap();
    check(&hub, &[7.0, 7.0, 1.0], max, &[7.0], &[0.0, 1.0, 0.0]);
    assert_eq!(
        hub.argmax(u(&tensor(&[7.0, 7.0, 1.0], &[3]))).unwrap().to_vec::<i64>().unwrap(),
        [1]
    );
}

#[test]
fn masked_edges_are_absent() {
    let keep = Tensor::from_vec(vec![false, false, true, true], &[4], &device()).unwrap();
    let input = [5.0, 6.0, NEG_INFINITY, -3.0];
    check(
        &pairs(),
        &input,
        |relation, x| relation.update_all(e(x).mask(e(&keep)), Reduce::Max),
        &[0.0, -3.0, 0.0],
        &[0.0, 0.0, 0.0, 2.0],
    );
    assert_eq!(
        pairs().argmax(e(&tensor(&input, &[4])).mask(e(&keep))).unwrap().to_vec::<i64>().unwrap(),
        [-1, 3, -1]
    );
}

#[test]
fn zero_width_features_give_an_empty_result_and_a_zero_dot_product() {
    let (x, y) = (tensor(&[], &[4, 0]), tensor(&[], &[3, 0]));
    assert_eq!(pairs().update_all(u(&x), Reduce::Max).unwrap().shape(), [3, 0]);
    assert_eq!(pairs().edge_softmax(e(&x), End::Dst).unwrap().shape(), [4, 0]);
    assert_eq!(pairs().attend(u(&x).dot(v(&y)), u(&x)).unwrap().shape(), [3, 0]);
    assert_eq!(values(&pairs().apply_edges(u(&x).dot(v(&y))).unwrap()), [0.0; 4]);
}

#[test]
fn a_layer_gives_a_zero_aggregate_without_in_edges_unless_told_to_refuse() {
    let mut params = Params::new(&device(), 0).unwrap();
    let [lenient, strict] = [false, true].map(|strict| {
        GatConv::builder(2, 2)
            .require_in_edges(strict)
            .build(params.scope(&strict.to_string()))
            .unwrap()
    });
    let x = randn(&[4, 2], 0);
    assert_eq!(values(&lenient.forward(&params.eval(), &pairs(), &x).unwrap())[4..], [0.0; 2]);
    assert_fails(strict.forward(&params.eval(), &pairs(), &x), "node 2 has no in-edge");
}

#[test]
fn slips_that_would_give_a_result_are_errors() {
    use fusegraph::nn::{HeteroGraphConv, SageConv};
    use fusegraph::{Cross, Ids};

    let (relation, h) = (random_relation(3, 3, 5, 0), randn(&[3, 4, 4], 0));
    assert_fails(relation.attend(u(&randn(&[3, 4], 1)), u(&h)), "[heads, 1]");
    assert_fails(Ids::from_tensor(&h.argmax(2).unwrap().cast(DType::U8).unwrap()), "from_mask");
    assert_fails(Ids::from_mask(&tensor(&[0.0, 1.0, 2.0], &[3])), "row 2 is 2");

    let (relations, mut params) = ([relation], Params::new(&device(), 0).unwrap());
    let layer = HeteroGraphConv::new(&relations, Cross::Sum, params.scope(""), |_, scope| {
        SageConv::builder(2, 2).build(scope)
    });
    let (layer, pass) = (layer.unwrap(), params.eval());
    let run =
        |name: &str| layer.forward(&pass, &relations, &[(name.into(), randn(&[3, 5], 0))].into());
    assert_fails(run("nodes"), "no node type named `nodes`");
    assert_fails(run("_N"), "in relation (_N, _E, _N), ");
}

#[test]
fn bad_ids_are_errors() {
    assert_fails(HeteroGraph::homogeneous(2, &[0, 2], &[1, 1]), "edge 1 has source 2");
    assert_fails(HeteroGraph::homogeneous(2, &[0, 1], &[1]), "2 sources but 1 destinations");
    assert_fails(HeteroGraph::homogeneous(2, &[0], &[-1]), "destination -1");
    assert_fails(HeteroGraph::homogeneous(2, &[1i64 << 32], &[0]), "source 4294967296");
    assert_fails(HeteroGraph::homogeneous::<u32>(1 << 40, &[], &[]), "more than the limit");
    let graph = HeteroGraph::homogeneous(2, &[0], &[1]).unwrap();
    assert_fails(
        graph.node_subgraph(&[("_N", &Ids::new(&[2]).unwrap())]),
        "node 2 is out of range",
    );
    assert_fails(
        graph.node_subgraph(&[("_N", &Ids::new(&[1, 1]).unwrap())]),
        "node 1 is given twice",
    );
    assert_fails(
        graph.edge_subgraph(&[("_E", &Ids::new(&[1]).unwrap())]),
        "edge 1 is out of range",
    );
}

#[test]
fn bad_shapes_types_and_devices_are_errors() {
    let (x, y) = (randn(&[4, 2], 0), randn(&[3, 3], 0));
    let sum = |message| pairs().update_all(message, Reduce::Sum);
    assert_fails(sum(u(&y)), "4 source nodes");
    assert_fails(sum(u(&x) + v(&y)), "do not broadcast");
    assert_fails(sum(u(&randn(&[4, 1], 0)).dot(v(&y))), "equal last axes");
    assert_fails(sum(u(&x) + e(&x.cast(DType::F64).unwrap())), "f64");
    assert_fails(sum(u(&x.cast(DType::I64).unwrap())), "not i64");
    assert_fails(sum(u(&x) * e(&x.cast(DType::Bool).unwrap())), "not bool");
    assert_fails(sum(u(&x) + e(&x.to(&Device::cpu()).unwrap())), "Tensor::to");
    assert_fails(sum(u(&x).dropout(1.5, 0)), "between 0 and 1");
    for rows in [3, 5] {
        assert_fails(softmax(&pairs(), &randn(&[rows], 0)), "4 edges");
    }
}
