//! The route must not show in a result: unread nodes and masked edges contribute nothing, whatever
//! their values, and differences keep their digits.

use fusegraph::{DType, Device, End, Expr, Reduce, Relation, Result, Tape, Tensor};
use fusegraph::{attend_each, concat, e, multi_attend, u, v};

use crate::common::*;
use crate::kernels::{blocks, variants};
use crate::reference::{Layer, inputs, spoil, step};

const NAN: f32 = f32::NAN;

fn flags(values: &[bool]) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len()], &device()).unwrap()
}

/// The result, and the gradient of its sum, on the fused and on the materialized route.
fn check(
    relation: &Relation,
    input: &Tensor,
    layer: impl Fn(&Relation, &Tensor) -> Result<Tensor>,
    [out, gradient]: [&[f32]; 2],
) {
    for relation in [relation.clone(), relation.materialized()] {
        let tape = Tape::new();
        let input = tape.watch(input);
        let got = layer(&relation, &input).unwrap();
        assert_close(&got, &tensor(out, got.shape()), 1e-6, "result");
        let gradients = tape.backward(&got.sum_all().unwrap()).unwrap();
        let want = tensor(gradient, input.shape());
        assert_close(gradients.get(&input).unwrap(), &want, 1e-6, "gradient");
    }
}

#[test]
fn an_isolated_node_stays_out_of_the_weights_gradient() {
    let (relation, degrees) =
        (Relation::new(3, 3, &[0, 1], &[1, 0]).unwrap(), tensor(&[1.0, 1.0, 0.0], &[3, 1]));
    let normalised = |relation: &Relation, rows: Expr| {
        relation.update_all(rows / u(&degrees).sqrt() / v(&degrees).sqrt(), Reduce::Sum)
    };
    let (w, expected) = (tensor(&[2.0], &[1, 1]), [&[4.0, 2.0, 0.0][..], &[3.0]]);
    let x = tensor(&[1.0, 2.0, 3.0], &[3, 1]);
    check(&relation, &w, |relation, w| normalised(relation, u(&x.matmul(w)?)), expected);
    let x = tensor(&[1.0, 2.0, NAN], &[3, 1]);
    check(&relation, &w, |relation, w| normalised(relation, u(&x).matmul(w)), expected);
    let no_edges = Relation::new::<u32>(3, 1, &[], &[]).unwrap();
    let root = |relation: &Relation, w: &Tensor| {
        relation.update_all(u(&x) * fusegraph::shared(w).sqrt(), Reduce::Sum)
    };
    check(&no_edges, &tensor(&[0.0], &[1]), root, [&[0.0], &[0.0]]);
}

#[test]
fn a_masked_edge_between_coincident_points_has_no_gradient() {
    let (relation, keep) = (Relation::new(2, 2, &[0, 1], &[0, 0]).unwrap(), flags(&[false, true]));
    let (points, eye) = (tensor(&[0.0, 0.0, 3.0, 4.0], &[2, 2]), tensor(&[1.0], &[1, 1]));
    let distance = |p: &Tensor| (u(p) - v(p)).square().sum().sqrt();
    for reduce in [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min] {
        for chunks in [false, true] {
            let layer = |relation: &Relation, p: &Tensor| {
                let value = if chunks { distance(p).matmul(&eye) } else { distance(p) };
                relation.update_all(value.mask(e(&keep)), reduce)
            };
            check(&relation, &points, layer, [&[5.0, 0.0], &[-0.6, -0.8, 0.6, 0.8]]);
        }
    }
}

#[test]
fn a_masked_nan_source_stays_out_of_attention() {
    let relation = Relation::new(3, 1, &[0, 1, 2], &[0, 0, 0]).unwrap();
    let (x, keep) = (tensor(&[2.0, NAN, 2.0], &[3, 1]), flags(&[true, false, true]));
    let expected = [&[2.0][..], &[0.5, 0.0, 0.5]];
    check(&relation, &x, |relation, x| relation.attend(u(x).mask(e(&keep)), u(x)), expected);
    check(&relation, &x, |relation, x| relation.attend(u(x), u(x).mask(u(&keep))), expected);
    let across = |relation: &Relation, x: &Tensor| {
        let (score, other) = (u(x).mask(e(&keep)), (u(x) + 0.0).mask(e(&keep)));
        Ok(multi_attend([(relation, score, u(x)), (relation, other, u(x))])?["_N"].clone())
    };
    check(&relation, &x, across, expected);
}

#[test]
fn a_masked_edge_has_no_weight_beside_a_nan() -> Result<()> {
    let (relation, keep) = (Relation::new(2, 1, &[0, 1], &[0, 0])?, flags(&[true, false]));
    for relation in [relation.materialized(), relation] {
        let score = u(&tensor(&[NAN, 1.0], &[2])).mask(e(&keep));
        let weights = values(&relation.edge_softmax(score, End::Dst)?);
        assert!(weights[0].is_nan() && weights[1] == 0.0, "{weights:?}");
    }
    Ok(())
}

#[test]
fn a_mask_for_each_head_hides_that_heads_values() {
    let relation = Relation::new(2, 1, &[0, 1], &[0, 0]).unwrap();
    let keep = Tensor::from_vec(vec![true, false, false, true], &[2, 2, 1], &device()).unwrap();
    let x = tensor(&[4.0, 4.0, NAN, -1.0, 0.0, NAN, 1.0, 1.0], &[2, 2, 2]);
    let layer = |relation: &Relation, x: &Tensor| {
        relation.update_all(u(x).sqrt().mask(e(&keep)), Reduce::Sum)
    };
    let gradient = [0.25, 0.25, 0.0, 0.0, 0.0, 0.0, 0.5, 0.5];
    check(&relation, &x, layer, [&[2.0, 2.0, 1.0, 1.0], &gradient]);
}

/// Node 5 has edges, and its query, key or value is not finite. Every element that is finite on
/// the edges one by one must be the same in tiles, and the others must not be finite.
#[test]
fn in_a_tile_a_bad_row_reaches_only_its_neighbours() {
    let relations = [0, 1].map(|seed| blocks(&[40, 21], 0.3, false, seed));
    let layer: Layer = &|relations, tensors| {
        attend_each(relations, u(&tensors[0]).dot(v(&tensors[1])) * 0.2, u(&tensors[2]))
    };
    let read: Vec<bool> = (0..61).map(|row| row != 5).collect();
    for bad in 0..3 {
        let mut tensors = inputs(&[&[61, 2, 20][..]; 3]);
        tensors[bad] = spoil(&tensors[bad], &read);
        let reference = relations.each_ref().map(Relation::materialized);
        let want = step(layer, &reference, &tensors, DType::F64, &Device::cpu()).unwrap();
        for device in variants() {
            let got = step(layer, &relations, &tensors, DType::F32, &device).unwrap();
            for (index, (got, want)) in got.iter().zip(&want).enumerate() {
                let agree = |(got, want): (f64, f64)| {
                    if want.is_finite() { (got - want).abs() < 1e-4 } else { !got.is_finite() }
                };
                let wrong = values(got).into_iter().zip(values(want)).position(|pair| !agree(pair));
                assert_eq!(wrong, None, "input {bad}, tensor {index} on {device}");
            }
        }
        assert!(values(&want[0])[..40 * 40].iter().any(|value| value.is_finite()));
    }
}

#[test]
fn a_product_keeps_the_digits_of_a_difference() {
    let relation = Relation::new(2, 2, &[1], &[0]).unwrap();
    for width in [2, 3, 20] {
        let mut points = vec![5.4e6; 2 * width];
        points[width] += 1.0;
        let (p, w) = (tensor(&points, &[2, width]), tensor(&vec![1.7; width], &[width, 1]));
        let gradient: Vec<f32> = (0..width).map(|axis| (axis == 0).into()).collect();
        let one = tensor(&[1.0, 1.0], &[2, 1]);
        let forms: [&dyn Fn(&Tensor) -> Expr; 5] = [
            &|w| (u(&p) - v(&p)).matmul(w),
            &|w| (u(&p) - v(&p)).matmul(w).relu(),
            &|w| (-v(&p) + u(&p)).matmul(w).relu(),
            &|w| (u(&p) - v(&p)).matmul(w).dot(v(&one)),
            &|w| concat([u(&p) + v(&p) * -1.0]).matmul(w).relu(),
        ];
        for form in forms {
            let layer = |relation: &Relation, w: &Tensor| relation.update_all(form(w), Reduce::Sum);
            check(&relation, &w, layer, [&[1.7, 0.0], &gradient]);
        }
        let stays_fused = relation.explain(None, forms[usize::from(width < 4)](&w)).unwrap();
        assert!(!stays_fused.to_string().contains("chunks"), "{stays_fused}");
    }
}

#[test]
fn an_edge_whose_value_is_minus_infinity_can_win() -> Result<()> {
    let relation = Relation::new(3, 3, &[0, 1, 2], &[0, 1, 1])?;
    let keep = flags(&[true, false, true]);
    for (dtype, width) in [(DType::F32, 1), (DType::F32, 9), (DType::F64, 1)] {
        let x = Tensor::full(&[3, width], f64::NEG_INFINITY, dtype, &device())?;
        for (message, winners) in [
            (u(&x), [0, 1, -1]),
            (concat([e(&x)]), [0, 1, -1]),
            (e(&x).mask(e(&keep)), [0, 2, -1]),
            (concat([e(&x)]).mask(concat([e(&keep.cast(dtype)?)])), [0, 2, -1]),
        ] {
            let want = winners.map(|winner| vec![winner; width]).concat();
            assert_eq!(relation.argmax(message)?.to_vec::<i64>()?, want);
        }
    }
    Ok(())
}
