// Draws in-edges for each destination of a block, a thread for each. The draws are those of
// src/sample/draw.rs, number for number, and use only integers.
//
// An edge is named by its position in the graph's adjacency. The first kernel counts each
// destination's edges, which tells the second where to write them.

// The generator of src/rng.rs.
struct Rng {
  u64 state;
  INLINE u64 below(u64 bound) { return __umul64hi(mix(state += GOLDEN), bound); }
};

// A node's in-edges, and those among them that may not be drawn.
struct Row {
  u32 start, len, num_banned;
  const u32* banned;
  // The running sums of the row's weights, by position; null if draws are uniform.
  const u64* sums;
  // How many edges can be drawn.
  u32 allowed;

  INLINE u64 weight_before(u32 position) const { return position > start ? sums[position - 1] : 0; }
  INLINE u64 weight(u32 position) const { return sums[position] - weight_before(position); }
};

INLINE Row row_of(const Rule& rule, u32 node) {
  Row row;
  row.start = rule.offsets[node], row.len = row_length(rule.offsets, node), row.sums = rule.weight_sums;
  u32 skipped = count_below(rule.banned, rule.num_banned, row.start);
  row.banned = rule.banned + skipped;
  row.num_banned = count_below(row.banned, rule.num_banned - skipped, row.start + row.len);
  row.allowed = row.sums ? rule.num_positive[node] : row.len;
  for (u32 i = 0; i < row.num_banned; i++) row.allowed -= !row.sums || row.weight(row.banned[i]);
  return row;
}

INLINE u32 num_draws(const Rule& rule, const Row& row) {
  return rule.replace && row.allowed ? u32(rule.fanout) : min(row.allowed, u32(rule.fanout));
}

// The position of the edge that is number `rank` among those that are not banned.
INLINE u32 position_of(const Row& row, u32 rank) {
  u32 low = 0, high = row.num_banned;
  while (low < high) {
    u32 middle = low + (high - low) / 2;
    if (row.banned[middle] - middle <= row.start + rank) low = middle + 1;
    else high = middle;
  }
  return row.start + rank + low;
}

// Adds `rank` to a hash set whose empty slots are NONE. Returns whether it is new.
INLINE bool insert(u32* set, u64 slots, u32 rank) {
  u64 slot = __umul64hi(mix(rank), slots);
  while (set[slot] != NONE && set[slot] != rank) slot = slot + 1 < slots ? slot + 1 : 0;
  bool is_new = set[slot] == NONE;
  set[slot] = rank;
  return is_new;
}

// A uniform subset of `0..allowed` by Floyd's method. A large one keeps a set in `2 * count` words.
INLINE void draw_distinct(Rng& rng, u32 allowed, u32 count, u32* out, u32* set) {
  bool is_large = count > 32;
  for (u64 i = 0; is_large && i < 2ull * count; i++) set[i] = NONE;
  for (u32 i = 0; i < count; i++) {
    u32 last = allowed - count + i, drawn = rng.below(u64(last) + 1);
    bool taken = is_large && !insert(set, 2ull * count, drawn);
    if (taken) insert(set, 2ull * count, last);
    for (u32 j = 0; !is_large && j < i; j++) taken |= out[j] == drawn;
    out[i] = taken ? last : drawn;
  }
}

// Each edge owns a stretch of the row's total weight, and a draw is a point in what is left of it.
// The point steps over the stretches of banned edges and, without replacement, of earlier draws,
// which are kept in ascending order for that.
INLINE void draw_weighted(Rng& rng, const Row& row, bool replace, u32 count, u32* out) {
  u64 left = row.sums[row.start + row.len - 1];
  for (u32 i = 0; i < row.num_banned; i++) left -= row.weight(row.banned[i]);
  for (u32 i = 0; i < count; i++) {
    u64 point = rng.below(left);
    u32 next_banned = 0, next_drawn = 0, num_drawn = replace ? 0 : i;
    while (true) {
      u32 banned = next_banned < row.num_banned ? row.banned[next_banned] : NONE;
      u32 drawn = next_drawn < num_drawn ? out[next_drawn] : NONE, gone = min(banned, drawn);
      if (gone == NONE || point < row.weight_before(gone)) break;
      point += row.weight(gone);
      if (banned < drawn) next_banned++;
      else next_drawn++;
    }
    u32 low = row.start, high = row.start + row.len - 1;
    while (low < high) {
      u32 middle = low + (high - low) / 2;
      if (row.sums[middle] <= point) low = middle + 1;
      else high = middle;
    }
    u32 place = i;
    for (; !replace && place > next_drawn; place--) out[place] = out[place - 1];
    out[place] = low;
    if (!replace) left -= row.weight(low);
  }
}

// Seeds that repeat are an error, which the host finds afterwards. Nothing is drawn for them.
KERNEL count_draws(CountDraws call) {
  u64 i = thread_index(), rows = *call.num_nodes;
  u32 count = i < rows && !*call.repeated ? num_draws(call.rule, row_of(call.rule, call.nodes[i])) : 0;
  u32 before = grid_scan(count, call.sums, call.ticket, 0, call.total);
  if (i <= rows) call.starts[i] = before;
}

KERNEL draw_edges(DrawEdges call) {
  u64 i = thread_index(), rows = *call.num_nodes;
  if (i > rows) return;
  u64 first = call.starts[i] = min(call.starts[i] + call.sums[blockIdx.x], u32(call.room));
  if (i == rows || *call.repeated) return;
  u32 node = call.nodes[i];
  Row row = row_of(call.rule, node);
  u32 count = num_draws(call.rule, row), *out = call.positions + first;
  if (!count || first + count > call.room) return;
  for (u32 j = 0; j < count; j++) call.dst[first + j] = i;

  Rng rng = {mix(derive(call.key, node) + GOLDEN)};
  bool replace = call.rule.replace, takes_all = !replace && count == row.allowed;
  if (row.sums && takes_all) {
    for (u32 at = row.start, next_banned = 0, j = 0; at < row.start + row.len && j < count; at++) {
      if (next_banned < row.num_banned && row.banned[next_banned] == at) next_banned++;
      else if (row.weight(at)) out[j++] = at;
    }
  } else if (row.sums) {
    draw_weighted(rng, row, replace, count, out);
  } else if (replace || takes_all) {
    for (u32 j = 0; j < count; j++) out[j] = position_of(row, replace ? u32(rng.below(row.allowed)) : j);
  } else {
    draw_distinct(rng, row.allowed, count, out, call.sets + 2 * first);
    for (u32 j = 0; j < count; j++) out[j] = position_of(row, out[j]);
  }
}
