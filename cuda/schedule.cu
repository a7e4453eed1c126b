// Cuts rows into the items of a sweep, as src/topology/schedule.rs does on the host.
//
// Long rows come first, so that no launch ends with one, and those above the limit are split into
// equal pieces. Every row also has a place in its window, where items are ordered by length so that
// the lanes of a warp finish together. The host knows only upper bounds of the counts, so a place
// that is not needed holds an item without a row, or a split without pieces.

constexpr u32 WINDOW = 512;
constexpr Item NO_ITEM = {NONE, 0, 0, 0};

// The length of a piece, and their number.
INLINE Pack<u32, 2> cut(u32 len, u32 limit) {
  u32 step = (len - 1) / ((len - 1) / limit + 1) + 1;
  return {{step, (len - 1) / step + 1}};
}

KERNEL block_keys(BlockKeys call) {
  u64 i = thread_index();
  if (i < call.len) call.keys[i] = min(call.neighbors[i] * call.scale >> 32, call.last) * call.count + call.rows[i];
}

// Three runs of `rows` counts, for one scan: items at the front, partial results and splits.
KERNEL count_pieces(CountPieces call) {
  u64 row = thread_index();
  if (!row) call.counts[3 * call.rows] = 0;
  if (row >= call.rows) return;
  u32 len = row_length(call.offsets, row), pieces = len > call.long_row ? cut(len, call.limit).x[1] : 0;
  call.counts[row] = pieces;
  call.counts[call.rows + row] = pieces > 1 ? pieces : 0;
  call.counts[2 * call.rows + row] = pieces > 1;
}

KERNEL __launch_bounds__(WINDOW) write_items(WriteItems call) {
  __shared__ alignas(16) u32 keys[WINDOW];
  u64 row = thread_index(), rows = call.rows;
  u32 len = row < rows ? row_length(call.offsets, row) : 0, start = row < rows ? call.offsets[row] : 0;
  bool is_long = call.sums && len > call.long_row;
  // Larger keys go first: by length, and then by row.
  u32 key = (is_long ? 0 : min(len, 1u << 22)) * WINDOW + WINDOW - 1 - threadIdx.x, rank = 0;
  keys[threadIdx.x] = key;
  __syncthreads();
  for (u32 i = 0; i < WINDOW / 4; i++) {
    Pack<u32, 4> others = ((const Pack<u32, 4>*)keys)[i];
    UNROLLED for (int j = 0; j < 4; j++) rank += others.x[j] > key;
  }
  if (row < rows) call.items[call.front + row - threadIdx.x + rank] = is_long ? NO_ITEM : Item{u32(row), start, len, NONE};
  if (!call.sums) return;

  const u32* sums = call.sums;
  u64 threads = u64(gridDim.x) * WINDOW;
  for (u64 i = sums[rows] + row; i < call.front; i += threads) call.items[i] = NO_ITEM;
  for (u64 i = u32(sums[3 * rows] - sums[2 * rows]) + row; i < call.num_splits; i += threads) call.splits[i] = {0, 0, 0};
  if (!is_long) return;
  u32 step = cut(len, call.limit).x[0], count = cut(len, call.limit).x[1];
  u32 slot = sums[rows + row] - sums[rows], split = sums[2 * rows + row] - sums[2 * rows];
  // The bounds hold for any true adjacency. They are checked so that no other can overrun.
  bool fits = count == 1 || u64(slot) + count <= call.slots;
  if (count > 1 && split < call.num_splits) call.splits[split] = {u32(row), slot, fits ? count : 0};
  for (u32 piece = 0; piece < count && u64(sums[row]) + piece < call.front; piece++) {
    Item item = {u32(row), start + piece * step, min(step, len - piece * step), count > 1 ? slot + piece : NONE};
    call.items[sums[row] + piece] = fits ? item : NO_ITEM;
  }
}
