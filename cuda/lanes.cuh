// The values of a fused program, spread over a team of lanes.
//
// A team of `TEAM` lanes works on one head of one row. A vector of width class `W` is cut into
// chunks of `PACK` elements, and lane `l` holds chunks `l`, `l + TEAM`, ... up to `chunks(W)` of
// them. Every lane holds a copy of a scalar, whose class is 0.
//
// The host defines TEAM, PACK, chunks(W), exact(W) (the lanes cover the width exactly, so no bounds
// are checked) and EACH_CHUNK (a pragma that unrolls, unless the vectors are too long).

template <int W, class E = T> struct Value {
  static constexpr int CLASS = W, LEN = W ? chunks(W) * PACK : 1;
  E x[LEN];
  INLINE E operator[](int i) const { return x[W ? i : 0]; }
  INLINE void fill(E value) { EACH_CHUNK for (int i = 0; i < LEN; i++) x[i] = value; }
};

// A value as it was loaded from rows of `E`.
template <int W, class E> struct Loaded {
  static constexpr int CLASS = W, LEN = Value<W>::LEN, EACH = W ? PACK : 1;
  Numbers<E, EACH> runs[LEN / EACH];
  INLINE auto operator[](int i) const { return runs[W ? i / EACH : 0][W ? i % EACH : 0]; }
};

template <Op OP, int W, class A, class B, class C> INLINE Value<W> map(const A& a, const B& b, const C& c) {
  Value<W> out;
  EACH_CHUNK for (int i = 0; i < out.LEN; i++) out.x[i] = apply(OP, a[i], b[i], c[i]);
  return out;
}

struct Lane {
  const Sweep& call;
  u32 head;
  u32 column;  // of this lane's first element
  u64 key;     // of the dropout mask

  template <int W> INLINE u32 width() const { return !W ? 1 : exact(W) ? TEAM * PACK * chunks(W) : u32(call.widths[W]); }
  template <int W> INLINE bool holds(int chunk) const { return exact(W) || column + chunk * TEAM * PACK < width<W>(); }

  template <int W, bool PER_HEAD, class E> INLINE E* locate(E* base, u32 row) const {
    u32 stride = PER_HEAD ? u32(call.heads) * width<W>() : width<W>();
    return base + ((PER_HEAD ? head * width<W>() : 0) + (W ? column : 0)) + u64(row) * stride;
  }

  // Elements past the width are zero.
  template <int W, bool PER_HEAD, class E> INLINE Loaded<W, E> read(const void* base, u32 row) const {
    const E* from = locate<W, PER_HEAD>((const E*)base, row);
    Loaded<W, E> out;
    typedef Numbers<E, Loaded<W, E>::EACH> Chunk;
    EACH_CHUNK for (int chunk = 0; chunk < out.LEN / out.EACH; chunk++) {
      Chunk run = {};
      if (!W || holds<W>(chunk)) run = *(const Chunk*)(from + chunk * TEAM * PACK);
      out.runs[chunk] = run;
    }
    return out;
  }

  // 1 where an element equals `wanted` (or, with `EQUAL` false, where it does not), and 0 elsewhere.
  template <int W, bool PER_HEAD, class E, bool EQUAL> INLINE Value<W> flags(int input, u32 row, E wanted) const {
    Loaded<W, E> elements = read<W, PER_HEAD, E>(call.inputs[input], row);
    Value<W> out;
    EACH_CHUNK for (int i = 0; i < out.LEN; i++) out.x[i] = (elements[i] == wanted) == EQUAL;
    return out;
  }

  INLINE Pack<T, 4> stats(int input, u32 row) const {
    return *locate<0, true>((const Pack<T, 4>*)call.inputs[input], row);
  }

  template <int W, class E, class V> INLINE void write(E* base, u32 row, const V& value) const {
    E* to = locate<W, true>(base, row);
    if constexpr (!W) {
      if (!column) *to = value[0];
    } else {
      EACH_CHUNK for (int chunk = 0; chunk < chunks(W); chunk++) {
        auto run = Numbers<E, PACK>::of([&](int i) { return value[chunk * PACK + i]; });
        if (holds<W>(chunk)) *(Numbers<E, PACK>*)(to + chunk * TEAM * PACK) = run;
      }
    }
  }

  // Writes an item's result to its row, or to its partial result if the row is split.
  template <int W, class E, class P> INLINE void finish(const Item& item, E* whole, void* partial, const Value<W, P>& value) const {
    if constexpr (SAME<E, P>) write<W>(item.slot == NONE ? whole : (P*)partial, item.slot == NONE ? item.row : item.slot, value);
    else if (item.slot == NONE) write<W>(whole, item.row, value);
    else write<W>((P*)partial, item.slot, value);
  }

  template <class V> INLINE Value<0> sum(const V& value) const {
    constexpr int W = V::CLASS;
    T total = holds<W>(0) ? value[0] : T(0);
    EACH_CHUNK for (int i = 1; i < value.LEN; i++) total += holds<W>(i / PACK) ? value[i] : T(0);
    return {{group_sum(total, TEAM)}};
  }

  // How an extremum names an edge. A complete relation may have more edges than a u32 can tell apart.
  INLINE u32 winner(u32 row, u32 neighbor, u32 edge) const { return !COMPLETE ? edge : call.by_source ? row : neighbor; }

  INLINE Value<0> constant(int index) const { return {{T(call.constants[index])}}; }
  INLINE Value<0> keep(u32 edge) const { return {{noise_factor(call.noise, key, edge, head)}}; }
};
