//! The cells of a matrix that are not zero, and the way to the kernels that visit only those.

use std::sync::Once;

use super::calls::Noise;
use super::cpu::Cpu;
use super::view::Check;
use super::{Address, Buffer, Device, View};
use crate::{DType, Error, Result};

const OP: &str = "skipping_zeros";

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Cell {
    pub column: u32,
    pub value: f32,
}

/// Of an `f32` matrix on the host. Each span lies within `cells`, apart from the others, and its
/// cells' columns are below the width.
pub(crate) struct Nonzeros {
    pub(super) shape: [usize; 2],
    pub(super) len: usize,
    /// The first and the end of each row's cells, as two `u32`.
    pub(super) spans: Buffer,
    pub(super) cells: Buffer,
    /// Done once the whole matrix is in the memory that stands for it.
    written: Once,
}

impl Nonzeros {
    /// `None` if more than `most` of the `values` are not zero, or if the device has no such kernels.
    pub fn of(
        values: View,
        shape @ [rows, width]: [usize; 2],
        most: usize,
    ) -> Result<Option<Self>> {
        let device = values.device;
        if device.backend().as_cpu().is_none() || values.dtype != DType::F32 || rows * width == 0 {
            return Ok(None);
        }
        Check { device, kernel: OP }.reads(values, DType::F32, &shape)?;
        // SAFETY: the view is that many `f32` on the host.
        let values = unsafe { std::slice::from_raw_parts(values.host::<f32>(), rows * width) };
        let len = values.iter().filter(|&&value| value != 0.0).count();
        if len > most || u32::try_from(len.max(width)).is_err() {
            return Ok(None);
        }
        let (found, mut end) = (Self::room(device, shape, len)?, 0);
        for (row, values) in values.chunks(width).enumerate() {
            let first = end;
            let kept = (0..).zip(values).filter(|own| *own.1 != 0.0).take(len - first);
            for (column, &value) in kept {
                // SAFETY: `end` stays below `len`.
                unsafe { found.cells.host::<Cell>().add(end).write(Cell { column, value }) };
                end += 1;
            }
            // SAFETY: there is a span for each row.
            unsafe { found.spans.host::<[u32; 2]>().add(row).write([first as u32, end as u32]) };
        }
        found.written.call_once(|| ());
        Ok(Some(found))
    }

    fn room(device: &Device, shape: [usize; 2], len: usize) -> Result<Self> {
        let [spans, cells] =
            [shape[0], len.max(1)].map(|count| Buffer::new(device, OP, &[count], 8));
        Ok(Self { shape, len, spans: spans?, cells: cells?, written: Once::new() })
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn kernels(&self, kernel: &'static str) -> Result<(&Cpu, Check<'_>)> {
        let device = self.cells.device();
        let cpu = device.backend().as_cpu().ok_or_else(|| Error::invalid(OP, "not on the host"))?;
        Ok((cpu, Check { device, kernel }))
    }

    /// The cells that dropout leaves.
    pub fn dropout(&self, noise: Noise) -> Result<Self> {
        let (cpu, check) = self.kernels("dropout")?;
        noise.check(check)?;
        let left = Self::room(check.device, self.shape, self.len)?;
        cpu.drop_cells(self, noise, &left);
        Ok(left)
    }

    /// Writes the whole matrix to the start of `room`, unless it was taken from there or has been
    /// written.
    pub fn complete(&self, room: &Buffer) {
        self.written.call_once(|| {
            let out = room.view(0, DType::F32, usize::MAX);
            if let Ok((cpu, check)) = self.kernels(OP)
                && check.writes(out, DType::F32, &self.shape).is_ok()
            {
                cpu.place_cells(self, out);
            }
        });
    }

    /// Writes the product of the matrix, or of its transpose, with the `n` columns of `right`.
    pub fn multiply(&self, transposed: bool, right: View, n: usize, out: View) -> Result<()> {
        let ((cpu, check), [rows, width]) = (self.kernels("matmul")?, self.shape);
        let [m, k] = if transposed { [width, rows] } else { [rows, width] };
        check.that(n > 0, "the product is empty")?;
        check.reads(right, DType::F32, &[k, n])?;
        check.writes(out, DType::F32, &[m, n])?;
        if transposed {
            return cpu.spread_cells(self, right, n, out);
        }
        cpu.gather_cells(self, right, n, out);
        Ok(())
    }
}
