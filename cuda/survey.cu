// A first look at new edges: checks their ids, counts degrees, and finds the dense blocks exactly as
// src/topology/tiles.rs does on the host. All atomics are on integers, and their order cannot show.
//
// Every array starts as zeros, so a minimum is kept as the maximum of the complements.

INLINE void raise_to(u32* most, u32 value) {
  if (__ldcg(most) < value) atomicMax(most, value);
}

// A negative id becomes a huge one.
INLINE u64 read_id(const EndList& list, u64 edge) {
  u64 at = edge * list.step;
  return list.dtype == DType::U32   ? ((const u32*)list.ids)[at]
         : list.dtype == DType::I32 ? u64((long long)((const int*)list.ids)[at])
                                    : ((const u64*)list.ids)[at];
}

// An edge with an id out of range is reported and stored as 0 -> 0, so nothing reads through it.
KERNEL check_edges(CheckEdges call) {
  u64 edge = thread_index();
  if (edge >= call.len) return;
  u64 u = read_id(call.src, edge), v = read_id(call.dst, edge);
  if (u >= call.src.count || v >= call.dst.count) atomicMax(&call.report->out_of_range, 1u), u = v = 0;
  call.src.narrowed[edge] = u, call.dst.narrowed[edge] = v;
  atomicAdd(call.src.degrees + u, 1u);
  atomicAdd(call.dst.degrees + v, 1u);
  if (call.spans) raise_to(&call.spans[v].not_low, ~u32(u)), raise_to(&call.spans[v].end, u32(u) + 1);
}

INLINE u32 pitch_bytes(u32 columns) { return (columns + 7) / 8; }

// One block of threads, which takes a row each in every round and reads the next round's meanwhile.
// A row is narrow if its sources lie within one tile's side. A run of narrow rows ends where all
// sources so far lie below all later ones, and a run that is dense enough is a tile.
KERNEL __launch_bounds__(1024) find_tiles(FindTiles call) {
  auto narrow_span = [&](u64 row) {
    Span span = row < call.rows ? call.spans[row] : Span{};
    return span.end && span.end - ~span.not_low <= call.max_side ? span : Span{};
  };
  u64 rounds = (call.rows + blockDim.x - 1) / blockDim.x;
  u32 carry = 0, total;

  // For now, a row's run is the lowest source of all later narrow rows.
  Span next = narrow_span((rounds - 1) * blockDim.x + threadIdx.x);
  for (u64 round = rounds; round-- > 0;) {
    u64 row = round * blockDim.x + threadIdx.x;
    u32 not_low = next.not_low;
    next = narrow_span(row - blockDim.x);
    u32 later = max(carry, block_scan<true>(not_low, total, Larger()));
    if (row < call.rows) call.run_of[row] = ~later;
    carry = max(carry, total);
  }

  struct Row { Span span; u32 later, edges; };
  auto read_row = [&](u64 row) {
    Row own = {narrow_span(row), row < call.rows ? call.run_of[row] : 0, 0};
    for (u64 relation = 0; relation < call.relations && row < call.rows; relation++)
      own.edges += call.degrees[relation * call.stride + row];
    return own;
  };
  u32 runs = carry = 0;
  Row ahead = read_row(threadIdx.x);
  for (u64 row = threadIdx.x; row - threadIdx.x < call.rows; row += blockDim.x) {
    Row own = ahead;
    ahead = read_row(row + blockDim.x);
    u32 earlier = max(carry, block_scan(own.span.end, total, Larger()));
    u32 low = min(~own.span.not_low, own.later), end = max(earlier, own.span.end);
    carry = max(carry, total);
    bool opens = own.span.end && earlier <= low;
    u32 number = runs + block_scan(opens, total, Add()) + opens;
    runs += total;
    if (row < call.rows) call.run_of[row] = own.span.end ? number : 0;
    if (!own.span.end) continue;
    Run& run = call.runs[number - 1];
    if (opens) run.row = row, run.column = low;
    if (end <= own.later) run.row_end = row + 1, run.column_end = end;
    atomicAdd(&run.edges, own.edges);
  }
  __syncthreads();

  u32 tiles = 0, bytes = 0;
  for (u64 index = threadIdx.x; index - threadIdx.x < runs; index += blockDim.x) {
    Run run = index < runs ? call.runs[index] : Run{};
    u64 edges = index < runs ? __ldcg(&call.runs[index].edges) : 0;
    Tile tile = {run.row, run.row_end - run.row, run.column, run.column_end - run.column, 0};
    u64 cells = u64(tile.rows) * tile.columns * call.relations;
    bool pays = max(tile.rows, tile.columns) <= call.max_side && min(cells, edges) >= call.min_edges * call.relations &&
                edges * call.cells_per_edge >= cells;
    u32 size = pays ? (tile.rows * pitch_bytes(tile.columns) + 3) / 4 * 4 : 0;
    u32 number = tiles + block_scan(pays, total, Add());
    tiles += total;
    u32 byte = bytes + block_scan(size, total, Add());
    bytes += total;
    // The host's bounds always hold. They are checked so that nothing can overrun.
    if (!pays || number >= call.most_tiles || u64(byte) + size > call.mask_bytes) continue;
    tile.first_cell = u64(byte) * 8;
    call.tiles[number] = tile;
    call.runs[index].byte = byte, call.runs[index].pitch = pitch_bytes(tile.columns);
  }
  if (!threadIdx.x) *call.num_tiles = min(u64(tiles), call.most_tiles);
}

// Where a destination's row of its tile is in a mask. It has no bytes if no tile serves it.
struct Origin { u32 byte, bytes, column; };

INLINE Origin origin_of(const u32* run_of, const Run* runs, u32 row) {
  if (!run_of[row]) return {};
  Run run = runs[run_of[row] - 1];
  return {run.byte + (row - run.row) * run.pitch, run.pitch, run.column};
}

// Sets each edge's bit. A bit cannot count to two, so a destination with a multi-edge is left out.
KERNEL fill_masks(FillMasks call) {
  u64 edge = thread_index();
  if (edge >= call.len) return;
  u32 v = call.dst[edge];
  Origin origin = origin_of(call.run_of, call.runs, v);
  if (!origin.bytes) return;
  u64 cell = u64(origin.byte) * 8 + (call.src[edge] - origin.column);
  if (atomicOr(call.mask + cell / 32, 1u << cell % 32) >> cell % 32 & 1) atomicMax(call.left_out + v, 1u);
}

// A thread for each node, and a row of blocks for each relation.
KERNEL summarize(Summarize call) {
  u64 node = thread_index(), relation = blockIdx.y;
  u32* own = call.nodes + relation * call.stride;
  Report* report = call.reports + relation;
  u32 degrees[2] = {node < call.counts[0] ? own[node] : 0, node < call.counts[1] ? own[call.counts[0] + node] : 0};
  UNROLLED for (int end = 0; end < 2; end++) {
    raise_to(report->most_edges + end, degrees[end]);
    if (node < call.counts[end] && !degrees[end]) raise_to(report->unreached + end, 1);
  }
  u32 rest = 0, total;
  if (call.runs && node < call.counts[1]) {
    Origin origin = origin_of(call.run_of, call.runs, node);
    u32* left_out = own + call.counts[0] + call.counts[1] + node;
    if (*left_out)
      for (u32 i = 0; i < origin.bytes; i++) call.masks[relation * call.mask_bytes + origin.byte + i] = 0;
    *left_out |= !origin.bytes;
    rest = *left_out ? degrees[1] : 0;
  }
  block_scan(rest, total, Add());
  if (!threadIdx.x && total) atomicAdd(&report->rest, total);
}
