// Neighbour lists by cell lists, with a thread for each point. src/backend/neighbors.rs documents the
// arguments. src/backend/cpu/neighbors.rs has the same steps, and no product here is fused with a
// sum, so both devices find the same edges.

INLINE double dot(const double* a, const double* b, int step) {
  return __dmul_rn(a[0], b[0]) + __dmul_rn(a[1], b[step]) + __dmul_rn(a[2], b[2 * step]);
}

INLINE Point point(const Search& call, u32 id) {
  Point own = {};
  own.id = id;
  for (u32 len = call.graphs; own.graph < len;) {
    u32 middle = own.graph + (len - own.graph) / 2;
    if (call.frames[middle].end <= id) own.graph = middle + 1;
    else len = middle;
  }
  const Frame& frame = call.frames[own.graph];
  UNROLLED for (int k = 0; k < 3; k++) own.place[k] = k < call.width ? call.positions[id * call.width + k] : 0;
  UNROLLED for (int k = 0; k < 3; k++) {
    double bin = floor(dot(own.place, frame.to_bins + 3 * k, 1)), bins = frame.bins[k];
    double wraps = bins > 0 ? floor(bin / bins) : 0;
    own.bin[k] = fmin(fmax(bin - __dmul_rn(wraps, bins), -1e9), 1e9), own.wraps[k] = wraps;
  }
  return own;
}

INLINE u32 bucket(const Search& call, u32 graph, const int (&bin)[3]) {
  return (mix32(mix32(mix32(graph) + bin[2]) + bin[1]) + bin[0]) & u32(call.buckets - 1);
}

// Calls `visit(neighbour, shift, squared distance)` until it returns false. The own bin comes first.
template <class Visit> INLINE void each_neighbor(const Search& call, const Point& own, Visit visit) {
  const Frame& frame = call.frames[own.graph];
  u32 sides[3];
  UNROLLED for (int k = 0; k < 3; k++) sides[k] = 2 * frame.reach[k] + 1;
  for (u32 index = 0; index < sides[0] * sides[1] * sides[2]; index++) {
    int bin[3], image[3];
    u32 rest = index;
    UNROLLED for (int k = 0; k < 3; k++) {
      int step = rest % sides[k], reach = frame.reach[k], bins = frame.bins[k];
      rest /= sides[k];
      bin[k] = own.bin[k] + (step <= reach ? step : reach - step);
      image[k] = !bins ? 0 : (bin[k] < 0 ? bin[k] - bins + 1 : bin[k]) / bins;
      bin[k] -= image[k] * bins;
    }
    u32 key = bucket(call, own.graph, bin);
    for (u32 at = call.starts[key], end = call.starts[key + 1]; at < end; at++) {
      Point other = call.points[at];
      if (other.graph != own.graph || other.bin[0] != bin[0] || other.bin[1] != bin[1] || other.bin[2] != bin[2]) continue;
      int shift[3];
      double cells[3], square = 0;
      UNROLLED for (int k = 0; k < 3; k++) cells[k] = shift[k] = image[k] + own.wraps[k] - other.wraps[k];
      bool moved = shift[0] | shift[1] | shift[2];
      if (other.id == own.id && !moved && !call.loops) continue;
      UNROLLED for (int k = 0; k < 3; k++) {
        double gap = other.place[k] - own.place[k] + (moved ? dot(cells, frame.cell + k, 3) : 0);
        square += __dmul_rn(gap, gap);
      }
      for (u64 k = 3; k < call.width; k++) {
        double gap = call.positions[other.id * call.width + k] - call.positions[own.id * call.width + k];
        square += __dmul_rn(gap, gap);
      }
      if (square < frame.square && !visit(other.id, shift, square)) return;
    }
  }
}

KERNEL hash_points(const __grid_constant__ Search call) {
  if (thread_index() >= call.len) return;
  Point own = point(call, thread_index());
  call.keys[own.id] = bucket(call, own.graph, own.bin);
}

KERNEL arrange_points(const __grid_constant__ Search call) {
  if (thread_index() < call.len) call.points[thread_index()] = point(call, call.order[thread_index()]);
}

KERNEL count_neighbors(const __grid_constant__ Search call) {
  constexpr u32 REPORT = 1024;
  if (thread_index() >= call.len || *(volatile u64*)call.total > call.limit) return;
  Point own = call.points[thread_index()];
  u32 most = call.frames[own.graph].most, count = 0, reported = 0;
  if (call.frames[own.graph].square == infinity()) count = most;
  else if (most)
    each_neighbor(call, own, [&](u32, const int*, double) {
      if (++count - reported < REPORT) return count < most;
      reported = count;
      return atomicAdd(call.total, u64(REPORT)) <= call.limit && count < most;
    });
  call.offsets[own.id] = count;
  atomicAdd(call.total, u64(count - reported));
}

KERNEL fill_neighbors(const __grid_constant__ Search call) {
  if (thread_index() >= call.len) return;
  Point own = call.points[thread_index()];
  if (call.flags[own.id]) return;
  u64 first = call.offsets[own.id], end = call.offsets[own.id + 1], next = first;
  auto write = [&](u64 at, u32 source, const int* shift, double square) {
    call.sources[at] = source, call.destinations[at] = own.id;
    if (call.squares) call.squares[at] = square;
    if (call.shifts) UNROLLED for (int k = 0; k < 3; k++) call.shifts[3 * at + k] = shift[k];
  };
  if (first < end)
    each_neighbor(call, own, [&](u32 source, const int* shift, double square) {
      auto precedes = [&](u64 at) { return square < call.squares[at] || (square == call.squares[at] && source < call.sources[at]); };
      if (next == end && !precedes(end - 1)) return true;
      u64 at = next < end ? next++ : end - 1;
      for (; call.squares && at > first && precedes(at - 1); at--)
        write(at, call.sources[at - 1], call.shifts + 3 * (at - 1), call.squares[at - 1]);
      write(at, source, shift, square);
      return call.squares || next < end;
    });
  call.flags[next == end ? own.id : call.len + own.graph] = 1;
}
