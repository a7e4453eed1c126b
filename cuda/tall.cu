// The product of many rows with a small matrix, on tensor cores at f32 accuracy.
//
// A block takes 128 by 128 cells, and a warp 32 by 64 of them. Of a STEP along the inner axis, lane
// (g, t) takes indices 4t to 4t + 3. Column g of a warp's fragment j stands for column 4g + j.

constexpr u32 SIDE = 128, STAGES = 3, STEP = 16;

// Puts the rows of the right factor that are read together into different banks.
INLINE u32 shifted(u32 k, u32 column) { return column ^ k / 4 * 8; }

KERNEL __launch_bounds__(256, 2) tall(const __grid_constant__ Tall call) {
  __shared__ alignas(16) float lefts[STAGES][SIDE][STEP], rights[STAGES][STEP][SIDE];
  u32 depth = call.depth, width = call.width, across = (width + SIDE - 1) / SIDE, corner = blockIdx.x % across * SIDE;
  u64 first = u64(blockIdx.x / across) * SIDE;
  u32 count = min(u64(SIDE), call.rows - first), warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  // The warps that a narrow product leaves busy belong to different schedulers.
  u32 top = warp / 2 * 32, start = (warp + warp / 4) % 2 * 64;
  const float* left = call.left + first * depth;

  auto fetch = [&](u32 slot, u32 k) {
    UNROLLED for (int i = 0; i < 2; i++) {
      u32 row = threadIdx.x / 4 + 64 * i, line = warp + 8 * i, column = threadIdx.x % 32 * 4;
      bool exists = row < count && k + 4 * t < depth;
      start_copy(&lefts[slot][row][4 * t], left + (exists ? row * depth + k + 4 * t : 0), exists);
      exists = k + line < depth && corner + column < width;
      start_copy(&rights[slot][line][shifted(line, column)], call.right + (exists ? (k + line) * width + corner + column : 0), exists);
    }
  };
  fetch(0, 0), finish_copies<STAGES>(), fetch(1, STEP), finish_copies<1>();

  float sums[2][2][4][4] = {};
#pragma unroll 1
  for (u32 k = 0, slot = 0; k < depth; k += STEP, slot = slot + 1 < STAGES ? slot + 1 : 0) {
    __syncthreads();
    fetch(slot ? slot - 1 : STAGES - 1, k + 2 * STEP);
    if (corner + start < width) {
      Four rows[4];
      UNROLLED for (int i = 0; i < 4; i++) rows[i] = *(const Four*)&lefts[slot][top + 8 * i + g][4 * t];
      UNROLLED for (int part = 0; part < 4; part += 2) {
        Split32 a[2][4], b[4][2];
        UNROLLED for (int i = 0; i < 8; i++) a[i / 4][i % 4] = split(rows[i / 4 * 2 + i % 2].x[part + i % 4 / 2]);
        UNROLLED for (int half = 0; half < 2; half++) {
          UNROLLED for (int i = 0; i < 2; i++) {
            Four four = *(const Four*)&rights[slot][4 * t + part + i][shifted(4 * t, start + 32 * half + 4 * g)];
            UNROLLED for (int j = 0; j < 4; j++) b[j][i] = split(four.x[j]);
          }
          UNROLLED for (int m = 0; m < 2; m++) multiply(sums[m][half], a[m], b, 4);
        }
      }
    }
    finish_copies<1>();
  }
  finish_copies<0>();

  float* out = call.out + first * width;
  if (!are_finite(sums)) {
#pragma unroll 1
    for (u32 i = 0; i < 64; i++) {
      u32 row = top + i / 16 * 8 + g, column = corner + start + i / 8 % 2 * 32 + 8 * t + i % 8;
      if (row >= count || column >= width) continue;
      float sum = call.accumulate ? out[row * width + column] : 0;
      for (u32 k = 0; k < depth && sum == sum; k++) sum += left[row * depth + k] * call.right[k * width + column];
      out[row * width + column] = sum;
    }
    return;
  }
  // All loads come before the first store, so that they overlap.
  UNROLLED for (int pass = 0; pass < 2; pass++)
    UNROLLED for (int i = 0; i < 16; i++) {
      int m = i / 8, half = i / 4 % 2, cell = i % 4;
      u32 row = top + 16 * m + cell / 2 * 8 + g, column = corner + start + 32 * half + 8 * t + cell % 2 * 4;
      if (row >= count || column >= width || (pass == 0 && !call.accumulate)) continue;
      Four *at = (Four*)(out + row * width + column), four;
      if (pass == 0) four = *at;
      UNROLLED for (int j = 0; j < 4; j++) {
        if (pass == 0) sums[m][half][j][cell] += four.x[j];
        else four.x[j] = sums[m][half][j][cell];
      }
      if (pass == 1) *at = four;
    }
}
