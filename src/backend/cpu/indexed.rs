//! Kernels that move elements: strided copies and casts, gathers and scatters.

use half::{bf16, f16};

use super::elementwise::{PIECE, for_runs};
use super::lanes::{prefetch, vectorized};
use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::backend::calls::{Convert, Gather, Scatter};
use crate::backend::{Address, View};
use crate::{DType, Reduce};

/// Calls a function with an unsigned type of the element's size.
macro_rules! by_size {
    ($dtype:expr, $function:ident($($arg:expr),*)) => {
        match $dtype {
            DType::Bool | DType::U8 | DType::I8 => $function::<u8>($($arg),*),
            DType::U16 | DType::I16 | DType::F16 | DType::BF16 => $function::<u16>($($arg),*),
            DType::U32 | DType::I32 | DType::F32 => $function::<u32>($($arg),*),
            DType::U64 | DType::I64 | DType::F64 => $function::<u64>($($arg),*),
        }
    };
}

pub(super) fn convert(cpu: &Cpu, call: &Convert) {
    if call.from.dtype == call.to.dtype {
        return by_size!(call.to.dtype, copy(cpu, call));
    }
    let [from_stride, to_stride] =
        call.walk.strides.each_ref().map(|strides| strides[strides.len() - 1]);
    cpu.threads.ranges(call.walk.len(), PIECE, |range| {
        for_runs(&call.walk, range, |_, [from, to], len| {
            for i in 0..len {
                // SAFETY: the walk stays within both tensors, and visits each output once.
                unsafe {
                    write(call.to, to + i * to_stride, read(call.from, from + i * from_stride))
                };
            }
        });
    });
}

fn copy<T: Copy>(cpu: &Cpu, call: &Convert) {
    let strides = call.walk.strides.each_ref().map(|strides| strides[strides.len() - 1]);
    cpu.threads.ranges(call.walk.len(), PIECE, |range| {
        // SAFETY: the walk stays within both tensors, and visits each output once.
        for_runs(&call.walk, range, |_, [from, to], len| unsafe {
            let (from, to) = (call.from.host::<T>().add(from), call.to.host::<T>().add(to));
            match strides {
                [1, 1] => from.copy_to_nonoverlapping(to, len),
                _ => (0..len).for_each(|i| to.add(i * strides[1]).write(*from.add(i * strides[0]))),
            }
        });
    });
}

/// Any element, exactly.
#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Float(f64),
}

#[inline(always)]
unsafe fn read(View { ptr, dtype, .. }: View, index: usize) -> Number {
    macro_rules! get {
        ($type:ty) => {
            // SAFETY: the caller passes an index within the tensor.
            unsafe { *ptr.host::<$type>().add(index) }.into()
        };
    }
    match dtype {
        DType::Bool | DType::U8 => Number::Integer(get!(u8)),
        DType::U16 => Number::Integer(get!(u16)),
        DType::U32 => Number::Integer(get!(u32)),
        DType::U64 => Number::Integer(get!(u64)),
        DType::I8 => Number::Integer(get!(i8)),
        DType::I16 => Number::Integer(get!(i16)),
        DType::I32 => Number::Integer(get!(i32)),
        DType::I64 => Number::Integer(get!(i64)),
        DType::F16 => Number::Float(get!(f16)),
        DType::BF16 => Number::Float(get!(bf16)),
        DType::F32 => Number::Float(get!(f32)),
        DType::F64 => Number::Float(get!(f64)),
    }
}

#[inline(always)]
unsafe fn write(View { ptr, dtype, .. }: View, index: usize, number: Number) {
    macro_rules! cast {
        ($type:ty) => {
            match number {
                Number::Integer(value) => value as $type,
                Number::Float(value) => value as $type,
            }
        };
    }
    macro_rules! put {
        ($type:ty, $value:expr) => {{
            let value = $value;
            // SAFETY: the caller passes an index within the tensor.
            unsafe { ptr.host::<$type>().add(index).write(value) }
        }};
    }
    match dtype {
        DType::Bool => put!(u8, u8::from(cast!(f64) != 0.0)),
        DType::U8 => put!(u8, cast!(u8)),
        DType::U16 => put!(u16, cast!(u16)),
        DType::U32 => put!(u32, cast!(u32)),
        DType::U64 => put!(u64, cast!(u64)),
        DType::I8 => put!(i8, cast!(i8)),
        DType::I16 => put!(i16, cast!(i16)),
        DType::I32 => put!(i32, cast!(i32)),
        DType::I64 => put!(i64, cast!(i64)),
        DType::F16 => put!(f16, f16::from_f64(cast!(f64))),
        DType::BF16 => put!(bf16, bf16::from_f64(cast!(f64))),
        DType::F32 => put!(f32, cast!(f32)),
        DType::F64 => put!(f64, cast!(f64)),
    }
}

pub(super) fn gather(cpu: &Cpu, call: &Gather) {
    by_size!(call.out.dtype, gather_as(cpu, call));
}

fn gather_as<T: Copy + Default>(cpu: &Cpu, call: &Gather) {
    let (Gather { rows, width, repeat, .. }, ids) = (*call, call.ids.ptr());
    // SAFETY: ids select rows of the input and its winners, and tasks write disjoint rows.
    cpu.threads.ranges(rows, PIECE / width, |range| unsafe {
        for row in range {
            let (source, tag) = if ids.is_null() {
                (row / repeat, row % repeat)
            } else {
                let ids = slice::<u32>(ids, 0, rows);
                let ahead = ids[(row + 8).min(rows - 1)] as usize;
                prefetch(call.input.host::<T>().add(ahead * width).cast());
                (ids[row] as usize, row)
            };
            let out = slice_mut::<T>(call.out, row * width, width);
            out.copy_from_slice(slice(call.input, source * width, width));
            if !call.winners.is_null() {
                let winners = slice::<u32>(call.winners, source * width, width);
                let losers =
                    out.iter_mut().zip(winners).filter(|(_, winner)| **winner != tag as u32);
                losers.for_each(|(value, _)| *value = T::default());
            }
        }
    });
}

pub(super) fn scatter<T: Real>(cpu: &Cpu, call: &Scatter) {
    let (groups, width) = (call.ids.len(), call.width);
    // SAFETY: the call was checked to have a bound for each group, within the positions.
    let (ids, offsets) =
        unsafe { (slice::<u32>(call.ids, 0, groups), slice::<u32>(call.offsets, 0, groups + 1)) };
    // SAFETY: as above.
    let positions = unsafe { slice::<u32>(call.positions, 0, offsets[groups] as usize) };
    cpu.threads.ranges(groups, PIECE / (width * positions.len() / groups).max(1), |range| {
        vectorized!(T, cpu.simd, {
            for group in range {
                let start = ids[group] as usize * width;
                // SAFETY: ids are distinct rows of the output.
                let out = unsafe { slice_mut::<T>(call.out, start, width) };
                let members = &positions[offsets[group] as usize..offsets[group + 1] as usize];
                for (rank, &position) in members.iter().enumerate() {
                    // SAFETY: positions are rows of the input.
                    let input = unsafe { slice::<T>(call.input, position as usize * width, width) };
                    if call.by == Reduce::Sum {
                        (0..width).for_each(|i| out[i] += input[i]);
                        continue;
                    }
                    // SAFETY: the winners have the output's shape.
                    let winners = unsafe { slice_mut::<u32>(call.winners, start, width) };
                    for i in 0..width {
                        if rank == 0 || input[i].beats(out[i], call.by == Reduce::Max) {
                            (out[i], winners[i]) = (input[i], position);
                        }
                    }
                }
            }
        });
    });
}
