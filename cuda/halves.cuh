// The two 16-bit float types. They only store numbers: a kernel widens them to `float` as it loads,
// and rounds to the nearest, with ties to even, as it stores. NVRTC has no headers for them.

// Two numbers in one word, the first in its lower half. BRAIN tells bf16 from f16.
template <bool BRAIN> INLINE u32 pair(float first, float second) {
#ifdef CUDA_SIM
  return BRAIN ? sim::cvt_rn_bf16x2(second, first) : sim::cvt_rn_f16x2(second, first);
#elif __CUDA_ARCH__ >= 800
  u32 both;
  if constexpr (BRAIN) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  return both;
#else
  auto rounded = [](float x) -> u32 {
    u32 bits = __float_as_uint(x);
    if (BRAIN) return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
  };
  return rounded(second) << 16 | rounded(first);
#endif
}

// The first or the second number of such a word.
template <bool BRAIN> INLINE float part(u32 word, bool second) {
  if constexpr (BRAIN) return __uint_as_float(second ? word & 0xffff0000u : word << 16);
  unsigned short half = second ? word >> 16 : word;
#ifdef CUDA_SIM
  return sim::cvt_f32_f16(half);
#else
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(half));
  return wide;
#endif
}

template <bool BRAIN> struct Half {
  unsigned short bits;
  INLINE operator float() const { return part<BRAIN>(bits, false); }
  INLINE void operator=(float value) { bits = pair<BRAIN>(value, 0); }
};

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class E> constexpr bool IS_HALF = SAME<E, bf16> || SAME<E, f16>;
// Whether the kernel was compiled for rows in 16 bits.
constexpr bool NARROW = IS_HALF<S>;

// `N` elements that load and store as one.
template <class E, int N> struct alignas(sizeof(E) * N > 16 ? 16 : sizeof(E) * N) Pack { E x[N]; };

// A pack that is indexed as numbers. Halves stay two to a register until they are used, so that
// nothing waits for their load before then.
template <class E, int N, bool PAIRED = IS_HALF<E> && N % 2 == 0> struct Numbers {
  Pack<E, N> pack;
  INLINE auto operator[](int i) const { return +pack.x[i]; }
  // From `value(0)`, `value(1)` and so on.
  template <class F> static INLINE Numbers of(F value) {
    Numbers run;
    UNROLLED for (int i = 0; i < N; i++) run.pack.x[i] = value(i);
    return run;
  }
};

template <class E, int N> struct Numbers<E, N, true> {
  Pack<u32, N / 2> words;
  INLINE float operator[](int i) const { return part<SAME<E, bf16>>(words.x[i / 2], i % 2); }
  template <class F> static INLINE Numbers of(F value) {
    Numbers run;
    UNROLLED for (int i = 0; i < N; i += 2) run.words.x[i / 2] = pair<SAME<E, bf16>>(value(i), value(i + 1));
    return run;
  }
};
