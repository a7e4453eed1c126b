//! Neighbour lists against brute force, radial functions, and the potentials.

use fusegraph::geometry::{
    NeighborSearch, Neighbors, RadialBasis, cosine_cutoff, knn_graph, polynomial_cutoff,
    radius_graph,
};
use fusegraph::nn::{Painn, Params, Pass, SchNet};
use fusegraph::{DType, Device, Error, Ids, Reduce, Relation, Result, Rng, Tape, Tensor, e};

use crate::common::*;

/// The destination, the source, and the shift.
type Edge = (usize, usize, [i32; 3]);

fn doubles(values: &[f64], shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.to_vec(), shape, &device()).unwrap()
}

fn edges(neighbors: &Neighbors) -> Vec<Edge> {
    let shifts = neighbors.shifts().map(values);
    let shift =
        |edge: usize| [0, 1, 2].map(|k| shifts.as_ref().map_or(0, |all| all[3 * edge + k] as i32));
    neighbors
        .relation()
        .edges()
        .enumerate()
        .map(|(edge, (src, dst))| (dst, src, shift(edge)))
        .collect()
}

/// A seeded batch. Cells are slanted, some are smaller than the cutoff, and points lie outside them.
struct Scene {
    sizes: Vec<usize>,
    width: usize,
    points: Vec<f64>,
    cells: Option<(Vec<f64>, Vec<[bool; 3]>)>,
    loops: bool,
}

impl Scene {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let periodic = seed.is_multiple_of(2);
        let most = if periodic { 12 } else { [30, 30, 400][seed as usize % 3] };
        let sizes: Vec<usize> = (0..1 + rng.below(3)).map(|_| rng.below(most)).collect();
        let width = if periodic { 3 } else { 1 + rng.below(5) };
        let points =
            (0..sizes.iter().sum::<usize>() * width).map(|_| 6.0 * rng.uniform() - 3.0).collect();
        let mut cell = |_| {
            let side = [1.3, 2.5, 7.0][rng.below(3)];
            let vectors: Vec<f64> = (0..9)
                .map(|at| side * (f64::from(at % 4 == 0) + 0.4 * rng.uniform() - 0.2))
                .collect();
            (vectors, [0; 3].map(|_| rng.below(4) > 0))
        };
        let (cells, axes): (Vec<_>, Vec<_>) = sizes.iter().map(&mut cell).unzip();
        Self {
            cells: periodic.then(|| (cells.concat(), axes)),
            sizes,
            width,
            points,
            loops: seed.is_multiple_of(5),
        }
    }

    fn search(
        &self,
        device: &Device,
        start: impl Fn(&Tensor) -> NeighborSearch,
    ) -> Result<Neighbors> {
        let positions =
            doubles(&self.points, &[self.points.len() / self.width, self.width]).to(device)?;
        let search = start(&positions).batch(&self.sizes).self_loops(self.loops);
        match &self.cells {
            Some((cells, axes)) => {
                search.cells(&doubles(cells, &[axes.len(), 3, 3]).to(device)?).periodic(axes)
            }
            None => search,
        }
        .build()
    }

    /// Each point's `most` nearest within `cutoff`, as their squared lengths and edges in order.
    fn brute_force(&self, cutoff: f64, most: usize) -> Vec<(f64, Edge)> {
        let (mut found, mut first) = (Vec::new(), 0);
        for (graph, &size) in self.sizes.iter().enumerate() {
            let (cell, axes) = self.cells.as_ref().map_or((&[0.0; 9][..], [false; 3]), |own| {
                (&own.0[9 * graph..][..9], own.1[graph])
            });
            let [xs, ys, zs] = axes.map(|periodic| if periodic { -12..=12 } else { 0..=0 });
            let shifts: Vec<[i32; 3]> = xs
                .flat_map(|x| ys.clone().map(move |y| (x, y)))
                .flat_map(|(x, y)| zs.clone().map(move |z| [x, y, z]))
                .collect();
            for dst in first..first + size {
                let mut own = Vec::new();
                for (src, &shift) in (first..first + size)
                    .flat_map(|src| shifts.iter().map(move |shift| (src, shift)))
                {
                    let moved = |k: usize| {
                        if k < 3 {
                            (0..3).map(|i| f64::from(shift[i]) * cell[3 * i + k]).sum()
                        } else {
                            0.0
                        }
                    };
                    let gap = |k| {
                        self.points[src * self.width + k] - self.points[dst * self.width + k]
                            + moved(k)
                    };
                    let square: f64 = (0..self.width).map(|k| gap(k) * gap(k)).sum();
                    if square < cutoff * cutoff && (self.loops || src != dst || shift != [0; 3]) {
                        own.push((square, (dst, src, shift)));
                    }
                }
                own.sort_by(|a, b| a.partial_cmp(b).unwrap());
                found.extend(own.into_iter().take(most));
            }
            first += size;
        }
        found
    }
}

#[test]
fn neighbor_lists_equal_brute_force_and_both_devices_agree() {
    in_parallel(if small_sizes() { 8 } else { 40 }, |seed| {
        let scene = Scene::new(seed as u64);
        let mut want: Vec<Edge> =
            scene.brute_force(2.1, usize::MAX).into_iter().map(|own| own.1).collect();
        let found = scene.search(&device(), |own| radius_graph(own, 2.1)).unwrap();
        let mut got = edges(&found);
        assert_eq!(
            got,
            edges(&scene.search(&Device::cpu(), |own| radius_graph(own, 2.1)).unwrap())
        );
        assert!(got.is_sorted_by_key(|edge| edge.0));
        got.sort();
        want.sort();
        assert_eq!(got, want, "seed {seed}");

        let positions = doubles(&scene.points, &[scene.points.len() / scene.width, scene.width]);
        type Search<'a> = &'a dyn Fn(&Tensor) -> NeighborSearch;
        let nearest: [(f64, Search); 2] = [
            (2.1, &|own| radius_graph(own, 2.1).max_neighbors(4)),
            (if scene.cells.is_some() { 20.0 } else { 1e9 }, &|own| knn_graph(own, 4)),
        ];
        for (cutoff, start) in nearest {
            let (found, want) =
                (scene.search(&device(), start).unwrap(), scene.brute_force(cutoff, 4));
            // A point's images on both sides are equally near, so the shifts may differ.
            assert!(
                edges(&found)
                    .iter()
                    .map(|own| (own.0, own.1))
                    .eq(want.iter().map(|own| (own.1.0, own.1.1))),
                "seed {seed}"
            );
            let squares = found
                .relation()
                .apply_edges(found.vectors(&positions).unwrap().square().sum())
                .unwrap();
            let want = Vec::from_iter(want.iter().map(|own| own.0));
            assert_close(&squares, &doubles(&want, &[want.len(), 1]), 1e-12, "lengths");
        }
    });
}

#[test]
fn a_far_point_and_repeated_points_get_their_nearest() -> Result<()> {
    let line = Vec::from_iter((0..600).map(|at| f64::from(at / 2)).chain([1e12]));
    let found = edges(&knn_graph(&doubles(&line, &[601, 1]), 2).build()?);
    let sources = |dst: usize| [found[2 * dst].1, found[2 * dst + 1].1];
    assert_eq!([sources(0), sources(301), sources(600)], [[1, 2], [300, 298], [598, 599]]);
    assert_eq!(knn_graph(&doubles(&[7.0; 300], &[300, 1]), 3).build()?.relation().num_edges(), 900);
    assert_eq!(radius_graph(&doubles(&[], &[0, 3]), 1.0).build()?.relation().num_edges(), 0);
    Ok(())
}

#[test]
fn bad_settings_are_named() {
    let (points, cube) =
        (randn(&[4, 3], 0), tensor(&[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0], &[3, 3]));
    for cutoff in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_fails(radius_graph(&points, cutoff).build(), "cutoff must be");
    }
    let flat = tensor(&[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0], &[3, 3]);
    let near = || radius_graph(&points, 1.0);
    assert_fails(near().cells(&flat).build(), "cell of graph 0 is singular");
    assert!(near().cells(&flat).periodic(&[[true, true, false]]).build().is_ok());
    assert_fails(near().cells(&cube.mul(f64::NAN).unwrap()).build(), "not finite");
    assert_fails(near().cells(&cube.mul(1e-3).unwrap()).build(), "images of the cell");
    assert_fails(near().cells(&points).build(), "cells are [3, 3]");
    assert_fails(near().batch(&[1, 2]).build(), "have 3 points, and there are 4");
    assert_fails(knn_graph(&points, 0).build(), "at least 1");
    assert_fails(
        knn_graph(&tensor(&[0.0, f32::NAN], &[2, 1]), 1).build(),
        "position 1 is not finite",
    );
    assert_fails(knn_graph(&tensor(&[1e9; 3], &[1, 3]), 1).cells(&cube).build(), "past the limit");
}

#[test]
fn a_list_past_the_budget_is_refused_before_it_is_built() -> Result<()> {
    let own = fresh_device();
    let points = Tensor::randn(&[if small_sizes() { 3000 } else { 200_000 }, 3], 0, &own)?;
    own.set_memory_limit(Some((64 << 20).into()));
    let refusal = radius_graph(&points, 100.0).build().unwrap_err();
    assert!(matches!(refusal, Error::OutOfMemory { op: "radius_graph", .. }), "{refusal}");
    assert!(own.memory_stats().peak < 32 << 20);
    assert_eq!(
        radius_graph(&points.narrow(0, 0, 3000)?, 100.0)
            .max_neighbors(2)
            .build()?
            .relation()
            .num_edges(),
        6000
    );
    Ok(())
}

#[test]
fn the_gradient_of_the_cell_is_the_virial() -> Result<()> {
    let tape = Tape::new();
    let (point, cell) = (
        doubles(&[0.3; 3], &[1, 3]),
        tape.watch(&doubles(&[2.0, 0.0, 0.0, 0.0, 9.0, 0.0, 0.0, 0.0, 9.0], &[3, 3])),
    );
    let found = radius_graph(&point, 3.0).cells(&cell).build()?;
    let energy = found.relation().update_all(found.vectors(&point)?.square().sum(), Reduce::Sum)?;
    assert_eq!(
        values(tape.backward(&energy)?.get(&cell)?),
        [8.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    );
    Ok(())
}

#[test]
fn radial_functions_have_their_textbook_values() -> Result<()> {
    let (relation, lengths) =
        (Relation::new(1, 1, &[0; 3], &[0; 3])?, doubles(&[0.0, 1.0, 3.0], &[3, 1]));
    let (half, rest) = (std::f64::consts::FRAC_PI_2, (-2f64).exp());
    let all = [
        (
            RadialBasis::gaussian(2, 2.0, DType::F64, &device())?
                .expand(e(&lengths) * 2.0)
                .narrow_last(1, 1),
            [(-0.5f64).exp(), 1.0, rest],
        ),
        (
            RadialBasis::bessel(1, 2.0, DType::F64, &device())?.expand(e(&lengths)),
            [half, 1.0, -1.0 / 3.0],
        ),
        (cosine_cutoff(e(&lengths), 2.0), [1.0, 0.5, 0.0]),
        (
            polynomial_cutoff(e(&lengths), 2.0, 6),
            [1.0, 1.0 - 28.0 / 64.0 + 48.0 / 128.0 - 21.0 / 256.0, 0.0],
        ),
    ];
    for (index, (value, want)) in all.into_iter().enumerate() {
        assert_close(
            &relation.apply_edges(value)?,
            &doubles(&want, &[3, 1]),
            1e-12,
            &format!("function {index}"),
        );
    }
    assert_fails(RadialBasis::gaussian(1, 2.0, DType::F32, &device()), "from 2");
    assert_fails(RadialBasis::bessel(1, 0.0, DType::F32, &device()), "cutoff");
    Ok(())
}

#[test]
fn a_potential_refuses_neighbors_that_stop_short_of_its_cutoff() -> Result<()> {
    let (mut params, points) = (Params::new(&device(), 0)?, Tensor::randn(&[2, 3], 0, &device())?);
    let model = SchNet::builder(5.0).width(4).build(params.scope(""))?;
    let (found, species) = (radius_graph(&points, 4.0).build()?, Ids::new(&[1, 1])?);
    assert_fails(model.forward(&params.eval(), &found, &species, &points), "stopped at 4");
    Ok(())
}

#[test]
fn potentials_turn_with_the_molecule_and_train_on_forces() -> Result<()> {
    let mut params = Params::with_dtype(&device(), 0, DType::F64)?;
    let schnet = SchNet::builder(2.5)
        .width(6)
        .layers(2)
        .basis(5)
        .species(3)
        .build(params.scope("schnet"))?;
    let painn =
        Painn::builder(2.5).width(6).layers(2).basis(5).species(3).build(params.scope("painn"))?;
    let (points, species) =
        (randn(&[7, 3], 0).cast(DType::F64)?, Ids::new(&[0, 1, 2, 0, 1, 1, 2])?);
    let forces = |pass: &Pass, points: &Tensor| {
        let (neighbors, points) =
            (radius_graph(points, 2.5).batch(&[4, 3]).build()?, pass.watch(points));
        let energies = schnet
            .forward(pass, &neighbors, &species, &points)?
            .add(&painn.forward(pass, &neighbors, &species, &points)?)?;
        let totals = neighbors.graph().readout_nodes("_N", &energies, Reduce::Sum)?;
        assert_eq!(neighbors.graph().broadcast_nodes("_N", &totals)?.shape(), [7, 1]);
        pass.gradient(&totals, &points)
    };
    let turn = doubles(&[0.6, 0.8, 0.0, 0.0, 0.0, 1.0, 0.8, -0.6, 0.0], &[3, 3]);
    let pass = params.eval_with_gradients();
    let (plain, turned) =
        (forces(&pass, &points)?, forces(&pass, &points.matmul(&turn)?.add(5.0)?)?);
    assert_close(&turned.mul(1e3)?, &plain.matmul(&turn)?.mul(1e3)?, 1e-9, "turned forces");

    let gradients = pass.backward(&plain.square()?.sum_all()?)?;
    let state = params.state()?;
    for name in [
        "schnet.interactions.0.filter.0.weight",
        "painn.interactions.1.filters.2.weight",
        "painn.interactions.0.mix.weight",
    ] {
        let (gradient, direction) = (
            gradients.named(&params, name)?.clone(),
            randn(state[name].shape(), 1).cast(DType::F64)?,
        );
        let mut loss = |step: f64| {
            let mut moved = state.clone();
            moved.insert(name.into(), state[name].add(&direction.mul(step)?)?);
            params.load(&moved)?;
            forces(&params.eval_with_gradients(), &points)?.square()?.sum_all()?.item()
        };
        let (numeric, exact) =
            ((loss(1e-5)? - loss(-1e-5)?) / 2e-5, gradient.mul(&direction)?.sum_all()?.item()?);
        assert!((numeric - exact).abs() < 1e-5 * exact.abs(), "{name}: {numeric} against {exact}");
    }
    Ok(())
}
