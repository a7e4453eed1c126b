// Prefix sums, and the small operations on lists of ids that graph transforms are made of.

// A block for each `chunk` of the values.
KERNEL sum_chunks(SumChunks call) {
  u64 first = blockIdx.x * call.chunk, end = min(first + call.chunk, call.len);
  u32 sum = 0, total;
  for (u64 i = first + threadIdx.x; i < end; i += blockDim.x) sum += call.values[i];
  block_scan(sum, total, Add());
  if (!threadIdx.x) call.sums[blockIdx.x] = total;
}

// Each block adds up the chunks before its own, and then replaces its values by their prefix sums.
KERNEL scan_chunks(ScanChunks call) {
  constexpr int EACH = 8;
  u64 first = blockIdx.x * call.chunk, end = min(first + call.chunk, call.len);
  u32 earlier = 0, carry = 0, total;
  for (u32 i = threadIdx.x; i < blockIdx.x; i += blockDim.x) earlier += call.sums[i];
  if (blockIdx.x) block_scan(earlier, carry, Add());
  for (; first < end; first += blockDim.x * EACH) {
    u64 own = first + threadIdx.x * EACH;
    u32 values[EACH], sum = 0;
    UNROLLED for (int i = 0; i < EACH; i++) sum += values[i] = own + i < end ? call.values[own + i] : 0;
    sum = carry + block_scan(sum, total, Add());
    UNROLLED for (int i = 0; i < EACH; i++) {
      if (own + i < end) call.values[own + i] = sum;
      sum += values[i];
    }
    carry += total;
  }
}

KERNEL take(Take call) {
  u64 i = thread_index();
  if (i < call.len) call.out[i] = min(call.table[call.ids[i]], u32(call.last));
}

// `out` starts as all `absent`.
KERNEL invert(Invert call) {
  u64 i = thread_index();
  if (i < call.len) call.out[call.ids[i]] = i;
}

// The counts end with one more, a zero, which the scan turns into their total.
KERNEL count_differences(CountDifferences call) {
  u64 i = thread_index();
  if (i <= call.len) call.counts[i] = i < call.len && call.left[i] != (call.right ? call.right[i] : u32(call.value));
}

KERNEL count_edges(CountEdges call) {
  u64 i = thread_index();
  if (i <= call.len) call.counts[i] = i < call.len ? row_length(call.offsets, call.rows[i]) : 0;
}

// Output `k` belongs to the last entry whose prefix sum is at most `k`. It is that entry's index, or
// with `rows`, a position in that entry's row.
KERNEL expand(Expand call) {
  u64 k = thread_index();
  if (k >= call.total) return;
  u32 entry = count_below(call.sums, call.entries, k + 1) - 1;
  call.out[k] = min(call.rows ? call.offsets[call.rows[entry]] + u32(k) - call.sums[entry] : entry, u32(call.last));
}

KERNEL degree_powers(DegreePowers call) {
  u64 row = thread_index();
  if (row >= call.rows) return;
  double degree = fmax(double(row_length(call.offsets, row)), call.least);
  double value = call.power == 1 ? degree : call.power == -1 ? 1 / degree : pow(degree, call.power);
  if (call.wide) ((double*)call.out)[row] = value;
  else ((float*)call.out)[row] = value;
}
