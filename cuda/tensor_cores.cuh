// Matrix products on tensor cores at f32 accuracy. Each factor is split into two TF32 numbers, and
// the three products that matter are summed. The split turns an infinity into NaN.
//
// Lane 4g + t of a warp is called (g, t). In a product of A[16][8] and B[8][8], it holds
//   a = A[g][t], A[g+8][t], A[g][t+4], A[g+8][t+4]       b = B[t][g], B[t+4][g]
//   d = D[g][2t], D[g][2t+1], D[g+8][2t], D[g+8][2t+1].
// The order of the inner axis is free, and so is that of the rows and columns, so kernels permute
// them such that a lane's share of several fragments is one vector load.

struct Halves { u32 high, low; };

INLINE Halves split(float x) {
  u32 high = (__float_as_uint(x) + 0x1000) & ~0x1fffu;
  return {high, __float_as_uint(x - __uint_as_float(high))};
}

INLINE void mma(float (&d)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
#ifdef CUDA_SIM
  u32 a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
  sim::mma_m16n8k8_tf32(d, a, b, d);
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#endif
}

// d[j] += a b[j] for the first `count` of `N` fragments, the small products first.
template <int N> INLINE void multiply(float (&d)[N][4], const Halves (&a)[4], const Halves (&b)[N][2], int count) {
  UNROLLED for (int j = 0; j < N; j++)
    if (j < count) mma(d[j], a[0].low, a[1].low, a[2].low, a[3].low, b[j][0].high, b[j][1].high);
  UNROLLED for (int j = 0; j < N; j++)
    if (j < count) mma(d[j], a[0].high, a[1].high, a[2].high, a[3].high, b[j][0].low, b[j][1].low);
  UNROLLED for (int j = 0; j < N; j++)
    if (j < count) mma(d[j], a[0].high, a[1].high, a[2].high, a[3].high, b[j][0].high, b[j][1].high);
}
