// Sums a value of an edge network at the edges' destinations, without a row in memory for each edge.
//
// A warp has 4 EACH consecutive edges, which is a span as cuda/fold.cu knows it. The warp adds each
// run of one destination that starts in its span to the result. What it has of an earlier run is
// carried, and `fold_rest` adds that.

struct Runs {
  const Lane& lane;
  // Whether a row is in the run that the team before ends in, and whether the last row is in that of
  // the team before that one.
  bool joins[EACH], joins_further;
  // Whether a row is in the run of the row before it in its team.
  bool follows[EACH];
  // Whether a row is the span's last of its run, and whether that run started before the span.
  bool ends[EACH], carried[EACH];

  // Rows past the strip's end are a run that is never written.
  INLINE u32 key(int row) const { return lane.exists(row) ? lane.id(DESTINATION_LIST, row) : NONE; }
  INLINE u32 span() const { return blockIdx.x * WARPS + lane.team / 4; }

  INLINE explicit Runs(const Lane& own) : lane(own) {
    u32 first = span() * 4 * EACH, place = lane.team % 4, last = key(EACH - 1);
    u32 earlier = first && first < u32(lane.call.len) ? __ldg(lane.call.lists[DESTINATION_LIST] + first - 1) : NONE;
    u32 before = __shfl_up_sync(ALL_LANES, last, 8), further = __shfl_up_sync(ALL_LANES, last, 16);
    u32 after = __shfl_down_sync(ALL_LANES, key(0), 8);
    joins_further = place > 1 && further == last;
    EACH_ROW {
      joins[row] = place > 0 && key(row) == before;
      follows[row] = row > 0 && key(row) == key(max(row - 1, 0));
      ends[row] = lane.exists(row) && (row + 1 < EACH ? key(row) != key((row + 1) % EACH) : place == 3 || last != after);
      carried[row] = key(row) == earlier;
    }
  }

  template <int STRIDE, int OFFSET, int WIDTH> INLINE auto so_far(int index, u32 column) const {
    Value<SHARE<WIDTH>> out = {};
    EACH_ROW if (ends[row] && !carried[row])
      get<WIDTH, ALIGNED && (STRIDE | OFFSET | WIDTH) % 4 == 0>((const T*)lane.call.stores[index] + u64(lane.id(DESTINATION_LIST, row)) * STRIDE + OFFSET, column, out, row);
    return out;
  }

  template <int STRIDE, int OFFSET, int WIDTH, int LEN, class V> INLINE void add(int index, Value<LEN> sums, const V& value, u32 column) const {
    Value<LEN> runs;
    EACH_CELL(LEN) runs.x[row][i] = value(row, i);
    EACH_ROW if (follows[row]) UNROLLED for (int i = 0; i < LEN; i++) runs.x[row][i] += runs.x[max(row - 1, 0)][i];
    T before[LEN];
    UNROLLED for (int i = 0; i < LEN; i++) {
      T run = runs.x[EACH - 1][i], near = __shfl_up_sync(ALL_LANES, run, 8);
      if (joins[EACH - 1]) run += near;
      T far = __shfl_up_sync(ALL_LANES, run, 16);
      if (joins_further) run += far;
      before[i] = __shfl_up_sync(ALL_LANES, run, 8);
    }
    EACH_ROW if (ends[row]) {
      UNROLLED for (int i = 0; i < LEN; i++) sums.x[row][i] += runs.x[row][i];
      if (joins[row]) UNROLLED for (int i = 0; i < LEN; i++) sums.x[row][i] += before[i];
      T* to = carried[row] ? lane.call.carried[index] + u64(span()) * STRIDE : (T*)lane.call.stores[index] + u64(lane.id(DESTINATION_LIST, row)) * STRIDE;
      put<WIDTH, ALIGNED && (STRIDE | OFFSET) % 4 == 0>(to + OFFSET, column, sums, row);
    }
  }
};
