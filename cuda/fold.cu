// Folds the rows of a strip into the rows that their keys name. Equal keys are together.
//
// A thread takes some columns of a span of positions, whatever their keys, so a hub costs no more
// than other nodes. A run of equal keys belongs to the span in which it starts. What later spans
// have of it is carried, and a second kernel folds that in, in order.

// The result so far of N columns. An extremum has no winner before its first value.
template <int N, bool PICKS> struct Folded {
  Pack<T, N> value;
  Pack<u32, N> winner;

  static INLINE Folded read(const T* values, const u32* winners, u64 at) {
    Folded out;
    out.value = *(const Pack<T, N>*)(values + at);
    if (PICKS && winners) out.winner = *(const Pack<u32, N>*)(winners + at);
    return out;
  }

  INLINE void write(T* values, u32* winners, u64 at) const {
    *(Pack<T, N>*)(values + at) = value;
    if (PICKS) *(Pack<u32, N>*)(winners + at) = winner;
  }

  INLINE void include(const Folded& later, bool largest) {
    UNROLLED for (int i = 0; i < N; i++) {
      if (!PICKS) value.x[i] += later.value.x[i];
      else if (winner.x[i] == NONE || beats(later.value.x[i], value.x[i], largest))
        value.x[i] = later.value.x[i], winner.x[i] = later.winner.x[i];
    }
  }
};

struct Share {
  const FoldJob& job;
  u32 len, span_len, span;
  u64 column;

  INLINE u32 row(u32 position) const { return job.order ? __ldg(job.order + position) : position; }
  INLINE u32 key(u32 position) const { return position < len ? __ldg(job.keys + row(position)) : NONE; }
  INLINE u64 at(u32 row) const { return row * job.width + column; }
};

// The values are of type `E`.
template <int N, bool PICKS, class E> INLINE void fold_span(const Share& share, const u32* edges) {
  typedef Folded<N, PICKS> State;
  constexpr int BATCH = PICKS ? 4 : 8;
  const FoldJob& job = share.job;
  u32 first = share.span * share.span_len, end = min(first + share.span_len, share.len), key = share.key(first - 1);
  bool carried = true;
  State state = {};
  UNROLLED for (int i = 0; i < N; i++) state.winner.x[i] = NONE;
  auto flush = [&] {
    if (carried) state.write(job.carried, job.carried_winners, share.at(share.span));
    else state.write(job.out, job.winners, share.at(key));
  };
  for (; first < end; first += BATCH) {
    u32 rows[BATCH], keys[BATCH];
    Numbers<E, N> values[BATCH];
    State before[BATCH];
    u32 names[BATCH];
    UNROLLED for (int i = 0; i < BATCH; i++) rows[i] = share.row(min(first + i, end - 1));
    UNROLLED for (int i = 0; i < BATCH; i++) {
      keys[i] = __ldg(job.keys + rows[i]);
      values[i] = *(const Numbers<E, N>*)((const E*)job.values + share.at(rows[i]));
      if (PICKS) names[i] = __ldg(edges + rows[i]);
    }
    UNROLLED for (int i = 0; i < BATCH; i++)
      if (keys[i] != (i ? keys[i - 1] : key)) before[i] = State::read(job.out, job.winners, share.at(keys[i]));
    UNROLLED for (int i = 0; i < BATCH; i++) {
      if (keys[i] != key) flush(), state = before[i], key = keys[i], carried = false;
      State own;
      UNROLLED for (int j = 0; j < N; j++) own.value.x[j] = values[i][j], own.winner.x[j] = PICKS ? names[i] : 0;
      if (first + i < end) state.include(own, job.largest);
    }
  }
  flush();
}

template <int N, bool PICKS> INLINE void fold_carried(const Share& share) {
  typedef Folded<N, PICKS> State;
  const FoldJob& job = share.job;
  // Loads that do not wait for each other settle most runs. Positions outside the strip have no key.
  u32 step = share.span_len, first = share.span * step, key = share.key(first), before = share.key(first - 1);
  u32 further = share.key(first - step - 1), next = share.key(first + step), after = share.key(first + 2 * step);
  // Only the first span that carries a run goes on.
  if ((before != key) | (further == key)) return;
  State state = State::read(job.out, job.winners, share.at(key));
  State own = State::read(job.carried, job.carried_winners, share.at(share.span));
  State second = State::read(job.carried, job.carried_winners, share.at(share.span + (next == key)));
  state.include(own, job.largest);
  if (next == key) state.include(second, job.largest);
  constexpr int BATCH = PICKS ? 2 : 6;
  for (u32 span = share.span + 2; after == key; span += BATCH) {
    bool belongs[BATCH];
    State parts[BATCH];
    UNROLLED for (int i = 0; i < BATCH; i++) belongs[i] = share.key((span + i) * step) == key;
    after = share.key((span + BATCH) * step);
    UNROLLED for (int i = 0; i < BATCH; i++)
      parts[i] = State::read(job.carried, job.carried_winners, share.at(belongs[i] ? span + i : span));
    UNROLLED for (int i = 0; i < BATCH; i++)
      if (belongs[i]) state.include(parts[i], job.largest);
  }
  state.write(job.out, job.winners, share.at(key));
}

template <bool CARRIED, int N> INLINE void fold_columns(const Folds& call, const FoldJob& job) {
  u64 packs = job.width / N, span = divide(thread_index(), packs);
  if (span * call.span_len >= call.len) return;
  Share share = {job, u32(call.len), u32(call.span_len), u32(span), (thread_index() - span * packs) * N};
  if constexpr (CARRIED) job.winners ? fold_carried<N, true>(share) : fold_carried<N, false>(share);
  else if (NARROW && job.narrow) job.winners ? fold_span<N, true, S>(share, call.edges) : fold_span<N, false, S>(share, call.edges);
  else job.winners ? fold_span<N, true, T>(share, call.edges) : fold_span<N, false, T>(share, call.edges);
}

template <bool CARRIED> INLINE void fold_job(const Folds& call) {
  const FoldJob& job = call.jobs[blockIdx.y];
  job.packed ? fold_columns<CARRIED, 16 / sizeof(T)>(call, job) : fold_columns<CARRIED, 1>(call, job);
}

KERNEL __launch_bounds__(128) fold(const __grid_constant__ Folds call) { fold_job<false>(call); }
KERNEL __launch_bounds__(128) fold_rest(const __grid_constant__ Folds call) { fold_job<true>(call); }
