//! The few vector operations that the compiler does not find by itself, at each SIMD level.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;

use super::real::Real;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Simd {
    /// What every processor of the architecture has: SSE2, or NEON.
    Baseline,
    /// AVX2 and FMA.
    Avx2,
    /// AVX-512 F, BW, CD, DQ and VL.
    Avx512,
}

impl Simd {
    /// Whether this processor has these instructions.
    pub fn is_supported(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        match self {
            Self::Avx2 => return pulp::x86::V3::is_available(),
            Self::Avx512 => return pulp::x86::V4::is_available(),
            Self::Baseline => {}
        }
        self == Self::Baseline
    }

    pub(crate) fn best() -> Self {
        [Self::Avx512, Self::Avx2]
            .into_iter()
            .find(|simd| simd.is_supported())
            .unwrap_or(Self::Baseline)
    }

    pub(super) fn run(self, kernel: impl LaneJob<f32>) {
        #[cfg(target_arch = "x86_64")]
        match (self, pulp::x86::V4::try_new(), pulp::x86::V3::try_new()) {
            (Self::Avx512, Some(v4), _) => {
                return v4.enter(
                    #[inline(always)]
                    || kernel.run(v4),
                );
            }
            (Self::Avx2, _, Some(v3)) => {
                return v3.enter(
                    #[inline(always)]
                    || kernel.run(v3),
                );
            }
            _ => {}
        }
        kernel.run(Portable);
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Baseline => "baseline SIMD",
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX-512",
        })
    }
}

/// Code that is compiled once for each SIMD level. `run`, and all that it calls on a hot path,
/// must be `#[inline(always)]` to inherit the level.
pub(super) trait LaneJob<T: Real> {
    fn run<L: Lanes<T>>(self, lanes: L);
}

pub(super) trait Lanes<T: Real>: Copy {
    type Vector: Copy;
    /// Some first lanes of a vector.
    type Part: Copy;
    const LEN: usize;
    /// Whether there are 32 vector registers rather than 16.
    const MANY_REGISTERS: bool;

    /// Runs `work` in a function of its own at this level, which keeps register allocation local.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;
    fn splat(self, value: T) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The sum of each vector's lanes, in an order that does not depend on its place.
    fn sums(self, vectors: [Self::Vector; 4]) -> [T; 4];

    /// The first `count <= LEN` lanes.
    fn first(self, count: usize) -> Self::Part;
    /// Reads the elements of `part`; the other lanes are zero.
    unsafe fn load_part(self, from: *const T, part: Self::Part) -> Self::Vector;
    /// Writes the elements of `part`.
    unsafe fn store_part(self, to: *mut T, part: Self::Part, value: Self::Vector);

    #[inline(always)]
    unsafe fn load(self, from: *const T) -> Self::Vector {
        // SAFETY: the caller passes `LEN` readable elements.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, value: Self::Vector) {
        // SAFETY: the caller passes `LEN` writable elements.
        unsafe { to.cast::<Self::Vector>().write_unaligned(value) }
    }
}

/// Arrays of four, which the compiler maps to the baseline's registers.
#[derive(Clone, Copy)]
pub(super) struct Portable;

impl<T: Real> Lanes<T> for Portable {
    type Vector = [T; 4];
    type Part = usize;
    const LEN: usize = 4;
    const MANY_REGISTERS: bool = false;

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: T) -> [T; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn add(self, a: [T; 4], b: [T; 4]) -> [T; 4] {
        [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
    }

    #[inline(always)]
    fn mul_add(self, a: [T; 4], b: [T; 4], c: [T; 4]) -> [T; 4] {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn mul(self, a: [T; 4], b: [T; 4]) -> [T; 4] {
        [a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]]
    }

    #[inline(always)]
    fn sums(self, vectors: [[T; 4]; 4]) -> [T; 4] {
        vectors.map(|a| (a[0] + a[2]) + (a[1] + a[3]))
    }

    #[inline(always)]
    fn first(self, count: usize) -> usize {
        count
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const T, count: usize) -> [T; 4] {
        if count == 4 {
            // SAFETY: the caller passes four elements.
            return unsafe { self.load(from) };
        }
        // SAFETY: only the first `count` elements are read.
        std::array::from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { T::ZERO })
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut T, count: usize, value: [T; 4]) {
        // SAFETY: only the first `count` elements are written.
        (0..4).filter(|&lane| lane < count).for_each(|lane| unsafe { *to.add(lane) = value[lane] });
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Runs plain loops compiled for `$simd`. Expands to a closure that the level's function inlines.
/// It takes what it uses by value: behind a reference, each store could change a scalar, and the
/// loop would not vectorise.
macro_rules! vectorized {
    ($T:ty, $simd:expr, $body:block) => {
        <$T>::vectorize(
            $simd,
            $crate::backend::cpu::lanes::Loops(
                #[inline(always)]
                move || $body,
            ),
        )
    };
}
pub(super) use vectorized;

pub(super) struct Loops<F>(pub F);

impl<T: Real, F: FnOnce()> LaneJob<T> for Loops<F> {
    #[inline(always)]
    fn run<L: Lanes<T>>(self, _: L) {
        self.0();
    }
}
