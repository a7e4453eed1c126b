//! Random expressions against the reference and against finite differences, and the planner's
//! promises about hoisting.

use fusegraph::{
    DType, Device, End, Expr, Ids, Reduce, Relation, Result, Rng, Tensor, concat, e, lookup,
    shared, u, v,
};

use crate::common::*;
use crate::kernels::blocks;
use crate::reference::{HALVES, Layer, check_curvature, inputs, rounding, spoil, step};

type Stage<'a> = &'a dyn Fn(Expr) -> Expr;

/// Draws an expression of shape `[heads, width]`, or `[heads, 1]` if not `wide`, or narrower.
/// Each operand goes through `stage`.
fn draw(rng: &mut Rng, tensors: &[Tensor], stage: Stage, wide: bool, depth: usize) -> Expr {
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
        table,
        matrices,
    ] = tensors
    else {
        unreachable!()
    };
    let choice = rng.below(if depth == 0 { 5 } else { 44 });
    let [edges, heads, width] = *edge.shape() else { unreachable!() };
    let types = || Ids::new(&(0..edges).map(|edge| edge * edge % 3).collect::<Vec<_>>()).unwrap();
    let cut = rng.below(width);
    let mixed = wide && rng.below(3) > 0;
    let mut next = |wide| stage(draw(rng, tensors, stage, wide, depth.saturating_sub(1)));
    match (choice, wide) {
        (0, _) => u(if wide { src } else { src_scalar }),
        (1, _) => v(if wide { dst } else { dst_scalar }),
        (2, true) => e(edge),
        (3, true) => shared(parameter) * u(one_head),
        (2..=4, true) => u(src),
        (2..=4, false) => e(edge_scalar) + v(dst_scalar),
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
        (22 | 23, true) => concat([next(true), next(true)]).matmul(stacked) * 0.3,
        (19..=21, false) => next(true).dot(next(true)) * 0.3,
        (22, false) => next(true).sum() * 0.3,
        (23, false) => next(true).mean(),
        (24, _) => next(wide).sin() + next(mixed).cos(),
        (25, _) => next(wide).silu(),
        (26, _) => next(wide).gelu(),
        (27, _) => next(wide).softplus().log1p(),
        (28, _) => (next(wide).square() + 0.5).pow(next(mixed).tanh()),
        (29, _) => (next(wide).tanh().pow(3.0) + 1.5).pow(-1.5),
        (30, _) => next(wide).clamp(-0.7, 0.9),
        // The numbers rule out ties, at which there is no derivative.
        (31, _) => next(wide).maximum(next(mixed) + 0.123).minimum(next(false) + 0.777),
        (32, _) => next(false).gt(0.111).select(next(wide), next(mixed)),
        (33, _) => {
            next(wide) * (next(mixed).le(0.222) + next(false).lt(0.333) - next(false).ge(0.444))
        }
        (34, _) => next(wide) + e(edge_scalar).relu().eq(0.0) * next(false).ne(7.0),
        (35 | 36, false) => (next(true) + 0.555).norm() * 0.3,
        (37 | 38, false) => next(true).narrow_last(cut, 1),
        (39 | 40, false) => next(true).matmul(&square.narrow(1, cut, 1).unwrap()) * 0.3,
        (_, false) => next(false).sum_over(0) * next(false) * 0.3,
        (35, true) => next(true).layer_norm(0.1),
        (36, true) => next(true).softmax(),
        (37, true) => next(true).log_softmax() * 0.3,
        (38, true) => {
            let value = next(true);
            concat([value.clone().narrow_last(cut, width - cut), value.narrow_last(0, cut)])
        }
        (39, true) => {
            next(true).outer(next(true)).tanh().sum_over(1).reshape(&[heads, width]) * 0.3
        }
        (40, true) => lookup(table, &types()) * next(mixed),
        (41, true) => next(true).matmul_by_type(matrices, &types()) * 0.3,
        (42, true) => next(true).matmul_each(next(true).outer(v(dst)).tanh()) * 0.3,
        (_, true) => next(false).matmul(&square.narrow(0, cut, 1).unwrap()),
    }
}

/// A seeded operation on seeded expressions, and its tensors.
struct Case {
    seed: usize,
    rng: Rng,
    tensors: Vec<Tensor>,
}

impl Case {
    fn new(seed: usize, mut rng: Rng, relation: &Relation, [heads, width]: [usize; 2]) -> Self {
        let (sources, targets, edges) =
            (relation.num_src(), relation.num_dst(), relation.num_edges());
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
        let keep = (0..edges).map(|_| !seed.is_multiple_of(3) || rng.below(4) > 0).collect();
        tensors.push(Tensor::from_vec(keep, &[edges], &Device::cpu()).unwrap());
        tensors.extend(inputs(&[&[3, heads, width], &[3, width, width]]));
        Self { seed, rng, tensors }
    }

    /// On a small random relation.
    fn drawn(seed: usize) -> (Self, [Relation; 1]) {
        let mut rng = Rng::new(seed as u64);
        let [sources, targets, edges, heads, width] =
            [9, 9, 40, 4, 20].map(|bound| 1 + rng.below(bound));
        let relation = random_relation(sources, targets, edges, seed as u64);
        (Self::new(seed, rng, &relation, [heads, width]), [relation])
    }

    fn run(&self, relations: &[Relation], tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_in(&|value| value, relations, tensors)
    }

    /// As PyTorch would run it: each operand becomes a tensor, and so is rounded to its type.
    fn run_stepwise(&self, relations: &[Relation], tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_in(&|value| e(&relations[0].apply_edges(value).unwrap()), relations, tensors)
    }

    fn run_in(&self, stage: Stage, on: &[Relation], tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let (seed, mut rng) = (self.seed, self.rng.clone());
        let (relation, keep) = (&on[0], e(&tensors[10]));
        let [score, message] =
            [seed % 5 == 0, true].map(|wide| stage(draw(&mut rng, tensors, stage, wide, 3)));
        let masked = |expr: Expr| if seed % 3 == 0 { expr.mask(keep.clone()) } else { expr };
        // The edge's own term rules out ties, at which there is no derivative.
        let distinct = |expr: Expr| expr + e(&tensors[2]).tanh();
        if seed % 8 == 7 {
            let (both, apart) = (message.clone() * score, masked(distinct(message.clone())));
            return relation.update_many([
                (masked(message), Some([Reduce::Sum, Reduce::Mean][seed / 8 % 2])),
                (apart.clone(), Some([Reduce::Max, Reduce::Min, Reduce::Std][seed / 24 % 3])),
                (masked(both).exp().tanh(), None),
                (apart, Some(Reduce::Mean)),
            ]);
        }
        Ok(vec![match seed % 7 {
            0 => relation.apply_edges(masked(message + score).exp().tanh())?,
            1 => relation.edge_softmax(masked(score), [End::Src, End::Dst][seed % 2])?,
            2 => relation.update_all(masked(message), [Reduce::Sum, Reduce::Mean][seed % 2])?,
            3 => relation.update_all(
                masked(distinct(message)),
                [Reduce::Max, Reduce::Min, Reduce::Std][seed / 21 % 3],
            )?,
            _ => relation.attend(masked(score), message)?,
        }])
    }

    /// The tensors with NaN and infinities in every row that no unmasked edge reads.
    fn spoiled(&self, relation: &Relation) -> Vec<Tensor> {
        let keep = self.tensors[10].to_vec::<bool>().unwrap();
        let (mut sources, mut targets) =
            (vec![false; relation.num_src()], vec![false; relation.num_dst()]);
        for ((src, dst), _) in relation.edges().zip(&keep).filter(|edge| *edge.1) {
            (sources[src], targets[dst]) = (true, true);
        }
        let mut tensors = self.tensors.clone();
        let read = [(&[0, 4, 7][..], &sources), (&[1, 5], &targets), (&[2, 6], &keep)];
        for (indices, read) in read {
            indices.iter().for_each(|&index| tensors[index] = spoil(&tensors[index], read));
        }
        tensors
    }

    /// Compares a run on spoiled tensors with the reference on the clean ones.
    fn compare(&self, dtype: DType, relations: &[Relation], layer: Layer) {
        let reference = [relations[0].materialized()];
        let want = step(layer, &reference, &self.tensors, DType::F64, &Device::cpu()).unwrap();
        let (spoiled, limit) =
            (self.spoiled(&relations[0]), if dtype == DType::F64 { 1e-11 } else { 2e-4 });
        for (relations, device) in [(relations, device()), (&reference, Device::cpu())] {
            let got = step(layer, relations, &spoiled, dtype, &device).unwrap();
            for (index, (got, want)) in got.iter().zip(&want).enumerate() {
                let what = format!("seed {}: tensor {index} in {dtype} on {device}", self.seed);
                assert_close(got, want, limit, &what);
            }
        }
    }
}

/// `FUSEGRAPH_EXPRESSIONS` sets how many are drawn.
fn count() -> usize {
    let default = if small_sizes() {
        8
    } else if on_cuda() {
        70
    } else {
        700
    };
    setting("FUSEGRAPH_EXPRESSIONS", default)
}

#[test]
fn random_expressions_match_the_reference_and_finite_differences() {
    in_parallel(count(), |seed| {
        let (case, relations) = Case::drawn(seed);
        let layer: Layer = &|relations, tensors| case.run(relations, tensors);
        case.compare(DType::F64, &relations, layer);
        check_curvature(layer, &relations, &case.tensors, 1, &format!("seed {seed}")).unwrap();
    });
}

#[test]
fn random_expressions_have_second_derivatives() {
    in_parallel(count() / 4, |seed| {
        let (case, relations) = Case::drawn(seed);
        let layer: Layer = &|relations, tensors| case.run(relations, tensors);
        check_curvature(layer, &relations, &case.tensors, 2, &format!("seed {seed}")).unwrap();
    });
}

/// A case is far if its error is over a few roundings, and also over twice that of rounding after
/// each step. A rounding may cross a kink or change a winner, so a few cases may be far.
#[test]
fn random_expressions_stay_near_the_reference_in_16_bits() {
    let far = std::sync::Mutex::new(Vec::new());
    in_parallel(count() / 2, |seed| {
        let ((mut case, relations), dtype) = (Case::drawn(seed), HALVES[seed / 8 % 2]);
        for tensor in case.tensors.iter_mut().filter(|own| own.dtype().is_float()) {
            *tensor = tensor.cast(dtype).unwrap().cast(DType::F32).unwrap();
        }
        let layer: Layer = &|relations, tensors| case.run(relations, tensors);
        let want =
            step(layer, &[relations[0].materialized()], &case.tensors, DType::F64, &Device::cpu())
                .unwrap();
        let got = step(layer, &relations, &case.spoiled(&relations[0]), dtype, &device()).unwrap();
        assert!(got.iter().all(|own| own.dtype() == dtype), "seed {seed}");
        let stepwise: Layer = &|relations, tensors| case.run_stepwise(relations, tensors);
        let plain = step(stepwise, &relations, &case.tensors, dtype, &Device::cpu()).unwrap();
        let [ours, plain] = [got, plain].map(|found| {
            let errors = found.iter().zip(&want).map(|(found, want)| error(found, want));
            errors.inspect(|own| assert!(own.is_finite(), "seed {seed}")).fold(0.0, f64::max)
        });
        let worst = ours / rounding(dtype).max(2.0 * plain);
        far.lock().unwrap().extend((worst > 1.0).then_some((seed, worst)));
    });
    let far = far.into_inner().unwrap();
    println!("seeds, and by what factor they are too far from the reference: {far:.1?}");
    assert!(far.len() <= count() / 20 + 1);
}

#[test]
fn random_expressions_match_the_reference_in_f32() {
    in_parallel(count(), |seed| {
        let (case, relations) = Case::drawn(seed);
        case.compare(DType::F32, &relations, &|relations, tensors| case.run(relations, tensors));
    });
}

/// Queries, keys and values are random expressions of one endpoint, and some nodes within the
/// blocks have no edge.
#[test]
fn random_expressions_match_the_reference_on_tiles() {
    in_parallel(count() / 7, |seed| {
        let mut rng = Rng::new(seed as u64);
        let sizes = [0; 3].map(|_| 14 + rng.below(30));
        let dense = blocks(&sizes, 0.5 + rng.uniform() / 2.0, seed % 2 == 1, seed as u64);
        let stays =
            |&(src, dst): &(usize, usize)| src.max(dst) > 600 || (src % 7 != 3 && dst % 9 != 4);
        let (src, dst): (Vec<_>, Vec<_>) = dense.edges().filter(stays).unzip();
        let relations = [Relation::new(dense.num_src(), dense.num_dst(), &src, &dst).unwrap()];
        let sizes = [1 + rng.below(3), 16 + rng.below(25)];
        let case = Case::new(3 * seed + 1, rng, &relations[0], sizes);
        case.compare(DType::F32, &relations, &|relations, tensors| {
            let mut rng = case.rng.clone();
            let mut rows = |end: Expr| {
                (0..rng.below(3)).fold(end, |rows, _| match rng.below(4) {
                    0 => rows.matmul(&tensors[8]) * 0.2,
                    1 => (rows * shared(&tensors[3])).tanh(),
                    2 => (rows.square() + 0.5).log(),
                    _ => rows.elu(),
                })
            };
            let score = rows(u(&tensors[0])).dot(rows(v(&tensors[1]))) * 0.2;
            let message = rows(u(&tensors[0]));
            if tensors[0].dtype() == DType::F32 && tensors[0].device() == &device() {
                let plan = relations[0].explain(Some(score.clone()), message.clone())?.to_string();
                assert!(plan.contains("dense tiles"), "{plan}");
            }
            Ok(vec![relations[0].attend(score, message)?])
        });
    });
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
