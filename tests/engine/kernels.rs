//! Forces each kernel variant and compares it with the reference: gathers, split hubs, dense
//! tiles, blocks of neighbours, chunks, complete relations and each SIMD level.

use fusegraph::{DType, Device, End, Reduce, Relation, Rng, Simd, Tensor};
use fusegraph::{attend_each, concat, e, shared, u, v};

use crate::common::*;
use crate::reference::{Layer, compare_on, inputs, step};

/// The GPU, or the CPU at each SIMD level that it has.
pub fn variants() -> Vec<Device> {
    if on_cuda() {
        return vec![device()];
    }
    let levels =
        [Simd::Baseline, Simd::Avx2, Simd::Avx512].into_iter().filter(|simd| simd.is_supported());
    levels.map(|simd| Device::cpu_builder().simd(simd).build().unwrap()).collect()
}

fn compare(what: &str, relations: &[Relation], inputs: &[Tensor], layer: Layer) {
    compare_on(&variants(), DType::F32, what, relations, inputs, layer);
}

/// Random edges, a hub at each end that is split on every device, and nodes without edges.
fn with_hubs(nodes: usize) -> Relation {
    let mut rng = Rng::new(1);
    let mut end = |hub: bool| if hub { 3 } else { rng.below(nodes - 4) };
    let (src, dst): (Vec<_>, Vec<_>) = (0..4600)
        .map(|edge| (end(edge % 2 == 0 && edge < 4300), end(edge % 2 == 1 && edge < 4300)))
        .unzip();
    Relation::new(nodes, nodes, &src, &dst).unwrap()
}

#[test]
fn attention_with_split_hubs_at_many_widths() {
    let (nodes, all) =
        (60, [(4, 32), (1, 7), (8, 8), (3, 33), (1, 100), (2, 300), (5, 1), (1, 1100)]);
    let sizes = &all[..if small_sizes() { 2 } else { all.len() }];
    in_parallel(sizes.len(), |index| {
        let (heads, width) = sizes[index];
        let rows = [nodes, heads, width];
        let tensors = inputs(&[&rows, &rows, &[nodes, heads, 1], &[heads, width]]);
        let scale = (width as f64).powf(-0.5);
        compare(
            &format!("{heads} x {width}"),
            &[with_hubs(nodes)],
            &tensors,
            &|relations, tensors| {
                let [x, y, own, a] = tensors else { unreachable!() };
                let scores = [
                    u(x).dot(v(y)) * scale,
                    (u(own) + v(own)).leaky_relu(0.2),
                    (u(x) + v(y)).leaky_relu(0.2).dot(shared(a)) * scale,
                    (u(x) - v(y)).square().sum() * -scale,
                ];
                scores.into_iter().map(|score| relations[0].attend(score, u(x))).collect()
            },
        );
    });
}

#[test]
fn plain_sums_with_split_hubs_at_many_widths() {
    let all = [(60, 1, 7), (60, 3, 33), (60, 4, 32), (60, 1, 2), (60, 2, 123), (60, 5, 16)];
    for &(nodes, heads, width) in &all[..if small_sizes() { 2 } else { all.len() }] {
        let (what, tensors) = (format!("{heads} x {width}"), inputs(&[&[nodes, heads, width]]));
        compare(&what, &[with_hubs(nodes)], &tensors, &|relations, tensors| {
            Ok(vec![relations[0].update_all(u(&tensors[0]), Reduce::Sum)?])
        });
    }
}

/// The CPU walks 13 MB of neighbours in four blocks: forward on the first relation, and backward on
/// its reverse. Rows lie in all blocks, in one, or in none, and the hub is split as well.
#[test]
fn neighbours_in_blocks_at_either_end() {
    let (many, few, width) = if small_sizes() { (50, 12, 4) } else { (6600, 12, 250) };
    let mut rng = Rng::new(2);
    let (far, near): (Vec<_>, Vec<_>) = (0..if small_sizes() { 60 } else { 2600 })
        .map(|edge| match edge % 50 {
            0 => (rng.below(10), 5),
            1 => (many - 1, 6),
            2..10 => (rng.below(many), rng.below(5)),
            _ => (rng.below(many), 7),
        })
        .unzip();
    for relation in [Relation::new(many, few, &far, &near), Relation::new(few, many, &near, &far)] {
        let relation = relation.unwrap();
        let [src, dst] = [relation.num_src(), relation.num_dst()].map(|rows| [rows, 2, width]);
        let mut tensors = inputs(&[&src, &dst, &[2, width], &[far.len(), 2, 1], &[far.len()]]);
        if !on_cuda() && relation.num_src() == many {
            let plan = relation.explain(None, u(&tensors[0])).unwrap().to_string();
            assert_eq!(plan.contains("in 4 blocks of neighbours"), !small_sizes(), "{plan}");
        }
        tensors[4] = tensors[4].relu().unwrap().cast(DType::Bool).unwrap();
        compare("blocks", &[relation], &tensors, &|relations, tensors| {
            let [x, y, a, weight, keep] = tensors else { unreachable!() };
            let score = (u(x) + v(y)).leaky_relu(0.2).dot(shared(a)) / 16.0 + e(weight);
            Ok(vec![
                relations[0].attend(score.mask(e(keep)), u(x).dropout(0.3, 1) + v(y))?,
                relations[0].update_all(u(x) * e(weight), Reduce::Mean)?,
            ])
        });
    }
}

/// A GPU with 50 MB of cache walks 140,000 neighbours in three blocks, whether it or the host has the edges.
#[test]
fn a_gpu_resumes_each_row_from_block_to_block() -> fusegraph::Result<()> {
    let (many, few, mut rng) = (140_000, 4, Rng::new(3));
    let (far, near): (Vec<_>, Vec<_>) = (0..1100)
        .map(|edge| match edge % 50 {
            0 => (many - 1 - rng.below(10), 0),
            1..4 => (rng.below(many), 1),
            _ => (rng.below(many), 2),
        })
        .unzip();
    for is_reversed in [false, true] {
        let on_host = Relation::new(many, few, &far, &near)?;
        let (src, dst) = on_host.to_tensors(&device())?;
        let resident = Relation::from_tensors(many, few, &src, &dst)?;
        let relation = if is_reversed { on_host.reverse() } else { resident };
        // Only the rows of `few` are walked, since the others would take the simulator long.
        let far_rows = randn(&[many, 2, 4], 5);
        let tensors = inputs(&[&[few, 2, 4], &[2, 4], &[far.len(), 2, 1]]);
        let layer: Layer = &|relations, x| {
            let forward = if is_reversed { relations[0].reverse() } else { relations[0].clone() };
            let rows = u(&far_rows.to(x[0].device())?.cast(DType::BF16)?.cast(x[0].dtype())?);
            let score = (rows.clone() + v(&x[0])).tanh().dot(shared(&x[1])) + e(&x[2]);
            Ok(vec![
                forward.attend(score.clone(), rows.clone() + v(&x[0]))?,
                forward.edge_softmax(score, End::Dst)?,
                forward.update_all(rows * e(&x[2]) * v(&x[0]), Reduce::Sum)?,
            ])
        };
        let plan = on_host.explain(None, u(&far_rows))?.to_string();
        assert!(!on_simulator() || plan.contains("blocks of neighbours"), "{plan}");
        compare("resumed", std::slice::from_ref(&relation), &tensors, layer);
        if !is_reversed {
            crate::reference::compare_in_halves("resumed", &[relation], &tensors, layer);
        }
    }
    Ok(())
}

/// Later passes add to the gradients of earlier ones, but not to a tensor that something else holds.
#[test]
fn gradients_add_up_in_place_over_relations_and_ends() {
    let relations = [with_hubs(40), random_relation(40, 40, 90, 1), with_hubs(40)];
    let tensors = inputs(&[&[40, 2, 12], &[40, 2, 1], &[40, 1, 12]]);
    compare("in place", &relations, &tensors, &|relations, tensors| {
        let [x, own, common] = tensors else { unreachable!() };
        let score = (u(x) + u(common)).dot(v(x)) * 0.2 + u(own) * v(own);
        let mut outputs = attend_each(relations, score, u(x))?;
        outputs.push(relations[1].update_all(u(x), Reduce::Sum)?.add(x)?);
        Ok(outputs)
    });
}

#[test]
fn reducers_softmax_and_dropout_with_split_hubs() {
    let relation = with_hubs(40);
    let mut tensors =
        inputs(&[&[40, 2, 12], &[relation.num_edges(), 2, 1], &[relation.num_edges()]]);
    tensors[2] = tensors[2].relu().unwrap().cast(DType::Bool).unwrap();
    compare("hubs", &[relation], &tensors, &|relations, tensors| {
        let ([x, weight, keep], relation) = (tensors, &relations[0]) else { unreachable!() };
        Ok(vec![
            relation.update_all(u(x), Reduce::Mean)?,
            relation.update_all(u(x) * e(weight), Reduce::Max)?,
            relation.update_all((u(x) + e(weight)).mask(e(keep)), Reduce::Min)?,
            relation.update_all(u(x).mask(e(keep)), Reduce::Mean)?,
            relation.edge_softmax(e(weight).mask(e(keep)), End::Src)?,
            relation.attend(e(weight).mask(e(keep)), u(x).dropout(0.4, 7))?,
        ])
    });
}

/// Dense blocks of the given sizes with shuffled edges. `strays` adds what tiles cannot hold:
/// edges between distant nodes, a repeated edge, and nodes outside every block.
pub fn blocks(sizes: &[usize], density: f64, strays: bool, seed: u64) -> Relation {
    let (mut rng, mut edges, mut first) = (Rng::new(seed), Vec::new(), 0);
    for &size in sizes {
        edges.extend(
            (0..size * size)
                .map(|cell| (first + cell % size, first + cell / size))
                .filter(|_| rng.uniform() < density),
        );
        first += size;
    }
    let nodes = if strays { first + 600 } else { first };
    if strays {
        edges.extend([edges[5], (nodes - 1, 2), (0, nodes - 2), (nodes - 3, nodes - 2)]);
    }
    rng.shuffle(&mut edges);
    let (src, dst): (Vec<_>, Vec<_>) = edges.into_iter().unzip();
    Relation::new(nodes, nodes, &src, &dst).unwrap()
}

#[test]
fn dense_tiles_at_several_sizes_densities_and_widths() {
    let cases: [(&[usize], f64, bool, _, usize); 4] = [
        (&[12, 72, 33, 49], 0.84, false, [1, 300, 300], 3),
        (&[17, 3, 130, 9, 40], 0.4, true, [2, 17, 35], 2),
        (&[16, 24], 1.0, false, [3, 32, 16], 9),
        (&[20, 11], 0.7, true, [1, 64, 64], 1),
    ];
    for (sizes, density, strays, [heads, key_width, value_width], count) in cases {
        let relations: Vec<_> =
            (0..count).map(|seed| blocks(sizes, density, strays, seed as u64)).collect();
        let keys = [relations[0].num_dst(), heads, key_width];
        let tensors = inputs(&[&keys, &keys, &[keys[0], heads, value_width]]);
        let score =
            |tensors: &[Tensor]| u(&tensors[0]).dot(v(&tensors[1])) / (key_width as f64).sqrt();
        let plan = relations[0].explain(Some(score(&tensors)), u(&tensors[2])).unwrap().to_string();
        assert!(
            plan.contains("dense tiles") && plan.contains("gather for 0 edges") != strays,
            "{plan}"
        );
        for values in [0, 2] {
            compare(&format!("{sizes:?}"), &relations, &tensors, &|relations, tensors| {
                attend_each(relations, score(tensors), u(&tensors[values]))
            });
        }
    }
}

#[test]
fn what_does_not_fuse_runs_in_several_chunks() {
    let (relation, width) = (with_hubs(50), if on_cuda() { 20_000 } else { 2048 });
    let tensors = inputs(&[&[50, width], &[width, 3], &[relation.num_edges(), 3]]);
    let mlp = |tensors: &[Tensor]| {
        ((u(&tensors[0]) * v(&tensors[0])).tanh().matmul(&tensors[1]) * 0.05 + e(&tensors[2]))
            .sigmoid()
    };
    if !small_sizes() {
        let placed: Vec<_> = tensors
            .iter()
            .map(|own| own.cast(DType::F64).unwrap().to(&device()).unwrap())
            .collect();
        let plan = relation.explain(None, mlp(&placed)).unwrap().to_string();
        assert!(plan.contains("chunks of") && !plan.contains("chunks of 4600"), "{plan}");
    }
    let tensors = if small_sizes() {
        inputs(&[&[50, 4], &[4, 3], &[relation.num_edges(), 3]])
    } else {
        tensors
    };
    compare_on(
        &[device()],
        DType::F64,
        "edge MLP",
        &[relation],
        &tensors,
        &|relations, tensors| {
            let relation = &relations[0];
            Ok(vec![
                relation.apply_edges(mlp(tensors))?,
                relation.update_all(mlp(tensors), Reduce::Max)?,
                relation.attend(
                    mlp(tensors).sum(),
                    concat([mlp(tensors), v(&tensors[0])]).dropout(0.3, 1),
                )?,
            ])
        },
    );
}

#[test]
fn a_complete_relation_equals_its_stored_edges() {
    let complete = Relation::complete(70, 9).unwrap();
    let (src, dst): (Vec<_>, Vec<_>) = complete.edges().unzip();
    let tensors = inputs(&[&[70, 2, 8], &[9, 2, 8]]);
    let layer: Layer = &|relations, tensors| {
        let (x, y) = (&tensors[0], &tensors[1]);
        Ok(vec![
            relations[0].attend(u(x).dot(v(y)), u(x).dropout(0.2, 3))?,
            relations[0].update_all(u(x) * v(y), Reduce::Max)?,
        ])
    };
    let want = step(
        layer,
        &[Relation::new(70, 9, &src, &dst).unwrap().materialized()],
        &tensors,
        DType::F64,
        &Device::cpu(),
    )
    .unwrap();
    for (got, want) in step(layer, std::slice::from_ref(&complete), &tensors, DType::F32, &device())
        .unwrap()
        .iter()
        .zip(&want)
    {
        assert_close(got, want, 1e-5, "complete");
    }
    assert_fails(complete.apply_edges(u(&randn(&[70], 0))), "stores no edges");
}

/// The gradient's kernel is cut into slabs for the wide vector, but writes the narrow one.
#[test]
fn slabs_stay_within_a_narrower_vector() {
    compare(
        "two widths",
        &[random_relation(5, 5, 20, 0)],
        &inputs(&[&[5, 256], &[20, 1024]]),
        &|relations, tensors| {
            Ok(vec![
                relations[0]
                    .update_all(u(&tensors[0]) + e(&tensors[1].detach()).sum(), Reduce::Sum)?,
            ])
        },
    );
}

#[test]
fn unaligned_views_are_read_correctly() {
    let tensors = inputs(&[&[30 * 8 + 1]]);
    compare("offset", &[random_relation(30, 30, 100, 0)], &tensors, &|relations, tensors| {
        let x = tensors[0].narrow(0, 1, 240)?.reshape(&[30, 8])?;
        Ok(vec![relations[0].attend(u(&x).dot(v(&x)) * 0.3, u(&x))?])
    });
}

#[test]
#[ignore = "needs 18 GB of memory on the device"]
fn large_tensor_is_addressed_to_its_last_row() {
    let (rows, width, device) = (7_200_000, 300, fresh_device());
    assert!(rows * width > 1 << 31);
    let numbers =
        Tensor::from_vec((0..rows).map(|row| row as f32).collect(), &[rows, 1], &device).unwrap();
    let x = numbers.add(&Tensor::full(&[width], 1.0, DType::F32, &device).unwrap()).unwrap();
    let relation =
        Relation::new(rows, rows, &[rows - 1, rows - 2, 0], &[rows - 1, rows - 1, 1]).unwrap();
    let last = |tensor: Tensor| values(&tensor.narrow(0, rows - 1, 1).unwrap());
    assert_eq!(
        last(relation.update_all(u(&x), Reduce::Sum).unwrap()),
        vec![(2 * rows - 1) as f64; width]
    );
    assert_eq!(last(relation.attend(u(&numbers) * 1e3, u(&x)).unwrap()), vec![rows as f64; width]);
}

/// The last pair's number is 2^32 - 1 in 32 bits, which must not be taken for "no winner".
#[test]
#[ignore = "visits 2^32 pairs three times"]
fn large_complete_relation_has_a_winner_for_every_node() -> fusegraph::Result<()> {
    let (side, tape) = (1 << 16, fusegraph::Tape::new());
    let x = tape.watch(&tensor(&(0..side).map(|row| row as f32).collect::<Vec<_>>(), &[side]));
    // With one source more, destination `d` meets that number at source `2^32 - 1 - d (side + 1)`.
    let first_wins = tensor(&[vec![7.0], vec![0.0; side]].concat(), &[side + 1]);
    let out = Relation::complete(side + 1, side)?.update_all(u(&first_wins), Reduce::Max)?;
    assert_eq!(values(&out), vec![7.0; side]);
    let out = Relation::complete(side, side)?.update_all(u(&x), Reduce::Max)?;
    let gradient = values(tape.backward(&out.sum_all()?)?.get(&x)?);
    assert_eq!((gradient[side - 1], gradient.iter().sum::<f64>()), (side as f64, side as f64));
    Ok(())
}
