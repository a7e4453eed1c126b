//! Finds each point's neighbours.
//!
//! A first pass counts the edges, so a list that is too long is refused before it is built. Where only
//! the nearest are kept, the search starts from a small radius, and doubles it for the points that
//! have too few.

use super::lattice::Lattice;
use super::neighbors::Neighbors;
use crate::backend::{Found, Frame, Grid, MAX_BINS};
use crate::topology::{MAX_COUNT, check_count};
use crate::{DType, Error, Ids, Result, Tensor};

/// A graph with no more points than this is not worth estimating a radius for.
const FEW: usize = 256;

/// An edge into each point from every other that is nearer than `cutoff`. `positions` has a row of
/// coordinates for each point.
pub fn radius_graph(positions: &Tensor, cutoff: f64) -> NeighborSearch {
    NeighborSearch::new("radius_graph", positions, Some(cutoff), None)
}

/// An edge into each point from the `k` others that are nearest, or from all if there are fewer.
/// Unlike [`Relation::knn_graph`](crate::Relation::knn_graph), it counts no point as its own neighbour.
pub fn knn_graph(positions: &Tensor, k: usize) -> NeighborSearch {
    NeighborSearch::new("knn_graph", positions, None, Some(k))
}

/// The settings of [`radius_graph`] or [`knn_graph`].
///
/// The search runs on the device of the positions, in time linear in the points and the edges, and
/// both devices give the same edges in the same order. The host reads only the cells and a few
/// numbers, so the search cannot be part of a [`Replay`](crate::Replay). Points are binned by their
/// first three coordinates; further ones count in the distance, but do not speed up the search.
#[derive(Clone, Debug)]
#[must_use]
pub struct NeighborSearch {
    op: &'static str,
    positions: Tensor,
    cutoff: Option<f64>,
    most: Option<usize>,
    sizes: Option<Vec<usize>>,
    cells: Option<Tensor>,
    periodic: Vec<[bool; 3]>,
    loops: bool,
}

/// One graph of the batch.
struct Member {
    lattice: Lattice,
    points: std::ops::Range<usize>,
    /// The most neighbours that a point gets.
    most: usize,
}

impl NeighborSearch {
    fn new(op: &'static str, positions: &Tensor, cutoff: Option<f64>, most: Option<usize>) -> Self {
        let (positions, periodic) = (positions.detach(), vec![[true; 3]]);
        Self { op, positions, cutoff, most, sizes: None, cells: None, periodic, loops: false }
    }

    /// Keeps the edges within the graphs of a batch, which have so many points, one after another.
    pub fn batch(self, sizes: &[usize]) -> Self {
        Self { sizes: Some(sizes.into()), ..self }
    }

    /// Makes space repeat. `cells` is `[3, 3]`, or `[graphs, 3, 3]`, with a cell's vectors as its
    /// rows. A cell may be slanted or smaller than the cutoff, and points may lie outside it.
    pub fn cells(self, cells: &Tensor) -> Self {
        Self { cells: Some(cells.clone()), ..self }
    }

    /// Along which of a cell's vectors space repeats, once for all graphs or for each. The default
    /// is all three.
    pub fn periodic(self, axes: &[[bool; 3]]) -> Self {
        Self { periodic: axes.into(), ..self }
    }

    /// Keeps only the `most` nearest neighbours of each point, nearest first. Of equally near ones,
    /// the lower id comes first.
    pub fn max_neighbors(self, most: usize) -> Self {
        Self { most: Some(self.most.map_or(most, |k| k.min(most))), ..self }
    }

    /// Whether each point is its own neighbour. The default is false. A point's periodic images
    /// always count.
    pub fn self_loops(self, loops: bool) -> Self {
        Self { loops, ..self }
    }

    /// Finds the edges, which are in the order of their destinations.
    pub fn build(self) -> Result<Neighbors> {
        let (op, device) = (self.op, self.positions.device());
        let (members, width) = (self.members()?, self.positions.shape()[1]);
        let sizes = members.iter().map(|member| member.points.len()).collect();
        let positions = self.positions.cast(DType::F64)?.contiguous()?;
        self.check_positions(&positions, &members)?;
        let room = |edges: usize| {
            let ends = || Tensor::empty(op, &[edges], DType::U32, device);
            let shifts =
                self.cells.as_ref().map(|_| Tensor::empty(op, &[edges, 3], DType::I32, device));
            Ok::<_, Error>(([ends()?, ends()?], shifts.transpose()?))
        };
        let finish = |(ends, shifts): (_, Option<Tensor>)| {
            let dtype = self.positions.dtype().wide();
            let shifts = shifts.map(|shifts| shifts.cast(dtype)).transpose()?;
            Neighbors::new(sizes, ends, self.cutoff, shifts.zip(self.cells.clone()))
        };
        if positions.is_empty() {
            return finish(room(0)?);
        }

        let cutoff = self.cutoff.unwrap_or(f64::INFINITY);
        let grid_of = |radii: &[f64]| {
            Grid::new(positions.view(), width, self.frames(&members, radii)?, self.loops)
        };
        let mut radii = vec![cutoff; members.len()];
        let mut grid = grid_of(&radii)?;
        // The ends and their checked copies, the shifts in two types, and the lengths.
        let each =
            24 + 24 * usize::from(self.cells.is_some()) + 8 * usize::from(self.most.is_some());
        let stats = device.memory_stats();
        // Another framework's allocator may have a little room that the system does not show.
        let limit = (stats.budget.saturating_sub(stats.live) / each).clamp(1 << 22, MAX_COUNT);
        let tally = match grid.count(limit)? {
            Ok(tally) => tally,
            Err(seen) => {
                let refusal = device.out_of_memory(op, &[seen], seen.saturating_mul(each));
                return check_count("edges", seen).and(Err(refusal));
            }
        };
        let (ends, shifts) = room(tally.edges)?;
        let squares =
            self.most.map(|_| Tensor::empty(op, &[tally.edges], DType::F64, device)).transpose()?;
        let found = Found {
            ends: ends.each_ref().map(Tensor::view),
            shifts: shifts.as_ref().map(Tensor::view),
            squares: squares.as_ref().map(Tensor::view),
        };
        if self.most.is_some() {
            let first: Vec<f64> =
                first_radii(&positions, &members)?.iter().map(|own| own.min(cutoff)).collect();
            if first != radii {
                (grid, radii) = (grid_of(&first)?, first);
            }
        }
        for round in 0.. {
            let left = grid.fill(&tally, &found)?;
            if !left.contains(&true) {
                break;
            }
            for (radius, _) in radii.iter_mut().zip(left).filter(|own| own.1) {
                if *radius == cutoff {
                    return Err(Error::invalid(op, "the positions changed during the search"));
                }
                // The few points that are left by then lie far from all others.
                *radius = cutoff.min(*radius * if round < 8 { 2.0 } else { 16.0 });
            }
            grid = grid_of(&radii)?;
        }
        drop((grid, tally, squares));
        finish((ends, shifts))
    }

    /// Checks the settings.
    fn members(&self) -> Result<Vec<Member>> {
        let (op, positions) = (self.op, &self.positions);
        positions.dtype().require_arithmetic(op)?;
        let &[count, width @ (1..)] = positions.shape() else {
            let problem =
                format!("positions are [points, coordinates], not {:?}", positions.shape());
            return Err(Error::shape(op, problem));
        };
        check_count("nodes", count)?;
        if let Some(cutoff) = self.cutoff.filter(|cutoff| !(1e-100..=1e100).contains(cutoff)) {
            return Err(Error::invalid(
                op,
                format!("the cutoff must be a finite length above zero, not {cutoff}"),
            ));
        }
        if self.most == Some(0) {
            return Err(Error::invalid(op, "the number of neighbours must be at least 1"));
        }
        let sizes = self.sizes.clone().unwrap_or_else(|| vec![count]);
        let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
        if total != count {
            let problem =
                format!("the batch's graphs have {total} points, and there are {count} positions");
            return Err(Error::shape(op, problem));
        }
        let (lattices, mut first) = (self.lattices(sizes.len(), width)?, 0);
        let member = |(size, lattice): (usize, Lattice)| {
            first += size;
            let others = lattice
                .thinnest()
                .map_or((size + usize::from(self.loops)).saturating_sub(1), |_| usize::MAX);
            Member {
                lattice,
                points: first - size..first,
                most: self.most.unwrap_or(usize::MAX).min(others),
            }
        };
        Ok(sizes.into_iter().zip(lattices).map(member).collect())
    }

    fn lattices(&self, graphs: usize, width: usize) -> Result<Vec<Lattice>> {
        let (op, Some(cells)) = (self.op, &self.cells) else {
            return Ok(vec![Lattice::OPEN; graphs]);
        };
        cells.dtype().require_arithmetic(op)?;
        self.positions.device().require_same(op, cells.device())?;
        if width != 3 || ![&[3, 3][..], &[1, 3, 3], &[graphs, 3, 3]].contains(&cells.shape()) {
            let problem = format!(
                "cells are [3, 3] or [{graphs}, 3, 3] beside positions of three coordinates, not {:?} beside {width}",
                cells.shape()
            );
            return Err(Error::shape(op, problem));
        }
        if ![1, graphs].contains(&self.periodic.len()) {
            let problem = format!(
                "periodic axes are given for {} graphs, not 1 or {graphs}",
                self.periodic.len()
            );
            return Err(Error::shape(op, problem));
        }
        let values = cells.detach().cast(DType::F64)?.to_vec::<f64>()?;
        let each =
            values.chunks(9).cycle().zip(self.periodic.iter().cycle()).take(graphs).enumerate();
        let lattice = |(graph, (cell, &periodic)): (usize, (&[f64], _))| {
            let problem =
                || format!("the cell of graph {graph} is singular or not finite: {cell:?}");
            Lattice::new(cell, periodic).ok_or_else(|| Error::invalid(op, problem()))
        };
        each.map(lattice).collect()
    }

    /// Refuses a coordinate that is not finite, or so large that `f32` could not count its shifts.
    fn check_positions(&self, positions: &Tensor, members: &[Member]) -> Result<()> {
        let thinnest =
            members.iter().filter_map(|member| member.lattice.thinnest()).min_by(f64::total_cmp);
        let limit = thinnest.map_or(1e100, |height| height * f64::from(1 << 22));
        if positions.abs()?.le(limit)?.sum_all()?.item()? == positions.len() as f64 {
            return Ok(());
        }
        let values = positions.to_vec::<f64>()?;
        let at = values.iter().position(|value| value.is_nan() || value.abs() > limit).unwrap_or(0);
        let (point, value) = (at / positions.shape()[1], values[at]);
        let problem = match value.is_finite() {
            true => format!(
                "position {point} has the coordinate {value:e}, past the limit of {limit:e}"
            ),
            false => format!("position {point} is not finite: it has the coordinate {value}"),
        };
        Err(Error::invalid(self.op, problem))
    }

    fn frames(&self, members: &[Member], radii: &[f64]) -> Result<Vec<Frame>> {
        let frame = |(graph, (member, &radius)): (usize, (&Member, &f64))| {
            member.lattice.frame(radius, member.points.end, member.most).ok_or_else(|| {
                let problem = format!("a search within {radius} would cover more than {MAX_BINS} images of the cell of graph {graph}");
                Error::invalid(self.op, problem)
            })
        };
        members.iter().zip(radii).enumerate().map(frame).collect()
    }
}

/// For each graph, a radius within which a point has about its most neighbours, or fewer. It comes
/// from the distance of a few points to the nearest of a sample, as if the points lay on a surface.
fn first_radii(positions: &Tensor, members: &[Member]) -> Result<Vec<f64>> {
    const SAMPLE: usize = 128;
    const PROBES: usize = 9;
    let whole = |member: &Member| member.lattice.thinnest().unwrap_or(f64::INFINITY);
    let mut radii: Vec<f64> = members.iter().map(whole).collect();
    let large: Vec<usize> =
        (0..members.len()).filter(|&at| members[at].points.len() > FEW).collect();
    if large.is_empty() {
        return Ok(radii);
    }
    let draw = |&graph: &usize| {
        let (points, mut rng) = (members[graph].points.clone(), crate::Rng::new(0));
        (0..SAMPLE + PROBES).map(move |_| points.start + rng.below(points.len()))
    };
    let drawn = positions.gather(&Ids::new(&large.iter().flat_map(draw).collect::<Vec<_>>())?)?;
    let drawn = drawn.reshape(&[large.len(), SAMPLE + PROBES, 1, positions.shape()[1]])?;
    let gaps =
        drawn.narrow(1, SAMPLE, PROBES)?.sub(&drawn.narrow(1, 0, SAMPLE)?.transpose(1, 2)?)?;
    let squares = gaps.square()?.sum(3)?;
    let mut nearest = squares.keep_or(&squares, f64::INFINITY)?.min(2)?.to_vec::<f64>()?;
    for (&graph, probes) in large.iter().zip(nearest.chunks_mut(PROBES)) {
        probes.sort_by(f64::total_cmp);
        let share = members[graph].most as f64 * SAMPLE as f64 / members[graph].points.len() as f64;
        radii[graph] = radii[graph].min((probes[PROBES / 2] * share).sqrt().max(1e-100));
    }
    Ok(radii)
}
