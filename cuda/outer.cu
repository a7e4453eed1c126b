// The gradients of an edge network's weights: sums over a strip's rows of left' right.
//
// A warp takes 32 by 64 cells of one part's sum, and reads its share of the rows straight from
// global memory. Rows g and g + 8 of its fragment m stand for rows 4g + 2m and 4g + 2m + 1, and
// column g of fragment j for column 4g + j.

KERNEL __launch_bounds__(128, 3) outer(const __grid_constant__ Outers call) {
  const OuterJob& job = call.jobs[blockIdx.y];
  u32 depth = job.depth, width = job.width, down = (depth + 31) / 32, tiles = down * ((width + 63) / 64);
  u32 warp = thread_index() / 32, part = warp / tiles, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  u64 share = (job.rows + 8 * job.parts - 1) / (8 * job.parts) * 8, first = part * share;
  if (first >= job.rows) return;
  u32 count = min(share, job.rows - first), top = warp % tiles % down * 32 + 4 * g, start = warp % tiles / down * 64;
  const float *left = job.left + first * depth + top, *right = job.right + first * width + start + 4 * g;

  typedef Pack<float, 4> Four;
  Four next[2][3];
  auto fetch = [&](u32 k) {
    UNROLLED for (int i = 0; i < 2; i++) {
      u32 row = k + t + 4 * i;
      next[i][0] = row < count && top < depth ? *(const Four*)(left + u64(row) * depth) : Four{};
      UNROLLED for (int half = 0; half < 2; half++) {
        bool exists = row < count && start + 32 * half + 4 * g < width;
        next[i][1 + half] = exists ? *(const Four*)(right + u64(row) * width + 32 * half) : Four{};
      }
    }
  };
  float sums[2][2][4][4] = {};
  fetch(0);
#pragma unroll 1
  for (u32 k = 0; k < count; k += 8) {
    Halves a[2][4], b[2][4][2];
    UNROLLED for (int i = 0; i < 2; i++)
      UNROLLED for (int j = 0; j < 4; j++) {
        a[j / 2][2 * i + j % 2] = split(next[i][0].x[j]);
        UNROLLED for (int half = 0; half < 2; half++) b[half][j][i] = split(next[i][1 + half].x[j]);
      }
    fetch(k + 8);
    UNROLLED for (int i = 0; i < 4; i++) multiply(sums[i / 2][i % 2], a[i / 2], b[i % 2], 4);
  }

  // All loads come before the first store, so that they overlap.
  UNROLLED for (int pass = 0; pass < 2; pass++)
    UNROLLED for (int i = 0; i < 16; i++) {
      int m = i / 8, half = i / 4 % 2, cell = i % 4;
      u32 row = top + 2 * m + cell / 2, column = start + 32 * half + 8 * t + cell % 2 * 4;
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
