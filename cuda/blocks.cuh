// What the threads of a block compute together. Every thread of the block must call these.

struct Add { INLINE u32 operator()(u32 a, u32 b) const { return a + b; } };
struct Larger { INLINE u32 operator()(u32 a, u32 b) const { return max(a, b); } };

// `combine` over the values of the earlier threads, or 0 for the first; `total` is over all. With
// `BACKWARDS`, the earlier threads are those of higher index.
template <bool BACKWARDS = false, class Combine> INLINE u32 block_scan(u32 value, u32& total, Combine combine) {
  __shared__ u32 warps[32];
  u32 rank = BACKWARDS ? blockDim.x - 1 - threadIdx.x : threadIdx.x, lane = rank % 32;
  auto earlier = [](u32 own, int step) {
    return BACKWARDS ? __shfl_down_sync(ALL_LANES, own, step) : __shfl_up_sync(ALL_LANES, own, step);
  };
  UNROLLED for (int step = 1; step < 32; step *= 2) {
    u32 other = earlier(value, step);
    if (lane >= step) value = combine(value, other);
  }
  u32 within = earlier(value, 1), before = 0;
  __syncthreads();
  if (lane == 31) warps[rank / 32] = value;
  __syncthreads();
  total = 0;
  for (u32 warp = 0; warp < blockDim.x / 32; warp++) {
    if (warp == rank / 32) before = total;
    total = combine(total, warps[warp]);
  }
  return lane ? combine(before, within) : before;
}

// How many of the `len` ascending values are below `bound`.
INLINE u32 count_below(const u32* values, u32 len, u64 bound) {
  u32 low = 0;
  while (low < len) {
    u32 middle = low + (len - low) / 2;
    if (values[middle] < bound) low = middle + 1;
    else len = middle;
  }
  return low;
}

// The edges of a row. Offsets that do not ascend give none, rather than a huge number.
INLINE u32 row_length(const u32* offsets, u64 row) { return max(offsets[row + 1], offsets[row]) - offsets[row]; }

// A prefix sum over a whole grid, in one launch. It returns the sum over the block's earlier
// threads. The block that finishes last leaves in `sums` what comes before each block, and in
// `total` the sum of all plus `base`, for later launches to read. `ticket` starts and ends as 0.
INLINE u32 grid_scan(u32 value, volatile u32* sums, u32* ticket, u32 base, u32* total) {
  __shared__ u32 is_last;
  u32 all, before = block_scan(value, all, Add());
  if (!threadIdx.x) {
    sums[blockIdx.x] = all;
    __threadfence();
    is_last = atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return before;
  u32 each = (gridDim.x - 1) / blockDim.x + 1, own = 0;
  u32 first = min(threadIdx.x * each, gridDim.x), end = min(first + each, gridDim.x);
  for (u32 i = first; i < end; i++) own += sums[i];
  u32 earlier = block_scan(own, all, Add());
  for (u32 i = first; i < end; i++) {
    u32 sum = sums[i];
    sums[i] = earlier;
    earlier += sum;
  }
  if (!threadIdx.x) *total = base + all;
  return before;
}
