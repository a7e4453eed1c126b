// Prepares what makes draws uneven: the weights of edges, and the edges that are left out.

// A thread for each row turns its weights into integers and adds them up, as src/sample/weights.rs
// does. Division and scaling by a power of two are exactly rounded, so the sums are the same.
KERNEL sum_weights(SumWeights call) {
  u64 row = thread_index();
  if (row >= call.rows) return;
  u32 start = call.offsets[row], len = row_length(call.offsets, row), positive = 0;
  double largest = 0;
  for (u32 i = 0; i < len; i++) {
    u32 edge = call.edges[start + i];
    double weight = call.weights[edge];
    if (weight >= 0 && weight <= 1.7976931348623157e308) largest = fmax(largest, weight);
    else atomicMax(call.first_bad, ~edge);
  }
  double scale = double(1ull << (31 + __clz(len)));
  u64 sum = 0;
  for (u32 i = 0; i < len; i++) {
    double weight = call.weights[call.edges[start + i]];
    if (weight > 0 && weight <= largest) sum += u64(fmax(weight / largest * scale, 1.0)), positive++;
    call.sums[start + i] = sum;
  }
  call.num_positive[row] = positive;
}

// A warp for each query finds the positions in its row at which `list` has the wanted id. They come
// in any order after their count, which may exceed the room.
KERNEL find_in_rows(FindInRows call) {
  u64 query = thread_index() / 32;
  if (query >= call.len) return;
  u32 row = call.rows[query], start = call.offsets[row], len = row_length(call.offsets, row);
  for (u64 i = threadIdx.x % 32; i < len; i += 32) {
    if (call.list[start + i] != call.wanted[query]) continue;
    u32 place = atomicAdd(call.found, 1u);
    if (place < call.room) call.found[1ull + place] = start + i;
  }
}
