// Numbers nodes in order of first appearance, as src/graph/renumbering.rs does on the host.
//
// A hash table holds each node's number. With `base` nodes numbered, edge `e` claims its source
// with `base + e`, and the least claim stays. So a node that has a number keeps it, and a new one
// belongs to its first edge, in whatever order the threads run. A prefix sum over those first edges
// then gives the new numbers.
//
// A slot is two words: the node plus one, and the complement of its claim. Zeros are an empty table.

// The slot of `node`, which is made if need be. The host keeps the table from filling up.
INLINE u32 find_slot(const Table& table, u32 node, bool& is_new) {
  for (u32 slot = __umulhi(mix32(node), u32(table.slots));; slot = slot + 1 < table.slots ? slot + 1 : 0) {
    u32 found = atomicCAS(table.words + 2ull * slot, 0u, node + 1);
    is_new = !found;
    if (is_new || found == node + 1) return slot;
  }
}

INLINE u32* claim_of(const Table& table, u32 slot) { return table.words + 2ull * slot + 1; }
INLINE u32 num_edges(const Sources& sources) { return min(*sources.count, u32(sources.room)); }

// Starts an empty table with seeds, or with the nodes of a smaller table.
KERNEL enter_nodes(EnterNodes call) {
  u64 i = thread_index();
  if (!i) *call.count = call.len;
  if (i >= call.len) return;
  bool is_new;
  u32 node = call.nodes[i] = call.from[i];
  atomicMax(claim_of(call.table, find_slot(call.table, node, is_new)), ~u32(i));
  if (!is_new) atomicOr(call.repeated, 1u);
}

KERNEL claim_sources(ClaimSources call) {
  const Sources& sources = call.sources;
  u64 edge = thread_index();
  if (edge >= num_edges(sources)) return;
  // Draws from a true adjacency are in range. They are checked so that no other can overrun.
  if (call.positions[edge] > call.last_position) call.positions[edge] = call.last_position;
  if (call.dst[edge] >= *call.num_dst) call.dst[edge] = 0;
  bool is_new;
  u32 slot = sources.slots[edge] = find_slot(sources.table, call.neighbors[call.positions[edge]], is_new);
  atomicMax(claim_of(sources.table, slot), ~u32(*sources.base + edge));
}

// Copies each edge's winning claim, so that the next kernel can overwrite the table.
KERNEL count_firsts(CountFirsts call) {
  const Sources& sources = call.sources;
  u64 edge = thread_index();
  bool exists = edge < num_edges(sources), is_first = false;
  if (exists) {
    sources.numbers[edge] = ~*claim_of(sources.table, sources.slots[edge]);
    is_first = sources.numbers[edge] == *sources.base + edge;
  }
  u32 rank = grid_scan(is_first, sources.sums, call.ticket, *sources.base, call.total);
  if (exists) sources.ranks[edge] = rank;
}

KERNEL number_sources(NumberSources call) {
  const Sources& sources = call.sources;
  u64 edge = thread_index();
  u32 base = *sources.base;
  if (edge >= num_edges(sources) || sources.numbers[edge] < base) return;
  u32 first = sources.numbers[edge] - base;
  u32 number = sources.numbers[edge] = base + sources.sums[first / blockDim.x] + sources.ranks[first];
  if (first != edge) return;
  u32 slot = sources.slots[edge];
  *claim_of(sources.table, slot) = ~number;
  call.nodes[number] = sources.table.words[2ull * slot] - 1;
}
