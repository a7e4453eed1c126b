//! The periodic cell of one graph, and the bins that a search cuts it into.

use std::array::from_fn;

use crate::backend::{Frame, MAX_BINS};

type Vector = [f64; 3];

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Vector, b: Vector) -> Vector {
    from_fn(|k| a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3])
}

fn length(a: Vector) -> f64 {
    dot(a, a).sqrt()
}

#[derive(Clone, Copy)]
pub(super) struct Lattice {
    /// Zeros along an open axis.
    vectors: [Vector; 3],
    /// For each axis, the unit normal of the other two.
    normals: [Vector; 3],
    /// The distance between a cell's two faces across each axis; `None` if it is open.
    heights: [Option<f64>; 3],
}

impl Lattice {
    pub const OPEN: Self = Self {
        vectors: [[0.0; 3]; 3],
        normals: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        heights: [None; 3],
    };

    /// The vectors of open axes are not read. `None` if the others are dependent or not finite.
    pub fn new(cell: &[f64], periodic: [bool; 3]) -> Option<Self> {
        let vectors: [Vector; 3] =
            from_fn(|k| from_fn(|i| if periodic[k] { cell[3 * k + i] } else { 0.0 }));
        // Each open axis gets a direction at right angles to those so far.
        let mut axes = vectors;
        for k in (0..3).filter(|&k| !periodic[k]) {
            let [a, b] = [1, 2].map(|step| axes[(k + step) % 3]);
            let known = if a == [0.0; 3] { b } else { a };
            let candidates = Self::OPEN.normals.map(|unit| cross(known, unit));
            let longest =
                candidates.into_iter().max_by(|a, b| length(*a).total_cmp(&length(*b)))?;
            axes[k] = [cross(a, b), longest, Self::OPEN.normals[k]]
                .into_iter()
                .find(|&own| own != [0.0; 3])?;
        }
        let mut lattice = Self { vectors, ..Self::OPEN };
        for k in 0..3 {
            let normal = cross(axes[(k + 1) % 3], axes[(k + 2) % 3]);
            let signed = dot(normal, axes[k]) / length(normal);
            if !(signed.is_finite() && signed.abs() > 1e-9 * length(axes[k])) {
                return None;
            }
            lattice.normals[k] = normal.map(|part| part / length(normal) * signed.signum());
            lattice.heights[k] = periodic[k].then_some(signed.abs());
        }
        Some(lattice)
    }

    /// The least distance at which the graph repeats, if it does.
    pub fn thinnest(&self) -> Option<f64> {
        self.heights.into_iter().flatten().min_by(f64::total_cmp)
    }

    /// The frame of a search within `radius`; `None` if that reaches too many images of the cell.
    pub fn frame(&self, radius: f64, end: usize, most: usize) -> Option<Frame> {
        // Bins are a little wider than the radius, so that rounding cannot hide a neighbour.
        let (width, mut visited) = (radius * (1.0 + 1e-6), 1.0);
        let (end, most) = (end as u32, most.min(u32::MAX as usize) as u32);
        let mut frame =
            Frame { square: radius * radius, end, most, ..bytemuck::Zeroable::zeroed() };
        frame.cell.copy_from_slice(self.vectors.as_flattened());
        for k in (0..3).filter(|_| radius.is_finite()) {
            let (bins, side) = self.heights[k].map_or((0.0, width), |height| {
                let bins = (height / width).floor().clamp(1.0, 1e6);
                (bins, height / bins)
            });
            let reach = (width / side).ceil();
            visited *= 2.0 * reach + 1.0;
            (frame.bins[k], frame.reach[k]) = (bins as u32, reach as u32);
            (0..3).for_each(|i| frame.to_bins[3 * k + i] = self.normals[k][i] / side);
        }
        (visited <= MAX_BINS as f64).then_some(frame)
    }
}
