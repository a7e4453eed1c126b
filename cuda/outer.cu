// The gradients of an edge network's weights: sums over a strip's rows of left' right.
//
// A block takes 128 by 128 cells of one part's sum. Its share of the rows passes through a ring in
// shared memory, STEP at a time. A warp takes 32 by 64 cells: rows g and g + 8 of its fragment m
// stand for rows 4g + 2m and 4g + 2m + 1, and column g of fragment j for column 4g + j.

constexpr u32 SIDE = 128, STAGES = 5, STEP = NARROW ? 16 : 8, COPIED = 16 / sizeof(S);
// The padding puts four rows into different banks.
typedef S Stage[STEP][SIDE + 2 * COPIED];

// What a fragment holds of four columns of a row. In 16 bits, a word also has those of row + 8.
template <class E> INLINE auto operands(const E (&stage)[STEP][SIDE + 2 * COPIED], u32 row, u32 column) {
  if constexpr (IS_HALF<E>) {
    uint2 near = *(const uint2*)&stage[row][column], far = *(const uint2*)&stage[row + 8][column];
    return Pack<u32, 4>{{__byte_perm(near.x, far.x, 0x5410), __byte_perm(near.x, far.x, 0x7632),
                         __byte_perm(near.y, far.y, 0x5410), __byte_perm(near.y, far.y, 0x7632)}};
  } else {
    Four four = *(const Four*)&stage[row][column];
    return Pack<Split32, 4>{{split(four.x[0]), split(four.x[1]), split(four.x[2]), split(four.x[3])}};
  }
}

INLINE void multiply(float (&d)[4][4], const u32 (&a)[4], const u32 (&b)[4][2], int count) {
  UNROLLED for (int j = 0; j < count; j++) mma<S>(d[j], a, b[j]);
}

template <class E> INLINE E element(Pack<E, 4>);

KERNEL __launch_bounds__(256, 2) outer(const __grid_constant__ Outers call) {
  __shared__ alignas(16) Stage ring[STAGES][2];
  const OuterJob& job = call.jobs[blockIdx.y];
  u32 depth = job.depth, width = job.width, down = (depth + SIDE - 1) / SIDE, tiles = down * ((width + SIDE - 1) / SIDE);
  u32 part = blockIdx.x / tiles, corner[] = {blockIdx.x % tiles % down * SIDE, blockIdx.x % tiles / down * SIDE};
  u64 share = (job.rows + STEP * job.parts - 1) / (STEP * job.parts) * STEP, first = part * share;
  if (first >= job.rows) return;
  u32 count = min(share, job.rows - first), warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  // The warps that a narrow sum leaves busy belong to different schedulers.
  u32 top = warp / 2 * 32, start = (warp + warp / 4) % 2 * 64;
  bool works = corner[0] + top < depth && corner[1] + start < width;

  auto fetch = [&](u32 slot, u32 k) {
    UNROLLED for (int side = 0; side < 2; side++) {
      u32 row = threadIdx.x / (SIDE / COPIED), place = threadIdx.x % (SIDE / COPIED) * COPIED;
      u32 len = side ? width : depth, column = corner[side] + place;
      bool exists = k + row < count && column < len;
      start_copy(&ring[slot][side][row][place], (side ? job.right : job.left) + (exists ? (first + k + row) * len + column : 0), exists);
    }
    finish_copies<STAGES - 2>();
  };
  UNROLLED for (u32 slot = 0; slot < STAGES - 1; slot++) fetch(slot, STEP * slot);

  float sums[2][2][4][4] = {};
#pragma unroll 1
  for (u32 k = 0, slot = 0; k < count; k += STEP, slot = slot + 1 < STAGES ? slot + 1 : 0) {
    __syncthreads();
    if (works) {
      decltype(element(operands(ring[0][0], 0, 0))) a[2][4], b[4][2];
      UNROLLED for (int i = 0; i < 2; i++) {
        auto left = operands(ring[slot][0], t + 4 * i, top + 4 * g);
        UNROLLED for (int j = 0; j < 4; j++) a[j / 2][2 * i + j % 2] = left.x[j];
      }
      UNROLLED for (int half = 0; half < 2; half++) {
        UNROLLED for (int i = 0; i < 2; i++) {
          auto right = operands(ring[slot][1], t + 4 * i, start + 32 * half + 4 * g);
          UNROLLED for (int j = 0; j < 4; j++) b[j][i] = right.x[j];
        }
        UNROLLED for (int m = 0; m < 2; m++) multiply(sums[m][half], a[m], b, 4);
      }
    }
    fetch(slot ? slot - 1 : STAGES - 1, k + STEP * (STAGES - 1));
  }
  finish_copies<0>();

  if (!NARROW && !are_finite(sums)) {
#pragma unroll 1
    for (u32 i = 0; i < 64; i++) {
      u32 row = corner[0] + top + 4 * g + i / 16, column = corner[1] + start + i / 8 % 2 * 32 + 8 * t + i % 8;
      if (row >= depth || column >= width) continue;
      float sum = 0;
      for (u64 k = first; k < first + count && sum == sum; k++) sum += job.left[k * depth + row] * job.right[k * width + column];
      job.sums[(u64(part) * depth + row) * width + column] += sum;
    }
    return;
  }
  // All loads come before the first store, so that they overlap.
  UNROLLED for (int pass = 0; pass < 2; pass++)
    UNROLLED for (int i = 0; i < 16; i++) {
      int m = i / 8, half = i / 4 % 2, cell = i % 4;
      u32 row = corner[0] + top + 4 * g + 2 * m + cell / 2, column = corner[1] + start + 32 * half + 8 * t + cell % 2 * 4;
      if (row >= depth || column >= width) continue;
      Four *at = (Four*)(job.sums + (u64(part) * depth + row) * width + column), four;
      if (pass == 0) four = *at;
      UNROLLED for (int j = 0; j < 4; j++) {
        if (pass == 0) sums[m][half][j][cell] += four.x[j];
        else four.x[j] = sums[m][half][j][cell];
      }
      if (pass == 1) *at = four;
    }
}
