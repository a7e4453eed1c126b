//! Folds a batch's values into the outputs.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::Machine;
use super::batch::Segment;
use super::code::{Index, Term};
use super::rows::{BatchRows, EDGES_AHEAD, Extent, request};
use super::sum::RowSums;
use crate::backend::Address;
use crate::backend::NO_SLOT;
use crate::backend::cpu::halves::round;
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::Real;
use crate::ir::{Mode, Reduce, Target};

impl<T: Real, L: Lanes<T>> Machine<'_, T, L> {
    #[inline(always)]
    pub(super) fn combine(&self, task: usize, opens_task: bool) {
        let call = self.job.launch.call;
        // SAFETY: see `Machine`. A row, a partial result, an edge and a task's totals each belong
        // to one task at a time.
        unsafe {
            match call.program.mode {
                Mode::Reduce { by, .. } if !by.has_winner() => {}
                Mode::Softmax { .. } if call.heads.is_multiple_of(4) => self.softmax::<4>(),
                Mode::Softmax { .. } => self.softmax::<1>(),
                Mode::Reduce { by, .. } => {
                    return self.lanes.enter(
                        #[inline(always)]
                        || self.extremum(by == Reduce::Max),
                    );
                }
            }
            self.execute(&self.job.code.weighted);
            for (index, output) in call.program.outputs.iter().enumerate() {
                match output.target {
                    Target::Edge => self.write_edges(index),
                    Target::Row => self.sum(index, self.batch.segments()),
                    Target::Total => {
                        let (row, end) = (task as u32, self.batch.len as u8);
                        let (slot, opens) = (NO_SLOT, opens_task);
                        self.sum(
                            index,
                            &[Segment { row, slot, start: 0, end, opens, closes: false }],
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn extent(&self, output: usize) -> Extent {
        let call = self.job.launch.call;
        let width = call.widths[usize::from(call.program.outputs[output].width)];
        Extent { heads: call.heads, width }
    }

    #[inline(always)]
    unsafe fn write_edges(&self, output: usize) {
        let value = self.rows::<T>(self.job.code.outputs[output][0].value);
        let Extent { heads, width } = self.extent(output).flattened(&[value]);
        let view = self.job.launch.call.outputs[output];
        let to = BatchRows {
            base: view.host::<T>(),
            index: self.batch.index(Index::Edge),
            stride: heads * width,
            head_stride: width,
            ahead: EDGES_AHEAD,
            skip: 0,
        };
        if view.dtype.is_half() {
            for (edge, head) in (0..self.batch.len * heads).map(|at| (at / heads, at % heads)) {
                let at = (to.index[edge] as usize * heads + head) * width;
                // SAFETY: see `Machine`; the output has a row for each edge.
                unsafe {
                    let to = from_raw_parts_mut(view.host::<u16>().add(at), width);
                    round(view.dtype, from_raw_parts(value.at(edge, head), width), to);
                }
            }
            return;
        }
        for edge in 0..self.batch.len {
            value.request(edge);
            request(to.later(edge, 0), 1);
            for head in 0..heads {
                let (from, to) = (value.at(edge, head), to.at(edge, head).cast_mut());
                // SAFETY: see `Machine`; the output has a row for each edge.
                unsafe {
                    // A copy of a known length needs no call.
                    match width {
                        1 => to.copy_from_nonoverlapping(from, 1),
                        4 => to.copy_from_nonoverlapping(from, 4),
                        _ => to.copy_from_nonoverlapping(from, width),
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn sum(&self, output: usize, segments: &[Segment]) {
        let (launch, code, extent) = (self.job.launch, &self.job.code, self.extent(output));
        let (terms, factors) = (&code.outputs[output], |slot| self.slot(slot).cast_const());
        let softmax = matches!(launch.call.program.mode, Mode::Softmax { .. });
        for (index, &Term { scale, value }) in terms.iter().enumerate() {
            let value = self.rows(value);
            let sums = RowSums {
                segments,
                value,
                extent: if scale.is_none() { extent.flattened(&[value]) } else { extent },
                scale: scale.map(factors),
                carry: (softmax && index == 0).then(|| factors(code.carry)),
                finish: (softmax && index + 1 == terms.len()).then(|| factors(code.finish)),
                first: index == 0,
                adding: launch.call.adds_to(output),
                whole: launch.call.outputs[output].ptr(),
                partial: launch.partials[output],
            };
            // SAFETY: see `Machine`. A softmax's terms all have a scale, and so keep their heads.
            unsafe { sums.run(self.lanes) };
        }
    }

    #[inline(always)]
    unsafe fn extremum(&self, largest: bool) {
        let (launch, code) = (self.job.launch, &self.job.code);
        let (value, extent) = (self.rows::<T>(code.outputs[0][0].value), self.extent(0));
        let Extent { heads, width } =
            if code.control.is_none() { extent.flattened(&[value]) } else { extent };
        for segment in self.batch.segments() {
            let len = heads * width;
            let out = segment.destination::<T>(launch.call.outputs[0], launch.partials[0], len);
            let winners = segment.destination::<u32>(launch.call.extra, launch.partial_extra, len);
            // SAFETY: the output and the winners have `heads * width` elements a row.
            let (out, winners) =
                unsafe { (from_raw_parts_mut(out, len), from_raw_parts_mut(winners, len)) };
            if segment.opens {
                out.fill(T::ZERO);
                winners.fill(u32::MAX);
            }
            for i in segment.edges() {
                value.request(i);
                let edge = self.batch.index(self.job.winners)[i];
                for head in 0..heads {
                    // SAFETY: see `Machine`.
                    let (values, masked) = unsafe {
                        let masked = code
                            .control
                            .is_some_and(|keep| *self.slot(keep).add(i * heads + head) == T::ZERO);
                        (from_raw_parts(value.at(i, head), width), masked)
                    };
                    let (out, winners) =
                        (&mut out[head * width..][..width], &mut winners[head * width..][..width]);
                    for column in 0..if masked { 0 } else { width } {
                        let wins = (winners[column] == u32::MAX)
                            | values[column].beats(out[column], largest);
                        out[column] = if wins { values[column] } else { out[column] };
                        winners[column] = if wins { edge } else { winners[column] };
                    }
                }
            }
        }
    }
}
