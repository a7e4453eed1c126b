// Gathers rows from pinned host memory, or from the device's cache if that has them. A thread moves
// `size` bytes and neighbouring threads share a row, so the reads across the bus are wide.

template <class E> INLINE void move(void* to, u64 index, const void* from, u64 position) {
  ((E*)to)[index] = ((const E*)from)[position];
}

KERNEL gather_rows(GatherRows call) {
  u64 index = thread_index(), row = divide(index, call.width);
  if (row >= call.rows) return;
  u64 id = call.ids[row], slot = call.cached ? call.slots[id] : 0;
  bool is_cached = slot < call.cached;
  const void* from = is_cached ? call.cache : call.host;
  u64 position = (is_cached ? slot : id) * call.width + (index - row * call.width);
  switch (call.size) {
    case 1: return move<u8>(call.out, index, from, position);
    case 2: return move<unsigned short>(call.out, index, from, position);
    case 4: return move<u32>(call.out, index, from, position);
    case 8: return move<u64>(call.out, index, from, position);
    default: return move<uint4>(call.out, index, from, position);
  }
}
