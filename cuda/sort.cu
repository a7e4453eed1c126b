// A stable radix sort of edges by one end, eight bits a pass.
//
// Each warp owns a chunk of consecutive keys. A pass counts every warp's digits, scans those counts
// digit by digit, and lets each warp place its keys in order from its own starts. No step depends on
// which warp runs first.

constexpr u32 DIGITS = 256, WARPS = 8, AHEAD = 4;

KERNEL __launch_bounds__(32 * WARPS) count_digits(CountDigits call) {
  __shared__ u32 all_counts[WARPS][DIGITS];
  u32 *counts = all_counts[threadIdx.x / 32], lane = threadIdx.x % 32;
  u64 warp = thread_index() / 32, end = min((warp + 1) * call.chunk, call.len);
  if (warp >= call.warps) return;
  for (u32 digit = lane; digit < DIGITS; digit += 32) counts[digit] = 0;
  __syncwarp();
#pragma unroll 4
  for (u64 i = warp * call.chunk + lane; i < end; i += 32) atomicAdd(counts + (call.keys[i] >> call.shift) % DIGITS, 1u);
  __syncwarp();
  for (u32 digit = lane; digit < DIGITS; digit += 32) call.counts[digit * call.warps + warp] = counts[digit];
}

// The lanes that have the same digit as this one, among `lanes`.
INLINE u32 same_digit(u32 digit, u32 lanes) {
  UNROLLED for (int bit = 0; bit < 8; bit++) {
    u32 set = __ballot_sync(ALL_LANES, digit >> bit & 1);
    lanes &= digit >> bit & 1 ? set : ~set;
  }
  return lanes;
}

// Without `edges`, an edge is its position. The last pass also writes each edge's other end.
KERNEL __launch_bounds__(32 * WARPS) place_keys(PlaceKeys call) {
  __shared__ u32 all_next[WARPS][DIGITS];
  u32 *next = all_next[threadIdx.x / 32], lane = threadIdx.x % 32;
  u64 warp = thread_index() / 32, end = min((warp + 1) * call.chunk, call.len);
  if (warp >= call.warps) return;
  for (u32 digit = lane; digit < DIGITS; digit += 32) next[digit] = call.starts[digit * call.warps + warp];
  for (u64 first = warp * call.chunk; first < end; first += 32 * AHEAD) {
    u32 keys[AHEAD], edges[AHEAD], others[AHEAD];
    UNROLLED for (int k = 0; k < AHEAD; k++) {
      u64 i = min(first + 32 * k + lane, end - 1);
      keys[k] = call.keys[i], edges[k] = call.edges ? call.edges[i] : u32(i);
    }
    UNROLLED for (int k = 0; k < AHEAD; k++) others[k] = call.neighbors ? call.others[edges[k]] : 0;
    UNROLLED for (int k = 0; k < AHEAD; k++) {
      bool inside = first + 32 * k + lane < end;
      u32 digit = (keys[k] >> call.shift) % DIGITS, peers = same_digit(digit, __ballot_sync(ALL_LANES, inside));
      __syncwarp();
      u32 rank = __popc(peers & ((1u << lane) - 1)), to = next[digit] + rank;
      __syncwarp();
      if (!inside) continue;
      if (!rank) next[digit] = to + __popc(peers);
      call.sorted_keys[to] = keys[k], call.sorted_edges[to] = edges[k];
      if (call.neighbors) call.neighbors[to] = others[k];
    }
  }
}

KERNEL find_offsets(FindOffsets call) {
  u64 row = thread_index();
  if (row <= call.rows) call.offsets[row] = count_below(call.keys, call.len, row);
}
