// Matrix products on tensor cores at f32 accuracy. Each factor is split into a TF32 number and a
// rest, and the three products that matter are summed. The two with a rest are 2^-11 of the whole,
// so bf16 serves for them, and one instruction takes both. The split turns an infinity into NaN.
// The host defines ROUGH if the product of the TF32 numbers is enough. It is exact for 16-bit factors.
//
// Lane 4g + t of a warp is called (g, t). In a product of A[16][8] and B[8][8], it holds
//   a = A[g][t], A[g+8][t], A[g][t+4], A[g+8][t+4]       b = B[t][g], B[t+4][g]
//   d = D[g][2t], D[g][2t+1], D[g+8][2t], D[g+8][2t+1].
// The order of the inner axis is free, and so is that of the rows and columns, so kernels permute
// them such that a lane's share of several fragments is one vector load.

struct Split32 { float high, low; };

INLINE Split32 split(float x) {
  if constexpr (ROUGH) {
#ifdef CUDA_SIM
    u32 high = sim::cvt_rna_tf32(x);
#else
    u32 high;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(x));
#endif
    return {__uint_as_float(high), 0};
  }
  float high = __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu);
  return {high, x - high};
}

#define MMA(SHAPE, TYPE)                                                                       \
  asm("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE ".f32 "                          \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                  \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// With 16-bit factors `E`, each word is two neighbours along an inner axis of 16.
template <class E> INLINE void mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#ifdef CUDA_SIM
  (SAME<E, bf16> ? sim::mma_m16n8k16_bf16 : SAME<E, f16> ? sim::mma_m16n8k16_f16 : sim::mma_m16n8k8_tf32)(d, a, b, d);
#else
  if constexpr (SAME<E, bf16>) MMA("m16n8k16", "bf16");
  else if constexpr (SAME<E, f16>) MMA("m16n8k16", "f16");
  else MMA("m16n8k8", "tf32");
#endif
}

// d[j] += a b[j] for the first `count` of `N` fragments, the small products first.
template <int N> INLINE void multiply(float (&d)[N][4], const Split32 (&a)[4], const Split32 (&b)[N][2], int count) {
  u32 pairs[4], highs[4];
  UNROLLED for (int i = 0; i < 4; i++) pairs[i] = pair<true>(a[i].low, a[i].high), highs[i] = __float_as_uint(a[i].high);
  UNROLLED for (int j = 0; j < N; j++)
    if (!ROUGH && j < count) mma<bf16>(d[j], pairs, {pair<true>(b[j][0].high, b[j][0].low), pair<true>(b[j][1].high, b[j][1].low)});
  UNROLLED for (int j = 0; j < N; j++)
    if (j < count) mma<float>(d[j], highs, {__float_as_uint(b[j][0].high), __float_as_uint(b[j][1].high)});
}
