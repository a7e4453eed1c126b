//! The vector operations in AVX2 (`V3`) and AVX-512 (`V4`).

use std::arch::x86_64::*;

use pulp::x86::{V3, V4};

use super::Lanes;

/// Methods that are one instruction each, which the level's value proves to exist.
macro_rules! instructions {
    ($set:ident: $splat:ident, $add:ident, $mul:ident; $fma:ident: $mul_add:ident) => {
        #[inline(never)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            self.vectorize(work)
        }

        #[inline(always)]
        fn splat(self, value: f32) -> Self::Vector {
            self.$set.$splat(value)
        }

        #[inline(always)]
        fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            self.$set.$add(a, b)
        }

        #[inline(always)]
        fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            self.$set.$mul(a, b)
        }

        #[inline(always)]
        fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
            self.$fma.$mul_add(a, b, c)
        }
    };
}

impl Lanes<f32> for V3 {
    type Vector = __m256;
    type Part = __m256i;
    const LEN: usize = 8;
    const MANY_REGISTERS: bool = false;

    instructions!(avx: _mm256_set1_ps, _mm256_add_ps, _mm256_mul_ps; fma: _mm256_fmadd_ps);

    #[inline(always)]
    fn sums(self, [a, b, c, d]: [__m256; 4]) -> [f32; 4] {
        let avx = self.avx;
        let halves = avx._mm256_hadd_ps(avx._mm256_hadd_ps(a, b), avx._mm256_hadd_ps(c, d));
        let [low, high]: [__m128; 2] = pulp::cast(halves);
        pulp::cast(self.sse._mm_add_ps(low, high))
    }

    #[inline(always)]
    fn first(self, count: usize) -> __m256i {
        let lanes = pulp::cast([0i32, 1, 2, 3, 4, 5, 6, 7]);
        self.avx2._mm256_cmpgt_epi32(self.avx._mm256_set1_epi32(count as i32), lanes)
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const f32, part: __m256i) -> __m256 {
        // SAFETY: the mask covers the elements that the caller vouches for.
        unsafe { _mm256_maskload_ps(from, part) }
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut f32, part: __m256i, value: __m256) {
        // SAFETY: as above.
        unsafe { _mm256_maskstore_ps(to, part, value) }
    }
}

impl Lanes<f32> for V4 {
    type Vector = __m512;
    type Part = __mmask16;
    const LEN: usize = 16;
    const MANY_REGISTERS: bool = true;

    instructions!(avx512f: _mm512_set1_ps, _mm512_add_ps, _mm512_mul_ps; avx512f: _mm512_fmadd_ps);

    #[inline(always)]
    fn sums(self, vectors: [__m512; 4]) -> [f32; 4] {
        let (half, [a, b, c, d, e, f, g, h]): (V3, [__m256; 8]) = (*self, pulp::cast(vectors));
        half.sums([half.add(a, b), half.add(c, d), half.add(e, f), half.add(g, h)])
    }

    #[inline(always)]
    fn first(self, count: usize) -> __mmask16 {
        ((1u32 << count) - 1) as u16
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const f32, part: __mmask16) -> __m512 {
        // SAFETY: the mask covers the elements that the caller vouches for.
        unsafe { _mm512_maskz_loadu_ps(part, from) }
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut f32, part: __mmask16, value: __m512) {
        // SAFETY: as above.
        unsafe { _mm512_mask_storeu_ps(to, part, value) }
    }
}
