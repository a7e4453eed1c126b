// The fused kernel: walks the edges of each item and folds a program's values into its outputs.
//
// The host generates `Values` (the program's nodes, with `open_row`, `load_edge` and `evaluate`)
// and defines:
//   BATCH       edges in flight in one team
//   MODE_*      how the edges of a row combine, and CONTROL(v), the score or the keep flag
//   OUTPUTS(X)  X(index, width class, target, element type, node) for each output
//   COMPLETE, EDGE_IDS, HAS_TOTALS
//   RESUMES     whether a softmax goes on from the result of earlier blocks of neighbours
//
// All teams of a warp loop as often as its longest item needs, so shuffles take the full mask. The
// schedule puts items of like length together to make that cheap.

enum Target { Row, Edge, Total };

INLINE u32 warp_max(u32 value) {
  UNROLLED for (int step = 16; step >= TEAM; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

template <int W, Target TARGET, class E> struct Sink {
  Value<W> sum;
  Value<W, u32> winners;

  INLINE Sink() { sum.fill(0); }

  INLINE void open(const Lane& lane, int index, const Item& item) {
    if (TARGET == Row) sum.fill(0);
#ifdef MODE_SUM
    bool adds = lane.call.adding >> index & 1;
#else
    bool adds = RESUMES;
#endif
    if (TARGET == Row && adds && item.slot == NONE) {
      auto earlier = lane.read<W, true, E>(lane.call.outputs[index], item.row);
      EACH_CHUNK for (int i = 0; i < sum.LEN; i++) sum.x[i] = earlier[i];
    }
    winners.fill(NONE);
  }

  INLINE void scale(T factor) { EACH_CHUNK for (int i = 0; i < sum.LEN; i++) sum.x[i] *= factor; }

  template <class V> INLINE void add(const Lane& lane, int index, u32 edge, T weight, const V& value) {
    if (TARGET == Edge) return lane.write<W>((E*)lane.call.outputs[index], edge, value);
    EACH_CHUNK for (int i = 0; i < sum.LEN; i++) {
#ifdef MODE_EXTREMUM
      if (winners[i] == NONE || beats(value[i], sum[i], MODE_EXTREMUM)) sum.x[i] = value[i], winners.x[i] = edge;
#else
      sum.x[i] += weight * value[i];
#endif
    }
  }

  INLINE void total(const Lane& lane, int index, u32 row) {
    if (TARGET != Total) return;
    // Only the lane that writes a number reads it.
    if (lane.call.resumes && (W || !lane.column)) {
      auto earlier = lane.read<W, true, E>(lane.call.outputs[index], row);
      EACH_CHUNK for (int i = 0; i < sum.LEN; i++) sum.x[i] += earlier[i];
    }
    lane.write<W>((E*)lane.call.outputs[index], row, sum);
  }

  INLINE void close(const Lane& lane, int index, const Item& item) {
    if (TARGET == Row) lane.finish(item, (E*)lane.call.outputs[index], lane.call.partials[index], sum);
#ifdef MODE_EXTREMUM
    lane.finish(item, (u32*)lane.call.extra, lane.call.partial_extra, winners);
#endif
  }
};

#define DECLARE(index, width, target, E, node) Sink<width, target, E> sink##index;
#define OPEN(index, width, target, E, node) sink##index.open(lane, index, item);
#define SCALE(index, width, target, E, node) sink##index.scale(factor);
#define ADD(index, width, target, E, node) sink##index.add(lane, index, edges[k], weight, batch[k].node);
#define CLOSE(index, width, target, E, node) sink##index.close(lane, index, item);
#define TOTAL(index, width, target, E, node) sink##index.total(lane, index, first);

// A pass (`blockIdx.y`) covers some heads and one slab of columns. Passes run one after another,
// so the part of a tensor that one of them gathers from can stay in the L2 cache.
KERNEL __launch_bounds__(128) sweep(const Sweep call) {
  u32 heads_per_pass = call.heads_per_pass, head_groups = u32(call.heads) / heads_per_pass;
  u64 team = thread_index() / TEAM, first = divide(team, heads_per_pass);
  u32 head = blockIdx.y % head_groups * heads_per_pass + u32(team - first * heads_per_pass);
  u32 column = blockIdx.y / head_groups * u32(call.slab_width) + threadIdx.x % TEAM * PACK;
  const Lane lane = {call, head, column, noise_key(call.noise)};
  bool employed = first < call.items_per_round;
  OUTPUTS(DECLARE)

  // Only a program with totals has more than one round: it keeps them in registers meanwhile.
  u64 round = 0;
  do {
    Item item = employed && round + first < call.num_items ? call.items[round + first] : Item{NONE, 0, 0, 0};
    // An item without a row has no edges, and has a slot so that it reads no output.
    bool active = item.row != NONE;
    if (!active) item.row = 0;
    u32 longest = warp_max(item.len);
    // Positions past the item's end repeat an edge that exists, and are not added.
    auto position = [&](u32 i) { return item.len ? item.start + min(i, item.len - 1) : 0; };
    auto neighbor = [&](u32 i) { return COMPLETE ? position(i) : call.neighbors[position(i)]; };
    Values row;
    row.open_row(lane, item.row);
    OUTPUTS(OPEN)
    T largest = -infinity(), sum = 0, factor;
#ifdef MODE_SOFTMAX
    if (RESUMES && item.slot == NONE) {
      Pack<T, 4> stats = *lane.locate<0, true>((const Pack<T, 4>*)call.earlier, item.row);
      if (stats.x[1] != 0) largest = stats.x[0], sum = 1 / stats.x[1];
      factor = sum;
      OUTPUTS(SCALE)
    }
#endif
    u32 next[BATCH];
    UNROLLED for (int k = 0; k < BATCH; k++) next[k] = longest ? neighbor(k) : 0;

#pragma unroll 1
    for (u32 done = 0; done < longest; done += BATCH) {
      Values batch[BATCH];
      u32 edges[BATCH];
      UNROLLED for (int k = 0; k < BATCH; k++) {
        edges[k] = !EDGE_IDS ? 0
                   : COMPLETE ? item.row * u32(call.edge_steps[0]) + next[k] * u32(call.edge_steps[1])
                              : call.edges[position(done + k)];
        batch[k] = row;
        batch[k].load_edge(lane, next[k], edges[k]);
#ifdef MODE_EXTREMUM
        edges[k] = lane.winner(item.row, next[k], edges[k]);
#endif
      }
      UNROLLED for (int k = 0; k < BATCH; k++) next[k] = neighbor(done + BATCH + k);
      UNROLLED for (int k = 0; k < BATCH; k++) batch[k].evaluate(lane);
#ifdef MODE_SOFTMAX
      // One rescale for the whole batch.
      T earlier = largest;
      UNROLLED for (int k = 0; k < BATCH; k++)
        if (done + k < item.len) largest = fmax(largest, CONTROL(batch[k]));
      T shift = as_shift(largest);
      factor = exponential(earlier - shift);
      sum *= factor;
      OUTPUTS(SCALE)
#endif
      UNROLLED for (int k = 0; k < BATCH; k++) {
        if (done + k >= item.len) continue;
#ifdef MODE_SOFTMAX
        T weight = exponential(CONTROL(batch[k]) - shift);
        sum += weight;
#else
        T weight = 1;
        if (CONTROL(batch[k]) == 0) continue;
#endif
        OUTPUTS(ADD)
      }
    }

    if (active) {
#ifdef MODE_SOFTMAX
      factor = reciprocal_or_zero(sum);
      OUTPUTS(SCALE)
      Value<0, Pack<T, 4>> stats;
      stats.x[0] = {{as_shift(largest), factor, 0, 0}};
      lane.finish(item, (Pack<T, 4>*)call.extra, call.partial_extra, stats);
#endif
      OUTPUTS(CLOSE)
    }
    round += call.items_per_round;
  } while (HAS_TOTALS && round < call.num_items);
  if (employed) { OUTPUTS(TOTAL) }
}
