// A first look at new edges: checks their ids, counts degrees, and finds the dense blocks exactly as
// src/topology/tiles.rs does on the host. All atomics are on integers, and their order cannot show.
//
// Every array starts as zeros, so a minimum is kept as the maximum of the complements.

INLINE void raise_to(u32* most, u32 value) {
  if (__ldcg(most) < value) atomicMax(most, value);
}

// A negative id becomes a huge one.
INLINE u64 read_id(const EndList& list, u64 edge) {
  return list.dtype == DType::U32   ? ((const u32*)list.ids)[edge]
         : list.dtype == DType::I32 ? u64((long long)((const int*)list.ids)[edge])
                                    : ((const u64*)list.ids)[edge];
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

// One block, in which each thread has consecutive rows. A row is narrow if its sources lie within one
// tile's side. A block of narrow rows ends where all sources so far lie below all later ones.
KERNEL __launch_bounds__(1024) find_tiles(FindTiles call) {
  u64 each = (call.rows + blockDim.x - 1) / blockDim.x;
  u32 first = min(threadIdx.x * each, call.rows), last = min(first + each, call.rows), total;
  Span* spans = call.spans;
  auto is_narrow = [&](const Span& span) { return span.end && span.end - ~span.not_low <= call.max_side; };

  u32 not_low = 0, end = 0;
  for (u32 row = first; row < last; row++) {
    Span span = spans[row];
    if (is_narrow(span)) not_low = max(not_low, span.not_low), end = max(end, span.end);
  }
  not_low = block_scan<true>(not_low, total, Larger());
  end = block_scan(end, total, Larger());
  // `column` is the lowest source of this and all later narrow rows.
  for (u32 row = last; row-- > first;) {
    if (is_narrow(spans[row])) not_low = max(not_low, spans[row].not_low);
    spans[row].column = ~not_low;
  }
  for (u32 row = first; row < last; row++) {
    Span span = spans[row];
    if (!is_narrow(span)) continue;
    u32 edges = 0;
    for (u64 relation = 0; relation < call.relations; relation++) edges += call.degrees[relation * call.stride + row];
    spans[row].edges = edges, spans[row].opens = end <= span.column;
    end = max(end, span.end);
  }
  __syncthreads();

  // The tile that `row` opens, if it is worth having, and else one without rows.
  auto tile_at = [&](u32 row) {
    Tile tile = {row, 0, spans[row].column, 0, 0};
    if (!spans[row].opens) return Tile{};
    u64 edges = 0;
    for (u32 next = row; next < call.rows; next++) {
      Span span = spans[next];
      if (span.column >= tile.column + tile.columns && next > row) break;
      if (next - row >= call.max_side) return Tile{};
      if (is_narrow(span)) tile.rows = next - row + 1, tile.columns = max(tile.columns, span.end - tile.column), edges += span.edges;
    }
    u64 cells = u64(tile.rows) * tile.columns;
    bool pays = tile.columns <= call.max_side && min(cells * call.relations, edges) >= call.min_edges * call.relations &&
                edges * call.cells_per_edge >= cells * call.relations;
    return pays ? tile : Tile{};
  };
  auto pitch_bytes = [](const Tile& tile) { return (tile.columns + 7) / 8; };
  auto bytes = [&](const Tile& tile) { return (tile.rows * pitch_bytes(tile) + 3) / 4 * 4; };

  u32 count = 0, byte = 0;
  for (u32 row = first; row < last; row++) {
    Tile tile = tile_at(row);
    // Kept for the second round, which then need not walk the rows again.
    call.sides[row] = tile.rows << 16 | tile.columns;
    count += tile.rows > 0, byte += bytes(tile);
  }
  u32 tiles, all_bytes;
  count = block_scan(count, tiles, Add());
  byte = block_scan(byte, all_bytes, Add());
  // The host's bounds always hold. They are checked so that nothing can overrun.
  if (tiles > call.most_tiles || all_bytes > call.mask_bytes) return;
  if (!threadIdx.x) *call.num_tiles = tiles;
  for (u32 row = first; row < last; row++) {
    Tile tile = {row, call.sides[row] >> 16, spans[row].column, call.sides[row] & 0xffff, u64(byte) * 8};
    if (!tile.rows) continue;
    call.tiles[count++] = tile;
    for (u32 own = 0; own < tile.rows; own++)
      if (is_narrow(spans[row + own]))
        call.origins[row + own] = {byte + own * pitch_bytes(tile), pitch_bytes(tile), tile.column};
    byte += bytes(tile);
  }
}

// Sets each edge's bit. A bit cannot count to two, so a destination with a multi-edge is left out.
KERNEL fill_masks(FillMasks call) {
  u64 edge = thread_index();
  if (edge >= call.len) return;
  u32 v = call.dst[edge];
  Origin origin = call.origins[v];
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
  if (call.origins && node < call.counts[1]) {
    Origin origin = call.origins[node];
    u32* left_out = own + call.counts[0] + call.counts[1] + node;
    if (*left_out)
      for (u32 i = 0; i < origin.bytes; i++) call.masks[relation * call.mask_bytes + origin.byte + i] = 0;
    *left_out |= !origin.bytes;
    rest = *left_out ? degrees[1] : 0;
  }
  block_scan(rest, total, Add());
  if (!threadIdx.x && total) atomicAdd(&report->rest, total);
}
